"""Equations 3 to 7 on a fixed set of nodes, solved by Newton's method on the convex dual.

The densities P(a) ~ P0(a) exp(-theta . f(a)) and Q_i(x) ~ exp(-theta_i x) meet the balances
E f + E noise = y exactly where theta minimises

    J(theta) = ln Z(theta) + sum_i ln Q_i(theta_i) + theta . y.

The gradient of J is the balances' residual, and its Hessian is Cov f + Cov noise.
"""

from dataclasses import dataclass
from typing import Any

import numpy as np

from app.core.records import Float64Array
from app.erml.solver.noise import IntervalNoise, Noise

# Outputs that span many orders of magnitude need hundreds of steps, which is affordable with few nodes.
_MIN_STEPS, _MAX_STEPS, _MAX_VALUES_VISITED = 50, 1500, 4 * 10**8
_MAX_BACKTRACKS = 40
_BLOCK_VALUES = 1 << 15
_SMALL_BALANCE_COUNT, _LARGE_NODE_COUNT = 8, 50_000
_SUBSAMPLE_STRIDE = 13  # prime, to avoid aliasing with a product grid


@dataclass(frozen=True)
class Balances[NoiseType: Noise = IntervalNoise]:
    """The constraints E f + E noise = targets, one per observation.

    With a `basis` (observations, balances), only those projections of the constraints are imposed, and an
    observation's multiplier is its row of `basis` times theta.
    """

    targets: Float64Array
    noise: NoiseType
    basis: Float64Array | None = None

    def project(self, values: Float64Array) -> Float64Array:
        return values if self.basis is None else values @ self.basis

    def expand_multipliers(self, theta: Float64Array) -> Float64Array:
        return theta if self.basis is None else self.basis @ theta

    def compute_dual_term(self, theta: Float64Array) -> float:
        """Return J(theta) without the term ln Z(theta)."""
        multipliers = self.expand_multipliers(theta)
        return float(self.noise.compute_log_partition(multipliers).sum() + multipliers @ self.targets)

    def compute_required_outputs(self, theta: Float64Array) -> tuple[Float64Array, Float64Array]:
        """Return the E f that meets the balances given the noise's mean, and the noise's covariance."""
        mean, variance = self.noise.compute_moments(self.expand_multipliers(theta))
        if self.basis is None:
            return self.targets - mean, np.diag(variance)
        return self.project(self.targets - mean), compute_weighted_gram(self.basis, variance)


@dataclass(frozen=True)
class DualProblem:
    """`outputs` (balances, nodes) holds f at each node, and `log_prior` the log of each node's prior mass.

    With a `design` (balances, statistics), f is `design @ outputs`. This is far cheaper for a linear model,
    whose many balances depend on few statistics.
    """

    outputs: Float64Array
    log_prior: Float64Array
    balances: Balances[Any]
    design: Float64Array | None = None

    def compute_tilt(self, theta: Float64Array) -> Float64Array:
        """Return theta . f at each node."""
        return np.asarray((theta if self.design is None else theta @ self.design) @ self.outputs)

    def apply_design(self, statistics: Float64Array) -> Float64Array:
        return statistics if self.design is None else self.design @ statistics


@dataclass(frozen=True)
class DiscreteDensity:
    """The density that `theta` defines on a problem's nodes, with the residual of each balance."""

    theta: Float64Array
    weights: Float64Array
    log_partition: float
    mean_outputs: Float64Array
    residuals: Float64Array

    @property
    def residual(self) -> float:
        return float(np.abs(self.residuals).max())

    @property
    def entropy(self) -> float:
        """The parameters' entropy relative to the prior masses (the first term of equation 3)."""
        return self.log_partition + float(self.theta @ self.mean_outputs)

    @property
    def effective_sample_size(self) -> float:
        return 1 / float(self.weights @ self.weights)


def compute_weighted_gram(rows: Float64Array, weights: Float64Array) -> Float64Array:
    """Return rows' diag(weights) rows. `weights` must be non-negative."""
    scaled = rows * np.sqrt(weights)[:, None]
    gram: Float64Array = scaled.T @ scaled
    return gram


def compute_density(problem: DualProblem, theta: Float64Array) -> DiscreteDensity:
    weights, log_partition = normalize_log_weights(problem.log_prior - problem.compute_tilt(theta))
    mean = problem.apply_design(problem.outputs @ weights)
    return DiscreteDensity(
        theta, weights, log_partition, mean, mean - problem.balances.compute_required_outputs(theta)[0]
    )


def solve_newton(
    problem: DualProblem, *, start: Float64Array | None = None, tolerance: float = 1e-10
) -> DiscreteDensity:
    """Return the last iterate, whose residual exceeds `tolerance` if these nodes are infeasible."""
    outputs, balances = problem.outputs, problem.balances
    theta = _estimate_initial_theta(problem) if start is None else start
    exponents = problem.log_prior - problem.compute_tilt(theta)
    weights, log_partition = normalize_log_weights(exponents)
    dual = log_partition + balances.compute_dual_term(theta)
    for _ in range(min(max(_MAX_VALUES_VISITED // outputs.size, _MIN_STEPS), _MAX_STEPS)):
        statistics = outputs @ weights
        mean = problem.apply_design(statistics)
        required, noise_covariance = balances.compute_required_outputs(theta)
        density = DiscreteDensity(theta, weights, log_partition, mean, mean - required)
        if density.residual <= tolerance or _proves_infeasible(problem, theta, exponents, dual):
            break
        covariance = problem.apply_design(
            problem.apply_design(_compute_covariance(outputs, weights, statistics)).T
        )
        step = compute_newton_step(covariance + noise_covariance, density.residuals)
        change, predicted_decrease = problem.compute_tilt(step), float(step @ density.residuals)
        rounding = 1e-14 * (1 + abs(log_partition) + abs(dual))
        for _ in range(_MAX_BACKTRACKS):
            trial_exponents = exponents - change
            weights, log_partition = normalize_log_weights(trial_exponents)
            trial_dual = log_partition + balances.compute_dual_term(theta + step)
            if trial_dual <= dual - 0.05 * predicted_decrease + rounding:
                break
            step, change, predicted_decrease = step / 3, change / 3, predicted_decrease / 3
        else:
            break
        theta, exponents, dual = theta + step, trial_exponents, trial_dual
    return density


def _estimate_initial_theta(problem: DualProblem) -> Float64Array:
    """Solve on a subsample of the nodes if there are few balances and many nodes, else return zeros."""
    count, nodes = problem.outputs.shape
    if problem.design is not None:
        return np.zeros(len(problem.design))
    if count <= _SMALL_BALANCE_COUNT and nodes >= _LARGE_NODE_COUNT:
        subsampled = DualProblem(
            problem.outputs[:, ::_SUBSAMPLE_STRIDE].copy(),
            problem.log_prior[::_SUBSAMPLE_STRIDE],
            problem.balances,
        )
        estimate = solve_newton(subsampled, tolerance=5e-3)
        # A node outside the subsample may have extreme outputs and receive all the weight.
        max_exponent = (problem.log_prior - estimate.theta @ problem.outputs).max()
        if estimate.effective_sample_size > 10 * count and max_exponent < estimate.log_partition:
            return estimate.theta
    return np.zeros(count)


def normalize_log_weights(exponents: Float64Array) -> tuple[Float64Array, float]:
    """Return softmax(exponents) and logsumexp(exponents), with the exponents clipped against underflow."""
    max_exponent = exponents.max()
    weights = exponents - max_exponent
    # Subnormal weights would slow every later product many times over.
    np.exp(np.clip(weights, -300.0, 0.0, out=weights), out=weights)
    total = weights.sum()
    weights *= 1 / total
    return weights, float(max_exponent + np.log(total))


def _compute_covariance(outputs: Float64Array, weights: Float64Array, mean: Float64Array) -> Float64Array:
    covariance = np.zeros((len(outputs), len(outputs)))
    block = max(_BLOCK_VALUES // len(outputs), 1024)
    for start_index in range(0, len(weights), block):
        centered = outputs[:, start_index : start_index + block] - mean[:, None]
        weighted = centered * weights[start_index : start_index + block]
        # BLAS multiplies such thin matrices at a third of the speed of their rows' dot products.
        covariance += (
            np.vecdot(weighted[:, None], centered)
            if len(outputs) <= _SMALL_BALANCE_COUNT
            else weighted @ centered.T
        )
    return covariance


def compute_newton_step(hessian: Float64Array, residuals: Float64Array) -> Float64Array:
    # Repeated or constant outputs make the Hessian singular; a small ridge selects the minimum-norm step.
    scale = np.sqrt(np.diag(hessian) + 1e-20)
    scaled = hessian / np.outer(scale, scale) + 1e-12 * np.eye(len(scale))
    return np.asarray(np.linalg.solve(scaled, residuals / scale) / scale)


def _proves_infeasible(
    problem: DualProblem, theta: Float64Array, exponents: Float64Array, dual: float
) -> bool:
    """Whether theta . (f + noise - y) > 0 at every node and noise value, so that no mean can make it 0."""
    if dual > problem.log_prior[0]:  # J is unbounded below if infeasible, so skip the test until it is low
        return False
    multipliers = problem.balances.expand_multipliers(theta)
    noise = problem.balances.noise.compute_min_product(multipliers).sum()
    return bool((problem.log_prior - exponents).min() + noise > multipliers @ problem.balances.targets)
