from dataclasses import replace

import numpy as np

from app.ml.evaluation.holdout import REPORTED_LEVELS, make_outer_splits, predict_holdout
from app.ml.evaluation.metrics import compute_score
from app.ml.model.options import TrainOptions
from app.ml.model.targets import build_learning_problem, read_targets
from app.ml.selection.learners import fit_learner
from tests.support.datasets import build_linear_data, build_spread_data, build_vector_data


def build_problem(data, **options):
    options = TrainOptions(**options)
    return build_learning_problem(data, read_targets(data.labels, options, data.rules), options)


def compute_holdout_score(learner, problem):
    holdout = predict_holdout(learner, problem, problem.make_splits(problem.rows, 3)[0])
    return compute_score(problem.metric, holdout.outputs, holdout.targets)


def test_auto_learns_interaction_that_linear_cannot():
    features = np.random.default_rng(0).normal(size=(300, 3))
    data = build_vector_data(features, np.where(features[:, 0] * features[:, 1] > 0, "same", "other"))
    problem = build_problem(data, metric="accuracy")
    assert compute_holdout_score("linear", problem) < 0.65
    assert compute_holdout_score("auto", problem) > 0.88


def test_auto_selects_log_target_for_multiplicative_data():
    features = np.random.default_rng(0).normal(size=(150, 2))
    problem = build_problem(
        build_vector_data(features, np.exp(2 * features.sum(axis=1))), metric="mape", budget=0.2
    )
    assert all(member.target.log for member in fit_learner("auto", problem, problem.rows).pipeline.members)


def test_auto_is_deterministic_and_uses_requested_vectorizer():
    problem = build_problem(build_spread_data(40, classes=()), vectorizer="bins", seed=3)
    first, second = (fit_learner("auto", problem, problem.rows).pipeline for _ in range(2))
    assert np.array_equal(first.predict(problem.table), second.predict(problem.table))
    assert {member.featurizer.vectorizer for member in first.members} == {"bins"}


def test_holdout_records_do_not_affect_fitted_model():
    data = build_spread_data(50, classes=())
    problem = build_problem(data, budget=0.25)
    train, test = split = problem.make_splits(problem.rows, 5)[0]
    # Every held-out target changes, and every held-out input but the first.
    records, targets = list(data.records), problem.targets.copy()
    targets[test] *= 7
    for row in test[1:]:
        records[row] = data.records[train[0]]
    changed = replace(build_problem(replace(data, records=records), budget=0.25), targets=targets)
    before, after = predict_holdout("auto", problem, split), predict_holdout("auto", changed, split)
    for field in ("outputs", "intervals"):
        np.testing.assert_allclose(getattr(before, field)[0], getattr(after, field)[0])


def test_forest_of_fold_trees_matches_error_of_full_forest(monkeypatch):
    problem = build_problem(build_linear_data(5200, noise=3))
    split = problem.make_splits(problem.rows, 5)[0]
    holdout = predict_holdout("trees", problem, split)
    monkeypatch.setattr("app.ml.selection.learners.MIN_GROUPS_FOR_FOLD_FOREST", 10**6)
    whole = predict_holdout("trees", problem, split)
    assert not np.array_equal(holdout.outputs, whole.outputs)
    assert compute_score("rmse", holdout.outputs, holdout.targets) < 1.03 * compute_score(
        "rmse", whole.outputs, whole.targets
    )
    low, high, _ = holdout.intervals[:, REPORTED_LEVELS.index(0.9)].T
    assert 0.88 < np.mean((low <= holdout.targets) & (holdout.targets <= high)) < 0.93


def test_large_dataset_is_evaluated_on_one_fold():
    problem = build_problem(build_linear_data(20_000))
    (split,) = make_outer_splits(problem)
    holdout = predict_holdout("linear", problem, split)
    assert len(holdout.rows) == 4000
    assert compute_score("rmse", holdout.outputs, holdout.targets) < 1.05
