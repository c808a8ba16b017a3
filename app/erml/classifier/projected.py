"""The entropy-optimal ensemble for many rows: a Gaussian prior, one noise per row, projected balances.

One multiplier per row would leave a handful of effective draws, so only the balances' projections on the
design's columns are imposed. The density keeps the paper's form, P(a) ~ P0(a) exp(-t . sigm(X a)).
"""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray
from scipy.special import ndtri

from app.core.errors import InvalidInput
from app.core.records import Float64Array
from app.erml.classifier.center import fit_center, select_penalty
from app.erml.classifier.ensemble import apply_sigmoid_in_place
from app.erml.classifier.soft_binary import Sigmoid
from app.erml.sampling.nodes import draw_sobol_points
from app.erml.solver.dual import Balances, DualProblem, compute_density, compute_weighted_gram, solve_newton
from app.erml.solver.noise import IntervalNoise

_PAIR_COUNT = 2048
_MAX_CURVATURE = 0.0963  # the largest |sigm''|
_TARGET_KAPPA = 0.7
_MIN_NOISE_BOUND = 0.03
_MAX_ROUNDS = 12
_MAX_ATTEMPTS = 10
_BLOCK_ROWS = 64


@dataclass(frozen=True)
class EnsembleDiagnostics:
    """`kappa` below 1 proves the density log-concave, so that the draws cannot have missed a mode.

    Residuals are the largest projected balance per row, on the ensemble and on as many fresh draws.
    `effective_share` is the effective sample size over the number of members; `entropy` is relative to
    the priors of the parameters and the noises.
    """

    penalty: float
    noise_bound: float
    kappa: float
    effective_share: float
    residual: float
    fresh_residual: float
    entropy: float

    @property
    def is_valid(self) -> bool:
        return (
            self.kappa <= 1
            and self.effective_share >= 0.9
            and self.residual <= 1e-8
            and self.fresh_residual <= 1e-3
        )


class EnsembleMembers(NamedTuple):
    center: Float64Array
    offsets: NDArray[np.float32]
    weights: NDArray[np.float32]


@dataclass(frozen=True)
class GaussianApproximation:
    """N(center, F F') with F = `covariance_factor`, which approximates the density of `theta`."""

    center: Float64Array
    covariance_factor: Float64Array
    prior_mean: Float64Array
    balances: Balances
    theta: Float64Array


def fit_ensemble_members(
    rows: Float64Array,
    targets: Float64Array,
    groups: NDArray[np.intp],
    sigmoid: Sigmoid,
    rng: np.random.Generator,
) -> tuple[EnsembleMembers, EnsembleDiagnostics]:
    """Fit an ensemble to `targets` in [0, 1]. Its members give logits, which include `sigmoid`'s constants.

    `rows` has orthogonal columns, the first all ones; `groups` are indices from 0.
    """
    fitter = EnsembleFitter(rows, targets, groups, sigmoid, rng)
    min_noise_bound = _MIN_NOISE_BOUND
    for _ in range(_MAX_ATTEMPTS):
        members, diagnostics = fitter.solve_dual(fitter.fit_approximation(min_noise_bound))
        if diagnostics.is_valid:
            return members, diagnostics
        min_noise_bound = 2 * diagnostics.noise_bound  # quarters the tilt and keeps the center
    raise InvalidInput(
        f"The erml learner found no ensemble that passes its checks ({diagnostics}). "
        "Remove extreme outliers from the features, or use the learner `linear`.",
        code="unsound_ensemble",
    )


class EnsembleFitter:
    def __init__(
        self,
        rows: Float64Array,
        targets: Float64Array,
        groups: NDArray[np.intp],
        sigmoid: Sigmoid,
        rng: np.random.Generator,
    ) -> None:
        self.rows, self.targets, self.rng = rows, targets, rng
        mean_squares = np.mean(rows**2, axis=0)
        self.basis = rows / (np.sqrt(mean_squares) * len(rows))
        # The prior gives x . a a variance of 1 for a typical row, and the logit is alpha (x . a - delta).
        self.prior_intercept = -sigmoid.alpha * sigmoid.delta
        self.prior_variance = sigmoid.alpha**2 / float(mean_squares.sum())
        self.logit_variance = self.prior_variance * np.sum(rows**2, axis=1)
        self.penalty = select_penalty(rows, targets, self.logit_variance, groups, rng)

    def compute_kappa(self, multipliers: Float64Array) -> float:
        """Return an upper bound on the ratio of the tilt's curvature to the prior's."""
        max_eigenvalue = np.linalg.eigvalsh(compute_weighted_gram(self.rows, np.abs(multipliers)))[-1]
        return float(_MAX_CURVATURE * self.prior_variance * max_eigenvalue)

    def fit_approximation(self, min_noise_bound: float) -> GaussianApproximation:
        """Update center, multipliers and covariance in turn until the rows' logit variances converge."""
        rows, variance = self.rows, self.logit_variance
        center = np.zeros(rows.shape[1])
        identity = np.eye(len(center))
        for _ in range(_MAX_ROUNDS):
            center, link = fit_center(
                rows, self.targets, variance, self.penalty, center, 1e-6, self.prior_intercept
            )
            min_noise_bound = max(min_noise_bound, self._compute_noise_bound(link.output, link.slope))
            balances = self._build_balances(min_noise_bound)
            theta = solve_newton(
                DualProblem(balances.project(link.output)[:, None], np.zeros(1), balances)
            ).theta
            multipliers = balances.expand_multipliers(theta)
            tilt_hessian = (rows.T * (multipliers * link.curvature)) @ rows
            precisions, axes = np.linalg.eigh(identity + self.prior_variance * tilt_hessian)
            covariance_factor = axes * np.sqrt(self.prior_variance / np.maximum(precisions, 0.5))
            previous, variance = variance, np.sum((rows @ covariance_factor) ** 2, axis=1)
            if np.abs(variance / previous - 1).max() < 1e-3:
                break
        prior_mean = center + self.prior_variance * ((multipliers * link.slope) @ rows)
        return GaussianApproximation(center, covariance_factor, prior_mean, balances, theta)

    def _compute_noise_bound(self, outputs: Float64Array, slopes: Float64Array) -> float:
        """Return the smallest bound for a log-concave density; E noise = -bound^2 t / 3 for small t."""
        residuals = self.basis @ ((outputs - self.targets) @ self.basis) * len(self.rows)
        log_concave = np.sqrt(self.compute_kappa(3 * residuals) / _TARGET_KAPPA)
        # At this bound the tilt alone moves a zero-mean prior to the center, so a smaller one gains nothing.
        zero_prior_bound = np.sqrt(3 * self.prior_variance * self.penalty * slopes.mean())
        return float(max(log_concave, zero_prior_bound, 2 * np.abs(residuals).max()))

    def _build_balances(self, noise_bound: float) -> Balances:
        noise = IntervalNoise.from_half_widths(np.full(len(self.rows), noise_bound))
        return Balances(self.targets, noise, self.basis)

    def solve_dual(self, approximation: GaussianApproximation) -> tuple[EnsembleMembers, EnsembleDiagnostics]:
        offsets, problem = self._draw_members(approximation)
        density = solve_newton(problem, start=approximation.theta)
        multipliers = approximation.balances.expand_multipliers(density.theta)
        noise = approximation.balances.noise
        return EnsembleMembers(
            approximation.center, offsets, density.weights.astype(np.float32)
        ), EnsembleDiagnostics(
            penalty=self.penalty,
            noise_bound=float(noise.upper[0]),
            kappa=self.compute_kappa(multipliers),
            effective_share=density.effective_sample_size / len(density.weights),
            residual=density.residual,
            fresh_residual=compute_density(self._draw_members(approximation)[1], density.theta).residual,
            entropy=density.entropy + noise.compute_entropy(multipliers),
        )

    def _draw_members(self, approximation: GaussianApproximation) -> tuple[NDArray[np.float32], DualProblem]:
        """Draw antithetic Sobol points from `approximation`, with importance weights for the prior."""
        normal = ndtri(draw_sobol_points(_PAIR_COUNT, len(approximation.center), self.rng))
        # Giving the draws their exact covariance removes most of the remaining sampling error.
        normal = normal @ np.linalg.inv(np.linalg.cholesky(normal.T @ normal / _PAIR_COUNT)).T
        stored = (normal @ approximation.covariance_factor.T).astype(np.float32)
        offsets = stored.astype(np.float64)
        from_prior = approximation.center - approximation.prior_mean + np.concatenate([offsets, -offsets])
        log_prior = (
            np.tile(np.sum(normal**2, axis=1), 2) / 2
            - np.sum(from_prior**2, axis=1) / (2 * self.prior_variance)
            + np.linalg.slogdet(approximation.covariance_factor / np.sqrt(self.prior_variance))[1]
            - np.log(2 * _PAIR_COUNT)
        )
        return stored, DualProblem(
            self._compute_outputs(approximation.center, stored), log_prior, approximation.balances
        )

    def _compute_outputs(self, center: Float64Array, offsets: NDArray[np.float32]) -> Float64Array:
        """Return the members' projected outputs, with shape (balances, members).

        Each block of rows is evaluated in single precision, like the stored members, which is much faster.
        """
        outputs = np.zeros((len(center), 2 * _PAIR_COUNT))
        center_logits = (self.rows @ center).astype(np.float32)[:, None]
        rows, basis = self.rows.astype(np.float32), self.basis.astype(np.float32)
        for start_index in range(0, len(self.rows), _BLOCK_ROWS):
            block = slice(start_index, start_index + _BLOCK_ROWS)
            offset_logits = rows[block] @ offsets.T
            outputs[:, :_PAIR_COUNT] += basis[block].T @ apply_sigmoid_in_place(
                center_logits[block] + offset_logits
            )
            outputs[:, _PAIR_COUNT:] += basis[block].T @ apply_sigmoid_in_place(
                center_logits[block] - offset_logits
            )
        return outputs
