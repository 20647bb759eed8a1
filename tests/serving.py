"""A `polyspan serve` subprocess on a free loopback port, and a minimal HTTP client for it."""

import http.client
import json
import os
import subprocess
import sys
import time
from contextlib import contextmanager
from typing import NamedTuple

TIMEOUT_SECONDS = 60  # reached only by a failing test


def wait_until(predicate):
    """Poll `predicate` until it is true."""
    deadline = time.monotonic() + TIMEOUT_SECONDS
    while not predicate():
        assert time.monotonic() < deadline, f"predicate still false after {TIMEOUT_SECONDS} s"
        time.sleep(0.005)


class Response(NamedTuple):
    status: int
    body: object
    headers: object


class Server(NamedTuple):
    port: int
    process: subprocess.Popen | None = None

    def connect(self):
        return http.client.HTTPConnection("127.0.0.1", self.port, timeout=TIMEOUT_SECONDS)

    def call(self, path, body=None, **headers):
        connection = self.connect()
        content = body if isinstance(body, bytes | None) else json.dumps(body)
        connection.request("GET" if body is None else "POST", path, content, headers)
        return read_response(connection)


def read_response(connection):
    response = connection.getresponse()
    content = response.read().decode()
    connection.close()
    is_json = "json" in response.headers["content-type"]
    return Response(response.status, json.loads(content) if is_json else content, response.headers)


@contextmanager
def serving(*arguments, token=""):
    command = [sys.executable, "-m", "polyspan", "serve", "--port", "0", *map(str, arguments)]
    environment = os.environ | {"POLYSPAN_TOKEN": token}
    with subprocess.Popen(command, stderr=subprocess.PIPE, text=True, env=environment) as process:
        try:
            line = next(line for line in process.stderr if line.startswith("Serving"))
            yield Server(int(line.rpartition(":")[2]), process)
        finally:
            process.terminate()
