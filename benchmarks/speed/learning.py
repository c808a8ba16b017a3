"""Workloads of datasets, training, predictions, forecasts and ERML."""

import json
from functools import partial

import numpy as np
import polars as pl
from sklearn.ensemble import ExtraTreesClassifier
from sklearn.linear_model import LogisticRegressionCV
from sklearn.model_selection import cross_val_score
from sklearn.preprocessing import minmax_scale

from benchmarks.speed.inputs import (
    generate_gamma_dataset,
    generate_mixed_table,
    generate_series,
    unique_names,
)
from benchmarks.speed.timing import Workload


def _run_scikit_learn_script(data, estimator):
    features = minmax_scale(np.quantile(data.values, np.linspace(0, 1, 13), axis=1).T)
    cross_val_score(estimator, features, data.targets, cv=5)
    estimator.fit(features, data.targets)


def _write_file(path, content):
    path.write_bytes(content)
    return path


def upload_gamma_dataset(client, record_count):
    data = generate_gamma_dataset(record_count)
    client.upload_dataset(data.name, data.archive, kind="sample")
    return data


def run_training(client, dataset, model=None, **options):
    client.wait_for_job(client.submit_training(dataset, model or next(unique_names), **options).id)


def define_training(server, client, directory):
    linear_estimator = LogisticRegressionCV(l1_ratios=(0,), scoring="neg_log_loss")

    def build_upload(scale):
        data = generate_gamma_dataset(5000 * scale)
        path = _write_file(directory / f"{data.name}.zip", data.archive)
        return Workload(
            partial(client.upload_dataset, data.name, path, kind="sample"),
            partial(pl.read_csv, data.table),
            ("datasets", "upload", data.name, path, "--kind=sample"),
        )

    def build_table_upload(scale):
        table = generate_mixed_table(10_000 * scale)
        call = partial(client.upload_dataset, f"table-{scale}", ("table.csv", table), kind="vector")
        return Workload(call, partial(pl.read_csv, table))

    def build_table_training(scale):
        return Workload(partial(run_training, client, f"table-{scale}", learner="linear"))

    def build_training(record_count, estimator, scale, **options):
        data = upload_gamma_dataset(client, record_count * scale)
        baseline = None if estimator is None else partial(_run_scikit_learn_script, data, estimator)
        return Workload(partial(run_training, client, data.name, **options), baseline)

    def build_comparison(scale):
        data = upload_gamma_dataset(client, 500 * scale)
        return Workload(lambda: client.wait_for_job(client.submit_comparison(data.name).id))

    yield "upload, 5,000 records", build_upload
    yield "upload, table of 10,000 rows", build_table_upload
    yield "train `linear` on that table", build_table_training
    for vectorizer, estimator in (("quantiles", linear_estimator), ("lik", None)):
        build_workload = partial(build_training, 5000, estimator, learner="linear", vectorizer=vectorizer)
        yield f"train `{vectorizer}` + `linear`, 5,000 records", build_workload
    yield (
        "train `trees`, 500 records",
        partial(build_training, 500, ExtraTreesClassifier(200), learner="trees"),
    )
    yield "train `erml`, 1,000 records", partial(build_training, 1000, linear_estimator, learner="erml")
    yield "train `auto`, 500 records", partial(build_training, 500, None, learner="auto")
    yield "compare, 500 records", build_comparison


def define_prediction(server, client, directory):
    run_training(client, upload_gamma_dataset(client, 500).name, "trees", learner="trees")

    def build_json_prediction(record_count, scale):
        rows = generate_gamma_dataset(10_000).values[: record_count * scale].tolist()
        records = [{"values": values} for values in rows]
        return Workload(partial(client.predict, "trees", records), partial(json.loads, json.dumps(records)))

    def build_file_prediction(scale):
        data = generate_gamma_dataset(1000 * scale)
        path = _write_file(directory / f"{data.name}.csv", data.table)
        call = partial(client.predict_csv, "trees", path)
        return Workload(call, partial(pl.read_csv, path), ("predict", "trees", path))

    def build_evaluation(scale):
        name = upload_gamma_dataset(client, 1000 * scale).name
        return Workload(
            lambda: client.wait_for_job(client.submit_evaluation("trees", name).id),
            command=("evaluate", "trees", name),
        )

    def build_features(scale):
        values = np.random.default_rng(9).random(100_000 * scale).tolist()
        call = partial(client.extract_sample_features, values)
        return Workload(call, partial(json.loads, json.dumps(values)))

    yield "predict, 1 record as JSON", partial(build_json_prediction, 1)
    yield "predict, 1,000 records as JSON", partial(build_json_prediction, 1000)
    yield "predict, 1,000 records as CSV", build_file_prediction
    yield "evaluate, 1,000 records", build_evaluation
    yield "features, 100,000 values", build_features


def define_forecast(server, client, directory):
    rng = np.random.default_rng(9)

    def build_forecast(length, horizon, **options):
        return Workload(partial(client.forecast, values=generate_series(length), horizon=horizon, **options))

    def build_file_forecast(scale):
        times = np.datetime64("2001-01-01T00:00") + np.arange(10_000 * scale) * np.timedelta64(1, "h")
        table = pl.DataFrame({"time": times.astype(str), "load": generate_series(len(times))})
        path = _write_file(directory / f"load-{scale}.csv", table.write_csv().encode())
        return Workload(
            partial(client.forecast, path, horizon=24), command=("forecast", path, "--horizon=24")
        )

    def build_batch(scale):
        values = {f"s{seed}": generate_series(60, seed) for seed in range(5 * scale)}
        return Workload(partial(client.forecast_batch, values=values, horizon=12))

    def build_regression(scale):
        inputs = rng.normal(size=(100 * scale, 3))
        outputs = inputs @ [0.5, -1, 2] + rng.normal(0, 0.3, len(inputs))
        return Workload(partial(client.regress, inputs, outputs, inputs[:10], lags=1))

    def build_classification(scale):
        documents = rng.random((200 * scale, 4))
        options = {"bounds": [-10, 10], "documents": documents}
        return Workload(partial(client.classify, documents[:3], [0.4, 0.6, 0.5], **options))

    yield "forecast, 200 values", lambda scale: build_forecast(200 * scale, 12)
    yield "forecast, 20 steps ahead", lambda scale: build_forecast(200, 20 * scale)
    yield "forecast, CSV of 10,000 hours", build_file_forecast
    yield "forecast, batch of 5 series", build_batch
    yield "the paper's growth model, 20 values", lambda scale: build_forecast(20 * scale, 5, start="first")
    yield "regression, 100 rows", build_regression
    yield "classification, 200 documents", build_classification
