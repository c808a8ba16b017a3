"""Measure through HTTP the coverage and width of 90% age intervals on real data, by cross-validation.

`conformal` is the interval of `/v1/models/{ref}/predict`, which is the same for every age. The optional
argument is the learner (default `auto`).
"""

import csv
import json
import sys
import tempfile
from collections import defaultdict
from pathlib import Path

import numpy as np

from benchmarks.learn_sets import get_reference_directory, print_table
from tests.support.calls import run_training, upload_dataset
from tests.support.servers import run_server

DATASETS = ("skeletal-age/europe", "skeletal-age/thailand", "mixed-tables/auricular-traits")
FOLD_COUNT, LEVEL = 5, 0.9


def predict_case(client, model, features):
    """Yield the title, estimate and interval of each method."""
    body = {"records": [{"features": features}], "level": LEVEL}
    prediction = (
        client.post(f"/v1/models/{model}/predict", json=body).raise_for_status().json()["predictions"][0]
    )
    yield "conformal", prediction["value"], prediction["interval"]
    with_gaps = dict(list(features.items())[::2])
    for title, prior, given in (
        ("reference", "reference", features),
        ("uniform", "uniform", features),
        ("uniform, every second trait missing", "uniform", with_gaps),
    ):
        params = {"model": model, "level": LEVEL, "prior": prior}
        result = (
            client.post("/v1/age", params=params, data={"features": json.dumps(given)})
            .raise_for_status()
            .json()
        )
        yield title, result["age_years"], result["interval"]


def iter_rows(client, dataset, learner):
    header, *lines = (get_reference_directory() / dataset / "labels.csv").read_text().splitlines()
    folds = np.random.default_rng(0).permutation(len(lines)) % FOLD_COUNT
    results = defaultdict(list)
    for fold in range(FOLD_COUNT):
        model = f"{dataset.split('/')[1]}-{fold}"
        upload_dataset(
            client, model, "vector", {"labels.csv": "\n".join([header, *np.array(lines)[folds != fold]])}
        )
        run_training(client, model, model, learner=learner)
        for row in csv.DictReader([header, *np.array(lines)[folds == fold]]):
            features = {name: float(value) for name, value in row.items() if name not in ("target", "sex")}
            for title, age, interval in predict_case(client, model, features):
                results[title].append((float(row["target"]), age, interval["low"], interval["high"]))
    for title, rows in results.items():
        targets, ages, lows, highs = np.transpose(rows)
        thirds = np.digitize(targets, np.linspace(targets.min(), targets.max(), 4)[1:-1])
        is_covered = (lows <= targets) & (targets <= highs)
        coverage = ", ".join(f"{is_covered[thirds == third].mean():.0%}" for third in range(3))
        yield [
            dataset.split("/")[1],
            title,
            coverage,
            f"{(highs - lows).mean():.1f}",
            f"{np.abs(ages - targets).mean():.1f}",
        ]


def main(learner="auto"):
    with (
        tempfile.TemporaryDirectory() as directory,
        run_server(Path(directory) / "store") as server,
        server.client() as client,
    ):
        header = ["dataset", "interval", "coverage by third of the ages", "mean width", "mean error"]
        print_table(header, (row for dataset in DATASETS for row in iter_rows(client, dataset, learner)))


if __name__ == "__main__":
    main(*sys.argv[1:])
