"""Sends match requests at ten times the service's capacity.

uv run python -m benchmarks.overload [--seconds 60]
"""

import argparse
import asyncio
import re
import sys
import tempfile
import time
from collections import Counter, defaultdict
from pathlib import Path

import httpx
import numpy as np

from app.synthetic.pages.pairs import write_pairs
from benchmarks.memory import track_peak_memory
from tests.support.servers import run_server


def _encode_request(server, method, path, **options):
    request = httpx.Request(method, server.url + path, **options)
    headers = "".join(f"{name}: {value}\r\n" for name, value in request.headers.items())
    return f"{method} {path} HTTP/1.1\r\n{headers}\r\n".encode() + request.read()


class RawClient:
    """An HTTP client on raw sockets, which leaves the shared CPU cores to the service."""

    def __init__(self, port):
        self._port, self._idle_connections = port, []
        self.seconds = defaultdict(list)

    async def send_request(self, request):
        started = time.perf_counter()
        try:
            reader, writer = (
                self._idle_connections.pop()
                if self._idle_connections
                else await asyncio.open_connection("127.0.0.1", self._port)
            )
            writer.write(request)
            head = await reader.readuntil(b"\r\n\r\n")
            await reader.readexactly(int(re.search(rb"content-length: (\d+)", head)[1]))
            self._idle_connections.append((reader, writer))
            outcome = head[9:12].decode() + (" with Retry-After" if b"retry-after" in head else "")
        except (OSError, asyncio.IncompleteReadError) as error:
            outcome = type(error).__name__
        self.seconds[outcome].append(time.perf_counter() - started)

    async def send_at_rate(self, request, per_second, seconds):
        """Send `per_second` requests a second in an open loop, without waiting for responses."""
        started = time.perf_counter()
        async with asyncio.TaskGroup() as calls:
            for index in range(int(per_second * seconds)):
                await asyncio.sleep(started + index / per_second - time.perf_counter())
                calls.create_task(self.send_request(request))


async def _measure_capacity(port, request, calls=120, concurrency=4):
    client = RawClient(port)

    async def send_sequentially():
        for _ in range(calls // concurrency):
            await client.send_request(request)

    await asyncio.gather(*(client.send_request(request) for _ in range(concurrency)))
    started = time.perf_counter()
    await asyncio.gather(*(send_sequentially() for _ in range(concurrency)))
    assert [*client.seconds] == ["200"], Counter(client.seconds)
    return calls / (time.perf_counter() - started)


async def _run_overload(server, request, seconds):
    capacity = await _measure_capacity(server.port, request)
    matches, health = RawClient(server.port), RawClient(server.port)
    peaks = []

    async def record_memory():
        for _ in range(2):
            with track_peak_memory(server.process.pid) as memory:
                await asyncio.sleep(seconds / 2)
            peaks.append(memory.total_mb)

    await asyncio.gather(
        matches.send_at_rate(request, 10 * capacity, seconds),
        health.send_at_rate(_encode_request(server, "GET", "/health/live"), 10, seconds),
        health.send_at_rate(_encode_request(server, "GET", "/health/ready"), 10, seconds),
        record_memory(),
    )
    print(f"Capacity {capacity:.0f} pairs a second; sent {10 * capacity:.0f} a second for {seconds} s.")
    print(f"Peak memory of all processes, by half of the run: {peaks[0]:.0f} MB, {peaks[1]:.0f} MB.\n")
    print("| request | outcome | count | median | 99th percentile | slowest |\n|---|---|---|---|---|---|")
    for name, client in (("match", matches), ("health", health)):
        for outcome, times in client.seconds.items():
            cells = " | ".join(f"{value * 1000:.0f} ms" for value in np.percentile(times, [50, 99, 100]))
            print(f"| {name} | {outcome} | {len(times):,} | {cells} |")
    has_expected_statuses = set(matches.seconds) <= {"200", "429 with Retry-After"} and [*health.seconds] == [
        "200"
    ]
    return has_expected_statuses and max(health.seconds["200"]) < 0.1


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seconds", type=int, default=60)
    seconds = parser.parse_args().seconds
    with (
        tempfile.TemporaryDirectory() as temp_directory,
        run_server(Path(temp_directory) / "store") as server,
    ):
        directory = Path(temp_directory)
        pair = write_pairs(directory, pairs=1)[0]
        files = {
            "mobile": (directory / pair.mobile).read_bytes(),
            "standard": (directory / pair.standard).read_bytes(),
        }
        passed = asyncio.run(
            _run_overload(server, _encode_request(server, "POST", "/v1/match", files=files), seconds)
        )
    sys.exit(not passed)


if __name__ == "__main__":
    main()
