"""Merges groups that contain identical records or share a file, so that no split separates them."""

from collections.abc import Hashable, Iterable

import numpy as np
from scipy.cluster.hierarchy import DisjointSet

from app.core.records import Float64Array, IndexArray, LabeledRecords
from app.ml.estimators.predictors import round_to_float32
from app.ml.features.featurizer import estimate_collision_probability
from app.ml.features.table import RecordTable
from app.ml.settings import FeatureSettings

MIN_GROUPS = 5
MIN_GROUPS_PER_CLASS = 2
# Fractions of the record count: the largest merged group that is accepted, and the cap used otherwise.
MAX_GROUP_FRACTION = 0.5
CAPPED_GROUP_FRACTION = 0.1
# Limits of a categorical table, whose equal rows are independent observations rather than copies.
MAX_CATEGORICAL_ROWS = 24
MAX_CATEGORICAL_LEVELS = 10
MAX_COLLISION_RATIO = 2.0

Link = tuple[int, int]


def find_links(data: LabeledRecords, table: RecordTable, settings: FeatureSettings) -> list[Link]:
    """Return pairs of row indices that belong in one fold, in descending order of priority."""
    files = [(row, digest) for row, hashes in enumerate(data.file_hashes) for digest in hashes.values()]
    if column := data.rules.identity_column:
        identities = enumerate(hashes[column] for hashes in data.file_hashes)
        return _link_equal_keys(identities) + _link_equal_keys(files)
    if table.sample_names:
        # Rounding makes the column means of vector-valued samples independent of the order of summation.
        summaries = [table.summarize_sample(name) for name in table.sample_names]
        inputs = np.hstack(
            [round_to_float32(each.clip(-1e38, 1e38)) for each in summaries]
            if table.sample_columns
            else summaries
        )
    else:
        inputs = table.feature_matrix.compress(
            [settings.includes_feature(spec.name) for spec in table.schema], 1
        )
    inputs = np.nan_to_num(inputs, nan=np.inf)
    # Adding 0.0 normalizes -0.0.
    copies = _link_equal_keys(enumerate(row.tobytes() for row in inputs + 0.0))
    is_categorical = len(inputs) - len(copies) <= MAX_CATEGORICAL_ROWS and _is_categorical(inputs)
    return ([] if is_categorical else copies) + _link_equal_keys(files)


def _link_equal_keys(keyed_rows: Iterable[tuple[int, Hashable]]) -> list[Link]:
    first_rows: dict[Hashable, int] = {}
    return [(first, row) for row, key in keyed_rows if (first := first_rows.setdefault(key, row)) != row]


def _is_categorical(inputs: Float64Array) -> bool:
    """Return whether every column has few levels, and rows repeat about as often as chance predicts."""
    if not inputs.size or max(len(np.unique(column)) for column in inputs.T) > MAX_CATEGORICAL_LEVELS:
        return False
    row_indices = np.unique(inputs, axis=0, return_inverse=True)[1].astype(np.float64)
    observed = estimate_collision_probability(row_indices.reshape(-1, 1))
    return observed <= MAX_COLLISION_RATIO * estimate_collision_probability(inputs)


def merge_groups(groups: IndexArray, links: list[Link], classes: IndexArray | None) -> tuple[IndexArray, int]:
    """Return the merged group indices, and the number of rows that are linked to a row of another group.

    That number is 0 unless the transitive closure of `links` cannot be cross-validated, in which case
    the size of merged groups is capped. `classes` holds each row's class index, or None for regression.
    """
    if not links:
        return groups, 0
    linked_rows = np.array(links)
    size_limit = max(MAX_GROUP_FRACTION * len(groups), int(np.bincount(groups).max()))
    for max_size in (len(groups), CAPPED_GROUP_FRACTION * len(groups), 0):
        merged = _merge_linked_groups(groups, groups[linked_rows], max_size)
        sizes = np.bincount(merged)
        has_two_classes = (
            classes is None or (count_groups_per_class(classes, merged) >= MIN_GROUPS_PER_CLASS).sum() > 1
        )
        if len(sizes) >= MIN_GROUPS and sizes.max() <= size_limit and has_two_classes:
            break
    return merged, len(np.unique(linked_rows[np.ptp(merged[linked_rows], axis=1) > 0]))


def count_groups_per_class(classes: IndexArray, groups: IndexArray) -> IndexArray:
    return np.bincount(np.unique(classes * len(groups) + groups) // len(groups))


def _merge_linked_groups(groups: IndexArray, linked_groups: IndexArray, max_size: float) -> IndexArray:
    sizes = np.bincount(groups).tolist()
    components = DisjointSet(np.unique(linked_groups).tolist())
    for first, second in linked_groups.tolist():
        size = sizes[components[first]] + sizes[components[second]]
        if size <= max_size and components.merge(first, second):
            sizes[components[first]] = size
    roots = np.arange(len(sizes))
    roots[list(components)] = [components[group] for group in components]
    return np.unique(roots[groups], return_inverse=True)[1]
