"""The general randomized model (equations 1 to 7) for one output: y = rows . parameters + noise.

Parameters and noise terms are independent, each with a uniform or a truncated normal prior. The balances are

- `1`: E v_j = y_j for each observation j, where v_j is the model's output plus its noise;
- `2`: those, and one on the residuals' second moment: E sum_j (y_j - f_j)^2 is at most its unbiased estimate;
- `"rms"`: sqrt(E v_j^2) = y_j for each observation, which is equation 5 with k = 2.
"""

from dataclasses import dataclass, replace
from typing import Literal

import numpy as np
from scipy.optimize import LinearConstraint, linprog, lsq_linear, minimize
from scipy.special import log_softmax, ndtri, roots_legendre
from scipy.stats import norm, truncnorm

from app.core.errors import InvalidInput
from app.core.records import Float64Array
from app.erml.sampling.nodes import Box, QuadratureNodes, draw_sobol_points
from app.erml.sampling.priors import NormalPrior
from app.erml.sampling.proposal import ImportanceProposal
from app.erml.solver.dual import Balances, DiscreteDensity, DualProblem, compute_density, solve_newton
from app.erml.solver.noise import DiscreteNoise, IntervalNoise

# Two literals, because client generators reject an OpenAPI enum of mixed types.
Moments = Literal[1, 2] | Literal["rms"]

_NODE_COUNTS = (2**13, 2**13, 2**14, 2**16)
_NOISE_NODE_COUNT = 128
_DEFAULT_BOUND_ERRORS = 8  # standard errors around the least-squares estimate
_MAX_STANDARD_ERRORS = _MAX_NOISE_DEVIATIONS = 40
_MAX_LINEARIZATIONS = 60
_MIN_EFFECTIVE_NODES = 1000
# A balance's largest residual on validation nodes, over the standard deviation of its terms.
_MAX_RELATIVE_RESIDUAL = 0.05
_PATH_COUNT = 2**12


@dataclass(frozen=True)
class RegressionPriors:
    """A least-squares fit supplies what is omitted. Without `noise_deviation`, `noise` is uniform."""

    box: Box | None = None
    parameters: NormalPrior | None = None
    noise: IntervalNoise | None = None
    noise_deviation: float | None = None


@dataclass(frozen=True)
class RegressionSolution:
    """`theta` and `residual` are in the outputs' unit; `density` holds the weights of `points`."""

    points: Float64Array
    density: DiscreteDensity
    theta: Float64Array
    entropy: float
    residual: float


class RandomizedRegression:
    """Solves for `targets` (observations,) given `rows` (observations, parameters)."""

    def __init__(
        self, rows: Float64Array, targets: Float64Array, priors: RegressionPriors, moments: Moments
    ) -> None:
        self._rows, self._targets, self._prior, self._moments = rows, targets, priors.parameters, moments
        self._scales = np.linalg.norm(rows, axis=0)
        self._scales[self._scales == 0] = 1
        self._rank = int(np.linalg.matrix_rank(rows / self._scales, rtol=1e-7))
        has_noise_prior = priors.noise is not None or priors.noise_deviation is not None
        if len(rows) <= self._rank and (moments == 2 or not (priors.box and has_noise_prior)):
            raise InvalidInput(
                f"outputs: {len(rows)} observations after lags are too few for {rows.shape[1]} parameters. "
                "Give more, lower lags, or set moments to 1 with bounds and a noise prior.",
                code="too_few_values",
            )
        self.box = priors.box or self._estimate_box()
        limits = (self.box.lower * self._scales, self.box.upper * self._scales)
        magnitude = np.abs(targets).max() or 1.0
        fit = lsq_linear(rows / self._scales, targets / magnitude, np.divide(limits, magnitude), "bvls")
        self.estimate = fit.x * magnitude / self._scales
        self._unit = self._estimate_deviation(self.estimate)
        self.noise_deviation = priors.noise_deviation or (None if priors.noise else self._unit)
        reach = np.full(len(rows), _MAX_NOISE_DEVIATIONS * (self.noise_deviation or np.inf))
        self._noise = priors.noise or IntervalNoise(-reach, reach)
        if moments != "rms":
            self.estimate = self._constrain_estimate()
            self._unit = self._estimate_deviation(self.estimate)
        self._residuals = targets - rows @ self.estimate
        self._noise_nodes, self._noise_log_prior = self._build_noise_nodes()

    def _estimate_deviation(self, parameters: Float64Array) -> float:
        """Return the residuals' standard deviation, with a minimum that keeps an exact fit integrable."""
        degrees = max(len(self._rows) - self._rank, 1)
        deviation = np.linalg.norm(self._targets - self._rows @ parameters) / np.sqrt(degrees)
        return float(max(deviation, 1e-5 * (self._targets.std() or np.abs(self._targets).max() or 1)))

    def _check_rank(self) -> None:
        if self._rank < self._rows.shape[1]:
            raise InvalidInput(
                "inputs: the lagged inputs are linearly dependent, so they do not determine the parameters. "
                "Remove a redundant input, replace a constant one with intercept, or lower lags."
            )

    def _estimate_box(self) -> Box:
        self._check_rank()
        estimate = np.linalg.lstsq(self._rows / self._scales, self._targets)[0] / self._scales
        margins = _DEFAULT_BOUND_ERRORS * self._compute_standard_errors(estimate)
        return Box(estimate - margins, estimate + margins)

    def _compute_standard_errors(self, estimate: Float64Array) -> Float64Array:
        norms = np.linalg.norm(np.linalg.pinv(self._rows / self._scales), axis=1) / self._scales
        return np.asarray(self._estimate_deviation(estimate) * norms)

    def _constrain_estimate(self) -> Float64Array:
        """Return the least-squares parameters among those whose residuals lie in the noise intervals."""
        rows, scales = self._rows / self._scales, self._scales / self._unit
        residuals = (self._targets - self._rows @ self.estimate) / self._unit
        lower, upper = residuals - self._noise.upper / self._unit, residuals - self._noise.lower / self._unit
        if (lower <= 1e-6).all() and (upper >= -1e-6).all():
            return np.asarray(self.estimate)
        # The variables are the scaled change of the parameters, and for `linprog` the largest excess.
        bounds = list(
            zip(*((end - self.estimate) * scales for end in (self.box.lower, self.box.upper)), strict=True)
        )
        excess = -np.ones((len(rows), 1))
        closest = linprog(
            [*np.zeros(len(scales)), 1],
            np.block([[rows, excess], [-rows, excess]]),
            np.concatenate([upper, -lower]),
            bounds=[*bounds, (0, None)],
        )
        if not closest.success or closest.fun > 1e-6:
            shortfall = f" by {closest.fun * self._unit:.2g}" if closest.success else ""
            raise InvalidInput(
                f"No parameters within the bounds fit every output: the noise falls short{shortfall}. "
                "Raise noise_bound or noise_deviation, or widen the bounds.",
                code="infeasible_balances",
            )
        result = minimize(
            lambda change: (np.sum((rows @ change - residuals) ** 2) / 2, (rows @ change - residuals) @ rows),
            closest.x[:-1],
            jac=True,
            method="SLSQP",
            bounds=bounds,
            constraints=LinearConstraint(rows, lower, upper),
        )
        return np.asarray(self.estimate + result.x / scales)

    def _build_noise_nodes(self) -> tuple[Float64Array, Float64Array]:
        """Return Gauss-Legendre nodes (observations, nodes) of the noise, and their log prior masses."""
        deviation = self.noise_deviation or np.inf
        reach = np.abs(self._residuals) + 10 * deviation
        lower, upper = np.clip([-reach, reach], self._noise.lower, self._noise.upper)[..., None]
        roots, weights = roots_legendre(_NOISE_NODE_COUNT)
        nodes = lower + (upper - lower) * (roots + 1) / 2
        return nodes, log_softmax(np.log(weights) - (nodes / deviation) ** 2 / 2, axis=1)

    def solve_balances(self, rng: np.random.Generator) -> RegressionSolution:
        solution = self._refine_solution(self._moments, rng)
        if self._moments == 2 and (solution is None or solution.theta[-1] < 0):
            # The priors alone may keep the second moment below its limit, which then has no multiplier.
            solution = self._refine_solution(1, rng)
            if (
                solution
                and solution.density.weights @ self._compute_excess_squares(solution.points)
                <= 1.05 * self._rank
            ):
                return replace(solution, theta=np.append(solution.theta, 0))
            solution = None
        if solution is None:
            self._check_rank()
            raise InvalidInput(
                "No density that meets the balances could be integrated. Raise noise_bound or "
                "noise_deviation, use fewer lags or inputs, or widen the bounds or the prior.",
                code="density_too_concentrated",
            )
        return solution

    def _refine_solution(self, moments: Moments, rng: np.random.Generator) -> RegressionSolution | None:
        """Solve on successively better importance samples. Return None if the last one fails validation."""
        proposal = self._approximate_density(moments)
        theta = np.zeros(len(self._rows)) if moments != 2 else np.append(np.zeros(len(self._rows)), 0.5)
        means = np.array([self._rows @ self.estimate, np.zeros(len(self._rows))])
        for count in _NODE_COUNTS:
            nodes = proposal.sample_nodes(count, rng)
            # Only the `rms` balances depend on `means`, and need more than one pass.
            for _ in range(_MAX_LINEARIZATIONS):
                problem = self._build_problem(nodes, moments, means)
                density = solve_newton(problem, start=theta, tolerance=1e-8)
                if density.residual > 1e-6:
                    return None
                theta, previous_means = density.theta, means
                noise_weights = problem.balances.noise.compute_weights(theta)[: len(self._rows)]
                means = np.array(
                    [
                        self._rows @ (density.weights @ nodes.points),
                        np.vecdot(noise_weights, self._noise_nodes),
                    ]
                )
                if moments != "rms" or np.abs(means - previous_means).max() < 1e-5 * self._unit:
                    break
            else:
                return None
            proposal = ImportanceProposal.fit_points(proposal.box, nodes.points, density.weights)

        residuals = compute_density(
            self._build_problem(proposal.sample_nodes(count, rng), moments, means), theta
        ).residuals
        sample = problem.apply_design(problem.outputs[:, rng.choice(count, 256, p=density.weights)])
        deviations = np.sqrt(sample.var(axis=1) + problem.balances.noise.compute_moments(theta)[1])
        is_accurate = (np.abs(residuals) <= _MAX_RELATIVE_RESIDUAL * deviations + 1e-6).all()
        if density.effective_sample_size < _MIN_EFFECTIVE_NODES or not is_accurate:
            return None
        units = np.full(len(theta), self._unit)
        units[0 if moments == "rms" else len(self._rows) :] *= self._unit
        first_order = np.abs(residuals * units)[: len(self._rows)] / (
            2 * self._targets if moments == "rms" else 1
        )
        entropy = density.entropy + problem.balances.noise.compute_entropy(theta)
        return RegressionSolution(nodes.points, density, theta / units, entropy, float(first_order.max()))

    def _approximate_density(self, moments: Moments) -> ImportanceProposal:
        """Return a proposal from a normal approximation around the least-squares estimate."""
        box = self.box
        if moments == 2 and self._rank == self._rows.shape[1]:
            # The second moment leaves no mass this far out, and a far wider box would cost precision.
            reach = _MAX_STANDARD_ERRORS * self._compute_standard_errors(self.estimate)
            box = Box(
                np.maximum(box.lower, self.estimate - reach), np.minimum(box.upper, self.estimate + reach)
            )
        widths = 2 * box.half_width
        precision = np.diag(12 + (widths / (self._prior.deviation if self._prior else np.inf)) ** 2)
        if moments == 2:
            precision += (self._rows * widths).T @ (self._rows * widths) / self._unit**2
        covariance = np.linalg.inv(precision)
        margins = np.sqrt(np.diag(covariance))
        scores = ndtri(np.clip((self.estimate - box.lower) / widths, margins, 1 - margins))
        variances, axes = np.linalg.eigh(covariance / np.outer(norm.pdf(scores), norm.pdf(scores)))
        return ImportanceProposal(box, scores, axes, np.clip(1.5 * variances, 1e-24, 1))

    def _compute_excess_squares(self, points: Float64Array) -> Float64Array:
        """Return each point's sum of squared residuals less the estimate's, over the residuals' variance."""
        changes, rows = (points - self.estimate) / self._unit, self._rows
        return np.asarray(
            np.vecdot(changes @ (rows.T @ rows) - 2 * self._residuals @ rows / self._unit, changes)
        )

    def _build_problem(self, nodes: QuadratureNodes, moments: Moments, means: Float64Array) -> DualProblem:
        """Return the balances on `nodes`, in units of the residuals' deviation.

        E (f + noise)^2 contains the product E f E noise, which is linearized at `means`: its two factors.
        """
        points, unit, log_masses = nodes.points, self._unit, self._noise_log_prior
        log_prior = nodes.log_volume + (
            self._prior.compute_log_density(self.box, points) if self._prior else -self.box.log_volume
        )
        noise = self._noise_nodes / unit
        if moments == "rms":
            outputs, (mean_output, mean_noise) = self._rows @ points.T / unit, means[..., None] / unit
            targets = (self._targets / unit) ** 2 + 2 * (mean_output * mean_noise)[:, 0]
            balances = Balances(targets, DiscreteNoise(noise * (noise + 2 * mean_output), log_masses))
            return DualProblem(outputs * (outputs + 2 * mean_noise), log_prior, balances)
        statistics = ((points - self.estimate) * self._scales / unit).T
        design, targets = self._rows / self._scales, self._residuals / unit
        if moments == 2:
            statistics = np.vstack([statistics, self._compute_excess_squares(points)])
            design, noise = np.pad(design, (0, 1)), np.pad(noise, ((0, 1), (0, 0)))
            design[-1, -1] = 1
            targets, log_masses = np.append(targets, self._rank), np.vstack([log_masses, log_masses[-1]])
        balances = Balances(targets, DiscreteNoise(noise, log_masses))
        return DualProblem(np.ascontiguousarray(statistics), log_prior, balances, design)

    def simulate_outputs(
        self, solution: RegressionSolution, rows: Float64Array, rng: np.random.Generator
    ) -> tuple[Float64Array, Float64Array]:
        """Return the means (steps,) and paths (paths, steps) of the output at future `rows`.

        No balance constrains a future noise term, so it follows the prior of the last observation's.
        """
        lower, upper, deviation = self._noise.lower[-1], self._noise.upper[-1], self.noise_deviation
        uniform = draw_sobol_points(_PATH_COUNT, 1 + len(rows), rng)
        if deviation and upper > lower:
            prior = truncnorm(lower / deviation, upper / deviation, scale=deviation)
            noise, mean_noise = prior.ppf(uniform[:, 1:]), prior.mean()
        else:
            noise, mean_noise = lower + (upper - lower) * uniform[:, 1:], (lower + upper) / 2
        weights = solution.density.weights
        members = solution.points[np.cumsum(weights)[:-1].searchsorted(uniform[:, 0])]
        return rows @ (weights @ solution.points) + mean_noise, members @ rows.T + noise
