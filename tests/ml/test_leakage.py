from dataclasses import replace

import numpy as np
import pytest

from app.core.errors import InvalidInput
from app.core.extractor import get_learning_rules
from app.core.records import LabeledRecords, Record, Sample
from app.input_kinds import EXTRACTORS
from app.ml.model.comparison import compare_methods
from app.ml.model.file import dump_model, load_model
from app.ml.model.options import CompareOptions, TrainOptions
from app.ml.model.targets import build_learning_problem, read_targets
from app.ml.model.training import train_model
from tests.support.datasets import build_labels, build_spread_data, build_vector_data


def train_linear(data, **options):
    return train_model(data, TrainOptions(learner="linear", **options))


def build_problem(data, **options):
    options = TrainOptions(**options)
    return build_learning_problem(data, read_targets(data.labels, options, data.rules), options)


def build_pairs(files, targets):
    hashes = [{"mobile": f"photo{photo}", "standard": f"scan{scan}"} for photo, scan in files]
    return LabeledRecords(
        "scan_pair",
        [Record()] * len(files),
        build_labels(targets),
        file_hashes=hashes,
        rules=EXTRACTORS["scan_pair"].rules,
    )


@pytest.mark.parametrize("shape", [(30, 5), (30, 1), (20, 12)], ids=["continuous", "one column", "binary"])
def test_duplicate_rows_with_random_targets_show_no_skill(shape):
    rng = np.random.default_rng(0)
    features = rng.integers(2, size=shape) if shape[1] == 12 else rng.normal(size=shape)
    data = build_vector_data(features.repeat(6, axis=0), rng.choice(["a", "b"], shape[0]).repeat(6))
    result = compare_methods(data, CompareOptions(learners=["trees"]))
    assert result.tables[0].columns[0].mean < 0.75
    assert (result.groups, result.winner.over_baseline.clear) == (shape[0], False)


def test_groups_merge_transitively_through_rows_equal_in_the_used_features():
    features = np.random.default_rng(0).normal(size=(40, 3))
    features[2, :2], features[4, :2] = features[1, :2], features[3, :2]
    data = build_vector_data(features, "ab" * 20, np.arange(40) // 2)
    groups = build_problem(data, exclude_features=["f2"]).groups
    assert (len(set(groups[:6])), len(set(groups))) == (1, 18)


def test_reordered_sample_joins_the_group_of_its_original():
    data = build_spread_data(20)
    copies = [Record({"values": Sample(each.samples["values"].values[::-1])}) for each in data.records]
    doubled = replace(data, records=data.records + copies, labels=build_labels(data.labels.targets * 2))
    assert build_problem(doubled).groups.tolist() == list(range(20)) * 2


def test_pairs_that_share_a_file_share_a_group():
    files = [(photo, scan) for photo in range(20) for scan in (photo, photo ^ 1)]
    problem = build_problem(build_pairs(files, "10" * 20))
    assert (problem.groups.tolist(), problem.leaking_row_count) == ((np.arange(40) // 4).tolist(), 0)


def test_chained_pairs_are_cut_into_groups_that_keep_each_photo():
    files = [(photo, scan % 50) for photo in range(50) for scan in (photo, photo + 1)]
    problem = build_problem(build_pairs(files, "10" * 50))
    assert np.array_equal(problem.groups[::2], problem.groups[1::2])
    assert (len(set(problem.groups)), problem.leaking_row_count) == (10, 20)


def test_categorical_table_keeps_its_skill():
    features = np.random.default_rng(0).integers(2, size=(120, 2))
    card = train_model(
        build_vector_data(features, features[:, 0] ^ features[:, 1]), TrainOptions(learner="trees")
    ).card
    assert (card.evaluation.scores.accuracy, card.warnings) == (1, [])


def test_table_of_four_copied_rows_trains_with_a_warning():
    features = np.random.default_rng(0).normal(size=(4, 3)).repeat(10, axis=0)
    card = train_linear(build_vector_data(features, np.repeat(list("abab"), 10))).card
    assert "may be optimistic" in card.warnings[-1]


def test_skill_claim_on_thirty_records_is_equal_across_seeds():
    rng = np.random.default_rng(1)
    features = rng.normal(size=(30, 4))
    data = build_vector_data(features, 50 + 6 * features[:, 0] + rng.normal(0, 10, 30))
    evaluations = [train_linear(data, seed=seed).card.evaluation for seed in range(3)]
    assert len({each.skill.clear for each in evaluations}) == 1
    for each in evaluations:
        assert each.skill.gain == pytest.approx(each.trivial.mae - each.scores.mae)


def test_comparison_selects_one_winner_across_learners():
    features = np.random.default_rng(0).normal(size=(200, 2))
    winner = compare_methods(
        build_vector_data(features, 1 * (features.prod(axis=1) > 0)), CompareOptions()
    ).winner
    assert (winner.learner, winner.vectorizer, winner.runner_up.learner) == ("trees", None, "linear")
    assert winner.over_runner_up.clear and winner.over_baseline.clear


def test_comparison_reports_a_tie_between_tables():
    options = CompareOptions(learners=["linear", "trees"], vectorizers=["mean", "stats"])
    winner = compare_methods(build_spread_data(40), options).winner
    assert winner.vectorizer == winner.runner_up.vectorizer == "stats"
    assert winner.over_baseline.clear and not winner.over_runner_up.clear


def test_comparison_measures_mape_against_the_best_constant():
    rng = np.random.default_rng(0)
    data = build_vector_data(rng.normal(size=(60, 2)), rng.lognormal(size=60))
    result = compare_methods(data, CompareOptions(learners=["linear"]))
    assert result.winner.over_baseline.gain == pytest.approx(result.best_constant.mean - result.winner.mean)
    assert not result.winner.over_baseline.clear and result.winner.runner_up is None


@pytest.mark.parametrize("options", [TrainOptions(), CompareOptions()])
@pytest.mark.parametrize(
    ("kind", "targets"), [("vector", [1, 2, 3]), ("sample", [-10, 0, 200]), ("mesh", [1, 2, 6])]
)
def test_few_integer_targets_require_task(kind, targets, options):
    with pytest.raises(InvalidInput, match=r"3 distinct integers.*`task`"):
        read_targets(build_labels(targets * 4), options, get_learning_rules(EXTRACTORS, kind))


@pytest.mark.parametrize(
    ("kind", "targets", "options", "expected"),
    [
        ("vector", [1, 2, 3], {"task": "regression"}, "regression"),
        ("vector", [1, 2, 3], {"metric": "mae"}, "regression"),
        ("vector", [1, 2, 3], {"metric": "accuracy"}, "classification"),
        ("vector", [1, 2.5, 3], {}, "regression"),
        ("mesh", [20, 40, 60], {}, "regression"),
    ],
)
def test_unambiguous_targets_determine_task(kind, targets, options, expected):
    rules = get_learning_rules(EXTRACTORS, kind)
    assert read_targets(build_labels(targets * 4), TrainOptions(**options), rules).task == expected


def test_prediction_warns_of_sample_far_smaller_than_training_samples():
    model = load_model(dump_model(train_linear(build_spread_data(20))))
    values = np.linspace(8, 12, 5)
    samples = [Sample(values), Sample(values, np.full(5, 10.0)), Sample(values.repeat(6))]
    predictions = model.predict([Record({"values": sample}) for sample in samples])
    assert ["far smaller" in " ".join(each.warnings) for each in predictions] == [True, False, False]
