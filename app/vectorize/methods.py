"""The vectorization methods for samples of numbers. Serving imports them without scikit-learn.

Equation numbers refer to Macek, Čapek and Pajerová, "Probability Distribution as an Input to Machine
Learning Tasks".
"""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from app.core.records import MAX_MAGNITUDE, Float64Array, Sample
from app.vectorize.stack import (
    MEAN,
    STATS,
    STD,
    VARIANCE,
    ZERO_SPREAD_TOLERANCE,
    SampleBlock,
    SampleStack,
    drop_zero_weights,
)

# The (mean offset, standard deviation) of each reference normal, in the reference's standard deviations.
REFERENCE_NORMALS = {"same": (0.0, 1.0), "narrow": (0.0, 0.5), "below": (-0.5, 0.5), "above": (0.5, 0.5)}


@dataclass(eq=False, repr=False)
class Method:
    """A vectorization method. Fields are its settings; what it learns is one array, the state."""

    def fit_state(self, samples: list[Sample]) -> Float64Array:
        return np.empty(0)

    def compute_features(self, stack: SampleStack, state: Float64Array) -> Float64Array:
        raise NotImplementedError

    def get_names(self, state: Float64Array, columns: Sequence[str]) -> list[str]:
        """Return the feature names. `columns` names the dimensions of a vector-valued sample."""
        raise NotImplementedError


class Mean(Method):
    """Equation 1: the mean."""

    def compute_features(self, stack: SampleStack, state: Float64Array) -> Float64Array:
        return stack.compute_stats()[:, [MEAN]]

    def get_names(self, state: Float64Array, columns: Sequence[str]) -> list[str]:
        return ["mean"]


class Stats(Method):
    """Equation 2, with divisor n. Skewness and excess kurtosis are biased, and 0 for a constant sample."""

    def compute_features(self, stack: SampleStack, state: Float64Array) -> Float64Array:
        return stack.compute_stats()

    def get_names(self, state: Float64Array, columns: Sequence[str]) -> list[str]:
        return list(STATS)


@dataclass(eq=False, repr=False)
class Quantiles(Method):
    """`Stats`, followed by the mean of the quantile function on `slices` equal intervals.

    The Euclidean distance between the slices of two samples approximates their 2-Wasserstein distance.
    """

    slices: int = 20

    def compute_features(self, stack: SampleStack, state: Float64Array) -> Float64Array:
        return np.hstack([stack.compute_stats(), stack.compute_slice_means(self.slices)])

    def get_names(self, state: Float64Array, columns: Sequence[str]) -> list[str]:
        return [*STATS, *(f"slice{number:02}" for number in range(1, self.slices + 1))]


@dataclass(eq=False, repr=False)
class Bins(Method):
    """Equation 3. The state is the distinct bin edges, at quantiles of the pooled training values."""

    bins: int = 10
    counts: bool = False

    def fit_state(self, samples: list[Sample]) -> Float64Array:
        samples = [drop_zero_weights(sample) for sample in samples]
        weights = None
        if any(sample.weights is not None for sample in samples):
            weights = np.concatenate(
                [np.ones(len(each.values)) if each.weights is None else each.weights for each in samples]
            )[None]
        pooled = SampleBlock([np.concatenate([sample.values for sample in samples])], weights)
        return np.unique(pooled.compute_quantiles(np.arange(1, self.bins) / self.bins))

    def compute_features(self, stack: SampleStack, state: Float64Array) -> Float64Array:
        fractions = stack.map_blocks(lambda block: block.compute_histograms(state), len(state) + 1)
        return fractions * stack.compute_totals() if self.counts else fractions

    def get_names(self, state: Float64Array, columns: Sequence[str]) -> list[str]:
        return [f"bin{number:02}" for number in range(1, len(state) + 2)]


@dataclass(eq=False, repr=False)
class Likelihood(Method):
    """Equation 4 in closed form: the log-likelihood under four normals per reference sample.

    Every column is linear in the same three sums, so at most `references` training samples are used, evenly
    spaced in the order of their means. The state is the normals' means and standard deviations, (2, n).
    """

    references: int = 25
    summed: bool = False

    def fit_state(self, samples: list[Sample]) -> Float64Array:
        means, stds = SampleStack(samples).compute_stats()[:, [MEAN, STD]].T
        # A constant sample defines no normal. If all are constant, any standard deviation is equivalent.
        if (is_varying := stds > ZERO_SPREAD_TOLERANCE * np.abs(means)).any():
            means, stds = means[is_varying], stds[is_varying]
        else:
            stds = np.full(len(means), means.std() or 1.0)
        ranks = np.linspace(0, len(means) - 1, min(self.references, len(means))).round().astype(np.intp)
        rows = np.lexsort((stds, means))[ranks, None]
        offsets, scales = np.array(list(REFERENCE_NORMALS.values())).T
        return np.array([(means[rows] + offsets * stds[rows]).ravel(), (scales * stds[rows]).ravel()])

    def compute_features(self, stack: SampleStack, state: Float64Array) -> Float64Array:
        stats, (means, stds) = stack.compute_stats(), state
        distances = np.sqrt(stats[:, [VARIANCE]] + (stats[:, [MEAN]] - means) ** 2) / stds
        np.minimum(distances, MAX_MAGNITUDE**0.5, out=distances)
        per_value: Float64Array = -0.5 * distances**2 - np.log(stds * (2 * np.pi) ** 0.5)
        return per_value * stack.compute_totals() if self.summed else per_value

    def get_names(self, state: Float64Array, columns: Sequence[str]) -> list[str]:
        numbers = range(1, state.shape[1] // len(REFERENCE_NORMALS) + 1)
        return [f"lik{number:02}_{normal}" for number in numbers for normal in REFERENCE_NORMALS]


METHODS: dict[str, type[Method]] = {
    "mean": Mean,
    "stats": Stats,
    "bins": Bins,
    "lik": Likelihood,
    "quantiles": Quantiles,
}
