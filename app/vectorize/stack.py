"""Statistics of many samples, batched so that one array operation handles all samples of equal length."""

from collections import defaultdict
from collections.abc import Callable, Sequence
from functools import cached_property
from itertools import batched

import numpy as np
from numpy.typing import ArrayLike

from app.core.records import Float64Array, IndexArray, Sample

STATS = (
    *("mean", "std", "variance", "min", "max", "sum", "kurtosis", "skewness"),
    *("q10", "q25", "q50", "q75", "q90"),
)
MEAN, STD, VARIANCE = range(3)
STAT_LEVELS = (0.1, 0.25, 0.5, 0.75, 0.9)

# Keeps the temporary arrays within the CPU cache.
VALUES_PER_BLOCK = 1 << 17
# A standard deviation below this fraction of the mean is rounding error.
ZERO_SPREAD_TOLERANCE = 1e-14
# Lets the weights 0.7 and 0.2 reach the level 0.9, although their floating-point sum is below it.
LEVEL_TOLERANCE = 1e-12
# A weight below this fraction of the largest counts as zero, because it could overflow the kurtosis.
MIN_RELATIVE_WEIGHT = 1e-60


class SampleBlock:
    """Samples of one length, all weighted or all unweighted. Each row of `values` is a sorted sample."""

    def __init__(self, values: ArrayLike, weights: ArrayLike | None) -> None:
        self.values: Float64Array = np.array(values, dtype=np.float64, order="C")
        # Normalized to a sum of 1 in each row.
        self.weights: Float64Array | None = None
        self.length = self.values.shape[1]
        self.totals: Float64Array = np.full(len(self.values), float(self.length))
        self._row_offsets = np.arange(0, self.values.size, self.length)[:, None]
        if weights is None:
            self.values.sort()
            return
        order = self.values.argsort() + self._row_offsets
        self.values = self.values.take(order)
        weights = np.asarray(weights, dtype=np.float64).take(order)
        self.totals = weights.sum(axis=1)
        self.weights = weights / self.totals[:, None]

    def _average_rows(self, values: Float64Array) -> Float64Array:
        return np.asarray(values.mean(axis=1) if self.weights is None else np.vecdot(values, self.weights))

    def compute_stats(self) -> Float64Array:
        """Return an array of shape (samples, 13), with columns in the order of `STATS`."""
        minimum, maximum = self.values[:, 0], self.values[:, -1]
        # Subtracting the minimum first makes the variance of a constant sample exactly zero.
        centered = self.values - minimum[:, None]
        offset = self._average_rows(centered)
        centered -= offset[:, None]
        mean, variance = minimum + offset, self._average_rows(centered * centered)
        std = np.sqrt(variance)
        is_constant = std <= ZERO_SPREAD_TOLERANCE * np.abs(mean)
        centered /= np.where(is_constant, np.inf, std)[:, None]
        squares = centered * centered
        skewness = self._average_rows(squares * centered)
        kurtosis = np.where(is_constant, 0, self._average_rows(squares * squares) - 3)
        moments = [mean, std, variance, minimum, maximum, mean * self.totals, kurtosis, skewness]
        return np.column_stack([*moments, self.compute_quantiles(STAT_LEVELS)])

    def compute_quantiles(self, levels: ArrayLike) -> Float64Array:
        """Interpolate linearly or, with weights, invert the distribution function."""
        if self.weights is not None:
            return self.values.take(self._search_levels(self.weights.cumsum(axis=1), levels))
        indices, fractions = self._split_positions(np.multiply(levels, self.length - 1))
        lower, upper = self.values[:, indices], self.values[:, np.minimum(indices + 1, self.length - 1)]
        return lower + fractions * (upper - lower)

    def compute_slice_means(self, slice_count: int) -> Float64Array:
        """Return the mean of the empirical quantile function on `slice_count` equal intervals of [0, 1]."""
        minimum, levels = self.values[:, :1], np.arange(slice_count + 1) / slice_count
        shifted = self.values - minimum
        if self.weights is None:
            indices, fractions = self._split_positions(levels * self.length)
            areas = (shifted.cumsum(axis=1)[:, indices] + (fractions - 1) * shifted[:, indices]) / self.length
        else:
            cumulative = self.weights.cumsum(axis=1)
            indices = self._search_levels(cumulative, levels)
            areas = (shifted * self.weights).cumsum(axis=1).take(indices)
            areas -= (cumulative.take(indices) - levels) * shifted.take(indices)
        return np.asarray(minimum + np.diff(areas) * slice_count)

    def compute_histograms(self, edges: Float64Array) -> Float64Array:
        """Return the fraction of each sample in each bin `low <= x < high`. The outer bins are unbounded."""
        shape = row_count, bin_count = len(self.values), len(edges) + 1
        cells = edges.searchsorted(self.values, side="right") + bin_count * np.arange(row_count)[:, None]
        weights = None if self.weights is None else self.weights.ravel()
        sums = np.bincount(cells.ravel(), weights, row_count * bin_count).reshape(shape)
        return sums / (self.length if self.weights is None else 1)

    def _split_positions(self, positions: Float64Array) -> tuple[IndexArray, Float64Array]:
        indices = np.minimum(positions.astype(np.intp), self.length - 1)
        return indices, positions - indices

    def _search_levels(self, cumulative: Float64Array, levels: ArrayLike) -> IndexArray:
        """Return the flat index of the first value in each row whose cumulative weight reaches each level."""
        thresholds = np.asarray(levels, np.float64) - LEVEL_TOLERANCE
        return np.array([row[:-1].searchsorted(thresholds) for row in cumulative]) + self._row_offsets


class SampleStack:
    """One sample per record. An absent sample (None) gives a row of NaN in every result."""

    def __init__(self, samples: Sequence[Sample | None]) -> None:
        self.samples = samples
        # For each vector method: the latest settings and state, and their features.
        self.feature_cache: dict[type, tuple[object, Float64Array]] = {}
        self._stats: Float64Array | None = None
        self._slice_means: dict[int, Float64Array] = {}

    @cached_property
    def _blocks(self) -> list[tuple[IndexArray, SampleBlock]]:
        present = {row: drop_zero_weights(sample) for row, sample in enumerate(self.samples) if sample}
        rows_by_shape: dict[tuple[int, bool], list[int]] = defaultdict(list)
        for row, sample in present.items():
            rows_by_shape[len(sample.values), sample.weights is not None].append(row)
        blocks = []
        for (length, is_weighted), rows in rows_by_shape.items():
            for batch in batched(rows, max(1, VALUES_PER_BLOCK // length), strict=False):
                weights = np.array([present[row].weights for row in batch]) if is_weighted else None
                blocks.append((np.array(batch), SampleBlock([present[row].values for row in batch], weights)))
        return blocks

    def map_blocks(self, function: Callable[[SampleBlock], Float64Array], column_count: int) -> Float64Array:
        result = np.full((len(self.samples), column_count), np.nan)
        for rows, block in self._blocks:
            result[rows] = function(block)
        return result

    def compute_stats(self) -> Float64Array:
        if self._stats is None:
            self._stats = self.map_blocks(SampleBlock.compute_stats, len(STATS))
        return self._stats

    def compute_slice_means(self, count: int) -> Float64Array:
        if count not in self._slice_means:
            self._slice_means[count] = self.map_blocks(lambda block: block.compute_slice_means(count), count)
        return self._slice_means[count]

    def compute_quantiles(self, levels: Sequence[float]) -> Float64Array:
        return self.map_blocks(lambda block: block.compute_quantiles(levels), len(levels))

    def compute_totals(self) -> Float64Array:
        """Return each sample's value count or sum of weights, with shape (samples, 1)."""
        return self.map_blocks(lambda block: block.totals[:, None], 1)


def drop_zero_weights(sample: Sample) -> Sample:
    """Remove the values of weight zero, which must not count as the minimum or maximum."""
    if sample.weights is None:
        return sample
    mask = sample.weights > MIN_RELATIVE_WEIGHT * sample.weights.max()
    return sample if mask.all() else Sample(sample.values[mask], sample.weights[mask])
