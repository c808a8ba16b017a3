"""A probability density over age, from a model's output for a case and a prior.

A regression model's output is drawn towards the mean age of its training data. Calibration removes that
pull: the held-out outputs give the distribution of the output at each true age, which is the likelihood of
an age for a new output. Any prior over age can then replace the collection's own.
"""

from dataclasses import dataclass
from typing import Literal, Self

import numpy as np

from app.core.records import Float64Array

Prior = Literal["reference", "uniform", "gompertz"]
GRID_SIZE = 201
# A Gompertz hazard a * exp(b * (age - 15)), with a modal age at death of 15 + log(b / a) / b = 76 years.
GOMPERTZ_A, GOMPERTZ_B, GOMPERTZ_START_YEARS = 0.0008, 0.075, 15.0
# Shrinks the change of the outputs' spread with age towards zero, which matters with few people.
_SPREAD_SLOPE_PENALTY = 3.0
# Tails are never lighter than those of Student's t with these degrees of freedom.
_MAX_DEGREES_OF_FREEDOM = 16.0
_MIN_PEOPLE_FOR_CURVATURE = 30


@dataclass(frozen=True)
class Calibration:
    """The mean and scale of the model's output at each of `ages`, which span the reference collection."""

    ages: Float64Array
    means: Float64Array
    scales: Float64Array
    degrees_of_freedom: float
    reference_prior: Float64Array

    @classmethod
    def fit(
        cls, outputs: Float64Array, targets: Float64Array, people: int, span: tuple[float, float]
    ) -> Self:
        """Fit to the held-out `outputs` for the true ages `targets` of `people` independent people."""
        ages = np.linspace(*span, GRID_SIZE)
        term_count = 3 if people >= _MIN_PEOPLE_FOR_CURVATURE else 2
        terms, grid_terms = (
            np.vander((2 * values - sum(span)) / (span[1] - span[0]), term_count, increasing=True)
            for values in (targets, ages)
        )
        weight, people = people / len(targets), max(people, term_count + 2)
        scale_coefficients = np.zeros(2)
        for _ in range(4):
            row_scales = np.exp(terms[:, :2] @ scale_coefficients)
            coefficients = np.linalg.lstsq(terms / row_scales[:, None], outputs / row_scales)[0]
            squares = np.square(outputs - terms @ coefficients) + 1e-6 * np.square(span[1] - span[0])
            # One Fisher-scoring step for the slope of the log scale, and then its exact intercept.
            slope, positions = scale_coefficients[1], terms[:, 1] - terms[:, 1].mean()
            ratios = squares * np.exp(-2 * slope * positions)
            gradient = weight * positions @ (ratios / ratios.mean() - 1) - _SPREAD_SLOPE_PENALTY * slope
            slope += gradient / (2 * weight * positions @ positions + _SPREAD_SLOPE_PENALTY)
            variance = np.mean(squares * np.exp(-2 * slope * terms[:, 1]))
            scale_coefficients = np.array([np.log(variance) / 2, slope])
        degrees_of_freedom = min(people - term_count, _MAX_DEGREES_OF_FREEDOM)
        # Few people leave the fitted mean uncertain, and make the residuals too small.
        inflation = np.sqrt((people + term_count) / (people - term_count) * (1 - 2 / _MAX_DEGREES_OF_FREEDOM))
        bandwidth = 0.9 * targets.std() * people**-0.2 + (ages[1] - ages[0])
        mirrored = np.concatenate([targets, 2 * span[0] - targets, 2 * span[1] - targets])
        return cls(
            ages=ages,
            # An output that falls with age is noise: the mean is made non-decreasing.
            means=np.maximum.accumulate(grid_terms @ coefficients),
            scales=inflation * np.exp(grid_terms[:, :2] @ scale_coefficients),
            degrees_of_freedom=degrees_of_freedom,
            reference_prior=np.exp(-np.square((ages[:, None] - mirrored) / bandwidth) / 2).sum(axis=1),
        )

    def compute_prior(self, prior: Prior) -> Float64Array:
        """Return the unnormalized density of `prior` at `ages`."""
        if prior == "gompertz":
            hazards = GOMPERTZ_A * np.exp(GOMPERTZ_B * (self.ages - GOMPERTZ_START_YEARS))
            density: Float64Array = hazards * np.exp(-hazards / GOMPERTZ_B) + 1e-300
            return density
        return self.reference_prior + 1e-300 if prior == "reference" else np.ones_like(self.ages)

    def compute_posterior(self, output: float, prior: Prior, information: float = 1.0) -> AgePosterior:
        """Return the posterior for a model `output`. `information` below 1 flattens the likelihood."""
        # An output beyond any that the reference gave says no more than the most extreme of those.
        output = np.clip(output, self.means[0] - 2 * self.scales[0], self.means[-1] + 2 * self.scales[-1])
        freedom = self.degrees_of_freedom
        squares = np.square((output - self.means) / self.scales)
        log_likelihood = -np.log(self.scales) - (freedom + 1) / 2 * np.log1p(squares / freedom)
        density = np.exp(information * (log_likelihood - log_likelihood.max())) * self.compute_prior(prior)
        return AgePosterior(self.ages, density / np.trapezoid(density, self.ages))


@dataclass(frozen=True)
class AgePosterior:
    """A density per year at evenly spaced `ages`."""

    ages: Float64Array
    density: Float64Array

    @property
    def cumulative(self) -> Float64Array:
        masses = (self.density[1:] + self.density[:-1]) / 2 * np.diff(self.ages)
        return np.concatenate([[0], masses.cumsum()])

    def compute_median(self) -> float:
        return float(np.interp(0.5, self.cumulative, self.ages))

    def compute_probability_over(self, age_years: float) -> float:
        return float(np.clip(1 - np.interp(age_years, self.ages, self.cumulative), 0, 1))

    def compute_interval(self, level: float) -> tuple[float, float]:
        """Return the shortest interval with probability `level`. It can reach an end of `ages`."""
        starts = np.linspace(0, 1 - level, GRID_SIZE)
        lows, highs = (np.interp(starts + mass, self.cumulative, self.ages) for mass in (0, level))
        shortest = np.argmin(highs - lows)
        return float(lows[shortest]), float(highs[shortest])
