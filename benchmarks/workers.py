"""Compares the feature extraction time of one worker and of two. Needs two idle cores.

Each worker has one process and is pinned to a core of its own. The API runs beside them, unpinned.
"""

import argparse
import os
import tempfile
import time
from contextlib import ExitStack
from itertools import cycle
from pathlib import Path

from app.synthetic.pages.pairs import write_pairs
from tests.support.calls import upload_dataset, wait_for_job
from tests.support.stores import BACKENDS, create_empty_store, submit_job


def time_extraction(client, name):
    """Return the seconds from submission until the last record is cached."""
    started = time.perf_counter()
    job_id = submit_job(client, dataset=name, model=name, learner="linear")
    while True:
        job = client.get(f"/v1/jobs/{job_id}").json()
        assert job["state"] != "failed", job["error"]
        if job["measured"] and job["progress"]["stage"] != "measuring":
            seconds = time.perf_counter() - started
            wait_for_job(client, job_id)
            return seconds
        time.sleep(0.2)


def build_dataset(directory, pairs, name, count):
    """Repeat `pairs` to `count` rows. Trailing bytes in each photo prevent cache hits at equal work."""
    files = {"labels.csv": "mobile,standard,target\n"}
    for number, pair in zip(range(count), cycle(pairs)):
        photo = f"{name}-{number}.jpg"
        files[photo] = (directory / pair.mobile).read_bytes() + photo.encode()
        files[pair.standard] = (directory / pair.standard).read_bytes()
        files["labels.csv"] += f"{photo},{pair.standard},{pair.target}\n"
    return files


def run_benchmark(backend, directory, pairs, records):
    seconds = []
    with create_empty_store(backend, directory / backend) as store, ExitStack() as stack:
        client = stack.enter_context(stack.enter_context(store.server("--no-worker")).client())
        for core in sorted(os.sched_getaffinity(0))[:2]:
            worker = store.command("worker", prefix=("taskset", "-c", str(core)), SAMPLEWISE_PROCESSES="1")
            stack.enter_context(worker)
            stack.callback(worker.terminate)
            for name, count in ((f"warm-up-{core}", 24), (f"timed-{core}", records)):
                upload_dataset(
                    client, name, "scan_pair", build_dataset(directory / "pairs", pairs, name, count)
                )
                elapsed = time_extraction(client, name)
            seconds.append(elapsed)
    one, two = seconds
    print(f"| {backend} | {records} | {one:.1f} s | {two:.1f} s | {one / two:.2f} |", flush=True)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("backends", nargs="*", default=BACKENDS, help="sqlite, postgres")
    parser.add_argument("--pairs", type=int, default=300)
    options = parser.parse_args()
    print("| backend | generated pairs | one worker | two workers | speed-up |\n|---|---|---|---|---|")
    with tempfile.TemporaryDirectory() as directory:
        pairs = write_pairs(Path(directory) / "pairs", 8)
        for backend in options.backends:
            run_benchmark(backend, Path(directory), pairs, options.pairs)


if __name__ == "__main__":
    main()
