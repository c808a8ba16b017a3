"""Independent solutions of a small regress problem: product quadrature, and a generic root finder."""

import numpy as np
from scipy.optimize import root
from scipy.special import softmax

SMALL_REGRESSION = {
    "inputs": [1.0, 2.0, 0.5, 1.5, 2.5, 1.0],
    "outputs": [0.0, 1.75, 1.1, 1.2, 2.45, 1.4],
    "future_inputs": [2.0, 0.5],
    "lags": 1,
    "bounds": [0, 1],
    "prior": {"mean": 0.4, "deviation": 0.5},
    "noise_bound": 0.6,
    "noise_deviation": 0.3,
}


def solve_small_regression(moments):
    """Return the multipliers, and the parameters' means and standard deviations."""
    inputs, targets = np.array(SMALL_REGRESSION["inputs"]), np.array(SMALL_REGRESSION["outputs"][1:])
    rows = np.column_stack([inputs[1:], inputs[:-1]])
    roots, masses = np.polynomial.legendre.leggauss(80)
    points = np.stack(np.meshgrid(roots, roots)).reshape(2, -1).T / 2 + 0.5
    log_prior = np.log(np.outer(masses, masses)).ravel() - ((points - 0.4) ** 2).sum(axis=1) / (2 * 0.5**2)
    noise = 0.6 * roots
    log_noise_prior = np.log(masses) - noise**2 / (2 * 0.3**2)
    outputs, count = rows @ points.T, len(targets)
    squares = ((outputs - targets[:, None]) ** 2).sum(axis=0)

    def compute_mean_balances(theta):
        weights = softmax(log_prior - theta[:count] @ outputs - theta[count:].sum() * squares)
        mean_noise = softmax(log_noise_prior - np.outer(theta[:count], noise), axis=1) @ noise
        limit = np.linalg.lstsq(rows, targets)[1][0] * count / (count - 2)
        return weights, np.append(outputs @ weights + mean_noise - targets, squares @ weights - limit)[
            : len(theta)
        ]

    def compute_rms_balances(unknowns):
        """The stationarity conditions also involve the mean outputs and noises, which are solved for."""
        theta, mean_output, mean_noise = unknowns.reshape(3, count, 1)
        weights = softmax(log_prior - (theta * outputs * (outputs + 2 * mean_noise)).sum(axis=0))
        noise_weights = softmax(log_noise_prior - theta * noise * (noise + 2 * mean_output), axis=1)
        first, first_noise = outputs @ weights, noise_weights @ noise
        second = outputs**2 @ weights + 2 * first * first_noise + noise_weights @ noise**2
        return weights, np.concatenate(
            [np.sqrt(second) - targets, first - mean_output[:, 0], first_noise - mean_noise[:, 0]]
        )

    compute_balances = compute_rms_balances if moments == "rms" else compute_mean_balances
    starts = {
        1: np.zeros(count),
        2: np.append(np.zeros(count), 5),
        "rms": np.outer([0, 1, 0], targets).ravel(),
    }
    solution = root(lambda unknowns: compute_balances(unknowns)[1], starts[moments], tol=1e-12)
    weights, residuals = compute_balances(solution.x)
    assert np.abs(residuals).max() < 1e-8
    means = weights @ points
    return solution.x[: count + (moments == 2)], means, np.sqrt(weights @ (points - means) ** 2)
