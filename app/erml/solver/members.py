"""A density as weighted points."""

from dataclasses import dataclass

import numpy as np

from app.core.records import Float64Array, IndexArray
from app.erml.solver.dual import compute_weighted_gram

# Points are sorted on a grid of 2^16 cells that spans this many principal axes and standard deviations.
_ORDERING_AXES, _ORDERING_DEVIATIONS = 4, 2.5
_SUBSAMPLE_SIZE = 2**14


@dataclass(frozen=True)
class WeightedPoints:
    """Parameter points (members, parameters) whose weights sum to 1."""

    points: Float64Array
    weights: Float64Array

    def resample_points(self, count: int, rng: np.random.Generator) -> WeightedPoints:
        """Return `count` independent draws of equal weight: the paper's ensemble of N members."""
        return WeightedPoints(rng.choice(self.points, count, p=self.weights), np.full(count, 1 / count))

    def thin_points(self, count: int, rng: np.random.Generator) -> WeightedPoints:
        """Return at most `count` points: those of large weight, and a systematic sample of the others."""
        if len(self.weights) <= count:
            return self
        threshold = 1 / count
        for _ in range(8):
            heavy = self.weights >= threshold
            pick_count = count - np.count_nonzero(heavy)
            threshold = float(self.weights @ ~heavy / pick_count)
        order = self._sort_by_grid_cell()
        light = order[~heavy[order]]
        quantiles = (np.arange(pick_count) + rng.random()) * threshold
        picked = light[self.weights[light].cumsum()[:-1].searchsorted(quantiles)]
        kept = self.points[np.concatenate([np.flatnonzero(heavy), picked])]
        thinned = WeightedPoints(kept, np.concatenate([self.weights[heavy], np.full(pick_count, threshold)]))
        return thinned._reweight_points_to_mean(self.weights @ self.points)

    def _reweight_points_to_mean(self, mean: Float64Array) -> WeightedPoints:
        """Reweight the points linearly to restore `mean`, which removes most of the thinning error."""
        current_mean = self.weights @ self.points
        centered = self.points - current_mean
        tilt = np.linalg.lstsq(
            compute_weighted_gram(centered, self.weights), mean - current_mean, rcond=1e-10
        )[0]
        weights = self.weights * np.maximum(1 + centered @ tilt, 0)
        return WeightedPoints(self.points, weights / weights.sum())

    def _sort_by_grid_cell(self) -> IndexArray:
        subsample = slice(None, None, len(self.weights) // _SUBSAMPLE_SIZE | 1)
        weights = self.weights[subsample] / self.weights[subsample].sum()
        mean = weights @ self.points[subsample]
        variances, axes = np.linalg.eigh(compute_weighted_gram(self.points[subsample] - mean, weights))
        axes = (axes / np.sqrt(np.maximum(variances, 1e-200)))[:, -_ORDERING_AXES:]
        levels = 2 ** (16 // axes.shape[1])
        axes *= levels / (2 * _ORDERING_DEVIATIONS)
        steps = self.points @ axes
        steps += levels / 2 - mean @ axes
        cells = np.floor(np.clip(steps, 0, levels - 1, out=steps), out=steps) @ float(levels) ** np.arange(
            axes.shape[1]
        )
        return np.argsort(cells.astype(np.uint16), kind="stable")
