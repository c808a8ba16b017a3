"""The default forecaster: an entropy-randomized ensemble of exponential smoothing models."""

from dataclasses import dataclass

import numpy as np

from app.core.records import Float64Array, IndexArray
from app.erml.solver.dual import DiscreteDensity, solve_newton
from app.erml.solver.monte_carlo import solve_monte_carlo
from app.erml.solver.solve import Solver
from app.forecast.future_noise import draw_future_noise
from app.forecast.seasonality import detect_period, list_periods
from app.forecast.smoothing import SmoothingFilter
from app.forecast.weighting import build_weighting_problem, compute_member_statistics, load_coefficients

MIN_VALUE_COUNT = 3
# Older values have no effect on the forecast.
MAX_HISTORY_LENGTH = 2000

_PATH_PAIR_COUNT = 1024
_MAX_SHIFT = 0.75  # in median absolute noises
_SHIFT_ITERATIONS = 4


@dataclass(frozen=True)
class EnsembleOptions:
    """`period` overrides detection, whereas `dated_period` only guides it."""

    period: int | None = None
    dated_period: int | None = None
    floor: float = -np.inf
    cap: float = np.inf
    starts_at_last_value: bool = False


class ForecastEnsemble:
    """The members, fitted to the first `training_count` of `values` (all by default), with NaN for gaps.

    The training values must start and end with an observation, and contain `MIN_VALUE_COUNT` of them.
    """

    def __init__(
        self, values: Float64Array, options: EnsembleOptions, training_count: int | None = None
    ) -> None:
        training = values[:training_count]
        steps = np.flatnonzero(~np.isnan(training))
        lowest, highest = training[steps].min(), training[steps].max()
        # Where the values barely vary, the transforms are all linear and would only lose precision.
        self._offset = lowest if highest - lowest <= 1e-4 * abs(highest) else 0.0
        self._scale = np.abs(training[steps] - self._offset).max() or 1.0
        self._values = (values - self._offset) / self._scale
        self._floor, self._cap = options.floor, options.cap

        filled = np.interp(np.arange(len(training)), steps, self._values[steps])
        self.periods = list_periods(
            options.period or detect_period(filled, options.dated_period), len(filled)
        )
        if self.periods and len(steps) < len(filled):
            filled = _fill_seasonal_gaps(self._values[: len(filled)], filled, self.periods[0])
        self.smoother = SmoothingFilter(self._values, filled, self.periods)
        self.statistics = compute_member_statistics(self.smoother)
        is_excluded = (self.smoother.parameters.level_rate < 1) & options.starts_at_last_value
        self.problem = build_weighting_problem(self.statistics, load_coefficients(), 1e4 * is_excluded)

    def solve_balances(self, solver: Solver, rng: np.random.Generator) -> DiscreteDensity:
        if solver == "monte_carlo":
            return solve_monte_carlo(self.problem, rng, tolerance=2e-4)
        return solve_newton(self.problem, tolerance=1e-8)

    def predict_members(self, origins: IndexArray, leads: IndexArray) -> Float64Array:
        """Return the noise-free forecasts `leads` steps after the steps `origins`, (forecasts, members)."""
        return np.asarray(np.clip(self._predict_unclipped_values(origins, leads), self._floor, self._cap))

    def _predict_unclipped_values(self, origins: IndexArray, leads: IndexArray) -> Float64Array:
        lower, upper = self._compute_growth_limits(origins, leads)
        forecasts = np.clip(self.smoother.predict_values(origins, leads), lower[:, None], upper[:, None])
        return np.asarray(self._offset + self._scale * forecasts)

    def _compute_growth_limits(
        self, origins: IndexArray, leads: IndexArray
    ) -> tuple[Float64Array, Float64Array]:
        """Return the lowest and highest forecasts that the history up to `origins` supports.

        The limits widen as the range did over the second half of the training values. Only growth that most
        steps share may compound, so that a single jump or upswing cannot.
        """
        lowest, highest = np.fmin.accumulate(self._values)[origins], np.fmax.accumulate(self._values)[origins]
        training, lag = self.smoother.training, next(iter(self.periods), 1)
        half = len(training) // 2
        widening = 1 - np.ptp(training[:-half]) / (np.ptp(training) or 1)
        margin = (highest - lowest) * (0.5 + min(4 * widening, 2) * leads / len(training))
        growth = 0.0
        if training.min() > 0:
            logs = np.log(training)
            growth = min(np.median(logs[lag:] - logs[:-lag]) / lag, (logs.max() - logs[:-half].max()) / half)
        compounding = np.expm1(np.minimum(1.5 * max(growth, 0) * leads, 200))
        return lowest - margin, highest * (1 + compounding) + margin

    def simulate_paths(self, weights: Float64Array, horizon: int, rng: np.random.Generator) -> Float64Array:
        """Return paths (paths, horizon) of members drawn by `weights`, with antithetic noise, clipped."""
        origin, leads = np.array([len(self.smoother.training) - 1]), np.arange(1, horizon + 1)
        forecasts = self._predict_unclipped_values(origin, leads)
        order = np.argsort(forecasts[-1])
        quantiles = (np.arange(_PATH_PAIR_COUNT) + 0.5) / _PATH_PAIR_COUNT
        members = order[np.cumsum(weights[order])[:-1].searchsorted(quantiles)]
        centers = forecasts.T[members]

        lower, upper = self._compute_growth_limits(origin, leads)
        max_deviations = 0.4 * (upper - lower) * np.sqrt(np.maximum(leads / (origin + 1), 1))
        magnitudes = np.abs(centers - self._offset) / self._scale
        noise = self._scale * draw_future_noise(
            self.smoother, self.statistics, members, magnitudes, max_deviations, rng
        )
        return self._clip_paths(centers, np.stack([noise, -noise])).reshape(-1, horizon)

    def _clip_paths(self, centers: Float64Array, noise: Float64Array) -> Float64Array:
        """Return `centers` plus `noise` within the limits, shifted so that clipping does not bias their mean.

        The shift is bounded, or a forecast at a limit would get a band of no width.
        """
        centers = np.clip(centers, self._floor, self._cap)
        paths, shift = centers + noise, np.zeros(centers.shape[1])
        max_shift = _MAX_SHIFT * np.median(np.abs(noise[0]), axis=0)
        for _ in range(_SHIFT_ITERATIONS):
            bias = (np.clip(paths - shift, self._floor, self._cap) - centers).mean(axis=(0, 1))
            shift = np.clip(shift + 1.5 * bias, -max_shift, max_shift)
        return np.asarray(np.clip(paths - shift, self._floor, self._cap))


def _fill_seasonal_gaps(values: Float64Array, filled: Float64Array, period: int) -> Float64Array:
    """Interpolate the gaps of `values` between the same phases of other cycles, where there are any."""
    result = filled.copy()
    for phase in range(period):
        cycles = np.flatnonzero(~np.isnan(values[phase::period]))
        if len(cycles):
            target = result[phase::period]
            target[:] = np.interp(np.arange(len(target)), cycles, target[cycles])
    return result
