import numpy as np
import pytest

from app.core.errors import InvalidInput
from tests.support.erml_examples import generate_lagged_system, get_steps, run_regress
from tests.support.regress_reference import SMALL_REGRESSION, solve_small_regression


@pytest.mark.parametrize("moments", [1, 2, "rms"])
def test_regress_matches_independent_quadrature(moments):
    theta, means, deviations = solve_small_regression(moments)
    (output,) = run_regress(**SMALL_REGRESSION, moments=moments)["outputs"]
    assert output["theta"] == pytest.approx(theta, rel=1e-3, abs=1e-3)
    assert output["mean_parameters"] == pytest.approx(means, abs=1e-4)
    assert output["parameter_deviations"] == pytest.approx(deviations, abs=1e-4)
    assert get_steps(output) == pytest.approx(np.dot([[2, 1], [0.5, 2]], means), abs=1e-3)


@pytest.mark.parametrize("priors", [{}, {"noise_bound": 0.5, "bounds": [-2, 2]}], ids=["default", "uniform"])
def test_bands_cover_generated_lagged_system(priors):
    covered = []
    for seed in range(2):
        request, future = generate_lagged_system(seed, steps=150, uniform=bool(priors))
        for output, actual in zip(run_regress(**request, **priors)["outputs"], future.T, strict=True):
            covered.append((get_steps(output, "low") <= actual) & (actual <= get_steps(output, "high")))
    assert np.mean(covered) == pytest.approx(0.9, abs=0.05)


@pytest.mark.parametrize("scale", [1e-6, 1e6])
def test_regress_recovers_exact_system_with_intercept(scale):
    inputs = np.random.default_rng(0).normal(50, 3, 30)
    outputs = scale * (2 * inputs - np.roll(inputs, 1) + 7)
    (output,) = run_regress(inputs=inputs, outputs=outputs, future_inputs=[55], lags=1, intercept=True)[
        "outputs"
    ]
    assert np.divide(output["mean_parameters"], scale) == pytest.approx([2, -1, 7], abs=1e-4)


def test_wide_bounds_give_least_squares_parameters():
    request = {name: SMALL_REGRESSION[name] for name in ("inputs", "outputs", "future_inputs")}
    (output,) = run_regress(**request, bounds=[-1e9, 1e9])["outputs"]
    expected = np.dot(request["inputs"], request["outputs"]) / np.dot(request["inputs"], request["inputs"])
    assert output["mean_parameters"] == pytest.approx([expected], abs=1e-3)


def test_first_moment_bands_are_wider_and_say_so():
    first, second = (run_regress(**SMALL_REGRESSION, moments=moments)["outputs"][0] for moments in (1, 2))
    assert first["forecast"][0]["high"] > second["forecast"][0]["high"]
    assert "not the forecast's error" in first["band_meaning"]


def test_second_moment_has_no_multiplier_under_tight_bounds():
    (output,) = run_regress(**SMALL_REGRESSION | {"bounds": [[0.72, 0.74], [0.29, 0.31]]})["outputs"]
    assert output["theta"][-1] == 0


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"outputs": [1, 2]}, "6 rows and outputs 2"),
        ({"future_inputs": [[1, 2]]}, r"future_inputs\[0\] has 2 numbers"),
        ({"bounds": [[0, 1]]}, "1 intervals for 2 parameters"),
        ({"lags": 3}, "too few for 4 parameters"),
        ({"noise_bound": 0.01}, "the noise falls short by 0.1"),
        ({"inputs": [1] * 6, "bounds": None}, "linearly dependent"),
        ({"moments": "rms", "outputs": [-1] * 6}, "only positive values"),
    ],
)
def test_regress_rejects_invalid_request_with_cause(change, message):
    with pytest.raises(InvalidInput, match=message):
        run_regress(**SMALL_REGRESSION | change)
