"""Datasets, jobs and models through HTTP, on one real service for each backend."""

from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

from tests.support.calls import build_zip, upload_dataset, wait_for_job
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

LINEAR = {"learner": "linear"}
LONG_RUNNING = {"learner": "auto", "budget": 100}
D1 = {"measuring": {"samples": ["d1"]}}


@pytest.fixture(scope="module", params=BACKENDS)
def server(request, tmp_path_factory):
    directory = tmp_path_factory.mktemp("jobs") / "store"
    with (
        create_empty_store(request.param, directory) as store,
        store.server(SAMPLEWISE_PROCESSES=2) as running,
    ):
        yield running


@pytest.fixture(scope="module")
def client(server):
    with server.client() as session:
        upload_dataset(session, "line", "vector", build_vector_table())
        yield session


def submit_and_wait_for_job(client, **request):
    return wait_for_job(client, submit_job(client, **request))


def predict_first_feature(client, reference):
    response = client.post(f"/v1/models/{reference}/predict", json={"records": [{"features": [1, 0]}]}).json()
    return response["model"]["version"], round(response["predictions"][0]["value"])


def test_trained_version_is_promoted_rolled_back_and_deleted(client):
    for slope in (3, 7):
        uploaded = upload_dataset(client, "slopes", "vector", build_vector_table(slope=slope))
        assert uploaded["records"] == 60
        job = submit_and_wait_for_job(client, dataset="slopes", model="slope", seed=5, **LINEAR)
        assert job["result"]["champion"] == (slope == 3)
    assert job["result"]["model"] == job["model"] == {"name": "slope", "version": 2}
    assert job["result"]["scores"]["mae"] < job["result"]["trivial"]["mae"]

    version = client.get("/v1/models/slope@2").json()
    assert (version["dataset"]["version"], version["job"], version["card"]["options"]["seed"]) == (
        2,
        job["id"],
        5,
    )
    assert predict_first_feature(client, "slope") == (1, 3)
    client.put("/v1/models/slope/aliases/champion", json={"version": 2}).raise_for_status()
    assert predict_first_feature(client, "slope") == (2, 7)
    client.post("/v1/models/slope/aliases/champion/rollback").raise_for_status()
    assert predict_first_feature(client, "slope") == (1, 3)

    assert client.delete("/v1/datasets/slopes@2").json()["problems"] == ["slope@2"]
    assert client.delete("/v1/models/slope@2").status_code == 204
    assert client.delete("/v1/datasets/slopes@2").status_code == 204
    entries = client.get("/v1/audit", params={"sha256": uploaded["sha256"]}).json()["items"]
    assert [entry["action"] for entry in entries] == ["dataset.delete", "job.submit", "dataset.upload"]


def test_evaluation_scores_model_on_another_dataset(client):
    submit_and_wait_for_job(client, dataset="line", model="evaluated", **LINEAR)
    upload_dataset(client, "steeper", "vector", build_vector_table(seed=1, slope=4))
    result = submit_and_wait_for_job(client, type="evaluate", dataset="steeper", model="evaluated")["result"]
    assert result["model"] == {"name": "evaluated", "version": 1}
    # The error is now the first feature itself, a standard normal.
    assert result["evaluation"]["scores"]["mae"] == pytest.approx(np.sqrt(2 / np.pi), abs=0.2)


def test_evaluation_excludes_training_records(client):
    def build_table(rows):
        return "group,x,target\n" + "".join(f"g{group},{x},{3 * x}\n" for group, x in rows)

    first = [(number, number**2) for number in range(20)]
    upload_dataset(client, "growing", "vector", build_table(first).encode())
    submit_and_wait_for_job(client, dataset="growing", model="grown", **LINEAR)
    same = submit_and_wait_for_job(client, type="evaluate", dataset="growing", model="grown")["result"]
    assert "optimistic" in same["warnings"][0]

    upload_dataset(
        client, "growing", "vector", build_table([(30, 0.5), (31, 1.5), (0, 2.5), *first]).encode()
    )
    grown = submit_and_wait_for_job(client, type="evaluate", dataset="growing", model="grown")["result"]
    assert [point["true"] for point in grown["evaluation"]["points"]] == [1.5, 4.5]
    assert grown["warnings"][0].startswith("21 of the 23 records are left out")


def test_comparison_ranks_stats_above_mean_when_spread_is_the_signal(client):
    rng = np.random.default_rng(0)
    labels = "record,target\n" + "".join(f"r{n},{('narrow', 'wide')[n % 2]}\n" for n in range(40))
    rows = (f"r{n},{value}\n" for n in range(40) for value in rng.normal(0, 1 + 3 * (n % 2), 30))
    upload_dataset(
        client,
        "spreads",
        "sample",
        build_zip({"labels.csv": labels, "values.csv": "record,value\n" + "".join(rows)}),
    )
    job = submit_and_wait_for_job(client, type="compare", dataset="spreads", vectorizers=["mean", "stats"])
    mean, stats = job["result"]["tables"][0]["columns"]
    assert mean["mean"] < 0.8 < stats["mean"]


def test_features_are_extracted_once_per_file_and_settings(client):
    members = build_bone_files(10)
    upload_dataset(client, "bones", "mesh", build_zip(members))
    upload_dataset(
        client,
        "relabelled",
        "mesh",
        build_zip(members | {"labels.csv": members["labels.csv"].replace(",2", ",1")}),
    )
    unaligned = {"measuring": {"samples": ["d1"], "align": "none"}}
    jobs = [
        submit_and_wait_for_job(client, dataset=dataset, model="age", **LINEAR, **measuring)
        for dataset, measuring in [("bones", D1), ("relabelled", D1), ("bones", unaligned)]
    ]
    jobs.append(submit_and_wait_for_job(client, type="evaluate", dataset="relabelled", model="age@3"))
    assert [(job["error"], job["measured"]) for job in jobs] == [(None, 10), (None, 0), (None, 10), (None, 0)]


def test_job_error_lists_every_unreadable_row(client):
    members = build_bone_files(10, seed=1)
    broken = {"bone-1.stl": members["bone-1.stl"][:2000], "bone-9.stl": b"not a mesh"}
    upload_dataset(client, "broken", "mesh", build_zip(members | broken))
    job = submit_and_wait_for_job(client, dataset="broken", model="never", **LINEAR, **D1)
    assert (job["state"], job["error"]["code"]) == ("failed", "unreadable_records")
    assert [line.partition(":")[0] for line in job["error"]["problems"]] == list(broken)
    assert client.get("/v1/models/never").status_code == 404
    assert client.post(f"/v1/jobs/{job['id']}/cancel").status_code == 409


def test_invalid_labels_fail_job_before_extraction(client):
    upload_dataset(client, "few", "mesh", build_zip(build_bone_files(3, seed=2)))
    job = submit_and_wait_for_job(client, dataset="few", model="never", **LINEAR)
    assert (job["state"], job["measured"]) == ("failed", 0)
    assert "3 records" in job["error"]["detail"]


@pytest.mark.parametrize(
    ("request_", "status", "expected_text"),
    [
        ({"dataset": "absent", "model": "m"}, 404, "absent"),
        ({"dataset": "line", "model": "scan-match"}, 409, "scan_pair"),
        ({"dataset": "line", "model": "m", "lerner": "linear"}, 422, "lerner"),
        ({"dataset": "line", "model": "my model"}, 422, "letters, digits"),
        ({"dataset": "line", "model": "m", **D1}, 422, "measuring"),
        ({"type": "evaluate", "dataset": "line", "model": "absent"}, 404, "absent"),
    ],
)
def test_invalid_job_is_rejected_at_submission(client, request_, status, expected_text):
    response = client.post("/v1/jobs", json={"type": "train", **request_})
    assert response.status_code == status
    assert expected_text in response.json()["detail"]


def test_rejected_upload_registers_nothing(client):
    def upload_invalid_dataset(name="rejected", kind="vector", extra=b""):
        files = {"file": build_vector_table() + extra}
        return client.post("/v1/datasets", data={"name": name, "kind": kind}, files=files).json()

    assert upload_invalid_dataset(name="bad name")["field"] == "name"
    assert upload_invalid_dataset(kind="table")["field"] == "kind"
    assert upload_invalid_dataset(extra=b"1,inf,2\n")["status"] == 422
    assert client.get("/v1/datasets", params={"name": "rejected"}).json() == {"items": [], "next": None}


def test_idempotency_key_creates_one_job(client):
    def post_job(model="once"):
        request = {"type": "train", "dataset": "line", "model": model, **LINEAR}
        return client.post("/v1/jobs", json=request, headers={"Idempotency-Key": "k-1"})

    with ThreadPoolExecutor(4) as threads:
        [job_id] = {response.json()["id"] for response in threads.map(lambda _: post_job(), range(4))}
    wait_for_job(client, job_id)
    assert post_job().json()["state"] == "succeeded"
    assert post_job("twice").json()["code"] == "idempotency_key_reused"
    assert [job["id"] for job in client.get("/v1/jobs", params={"model": "once"}).json()["items"]] == [job_id]


def test_cancellation_kills_process_and_releases_dataset(server, client):
    upload_dataset(client, "long", "vector", build_vector_table(3000))
    job_id = submit_job(client, dataset="long", model="cancelled", **LONG_RUNNING)
    wait_until_running(client, job_id)
    child = find_busiest_job_process(server)
    assert job_id in client.delete("/v1/datasets/long").json()["detail"]

    assert client.post(f"/v1/jobs/{job_id}/cancel").json()["state"] == "cancelled"
    wait_until(lambda: not child.is_running(), what="the job's process to end")
    assert client.post(f"/v1/jobs/{job_id}/cancel").json()["state"] == "cancelled"
    assert client.get("/v1/models/cancelled").status_code == 404
    assert client.delete("/v1/datasets/long").status_code == 204
