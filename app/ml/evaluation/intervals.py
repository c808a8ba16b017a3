"""Conformal prediction intervals from the errors on held-out records."""

import numpy as np

from app.core.records import Float64Array, IndexArray, is_safe_divisor
from app.ml.serialization import Array, SerializableModel
from app.vectorize.stack import LEVEL_TOLERANCE

# Proportional intervals are used if, at this level, their median width is below this ratio to absolute ones.
SELECTION_LEVEL = 0.9
MAX_WIDTH_RATIO = 0.9
MAX_LOG_RATIO = 100.0


class Conformal(SerializableModel):
    """Sorted `errors`, and the `levels` at which each is the half-width of the interval.

    Groups are exchangeable, but records within a group are not. Each of G groups therefore has the mass 1 /
    (G + 1), divided among its records, and the remaining mass is at infinity. With one record per group this
    is the usual conformal quantile.
    """

    errors: Array
    levels: Array
    # Whether errors are logarithms of ratios instead of differences.
    proportional: bool
    # The minimum denominator of a ratio, because a prediction can be zero.
    floor: float = 0.0
    low: float
    high: float

    @property
    def widest_level(self) -> float:
        return round(float(self.levels[-1]), 10)

    def compute_intervals(
        self, values: Float64Array, level: float
    ) -> tuple[Float64Array, Float64Array, float]:
        """Return the low ends, the high ends, and `level` capped at `widest_level`."""
        level = min(level, self.widest_level)
        error = self.errors[self.levels[:-1].searchsorted(level - LEVEL_TOLERANCE)]
        if self.proportional:
            ratio = np.exp(min(error, MAX_LOG_RATIO))
            centers = np.maximum(values, self.floor)
            low, high = np.minimum(centers / ratio, values), centers * ratio
        else:
            low, high = values - error, values + error
        return np.maximum(low, self.low), np.minimum(high, self.high), level


def fit_conformal(
    predicted: Float64Array, targets: Float64Array, groups: IndexArray, bounds: tuple[float, float]
) -> Conformal:
    _, group_indices, sizes = np.unique(groups, return_inverse=True, return_counts=True)
    floor = float(targets.min())
    masses = 1 / (sizes[group_indices] * (len(sizes) + 1))

    def build_conformal(errors: Float64Array, proportional: bool) -> Conformal:
        order = errors.argsort(kind="stable")
        levels = masses[order].cumsum()
        return Conformal(
            errors=errors[order],
            levels=levels,
            proportional=proportional,
            floor=floor,
            low=bounds[0],
            high=bounds[1],
        )

    def compute_median_width(conformal: Conformal) -> float:
        low, high, _ = conformal.compute_intervals(predicted, SELECTION_LEVEL)
        return float(np.median(high - low))

    absolute = build_conformal(np.abs(predicted - targets), False)
    if not is_safe_divisor(targets):
        return absolute
    proportional = build_conformal(np.abs(np.log(np.maximum(predicted, floor) / targets)), True)
    return (
        proportional
        if compute_median_width(proportional) < MAX_WIDTH_RATIO * compute_median_width(absolute)
        else absolute
    )
