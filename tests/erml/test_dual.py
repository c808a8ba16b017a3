import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy.integrate import quad
from scipy.optimize import minimize
from scipy.special import expit, rel_entr, softmax
from scipy.stats import norm

from app.erml.classifier.center import compute_smoothed_sigmoid
from app.erml.sampling.nodes import Box
from app.erml.sampling.proposal import ImportanceProposal
from app.erml.solver.dual import Balances, DualProblem, solve_newton
from app.erml.solver.noise import IntervalNoise


def build_zero_noise(count):
    return IntervalNoise.from_half_widths(np.zeros(count))


@pytest.mark.parametrize("theta", [0, 1e-9, 0.019, -0.021, 0.7, -30, 200])
def test_noise_moments_and_entropy_equal_their_integrals(theta):
    noise, multiplier = IntervalNoise(np.array([-0.5]), np.array([1.5])), np.array([float(theta)])

    def compute_weighted_integral(function):
        return quad(lambda x: function(x) * np.exp(-theta * x), -0.5, 1.5, epsabs=0, epsrel=1e-11)[0]

    total = compute_weighted_integral(lambda x: 1)
    mean = compute_weighted_integral(lambda x: x) / total
    variance = compute_weighted_integral(lambda x: (x - mean) ** 2) / total
    assert np.ravel(noise.compute_moments(multiplier)) == pytest.approx([mean, variance], rel=1e-7)
    assert noise.compute_entropy(multiplier) == pytest.approx(theta * mean + np.log(total / 2), abs=1e-8)
    assert noise.compute_density(multiplier, np.zeros((1, 1))) == pytest.approx(1 / total)


def test_newton_matches_primal_optimizer():
    rng = np.random.default_rng(0)
    outputs, prior = rng.random((2, 12)), softmax(rng.normal(size=12))
    targets = outputs @ softmax(rng.normal(size=12))
    primal = minimize(
        lambda weights: rel_entr(weights, prior).sum(),
        prior,
        bounds=[(1e-9, 1)] * 12,
        constraints={"type": "eq", "fun": lambda weights: [*(outputs @ weights - targets), sum(weights) - 1]},
        tol=1e-13,
    )
    density = solve_newton(DualProblem(outputs, np.log(prior), Balances(targets, build_zero_noise(2))))
    assert density.weights == pytest.approx(primal.x, abs=1e-5)
    assert density.entropy == pytest.approx(-primal.fun, abs=1e-8)


@given(st.integers(0, 10**6), st.integers(1, 12), st.floats(0, 0.5), st.floats(0.1, 10))
def test_newton_recovers_generating_multipliers(seed, count, noise_bound, strength):
    rng = np.random.default_rng(seed)
    outputs, theta = rng.random((count, 500)), strength * rng.normal(size=count) / np.sqrt(count)
    noise = IntervalNoise(-noise_bound * rng.random(count), noise_bound * rng.random(count))
    targets = outputs @ softmax(-theta @ outputs) + noise.compute_moments(theta)[0]
    density = solve_newton(DualProblem(outputs, np.zeros(500), Balances(targets, noise)))
    assert density.theta == pytest.approx(theta, abs=1e-5)


def test_newton_reports_residual_of_infeasible_target():
    outputs = np.linspace(0, 1, 50)[None]
    assert (
        solve_newton(
            DualProblem(outputs, np.zeros(50), Balances(np.array([1.2]), build_zero_noise(1)))
        ).residual
        >= 0.2
    )


def test_importance_nodes_integrate_over_whole_box():
    box = Box(np.array([0.0, -1]), np.array([2.0, 3]))
    grid = box.build_gauss_legendre_nodes(100)
    ridge = softmax(grid.log_volume - 50 * (grid.points @ [1, -1]) ** 2)
    nodes = ImportanceProposal.fit_points(box, grid.points, ridge).sample_nodes(
        2**14, np.random.default_rng(0)
    )
    assert np.mean(np.abs(nodes.points @ [1, -1]) < 0.3) > 0.5
    assert np.exp(nodes.log_volume).sum() == pytest.approx(8, rel=0.01)
    assert np.exp(nodes.log_volume) @ nodes.points[:, 0] ** 2 == pytest.approx(32 / 3, rel=0.01)


@pytest.mark.parametrize(("mean", "variance"), [(0.3, 1), (-4, 0.01), (2, 400)])
def test_smoothed_sigmoid_equals_gaussian_mean_of_sigmoid(mean, variance):
    logits = np.linspace(-200, 200, 400_001)
    weights = softmax(norm.logpdf(logits, mean, np.sqrt(variance)))
    output = expit(logits)
    slope = output * (1 - output)
    expected = np.array([np.logaddexp(0, logits), output, slope, slope * (1 - 2 * output)]) @ weights
    assert np.ravel(compute_smoothed_sigmoid(np.array([mean]), np.array([variance]))) == pytest.approx(
        expected, abs=1e-4
    )
