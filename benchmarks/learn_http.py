"""Each reference dataset through HTTP alone: upload, train, predict and compare.

uv run python -m benchmarks.learn_http samples | scan-pairs
"""

import argparse
import csv
import tempfile
import time
from pathlib import Path

from benchmarks.learn_sets import (
    OPTIONS,
    format_comparison_row,
    get_reference_directory,
    load_dataset,
    print_table,
)
from tests.support.calls import run_job, run_training, upload_dataset
from tests.support.servers import run_server


def predict_sample(client, name):
    sample = load_dataset(name).records[0].samples["values"]
    record = {"values": sample.values.tolist()}
    if sample.weights is not None:
        record["weights"] = sample.weights.tolist()
    response = client.post(f"/v1/models/{name}/predict", json={"records": [record]})
    (prediction,) = response.raise_for_status().json()["predictions"]
    return prediction.get("label") or f"{prediction['value']:.0f}"


def predict_pair(client, name):
    directory = get_reference_directory() / name
    with (directory / "labels.csv").open() as labels:
        row = next(csv.DictReader(labels))
    files = {side: (directory / row[side]).read_bytes() for side in ("mobile", "standard")}
    return client.post("/v1/match", params={"model": name}, files=files).raise_for_status().json()["decision"]


def run_workflow(client, name, directory, kind, predict):
    options = OPTIONS.get(name, {"metric": "accuracy"})
    records = upload_dataset(client, name, kind, directory)["records"]
    started = time.perf_counter()
    result = run_training(client, name, name, metric=options["metric"])
    seconds = time.perf_counter() - started
    scores = (f"{result[side][options['metric']]:.3f}" for side in ("scores", "trivial"))
    skill = "yes" if result["skill"]["clear"] else "no"
    training = [name, records, options["metric"], *scores, skill, f"{seconds:.0f}", predict(client, name)]
    return training, format_comparison_row(name, run_job(client, type="compare", dataset=name, **options))


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("datasets", choices=["samples", "scan-pairs"])
    selection = parser.parse_args().datasets
    directory = get_reference_directory() / selection
    if selection == "samples":
        datasets = [(name, directory / name, "sample", predict_sample) for name in OPTIONS]
    else:
        datasets = [(selection, directory, "scan_pair", predict_pair)]
    with (
        tempfile.TemporaryDirectory() as temp_directory,
        run_server(Path(temp_directory) / "store") as server,
        server.client() as client,
    ):
        trainings, comparisons = zip(*(run_workflow(client, *each) for each in datasets), strict=True)
    header = ["dataset", "records", "metric", "`auto`", "baseline", "skill", "training, s", "first record"]
    print_table(header, trainings)
    print_table(
        ["dataset", "baseline", "`mean`", "`stats`", "`bins`", "`lik`", "`quantiles`", "deviations"],
        comparisons,
    )


if __name__ == "__main__":
    main()
