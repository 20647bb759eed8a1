"""Limits, timeouts and cancellation over real connections, with a fake extractor."""

import json
import socket
import threading
from contextlib import ExitStack, closing
from types import SimpleNamespace

import pytest
import uvicorn
from serving import TIMEOUT_SECONDS, Server, read_response, wait_until

from polyspan import ServerOptions
from polyspan.server import admission
from polyspan.server.app import create_app
from polyspan.server.protocol import TimeoutProtocol
from polyspan.server.runner import open_listener

SMALL = {"text": "Ada"}


class FakeExtractor:
    """Echoes documents. A text that starts with "slow" takes steps until `release` is set."""

    engine = SimpleNamespace(batching=SimpleNamespace(worker_count=1))

    def __init__(self):
        self.release, self.started, self.stopped = (threading.Event() for _ in range(3))

    def check(self, document, given_entities):
        return document

    def pipe(self, documents, on_step, **options):
        for document in documents:
            if document.text.startswith("slow"):
                self.started.set()
                try:
                    while not self.release.wait(0.001):
                        on_step()
                finally:
                    self.stopped.set()
            yield document


@pytest.fixture
def fake():
    return FakeExtractor()


@pytest.fixture
def stack():
    with ExitStack() as exit_stack:
        yield exit_stack


@pytest.fixture
def server(fake, stack):
    options = ServerOptions(port=0, max_queue=16, max_body_bytes=20_000)
    app = create_app({"fake": fake}, options)
    runner = uvicorn.Server(uvicorn.Config(app, http=TimeoutProtocol, log_config=None))
    listener = open_listener(options)
    port = listener.getsockname()[1]
    thread = threading.Thread(target=runner.run, args=([listener],))
    thread.start()
    stack.callback(thread.join)
    stack.callback(setattr, runner, "should_exit", True)
    stack.callback(fake.release.set)
    return Server(port)


@pytest.fixture
def send_request(server, stack):
    def send(body, **headers):
        connection = stack.enter_context(closing(server.connect()))
        connection.request("POST", "/extract", body, headers)
        return connection

    return send


def create_slow_body(byte_count):
    return json.dumps({"text": "slow"}).ljust(byte_count).encode()


def wait_for_metric(server, line):
    wait_until(lambda: f"polyspan_{line}.0" in server.call("/metrics").body)


def test_disconnection_stops_extraction_and_frees_the_queue(server, fake, send_request):
    connection = send_request(create_slow_body(12_000))
    assert fake.started.wait(TIMEOUT_SECONDS)
    assert server.call("/extract", SMALL).body["text"] == "Ada"
    connection.close()
    assert fake.stopped.wait(TIMEOUT_SECONDS)
    wait_for_metric(server, "queued_requests 0")


def test_chunked_requests_are_charged_their_size_until_the_queue_is_full(
    server, fake, send_request
):
    connections = [send_request(iter([create_slow_body(32)])) for _ in range(16)]
    wait_for_metric(server, "queued_requests 16")
    response = server.call("/extract", SMALL)
    assert (response.status, response.headers["Retry-After"]) == (503, "1")
    fake.release.set()
    assert [read_response(connection).status for connection in connections] == [200] * 16
    assert server.call("/extract", SMALL).status == 200


@pytest.mark.parametrize(("request_count", "byte_count"), [(4, 20_000), (14, 2000)])
def test_small_request_is_admitted_when_larger_ones_fill_the_queue(
    server, send_request, request_count, byte_count
):
    for _ in range(request_count):
        send_request(create_slow_body(byte_count))
    wait_for_metric(server, f"queued_requests {request_count}")
    assert read_response(send_request(iter([create_slow_body(byte_count)]))).status == 503
    assert server.call("/extract", SMALL).status == 200


def test_stalled_uploads_are_evicted_and_block_no_request(server, send_request):
    for _ in range(20):
        send_request(b" " * 19_999, **{"Content-Length": 20_000})
    wait_for_metric(server, 'requests_total{status="503"} 4')
    assert server.call("/extract", json.dumps(SMALL).ljust(20_000).encode()).status == 200


def test_stalled_body_times_out(send_request, monkeypatch):
    monkeypatch.setattr(admission, "_BODY_TIMEOUT_SECONDS", 0.01)
    assert read_response(send_request(b"{", **{"Content-Length": 2})).status == 408


@pytest.mark.parametrize(
    "data", [b"", b"POST /extract HTTP/1.1\r\nHo", b"GET /health HTTP/1.1\r\nHost: a\r\n\r\nGET /"]
)
def test_incomplete_headers_time_out(server, monkeypatch, data):
    monkeypatch.setattr(TimeoutProtocol, "timeout_seconds", 0.2)
    monkeypatch.setattr(TimeoutProtocol, "timeout_keep_alive_handler", lambda self: None)
    with socket.create_connection(("127.0.0.1", server.port), TIMEOUT_SECONDS) as connection:
        connection.sendall(data)
        with connection.makefile("rb") as stream:
            assert stream.read().count(b"200 OK") == data.count(b"\r\n\r\n")


def test_header_timeout_does_not_apply_to_a_running_request(
    server, fake, send_request, monkeypatch
):
    monkeypatch.setattr(TimeoutProtocol, "timeout_seconds", 0.5)
    running = send_request(create_slow_body(32))
    assert fake.started.wait(TIMEOUT_SECONDS)
    with socket.create_connection(("127.0.0.1", server.port), TIMEOUT_SECONDS) as idle:
        assert idle.recv(1) == b""
    fake.release.set()
    assert read_response(running).status == 200


def test_oversized_headers_are_rejected(server):
    with pytest.raises(ConnectionError):
        server.call("/health", Cookie="a" * 50_000_000)


@pytest.mark.parametrize(
    ("path", "body", "expected"),
    [
        (
            "/extract?offset=utf-16",
            SMALL,
            "'offset'. Expected: model, given_entities, offsets, html",
        ),
        ("/extract?html=true&html=false", SMALL, "'html' is repeated"),
        ("/models?model=fake", None, "Unknown query parameter 'model'"),
        (
            "/extract",
            {"text": "a" * 5000, "entities": [{"start": 0, "end": 5000, "label": "X"}] * 21},
            "Record 1: its entities total 105,000 characters",
        ),
    ],
)
def test_invalid_request_gets_422(server, path, body, expected):
    response = server.call(path, body)
    assert response.status == 422 and expected in response.body["detail"]


def test_proxied_request_needs_a_token(server):
    assert server.call("/extract", SMALL, **{"X-Forwarded-For": "127.0.0.1"}).status == 403
