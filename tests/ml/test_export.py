import numpy as np
import pytest
from numpy.testing import assert_allclose
from sklearn.ensemble import (
    ExtraTreesClassifier,
    ExtraTreesRegressor,
    HistGradientBoostingClassifier,
    HistGradientBoostingRegressor,
)
from sklearn.linear_model import Lasso

from app.ml.estimators.export import average_forests, export_boosting, export_forest, export_linear
from app.ml.estimators.predictors import round_to_float32

rng = np.random.default_rng(0)
# Rounded, so that new records tie with training records.
TRAIN, NEW = (round_to_float32(rng.normal(size=(count, 5)).round(1)) for count in (200, 7000))
VALUES = TRAIN[:, 0] * TRAIN[:, 1] + TRAIN[:, 2]
TARGETS = {0: VALUES, 2: np.digitize(VALUES, [0]), 3: np.digitize(VALUES, [-0.5, 0.5])}
each_task = pytest.mark.parametrize("classes", TARGETS)


def assert_same_outputs(exported, estimator):
    classifies = hasattr(estimator, "classes_")
    expected = estimator.predict_proba(NEW) if classifies else estimator.predict(NEW)[:, None]
    assert_allclose(exported.predict(NEW), expected, atol=1e-9)
    assert_allclose(exported.predict(NEW[:1]), expected[:1], atol=1e-9)


def test_exported_linear_model_matches_scikit_learn():
    estimator = Lasso(0.05).fit(TRAIN, VALUES)
    assert_same_outputs(export_linear(estimator), estimator)


@each_task
@pytest.mark.parametrize("max_leaves", [None, 30])
def test_exported_forest_matches_scikit_learn(classes, max_leaves):
    forest = (ExtraTreesClassifier if classes > 2 else ExtraTreesRegressor)(
        14, max_leaf_nodes=max_leaves, random_state=0
    ).fit(TRAIN, TARGETS[classes])
    expected = forest.predict_proba(NEW) if classes > 2 else forest.predict(NEW)[:, None]
    if classes == 2:
        expected = np.hstack([1 - expected, expected])
    for tree in forest.estimators_:
        tree.classes_ = np.arange(classes)
    halves = [export_forest(trees, classes) for trees in (forest.estimators_[:7], forest.estimators_[7:])]
    assert_allclose(average_forests(halves).predict(NEW), expected, atol=1e-9)
    assert_allclose(average_forests(halves).predict(NEW[:1]), expected[:1], atol=1e-9)


@each_task
def test_exported_boosting_matches_scikit_learn(classes):
    boosting = (HistGradientBoostingClassifier if classes else HistGradientBoostingRegressor)(max_iter=15)
    assert_same_outputs(export_boosting(boosting.fit(TRAIN, TARGETS[classes])), boosting)
