from dataclasses import replace

import numpy as np
import pytest

from app.core.errors import InvalidInput
from app.core.records import Record, Sample
from app.ml.model.comparison import compare_methods
from app.ml.model.file import dump_model, load_model
from app.ml.model.options import CompareOptions, TrainOptions
from app.ml.model.training import train_model
from app.ml.model.validation import evaluate_model
from tests.support.datasets import build_sample_data, generate_correlated_samples


def build_correlated_data(count=40, seed=0):
    data = build_sample_data(*generate_correlated_samples(count, 50, 4, seed))
    return replace(data, sample_columns={"values": ["a", "b", "c", "d"]})


@pytest.fixture(scope="module")
def model():
    return load_model(dump_model(train_model(build_correlated_data(), TrainOptions(budget=0.2))))


def test_auto_learns_classes_that_differ_only_in_correlation(model):
    assert evaluate_model(model, build_correlated_data(200, seed=1)).evaluation.scores.accuracy > 0.95
    assert model.card.sample_columns == {"values": ["a", "b", "c", "d"]}
    assert next(each.feature for each in model.card.importances if "~" in each.feature) == "values.a~b"


def test_evaluation_matches_vector_columns_by_name(model):
    data = build_correlated_data(20, seed=1)
    records = [Record({"values": Sample(each.samples["values"].values[:, ::-1])}) for each in data.records]
    reordered = replace(data, records=records, sample_columns={"values": ["D", "C", "B", "A"]})
    assert (
        evaluate_model(model, reordered).evaluation.confusion
        == evaluate_model(model, data).evaluation.confusion
    )
    with pytest.raises(InvalidInput, match=r"lacks columns.*: a"):
        evaluate_model(model, replace(data, sample_columns={"values": ["x", "b", "c", "d"]}))


@pytest.mark.parametrize("shape", [(5,), (5, 3)])
def test_predict_rejects_sample_of_wrong_dimension(model, shape):
    with pytest.raises(InvalidInput, match=r"records\[0\].*vectors of 4 numbers \(a, b, c, d\)"):
        model.predict([Record({"values": Sample(np.zeros(shape))})])


def test_predict_warns_of_shifted_column(model):
    vectors = build_correlated_data(1, seed=1).records[0].samples["values"].values
    usual, shifted = model.predict(
        [Record({"values": Sample(vectors + offset * np.eye(4)[2])}) for offset in (0, 3)]
    )
    assert usual.warnings == [] and "values.c.mean" in shifted.warnings[0]


def test_comparison_defaults_to_vectorizers_for_vectors():
    (table,) = compare_methods(build_correlated_data(20), CompareOptions(frequencies=8, projections=2)).tables
    scores = {column.name: column.mean for column in table.columns}
    assert list(scores) == ["mean", "column_quantiles", "kernel_mean", "sliced_wasserstein", "correlations"]
    assert scores["column_quantiles"] < 0.75 < 0.9 < scores["correlations"]


@pytest.mark.parametrize("learner", ["linear", "auto"])
def test_training_rejects_scalar_vectorizer_for_vectors(learner):
    with pytest.raises(InvalidInput, match="bins is for samples of numbers"):
        train_model(build_correlated_data(), TrainOptions(learner=learner, vectorizer="bins"))
