"""Both clients against the real server."""

import asyncio
import gzip
import io
import os
import re
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

from app.synthetic.bones import generate_bone_stl
from app.synthetic.pages.pairs import write_pairs
from samplewise import (
    AsyncClient,
    Client,
    InvalidInputError,
    JobFailedError,
    JobTimeoutError,
    NotFoundError,
    UnsupportedFormatError,
)

TABLE = ("target,x\n" + "".join(f"{'ab'[n % 2]},{n % 2 + n / 97}\n" for n in range(40))).encode()


@pytest.fixture(scope="module")
def sdk(server):
    with Client(server.url) as sdk:
        yield sdk


@pytest.fixture(scope="module")
def pair(tmp_path_factory):
    directory = tmp_path_factory.mktemp("pairs")
    write_pairs(directory, pairs=1)
    return directory / "photo-001.jpg", directory / "scan-001.jpg"


def test_match_accepts_path_and_file_object(sdk, pair):
    with pair[1].open("rb") as scan:
        assert sdk.match(str(pair[0]), scan).decision == "match"
        assert not scan.closed


def test_match_accepts_list_of_photos_and_list_options(sdk, pair):
    result = sdk.match([pair[0], pair[0]], pair[1], allow=["stamps"], ignore=["1,0,0,0.1,0.1"])
    assert (result.decision, [page.retake for page in result.pages]) == ("match", [False, True])


def test_match_batch_returns_result_or_error_per_pair(sdk, pair):
    valid, invalid = sdk.match_batch([pair, (("notes.txt", b"not an image"), pair[1])]).results
    assert (valid.mobile, valid.result.decision) == ("photo-001.jpg", "match")
    assert (invalid.mobile, invalid.error.field) == ("notes.txt", "mobile")


def test_feature_methods_return_samples(sdk, pair):
    (summary,) = sdk.extract_sample_features(np.arange(5.0), weights=[1] * 5).samples.values()
    assert summary.count == 5
    assert list(sdk.extract_mesh_features(generate_bone_stl(40), samples=["d1"]).samples) == ["d1"]
    assert sdk.extract_pair_features(*pair).samples


def test_erml_methods_return_typed_results(sdk):
    assert 15 < sdk.forecast(values=np.arange(10, 16), horizon=2).forecast[1].mean < 20
    low, high = sdk.classify([[-1], [1]], [0.3, 0.7], documents=[[-1], [1]]).predictions
    assert low.probability < high.probability


def test_every_file_form_uploads_same_content(sdk, tmp_path):
    (tmp_path / "labels.csv").write_bytes(TABLE)
    (tmp_path / ".hidden.gz").write_bytes(gzip.compress(TABLE))
    read_descriptor, write_descriptor = os.pipe()
    os.write(write_descriptor, TABLE)
    os.close(write_descriptor)
    written_buffer = io.BytesIO()
    written_buffer.write(TABLE)
    with os.fdopen(read_descriptor, "rb") as pipe, gzip.open(tmp_path / ".hidden.gz") as decompressed:
        sources = [tmp_path, tmp_path / "labels.csv", TABLE, written_buffer, pipe, decompressed]
        sources.append(('a "b"\r\n\udcff.csv', TABLE))
        datasets = [sdk.upload_dataset("sdk-forms", source, kind="vector") for source in sources]
    assert {(dataset.version, dataset.records) for dataset in datasets} == {(1, 40)}


def test_errors_are_typed_and_carry_problem_fields(sdk, pair, tmp_path):
    with pytest.raises(UnsupportedFormatError) as raised:
        sdk.match(b"not an image", pair[1])
    assert (raised.value.status, raised.value.code, raised.value.field) == (
        415,
        "unsupported_format",
        "mobile",
    )
    assert raised.value.request_id
    with pytest.raises(NotFoundError):
        sdk.get_job("absent")
    with pytest.raises(InvalidInputError, match=r"absent\.jpg cannot be read"):
        sdk.match(tmp_path / "absent.jpg", pair[1])
    with pytest.raises(InvalidInputError, match="Pass a list"):
        sdk.match((str(pair[0]), str(pair[1])), pair[1])
    with pytest.raises(InvalidInputError, match="not a valid name"):
        sdk.delete_model("scan-match/aliases/champion")
    with pytest.raises(InvalidInputError, match="unknown_option"):
        sdk.match(*pair, unknown_option=0.9)


def test_wait_for_job_raises_on_timeout(start_server):
    with Client(start_server("--no-worker").url) as sdk:
        sdk.upload_dataset("queued", TABLE, kind="vector")
        with pytest.raises(JobTimeoutError):
            sdk.wait_for_job(sdk.submit_training("queued", "queued").id, timeout=0)


def test_wait_for_job_raises_on_failure(sdk):
    sdk.upload_dataset("sdk-waiting", TABLE, kind="vector")
    job = sdk.submit_training("sdk-waiting", "sdk-waiting", positive_class="absent")
    with pytest.raises(JobFailedError, match="absent") as raised:
        sdk.wait_for_job(job.id)
    assert raised.value.job.state == "failed"


def test_async_client_trains_predicts_and_paginates(server, pair, monkeypatch):
    monkeypatch.setattr("samplewise._session._MAX_PAGE_SIZE", 1)

    async def run_workflow():
        async with AsyncClient(server.url) as sdk:
            await sdk.upload_dataset("sdk-async", TABLE, kind="vector")
            jobs = [await sdk.submit_training("sdk-async", "sdk-async", learner="linear") for _ in range(2)]
            result, *_ = await asyncio.gather(sdk.match(*pair), *(sdk.wait_for_job(job.id) for job in jobs))
            assert result.decision == "match"
            assert (await sdk.predict("sdk-async", [{"features": [1.2]}])).predictions[0].label == "b"
            assert [entry.version async for entry in sdk.list_versions("sdk-async")] == [2, 1]
            assert [entry.version async for entry in sdk.list_versions("sdk-async", limit=1)] == [2]
            assert (await sdk.update_model("sdk-async", tags=["x"])).tags == ["x"]
            assert "job.submit" in [entry.action async for entry in sdk.list_audit_entries(model="sdk-async")]
            assert (await sdk.check_readiness()).status == "ok"
            assert "# TYPE" in await sdk.get_metrics()

    asyncio.run(run_workflow())


def test_client_reuses_connection(server):
    responses = []
    with Client(server.url) as sdk:
        sdk._pool.event_hooks["response"] = [responses.append]
        sdk.check_liveness()
        sdk.check_liveness()
    assert responses[0].extensions["network_stream"] is responses[1].extensions["network_stream"]


def test_documented_examples_run(server, pair, tmp_path):
    manual = (Path(__file__).parents[2] / "docs" / "sdk.md").read_text()
    script = "\n".join(re.findall(r"```python\n(.*?)```", manual, re.DOTALL))
    for name, content in {"photo.jpg": pair[0].read_bytes(), "scan.jpg": pair[1].read_bytes()}.items():
        (tmp_path / name).write_bytes(content)
    (tmp_path / "table.csv").write_bytes(TABLE)
    command = [sys.executable, "-c", script.replace("http://127.0.0.1:8000", server.url)]
    assert subprocess.check_output(command, cwd=tmp_path, text=True).startswith("match")
