from dataclasses import replace

import numpy as np
import pytest

from app.core.errors import InvalidInput
from app.core.records import Record
from app.ml.model.comparison import compare_methods
from app.ml.model.options import CompareOptions, TrainOptions
from app.ml.model.training import train_model
from app.ml.model.validation import evaluate_model
from tests.support.datasets import build_linear_data, build_spread_data, read_dataset_directory

LINEAR = TrainOptions(learner="linear")


@pytest.fixture(scope="module")
def model():
    return train_model(build_linear_data(300), LINEAR)


def test_comparison_distinguishes_vectorizers():
    steps = []
    options = CompareOptions(vectorizers=["mean", "stats", "lik"])
    comparison = compare_methods(build_spread_data(), options, lambda *step: steps.append(step))
    (table,) = comparison.tables
    mean, stats, _ = table.columns
    assert (comparison.metric, comparison.trivial.mean, len(stats.scores)) == ("accuracy", 0.5, 10)
    assert mean.mean < 0.65 < 0.95 < stats.mean
    assert table.p_values[0][1] == table.p_values[1][0] < 0.01 < table.p_values[1][2]
    assert table.p_values[0][0] is None
    assert steps[-1] == ("comparing", 30, 30)


def test_comparison_of_vector_data_compares_learners():
    comparison = compare_methods(build_linear_data(60), CompareOptions())
    linear, trees = comparison.tables[0].columns
    assert (comparison.metric, linear.name, trees.name) == ("mape", "linear", "trees")
    assert linear.mean < trees.mean < comparison.trivial.mean


def test_evaluation_on_same_distribution_has_no_warnings(model):
    report = evaluate_model(model, build_linear_data(300, seed=1))
    assert report.warnings == []
    assert report.evaluation.scores.mae == pytest.approx(report.validated.mae, rel=0.2)


def test_evaluation_on_shifted_data_warns_of_coverage_and_shift(model):
    report = evaluate_model(model, build_linear_data(300, seed=1, centre=2.0, noise=3.0))
    assert "lose coverage" in report.warnings[0] and "shifted" in report.warnings[1]
    assert report.evaluation.coverage[-1].coverage < 0.6
    assert [each.shift for each in report.shifts] == pytest.approx([2] * 4, abs=0.3)


def test_columns_are_matched_by_name(model):
    data = build_linear_data(50, seed=1)

    def rename_features(**names):
        return replace(
            data,
            records=[
                Record(features={new: each.features[old] for new, old in names.items()})
                for each in data.records
            ],
        )

    assert evaluate_model(model, rename_features(F3="f3", F2="f2", F1="f1", F0="f0")) == evaluate_model(
        model, data
    )
    with pytest.raises(InvalidInput, match=r"lacks columns.*f0"):
        evaluate_model(model, rename_features(x="f0", f1="f1", f2="f2", f3="f3"))
    with pytest.raises(InvalidInput, match="takes vector records"):
        evaluate_model(model, build_spread_data(10))


def test_classes_are_matched_by_label():
    classifier = train_model(build_spread_data(40, classes=("0", "1")), LINEAR)
    report = evaluate_model(classifier, build_spread_data(40, seed=1, classes=("No", "Yes")))
    assert report.evaluation.scores.accuracy > 0.9
    for classes in [("a", "b"), ("maybe", "yes")]:
        with pytest.raises(InvalidInput, match="the targets include"):
            evaluate_model(classifier, build_spread_data(10, classes=classes))


def test_european_age_model_loses_coverage_on_thai_data(reference_data):
    def load_dataset(name):
        return read_dataset_directory(reference_data / "skeletal-age" / name, "vector")

    model = train_model(load_dataset("europe"), LINEAR)
    report = evaluate_model(model, load_dataset("thailand"))
    source, shifted = model.card.evaluation.coverage[2], report.evaluation.coverage[2]
    assert model.card.evaluation.scores.mae <= 5.8
    assert shifted.coverage < 0.75 < 0.87 <= source.coverage <= 0.93
    assert np.all([word in " ".join(report.warnings) for word in ("lose coverage", "shifted")])
