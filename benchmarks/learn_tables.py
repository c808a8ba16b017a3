"""Learning from tables with categories and missing values, beside histogram gradient boosting.

uv run python -m benchmarks.learn_tables errors | coverage [--learner linear]
"""

import argparse

import numpy as np
import polars as pl
from sklearn.ensemble import HistGradientBoostingClassifier, HistGradientBoostingRegressor
from threadpoolctl import threadpool_limits

from app.core.records import LabeledRecords, Record
from app.ml.evaluation.holdout import predict_rows
from app.ml.evaluation.metrics import compute_score
from app.ml.model.options import TrainOptions
from app.ml.model.targets import build_learning_problem, read_targets
from app.ml.model.training import train_model
from app.ml.selection.learners import fit_learner
from benchmarks.learn_sets import get_reference_directory, print_table
from tests.support.datasets import build_labels

REMOVED_FRACTION = 0.3


def read_table(name):
    return pl.read_csv(get_reference_directory() / name / "labels.csv", infer_schema_length=None)


def build_dataset(table):
    features = table.drop("target")
    records = [Record(features=row) for row in features.iter_rows(named=True)]
    return LabeledRecords("vector", records, build_labels(table["target"].to_list()), features.columns)


def build_problem(table, seed):
    data, options = build_dataset(table), TrainOptions(seed=seed)
    return build_learning_problem(data, read_targets(data.labels, options, data.rules), options)


def predict_boosting(problem, train, test):
    """Use scikit-learn's defaults, with its native handling of categories and missing values."""
    is_category = [spec.type == "category" for spec in problem.table.schema]
    estimator = HistGradientBoostingClassifier if problem.class_count else HistGradientBoostingRegressor
    features = problem.table.feature_matrix
    peer = estimator(categorical_features=is_category, random_state=0).fit(
        features[train], problem.targets[train]
    )
    return (
        peer.predict_proba(features[test]) if problem.class_count else peer.predict(features[test])[:, None]
    )


def compare_with_boosting(name, seeds=(11, 12, 13)):
    errors = []
    for problem in (build_problem(read_table(name), seed) for seed in seeds):
        metrics = ("accuracy", "log_loss") if problem.class_count else ("mae", "rmse")
        for train, test in problem.make_splits(problem.rows, 5):
            searched = predict_rows(fit_learner("auto", problem, train).pipeline, problem.table, test)
            outputs = predict_boosting(problem, train, test), searched
            errors.append(
                [
                    [compute_score(metric, each, problem.targets[test]) for each in outputs]
                    for metric in metrics
                ]
            )
    for metric, scores in zip(metrics, np.mean(errors, axis=0), strict=True):
        peer, own = 1 - scores if metric == "accuracy" else scores
        yield (
            name,
            "error rate" if metric == "accuracy" else metric,
            f"{peer:.3f}",
            f"{own:.3f}",
            f"{own / peer:.2f}",
        )


def print_error_table():
    names = sorted(
        f"mixed-tables/{path.name}" for path in (get_reference_directory() / "mixed-tables").iterdir()
    )
    rows = (row for name in names for row in compare_with_boosting(name))
    print_table(["dataset", "metric", "boosting", "`auto`", "ratio"], rows)


def remove_values(table, fraction, rng):
    return table.with_columns(
        pl.when(pl.Series(rng.random(len(table)) >= fraction)).then(pl.col(name)).alias(name)
        for name in table.drop("target").columns
    )


def measure_coverage(table, training_fraction, test_fractions, learner):
    """Return the 5-fold coverage and mean width of 90% intervals, for each of `test_fractions` removed."""
    problem, rng = build_problem(table, 11), np.random.default_rng(11)
    results = {fraction: [] for fraction in test_fractions}
    for train, test in problem.make_splits(problem.rows, 5):
        model = train_model(
            build_dataset(remove_values(table[train], training_fraction, rng)), TrainOptions(learner=learner)
        )
        for fraction, rows in results.items():
            data = build_dataset(remove_values(table[test.repeat(10)], fraction, rng))
            for prediction, target in zip(
                model.predict(data.records, 0.9), data.labels.numeric_targets, strict=True
            ):
                low, high = prediction.interval.low, prediction.interval.high
                rows.append((low <= target <= high, high - low))
    return ["{:.1%} ({:.0f})".format(*np.mean(rows, axis=0)) for rows in results.values()]


def print_coverage_table(learner):
    ages = (
        read_table("mixed-tables/titanic").drop_nulls("age").rename({"target": "survived", "age": "target"})
    )
    tables = {"auricular-traits": read_table("mixed-tables/auricular-traits"), "titanic, age": ages}
    fractions = (0, REMOVED_FRACTION, 0.7)
    print_table(
        ["dataset", "removed in training", *(f"{fraction:.0%} removed" for fraction in fractions)],
        (
            [name, f"{fraction:.0%}", *measure_coverage(table, fraction, fractions, learner)]
            for name, table in tables.items()
            for fraction in (0, REMOVED_FRACTION)
        ),
    )


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("table", choices=["errors", "coverage"])
    parser.add_argument("--learner", default="auto", help="the learner of the coverage table")
    threadpool_limits(1)
    arguments = parser.parse_args()
    if arguments.table == "errors":
        print_error_table()
    else:
        print_coverage_table(arguments.learner)
