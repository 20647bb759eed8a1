"""Compare the server's throughput on one-sentence requests with the library's batched `pipe`.

The clients share the server's cores. The stages are normal load, overload, and normal load again.
The last table, which --only-latency prints alone, is the latency of one sentence during heavy
requests, and the CPU time that the server spends after their clients disconnect.
"""

import asyncio
import http.client
import json
import subprocess
import sys
import time
from collections import Counter
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, closing
from dataclasses import dataclass, field
from itertools import cycle, islice, product

import numpy as np
import psutil

import polyspan
from benchmarks.common import create_argument_parser, print_machine, print_table
from polyspan import ServerOptions
from polyspan.inference.extractor import Extractor


@dataclass
class LoadGenerator:
    """Sends `texts` to the server at the local `port`, and accumulates statistics."""

    port: int
    texts: Iterator[str]
    status_counts: Counter[int] = field(default_factory=Counter)
    latencies: list[float] = field(default_factory=list)
    word_count: int = 0

    async def run_client(self, deadline: float) -> None:
        """Send one request at a time until `deadline`, and wait a second after each rejection."""
        reader, writer = await asyncio.open_connection("127.0.0.1", self.port)
        while (start_time := time.perf_counter()) < deadline:
            body = json.dumps({"text": (text := next(self.texts))}).encode()
            headers = f"POST /extract HTTP/1.1\r\nHost: localhost\r\nContent-Length: {len(body)}"
            writer.write(headers.encode() + b"\r\n\r\n" + body)
            response_head = await reader.readuntil(b"\r\n\r\n")
            await reader.readexactly(int(response_head.split(b"content-length:")[1].split()[0]))
            self.status_counts[status := int(response_head.split()[1])] += 1
            if status == 200:
                self.word_count += len(text.split())
                self.latencies.append(time.perf_counter() - start_time)
            else:
                await asyncio.sleep(1)
        writer.close()

    async def measure_throughput(self, client_count: int, seconds: float) -> float:
        """Run `client_count` concurrent clients for `seconds`, and return words per second."""
        start_time = time.perf_counter()
        await asyncio.gather(*(self.run_client(start_time + seconds) for _ in range(client_count)))
        return self.word_count / (time.perf_counter() - start_time)


def measure_library_throughput(extractor: Extractor, texts: list[str]) -> float:
    """Return the words per second of `extractor.pipe` on `texts`."""
    start_time = time.perf_counter()
    list(extractor.pipe(texts))
    return sum(len(text.split()) for text in texts) / (time.perf_counter() - start_time)


def create_heavy_loads(texts: Sequence[str]) -> dict[str, tuple[int, str, object]]:
    """Return each load's request count, query string and JSON body. `texts` are sentences."""
    prose = (" ".join(texts) * 10).encode()

    def create_record(byte_count: int) -> dict[str, str]:
        return {"text": prose[:byte_count].decode(errors="ignore")}

    def create_name_list(name_count: int) -> dict[str, str]:
        given_names = ("Ada", "Ivo", "Mei", "Omar", "Rosa", "Sven", "Tara")
        names = map(" ".join, product(given_names, ("Adler", "Costa", "Ito", "Moreau", "Singh")))
        return {"text": f"The signatories are {', '.join(islice(cycle(names), name_count))}."}

    return {
        "none": (0, "", None),
        "4 x 1 MB of prose": (4, "", create_record(980_000)),
        "3 x 1,000 names": (3, "", create_name_list(1000)),
        "200 x 80 names": (200, "", create_name_list(80)),
        "4 x 1 MB of tiny records": (4, "", [{"text": "Ada"}] * 58_000),
        "200 x 15 kB of prose": (200, "", create_record(15_000)),
        "40 x 15 kB, html=true": (40, "?html=true", create_record(15_000)),
    }


def measure_latency(
    port: int, process: psutil.Process, load: tuple[int, str, object], seconds: float
) -> list[object]:
    """Time one-sentence requests for `seconds` during `load`, on the server `process` at `port`.

    Returns their count, median and maximum milliseconds, the server's megabytes, and its CPU
    seconds in the 2 seconds after the clients of `load` disconnect.
    """
    request_count, query, body = load
    content, latencies = json.dumps(body, ensure_ascii=False).encode(), []
    with ExitStack() as stack:
        client, *heavy_clients = (
            stack.enter_context(closing(http.client.HTTPConnection("127.0.0.1", port, timeout=60)))
            for _ in range(request_count + 1)
        )
        for heavy_client in heavy_clients:
            heavy_client.request("POST", f"/extract{query}", content)
        deadline = time.perf_counter() + seconds
        while (start_time := time.perf_counter()) < deadline:
            client.request("POST", "/extract", b'{"text": "Marie Curie was born in Warsaw."}')
            response = client.getresponse()
            response_body = response.read()
            assert response.status == 200, response_body
            latencies.append(1000 * (time.perf_counter() - start_time))
            time.sleep(0.1)
        megabytes = round(process.memory_info().rss / 1e6)
    cpu_seconds = sum(process.cpu_times()[:2])
    time.sleep(2)
    cpu_seconds = sum(process.cpu_times()[:2]) - cpu_seconds
    median, maximum = round(np.median(latencies)), round(max(latencies))
    return [len(latencies), median, maximum, megabytes, cpu_seconds]


def main() -> None:
    """Start a server, and print its throughput table and its latency table."""
    parser = create_argument_parser(__doc__)
    parser.add_argument("--model", default="builtin")
    parser.add_argument("--minutes", type=int, default=10, help="the number of rows of normal load")
    parser.add_argument("--seconds", type=int, default=60, help="per row of normal load")
    parser.add_argument("--only-latency", action="store_true", help="skip the throughput table")
    parser.add_argument("--latency-seconds", type=float, default=5, help="per heavy load")
    arguments = parser.parse_args()
    texts = (arguments.data / "lexical/ntrex/deu.txt").read_text("utf-8").splitlines()

    extractor = polyspan.load(arguments.model)
    list(extractor.pipe(texts[-200:]))
    print_machine("polyspan", "onnxruntime", "fastapi", "uvicorn")

    stages = [(16, arguments.seconds)] * arguments.minutes
    stages += [(2 * ServerOptions.max_queue, 5), (16, 5), (1, 3)]
    command = [sys.executable, "-m", "polyspan", "serve", "--port", "0", "-m", arguments.model]
    with subprocess.Popen(command, stderr=subprocess.PIPE, text=True) as server:
        assert server.stderr
        port, text_stream = int(server.stderr.readline().rpartition(":")[2]), cycle(texts)

        def run_stage(client_count: int, seconds: int) -> list[object]:
            """Return the table row for `client_count` clients that run for `seconds`."""
            # The baseline is measured before every stage, because CPU speed varies over time.
            library_rate = measure_library_throughput(extractor, texts)
            load = LoadGenerator(port, text_stream)
            server_rate = asyncio.run(load.measure_throughput(client_count, seconds))
            latencies = (round(1000 * value) for value in np.quantile(load.latencies, [0.5, 0.99]))
            megabytes = round(psutil.Process(server.pid).memory_info().rss / 1e6)
            rates = round(library_rate), round(server_rate), server_rate / library_rate
            return [client_count, seconds, *rates, *latencies, dict(load.status_counts), megabytes]

        try:
            header = ["clients", "s", "library", "words/s", "ratio"]
            header += ["median ms", "99% ms", "statuses", "MB"]
            if not arguments.only_latency:
                print_table(header, (run_stage(*stage) for stage in stages))
            process = psutil.Process(server.pid)
            header = ["load", "requests", "median ms", "max ms", "MB", "CPU s after disconnect"]
            rows = (
                [name, *measure_latency(port, process, load, arguments.latency_seconds)]
                for name, load in create_heavy_loads(texts).items()
            )
            print_table(header, rows)
        finally:
            server.terminate()


if __name__ == "__main__":
    main()
