from contextlib import closing
from datetime import UTC, datetime

import numpy as np
import pytest
import sqlalchemy as sa

from app.audit.repository import Caller
from app.core.records import Record
from app.ml.features.input_summary import collect_input_summary, summarize_inputs
from app.ml.model.file import load_model
from app.ml.model.options import TrainOptions
from app.ml.model.training import train_model
from app.prediction.drift.buckets import MAX_BUCKETS, Bucket, append_bucket, read_window
from app.prediction.drift.monitor import DriftMonitor
from app.prediction.drift.statistics import build_reference, compare_inputs
from app.registry.model_cache import ModelReference
from app.storage.tables import drift_buckets, get_utc_now
from tests.support.calls import build_vector_files, run_training, upload_dataset
from tests.support.datasets import build_vector_data
from tests.support.servers import wait_until

SCALES = np.array([1, 10, 0.01])


def generate_features(seed, count=500, shift=0.0):
    """Return normal features. `shift` is added to the second one, in standard deviations."""
    return (np.random.default_rng(seed).normal(size=(count, 3)) + np.array([5, shift, 0])) * SCALES


@pytest.fixture(scope="module")
def model():
    features = generate_features(0, 300)
    return train_model(build_vector_data(features, features[:, 0]), TrainOptions(learner="linear"))


def list_flagged_inputs(model, features):
    inputs = compare_inputs(build_reference(model), summarize_inputs(model.ranges, features))
    return [entry.name for entry in inputs if entry.drifted]


def test_drift_flags_only_the_shifted_input(model):
    for seed in range(1, 21):
        assert list_flagged_inputs(model, generate_features(seed)) == []
        assert list_flagged_inputs(model, generate_features(seed, shift=0.5)) == ["f1"]


def test_drift_flags_missing_values_and_wider_spread(model):
    features = generate_features(1)
    features[::3, 0] = np.nan
    features[:, 2] *= 5
    assert sorted(list_flagged_inputs(model, features)) == ["f0", "f2"]


def test_drift_allows_for_correlation_within_training_groups():
    def generate_groups(seed):
        return generate_features(seed, 10).repeat(20, axis=0) + 0.1 * generate_features(seed + 100, 200)

    features = generate_groups(0)
    data = build_vector_data(features, features[:, 0], groups=np.arange(200) // 20)
    model = train_model(data, TrainOptions(learner="linear"))
    assert not any(list_flagged_inputs(model, generate_groups(seed)) for seed in range(1, 21))


def test_summary_of_one_record_does_not_contain_its_values(model):
    record = Record(features={"f0": 5.123, "f1": 1.234, "f2": None})
    _, summary = collect_input_summary(model.predict, [record])
    assert summary.sums[0].tolist() == [1, 1, 0]
    assert not (summary.sums[1] % 0.25).any()


def test_monitors_share_summaries_and_deletion_removes_them(registry, add_version):
    add_version("m")
    version = add_version("m")
    path = registry.blobs.get_local_path(registry.models.resolve_version(f"m@{version}").sha256)
    ranges = load_model(path.read_bytes()).ranges
    summary = summarize_inputs(ranges, np.tile(ranges.mean, (30, 1)))
    for _ in range(2):
        with closing(DriftMonitor(registry.database, registry.blobs)) as monitor:
            monitor.add_summary(ModelReference(name="m", version=version), summary)
    with closing(DriftMonitor(registry.database, registry.blobs)) as monitor:
        assert monitor.build_report(f"m@{version}").records == 60
        assert monitor.build_report("m@1").records == 0
        monitor.add_summary(ModelReference(name="m", version=version), summary)
        registry.models.delete_model(Caller(), f"m@{version}")
        monitor.flush_summaries()
    with registry.database.begin_snapshot() as connection:
        assert connection.scalar(sa.select(sa.func.count()).select_from(drift_buckets)) == 0


def test_buckets_are_bounded_and_keep_a_short_recent_window(registry, model):
    reference = ModelReference(name="scan-match", version=1)
    bucket = Bucket(get_utc_now(), get_utc_now(), summarize_inputs(model.ranges, generate_features(1, 50)))
    with registry.database.begin_serialized_transaction() as connection:
        for _ in range(150):
            append_bucket(connection, reference, bucket)
        window, total_count = read_window(connection, reference, None)
        assert connection.scalar(sa.select(sa.func.count()).select_from(drift_buckets)) == MAX_BUCKETS
    assert (window.summary.record_count, total_count) == (500, 7500)
    assert np.array_equal(window.summary.sums, 10 * bucket.summary.sums)


def test_drift_route_and_metrics_report_a_shift_after_unshifted_records(client, server):
    features = generate_features(0, 300)
    upload_dataset(
        client, "drift", "vector", build_vector_files(features.tolist(), features[:, 0] + features[:, 1])
    )
    run_training(client, "drift", "drift", learner="linear")

    def send_records(rows):
        records = [{"features": row} for row in rows.tolist()]
        client.post("/v1/models/drift/predict", json={"records": records}).raise_for_status()

    def get_report(**query):
        return client.get("/v1/models/drift/drift", params=query).raise_for_status().json()

    send_records(generate_features(1, 1))
    assert (get_report()["records"], get_report()["inputs"]) == (1, [])
    send_records(generate_features(2, 2000))
    assert not get_report()["drifted"]
    since = datetime.now(UTC).isoformat()
    send_records(generate_features(3, shift=0.5))
    report = get_report()
    assert (report["records"], report["total_records"]) == (500, 2501)
    assert [entry["drifted"] for entry in report["inputs"]] == [True, False, False]
    assert report["inputs"][0]["shift"] == pytest.approx(0.5, abs=0.15)
    assert get_report(since=since) == report
    assert get_report(since="2020-01-01")["records"] == 2501
    assert 'samplewise_drift_flagged_inputs{model="drift",version="1"} 1.0' in client.get("/metrics").text
    files = {"file": ("rows.csv", "x0,x1,x2\n5,0,0\n")}
    client.post("/v1/models/drift/predict", files=files).raise_for_status()
    job = client.post("/v1/models/drift/predict", files=files, headers={"Prefer": "respond-async"}).json()
    wait_until(lambda: client.get(f"/v1/predictions/{job['id']}").json()["state"] == "succeeded")
    assert get_report()["total_records"] == 2503
    assert "Flagged inputs: 1." in server.run("models", "drift", "drift", check=True).stdout
