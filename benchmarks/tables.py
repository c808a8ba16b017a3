"""Measures CPU time and peak memory of reading large datasets, against parsers that do not validate.

Each reader runs in a separate process, so that peak memory is measured per reader.
"""

import csv
import gzip
import multiprocessing
import sys
import tempfile
import time
import zipfile
from collections import defaultdict
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path

import numpy as np
import polars as pl

from app.core.records import LabeledRecords
from app.datasets.contents import read_contents, stage_dataset
from app.datasets.parsing.reader import open_dataset
from app.ml.model.file import dump_model
from app.ml.model.options import TrainOptions
from app.prediction.files import write_csv

VALUES_PER_RECORD = 100


def write_dataset(directory, record_count, variant):
    random = np.random.default_rng(record_count)
    ids = pl.Series("record", [f"specimen-{index:07}" for index in range(record_count)])
    labels = pl.DataFrame({"record": ids, "target": random.choice(["yes", "no"], record_count)})
    numbers = random.lognormal(size=(record_count, VALUES_PER_RECORD)).round(5)
    if variant == "vector":
        labels.hstack(pl.DataFrame(numbers)).write_csv(directory / "labels.csv")
        return directory / "labels.csv"
    values = pl.DataFrame({"record": ids.gather(np.arange(record_count).repeat(VALUES_PER_RECORD))})
    values = values.with_columns(value=numbers.ravel())
    if variant == "shuffled":
        values = values.sample(fraction=1, shuffle=True, seed=0)
    dialect = {"separator": ";", "decimal_comma": True} if variant == "semicolons" else {}
    text = values.write_csv(**dialect).encode()
    with zipfile.ZipFile(directory / "dataset.zip", "w") as archive:
        archive.writestr("labels.csv", labels.write_csv())
        archive.writestr("values.csv.gz", gzip.compress(text, compresslevel=1))
    return directory / "dataset.zip"


def read_with_samplewise(path, variant):
    with open_dataset(path, "vector" if variant == "vector" else "sample") as dataset:
        dataset.build_records()


def read_with_polars(path, variant):
    source = path if variant == "vector" else zipfile.ZipFile(path).read("values.csv.gz")
    pl.read_csv(
        source, separator=";" if variant == "semicolons" else ",", decimal_comma=variant == "semicolons"
    )


def read_with_csv_module(path, variant):
    with (
        path.open()
        if variant == "vector"
        else gzip.open(zipfile.Path(path, "values.csv.gz").open("rb"), "rt") as text
    ):
        rows = csv.reader(text, delimiter=";" if variant == "semicolons" else ",")
        next(rows)
        samples = defaultdict(list)
        if variant == "vector":
            samples.update((row[0], list(map(float, row[2:]))) for row in rows)
        else:
            for record, value in rows:
                samples[record].append(float(value.replace(",", ".")))
        return [np.array(values) for values in samples.values()]


def measure_reader(reader, path, variant):
    started = time.process_time()
    reader(path, variant)
    peak_kib = next(line for line in Path("/proc/self/status").read_text().splitlines() if "VmHWM" in line)
    return f"{time.process_time() - started:.1f} s, {int(peak_kib.split()[1]) / 1024:,.0f} MB"


def write_vectors(directory):
    """10,000 records of 100 vectors in 100 dimensions, whose class shifts the first dimension."""
    random = np.random.default_rng(0)
    pl.DataFrame({"record": range(10_000), "target": np.arange(10_000) % 2}).write_csv(
        directory / "labels.csv"
    )
    with (directory / "values.csv").open("wb") as file:
        for records in np.arange(10_000).repeat(100).reshape(100, -1):
            vectors = random.normal(size=(len(records), 100))
            vectors[:, 0] += records % 2 / 3
            block = pl.DataFrame(vectors.round(4)).with_columns(record=records)
            block.write_csv(file, include_header=not records[0])


def upload_vectors(directory, _):
    stage_dataset(directory, "sample", directory / "staged")


def train_on_vectors(directory, learner):
    # A module-level import would add the learners to the peak memory of every reader.
    from app.ml.model.training import train_model

    contents = read_contents(directory / "staged" / "contents")
    data = LabeledRecords("sample", contents.records, contents.labels, sample_columns=contents.sample_columns)
    train_model(data, TrainOptions(learner=learner))


def write_prediction_inputs(directory, row_count):
    """A linear model of 10 numbers and a category, and a table of `row_count` records for it."""
    from app.ml.model.training import train_model

    random = np.random.default_rng(0)
    numbers = random.normal(size=(row_count, 10)).round(4)
    table = pl.DataFrame(numbers).with_columns(
        id=np.arange(row_count), site=random.choice(list("abc"), row_count), target=numbers.sum(axis=1)
    )
    table.write_csv(directory / "new.csv")
    table.head(1000).write_csv(directory / "labels.csv")
    with open_dataset(directory / "labels.csv", "vector") as dataset:
        data = LabeledRecords("vector", dataset.build_records(), dataset.labels, dataset.feature_names)
    model = train_model(data, TrainOptions(learner="linear", covariates=["site"]))
    (directory / "model").write_bytes(dump_model(model))


def predict_rows(directory, _):
    write_csv(None, directory / "model", [("new.csv", directory / "new.csv")], None, directory / "out.csv")


def print_large_inputs(pool):
    print("| work | CPU time, peak memory |\n|---|---|")
    with tempfile.TemporaryDirectory() as name:
        directory = Path(name)

        def print_row(title, function, argument=None):
            print(
                f"| {title} | {pool.submit(measure_reader, function, directory, argument).result()} |",
                flush=True,
            )

        for row_count in (100_000, 1_000_000):
            write_prediction_inputs(directory, row_count)
            print_row(f"predict {row_count:,} rows to CSV", predict_rows)
        write_vectors(directory)
        print_row("upload 10,000 records of 100 vectors in 100 dimensions", upload_vectors)
        for learner in ("linear", "auto"):
            print_row(f"train `{learner}` on them", train_on_vectors, learner)


def main():
    cases = {
        "`values.csv.gz`, 1 million rows": (10_000, "plain"),
        "`values.csv.gz`, 10 million rows": (100_000, "plain"),
        "the same with semicolons and decimal commas": (100_000, "semicolons"),
        "the same in random order": (100_000, "shuffled"),
        "`vector`, 100,000 rows of 100 features": (100_000, "vector"),
    }
    context = multiprocessing.get_context("spawn")
    with ProcessPoolExecutor(1, context, max_tasks_per_child=1) as pool:
        if "--large" in sys.argv:
            print_large_inputs(pool)
            return
        print("| input | Samplewise | `csv` module | Polars alone |\n|---|---|---|---|")
        for title, (record_count, variant) in cases.items():
            with tempfile.TemporaryDirectory() as directory:
                path = write_dataset(Path(directory), record_count, variant)
                readers = (read_with_samplewise, read_with_csv_module, read_with_polars)
                cells = [pool.submit(measure_reader, reader, path, variant).result() for reader in readers]
            print(f"| {title} | {' | '.join(cells)} |", flush=True)


if __name__ == "__main__":
    main()
