"""Random SIGKILLs while clients match, record verdicts, and add and delete documents.

A webhook is subscribed. Exits with 1 if anything that was acknowledged is lost or duplicated.
"""

import argparse
import itertools
import json
import operator
import random
import sys
import tempfile
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, closing
from functools import partial
from pathlib import Path

import httpx

from app.search.catalog import CatalogCache
from app.search.descriptors import extract_features
from app.search.index import rank_by_geometry
from app.storage.backup import create_backup
from app.storage.store import Store
from benchmarks.kills import TIMEOUT_SECONDS, Cluster, count_differences
from benchmarks.search_corpus import encode_jpeg, generate_text_page
from tests.support.servers import wait_until
from tests.support.stores import BACKENDS, create_empty_store
from tests.support.webhook_receiver import run_receiver

COLLECTION = "/v1/collections/mail"


def delete_resource(cluster, path):
    try:
        cluster.send_request("DELETE", path)
    except httpx.HTTPStatusError as error:
        # An earlier attempt committed, and its response was lost.
        assert error.response.status_code == 404


def wait_for_success(cluster, job):
    while not job["finished_at"]:
        job = cluster.send_request("GET", f"/v1/jobs/{job['id']}?wait=10")
    assert job["state"] == "succeeded", job["error"]
    return job


def match_and_decide(cluster, photo, scan, numbers, stopping, pause_seconds):
    """Return the number and id of each decided match. Every third one is then deleted."""
    acknowledged = []
    while not stopping.wait(pause_seconds):
        number = next(numbers)
        files = {"mobile": photo + str(number).encode(), "standard": scan}
        headers = {"Prefer": "respond-async", "Idempotency-Key": str(number)}
        job = cluster.send_request("POST", "/v1/match?keep=all", files=files, headers=headers)
        job = wait_for_success(cluster, job)
        path = f"/v1/matches/{job['result']['id']}"
        cluster.send_request("POST", f"{path}/verdict", json={"same": True})
        if number % 3 == 0:
            delete_resource(cluster, path)
        acknowledged.append((number, job["id"]))
    return acknowledged


def add_and_delete(cluster, numbers, stopping, pause_seconds, *, uses_jobs):
    """Return the acknowledged page numbers and import jobs. Every third page is deleted again."""
    added, job_ids = [], []
    while not stopping.wait(pause_seconds):
        batch = list(itertools.islice(numbers, 3 if uses_jobs else 1))
        files = [("file", (str(number), encode_jpeg(generate_text_page(number)))) for number in batch]
        if uses_jobs:
            headers = {"Idempotency-Key": f"import-{batch[0]}"}
            job = cluster.send_request("POST", f"{COLLECTION}/imports", files=files, headers=headers)
            assert wait_for_success(cluster, job)["result"]["added"] == len(batch)
            job_ids.append(job["id"])
        else:
            cluster.send_request("POST", f"{COLLECTION}/documents", data={"id": batch[0]}, files=files)
        for number in batch:
            if number % 3 == 0:
                delete_resource(cluster, f"{COLLECTION}/documents/{number}")
        added += batch
    return added, job_ids


def count_document_faults(cluster, added, index):
    """Compare the listing, the audit log and `index`, which has followed the database through the kills."""
    kept = [str(number) for number in added if number % 3]
    indexed = []
    with index.open_catalog("mail") as catalog:
        for number in added:
            features = extract_features(generate_text_page(number), [1], 100)
            best = rank_by_geometry(features, catalog.find_hits(features, 8))[:1]
            # A deleted page that remains in the index has a high score and no row.
            for candidate in (candidate for candidate in best if candidate.score > 30):
                indexed += [page.document.id for page in catalog.load_pages([candidate.page_id])] or [None]
    audit = cluster.list_items("/v1/audit", action="document.add")
    return [
        count_differences(kept, (item["id"] for item in cluster.list_items(f"{COLLECTION}/documents"))),
        count_differences(kept, indexed),
        count_differences(map(str, added), (entry["answer"]["document"] for entry in audit)),
    ]


def verify_store(cluster, acknowledged, import_ids, webhook_id, receiver):
    """Return pairs of lost and duplicated counts. Redeliveries under one `webhook-id` count once."""
    deliveries_path = f"/v1/webhooks/{webhook_id}/deliveries"
    wait_until(lambda: not cluster.list_items(deliveries_path, state="pending"), TIMEOUT_SECONDS)
    events = {headers["webhook-id"]: json.loads(body) for _, headers, body in receiver.requests}.values()
    match_ids = [match_id for _, match_id in acknowledged]
    return [
        count_differences(match_ids + import_ids, (job["id"] for job in cluster.list_items("/v1/jobs"))),
        count_differences(
            ((match_id, "decided") for number, match_id in acknowledged if number % 3),
            ((match["id"], match["state"]) for match in cluster.list_items("/v1/matches")),
        ),
        count_differences(
            match_ids,
            (entry["answer"]["id"] for entry in cluster.list_items("/v1/audit", action="match.verdict")),
        ),
        count_differences(
            [
                *itertools.product(("match.finished", "match.decided", "job.finished"), match_ids),
                *itertools.product(["job.finished"], import_ids),
            ],
            ((event["type"], event["data"]["id"]) for event in events),
        ),
    ]


def run_benchmark(backend, kill_count, pause_seconds, directory):
    rng, stopping, numbers = random.Random(0), threading.Event(), itertools.count()
    with (
        create_empty_store(backend, directory / "store") as store,
        run_receiver() as receiver,
        ThreadPoolExecutor() as threads,
        ExitStack() as stack,
    ):
        cluster = Cluster(store)
        try:
            body = {"url": receiver.url, "events": ["match.finished", "match.decided", "job.finished"]}
            webhook = cluster.send_request("POST", "/v1/webhooks", json=body)
            examples = [
                cluster.send_request("GET", f"/v1/examples/example-{name}.jpg") for name in ("photo", "scan")
            ]
            matcher = threads.submit(
                match_and_decide, cluster, *examples, numbers, stopping, 4 * pause_seconds
            )
            adders = [
                threads.submit(add_and_delete, cluster, numbers, stopping, pause_seconds, uses_jobs=uses_jobs)
                for uses_jobs in (False, True)
            ]
            wait_until(lambda: receiver.requests, TIMEOUT_SECONDS, "a first delivery")
            wait_until(lambda: cluster.list_items("/v1/collections"), TIMEOUT_SECONDS, "a first document")
            index = CatalogCache(stack.enter_context(closing(Store(store.settings))))
            for _ in range(kill_count):
                stack.enter_context(index.open_catalog("mail"))
                role = rng.choice(cluster.roles)
                wait_until(partial(cluster.is_ready, role), TIMEOUT_SECONDS, f"{role} to start")
                time.sleep(rng.uniform(0, 3))
                cluster.kill_and_restart(role)
            stopping.set()
            acknowledged = matcher.result()
            added, import_ids = map(operator.add, *(adder.result() for adder in adders), strict=True)
            checks = verify_store(cluster, acknowledged, import_ids, webhook["id"], receiver)
            lost, duplicated = map(
                sum, zip(*checks, *count_document_faults(cluster, added, index), strict=True)
            )
            # It reads every stored file and checks its hash.
            create_backup(store.settings, directory / "backup")
        finally:
            stopping.set()
            cluster.close()
    interrupted = cluster.interrupted_requests.total()
    takeovers = store.log.read_text().count("task.taken_over")
    cells = (
        backend,
        kill_count,
        interrupted,
        takeovers,
        len(acknowledged),
        len(added),
        len(receiver.requests),
        lost,
        duplicated,
    )
    print("|", " | ".join(map(str, cells)), "|", flush=True)
    return lost + duplicated


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("backends", nargs="*", default=BACKENDS, help="sqlite, postgres")
    parser.add_argument("--kills", type=int, default=20)
    parser.add_argument("--pause", type=float, default=0, help="Seconds between a client's operations.")
    options = parser.parse_args()
    print(
        "| backend | kills | interrupted requests | takeovers | matches | documents | webhook requests "
        "| lost | duplicated |\n" + "|---" * 9 + "|"
    )
    fault_count = 0
    for backend in options.backends:
        with tempfile.TemporaryDirectory() as directory:
            fault_count += run_benchmark(backend, options.kills, options.pause, Path(directory))
    sys.exit(bool(fault_count))


if __name__ == "__main__":
    main()
