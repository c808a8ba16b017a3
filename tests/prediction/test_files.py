"""Named features, vectors, and prediction from files: over HTTP, as a job, in the SDK and in the CLI."""

import csv
import hashlib
import io

import numpy as np
import pytest
from typer.testing import CliRunner

from app.cli import predict
from app.cli.main import commands
from samplewise import Client, ConflictError, JobFailedError, NotFoundError
from tests.support.calls import build_zip, run_training, upload_dataset

URL = "/v1/models/mixed/predict"
TABLE = "Specimen,target,sex,length,remark\n=cmd(),,m,2.5,x\nb,,F,1.25,y\nc,,other,NA,z\n"
RECORDS = [
    {"id": "=cmd()", "features": {"length": 2.5, "Sex": "m"}},
    {"id": "b", "features": {"sex": "f", "length": 1.25}},
    {"id": "c", "features": {"sex": "other", "length": None}},
]


@pytest.fixture(scope="module")
def mixed_model(client):
    """Predicts 10 x length, plus 20 for a male."""
    lengths = np.random.default_rng(0).uniform(1, 3, 80)
    rows = [
        f"{i},{x:.4f},{'fm'[i % 2]},site {i % 3},{10 * x + 20 * (i % 2):.3f}" for i, x in enumerate(lengths)
    ]
    upload_dataset(client, "mixed", "vector", "\n".join(["n,length,Sex,Site,target", *rows]).encode())
    run_training(client, "mixed", "mixed", learner="linear", covariates=["sex"])


@pytest.fixture(scope="module")
def vector_model(client):
    """Predicts the mean of x, plus the covariate `offset`."""
    rng = np.random.default_rng(0)
    means, offsets = rng.uniform(0, 10, (2, 60)).round(2)
    labels = [f"r{i},{offsets[i]},{means[i] + offsets[i]:.2f}" for i in range(60)]
    values = [f"r{i},{means[i] + noise:.2f},{rng.normal():.2f}" for i in range(60) for noise in (-1, 1)]
    files = {"labels.csv": ["record,offset,target", *labels], "values.csv": ["record,x,y", *values]}
    upload_dataset(client, "clouds", "sample", {name: "\n".join(lines) for name, lines in files.items()})
    run_training(client, "clouds", "cloud", learner="linear", vectorizer="mean", covariates=["offset"])


@pytest.fixture
def sdk(client):
    with Client(str(client.base_url)) as sdk:
        yield sdk


def post_csv(client, table, url=URL, **options):
    return client.post(url, files={"file": ("new.csv", table)}, headers={"Accept": "text/csv"}, **options)


def test_named_features_predict_with_ids_and_warnings(client, mixed_model):
    predictions = client.post(URL, json={"records": RECORDS}).json()["predictions"]
    assert [each["id"] for each in predictions] == ["=cmd()", "b", "c"]
    assert [each["value"] for each in predictions[:2]] == pytest.approx([45, 12.5], abs=0.5)
    assert [bool(each["warnings"]) for each in predictions] == [False, False, True]


def test_card_names_unused_columns(client, mixed_model):
    card = client.get("/v1/models/mixed").json()["card"]
    assert [column["name"] for column in card["unused_columns"]] == ["Site", "n"]


@pytest.mark.parametrize("table", [TABLE, TABLE.replace(",", ";").replace(".", ","), "A title\n\n" + TABLE])
def test_file_predictions_equal_json_predictions(client, mixed_model, table):
    expected = client.post(URL, json={"records": RECORDS, "level": 0.8})
    assert client.post(URL, files={"file": table.encode()}, params={"level": 0.8}).json() == expected.json()
    response = post_csv(client, table, params={"level": 0.8})
    rows = list(csv.DictReader(io.StringIO(response.text)))
    assert [row["id"] for row in rows] == ["'=cmd()", "b", "c"]
    for row, each in zip(rows, expected.json()["predictions"], strict=True):
        assert [float(row[key]) for key in ("value", "low", "high", "level")] == [
            each["value"],
            *each["interval"].values(),
        ]
        assert row["warnings"] == " ".join(each["warnings"])
    assert (response.headers["samplewise-model"], response.headers["samplewise-records"]) == ("mixed@1", "3")
    as_csv = client.post(URL, json={"records": RECORDS, "level": 0.8}, headers={"Accept": "text/csv"})
    assert as_csv.text == response.text


def test_file_prediction_is_audited_by_file_hash(client, mixed_model):
    response = post_csv(client, table := "length,sex\n1.5,f\n")
    [entry] = client.get("/v1/audit", params={"sha256": hashlib.sha256(table.encode()).hexdigest()}).json()[
        "items"
    ]
    assert entry["answer"]["sha256"] == hashlib.sha256(response.content).hexdigest()


@pytest.mark.parametrize(
    ("url", "table", "message"),
    [
        (URL, "lenght,sex\n1.5,f\n", "lacks the model's columns 'length'"),
        (URL, "length,sex\n1.5,f\n2 cm,m\n", "row 3: 'length' is '2 cm'"),
        (URL, "length,sex\n1,5,f\n", "row 2: 3 cells under 2 headers"),
        (URL, "id,length,sex\na,1,f\nTotal,1,\n", "row 3: this looks like a row of totals"),
        (URL, "id,length,sex\n,,m/f\na,1,f\n", "row 2: 'id' is empty"),
        (URL, "length,sex\n", "no records"),
        (URL, "1.5,f\n", "names the columns length, sex"),
        ("/v1/models/scan-match/predict", TABLE, "/v1/match"),
        ("/v1/models/cloud/predict", "record,x,y\na,1,2\n", "also needs labels.csv"),
    ],
)
def test_invalid_file_is_rejected_with_cause(client, mixed_model, vector_model, url, table, message):
    response = post_csv(client, table, url)
    assert (response.status_code, message in response.json()["detail"]) == (422, True), response.text


def test_vector_samples_with_covariate_predict_from_json_and_files(sdk, vector_model):
    record = {"id": "a", "values": [[2, 0.1], [4, -0.1]], "features": {"offset": 5}}
    expected = sdk.predict("cloud", [record])
    assert expected.predictions[0].value == pytest.approx(8, abs=0.3)
    files = {"values.csv": "y,record,x\n0.1,a,2\n-0.1,a,4\n", "labels.csv": "record,offset\na,5\n"}
    assert sdk.predict_file("cloud", build_zip(files)) == expected


def test_job_csv_equals_synchronous_csv_until_deleted(client, sdk, mixed_model):
    table = ("length,sex\n" + "1.5,f\n2.5,m\n" * 3000).encode()
    job = sdk.submit_predictions("mixed", table)
    assert sdk.wait_for_predictions(job.id).result.records == 6000
    content = sdk.download_predictions(job.id)
    assert content == sdk.predict_csv("mixed", table)
    assert content.splitlines()[-1].startswith(b"6000,")
    sdk.delete_predictions(job.id)
    with pytest.raises(NotFoundError, match="deleted"):
        sdk.download_predictions(job.id)
    [training] = client.get("/v1/jobs", params={"type": "train", "model": "mixed"}).json()["items"]
    assert client.get(f"/v1/predictions/{training['id']}").status_code == 404


def test_job_with_invalid_row_fails_and_delete_removes_its_text(sdk, mixed_model):
    job = sdk.submit_predictions("mixed", b"length,sex\nprivate,f\n")
    with pytest.raises(JobFailedError, match="row 2: 'length' is 'private'"):
        sdk.wait_for_predictions(job.id)
    with pytest.raises(ConflictError, match="failed"):
        sdk.download_predictions(job.id)
    sdk.delete_predictions(job.id)
    assert "private" not in sdk.get_prediction_job(job.id).model_dump_json()


@pytest.mark.parametrize("max_synchronous_bytes", [0, 1000])
def test_predict_command_writes_csv_and_keeps_existing_file(
    sdk, mixed_model, tmp_path, monkeypatch, max_synchronous_bytes
):
    monkeypatch.setattr(predict, "_MAX_SYNCHRONOUS_BYTES", max_synchronous_bytes)
    (tmp_path / "new.csv").write_text(TABLE)
    arguments = ["predict", "mixed", f"{tmp_path}/new.csv", "-o", f"{tmp_path}/out.csv", "--url", sdk.url]
    assert [CliRunner().invoke(commands, arguments).exit_code for _ in range(2)] == [0, 2]
    assert (tmp_path / "out.csv").read_bytes() == sdk.predict_csv("mixed", TABLE.encode())
