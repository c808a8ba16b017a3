import json
from contextlib import contextmanager
from hashlib import sha256

import pytest
from standardwebhooks import Webhook

from app.core.settings import Settings
from app.matching.vision import EXTRACTOR
from app.storage.backup import restore_backup
from tests.stored.stores import ARCHIVES, execute_sql, extract_archive, send_request
from tests.support.calls import wait_for_job
from tests.support.forking import ForkedCommand
from tests.support.servers import run_server, wait_until
from tests.support.stores import submit_job
from tests.support.webhook_receiver import run_receiver

RESPONSE_FIELDS = (
    "model",
    "predictions",
    "probability",
    "decision",
    "ensemble",
    "age_years",
    "interval",
    "results",
)


def assert_includes(actual, expected, tolerance, location):
    """Later versions may add fields and reword warnings, but change or drop nothing else."""
    if isinstance(expected, dict):
        for key in expected.keys() - {"warnings"}:
            assert_includes(actual[key], expected[key], tolerance, f"{location} {key}")
    elif isinstance(expected, list):
        for actual_item, expected_item in zip(actual, expected, strict=True):
            assert_includes(actual_item, expected_item, tolerance, location)
    else:
        assert actual == (
            pytest.approx(expected, abs=tolerance) if isinstance(expected, float) else expected
        ), location


def test_release_archive_exists():
    assert ARCHIVES


def read_matchers(client):
    """Return version 1 of each scan-pair model, by reference."""
    names = [model["name"] for model in client.get("/v1/models?kind=scan_pair").json()["items"]]
    return {f"{name}@1": client.get(f"/v1/models/{name}@1").raise_for_status().json() for name in names}


def assert_refitted(client, before, after):
    name, (refit,) = before["name"], after["card"]["refits"]
    assert after["card"]["measuring"] == before["card"]["measuring"] | {"version": EXTRACTOR.version}
    assert refit["previous_sha256"] == before["sha256"] != after["sha256"]
    for key in ("name", "version", "aliases", "dataset", "job", "created_at", "learner", "vectorizer"):
        assert after[key] == before[key], (name, key)
    assert after["card"]["options"] == before["card"]["options"]
    (entry,) = client.get("/v1/audit", params={"action": "model.refit", "model": name}).json()["items"]
    assert entry["inputs"] == {"model": after["sha256"], "previous_model": before["sha256"]}
    assert entry["answer"]["job"] == refit["job"]


@contextmanager
def run_worker(server):
    worker = ForkedCommand(["worker"], env=server.env, stdout=server.log, stderr=server.log)
    try:
        yield
    finally:
        worker.terminate()
        worker.wait(30)


@contextmanager
def serve_store(store, expected):
    """Yield a server without a worker, and a client that has the archive's admin key, if it has keys."""
    headers = {"X-API-Key": expected["keys"]["admin"]} if "keys" in expected else {}
    with (
        run_server(store, "--no-worker", SAMPLEWISE_PROCESSES=1) as server,
        server.client(headers=headers) as client,
    ):
        yield server, client


def load_archive(archive, directory):
    extract_archive(archive, directory)
    return json.loads((directory / "expected.json").read_text())


def assert_contents_unchanged(client, expected):
    for url, items in expected["listings"].items():
        assert_includes(client.get(url).json()["items"][-len(items) :], items, 0, url)
    for url, resource in expected.get("resources", {}).items():
        assert_includes(client.get(url).json(), resource, 1e-9, url)
    for url, digest in expected.get("downloads", {}).items():
        assert sha256(client.get(url).content).hexdigest() == digest, url


def assert_response_repeats(client, directory, request, matchers):
    response = {key: value for key, value in request["answer"].items() if key in RESPONSE_FIELDS}
    matcher = matchers.get("{name}@{version}".format(**response["model"]))
    if matcher and matcher["card"]["refits"]:
        # Another feature extraction gives other probabilities, but must give the same decision.
        response = {key: response[key] for key in ("model", "decision")}
    # Decoders and OpenCV round differently from one processor to another; plain numbers must not.
    tolerance = 0.02 if "files" in request else 1e-6
    assert_includes(send_request(client, directory, request), response, tolerance, request["url"])


@pytest.mark.parametrize("archive", ARCHIVES, ids=lambda path: path.name)
def test_released_store_opens_and_repeats_its_responses(archive, tmp_path):
    expected = load_archive(archive, tmp_path)
    with serve_store(tmp_path / "store", expected) as (server, client), run_receiver() as receiver:
        assert_contents_unchanged(client, expected)
        # The stored URL is that of a receiver that no longer exists.
        execute_sql(server.store, "UPDATE webhooks SET url = ?", receiver.url)

        outdated = {
            reference: version
            for reference, version in read_matchers(client).items()
            if version["card"]["measuring"]["version"] < EXTRACTOR.version
        }
        files = {name: (tmp_path / name).read_bytes() for name in ("mobile", "standard")}
        for reference in outdated:
            response = client.post("/v1/match", params={"model": reference}, files=files)
            assert (response.status_code, response.json()["code"]) == (503, "model_refitting")
            assert response.headers["Retry-After"]

        with run_worker(server):
            trainings = [
                submit_job(client, dataset=dataset, model=f"{dataset}-again", learner="linear")
                for dataset in ("sample-two", "vector-number", "pairs", "bones")
            ]
            for job_id in trainings:
                job = wait_for_job(client, job_id)
                assert job["error"] is None
                assert job["result"]["model"]["version"] == 1
            # These include the refits, and any job that was queued in the archive.
            for job in client.get("/v1/jobs").json()["items"]:
                assert wait_for_job(client, job["id"])["state"] == "succeeded", job
            if secret := expected.get("webhook_secret"):
                _, headers, body = wait_until(lambda: receiver.requests)[0]
                assert Webhook(secret).verify(body, headers)["type"] == "job.finished"
        matchers = read_matchers(client)
        for reference, version in outdated.items():
            assert_refitted(client, version, matchers[reference])
        for request in expected["predictions"]:
            assert_response_repeats(client, tmp_path, request, matchers)


# The first archive has no backup, API keys or exports.
@pytest.mark.parametrize("archive", ARCHIVES[1:], ids=lambda path: path.name)
def test_released_backup_restores_and_exports_import(archive, tmp_path):
    expected = load_archive(archive, tmp_path)
    restore_backup(Settings(store=str(tmp_path / "restored"), database_url=""), tmp_path / "backup")
    with serve_store(tmp_path / "restored", expected) as (_, client):
        assert_contents_unchanged(client, expected)
        statuses = {
            name: client.get("/v1/audit", headers={"X-API-Key": key}).status_code
            for name, key in expected["keys"].items()
        }
        assert statuses == {"admin": 200, "predict": 403, "revoked": 401}

        for export in (tmp_path / "exports").iterdir():
            client.post(
                f"/v1/models/copy-{export.name}/import", files={"file": export.read_bytes()}
            ).raise_for_status()
            request = next(r for r in expected["predictions"] if r["answer"]["model"]["name"] == export.name)
            request["url"] = request["url"].replace(export.name, f"copy-{export.name}")
            request["answer"]["model"]["name"] = f"copy-{export.name}"
            assert_response_repeats(client, tmp_path, request, {})
