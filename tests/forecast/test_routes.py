import hashlib
import json

import numpy as np
import pytest
from scipy.special import expit

from tests.support.calls import build_vector_files, run_training, upload_dataset
from tests.support.erml_examples import EXAMPLE_1, WORLD


@pytest.mark.parametrize("route", ["classify", "regress", "forecast", "forecast/batch"])
def test_openapi_examples_succeed(client, route):
    operation = client.get("/openapi.json").json()["paths"][f"/v1/erml/{route}"]["post"]
    examples = operation["requestBody"]["content"]["application/json"]["schema"]["examples"]
    assert examples
    for example in examples:
        response = client.post(f"/v1/erml/{route}", json=example).raise_for_status().json()
        results = response.get("outputs") or [item["result"] for item in response.get("results", [])]
        for result in results or [response]:
            assert result.get("forecast") or result["predictions"]
            assert result["residual"] < (1e-3 if route == "regress" else 1e-5)


def test_forecast_takes_file_with_form_fields(client):
    files = {"file": b'month,stores,units\n2023-01,1,"1,200"\n2023-02,2,"1,300"\n2023-03,4,"1,400"\n'}
    fields = {"horizon": "2", "decimal_mark": ".", "cap": "1e4"}
    response = client.post("/v1/erml/forecast", files=files, data=fields | {"column": "units"}).json()
    assert (response["forecast"][0]["date"], response["forecast"][0]["mean"]) == (
        "2023-04-01",
        pytest.approx(1500, rel=0.02),
    )
    batch = client.post("/v1/erml/forecast/batch", files=files, data=fields).json()
    assert [item["name"] for item in batch["results"]] == ["stores", "units"]
    assert client.post("/v1/erml/forecast", files=files, data={"horizon": "x"}).json()["field"] == "horizon"


def test_infeasible_balances_return_422_problem(client):
    response = client.post("/v1/erml/classify", json=EXAMPLE_1 | {"bounds": [-1, 1]})
    assert (response.status_code, response.headers["content-type"]) == (422, "application/problem+json")
    assert response.json()["code"] == "infeasible_balances"
    assert "targets[1]" in response.json()["detail"] and "noise_bound" in response.json()["detail"]


def test_forecast_is_audited_under_request_hash(client):
    body = json.dumps(WORLD | {"seed": 4711}).encode()
    response = client.post(
        "/v1/erml/forecast", content=body, headers={"content-type": "application/json"}
    ).json()
    (entry,) = client.get("/v1/audit", params={"sha256": hashlib.sha256(body).hexdigest()}).json()["items"]
    assert entry["action"] == "erml.forecast"
    assert entry["answer"] == {"forecast": [step["mean"] for step in response["forecast"]]}


def test_erml_learner_trains_in_job_and_serves_ensemble(client):
    rng = np.random.default_rng(0)
    features = rng.normal(size=(300, 2))
    labels = np.where(rng.random(300) < expit(2 * features[:, 0]), "yes", "no")
    upload_dataset(client, "erml-vectors", "vector", build_vector_files(features, labels))
    run_training(client, "erml-vectors", "erml-vectors", learner="erml")
    response = client.post("/v1/models/erml-vectors/predict", json={"records": [{"features": [0.7, 0.0]}]})
    (prediction,) = response.json()["predictions"]
    assert prediction["ensemble"]["probability"] == pytest.approx(expit(1.4), abs=0.08)
    assert prediction["ensemble"]["probability"] == pytest.approx(prediction["probabilities"]["yes"])
    assert prediction["ensemble"]["agreement"] > prediction["ensemble"]["probability"]
