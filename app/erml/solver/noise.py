"""Noise terms under their entropy-optimal densities: equations 6, 7, 20 and 22."""

from abc import ABC, abstractmethod
from dataclasses import dataclass
from typing import Self

import numpy as np
from scipy.special import exprel, logsumexp, softmax

from app.core.records import Float64Array
from app.erml.solver.intervals import Intervals

# Below this |theta| * half_width the closed forms suffer cancellation, so Taylor series replace them.
_TAYLOR_THRESHOLD = 0.02


class Noise(ABC):
    """One independent noise term per observation, with a uniform prior. A width of 0 means no noise."""

    @abstractmethod
    def compute_min_product(self, theta: Float64Array) -> Float64Array:
        """Return the minimum of theta * noise over each term's support."""

    @abstractmethod
    def compute_log_partition(self, theta: Float64Array) -> Float64Array:
        """Return the log of each term's normalizer (equation 7), which is 0 at theta = 0."""

    @abstractmethod
    def compute_moments(self, theta: Float64Array) -> tuple[Float64Array, Float64Array]:
        """Return each term's mean and variance."""

    def compute_entropy(self, theta: Float64Array) -> float:
        """Return the entropy relative to the priors (the second term of equation 3), at most 0."""
        return float(np.sum(self.compute_log_partition(theta) + theta * self.compute_moments(theta)[0]))


class IntervalNoise(Intervals, Noise):
    """One independent noise term per observation with a uniform prior. A zero-width interval
    means no noise.
    """

    @classmethod
    def from_half_widths(cls, half_widths: Float64Array) -> Self:
        return cls(-half_widths, half_widths)

    def compute_min_product(self, theta: Float64Array) -> Float64Array:
        """Return the minimum of theta * noise over each interval."""
        return np.minimum(theta * self.lower, theta * self.upper)

    def compute_log_partition(self, theta: Float64Array) -> Float64Array:
        """Return the log of equation 22 divided by the interval's length, which is 0 at theta = 0."""
        return np.asarray(
            np.log(exprel(-2 * np.abs(theta) * self.half_width)) - self.compute_min_product(theta)
        )

    def compute_moments(self, theta: Float64Array) -> tuple[Float64Array, Float64Array]:
        """Return the mean and variance, from the Langevin function coth u - 1/u and its derivative."""
        u = theta * self.half_width
        near_zero = np.abs(u) < _TAYLOR_THRESHOLD
        small, large = np.where(near_zero, u, 0.0), np.where(near_zero, 1.0, u)
        squared = small * small
        coth, inverse = 1 / np.tanh(large), 1 / large
        langevin = np.where(near_zero, small * (1 / 3 - squared / 45 + squared**2 * 2 / 945), coth - inverse)
        slope = np.where(near_zero, 1 / 3 - squared / 15, inverse**2 - (coth**2 - 1))
        return self.midpoint - self.half_width * langevin, self.half_width**2 * slope

    def compute_density(self, theta: Float64Array, values: Float64Array) -> Float64Array:
        """Return the densities at `values` (points, observations). Every width must be positive."""
        return np.asarray(np.exp(-theta * values - self.compute_log_partition(theta)) / (2 * self.half_width))


@dataclass(frozen=True)
class NormalNoise(Noise):
    """Noise with zero-mean normal priors, which a tilt only shifts. A zero `deviation` means no noise."""

    deviation: Float64Array

    def compute_min_product(self, theta: Float64Array) -> Float64Array:
        return np.where(theta * self.deviation == 0, 0, -np.inf)

    def compute_log_partition(self, theta: Float64Array) -> Float64Array:
        return (theta * self.deviation) ** 2 / 2

    def compute_moments(self, theta: Float64Array) -> tuple[Float64Array, Float64Array]:
        return -theta * self.deviation**2, self.deviation**2


@dataclass(frozen=True)
class DiscreteNoise(Noise):
    """Noise with any prior, on quadrature nodes. Both arrays have the shape (balances, nodes).

    `values` is the noise's contribution to its balance, and `log_prior` the log of the nodes' prior masses.
    """

    values: Float64Array
    log_prior: Float64Array

    def compute_min_product(self, theta: Float64Array) -> Float64Array:
        return np.asarray((theta[:, None] * self.values).min(axis=1))

    def compute_log_partition(self, theta: Float64Array) -> Float64Array:
        return np.asarray(logsumexp(self.log_prior - theta[:, None] * self.values, axis=1))

    def compute_weights(self, theta: Float64Array) -> Float64Array:
        return np.asarray(softmax(self.log_prior - theta[:, None] * self.values, axis=1))

    def compute_moments(self, theta: Float64Array) -> tuple[Float64Array, Float64Array]:
        weights = self.compute_weights(theta)
        mean = np.vecdot(weights, self.values)
        return mean, np.vecdot(weights, (self.values - mean[:, None]) ** 2)
