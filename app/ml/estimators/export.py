"""Conversion of fitted scikit-learn estimators to the plain arrays of `predictors`."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
from sklearn.base import is_classifier

from app.core.records import Float64Array, IndexArray
from app.ml.estimators.predictors import LinearPredictor, LinkFunction, TreeEnsemble


class _Tree(NamedTuple):
    is_leaf: IndexArray
    feature: IndexArray
    threshold: Float64Array
    left: IndexArray
    right: IndexArray
    values: Float64Array
    depth: int


def export_linear(regressor: Any) -> LinearPredictor:
    return LinearPredictor(
        weights=regressor.coef_[:, None], intercept=np.atleast_1d(regressor.intercept_), link="identity"
    )


def export_forest(estimators: Sequence[Any], class_count: int) -> TreeEnsemble:
    """Average fitted trees. They are regressors unless `class_count` exceeds 2, and may lack a class."""

    def get_leaf_values(estimator: Any) -> Float64Array:
        values: Float64Array = estimator.tree_.value[:, 0, :]
        if class_count in (1, 2):
            return np.hstack([1 - values, values][:class_count])
        return values @ np.eye(class_count)[estimator.classes_] if class_count else values

    trees = [
        _Tree(
            (tree := each.tree_).children_left < 0,
            tree.feature,
            tree.threshold,
            tree.children_left,
            tree.children_right,
            get_leaf_values(each) / len(estimators),
            tree.max_depth,
        )
        for each in estimators
    ]
    return _concatenate_trees(trees, np.zeros(max(class_count, 1)), "identity")


def average_forests(forests: Sequence[TreeEnsemble]) -> TreeEnsemble:
    starts = np.cumsum([0, *(len(forest.feature) for forest in forests)]).tolist()
    offset_forests = list(zip(forests, starts, strict=False))
    return TreeEnsemble(
        roots=np.concatenate([forest.roots + start for forest, start in offset_forests]),
        feature=np.concatenate([forest.feature for forest in forests]),
        threshold=np.concatenate([forest.threshold for forest in forests]),
        children=np.concatenate([forest.children + start for forest, start in offset_forests]),
        values=np.concatenate([forest.values for forest in forests]) / len(forests),
        depth=max(forest.depth for forest in forests),
        baseline=forests[0].baseline,
        link="identity",
    )


def export_boosting(boosting: Any) -> TreeEnsemble:
    """Export through private attributes, because scikit-learn has no public ones for the trees."""
    baseline = boosting._baseline_prediction.ravel()
    # Each iteration has one tree per logit. A binary model has one logit, for the second class.
    is_binary = is_classifier(boosting) and len(baseline) == 1
    columns = np.array([[0.0, 1.0]]) if is_binary else np.eye(len(baseline))
    trees = [
        _Tree(
            nodes["is_leaf"].astype(bool),
            nodes["feature_idx"],
            nodes["num_threshold"],
            nodes["left"],
            nodes["right"],
            nodes["value"][:, None] * column,
            int(nodes["depth"].max()),
        )
        for predictors in boosting._predictors
        for nodes, column in zip((each.nodes for each in predictors), columns, strict=True)
    ]
    return _concatenate_trees(trees, baseline @ columns, "softmax" if is_classifier(boosting) else "identity")


def _concatenate_trees(trees: Sequence[_Tree], baseline: Float64Array, link: LinkFunction) -> TreeEnsemble:
    sizes = [len(tree.is_leaf) for tree in trees]
    roots = np.cumsum([0, *sizes[:-1]])
    is_leaf, feature, threshold, left, right, values = (
        np.concatenate([tree[field] for tree in trees]) for field in range(6)
    )
    children = np.column_stack([left, right]) + roots.repeat(sizes)[:, None]
    children[is_leaf] = np.flatnonzero(is_leaf)[:, None]
    feature[is_leaf] = 0
    # The values of internal nodes are unused, and zeros compress well.
    values[~is_leaf] = 0
    return TreeEnsemble(
        roots=roots.astype(np.int32),
        feature=feature.astype(np.int32),
        threshold=threshold,
        children=children.astype(np.int32),
        values=values,
        depth=max(tree.depth for tree in trees),
        baseline=baseline,
        link=link,
    )
