"""One caller's slow, large or abandoned requests must not affect other requests."""

import hashlib
import json
import select
import shutil
from contextlib import ExitStack

import pytest

from app.audit.truncation import MAX_ANSWER_BYTES
from app.core.errors import NotFound
from app.core.privacy import MAX_SLICE_COLUMNS, anonymize_slices
from app.registry.model_cache import load_cached_model
from tests.stored.stores import serve_stored_release
from tests.support.loads import build_slow_classification, start_request, start_slow_upload, wait_for_overload
from tests.support.servers import wait_until

PREDICT = "/v1/models/sample-number-auto/predict"
EMPTY_PAIR = {"mobile": b"", "standard": b""}


@pytest.fixture(scope="module")
def server(tmp_path_factory):
    directory = tmp_path_factory.mktemp("fairness")
    (directory / "tmp").mkdir()
    with serve_stored_release(
        directory,
        "--no-worker",
        TMPDIR=directory / "tmp",
        WEB_CONCURRENCY=4,
        SAMPLEWISE_PROCESSES=1,
        SAMPLEWISE_QUEUE_PER_PROCESS=2,
        SAMPLEWISE_STALL_LIMIT_SECONDS=4,
        SAMPLEWISE_MAX_UPLOAD_BYTES=10_000_000,
    ) as running:
        yield running


@pytest.fixture
def client(server):
    with server.client(timeout=30) as session:
        wait_for_heavy_requests(session, 0)
        yield session


def wait_for_heavy_requests(client, count):
    wait_until(lambda: f'in_flight{{weight="heavy"}} {count}.0' in client.get("/metrics").text)


def test_long_calls_do_not_block_another_route_and_stop_on_disconnect(server, client):
    body = build_slow_classification()
    with start_request(server, "/v1/erml/classify", body), start_request(server, "/v1/erml/classify", body):
        wait_for_heavy_requests(client, 2)
        assert client.post("/v1/erml/classify", content=body).status_code == 429
        assert client.post("/v1/match", files=EMPTY_PAIR).json()["field"] in EMPTY_PAIR
        wait_for_heavy_requests(client, 2)
    wait_for_heavy_requests(client, 0)
    assert 'route="/v1/erml/classify",status="499"} 2.0' in client.get("/metrics").text
    assert '"level": "error"' not in server.log.read_text()


def test_slow_uploads_release_their_slots_and_then_time_out(server, client):
    with ExitStack() as stack:
        uploads = [stack.enter_context(start_slow_upload(server)) for _ in range(2)]
        wait_for_heavy_requests(client, 2)
        wait_for_overload(uploads, lambda: client.post("/v1/match", files=EMPTY_PAIR))
        statuses = set()
        while not select.select(uploads, [], [], 0.2)[0]:
            statuses.add(client.post("/v1/match", files=EMPTY_PAIR).status_code)
            for upload in uploads:
                upload.sendall(b"x")
        assert statuses - {429}
        assert [upload.recv(12) for upload in uploads] == [b"HTTP/1.1 400"] * 2


def test_admission_counts_bytes_in_flight(server, client):
    with start_request(server, PREDICT, b"{", declared_bytes=20_000_000) as upload:
        wait_for_heavy_requests(client, 1)
        wait_for_overload([upload], lambda: client.post(PREDICT, content=b" " * 100_000))


@pytest.mark.parametrize(("path", "size_bytes"), [("/v1/jobs", 2**16 + 1), ("/v1/erml/classify", 2**24 + 1)])
def test_route_rejects_body_above_its_own_limit(server, path, size_bytes):
    with start_request(server, path, b"{", declared_bytes=size_bytes) as connection:
        assert connection.recv(12) == b"HTTP/1.1 413"


def test_large_prediction_is_complete_and_its_audit_entry_is_bounded(server, client):
    records = [{"id": index, "values": [index % 7, 1, 2]} for index in range(5010)]
    body = json.dumps({"records": records}).encode()
    response = client.post(PREDICT, content=body).json()
    assert [prediction["id"] for prediction in response["predictions"]] == list(range(5010))
    single = client.post(PREDICT, json={"records": records[-1:]}).json()
    assert response["predictions"][-1]["value"] == pytest.approx(single["predictions"][0]["value"])

    (entry,) = client.get("/v1/audit", params={"sha256": hashlib.sha256(body).hexdigest()}).json()["items"]
    values, answer = [prediction["value"] for prediction in response["predictions"]], entry["answer"]
    assert len(json.dumps(answer)) < MAX_ANSWER_BYTES
    assert answer["predictions"][:500] == values[:500]
    assert answer["truncated"]["predictions"]["count"] == 5010
    assert not list(server.store.parent.glob("tmp/samplewise-scratch-*/*"))


def test_error_in_later_batch_names_its_record(client):
    records = [{"values": [1]}] * 5003 + [{"samples": {"unknown": {"values": [1]}}}]
    assert client.post(PREDICT, json={"records": records}).json()["detail"].startswith("records[5003]")


def test_deleted_temp_directory_is_recreated(server, client):
    expected = client.post("/v1/match", files=EMPTY_PAIR).json()
    (directory,) = server.store.parent.glob("tmp/samplewise-scratch-*")
    shutil.rmtree(directory)
    assert client.post("/v1/match", files=EMPTY_PAIR).json() == expected


def test_model_deleted_during_request_is_not_found(tmp_path):
    with pytest.raises(NotFound):
        load_cached_model(tmp_path / "deleted")


def test_reported_slice_columns_are_limited():
    slices = {f"column {index}": ["a", "b"] * 10 for index in range(1000)}
    assert list(anonymize_slices(slices, range(20))) == list(slices)[:MAX_SLICE_COLUMNS]
