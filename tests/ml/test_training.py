from dataclasses import replace

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from app.core.errors import InvalidInput
from app.core.records import LabeledRecords, LearningRules, Record, Sample, validate_sample
from app.input_kinds import EXTRACTORS
from app.ml.model.card import Measuring
from app.ml.model.file import dump_model, load_model
from app.ml.model.options import TrainOptions
from app.ml.model.training import check_trainable, train_model
from tests.support.datasets import build_labels, build_linear_data, build_spread_data, build_vector_data

PAIR_RULES = EXTRACTORS["scan_pair"].rules


def train_with_options(data, learner="linear", **options):
    return train_model(data, TrainOptions(learner=learner, **options))


@pytest.fixture(scope="module")
def linear_model():
    return train_with_options(build_linear_data(400, site=["north", "south"] * 200))


@pytest.mark.parametrize("vectorizer", ["stats", "bins", "lik", "quantiles"])
def test_vectorizer_separates_classes_with_equal_means(vectorizer):
    model, new = train_with_options(build_spread_data(), vectorizer=vectorizer), build_spread_data(seed=1)
    predictions = model.predict(new.records)
    assert (
        np.mean([p.label == target for p, target in zip(predictions, new.labels.targets, strict=True)]) > 0.9
    )
    assert model.card.evaluation.skill.clear
    assert list(model.compute_features(new.records[0])) == list(model.card.coefficients[0].by_feature)


def test_model_without_skill_warns_in_each_prediction():
    model = train_with_options(build_spread_data(), vectorizer="mean")
    assert all("no skill" in each.warnings[0] for each in model.predict(build_spread_data(5).records))


def test_groups_prevent_leakage_between_near_duplicates():
    rng = np.random.default_rng(0)
    features, targets = rng.normal(size=(30, 5)).repeat(6, axis=0), rng.choice(["a", "b"], 30).repeat(6)
    features += rng.normal(0, 1e-3, features.shape)
    assert (
        train_with_options(build_vector_data(features, targets), "trees").card.evaluation.scores.accuracy
        > 0.95
    )
    grouped = train_with_options(
        build_vector_data(features, targets, np.arange(30).repeat(6)), "trees"
    ).card.evaluation
    assert (grouped.groups, grouped.skill.clear) == (30, False)


def test_coefficients_use_feature_names_and_units(linear_model):
    (line,) = linear_model.card.coefficients
    assert line.by_feature == pytest.approx({"f0": 10, "f1": -5, "f2": 0, "f3": 0}, abs=0.2)
    assert line.intercept == pytest.approx(50, abs=0.2)
    assert [each.feature for each in linear_model.card.importances[:2]] == ["f0", "f1"]


def test_intervals_reach_nominal_coverage_on_new_records(linear_model):
    new = build_linear_data(3000, seed=1)
    intervals = [each.interval for each in linear_model.predict(new.records, 0.9)]
    covered = [i.low <= y <= i.high for i, y in zip(intervals, new.labels.numeric_targets, strict=True)]
    assert 0.87 < np.mean(covered) < 0.93
    assert linear_model.predict(new.records[:1])[0].interval.level == 0.95


def test_evaluation_slices_and_bands_partition_records(linear_model):
    evaluation = linear_model.card.evaluation
    assert [(part.name, part.records) for part in evaluation.slices["site"]] == [
        ("north", 200),
        ("south", 200),
    ]
    assert sum(band.records for band in evaluation.bands) == len(evaluation.points) == 400
    assert {band.low % 10 for band in evaluation.bands} == {0}
    assert evaluation.scores.mae < 1 < 8 < evaluation.trivial.mae
    assert all(abs(each.coverage - each.level) < 0.05 for each in evaluation.coverage)


def test_out_of_range_input_warns_and_prediction_is_clipped(linear_model):
    usual, far = linear_model.predict(
        [Record(features={"f0": value, "f1": 0, "f2": 0, "f3": 0}) for value in (0, -40)]
    )
    assert usual.warnings == []
    assert "outside the training data's range" in far.warnings[0] and "f0 is -40" in far.warnings[0]
    assert far.value == far.interval.low == 0 < far.interval.high


def test_interval_level_is_capped_for_few_groups():
    data = build_linear_data(18)
    data = replace(data, labels=build_labels(data.labels.numeric_targets, np.arange(18) // 2))
    model = train_with_options(data)
    (capped,), (supported,) = (model.predict(data.records[:1], level) for level in (0.99, 0.9))
    assert capped.interval == supported.interval
    assert "its level is 90%" in capped.warnings[-1]
    assert not any("level" in warning for warning in supported.warnings)


def test_multiclass_model_preserves_label_text():
    classes = ("007", "7", "Žába <b>")
    model = train_with_options(build_spread_data(60, classes=classes), "trees")
    (prediction,) = model.predict(build_spread_data(1, seed=1, classes=classes).records)
    assert (prediction.label, tuple(prediction.probabilities)) == ("007", classes)
    assert sum(prediction.probabilities.values()) == pytest.approx(1)
    evaluation = model.card.evaluation
    assert [sum(row) for row in evaluation.confusion.counts] == [20, 20, 20]
    assert tuple(curve.label for curve in evaluation.roc) == classes


@pytest.mark.parametrize(
    ("classes", "chosen", "positive"),
    [(("Yes", "no", "Yes"), None, "Yes"), (("ill", "well", "well"), None, "ill"), (("0", "1"), "0", "0")],
)
def test_positive_class_follows_option_then_label_then_frequency(classes, chosen, positive):
    model = train_with_options(build_spread_data(24, classes=classes), positive_class=chosen)
    assert (
        model.card.positive_class == model.card.classes[1] == model.card.evaluation.roc[0].label == positive
    )


def test_erml_predictions_include_ensemble_vote():
    model = train_with_options(build_spread_data(40), "erml")
    narrow, wide = model.predict(build_spread_data(2, seed=1).records)
    assert wide.ensemble.probability == wide.probabilities[model.card.positive_class]
    assert narrow.ensemble.agreement < 0.5 < wide.ensemble.agreement
    assert model.card.components[0].parameters["kappa"] <= 1


def test_erml_model_with_three_classes_survives_model_file():
    classes = np.arange(45) % 3
    features = 4 * np.eye(3)[classes] + np.random.default_rng(0).normal(size=(45, 3))
    data = build_vector_data(features, np.array(["a", "b", "c"])[classes])
    model = load_model(dump_model(train_with_options(data, "erml", alpha=2)))
    predictions = model.predict(data.records[:3])
    assert [prediction.label for prediction in predictions] == ["a", "b", "c"]
    assert predictions[0].ensemble.probability == predictions[0].probabilities["a"]
    assert model.card.components[0].parameters["alpha"] == 2


def test_erml_model_predicts_soft_labels_with_intervals():
    features = np.random.default_rng(0).normal(size=(60, 2))
    data = build_vector_data(features, 1 / (1 + np.exp(-2 * features[:, 0])))
    model = train_with_options(data, "erml")
    (prediction,) = model.predict(build_vector_data(np.array([[0.5, 0]]), [0]).records)
    assert prediction.value == prediction.ensemble.probability == pytest.approx(0.73, abs=0.06)
    assert 0 <= prediction.interval.low < 0.73 < prediction.interval.high <= 1


def test_model_learns_from_sample_absence():
    rng = np.random.default_rng(0)
    records = [
        Record({name: Sample(rng.normal(size=9)) for name in "ab"[: 1 + row % 2]}) for row in range(40)
    ]
    facts = [{"clean": row < 9, "size": row, "side": "left"} for row in range(40)]
    data = LabeledRecords(
        "scan_pair", records, build_labels(["0", "1"] * 20), generated=True, rules=PAIR_RULES
    )
    model = train_model(
        data, TrainOptions(learner="linear"), facts=facts, measuring=Measuring(version=1, settings={})
    )
    assert model.card.importances[0].feature == "b.present"
    assert "a.sum" not in model.compute_features(records[0])
    assert model.held_out.flags["clean"].tolist() == [row < 9 for row in range(40)]
    assert model.card.reference.numeric_facts["size"].high == 39
    assert model.card.reference.text_facts["side"] == {"left": 40}
    (nothing,) = model.predict([Record()])
    assert nothing.label == "0"
    assert "not for casework" in nothing.warnings[0] and "a is absent" in nothing.warnings[1]


def test_predict_rejects_records_of_wrong_shape(linear_model):
    sample = validate_sample([9, 10, 11])
    data = build_spread_data(20)
    named = train_with_options(
        replace(data, records=[Record({"pulse": each.samples["values"]}) for each in data.records])
    )
    assert named.predict([Record({"values": sample})]) == named.predict([Record({"pulse": sample})])
    for model, record, cause in [
        (linear_model, Record(features={"f4": 0}), "f3, not f4"),
        (linear_model, Record({"values": sample}), "takes 4 `features`"),
        (named, Record(features={"f0": 0}), "takes samples"),
        (named, Record({"pluse": sample}), "pulse, not pluse"),
        (named, Record(), "has no sample"),
    ]:
        with pytest.raises(InvalidInput, match=cause):
            model.predict([record])
    with pytest.raises(InvalidInput, match="between 0 and 1"):
        linear_model.predict([Record()], 95)


@pytest.mark.parametrize("learner", ["linear", "trees"])
def test_constant_size_training_samples_make_model_size_invariant(learner):
    rng = np.random.default_rng(0)
    means = rng.uniform(5, 9, 30)
    records = [Record({"values": Sample(rng.normal(mean, 1, 50))}) for mean in means]
    model = train_with_options(LabeledRecords("sample", records, build_labels(means)), learner)
    values = records[0].samples["values"].values
    usual, longer = model.predict([records[0], Record({"values": Sample(values.repeat(10))})])
    assert longer.value == pytest.approx(usual.value, abs=0.05)
    assert longer.warnings == []


def test_patterns_select_features():
    model = train_with_options(build_spread_data(20), features=["*.q*"], exclude_features=["*.q50"])
    assert list(model.card.coefficients[0].by_feature) == [f"values.q{level}" for level in (10, 25, 75, 90)]
    for learner in ("linear", "auto"):
        with pytest.raises(InvalidInput, match="No feature is left"):
            train_with_options(build_spread_data(20), learner, features=["nothing"])


@pytest.mark.parametrize(
    ("labels", "options", "cause"),
    [
        (build_labels("ababab", "112233"), {}, "3 groups; at least 5"),
        (build_labels("aaaaaa"), {}, "Every target is 'a'"),
        (build_labels([3] * 6), {"task": "regression"}, "nothing to learn"),
        (build_labels("ababac"), {}, "In one record only: 'c'"),
        (build_labels("ababab"), {"task": "regression"}, "needs a number"),
        (build_labels("ababab"), {"metric": "mae"}, "does not apply"),
        (build_labels("ababab"), {"positive_class": "c"}, "the classes are"),
        (build_labels("abcabc"), {"positive_class": "a"}, "for two classes"),
        (build_labels("ababab"), {"alpha": 2}, "only to the learner erml"),
        (build_labels(range(6)), {"learner": "erml"}, "soft labels from 0 to 1"),
        (build_labels(range(6)), {"metric": "mape"}, "positive"),
        (build_labels(range(6)), {"log_target": True}, "positive"),
        (build_labels(range(6)), {"target_max": 3}, "beyond"),
    ],
)
def test_check_trainable_rejects_invalid_labels_and_options(labels, options, cause):
    with pytest.raises(InvalidInput, match=cause):
        check_trainable(labels, TrainOptions(**options), LearningRules())


def test_scan_pairs_reject_inverted_positive_class():
    with pytest.raises(InvalidInput, match="the same sheet"):
        check_trainable(build_labels("010101"), TrainOptions(positive_class="0"), PAIR_RULES)


extreme_values = st.sampled_from([0.0, 1.0, 1.0, 2.5, -3.0, 1e50, -1e50, 1e-300])


@pytest.mark.filterwarnings("error")
@settings(max_examples=25)
@given(
    st.lists(
        st.tuples(st.lists(extreme_values, min_size=1, max_size=3), extreme_values), min_size=5, max_size=8
    ),
    st.sampled_from([("linear", "bins"), ("linear", "lik"), ("linear", "quantiles"), ("auto", None)]),
    st.booleans(),
)
def test_degenerate_data_give_finite_predictions(rows, configuration, classify):
    records = [Record({"values": validate_sample(values)}) for values, _ in rows]
    targets = list(("aabbab" if len(rows) < 7 else "aabbccab")[: len(rows)])
    if not classify:
        targets = [7.0, *(target for _, target in rows[1:])]
    data = LabeledRecords("sample", records, build_labels(targets))
    task = "classification" if classify else "regression"
    model = load_model(
        dump_model(
            train_with_options(data, configuration[0], vectorizer=configuration[1], task=task, budget=0.01)
        )
    )
    for each in model.predict([*records, Record({"values": validate_sample([1e50, -1e50], [1e50, 1])})]):
        numbers = (
            each.probabilities.values() if classify else [each.interval.low, each.value, each.interval.high]
        )
        assert np.isfinite(list(numbers)).all()
        assert classify or numbers == sorted(numbers)
