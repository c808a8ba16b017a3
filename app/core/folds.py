"""Stratified assignment of groups to cross-validation folds."""

import numpy as np

from app.core.records import IndexArray


def assign_folds(
    groups: IndexArray, classes: IndexArray | None, fold_count: int, rng: np.random.Generator
) -> IndexArray:
    """Return each row's fold. Groups are shuffled, sorted by their rarest class, and assigned round-robin.

    scikit-learn's `StratifiedGroupKFold` is unsuitable: it rejects data in which every class has fewer rows
    than `fold_count`, and it loops over the groups in Python.
    """
    _, groups = np.unique(groups, return_inverse=True)
    order = rng.permutation(groups.max() + 1)
    if classes is not None:
        frequency_ranks = np.bincount(classes).argsort(kind="stable").argsort()
        rarest_ranks = np.full(len(order), len(frequency_ranks))
        np.minimum.at(rarest_ranks, groups, frequency_ranks[classes])
        order = order[rarest_ranks[order].argsort(kind="stable")]
    return np.asarray((order.argsort() % fold_count)[groups])
