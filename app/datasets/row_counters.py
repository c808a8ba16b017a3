"""Detects columns that count the rows, in uploads and in stored datasets."""

from collections.abc import Sequence

import numpy as np

from app.core.records import Float64Array

ROW_COUNTER_REASON = "counts the rows, so it is not a feature"
ROW_COUNTER_NOTE = f"Column {{}} {ROW_COUNTER_REASON}."
_MIN_COUNTER_ROWS = 5


def is_row_counter(values: Float64Array) -> bool:
    """Return whether `values` are integers with a constant step, or too densely unique to be measurements.

    Measurements that fill their range collide, as in the birthday problem. A counter does not, whatever its
    order, offset or gaps. NaN is ignored.
    """
    if len(values) and values[0] % 1 > 0:
        return False
    values = values[~np.isnan(values)]
    if len(values) < _MIN_COUNTER_ROWS or not ((values == np.rint(values)) & (np.abs(values) < 2**53)).all():
        return False
    gaps = np.diff(np.unique(values)).astype(np.int64)
    if len(gaps) < len(values) / 2:
        return False
    steps = np.diff(values)
    if (steps == steps[0]).all():
        return True
    gaps //= np.gcd.reduce(gaps)
    # Clipping keeps a jump between blocks, as in 1..50 and 1001..1050, from making the range look sparse.
    range_size = 1 + np.minimum(gaps, 10 * np.median(gaps)).sum()
    log_no_collision = np.log1p(-np.arange(len(gaps) + 1) / range_size).sum()
    significance = 1e-2 if (steps > 0).all() or (steps < 0).all() else 1e-4
    # Measurements have about `-log_no_collision` duplicates. A counter may have a tenth of that.
    duplicate_count = len(steps) - len(gaps)
    return bool(log_no_collision + 10 * duplicate_count < np.log(significance))


def drop_row_counters(names: Sequence[str], features: Float64Array) -> tuple[list[str], Float64Array]:
    """Return `names` and `features`, of shape (records, names), without the columns that count the rows."""
    kept = [index for index, column in enumerate(features.T) if not is_row_counter(column)]
    return [names[index] for index in kept], features.take(kept, axis=1)
