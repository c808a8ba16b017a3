"""Measures a match, the health routes and the API process's memory beside each of one caller's loads.

uv run python -m benchmarks.fairness [--seconds 6] [LOAD ...]
"""

import argparse
import gzip
import json
import os
import select
import sys
import tempfile
import threading
import time
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, contextmanager
from itertools import cycle
from pathlib import Path

import httpx
import numpy as np

from app.synthetic.pages.pairs import write_pairs
from benchmarks.memory import track_peak_memory
from tests.support import loads
from tests.support.calls import (
    build_sample_files,
    build_vector_files,
    run_training,
    upload_dataset,
    wait_for_job,
)
from tests.support.servers import run_server, wait_until
from tests.support.stores import submit_job

MAX_LATENCY_RATIO, MAX_HEALTH_SECONDS, MAX_MEMORY_MB = 4, 0.1, 1000


def _encode_request(path, **options):
    """Return the path, body and media type of a POST, so that no encoding competes with the measurement."""
    request = httpx.Request("POST", f"http://localhost{path}", **options)
    return path, request.read(), request.headers.get("content-type", "application/json")


def _encode_table_upload(content):
    return _encode_request("/v1/datasets", data={"name": "table", "kind": "vector"}, files={"file": content})


@contextmanager
def _repeat_requests(server, requests, *, client_count=1, await_response=False):
    """Send `requests` in a closed loop from each client, and yield the counts of their statuses.

    The clients disconnect on exit. With `await_response`, the exit waits for the first response.
    """
    statuses, stopping = Counter(), threading.Event()

    def send_requests():
        buffer = bytearray(2**20)
        for path, body, media_type in cycle(requests):
            with loads.start_request(server, path, body, media_type=media_type) as connection:
                while not (stopping.is_set() or select.select([connection], [], [], 0.1)[0]):
                    pass
                if stopping.is_set():
                    return
                head = b""
                while not head.endswith(b"\r\n\r\n"):
                    head += connection.recv(1)
                remaining_bytes = int(head.partition(b"content-length: ")[2].split()[0])
                while remaining_bytes:
                    remaining_bytes -= connection.recv_into(buffer)
                statuses[int(head[9:12])] += 1

    with ThreadPoolExecutor(client_count) as threads:
        clients = [threads.submit(send_requests) for _ in range(client_count)]
        try:
            yield statuses
            wait_until(lambda: statuses or not await_response or clients[0].done(), 300)
        finally:
            stopping.set()
    for client in clients:
        client.result()


@contextmanager
def _hold_slow_uploads(server):
    with ExitStack() as stack:
        for _ in range(32):
            stack.enter_context(loads.start_slow_upload(server))
        # Until they are two seconds behind the minimum rate, they count as ordinary uploads.
        time.sleep(2.5)
        yield Counter()


@contextmanager
def _train_with_slices(client):
    rng = np.random.default_rng(0)
    samples = rng.normal(size=(300, 5))
    files = build_sample_files(samples, samples.mean(axis=1).round(4))
    header, *rows = files["labels.csv"].splitlines()
    lines = [[header, *(f"site{index}" for index in range(1000))]]
    lines += [[row, *rng.choice(list("abcd"), 1000)] for row in rows]
    upload_dataset(client, "slices", "sample", files | {"labels.csv": "\n".join(map(",".join, lines))})
    job_id, statuses = submit_job(client, dataset="slices", model="slices", learner="linear"), Counter()
    yield statuses
    statuses[wait_for_job(client, job_id)["state"]] += 1
    statuses[client.get("/v1/models/slices").status_code] += 1


def _predict_many_classes(server, client):
    rng, labels = np.random.default_rng(0), np.arange(500) % 100
    features = np.column_stack([labels % 10, labels // 10]) + rng.normal(0, 0.2, (500, 2))
    upload_dataset(client, "classes", "vector", build_vector_files(features, [f"c{n}" for n in labels]))
    run_training(client, "classes", "classes", learner="linear", budget=0.01)
    records = [{"features": row} for row in rng.uniform(0, 9, (100_000, 2)).round(3).tolist()]
    request = _encode_request("/v1/models/classes/predict", content=json.dumps({"records": records}))
    return _repeat_requests(server, [request], await_response=True)


def _define_loads(server, client, files):
    """Return each load's description and a function that returns its context manager, by name."""

    def repeat_request(path, client_count=1, **options):
        return _repeat_requests(server, [_encode_request(path, **options)], client_count=client_count)

    def upload_expanding_tables():
        tables = (
            loads.build_shared_string_workbook(20_000),
            loads.build_merged_ranges_workbook(),
            gzip.compress(b"x,target\n" + b"1,2\n" * 16_000_000),
        )
        return _repeat_requests(server, list(map(_encode_table_upload, tables)))

    def build_nested_job():
        head = b'{"type": "train", "dataset": "a", "model": "a", "measuring": {"a": [[]'
        return head + b",[]" * 20_000_000 + b"]}}"

    return {
        "classify": (
            "4 slow classifications",
            lambda: repeat_request("/v1/erml/classify", 4, content=loads.build_slow_classification()),
        ),
        "batch": (
            "a batch of 50 pairs",
            lambda: repeat_request("/v1/match/batch", files=[*files.items()] * 50),
        ),
        "uploads": ("32 stalled uploads", lambda: _hold_slow_uploads(server)),
        "job": ("60 MB job bodies", lambda: repeat_request("/v1/jobs", content=build_nested_job())),
        "json": (
            "60 MB forecast bodies from 4 clients",
            lambda: repeat_request(
                "/v1/erml/forecast", 4, content=b'{"values": [1' + b",1.5" * 15_000_000 + b"]}"
            ),
        ),
        "tables": ("workbooks and a gzip file that expand", upload_expanding_tables),
        "classes": ("100,000 records of 100 classes", lambda: _predict_many_classes(server, client)),
        "slices": ("training with 1,000 slice columns", lambda: _train_with_slices(client)),
    }


@contextmanager
def _probe_repeatedly(server, send_request, interval_seconds):
    """Yield the list that receives the duration of each `send_request(client)`."""
    durations, stopping = [], threading.Event()

    def send_requests(client):
        while not stopping.wait(interval_seconds):
            started = time.perf_counter()
            send_request(client).raise_for_status()
            durations.append(time.perf_counter() - started)

    with server.client() as client, ThreadPoolExecutor(1) as threads:
        probe = threads.submit(send_requests, client)
        try:
            yield durations
        finally:
            stopping.set()
    probe.result()


def _measure_load(server, files, load, seconds):
    """Return the durations of the matches and health checks, the memory in MB, and the load's statuses."""
    health_paths = cycle(["/health/live", "/health/ready"])
    with track_peak_memory(server.process.pid) as memory, ExitStack() as probes, load as statuses:
        matches, health_checks = (
            probes.enter_context(_probe_repeatedly(server, *probe))
            for probe in (
                (lambda client: client.post("/v1/match", files=files), 0.1),
                (lambda client: client.get(next(health_paths)), 0.05),
            )
        )
        time.sleep(seconds)
    return matches, health_checks, memory.parent_mb, statuses


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("loads", nargs="*")
    parser.add_argument("--seconds", type=float, default=6)
    options, passed = parser.parse_args(), True
    with (
        tempfile.TemporaryDirectory() as directory,
        run_server(Path(directory) / "store") as server,
        server.client() as client,
    ):
        pair = write_pairs(Path(directory), pairs=1)[0]
        files = {name: Path(directory, getattr(pair, name)).read_bytes() for name in ("mobile", "standard")}
        wait_until(lambda: "worker.started" in server.log.read_text())
        client.post("/v1/match", files=files).raise_for_status()
        selected = {"idle": ("none", lambda: _repeat_requests(server, []))}
        selected |= {
            name: load
            for name, load in _define_loads(server, client, files).items()
            if name in (options.loads or [name])
        }
        print(f"{os.process_cpu_count()} cores\n")
        print("| load | its responses | median match | ratio | slowest match | slowest health | memory |")
        print("|---" * 7 + "|")
        idle_seconds = None
        for description, create_load in selected.values():
            matches, health_checks, memory_mb, statuses = _measure_load(
                server, files, create_load(), options.seconds
            )
            median_seconds = np.median(matches)
            idle_seconds = idle_seconds or median_seconds
            responses = ", ".join(f"{status} ({count})" for status, count in statuses.items()) or "none"
            print(
                f"| {description} | {responses} | {median_seconds * 1000:.0f} ms "
                f"| {median_seconds / idle_seconds:.1f} | {max(matches) * 1000:.0f} ms "
                f"| {max(health_checks) * 1000:.0f} ms | {memory_mb:.0f} MB |",
                flush=True,
            )
            passed &= (
                median_seconds <= MAX_LATENCY_RATIO * idle_seconds
                and max(health_checks) <= MAX_HEALTH_SECONDS
                and memory_mb < MAX_MEMORY_MB
                and statuses.keys().isdisjoint([500, 503, "failed"])
            )
            wait_until(lambda: 'in_flight{weight="heavy"} 0.0' in client.get("/metrics").text)
    sys.exit(not passed)


if __name__ == "__main__":
    main()
