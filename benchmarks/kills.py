"""SIGKILLs at random moments, while clients upload and train. Exits with 1 if anything is lost or duplicated.

Runs on SQLite with a directory and, after `source .ci/services`, on PostgreSQL with S3. Each restart is a
fork of a process that has imported the application, since imports would take most of the time.
"""

import argparse
import itertools
import os
import random
import re
import sys
import tempfile
import threading
import time
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from functools import partial
from pathlib import Path

import httpx

from app.storage.backup import create_backup
from tests.support.calls import build_zip
from tests.support.forking import ForkedCommand, enable_forking
from tests.support.servers import accepts_connections, find_free_port, wait_until
from tests.support.stores import BACKENDS, build_bone_files, build_vector_table, create_empty_store

TIMEOUT_SECONDS = 300


class Cluster:
    """A service with its worker, an API without one, and a worker alone. All start at once."""

    def __init__(self, store):
        enable_forking()
        self.store = store
        store.log.touch()
        self.ports = [find_free_port(), find_free_port()]
        self.roles = [
            ("serve", "--port", str(self.ports[0])),
            ("serve", "--port", str(self.ports[1]), "--no-worker"),
            ("worker",),
        ]
        self.processes = {role: self._start_process(role) for role in self.roles}
        self.http = httpx.Client(timeout=TIMEOUT_SECONDS, trust_env=False)
        self.interrupted_requests = Counter()
        self.job_submitted = threading.Event()

    def _start_process(self, role):
        environment = os.environ | self.store.variables | {"SAMPLEWISE_PROCESSES": "1"}
        return ForkedCommand(role, env=environment, stdout=self.store.log, stderr=self.store.log)

    def _check_running(self, role):
        assert self.processes[role].poll() is None, f"{role} exited before it was killed"

    def is_ready(self, role):
        self._check_running(role)
        if "--no-worker" not in role:
            return re.search(rf'"pid": ?{self.processes[role].pid}\b', self.store.log.read_text())
        return accepts_connections(self.ports[1])

    def kill_and_restart(self, role):
        self._check_running(role)
        process = self.processes[role]
        process.kill()
        process.wait()
        self.processes[role] = self._start_process(role)

    def send_request(self, method, path, **options):
        """Retry on a random API process until one responds, as a client would."""

        def try_request():
            try:
                url = f"http://127.0.0.1:{random.choice(self.ports)}{path}"
                response = self.http.request(method, url, **options).raise_for_status()
                is_json = response.headers.get("content-type") == "application/json"
                return [response.json() if is_json and response.content else response.content]
            except httpx.ConnectError:
                return None
            except httpx.TransportError:
                self.interrupted_requests[method] += 1
                return None

        return wait_until(try_request, TIMEOUT_SECONDS, f"{method} {path}")[0]

    def list_items(self, path, **filters):
        page = self.send_request("GET", path, params={"limit": 1000, **filters})
        rest = self.list_items(path, **filters | {"cursor": page["next"]}) if page["next"] else []
        return page["items"] + rest

    def count_unfinished_jobs(self):
        return sum(len(self.list_items("/v1/jobs", state=state)) for state in ("queued", "running"))

    def close(self):
        for process in self.processes.values():
            process.kill()
            process.wait()


def upload_and_train(cluster, numbers, stopping):
    """Return each acknowledged dataset with its job id. Every fourth dataset consists of files."""
    acknowledged = []
    while not stopping.is_set():
        number = next(numbers)
        name, kind = f"n{number}", "vector" if number % 4 else "mesh"
        content = (
            build_vector_table(60, number) if kind == "vector" else build_zip(build_bone_files(6, number))
        )
        dataset = cluster.send_request(
            "POST", "/v1/datasets", data={"name": name, "kind": kind}, files={"file": content}
        )
        request = {"type": "train", "dataset": name, "model": name, "learner": "linear"}
        if kind == "mesh":
            request["measuring"] = {"samples": ["d1"]}
        job = cluster.send_request("POST", "/v1/jobs", json=request, headers={"Idempotency-Key": name})
        acknowledged.append((dataset, job["id"]))
        cluster.job_submitted.set()
        while cluster.count_unfinished_jobs() > 1 and not stopping.wait(2):
            pass
    return acknowledged


def upload_repeatedly(cluster, stopping):
    """Upload new versions of one dataset until `stopping` is set, and return the acknowledged ones."""
    acknowledged, bones = [], build_bone_files(6)
    while not stopping.wait(1):
        files = {"file": build_zip(bones | {"bone-0.stl": random.randbytes(200_000)})}
        acknowledged.append(
            cluster.send_request("POST", "/v1/datasets", data={"name": "busy", "kind": "mesh"}, files=files)
        )
    return acknowledged


def kill_repeatedly(cluster, role, kill_numbers, lifetime_seconds):
    """Kill the process `role` once per item of `kill_numbers`, an iterator that all roles share."""
    for number in kill_numbers:
        rng = random.Random(number)
        # Most kills should hit work, not start-up.
        if rng.random() < 0.9:
            wait_until(partial(cluster.is_ready, role), TIMEOUT_SECONDS, f"{role} to start")
            # Otherwise, on a busy machine, no process might live long enough to finish an upload or a job.
            if number % 6 == 0:
                cluster.job_submitted.clear()
                cluster.job_submitted.wait(TIMEOUT_SECONDS)
            time.sleep(rng.expovariate(1 / lifetime_seconds))
        else:
            time.sleep(rng.uniform(0, 2))
        cluster.kill_and_restart(role)


def count_differences(expected, found):
    """Return the numbers of missing and surplus items in `found`."""
    expected, found = Counter(expected), Counter(found)
    return (expected - found).total(), (found - expected).total()


def verify_store(cluster, datasets, job_ids, directory):
    def get_identity(dataset):
        return dataset["name"], dataset["version"], dataset["sha256"]

    wait_until(
        lambda: time.sleep(0.5) or not cluster.count_unfinished_jobs(), TIMEOUT_SECONDS, "the jobs to finish"
    )
    jobs = cluster.list_items("/v1/jobs")
    models = [model["name"] for model in cluster.list_items("/v1/models") if model["name"] != "scan-match"]
    versions = [version for name in models for version in cluster.list_items(f"/v1/models/{name}/versions")]
    registered = cluster.list_items("/v1/audit", action="model.register")
    checks = [
        count_differences(map(get_identity, datasets), map(get_identity, cluster.list_items("/v1/datasets"))),
        count_differences(
            ((job_id, "succeeded") for job_id in job_ids), ((job["id"], job["state"]) for job in jobs)
        ),
        count_differences(job_ids, (version["job"] for version in versions)),
        count_differences(job_ids, (entry["answer"]["job"] for entry in registered)),
    ]
    # It reads every stored file and checks its hash.
    create_backup(cluster.store.settings, directory / "backup")
    return map(sum, zip(*checks, strict=True))


def run_benchmark(backend, kills, lifetime_seconds, directory):
    stopping, numbers = threading.Event(), itertools.count()
    with create_empty_store(backend, directory / "store") as store, ThreadPoolExecutor(6) as threads:
        cluster = Cluster(store)
        try:
            trainers = [threads.submit(upload_and_train, cluster, numbers, stopping) for _ in range(2)]
            uploader = threads.submit(upload_repeatedly, cluster, stopping)
            wait_until(
                lambda: cluster.list_items("/v1/jobs", state="running"), TIMEOUT_SECONDS, "a first job"
            )
            kill_numbers = iter(range(kills))
            killers = [
                threads.submit(kill_repeatedly, cluster, role, kill_numbers, lifetime_seconds)
                for role in cluster.roles
            ]
            for killer in killers:
                killer.result()
            stopping.set()
            trained = [pair for trainer in trainers for pair in trainer.result()]
            datasets = [dataset for dataset, _ in trained] + uploader.result()
            lost, duplicated = verify_store(cluster, datasets, [job_id for _, job_id in trained], directory)
        except Exception:
            with suppress(OSError):
                print(store.log.read_text()[-5000:], file=sys.stderr)
            raise
        finally:
            stopping.set()
            cluster.close()
    takeovers = store.log.read_text().count("task.taken_over")
    cells = (
        backend,
        kills,
        cluster.interrupted_requests["POST"],
        takeovers,
        len(datasets),
        len(trained),
        lost,
        duplicated,
    )
    print("|", " | ".join(map(str, cells)), "|", flush=True)
    return lost + duplicated


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("backends", nargs="*", default=BACKENDS, help="sqlite, postgres")
    parser.add_argument("--kills", type=int, default=200)
    parser.add_argument("--lifetime", type=float, default=5, help="Mean seconds from readiness to the kill.")
    options = parser.parse_args()
    print("| backend | kills | interrupted writes | takeovers | uploads | trainings | lost | duplicated |")
    print("|---|---|---|---|---|---|---|---|")
    fault_count = 0
    for backend in options.backends:
        with tempfile.TemporaryDirectory() as directory:
            fault_count += run_benchmark(backend, options.kills, options.lifetime, Path(directory))
    sys.exit(bool(fault_count))


if __name__ == "__main__":
    main()
