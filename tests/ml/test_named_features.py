from dataclasses import replace

import numpy as np
import pytest

from app.core.errors import InvalidInput
from app.core.records import LabeledRecords, LearningRules, Record, build_feature_rows
from app.ml.features.encoder import fit_imputer
from app.ml.model.file import dump_model, load_model
from app.ml.model.options import TrainOptions
from app.ml.model.training import check_trainable, train_model
from app.ml.model.validation import evaluate_model
from tests.support.datasets import build_labels, build_spread_data, build_vector_data

COVARIATES = ["Site", "smoker"]
COMPLETE = {"x": 0.5, "score": 3, "site": "north", "smoker": "no"}


def build_mixed_data(count=240, seed=0, missing_fraction=0.0, classify=False):
    """The target is 50 + 10 x + 2 score, plus 20 in the north, minus 10 for a smoker, plus unit noise."""
    rng = np.random.default_rng(seed)
    x, score = rng.normal(size=count), rng.integers(1, 6, count).astype(float)
    site, smoker = rng.choice(["north", "south", "east"], count), rng.choice(["yes", "no"], count)
    targets = (
        50 + 10 * x + 2 * score + 20 * (site == "north") - 10 * (smoker == "yes") + rng.normal(size=count)
    )
    for column, missing in ((x, np.nan), (score, np.nan), (site, ""), (smoker, "")):
        column[rng.random(count) < missing_fraction] = missing
    records = [Record(features=row) for row in build_feature_rows({"x": x, "score": score})]
    slices = {"site": site.tolist(), "smoker": smoker.tolist(), "lab": ["a", "b"] * (count // 2)}
    labels = build_labels(np.where(targets > 58, "high", "low") if classify else targets, **slices)
    return LabeledRecords("vector", records, labels, ["x", "score"])


def build_request_records(data):
    slices = data.labels.slices
    return [
        Record(features={**record.features, "site": site, "smoker": smoker})
        for record, site, smoker in zip(data.records, slices["site"], slices["smoker"], strict=True)
    ]


def train_and_reload(data, learner="linear", covariates=COVARIATES, **options):
    options = TrainOptions(learner=learner, covariates=covariates, budget=0.1, **options)
    return load_model(dump_model(train_model(data, options)))


def predict_one(model, **changes):
    return model.predict([Record(features=COMPLETE | changes)])[0]


@pytest.fixture(scope="module")
def model():
    return train_and_reload(build_mixed_data())


def test_card_has_input_schema_and_unused_columns(model):
    card = model.card
    types = {spec.name: spec.type for spec in card.inputs}
    assert types == {"x": "number", "score": "ordinal", "site": "category", "smoker": "boolean"}
    assert (card.feature_names, sorted(card.inputs[2].categories)) == (
        ["x", "score"],
        ["east", "north", "south"],
    )
    assert [column.name for column in card.unused_columns] == ["lab"]
    assert {each.feature for each in card.importances} == set(types)


def test_prediction_uses_categories_and_booleans(model):
    prediction = predict_one(model)
    assert (prediction.value, prediction.warnings) == (pytest.approx(81, abs=0.5), [])
    assert predict_one(model, site="east", smoker=True).value == pytest.approx(51, abs=0.5)


def test_prediction_ignores_spelling_and_order_of_features(model):
    respelled = {"SMOKER": False, " Site": " North ", "Score": "3", "X": "0.5"}
    assert model.predict([Record(features=respelled)]) == [predict_one(model)]


def test_unseen_category_warns_and_counts_as_missing(model):
    unseen, missing = predict_one(model, site="west"), predict_one(model, site=None)
    assert (unseen.value, unseen.interval) == (missing.value, missing.interval)
    assert "unseen category 'west'" in unseen.warnings[0] and "missing: site" in missing.warnings[0]


@pytest.mark.parametrize(
    ("changes", "cause"),
    [
        ({"sight": "north"}, "not sight"),
        ({"x": "tall"}, "x is 'tall'"),
        ({"x": 1e300}, "give a number"),
        ({"smoker": "often"}, "true or false"),
        ({"X": 1}, "differ only in case"),
    ],
)
def test_predict_rejects_invalid_feature(model, changes, cause):
    with pytest.raises(InvalidInput, match=rf"records\[0\].*{cause}"):
        predict_one(model, **changes)


@pytest.mark.parametrize("training_fraction", [0, 0.3])
def test_intervals_keep_coverage_for_any_amount_of_missing_values(training_fraction):
    model = train_and_reload(build_mixed_data(600, missing_fraction=training_fraction))
    for fraction in (0, 0.3, 0.7, 1):
        data = build_mixed_data(2000, seed=1, missing_fraction=fraction)
        intervals = [each.interval for each in model.predict(build_request_records(data), 0.9)]
        pairs = zip(intervals, data.labels.numeric_targets, strict=True)
        coverage = np.mean([interval.low <= target <= interval.high for interval, target in pairs])
        assert 0.85 < coverage < 0.95
        assert evaluate_model(model, data).evaluation.coverage[2].coverage == pytest.approx(coverage)


@pytest.mark.parametrize("learner", ["linear", "trees", "erml", "auto"])
def test_learner_handles_categories_and_missing_values(learner):
    model = train_and_reload(build_mixed_data(160, missing_fraction=0.1, classify=True), learner)
    report = evaluate_model(model, build_mixed_data(400, seed=1, missing_fraction=0.1, classify=True))
    assert report.evaluation.scores.accuracy > 0.82


def test_probabilities_stay_calibrated_when_most_features_are_missing():
    model = train_and_reload(build_mixed_data(400, classify=True))
    report = evaluate_model(model, build_mixed_data(2000, seed=1, missing_fraction=0.7, classify=True))
    assert report.evaluation.scores.calibration_error < 0.06


def test_model_learns_from_informative_missingness():
    features = np.random.default_rng(0).normal(size=(80, 2))
    features[::2, 0] = np.nan
    model = train_and_reload(build_vector_data(features, "ab" * 40), covariates=[])
    assert model.card.evaluation.scores.accuracy == 1


def test_model_learns_from_feature_with_many_categories():
    rng = np.random.default_rng(0)
    effects, codes = rng.normal(0, 5, 100), rng.integers(100, size=1200)
    targets = effects[codes] + rng.normal(size=1200)
    data = build_vector_data(rng.normal(size=(1200, 1)), targets, town=[f"t{code}" for code in codes])
    assert train_and_reload(data, covariates=["town"]).card.evaluation.scores.rmse < 1.8


def test_card_names_uninformative_columns_and_omits_unique_values():
    x = np.random.default_rng(0).normal(size=40)
    features = np.column_stack([x, np.ones(40), np.full(40, np.nan), x**2])
    data = build_vector_data(features, x, note=[f"person{row}" for row in range(40)])
    model = train_and_reload(data, covariates=["note"], exclude_features=["f3"])
    assert [column.name for column in model.card.unused_columns] == ["f1", "f2", "f3", "note"]
    assert "person" not in model.card.model_dump_json()
    assert model.predict([Record(features={"f0": 0.1, "note": "new"})])[0].warnings == []


def test_sample_model_learns_from_numeric_covariate():
    data, dose = build_spread_data(80, classes=()), np.random.default_rng(1).uniform(0, 50, 80)
    labels = build_labels(data.labels.numeric_targets + dose, dose=[str(value) for value in dose])
    model = train_and_reload(replace(data, labels=labels), covariates=["dose"], features=["values.std"])
    low, high = model.predict([Record(data.records[0].samples, {"dose": value}) for value in (10, 40)])
    assert high.value - low.value == pytest.approx(30, abs=3)
    with pytest.raises(InvalidInput, match=r"lacks columns.*dose"):
        evaluate_model(model, data)


def test_unknown_covariate_is_rejected_with_available_columns():
    with pytest.raises(InvalidInput, match=r"names sx.*site, smoker, lab"):
        check_trainable(build_mixed_data().labels, TrainOptions(covariates=["sx"]), LearningRules())


def test_model_without_missing_value_calibration_rejects_missing_value(model):
    released = model.model_copy(update={"missing_value_calibration": None})
    with pytest.raises(InvalidInput, match=r"x is missing.*train the model again"):
        predict_one(released, x=None)


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("targets", ["aabbab", [1, 2.5, 3, 9, 2, 4]])
@pytest.mark.parametrize(
    ("numbers", "texts"),
    [
        ([1] * 6, [""] * 6),
        ([np.nan] * 6, ["a"] * 6),
        ([1e50, *[np.nan] * 5], list("abcdef")),
        ([0, 1e-300, np.nan] * 2, ["yes", ""] * 3),
    ],
)
def test_degenerate_table_gives_finite_predictions(numbers, texts, targets):
    model = train_and_reload(
        build_vector_data(np.c_[list(numbers)], targets, text=texts), covariates=["text"]
    )
    for each in model.predict([Record(), Record(features={"f0": -1e50, "text": "yes"})]):
        assert np.isfinite(
            [*each.probabilities.values()] if each.label else [each.interval.low, each.interval.high]
        ).all()


def test_drift_inputs_have_category_indicators(model):
    table = model.build_table([Record(features=COMPLETE | {"site": "west", "x": None})])
    (row,) = model.ranges.compute_inputs(table)
    inputs = dict(zip(model.ranges.names, row, strict=True))
    assert np.isnan(inputs.pop("x"))
    assert inputs == {"score": 3, "site=north": 0, "site=south": 0, "site=east": 0, "smoker": 0}


def test_imputer_returns_conditional_mean_of_correlated_columns():
    rng = np.random.default_rng(0)
    imputer = fit_imputer(rng.normal(size=(5000, 1)) + rng.normal(size=(5000, 4)))
    # Each observed column measures the common factor with unit noise: the posterior mean is (2 + 1) / 3.
    assert imputer.transform(np.array([[2, 1, np.nan, np.nan]]))[0] == pytest.approx([2, 1, 1, 1], abs=0.1)
