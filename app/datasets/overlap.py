"""Excludes a model's training records from its evaluation on another dataset."""

import hashlib
from collections import Counter
from collections.abc import Hashable, Sequence
from dataclasses import replace
from itertools import compress

import numpy as np

from app.core.records import BOOLEAN_LABELS, FeatureColumn, IndexArray, LabeledRecords, Labels, Record
from app.datasets.contents import DatasetContents
from app.ml.features.featurizer import estimate_collision_probability

# Correlated columns collide more often than independent ones; this factor bounds the excess.
MAX_CORRELATION_FACTOR = 10


def exclude_training_records(
    data: LabeledRecords, contents: DatasetContents, training: DatasetContents
) -> tuple[LabeledRecords, list[str]]:
    """Return `data`, built from `contents`, without the groups that occur in `training`, and any warnings."""
    is_match = _find_training_matches(contents, training)
    groups = [name or row for row, name in enumerate(data.labels.groups or [""] * len(is_match))]
    seen_groups = set(compress(groups, is_match))
    rows = [row for row, group in enumerate(groups) if group not in seen_groups]
    if not seen_groups:
        return data, []
    if not rows:
        return data, [
            "The model learned from these records, so these figures are optimistic. "
            "Those of its own validation hold."
        ]
    unseen = replace(
        data,
        records=[data.records[row] for row in rows],
        labels=_select_labels(data.labels, rows),
        file_hashes=data.file_hashes and [data.file_hashes[row] for row in rows],
    )
    return unseen, [
        f"{len(groups) - len(rows):,} of the {len(groups):,} records are left out: "
        "the model learned from them, or from others of their group."
    ]


def _find_training_matches(contents: DatasetContents, training: DatasetContents) -> list[bool]:
    """Return, for each record of `contents`, whether it equals or shares a file with one of `training`."""
    if contents.files:
        hashes = {digest for files in training.files for digest in files.values()}
        return [not hashes.isdisjoint(files.values()) for files in contents.files]
    fingerprints, training_fingerprints = (
        _compute_fingerprints(contents, training),
        _compute_fingerprints(training, contents),
    )
    counts = Counter(training_fingerprints)
    is_equal = [fingerprint in counts for fingerprint in fingerprints]
    rate = _estimate_chance_rate(training, counts)
    # Binomial variance, plus that of `rate`, which is estimated from pairs of training records.
    variance = (
        len(fingerprints) * rate * (1 - rate) * (1 + 2 * len(fingerprints) / len(training_fingerprints))
    )
    if sum(is_equal) > len(fingerprints) * rate + 3 * variance**0.5:
        return is_equal
    # Chance explains this many equal records, as with scored traits, so the ids must be equal too.
    training_keys = set(zip(training.labels.ids, training_fingerprints, strict=True))
    return [key in training_keys for key in zip(contents.labels.ids, fingerprints, strict=True)]


def _estimate_chance_rate(training: DatasetContents, counts: Counter[Hashable]) -> float:
    """Return the probability that an independent record equals a record of `training`.

    The fraction of repeated training records estimates it, but copies inflate that fraction, so it is
    capped by what the value frequencies of the columns allow.
    """
    repeated_count = sum(count for count in counts.values() if count > 1)
    if not repeated_count or not (columns := _get_input_columns(training)):
        return 0.0
    codes = [
        np.unique(np.asarray(cells), return_inverse=True)[1]
        for cells in (*columns.values(), training.labels.targets)
    ]
    matrix = np.column_stack(codes).astype(float)
    cap = MAX_CORRELATION_FACTOR * len(counts) * estimate_collision_probability(matrix)
    return min(repeated_count / len(matrix), cap)


def _compute_fingerprints(contents: DatasetContents, other: DatasetContents) -> list[Hashable]:
    """Return one key per record that ignores spelling, column order and the columns that `other` lacks."""
    columns = _get_input_columns(contents)
    shared = [
        (
            cells + 0.0 if isinstance(cells, np.ndarray) else np.strings.lower(np.asarray(cells, np.str_))
        ).tolist()
        for cells in (columns[name] for name in sorted(columns.keys() & _get_input_columns(other).keys()))
    ]
    order = np.argsort([name.casefold() for name in next(iter(contents.sample_columns.values()), ())])
    labels = contents.labels
    # As keys, True and 1.0 are the same.
    targets: list[Hashable] = (
        [BOOLEAN_LABELS.get(target.casefold(), target) for target in labels.targets]
        if labels.numeric_targets is None
        else labels.numeric_targets.tolist()
    )
    rows = zip(contents.records, *shared, strict=True)
    return list(zip(targets, (_hash_record(record, cells, order) for record, *cells in rows), strict=True))


def _get_input_columns(contents: DatasetContents) -> dict[str, FeatureColumn]:
    """Return the numeric columns of a table, or its text columns if it has none, by lowercase name."""
    if contents.features is None:
        return {}
    columns = dict(zip(contents.feature_names, contents.features.T, strict=True)) or contents.labels.columns
    return {name.casefold(): cells for name, cells in columns.items()}


def _hash_record(record: Record, cells: Sequence[object], component_order: IndexArray) -> bytes:
    digest = hashlib.sha256(repr(cells).encode())
    for _, sample in sorted(record.samples.items()):
        values = sample.values[:, component_order] if sample.values.ndim > 1 else sample.values[:, None]
        digest.update(np.sort(values + 0.0, axis=0).tobytes())
        if sample.weights is not None:
            digest.update(sample.weights[np.lexsort((sample.weights, values[:, 0]))].tobytes())
    return digest.digest()


def _select_labels(labels: Labels, rows: list[int]) -> Labels:
    def select_rows[Cell](column: Sequence[Cell]) -> list[Cell]:
        return [column[row] for row in rows]

    return replace(
        labels,
        columns={
            name: cells[rows] if isinstance(cells, np.ndarray) else select_rows(cells)
            for name, cells in labels.columns.items()
        },
        ids=select_rows(labels.ids),
        targets=select_rows(labels.targets),
        groups=labels.groups and select_rows(labels.groups),
        slices={name: select_rows(column) for name, column in labels.slices.items()},
        numeric_targets=None if labels.numeric_targets is None else labels.numeric_targets[rows],
    )
