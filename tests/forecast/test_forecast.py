import csv
import json

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st

from app.core.errors import InvalidInput, LimitExceeded
from app.erml.solver.dual import solve_newton
from app.forecast.ensemble import EnsembleOptions, ForecastEnsemble
from tests.support.erml_examples import WORLD, get_steps, run_forecast, run_forecast_batch


def generate_seasonal_series(period, count, noise=2.0, seed=0):
    """Return noisy values and their noise-free signal, which has a trend and a random profile."""
    rng, steps = np.random.default_rng(seed), np.arange(count)
    signal = 200 + 0.1 * steps + rng.normal(0, 20, period)[steps % period]
    return signal + rng.normal(0, noise, count), signal


@pytest.mark.parametrize(
    "curve",
    [
        lambda i: 5 + 0 * i,
        lambda i: 0 * i,
        lambda i: 10 + 10 * i,
        lambda i: 4 - i,
        lambda i: 2**i,
        lambda i: 100 * 0.7**i,
        lambda i: (i + 1) ** 2,
    ],
)
def test_forecast_continues_regular_series(curve):
    values = curve(np.arange(12.0))
    assert get_steps(run_forecast(values=values[:8], horizon=4)) == pytest.approx(values[8:], rel=0.005)


@pytest.mark.parametrize(("scale", "step"), [(1e-90, 1e-6), (1e3, 1), (1e90, 3e7)])
def test_forecast_is_independent_of_units(scale, step):
    plain = run_forecast(**WORLD)
    scaled = run_forecast(values=np.multiply(WORLD["values"], scale), step=step, horizon=4)
    assert get_steps(scaled) / scale == pytest.approx(get_steps(plain), rel=1e-6)
    assert get_steps(scaled, "high") / scale == pytest.approx(get_steps(plain, "high"), rel=1e-3)


def test_forecast_follows_recent_slope():
    assert 57 < get_steps(run_forecast(values=[10, 20, 30, 40, 50, 52, 54, 56], horizon=2))[0] < 60


def test_forecast_averages_out_noise_unless_start_is_last():
    histories = [100 + np.append(noise, 12) for noise in np.random.default_rng(0).normal(0, 5, (15, 40))]
    smoothed, anchored = (
        np.median([get_steps(run_forecast(values=values, horizon=1, start=start)) for values in histories])
        for start in (None, "last")
    )
    assert (smoothed, anchored) == pytest.approx((100, 112), abs=3)


def test_forecast_of_intermittent_counts_is_near_their_mean():
    for values in np.random.default_rng(1).poisson(0.3, (4, 100)).tolist():
        assert get_steps(run_forecast(values=values, horizon=12)).mean() == pytest.approx(0.3, abs=0.2)


def test_single_jump_does_not_compound():
    assert get_steps(run_forecast(values=[1, 1, 1, 1, 1, 1, 100], horizon=4)).max() < 500


@pytest.mark.parametrize("length", [30, 40, *range(73, 97, 6)])
def test_forecast_of_cyclic_series_stays_near_history(length):
    rng = np.random.default_rng(length)
    values = 300 * np.exp(2 * np.sin(np.arange(length) * np.pi / 12) + rng.normal(0, 0.1, length))
    assert get_steps(run_forecast(values=values, horizon=48)).max() < 2 * values.max()


@pytest.mark.parametrize("period", [4, 7, 12, 19, 24, 52])
def test_forecast_detects_and_continues_season(period):
    values, signal = generate_seasonal_series(period, 7 * period)
    response = run_forecast(values=values[:-period], horizon=period)
    assert response["settings"]["season"] == period
    assert np.abs(get_steps(response) - signal[-period:]).mean() < 2.5


def test_hourly_forecast_includes_weekly_cycle():
    values, signal = generate_seasonal_series(24, 24 * 35)
    weekend = 40 * (np.arange(len(values)) // 24 % 7 >= 5)
    response = run_forecast(values=(values - weekend)[:-72], horizon=72)
    assert (response["settings"]["season"], response["settings"]["outer_season"]) == (24, 168)
    assert np.abs(get_steps(response) - (signal - weekend)[-72:]).mean() < 4


def test_season_option_overrides_detection_and_needs_two_cycles():
    values = generate_seasonal_series(12, 48)[0]
    assert run_forecast(values=values, horizon=3, season=1)["settings"]["season"] == 1
    assert run_forecast(values=values, horizon=3, season=24)["settings"]["season"] == 24
    assert "takes 24 values" in run_forecast(values=values[:20], horizon=3, season=12)["warnings"][0]


def test_forecast_bridges_gaps_and_keeps_phase():
    values, signal = generate_seasonal_series(12, 84)
    missing = {0, 10, 11, 12, 13, 40, 65, 70, 71}
    response = run_forecast(
        values=[None if step in missing else values[step] for step in range(72)], horizon=12
    )
    assert np.abs(get_steps(response) - signal[72:]).mean() < 2.5
    assert "9 of 72" in response["warnings"][0] and response["history"]["values"][10] is None


def test_forecast_at_floor_has_positive_band_width_and_warning():
    response = run_forecast(values=[61, 49, 40, 27, 16, 5], horizon=4)
    assert (get_steps(response, "low") < get_steps(response)).all()
    assert (get_steps(response) < get_steps(response, "high")).all()
    assert any("floor of 0 applies" in warning for warning in response["warnings"])


def test_floor_and_cap_limit_every_output():
    assert get_steps(run_forecast(values=[61, 49, 40, 27, 16, 5], horizon=4, floor=-100))[-1] < -20
    response = run_forecast(values=[60, 68, 75, 84, 91, 97], horizon=4, cap=100)
    assert np.max(response["trajectories"]) == np.max(response["bands"][-1]["high"]) == 100
    assert 95 < get_steps(response)[-1] < 100
    assert any("cap of 100 applies" in warning for warning in response["warnings"])


def test_backtest_reports_seasonal_naive_error_of_held_out_values():
    steps = np.arange(60.0)
    backtest = run_forecast(values=100 + steps + 30 * (steps % 4 == 0), horizon=4)["backtest"]
    assert (backtest["held_out"], backtest["horizon"], backtest["seasonal_naive_mae"]) == (12, 4, 4)
    assert backtest["mae"] < 0.5


def test_backtest_warns_when_forecast_is_no_better_than_naive():
    response = run_forecast(values=[*range(100, 300, 10), *range(290, 270, -2)], horizon=10)
    assert response["backtest"]["mae"] > response["backtest"]["seasonal_naive_mae"]
    assert any("no better than the seasonal naive" in warning for warning in response["warnings"])


def test_backtest_forecasts_ignore_held_out_values():
    values = generate_seasonal_series(12, 60)[0]
    full, truncated = (ForecastEnsemble(part, EnsembleOptions(), 48) for part in (values, values[:48]))
    origin, leads = np.array([47]), np.arange(1, 13)
    forecasts = [
        each.predict_members(origin, leads) @ solve_newton(each.problem).weights for each in (full, truncated)
    ]
    assert forecasts[0] == pytest.approx(forecasts[1], rel=1e-12)


GENERATORS = {
    "noisy level": lambda noise: 100 + 5 * noise,
    "noisy trend": lambda noise: 50 + 3 * np.arange(len(noise)) + 5 * noise,
    "random walk": np.cumsum,
}


@pytest.mark.parametrize("kind", GENERATORS)
def test_bands_cover_generated_series(kind):
    covered = []
    for noise in np.random.default_rng(1).normal(size=(50, 24)):
        values = GENERATORS[kind](noise)
        response = run_forecast(values=values[:20], horizon=4)
        covered.append(
            (get_steps(response, "low") <= values[20:]) & (values[20:] <= get_steps(response, "high"))
        )
    assert 0.8 <= np.mean(covered) <= 0.98


@pytest.mark.filterwarnings("error::RuntimeWarning")
@given(st.lists(st.floats(-1e12, 1e12) | st.floats(0, 10) | st.none(), max_size=30), st.integers(1, 40))
def test_any_series_gives_ordered_forecast_or_error(values, horizon):
    try:
        response = run_forecast(values=values, horizon=horizon)
    except InvalidInput as error:
        assert error.code == "too_few_values" or "another unit" in error.detail
        return
    low, median, high = (get_steps(response, name) for name in ("low", "median", "high"))
    assert (low <= median).all() and (median <= high).all() and np.isfinite(get_steps(response)).all()
    assert min(value for value in values if value is not None) < 0 or low.min() >= 0


def test_pasted_years_become_forecast_times():
    rows = [f"{1960 + 5 * i};{value}".replace(".", ",") for i, value in enumerate(WORLD["values"])]
    response = run_forecast(series="\n".join(["Year;Billions", *rows]), horizon=4)
    assert list(get_steps(response, "time")) == [2000, 2005, 2010, 2015]
    assert list(get_steps(response)) == list(get_steps(run_forecast(**WORLD)))


def test_dates_set_season_and_label_steps():
    dates, values = pd.bdate_range(end="2024-03-14", periods=20), generate_seasonal_series(5, 20, noise=20)[0]
    response = run_forecast(
        series="\n".join(map("{:%Y-%m-%d},{:.2f}".format, dates, values, strict=True)), horizon=2
    )
    assert list(get_steps(response, "date")) == ["2024-03-15", "2024-03-18"]
    assert (response["settings"]["season"], response["history"]["dates"][-1]) == (5, "2024-03-14")


def test_batch_matches_single_forecasts_and_isolates_errors():
    results = run_forecast_batch(values={"world": WORLD["values"], "new": [1, 2]}, horizon=4)["results"]
    assert results[0]["result"]["forecast"] == run_forecast(values=WORLD["values"], horizon=4)["forecast"]
    assert (results[1]["name"], results[1]["error"]["code"]) == ("new", "too_few_values")


def test_batch_rejects_too_many_steps():
    with pytest.raises(LimitExceeded, match="Split the batch"):
        run_forecast_batch(values={str(index): [1] * 10 for index in range(1000)}, horizon=200)


@pytest.mark.parametrize(
    ("fields", "message"),
    [
        ({"values": [1, 2]}, "at least 3 values"),
        ({"values": [None] * 4}, "at least 3 values"),
        ({"series": "7", "start": "first"}, "at least 2 values"),
        ({}, "exactly one of values and series"),
        ({"values": [1, 0, 2], "noise_bound": 1}, r"values\[1\] is 0"),
        ({"values": [1, None, 2], "noise_bound": 1}, r"values\[1\] is missing"),
        ({"values": [1, 2, 3], "rate_bounds": [0, 50]}, "Narrow rate_bounds"),
        ({"values": [1, 2, 3], "noise_bound": 1, "season": 4}, "has no season"),
        ({"values": [1] * 251, "start": "first"}, "at most 250"),
        ({"values": [1, 2, 1e308]}, "values.2"),
        ({"values": [1, 2, 3], "floor": 5, "cap": 5}, "floor must be below cap"),
        ({"series": "2001;1\n2002;2\n2003;4", "step": 5}, "1 apart, but step is 5"),
        ({"series": "year;a;b\n2001;1;5\n2002;2;6\n2003;4;9"}, "2 series: 'a', 'b'. Set column"),
        ({"series": "year;a;b\n2001;1;5\n2002;2;6\n2003;4;9", "column": "c"}, "'c' is not among"),
        ({"series": "2020-01-01 01:00;1\n2020-01-01 02:00;2", "timezone": "../x"}, "not an IANA name"),
    ],
)
def test_forecast_rejects_invalid_request_with_cause(fields, message):
    with pytest.raises(InvalidInput, match=message):
        run_forecast(**{"horizon": 2} | fields)


def test_forecast_beats_straight_line_on_populations(reference_data):
    with (reference_data / "population" / "thousands.csv").open() as file:
        table = np.array([row[2:] for row in list(csv.reader(file))[1:]], float)
    past, future = table[:, :8], table[:, 8:]
    responses = [run_forecast(values=values, step=5, horizon=4) for values in past]
    mean, low, high = (
        np.array([get_steps(each, name) for each in responses]) for name in ("mean", "low", "high")
    )
    errors = np.abs(mean / future - 1)
    line_errors = np.abs((past[:, -1:] + np.diff(past[:, -2:]) * [1, 2, 3, 4]) / future - 1)
    assert np.median(errors.mean(axis=1)) <= np.median(line_errors.mean(axis=1))
    assert np.median(errors[:, -1]) <= np.median(line_errors[:, -1])
    assert 0.8 <= np.mean((low <= future) & (future <= high)) <= 0.98


def test_forecast_beats_seasonal_naive_on_competition_series(reference_data):
    lines = (reference_data / "series" / "m3_monthly.jsonl").read_text().splitlines()[1::10]
    ratios = []
    for case in map(json.loads, lines):
        forecasts = [
            get_steps(run_forecast(values=case["history"], horizon=18)),
            np.resize(case["history"][-12:], 18),
        ]
        ratios.append(np.divide(*np.abs(np.subtract(forecasts, case["future"])).mean(axis=1)))
    assert np.exp(np.log(ratios).mean()) < 0.85
