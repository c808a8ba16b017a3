"""A rolling-origin backtest of the default forecaster against the seasonal naive forecast."""

import numpy as np
from pydantic import BaseModel, Field

from app.core.records import Float64Array
from app.erml.solver.dual import solve_newton
from app.forecast.ensemble import MIN_VALUE_COUNT, EnsembleOptions, ForecastEnsemble

_MAX_ORIGIN_COUNT = 8
_MIN_HOLDOUT_COUNT = 12


class ForecastBacktest(BaseModel):
    """Forecasts of the latest values, by an ensemble that was fitted without them."""

    held_out: int = Field(description="The number of latest steps that the ensemble was not fitted to.")
    origins: int = Field(description="The number of forecasts, which start at different held-out steps.")
    horizon: int = Field(description="The length of each forecast, in steps.")
    mae: float = Field(description="The ensemble's mean absolute error, in the values' unit.")
    seasonal_naive_mae: float = Field(
        description="The same for repeating the last season, or the last value if there is no season."
    )


def run_backtest(
    values: Float64Array, horizon: int, period: int, options: EnsembleOptions
) -> ForecastBacktest | None:
    """Hold out up to a third of `values`, whose season is `period`. Return None if too few remain."""
    # A season can be fitted only to two cycles or more.
    holdout_count = min(max(2 * horizon, _MIN_HOLDOUT_COUNT), len(values) // 3, len(values) - 2 * period)
    observed_steps = np.flatnonzero(~np.isnan(values))
    training_steps = observed_steps[observed_steps < len(values) - holdout_count]
    if holdout_count < 1 or len(training_steps) < MIN_VALUE_COUNT:
        return None
    training_count = int(training_steps[-1]) + 1
    ensemble = ForecastEnsemble(values, options, training_count)
    weights = solve_newton(ensemble.problem, tolerance=1e-6).weights
    horizon = min(horizon, holdout_count)
    origins = np.unique(
        np.linspace(training_count - 1, len(values) - 1 - horizon, _MAX_ORIGIN_COUNT).astype(int)
    )

    leads = np.arange(horizon)
    actual = values[origins[:, None] + 1 + leads]
    members = ensemble.predict_members(np.repeat(origins, horizon), np.tile(leads + 1, len(origins)))
    forecasts = (members @ weights).reshape(actual.shape)
    naive = np.array([_get_last_cycle(values[: origin + 1], period)[leads % period] for origin in origins])
    return ForecastBacktest(
        held_out=len(values) - training_count,
        origins=len(origins),
        horizon=horizon,
        mae=np.nanmean(np.abs(forecasts - actual)),
        seasonal_naive_mae=np.nanmean(np.abs(naive - actual)),
    )


def _get_last_cycle(values: Float64Array, period: int) -> Float64Array:
    """Return the latest observation of each of the last `period` phases, or else the latest of any."""
    cycle = np.full(period, values[~np.isnan(values)][-1])
    for phase in range(period):
        earlier = values[len(values) - period + phase :: -period]
        cycle[phase] = next(iter(earlier[~np.isnan(earlier)]), cycle[phase])
    return cycle
