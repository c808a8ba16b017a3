import hashlib
import json

import numpy as np
import pytest
from scipy import stats

from tests.support.calls import build_sample_files, run_training, upload_dataset

URL = "/v1/models/spread/predict"


@pytest.fixture(scope="module")
def spread(client):
    """A model that tells a sample's standard deviation."""
    rng = np.random.default_rng(0)
    deviations = rng.uniform(1, 5, 120).round(3)
    upload_dataset(
        client,
        "spreads",
        "sample",
        build_sample_files(rng.normal(0, deviations[:, None], (120, 200)), deviations),
    )
    run_training(client, "spreads", "spread", learner="linear")
    return {"values": rng.normal(0, 3, 200).tolist()}


def test_prediction_names_model_and_is_audited_by_body_hash(client, spread):
    body = json.dumps({"records": [spread], "level": 0.8}).encode()
    response = client.post(URL, content=body, headers={"Content-Type": "application/json"})
    (prediction,) = response.json()["predictions"]
    assert response.json()["model"] == {"name": "spread", "version": 1}
    assert prediction["value"] == pytest.approx(3, abs=0.4)
    assert prediction["interval"]["low"] < prediction["value"] < prediction["interval"]["high"]
    (entry,) = client.get("/v1/audit", params={"sha256": hashlib.sha256(body).hexdigest()}).json()["items"]
    assert (entry["request_id"], entry["model"]) == (response.headers["x-request-id"], "spread")
    assert entry["answer"] == {"predictions": [prediction["value"]]}


def test_batch_predictions_equal_single_predictions(client, spread):
    single = client.post(URL, json={"records": [spread]}).json()["predictions"][0]["value"]
    batch = client.post(URL, json={"records": [{"samples": {"values": spread}}] * 50}).json()["predictions"]
    assert [one["value"] for one in batch] == pytest.approx([single] * 50)


def test_out_of_range_record_gets_warning(client, spread):
    response = client.post(URL, json={"records": [spread, {"values": [1e4, -1e4] * 100}]}).json()
    assert [bool(one["warnings"]) for one in response["predictions"]] == [False, True]
    assert response["warnings"] == response["predictions"][1]["warnings"]


@pytest.mark.parametrize(
    ("record", "cause"),
    [
        ('{"values": []}', "records.0.values"),
        ('{"values": [NaN]}', "finite"),
        ('{"values": [1e308]}', "finite"),
        ('{"values": ["1"]}', "records.0.values.0"),
        ('{"values": [1, 2], "weights": [1, -2]}', "negative"),
        ('{"values": [1, 2], "weights": [1]}', "one for each"),
        ('{"values": [1], "samples": {"a": {"values": [1]}}}', "exactly one"),
        ('{"values": [1], "features": {"x": 1}}', "not `features`"),
        ('{"values": [[1, 2], [3]]}', "equal length"),
        ('{"features": {"x": [1]}}', "records.0.features: Input should be a list"),
        ('{"value": [1]}', "records.0.value"),
        ('{"features": [1]}', "sample"),
        ('{"samples": {"other": {"values": [1]}}}', "values"),
        ("{", "body"),
    ],
)
def test_invalid_record_error_names_the_cause(client, spread, record, cause):
    response = client.post(
        URL, content=f'{{"records": [{record}]}}', headers={"Content-Type": "application/json"}
    )
    assert response.status_code == 422
    assert cause in response.json()["detail"]


def test_predict_rejects_invalid_reference_and_method(client, spread):
    response = client.post(f"/v1/models/{'x' * 300}/predict", json={"records": [spread]})
    assert (response.status_code, response.json()["code"]) == (422, "invalid_name")
    assert (client.get(URL).status_code, client.get(URL).headers["allow"]) == (405, "POST")


@pytest.mark.parametrize("count", [10, 50_000])
def test_sample_features_return_statistics(client, count):
    values = np.random.default_rng(1).gamma(2, size=count)
    summary = client.post("/v1/features/sample", json={"values": values.tolist()}).json()["samples"]["values"]
    assert summary["count"] == count
    assert summary["stats"]["skewness"] == pytest.approx(stats.skew(values))
    assert summary["stats"]["q90"] == pytest.approx(np.quantile(values, 0.9))


def test_sample_features_include_model_inputs(client, spread):
    response = client.post("/v1/features/sample?model=spread", json=spread).json()
    assert response["features"]["values.std"] == pytest.approx(np.std(spread["values"]))
    assert (
        client.post("/v1/features/sample?model=scan-match", json=spread).json()["code"] == "wrong_model_kind"
    )
