"""Forecasts one series with the default ensemble or the paper's model, and builds the response."""

import math

import numpy as np

from app.core.errors import InvalidInput
from app.core.records import Float64Array
from app.erml.solver.members import WeightedPoints
from app.erml.solver.noise import IntervalNoise
from app.erml.solver.solve import Solution, solve_box_model
from app.forecast.backtest import run_backtest
from app.forecast.ensemble import MAX_HISTORY_LENGTH, MIN_VALUE_COUNT, EnsembleOptions, ForecastEnsemble
from app.forecast.forecast_schemas import (
    MAX_STEP,
    MIN_STEP,
    ForecastDensities,
    ForecastHistory,
    ForecastOptions,
    ForecastResponse,
    ForecastSettings,
    NoiseDensity,
    ParameterDensity,
)
from app.forecast.paper_model import MEMBER_COUNT, build_growth_model, compute_parameter_grid
from app.forecast.schemas import EnsembleSummary, SolverDiagnostics
from app.forecast.series.model import Series

_MIN_MAGNITUDE = 1e-100
_MAX_TRAILING_GAP = 200
_GRID_SIZE = 32
_NOISE_POINT_COUNT = 21
_DEFAULT_BAND_MEANING = (
    "The bands are prediction intervals: a future value falls within a band with about the band's "
    "probability, as long as the series behaves as it has."
)
_PAPER_BAND_MEANING = (
    "The bands show the spread that the bounds allow, not the forecast's error: the balances constrain "
    "only the ensemble's mean. Wider bounds give wider bands."
)


def compute_forecast(series: Series, options: ForecastOptions) -> ForecastResponse:
    history = _build_history(series, options.step)
    times = history.first_time + history.step * (len(series.values) + np.arange(options.horizon))
    run_model = _run_paper_model if options.selects_paper_model else _run_default_model
    response = run_model(series, history, times, options)
    dates = series.timeline.list_dates(len(series.values) + options.horizon)
    if dates:
        response.history.dates = dates[: len(series.values)]
        for step, date in zip(response.forecast, dates[len(series.values) :], strict=True):
            step.date = date
    response.warnings = [*series.warnings, *response.warnings, *_list_limit_warnings(series.values, response)]
    return response


def _build_history(series: Series, step: float | None) -> ForecastHistory:
    if 0 < np.nanmax(np.abs(series.values), initial=0) < _MIN_MAGNITUDE:
        raise InvalidInput(f"values: the largest magnitude is below {_MIN_MAGNITUDE:g}. Use another unit.")
    own_step = series.timeline.step
    if step and own_step and not math.isclose(step, own_step, rel_tol=1e-6):
        raise InvalidInput(f"series: its times are {own_step:g} apart, but step is {step:g}. Omit step.")
    if own_step and not MIN_STEP <= own_step <= MAX_STEP:
        raise InvalidInput(f"series: its times must be {MIN_STEP:g} to {MAX_STEP:g} apart.")
    return ForecastHistory(
        values=[None if math.isnan(value) else value for value in series.values.tolist()],
        step=own_step or step or 1,
        first_time=series.timeline.first_time,
    )


def _run_default_model(
    series: Series, history: ForecastHistory, times: Float64Array, options: ForecastOptions
) -> ForecastResponse:
    values, trailing_gap = _trim_history(series.values)
    has_default_floor = np.nanmin(series.values) >= 0 and (options.cap is None or options.cap > 0)
    floor = 0.0 if options.floor is None and has_default_floor else options.floor
    ensemble_options = EnsembleOptions(
        period=options.season,
        dated_period=series.timeline.period,
        floor=-np.inf if floor is None else floor,
        cap=np.inf if options.cap is None else options.cap,
        starts_at_last_value=options.start == "last",
    )
    rng = np.random.default_rng(options.seed)
    ensemble = ForecastEnsemble(values, ensemble_options)
    density = ensemble.solve_balances(options.solver, rng)
    paths = ensemble.simulate_paths(density.weights, trailing_gap + options.horizon, rng)[:, trailing_gap:]
    means = np.clip(paths.mean(axis=0), paths.min(axis=0), paths.max(axis=0))
    period, *outer_periods = ensemble.periods or (1,)
    noise = ensemble.problem.balances.noise
    response = ForecastResponse(
        **dict(EnsembleSummary.from_paths(paths, means, times, options, _DEFAULT_BAND_MEANING, rng)),
        theta=density.theta.tolist(),
        entropy=density.entropy + noise.compute_entropy(density.theta),
        residual=density.residual,
        effective_sample_size=density.effective_sample_size,
        quadrature="sobol",
        nodes=len(density.weights),
        history=history,
        settings=ForecastSettings(
            model="chosen",
            start=options.start or "fitted",
            season=period,
            outer_season=next(iter(outer_periods), None),
            floor=floor,
            cap=options.cap,
        ),
        backtest=run_backtest(values, options.horizon, period, ensemble_options),
    )
    response.warnings = _list_model_warnings(series, response, options)
    return response


def _trim_history(values: Float64Array) -> tuple[Float64Array, int]:
    """Return the latest values from an observation to the last one, and the number of gaps after it."""
    steps = np.flatnonzero(~np.isnan(values))
    steps = steps[steps > steps.max(initial=0) - MAX_HISTORY_LENGTH]
    if len(steps) < MIN_VALUE_COUNT:
        raise InvalidInput(
            f"values: a forecast takes at least {MIN_VALUE_COUNT} values, and the series has {len(steps)}.",
            code="too_few_values",
        )
    trailing_gap = len(values) - 1 - int(steps[-1])
    if trailing_gap > _MAX_TRAILING_GAP:
        raise InvalidInput(f"values: more than the last {_MAX_TRAILING_GAP} are missing. Remove them.")
    return values[steps[0] : steps[-1] + 1], trailing_gap


def _list_model_warnings(series: Series, response: ForecastResponse, options: ForecastOptions) -> list[str]:
    warnings, backtest, count = [], response.backtest, len(series.values)
    if gap_count := np.count_nonzero(np.isnan(series.values)):
        warnings.append(f"Missing values were bridged: {gap_count:,} of {count:,} steps.")
    period = options.season or series.timeline.period or 1
    if period > 1 and response.settings.season == 1 and (options.season or count < 2 * period):
        warnings.append(f"No season is modeled: a cycle of {period} steps takes {2 * period} values or more.")
    if backtest is None:
        warnings.append("The history is too short for a backtest, so the forecast's accuracy is untested.")
    elif backtest.mae >= backtest.seasonal_naive_mae > 0:
        warnings.append(
            "In the backtest, the forecast was no better than the seasonal naive one, which repeats the last "
            f"{'season' if response.settings.season > 1 else 'value'}: its mean absolute error was "
            f"{backtest.mae:,.4g} against {backtest.seasonal_naive_mae:,.4g}."
        )
    if options.horizon > count:
        warnings.append("The horizon is longer than the history, so the later steps are unreliable.")
    return warnings


def _list_limit_warnings(values: Float64Array, response: ForecastResponse) -> list[str]:
    warnings, floor, cap = [], response.settings.floor, response.settings.cap
    if any(step.low == floor and step.high > step.low for step in response.forecast):
        warnings.append(f"The floor of {floor:g} applies: the band would otherwise extend below it.")
    if any(step.high == cap and step.high > step.low for step in response.forecast):
        warnings.append(f"The cap of {cap:g} applies: the band would otherwise extend above it.")
    if (floor is not None and np.nanmin(values) < floor) or (cap is not None and np.nanmax(values) > cap):
        warnings.append("The history has values below the floor or above the cap.")
    return warnings


def _run_paper_model(
    series: Series, history: ForecastHistory, times: Float64Array, options: ForecastOptions
) -> ForecastResponse:
    start = options.start or "last"
    model = build_growth_model(
        series.values,
        history.step,
        options.horizon,
        start=start,
        rate_bounds=options.rate_bounds,
        drift_bounds=options.drift_bounds,
        noise=options.build_noise(len(series.values)),
    )
    rng = np.random.default_rng(options.seed)
    solution = solve_box_model(model.build_box_model(), options.solver, rng)
    members = solution.sample_members(MEMBER_COUNT, rng)
    paths, means = model.simulate_paths(members, rng), model.compute_means(solution)
    if options.floor is not None or options.cap is not None:
        paths = np.clip(paths, options.floor, options.cap)
        means = np.clip(paths.mean(axis=0), options.floor, options.cap)
    rate_bounds, drift_bounds = zip(model.box.lower, model.box.upper, strict=True)
    mean_rate, mean_drift = solution.mean_parameters
    return ForecastResponse(
        **dict(EnsembleSummary.from_paths(paths, means, times, options, _PAPER_BAND_MEANING, rng)),
        **dict(SolverDiagnostics.from_solution(solution)),
        history=history,
        settings=ForecastSettings(
            model="paper",
            start=start,
            floor=options.floor,
            cap=options.cap,
            start_value=model.future.start_value,
            rate_bounds=rate_bounds,
            drift_bounds=drift_bounds,
            mean_rate=mean_rate,
            mean_drift=mean_drift,
        ),
        densities=_build_densities(model.noise, solution, members) if options.densities else None,
    )


def _build_densities(noise: IntervalNoise, solution: Solution, members: WeightedPoints) -> ForecastDensities:
    rates, drifts, density = compute_parameter_grid(solution, members, _GRID_SIZE)
    indices = np.flatnonzero(noise.half_width > 1e-12 * solution.model.unit)
    noise, theta = IntervalNoise(noise.lower[indices], noise.upper[indices]), solution.theta[indices]
    curves = noise.compute_density(theta, np.linspace(noise.lower, noise.upper, _NOISE_POINT_COUNT)).T
    rows = zip(
        indices.tolist(), noise.lower, noise.upper, noise.compute_moments(theta)[0], curves, strict=True
    )
    return ForecastDensities(
        parameters=ParameterDensity(rate=rates.tolist(), drift=drifts.tolist(), density=density.tolist()),
        noise=[
            NoiseDensity(index=index, lower=lower, upper=upper, mean=mean, density=curve.tolist())
            for index, lower, upper, mean, curve in rows
        ],
    )
