"""A database restart, a frozen S3 server and a full disk, each in the middle of a job.

Run it as root (it mounts a small disk in memory), after `source .ci/services`.
"""

import os
import signal
import subprocess
import tempfile
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, suppress
from pathlib import Path

from tests.support.calls import run_training, upload_dataset, wait_for_job
from tests.support.servers import wait_until
from tests.support.stores import (
    build_bone_files,
    build_vector_table,
    create_empty_store,
    submit_job,
    wait_until_running,
)

# Longer than the heartbeat timeout, so that a spurious takeover would occur.
OUTAGE_SECONDS = 10


@contextmanager
def stop_database(_):
    subprocess.run(["bash", "-c", "postgres_control stop -m immediate"], check=True)
    try:
        yield
    finally:
        subprocess.run(["bash", "-c", "postgres_control start"], check=True)


@contextmanager
def freeze_s3(_):
    process = int(os.environ["SEAWEEDFS_PID"])
    os.kill(process, signal.SIGSTOP)
    try:
        yield
    finally:
        os.kill(process, signal.SIGCONT)


@contextmanager
def fill_disk(disk):
    with (disk / "filler").open("wb", buffering=0) as filler, suppress(OSError):
        while filler.write(bytes(2**16)):
            pass
    try:
        yield
    finally:
        (disk / "filler").unlink()


@contextmanager
def mount_small_disk():
    with tempfile.TemporaryDirectory() as directory:
        subprocess.run(["mount", "-t", "tmpfs", "-o", "size=96m", "tmpfs", directory], check=True)
        try:
            yield Path(directory)
        finally:
            subprocess.run(["umount", "--lazy", directory], check=True)


def send_requests(client):
    calls = {
        "ready": lambda: client.get("/health/ready"),
        "upload": lambda: client.post(
            "/v1/datasets",
            data={"name": "late", "kind": "vector"},
            files={"file": build_vector_table(seed=1)},
        ),
        "predict": lambda: client.post("/v1/models/line/predict", json={"records": [{"features": [0, 0]}]}),
    }
    with ThreadPoolExecutor() as threads:
        return list(threads.map(lambda call: call(), calls.values()))


def describe_response(response):
    assert response.is_success or response.status_code == 503, response.text
    code = "" if response.is_success else f" `{response.json()['code']}`"
    return f"{response.status_code}{code} in {response.elapsed.total_seconds():.1f} s"


def run_benchmark(title, backend, outage):
    with (
        mount_small_disk() as disk,
        tempfile.TemporaryDirectory() as logs,
        create_empty_store(backend, disk / "s") as store,
    ):
        store.directory = Path(logs) / "server"
        with store.server() as server, server.client() as client:
            upload_dataset(client, "line", "vector", build_vector_table())
            run_training(client, "line", "line", learner="linear")
            client.post(
                "/v1/models/line/predict", json={"records": [{"features": [0, 0]}]}
            ).raise_for_status()
            upload_dataset(client, "bones", "mesh", build_bone_files(60, edge_mm=1))
            job_id = submit_job(client, dataset="bones", model="bones", learner="linear")
            wait_until_running(client, job_id)
            with outage(disk):
                time.sleep(OUTAGE_SECONDS)
                during = [describe_response(response) for response in send_requests(client)]
            started = time.perf_counter()
            wait_until(
                lambda: all(response.is_success for response in send_requests(client)), what="recovery"
            )
            recovery = time.perf_counter() - started
            state = wait_for_job(client, job_id)["state"]
            versions = len(client.get("/v1/models/bones/versions").json()["items"])
            assert (state, versions) == ("succeeded", 1)
    print(f"| {title} | {' | '.join(during)} | {recovery:.1f} s | {state}, {versions} version |", flush=True)


def main():
    print("| outage | readiness | upload | prediction | recovery time | the job |")
    print("|---|---|---|---|---|---|")
    run_benchmark("PostgreSQL crashes and restarts", "postgres", stop_database)
    run_benchmark("the S3 server freezes", "postgres", freeze_s3)
    run_benchmark("the disk of SQLite and the files is full", "sqlite", fill_disk)


if __name__ == "__main__":
    main()
