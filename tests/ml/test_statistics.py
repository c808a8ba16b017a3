import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from mapie.regression import SplitConformalRegressor
from mlxtend.evaluate import combined_ftest_5x2cv
from numpy.testing import assert_allclose
from sklearn import metrics
from sklearn.linear_model import LinearRegression, Ridge

from app.ml.estimators.calibration import fit_platt_scaling
from app.ml.estimators.predictors import apply_softmax
from app.ml.evaluation.intervals import fit_conformal
from app.ml.evaluation.metrics import compute_baseline_outputs, compute_scores
from app.ml.evaluation.significance import run_combined_f_test
from app.ml.features.table import RecordTable
from app.ml.selection.problem import LearningProblem
from app.ml.settings import FeatureSettings

UNBOUNDED = (-np.inf, np.inf)


def sample_classes(rng, probabilities):
    return (rng.random((len(probabilities), 1)) > probabilities.cumsum(axis=1)).sum(axis=1)


@pytest.mark.parametrize("seed", range(3))
def test_f_test_matches_mlxtend(seed):
    rng = np.random.default_rng(seed)
    features = rng.normal(size=(60, 3))
    scores = []

    def record_score(estimator, features, targets):
        scores.append(estimator.score(features, targets))
        return scores[-1]

    targets = features[:, 0] + rng.normal(size=60)
    _, expected = combined_ftest_5x2cv(Ridge(1), Ridge(30), features, targets, record_score, seed)
    first, second = np.reshape(scores, (5, 2, 2)).transpose(2, 0, 1)
    assert run_combined_f_test(first, second) == pytest.approx(expected)
    assert run_combined_f_test(first, first) == 1


@pytest.mark.parametrize("classes", [2, 4])
def test_classification_scores_equal_scikit_learn(classes):
    rng = np.random.default_rng(0)
    outputs = apply_softmax(rng.normal(size=(300, classes)).round(1))
    targets = sample_classes(rng, outputs)
    scores = compute_scores(outputs, targets)
    given_outputs = outputs[:, 1] if classes == 2 else outputs
    assert scores.accuracy == pytest.approx(metrics.accuracy_score(targets, outputs.argmax(axis=1)))
    assert scores.auc == pytest.approx(
        metrics.roc_auc_score(targets, given_outputs, multi_class="ovr"), abs=1e-3
    )
    assert scores.log_loss == pytest.approx(metrics.log_loss(targets, outputs))
    assert scores.brier == pytest.approx(metrics.brier_score_loss(targets, outputs, scale_by_half=True))


def test_regression_scores_equal_scikit_learn():
    predicted, targets = np.random.default_rng(0).uniform(1, 9, (2, 50))
    scores = compute_scores(predicted[:, None], targets)
    assert scores.mae == pytest.approx(metrics.mean_absolute_error(targets, predicted))
    assert scores.rmse == pytest.approx(metrics.root_mean_squared_error(targets, predicted))
    assert scores.mape == pytest.approx(metrics.mean_absolute_percentage_error(targets, predicted))
    assert scores.bias == pytest.approx(predicted.mean() - targets.mean())
    assert compute_scores(predicted[:, None], targets - targets.min()).mape is None


@pytest.mark.parametrize("metric", ["mae", "rmse", "mape"])
def test_baseline_is_optimal_constant(metric):
    targets = np.random.default_rng(0).lognormal(size=41)

    def compute_error(constant):
        return getattr(compute_scores(np.full((41, 1), constant), targets), metric)

    assert (
        compute_error(compute_baseline_outputs(metric, 0, targets)[0])
        <= min(map(compute_error, targets)) + 1e-12
    )


@pytest.mark.parametrize("classes", [2, 3])
def test_calibration_corrects_overconfidence(classes):
    rng = np.random.default_rng(0)
    scores = rng.normal(size=(6000, classes)) + np.arange(classes) / 2
    targets = sample_classes(rng, apply_softmax(scores))
    overconfident = apply_softmax(2 * scores)
    calibration = fit_platt_scaling(overconfident[:3000], targets[:3000], np.arange(3000))
    assert compute_scores(overconfident, targets).calibration_error > 0.08
    assert np.abs(calibration.transform(overconfident[3000:]) - apply_softmax(scores[3000:])).mean() < 0.02


def test_calibration_never_inverts_probabilities():
    targets = np.arange(200) % 4 // 3
    inverted = np.array([[0.2, 0.8], [0.8, 0.2]])[targets]
    calibrated = fit_platt_scaling(inverted, targets, np.arange(200)).transform(inverted)
    assert_allclose(calibrated[:, 1], 0.25, atol=0.01)


@pytest.mark.parametrize("level", [0.5, 0.9, 0.95])
def test_intervals_equal_mapie(level):
    rng = np.random.default_rng(0)
    features = rng.normal(size=(220, 1))
    targets = features[:, 0] + rng.normal(size=220)
    line = LinearRegression().fit(features[:100], targets[:100])
    peer = SplitConformalRegressor(line, confidence_level=level).conformalize(features[100:], targets[100:])
    expected = peer.predict_interval(features[:5])[1][:, :, 0]
    conformal = fit_conformal(line.predict(features[100:]), targets[100:], np.arange(120), UNBOUNDED)
    low, high, _ = conformal.compute_intervals(line.predict(features[:5]), level)
    # MAPIE rounds its rank up once more, to the next error.
    ranks = [
        np.abs(conformal.errors - width / 2).argmin() for width in ((high - low)[0], np.diff(expected)[0])
    ]
    assert ranks[0] == np.ceil(121 * level) - 1
    assert 0 <= ranks[1] - ranks[0] <= 1


def test_intervals_cover_new_group_with_correlated_errors():
    rng = np.random.default_rng(0)
    groups = np.arange(9).repeat(20)
    covered = []
    for _ in range(1000):
        errors = rng.normal(size=9)[groups] + rng.normal(0, 0.05, 180)
        low, high, _ = fit_conformal(np.zeros(180), errors, groups, UNBOUNDED).compute_intervals(
            np.zeros(1), 0.8
        )
        covered.append(low[0] <= rng.normal() <= high[0])
    assert 0.78 <= np.mean(covered) <= 0.86


def test_intervals_are_proportional_for_multiplicative_errors():
    rng = np.random.default_rng(0)
    predicted = rng.lognormal(5, 2, 2000)
    targets = predicted * rng.lognormal(0, 0.1, 2000)
    conformal = fit_conformal(predicted[:1000], targets[:1000], np.arange(1000), (0, np.inf))
    low, high, _ = conformal.compute_intervals(predicted[1000:], 0.9)
    covered = (low <= targets[1000:]) & (targets[1000:] <= high)
    assert 0.85 < covered[predicted[1000:] > 1000].mean() < 0.95
    assert conformal.compute_intervals(np.zeros(1), 0.9)[1] > 0


@given(st.lists(st.tuples(st.integers(0, 12), st.integers(0, 2)), min_size=2, max_size=60), st.integers(2, 5))
def test_folds_share_no_group_and_test_each_record_once(rows, folds):
    groups, targets = np.array([*rows, (13, 0)]).T
    problem = LearningProblem(RecordTable([]), targets, groups, 3, "log_loss", FeatureSettings())
    splits = problem.make_splits(problem.rows, folds)
    assert sorted(np.concatenate([split.test for split in splits])) == list(problem.rows)
    for train, test in splits:
        assert len(test) and len(train) + len(test) == len(groups)
        assert not set(groups[train]) & set(groups[test])


def test_folds_stratify_rare_class():
    targets = np.r_[np.zeros(95, int), np.ones(5, int)]
    problem = LearningProblem(RecordTable([]), targets, np.arange(100), 2, "log_loss", FeatureSettings())
    assert [targets[split.test].sum() for split in problem.make_splits(problem.rows, 5)] == [1] * 5
