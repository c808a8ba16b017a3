"""Times start-up, job pickup, cancellation, promotion, and matching while jobs run."""

import argparse
import tempfile
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack
from datetime import datetime
from pathlib import Path

import numpy as np
import psutil

from app.synthetic.pages.pairs import write_pairs
from tests.support.calls import run_training, upload_dataset, wait_for_job
from tests.support.servers import wait_until
from tests.support.stores import (
    BACKENDS,
    build_bone_files,
    build_vector_table,
    create_empty_store,
    find_busiest_job_process,
    submit_job,
    wait_until_running,
)

LONG_JOB = {"dataset": "large", "model": "long", "budget": 100}


def start_concurrently(store, stack):
    """Start four services and two workers on an empty store. Return their clients and the seconds taken."""
    started = time.perf_counter()
    workers = [stack.enter_context(store.command("worker")) for _ in range(2)]
    for worker in workers:
        stack.callback(worker.terminate)
    with ThreadPoolExecutor(4) as threads:
        servers = list(threads.map(lambda _: stack.enter_context(store.server()), range(4)))
    clients = [stack.enter_context(server.client()) for server in servers]
    for client in clients:
        assert client.get("/v1/models/scan-match").raise_for_status().json()["version"] == 1
    seconds = time.perf_counter() - started
    assert len(clients[0].get("/v1/audit").json()["items"]) == 1
    upload_dataset(clients[0], "small", "vector", build_vector_table())
    for client in clients[:2]:
        run_training(client, "small", "small", learner="linear")
    assert all(worker.poll() is None for worker in workers)
    logs = [store.log, *(server.log for server in servers)]
    assert not [log for log in logs if "Traceback" in log.read_text()]
    return clients, seconds


def time_slowest_promotion(clients):
    def get_served_version(client):
        response = client.post("/v1/models/small/predict", json={"records": [{"features": [0, 0]}]})
        return response.json()["model"]["version"]

    delays = []
    for version in [2, 1] * 5:
        # This also refreshes the old version in the cache of every process.
        assert {get_served_version(client) for client in clients} == {3 - version}
        clients[0].put("/v1/models/small/aliases/champion", json={"version": version}).raise_for_status()
        started = time.perf_counter()
        wait_until(lambda version=version: {get_served_version(client) for client in clients} == {version})
        delays.append(time.perf_counter() - started)
    return max(delays)


def time_small_job(client):
    job = wait_for_job(client, submit_job(client, dataset="small", model="small", learner="linear"))
    created, started, finished = (
        datetime.fromisoformat(job[f"{at}_at"]) for at in ("created", "started", "finished")
    )
    return f"{(started - created).total_seconds():.2f} s, {(finished - created).total_seconds():.2f} s"


def time_matches_ms(client, files, call_count):
    times = []
    for _ in range(call_count):
        started = time.perf_counter()
        client.post("/v1/match", files=files).raise_for_status()
        times.append(1000 * (time.perf_counter() - started))
    return np.percentile(times, [50, 95])


def time_matches_under_load(client, files, idle, job_id):
    wait_until_running(client, job_id)
    busy = time_matches_ms(client, files, 30)
    assert client.get(f"/v1/jobs/{job_id}").json()["state"] == "running", "the job finished too early"
    return ", ".join(f"{now:.0f} ms ({now / before:.2f}x)" for now, before in zip(busy, idle, strict=True))


def time_cancellation(server, client, job_id):
    child = find_busiest_job_process(server)
    started = time.perf_counter()
    client.post(f"/v1/jobs/{job_id}/cancel").raise_for_status()
    wait_until(lambda: not psutil.pid_exists(child.pid))
    return time.perf_counter() - started


def benchmark_one_service(server, client, files):
    time_matches_ms(client, files, 5)
    upload_dataset(client, "small", "vector", build_vector_table())
    upload_dataset(client, "large", "vector", build_vector_table(5000))
    upload_dataset(client, "bones", "mesh", build_bone_files(300, edge_mm=0.7))
    yield "first small job: picked up, finished", time_small_job(client)
    yield "second small job: picked up, finished", time_small_job(client)
    idle = time_matches_ms(client, files, 30)
    yield "`/v1/match`, idle: median, 95th percentile", ", ".join(f"{value:.0f} ms" for value in idle)
    job_id = submit_job(client, **LONG_JOB)
    yield "`/v1/match` during a training", time_matches_under_load(client, files, idle, job_id)
    yield "a small job beside that training", time_small_job(client)
    yield "cancel, until the process is gone", f"{time_cancellation(server, client, job_id):.2f} s"
    job_id = submit_job(client, dataset="bones", model="bones")
    yield "`/v1/match` while every core measures", time_matches_under_load(client, files, idle, job_id)
    client.post(f"/v1/jobs/{job_id}/cancel")


def collect_results(backend, directory, files):
    with (
        create_empty_store(backend, directory / "one") as store,
        store.server() as server,
        server.client() as client,
    ):
        yield from benchmark_one_service(server, client, files)
    with create_empty_store(backend, directory / "many") as store, ExitStack() as stack:
        clients, seconds = start_concurrently(store, stack)
        yield "4 services and 2 workers start at once", f"{seconds:.1f} s"
        yield "a promotion reaches all 4, slowest of 10", f"{time_slowest_promotion(clients):.2f} s"


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("backends", nargs="*", default=BACKENDS, help="sqlite, postgres")
    backends = parser.parse_args().backends
    with tempfile.TemporaryDirectory() as name:
        directory = Path(name)
        pair = write_pairs(directory / "pairs", 1)[0]
        files = {
            field: (directory / "pairs" / getattr(pair, field)).read_bytes()
            for field in ("mobile", "standard")
        }
        columns = [dict(collect_results(backend, directory / backend, files)) for backend in backends]
    print(f"| | {' | '.join(backends)} |\n|---|{'---|' * len(backends)}")
    for title in columns[0]:
        print(f"| {title} | {' | '.join(column[title] for column in columns)} |")


if __name__ == "__main__":
    main()
