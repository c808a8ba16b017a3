import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy.special import expit
from sklearn.kernel_ridge import KernelRidge
from sklearn.linear_model import LogisticRegression

from app.ml.estimators.fitting import TrainingSet, fit_estimator, fit_extra_trees, fit_lasso_path
from app.ml.estimators.sparse_logistic import fit_logistic_paths


def build_training_set(features, targets, classes):
    return TrainingSet(features - features.mean(axis=0), targets, np.arange(len(targets)), classes, seed=0)


def generate_noisy_classes(classes, rows=300, width=6):
    rng = np.random.default_rng(classes)
    features = rng.normal(size=(rows, width))
    return build_training_set(
        features, (features[:, :classes] + rng.gumbel(size=(rows, classes))).argmax(1), classes
    )


@pytest.mark.parametrize(("rows", "width", "rank"), [(400, 8, 8), (400, 60, 3), (40, 300, 300)])
def test_l1_solution_satisfies_optimality_conditions(rows, width, rank):
    rng = np.random.default_rng(0)
    features = rng.normal(size=(rows, rank)) @ rng.normal(size=(rank, width)) / rank**0.5
    features[:, 1], features[:, 2] = features[:, 0], 0
    positive = 1.0 * (rng.random(rows) < expit(2 * features[:, 0]))
    penalties = [10, 3, 1, 0.3]
    for penalty, fit in zip(
        penalties, fit_logistic_paths(features, positive[:, None], penalties), strict=True
    ):
        intercept, weights = fit[0, 0], fit[1:, 0]
        residuals = positive - expit(features @ weights + intercept)
        gradients = residuals @ features
        assert abs(residuals.sum()) < 0.02
        assert np.abs(gradients).max() < penalty + 0.03
        assert_allclose(gradients[weights != 0], penalty * np.sign(weights[weights != 0]), atol=0.03)


@pytest.mark.parametrize("classes", [2, 3])
def test_ridge_logistic_regression_matches_scikit_learn(classes):
    examples = generate_noisy_classes(classes)
    actual = fit_estimator("ridge", {"penalty": 1 / 6}, examples)
    expected = LogisticRegression(tol=1e-8).fit(examples.features, examples.targets)
    assert_allclose(actual.predict(examples.features), expected.predict_proba(examples.features), atol=0.01)


def test_kernel_with_all_rows_as_landmarks_matches_kernel_ridge():
    half = np.random.default_rng(0).normal(size=(40, 3))
    # Repeated rows make the landmarks singular; mirrored ones leave no intercept.
    features = np.vstack([half, half, -half, -half])
    examples = build_training_set(features, np.sin(features.sum(axis=1)), 0)
    actual = fit_estimator("kernel", {"penalty": 0.1, "sharpness": 2, "landmarks": 160}, examples)
    expected = KernelRidge(alpha=0.1, kernel="rbf", gamma=actual.gamma).fit(features, examples.targets)
    assert_allclose(actual.predict(half + 0.3)[:, 0], expected.predict(half + 0.3), atol=1e-5)


@pytest.mark.parametrize("classes", [2, 3])
def test_class_absent_from_fold_gets_zero_probability(classes):
    examples = generate_noisy_classes(classes)
    part = examples.select_rows(np.flatnonzero(examples.targets != 0))
    for predictor in (fit_extra_trees(part, 4, 1, 0.5), *fit_lasso_path(part, [1, 0.1, 0.01])):
        outputs = predictor.predict(examples.features)
        assert outputs[:, 0].max() < 1e-6
        assert_allclose(outputs.sum(axis=1), 1)


def test_trees_fitted_on_one_class_return_probability_one():
    examples = build_training_set(np.arange(10.0)[:, None], np.zeros(10, int), 1)
    assert_allclose(fit_extra_trees(examples, 4, 1, 0.5).predict(examples.features), np.ones((10, 1)))
