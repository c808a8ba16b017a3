"""The default forecaster's randomized model: exponential smoothing, run for all members at once.

On Box-Cox transformed values, a member predicts

    level + drift + damping * trend + seasonal effects + lag_weight * previous error

and corrects its states by fractions of the error. Arrays have the members along their last axis.
"""

from dataclasses import dataclass, fields
from functools import cache, lru_cache

import numpy as np
from scipy.stats import qmc

from app.core.records import Float64Array, IndexArray
from app.forecast.seasonality import estimate_profile

MEMBER_COUNT = 512
# This member ignores its smoothed trend, and continues the latest growth instead.
LATEST_GROWTH_MEMBER = 0

_POWERS = np.array([0.0, 0.5, 1.0])
_INITIALIZATION_STEPS = 24
_LATEST_GROWTH_STEPS = 8


@dataclass(frozen=True)
class MemberParameters:
    """Each field has shape (members,). The `outer` fields apply to a second, longer seasonal period."""

    power_index: IndexArray  # 0 for the logarithm, 1 for the square root, 2 for no transform
    level_rate: Float64Array
    trend_rate: Float64Array  # as a fraction of the level's correction
    damping: Float64Array
    drift_fraction: Float64Array  # of the history's mean slope
    season_weight: Float64Array
    season_rate: Float64Array
    outer_weight: Float64Array
    outer_rate: Float64Array
    lag_weight: Float64Array

    def list_season_rates(self) -> list[Float64Array]:
        """Return the fractions of an error that correct the inner and the outer seasonal effect."""
        return [rate * (1 - 0.8 * self.level_rate) for rate in (self.season_rate, self.outer_rate)]


@cache
def draw_member_parameters() -> MemberParameters:
    """Return a fixed Sobol sample. Clipping gives the special cases, such as no trend, positive mass."""
    uniform = qmc.Sobol(len(fields(MemberParameters)), rng=np.random.default_rng(0)).random(MEMBER_COUNT).T
    uniform[:, LATEST_GROWTH_MEMBER] = [0, 1, 1, 0.6, 0, 0, 0, 0, 0, 0]

    def stretch_axis(index: int, lower: float, upper: float) -> Float64Array:
        return np.asarray(np.clip(lower + (upper - lower) * uniform[index], 0, 1))

    season_weight, outer_weight = 1.0 * (uniform[5] > 0.15), 1.0 * (uniform[7] > 0.3)
    return MemberParameters(
        power_index=(uniform[0] * len(_POWERS)).astype(np.intp),
        level_rate=stretch_axis(1, 0.03, 1.3) ** 1.5,
        trend_rate=stretch_axis(2, -0.5, 1.25) ** 2,
        damping=0.7 + 0.3 * stretch_axis(3, 0, 1.2) ** 0.7,
        drift_fraction=stretch_axis(4, -0.4, 1.3),
        season_weight=season_weight,
        season_rate=season_weight * 0.8 * stretch_axis(6, -0.2, 1) ** 2,
        outer_weight=outer_weight,
        outer_rate=outer_weight * 0.5 * stretch_axis(8, -0.3, 1) ** 2,
        lag_weight=0.97 * stretch_axis(9, -0.8, 1) ** 0.7,
    )


@lru_cache(maxsize=16)
def compute_responses(periods: tuple[int, ...], horizon: int) -> tuple[Float64Array, Float64Array]:
    """Return the effects on later transformed values, each of shape (horizon, members).

    The first is that of a unit innovation 0, 1, ... steps later; the second of a unit trend 1, 2, ... later.
    """
    parameters, lags = draw_member_parameters(), np.arange(horizon)[:, None]
    damped_steps = np.cumsum(parameters.damping**lags, axis=0)
    responses = parameters.level_rate * (1 + parameters.trend_rate * (damped_steps - 1))
    for period, rate in zip(periods, parameters.list_season_rates(), strict=False):
        responses += rate * (lags % period == 0)
    responses[0] = 1
    for lag in range(1, horizon):
        responses[lag] += parameters.lag_weight * responses[lag - 1]
    return responses, parameters.damping * damped_steps


class SmoothingFilter:
    """Runs every member over `values`, which have a magnitude of at most 1 and NaN for gaps.

    `training` is a prefix of `values` with its gaps interpolated. It alone determines the initial states,
    seasonal profiles and drift, so predictions from its last step on are out of sample.
    """

    def __init__(self, values: Float64Array, training: Float64Array, periods: tuple[int, ...]) -> None:
        self.parameters = parameters = draw_member_parameters()
        self.training, self.periods = training, periods
        self._is_positive = bool(training.min() > 1e-9)
        powers = _POWERS if self._is_positive else np.ones_like(_POWERS)
        self.powers = powers[parameters.power_index]
        if self._is_positive:
            values = np.maximum(values, 1e-9)
        self._observed = _apply_powers(values, powers).T[:, parameters.power_index]

        # The training values without their seasons, for each power.
        self.adjusted = _apply_powers(training, powers)
        # Row t of a season holds the effect that predicts step t.
        self._seasons = [np.empty((len(values) + period, MEMBER_COUNT)) for period in periods]
        weights = (parameters.season_weight, parameters.outer_weight)
        for season, period, weight in zip(self._seasons, periods, weights, strict=False):
            profile = estimate_profile(self.adjusted, period)
            self.adjusted -= profile[:, np.arange(len(training)) % period]
            season[:period] = profile.T[:, parameters.power_index] * weight

        slopes = np.polyfit(np.arange(len(training)), self.adjusted.T, 1)[0] + np.diff(self.adjusted).mean(1)
        self._drift = parameters.drift_fraction * slopes[parameters.power_index] / 2
        # Row t holds the state after step t.
        self._levels, self._trends, self._errors = np.empty((3, len(values), MEMBER_COUNT))
        self._run_recursion(*self._estimate_initial_states())

    def _estimate_initial_states(self) -> tuple[Float64Array, Float64Array]:
        """Return the level and trend before the first step, by smoothing the first values backwards."""
        parameters = self.parameters
        head = self.adjusted.T[:_INITIALIZATION_STEPS, parameters.power_index]
        steps = np.arange(len(head))[:, None]
        retention = 1 - parameters.level_rate * parameters.trend_rate
        slope = np.average(np.diff(head, axis=0), axis=0, weights=retention ** steps[:-1])
        trend = np.where(parameters.trend_rate > 0, slope - self._drift, 0)
        detrended = head - (steps + 1) * (trend + self._drift)
        level = np.average(detrended, axis=0, weights=(1 - parameters.level_rate) ** steps)
        return level, trend / parameters.damping

    def _run_recursion(self, level: Float64Array, trend: Float64Array) -> None:
        parameters, error = self.parameters, np.zeros(MEMBER_COUNT)
        trend_rate = parameters.level_rate * parameters.trend_rate
        seasons = list(zip(self._seasons, self.periods, parameters.list_season_rates(), strict=False))
        for step, is_gap in enumerate(np.isnan(self._observed[:, 0])):
            trend *= parameters.damping
            level += trend + self._drift
            if is_gap:
                error = parameters.lag_weight * error
            else:
                error = self._observed[step] - level
                for season in self._seasons:
                    error -= season[step]
            for season, period, rate in seasons:
                season[step + period] = season[step] + rate * error
            level += parameters.level_rate * error
            trend += trend_rate * error
            self._levels[step], self._trends[step], self._errors[step] = level, trend, error

    def compute_errors(self, lead: int) -> tuple[IndexArray, Float64Array]:
        """Return the observed training steps, and the transformed errors of predicting them `lead` ahead.

        No prediction starts from the first step, whose states still reflect the initialization.
        """
        steps = np.flatnonzero(~np.isnan(self._observed[: len(self.training), 0]))
        steps = steps[steps > lead]
        return steps, self._observed[steps] - self._predict_transformed_values(steps - lead, np.array([lead]))

    def predict_values(self, origins: IndexArray, leads: IndexArray) -> Float64Array:
        """Return the forecasts `leads` steps after `origins`, (forecasts, members); the two are broadcast."""
        transformed = self._predict_transformed_values(origins, leads)
        if not self._is_positive:
            return transformed
        inverses = [np.exp(np.minimum(transformed, 200)), np.maximum(transformed / 2, 0) ** 2, transformed]
        return np.asarray(np.choose(self.parameters.power_index, inverses))

    def _predict_transformed_values(self, origins: IndexArray, leads: IndexArray) -> Float64Array:
        responses, damped_steps = compute_responses(self.periods, int(leads.max()))
        predictions: Float64Array = self._levels[origins] + leads[:, None] * self._drift
        predictions += self._trends[origins] * damped_steps[leads - 1]
        predictions += self._errors[origins] * (self.parameters.lag_weight * responses[leads - 1])
        for season, period in zip(self._seasons, self.periods, strict=True):
            predictions += season[origins + (leads - 1) % period + 1]
        latest_growth = _continue_latest_growth(self._levels[:, LATEST_GROWTH_MEMBER], origins, leads)
        predictions[:, LATEST_GROWTH_MEMBER] = latest_growth
        return predictions


def _apply_powers(values: Float64Array, powers: Float64Array) -> Float64Array:
    return np.array([values**power / power if power else np.log(values) for power in powers])


def _continue_latest_growth(levels: Float64Array, origins: IndexArray, leads: IndexArray) -> Float64Array:
    """Extrapolate equation 17 from the last step's growth, which decays slowly.

    A gradual change of the growth continues, and an abrupt one partly reverts. The constants were fitted
    to five-yearly national populations.
    """
    window = np.maximum(origins[:, None] + np.arange(1 - _LATEST_GROWTH_STEPS, 0), 0)
    growths = np.diff(levels)[window]
    latest, change = growths[:, -1], growths[:, -1] - growths[:, -2]
    abruptness = np.tanh(4 * change**2 / (np.mean(growths**2, axis=1) + 1e-100))
    rate = 0.91 * latest + 0.24 * abruptness * (np.median(growths, axis=1) - latest)
    drift = -0.028 * latest + 0.066 * (1 - abruptness) * change
    drifting = np.minimum(leads, _LATEST_GROWTH_STEPS)
    return np.asarray(levels[origins] + rate * leads + drift * drifting * (2 * leads - drifting))
