"""The vectorization methods for samples of vectors. Serving imports them without scikit-learn.

A sample of numbers counts as a sample of one-dimensional vectors.
"""

from collections.abc import Sequence
from dataclasses import dataclass, fields
from functools import lru_cache

import numpy as np

from app.core.records import Float64Array, Sample
from app.vectorize.methods import Method
from app.vectorize.stack import SampleBlock, SampleStack, drop_zero_weights

# A state is fitted on at most this many samples, and this many vectors of each.
MAX_FITTED_SAMPLES = 256
MAX_FITTED_VECTORS = 64
# Standardized coordinates are clipped to this magnitude, so that an outlier cannot dominate a projection.
MAX_STANDARD_SCORE = 10.0
MIN_STD = 1e-100
CELLS_PER_BATCH = 1 << 20
QUANTILE_LEVELS = {"min": 0.0, "q10": 0.1, "q25": 0.25, "q50": 0.5, "q75": 0.75, "q90": 0.9, "max": 1.0}
# Above this dimension, `ColumnQuantiles` keeps only the extremes, which bounds the feature count.
MAX_DETAILED_DIMENSIONS = 512
# Correlations are computed among at most this many columns.
MAX_CORRELATED_COLUMNS = 512


def get_vectors(sample: Sample) -> Float64Array:
    return np.asarray(sample.values, dtype=np.float64).reshape(len(sample.values), -1)


def compute_moments(vectors: Float64Array, weights: Float64Array | None) -> tuple[Float64Array, Float64Array]:
    """Return each column's mean and standard deviation, which is exactly 0 for a constant column."""
    shifted = vectors - vectors[0]
    offset = np.average(shifted, axis=0, weights=weights)
    return vectors[0] + offset, np.sqrt(np.average((shifted - offset) ** 2, axis=0, weights=weights))


def _subsample_evenly[Item](items: Sequence[Item], max_count: int) -> list[Item]:
    return [items[index] for index in np.linspace(0, len(items) - 1, min(len(items), max_count), dtype=int)]


def _build_block(columns: Float64Array, weights: Float64Array | None) -> SampleBlock:
    """Return a block with one row for each column of `columns`."""
    return SampleBlock(columns.T, None if weights is None else np.tile(weights, (columns.shape[1], 1)))


@lru_cache(maxsize=4)
def _draw_directions(dimension_count: int, count: int) -> Float64Array:
    """Return unit vectors of shape (dimensions, `count`), in orthogonal blocks (Yu et al. 2016).

    Model files depend on these values. NumPy guarantees that the `RandomState` stream never changes.
    """
    rng, size = np.random.RandomState(0), min(dimension_count, count)
    q, r = np.linalg.qr(rng.standard_normal((-(-count // size), dimension_count, size)))
    return np.hstack(list(q * np.sign(np.diagonal(r, axis1=1, axis2=2))[:, None]))[:, :count].copy()


class VectorMethod(Method):
    """By default the state has the shape (2, dimensions): each column's mean and inverse deviation."""

    def fit_state(self, samples: list[Sample]) -> Float64Array:
        subset = [drop_zero_weights(sample) for sample in _subsample_evenly(samples, MAX_FITTED_SAMPLES)]
        pooled = np.vstack(
            [get_vectors(each)[:: -(-len(each.values) // MAX_FITTED_VECTORS)] for each in subset]
        )
        means, stds = compute_moments(pooled, None)
        return np.array([means, np.divide(1, stds, out=np.zeros_like(stds), where=stds > MIN_STD)])

    def compute_features(self, stack: SampleStack, state: Float64Array) -> Float64Array:
        key = [getattr(self, field.name) for field in fields(self)], state.tobytes()
        if stack.feature_cache.get(type(self), [None])[0] != key:
            features = np.full((len(stack.samples), self.count_features(state)), np.nan)
            for row, sample in enumerate(stack.samples):
                if sample:
                    sample = drop_zero_weights(sample)
                    weights = None if sample.weights is None else sample.weights / sample.weights.sum()
                    features[row] = self.describe_sample(get_vectors(sample), weights, state)
            stack.feature_cache[type(self)] = key, features
        return stack.feature_cache[type(self)][1]

    def count_features(self, state: Float64Array) -> int:
        return len(self.get_names(state, [""] * state.shape[-1]))

    def describe_sample(
        self, vectors: Float64Array, weights: Float64Array | None, state: Float64Array
    ) -> Float64Array:
        """Return the features of one sample. `weights`, if any, are positive and sum to 1."""
        raise NotImplementedError


def _standardize_vectors(vectors: Float64Array, state: Float64Array) -> Float64Array:
    return np.asarray(((vectors - state[0]) * state[1]).clip(-MAX_STANDARD_SCORE, MAX_STANDARD_SCORE))


class ColumnMeans(VectorMethod):
    """The mean of each column. The state holds only the dimension."""

    def fit_state(self, samples: list[Sample]) -> Float64Array:
        return np.zeros(get_vectors(samples[0]).shape[1])

    def describe_sample(
        self, vectors: Float64Array, weights: Float64Array | None, state: Float64Array
    ) -> Float64Array:
        return np.asarray(np.average(vectors, axis=0, weights=weights))

    def get_names(self, state: Float64Array, columns: Sequence[str]) -> list[str]:
        return [f"{column}.mean" for column in columns]


class ColumnStats(ColumnMeans):
    """The mean, standard deviation, minimum and maximum of each column."""

    def get_levels(self, dimension_count: int) -> list[str]:
        return ["min", "max"]

    def describe_sample(
        self, vectors: Float64Array, weights: Float64Array | None, state: Float64Array
    ) -> Float64Array:
        levels = [QUANTILE_LEVELS[name] for name in self.get_levels(len(state))]
        quantiles = _build_block(vectors, weights).compute_quantiles(levels)
        return np.column_stack([*compute_moments(vectors, weights), quantiles]).ravel()

    def get_names(self, state: Float64Array, columns: Sequence[str]) -> list[str]:
        stats = ["mean", "std", *self.get_levels(len(state))]
        return [f"{column}.{stat}" for column in columns for stat in stats]


class ColumnQuantiles(ColumnStats):
    """`ColumnStats` and five quantiles of each column. It does not see dependence between columns."""

    def get_levels(self, dimension_count: int) -> list[str]:
        return list(QUANTILE_LEVELS) if dimension_count <= MAX_DETAILED_DIMENSIONS else ["min", "max"]


@dataclass(eq=False, repr=False)
class KernelMean(VectorMethod):
    """The RBF kernel mean embedding, by `frequencies` random Fourier features (Rahimi and Recht 2007).

    The kernel is exp(-|x - y|^2 / (`bandwidth`^2 d)) on d standardized columns. The distance between two
    embeddings approximates the maximum mean discrepancy. scikit-learn's `RBFSampler` would store a matrix of
    d by `frequencies` values in the model, and its independent directions have a higher variance.
    """

    frequencies: int = 1024
    bandwidth: float = 0.7

    def describe_sample(
        self, vectors: Float64Array, weights: Float64Array | None, state: Float64Array
    ) -> Float64Array:
        directions = _draw_directions(vectors.shape[1], self.frequencies)
        scales = _draw_frequency_norms(
            max(1, int(np.count_nonzero(state[1]))), self.frequencies, vectors.shape[1]
        )
        weights = np.full(len(vectors), 1 / len(vectors)) if weights is None else weights
        sums, batch_size = np.zeros((2, self.frequencies)), CELLS_PER_BATCH // self.frequencies
        for start in range(0, len(vectors), batch_size):
            batch = slice(start, start + batch_size)
            phases = _standardize_vectors(vectors[batch], state) @ directions * (scales / self.bandwidth)
            # NumPy's sine and cosine are ten times faster in single precision.
            rounded = phases.astype(np.float32)
            sums += [weights[batch] @ np.cos(rounded), weights[batch] @ np.sin(rounded)]
        return sums.ravel()

    def get_names(self, state: Float64Array, columns: Sequence[str]) -> list[str]:
        return [f"{part}{number:04}" for part in ("cos", "sin") for number in range(1, self.frequencies + 1)]


@lru_cache(maxsize=4)
def _draw_frequency_norms(varying_count: int, count: int, dimension_count: int) -> Float64Array:
    """Return the norms of `count` Gaussian frequencies with the variance 2 / `varying_count` per column."""
    return np.sqrt(np.random.RandomState(1).chisquare(dimension_count, count) * 2 / varying_count)


@dataclass(eq=False, repr=False)
class SlicedWasserstein(VectorMethod):
    """The quantile functions of `projections` random projections, each averaged on `intervals` intervals.

    The Euclidean distance between two results approximates the sliced 2-Wasserstein distance of the
    standardized samples, times a constant.
    """

    projections: int = 64
    intervals: int = 8

    def describe_sample(
        self, vectors: Float64Array, weights: Float64Array | None, state: Float64Array
    ) -> Float64Array:
        projected = _standardize_vectors(vectors, state) @ _draw_directions(
            vectors.shape[1], self.projections
        )
        return _build_block(projected, weights).compute_slice_means(self.intervals).ravel()

    def get_names(self, state: Float64Array, columns: Sequence[str]) -> list[str]:
        return [
            f"projection{projection:03}_{interval}"
            for projection in range(1, self.projections + 1)
            for interval in range(1, self.intervals + 1)
        ]


@dataclass(eq=False, repr=False)
class Correlations(VectorMethod):
    """The within-sample correlations of the `pairs` column pairs for which they vary most between samples.

    The state holds the column indices, with shape (2, pairs).
    """

    pairs: int = 64

    def fit_state(self, samples: list[Sample]) -> Float64Array:
        subset = _subsample_evenly(samples, MAX_FITTED_SAMPLES)
        sums = squares = np.zeros(())
        for sample in subset:
            scores = _compute_unit_scores(get_vectors(sample)[:, :MAX_CORRELATED_COLUMNS], sample.weights)
            matrix = scores.T @ scores
            sums, squares = sums + matrix, squares + matrix**2
        indices = np.triu_indices(len(sums), 1 if len(sums) > 1 else 0)
        variances = (squares - sums**2 / len(subset))[indices]
        return np.array(indices, dtype=np.float64)[
            :, np.sort(np.argsort(-variances, stable=True)[: self.pairs])
        ]

    def describe_sample(
        self, vectors: Float64Array, weights: Float64Array | None, state: Float64Array
    ) -> Float64Array:
        first, second = (_compute_unit_scores(vectors[:, columns], weights) for columns in state.astype(int))
        return np.asarray((first * second).sum(axis=0))

    def count_features(self, state: Float64Array) -> int:
        return int(state.shape[1])

    def get_names(self, state: Float64Array, columns: Sequence[str]) -> list[str]:
        return [f"{columns[first]}~{columns[second]}.correlation" for first, second in state.astype(int).T]


def _compute_unit_scores(vectors: Float64Array, weights: Float64Array | None) -> Float64Array:
    """Center and scale the columns so that their dot products are correlations. Constant columns become 0."""
    means, stds = compute_moments(vectors, weights)
    root_weights = len(vectors) ** -0.5 if weights is None else np.sqrt(weights / weights.sum())[:, None]
    return np.asarray((vectors - means) * root_weights / np.where(stds > MIN_STD, stds, np.inf))


# The first three are the per-column forms of methods for numbers.
VECTOR_METHODS: dict[str, type[VectorMethod]] = {
    "mean": ColumnMeans,
    "stats": ColumnStats,
    "quantiles": ColumnQuantiles,
    "column_quantiles": ColumnQuantiles,
    "kernel_mean": KernelMean,
    "sliced_wasserstein": SlicedWasserstein,
    "correlations": Correlations,
}
