"""The inputs of a model across its versions."""

import numpy as np
import pytest

from tests.support.calls import build_sample_files, run_training, upload_dataset

ROWS = np.random.default_rng(0).uniform(10, 50, (40, 3)).round(2)
FEATURES = [15, 45, 30]


def train_version(client, name, columns):
    """Train on `columns` of a table whose target is three times `length`."""
    indices = [["length", "width", "depth"].index(column.lower()) for column in columns]
    lines = [",".join(map(str, [*row[indices], 3 * row[0]])) for row in ROWS]
    upload_dataset(client, name, "vector", "\n".join([",".join([*columns, "target"]), *lines]).encode())
    return run_training(client, name, name, learner="linear")


def post_features(client, reference, features=FEATURES, record_count=1):
    return client.post(
        f"/v1/models/{reference}/predict", json={"records": [{"features": features}] * record_count}
    )


def predict_value(client, reference, **options):
    return post_features(client, reference, **options).raise_for_status().json()["predictions"][-1]["value"]


def test_versions_keep_the_first_feature_order(client):
    train_version(client, "reordered", ["length", "width", "depth"])
    train_version(client, "reordered", ["Depth", "Length", "Width"])
    client.put("/v1/models/reordered/aliases/champion", json={"version": 2}).raise_for_status()
    assert predict_value(client, "reordered@1") == pytest.approx(45, abs=1)
    client.delete("/v1/models/reordered@1").raise_for_status()
    for record_count in (1, 50):
        assert predict_value(client, "reordered", record_count=record_count) == pytest.approx(45, abs=1)
    assert client.get("/v1/models/reordered").json()["card"]["feature_names"] == ["length", "width", "depth"]
    assert "(length, width, depth)" in post_features(client, "reordered", [1, 2]).json()["detail"]


def test_alias_moves_to_other_features_only_when_forced(client):
    train_version(client, "renamed", ["length", "width"])
    assert not train_version(client, "renamed", ["depth", "length"])["champion"]
    url = "/v1/models/renamed/aliases/champion"

    response = client.put(url, json={"version": 2})
    assert (response.status_code, response.json().get("code")) == (409, "incompatible_version")
    assert "adds the inputs depth and lacks the inputs width" in response.json()["detail"]
    assert client.get("/v1/models/renamed").json()["version"] == 1
    client.put(url, json={"version": 2, "force": True}).raise_for_status()
    assert predict_value(client, "renamed", features=[30, 15]) == pytest.approx(45, abs=1)

    assert client.post(f"{url}/rollback").json()["code"] == "incompatible_version"
    assert client.post(f"{url}/rollback?force=true").json()["version"] == 1


def test_promotion_rejects_other_samples_and_another_task(client):
    files = build_sample_files(ROWS, ROWS.mean(axis=1))
    upload_dataset(client, "resampled", "sample", files)
    run_training(client, "resampled", "resampled", learner="linear")
    files = build_sample_files(ROWS, np.where(ROWS.mean(axis=1) > 30, "large", "small"))
    files["values.csv"] = files["values.csv"].replace(",", ",mass,").replace(",mass,", ",sample,", 1)
    upload_dataset(client, "resampled", "sample", files)
    run_training(client, "resampled", "resampled", learner="linear")
    response = client.put("/v1/models/resampled/aliases/champion", json={"version": 2})
    assert response.status_code == 409
    assert "adds the inputs mass and lacks the inputs values and has the task" in response.json()["detail"]


def test_promotion_rejects_reordered_vector_columns_and_added_covariate(client):
    labels = [f"r{index},{row[0]},{'ab'[index % 2]}" for index, row in enumerate(ROWS)]
    values = [f"r{index},{x + shift},{y}" for index, (x, y, _) in enumerate(ROWS) for shift in range(3)]
    for header, covariates in (("record,x,y", []), ("record,y,x", ["site"])):
        files = {
            "labels.csv": "\n".join(["record,target,site", *labels]),
            "values.csv": "\n".join([header, *values]),
        }
        upload_dataset(client, "points", "sample", files)
        run_training(client, "points", "points", learner="linear", vectorizer="mean", covariates=covariates)
    detail = client.put("/v1/models/points/aliases/champion", json={"version": 2}).json()["detail"]
    assert "adds the inputs site and takes the vectors of values as (y, x) instead of (x, y)" in detail
