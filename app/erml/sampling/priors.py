"""The truncated normal prior of a model's parameters."""

from dataclasses import dataclass

import numpy as np
from scipy.special import ndtr, ndtri
from scipy.stats import truncnorm

from app.core.records import Float64Array
from app.erml.sampling.nodes import Box


@dataclass(frozen=True)
class NormalPrior:
    """Independent normal parameters, truncated to the box. Drawing requires `mean` within the box."""

    mean: float
    deviation: float

    def _standardize_bounds(self, box: Box) -> list[Float64Array]:
        return [(end - self.mean) / self.deviation for end in (box.lower, box.upper)]

    def draw_points(self, box: Box, count: int, rng: np.random.Generator) -> Float64Array:
        lower, upper = (ndtr(end) for end in self._standardize_bounds(box))
        return np.asarray(self.mean + self.deviation * ndtri(rng.uniform(lower, upper, (count, len(lower)))))

    def compute_log_density(self, box: Box, points: Float64Array) -> Float64Array:
        mode = np.clip(self.mean, box.lower, box.upper)
        log_peak = truncnorm.logpdf(mode, *self._standardize_bounds(box), self.mean, self.deviation).sum()
        squares = np.sum((points - self.mean) ** 2, axis=1) - np.sum((mode - self.mean) ** 2)
        return np.asarray(log_peak - squares / (2 * self.deviation**2))
