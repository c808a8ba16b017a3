import numpy as np
import pytest

from app.core.errors import InvalidInput
from tests.support.erml_examples import EXAMPLE_2, get_column, get_steps, run_forecast

# From a 400 x 400 product rule.
THETA = [0, -0.383301, -0.398355, -0.583924, -0.380243, -0.467850, -0.181174, 0.888081]
MEANS = {"last": [6.291739, 6.919289, 7.607310, 8.355960], "first": [6.322822, 6.884933, 7.488360, 8.141369]}


@pytest.mark.parametrize("start", MEANS)
def test_example_2_matches_reference(start):
    response = run_forecast(**EXAMPLE_2, start=start)
    assert response["theta"] == pytest.approx(THETA, abs=1e-6)
    assert get_steps(response) == pytest.approx(MEANS[start], abs=1e-6)
    assert response["residual"] < 1e-9


def test_bands_and_trajectories_match_independent_simulation():
    rng = np.random.default_rng(0)
    rate, drift = rng.uniform([-0.025, -0.002], [0.075, 0.001], (200_000, 2)).T[:, :, None]
    growth = np.exp((rate + drift * np.arange(8)) * np.arange(8) * 5)
    weights = np.exp(-3.026 * growth @ THETA)
    paths = 5.724 * growth[:, 1:5] + rng.uniform(-0.5, 0.5, (200_000, 4))
    low, high = np.quantile(paths, [0.1, 0.9], axis=0, weights=weights, method="inverted_cdf")
    response = run_forecast(**EXAMPLE_2, level=0.8, trajectories=1000)
    assert get_steps(response, "low") == pytest.approx(low, rel=0.01)
    assert get_steps(response, "high") == pytest.approx(high, rel=0.01)
    assert np.mean((low < response["trajectories"]) & (response["trajectories"] < high)) == pytest.approx(
        0.8, abs=0.04
    )


def test_densities_integrate_to_one_and_match_means():
    response = run_forecast(**EXAMPLE_2)
    grid = response["densities"]["parameters"]
    mass = np.array(grid["density"]) * np.diff(grid["rate"])[0] * np.diff(grid["drift"])[0]
    assert mass.sum() == pytest.approx(1, abs=0.005)
    assert mass.sum(axis=0) @ grid["rate"] == pytest.approx(response["settings"]["mean_rate"], rel=0.01)
    assert get_column(response["densities"]["noise"], "index") == list(range(8))
    for noise in response["densities"]["noise"]:
        x = np.linspace(noise["lower"], noise["upper"], len(noise["density"]))
        assert np.trapezoid(noise["density"], x) == pytest.approx(1, abs=0.005)
        assert np.trapezoid(x * noise["density"], x) == pytest.approx(noise["mean"], abs=0.005 * x[-1])


def test_noise_bounds_set_interval_per_value():
    intervals = [[0, 0], *[[-0.5, 0.5]] * 6, [0.1, 0.3]]
    response = run_forecast(**EXAMPLE_2 | {"noise_bound": None}, noise_bounds=intervals)
    noises = response["densities"]["noise"]
    assert get_column(noises, "index") == list(range(1, 8))
    assert 0.1 < noises[-1]["mean"] < 0.3 and response["residual"] < 1e-6


def test_infeasibility_error_states_sufficient_noise_bound():
    with pytest.raises(InvalidInput, match=r"values\[7\].*noise_bound well above 0\.012,") as error:
        run_forecast(**EXAMPLE_2 | {"noise_bound": 0.01})
    assert error.value.code == "infeasible_balances"
    assert run_forecast(**EXAMPLE_2 | {"noise_bound": 0.013})["residual"] < 1e-6


def test_monte_carlo_solver_solves_example_2():
    assert run_forecast(**EXAMPLE_2, solver="monte_carlo")["theta"] == pytest.approx(THETA, abs=0.01)


def test_omitted_bounds_are_estimated():
    curve = 3 * np.exp((0.05 - 0.001 * np.arange(13)) * np.arange(13))
    response = run_forecast(values=curve[:10], horizon=3, start="first")
    assert response["settings"]["model"] == "paper"
    assert get_steps(response) == pytest.approx(curve[10:], rel=0.001)


def test_paper_model_explains_bands_and_respects_cap():
    response = run_forecast(**EXAMPLE_2, cap=7)
    assert "not the forecast's error" in response["band_meaning"]
    assert get_steps(response, "high").max() == 7 > get_steps(response).max()
