"""Quadrature nodes for non-Gaussian densities, by sequential Monte Carlo.

The population is initialized from the prior. Each stage takes the largest fraction of a Newton step that
keeps enough effective samples, resamples, and moves each chain under the new density: by Hamiltonian Monte
Carlo within a mode, and by independence Metropolis-Hastings jumps between modes.
"""

import numpy as np

from app.core.records import Float32Array, Float64Array
from app.erml.sampling.mixture import GaussianMixture, compute_covariance
from app.erml.sampling.nodes import QuadratureNodes
from app.erml.sampling.potential import PotentialEnergy
from app.erml.solver.box_model import BoxModel
from app.erml.solver.dual import Balances, compute_newton_step, normalize_log_weights

FINAL_MOVE_COUNT = 16

_MAX_STAGES = 50
# The effective sample size over the population size, after a stage's reweighting.
_MIN_EFFECTIVE_FRACTION = 0.6
# Annealing ends after enough full Newton steps. A mode that emerges late fills slowly, so each damped step
# increases the number of full steps required.
_MIN_FULL_STEPS, _FULL_STEPS_PER_DAMPED_STEP = 3, 2
_TARGET_ACCEPTANCE_RATE = 0.65
# In the population's standard deviations.
_TRAJECTORY_LENGTH = 1.0
_MAX_LEAPFROG_STEPS = 24
_JUMPS_PER_MOVE = 2
_BLOCK_CHAINS = 1024
# The number of chains used to estimate the population's covariance and clusters.
_SUBSAMPLE_SIZE = 16384


class _Population:
    def __init__(self, potential: PotentialEnergy, chain_count: int, rng: np.random.Generator) -> None:
        self._potential, self._rng = potential, rng
        self.positions = potential.to_positions(potential.draw_prior(chain_count, rng))
        self.theta = np.zeros(len(potential.slopes))
        self.log_partition = potential.log_prior_mass
        self._step_size = 0.5
        self._mixture: GaussianMixture | None = None

    def update_multipliers(self, step: Float64Array, weights: Float64Array, log_mean_weight: float) -> None:
        """Add `step` to theta, resample the chains by their `weights` under the new theta, and move them."""
        quantiles = (np.arange(len(weights)) + self._rng.random()) / len(weights)
        # Shuffling makes every prefix of the population a random subsample.
        ancestors = self._rng.permutation(weights.cumsum()[:-1].searchsorted(quantiles))
        self.positions = self.positions.take(ancestors, axis=1)
        self.theta = self.theta + step
        self.log_partition += log_mean_weight
        # The first move separates resampled duplicates, which clustering would treat as narrow modes.
        self.move_chains()
        subsample = self.positions[:, :_SUBSAMPLE_SIZE]
        self._mixture = GaussianMixture.fit_points(
            subsample, self._potential.compute_outputs(subsample) * self.theta.astype(np.float32)[:, None]
        )
        self.move_chains()

    def move_chains(self) -> None:
        subsample, theta = self.positions[:, :_SUBSAMPLE_SIZE], self.theta.astype(np.float32)
        axes = np.linalg.cholesky(compute_covariance(subsample)).astype(np.float32)
        tanh_slopes = (1 - np.tanh(subsample) ** 2).mean(axis=1, keepdims=True)
        for first in range(0, self.positions.shape[1], _BLOCK_CHAINS):
            block = self.positions[:, first : first + _BLOCK_CHAINS]
            accepted = self._run_hmc_step(block, theta, axes, tanh_slopes)
            self._step_size = min(1.0, self._step_size * float(np.exp(accepted - _TARGET_ACCEPTANCE_RATE)))
            if self._mixture:
                self._run_jump_step(block, theta, self._mixture)

    def _run_hmc_step(
        self, positions: Float32Array, theta: Float32Array, axes: Float32Array, tanh_slopes: Float32Array
    ) -> float:
        """Run one Hamiltonian trajectory per chain, in place, and return the acceptance rate."""
        potential, rng = self._potential, self._rng
        step_matrix = axes * np.float32(self._step_size * rng.uniform(0.8, 1.2))
        force = potential.build_force_function(theta, tanh_slopes * step_matrix)
        proposed, momenta = positions.copy(), rng.standard_normal(positions.shape, dtype=np.float32)
        current_energy = potential.compute_energy(proposed, theta) + (momenta * momenta).sum(axis=0) / 2
        impulse = step_matrix.T @ force(proposed)
        momenta -= impulse / 2
        for _ in range(min(_MAX_LEAPFROG_STEPS, int(np.ceil(_TRAJECTORY_LENGTH / self._step_size)))):
            momenta += impulse
            proposed += step_matrix @ momenta
            impulse = step_matrix.T @ force(proposed)
        momenta += impulse / 2
        proposed_energy = potential.compute_energy(proposed, theta) + (momenta * momenta).sum(axis=0) / 2
        accepted = rng.standard_exponential(len(proposed_energy)) > proposed_energy - current_energy
        np.copyto(positions, proposed, where=accepted)
        return float(accepted.mean())

    def _run_jump_step(self, positions: Float32Array, theta: Float32Array, mixture: GaussianMixture) -> None:
        """Run Metropolis-Hastings steps with independent proposals from `mixture`, in place."""
        current_energy = self._potential.compute_energy(positions, theta) + mixture.compute_log_density(
            positions
        )
        for _ in range(_JUMPS_PER_MOVE):
            proposed = mixture.draw_positions(len(current_energy), self._rng)
            proposed_energy = self._potential.compute_energy(proposed, theta) + mixture.compute_log_density(
                proposed
            )
            accepted = self._rng.standard_exponential(len(proposed_energy)) > proposed_energy - current_energy
            np.copyto(positions, proposed, where=accepted)
            np.copyto(current_energy, proposed_energy, where=accepted)


def sample_annealed_nodes(
    model: BoxModel, potential: PotentialEnergy, chain_count: int, state_count: int, rng: np.random.Generator
) -> QuadratureNodes:
    """Return `state_count` positions of each chain, under multipliers that nearly meet the balances."""
    population = _Population(potential, chain_count, rng)
    full_steps = 0
    for stage in range(1, _MAX_STAGES + 1):
        outputs = potential.compute_outputs(population.positions)
        if _is_infeasible(population, outputs, model.balances):
            break
        full_steps += _take_newton_step(population, outputs, model.balances)
        if full_steps >= max(_MIN_FULL_STEPS, _FULL_STEPS_PER_DAMPED_STEP * (stage - full_steps)):
            break
    kept = []
    for _ in range(state_count):
        for _ in range(FINAL_MOVE_COUNT // state_count):
            population.move_chains()
        kept.append(potential.to_points(population.positions))
    exponents = [
        model.log_prior_density(points) - population.theta @ model.outputs(points) for points in kept
    ]
    log_volume = population.log_partition - np.log(chain_count * state_count) - np.concatenate(exponents)
    return QuadratureNodes(np.concatenate(kept), log_volume, sampling_theta=population.theta)


def _take_newton_step(population: _Population, outputs: Float32Array, balances: Balances) -> bool:
    """Take a damped Newton step, and return whether it was the full step."""
    theta, chain_count = population.theta, outputs.shape[1]
    required, noise_covariance = balances.compute_required_outputs(theta)
    # The ridge stops nearly constant outputs from dominating the step.
    hessian = compute_covariance(outputs[:, :_SUBSAMPLE_SIZE]) + noise_covariance + 1e-7 * np.eye(len(theta))
    step = compute_newton_step(hessian, outputs.mean(axis=1, dtype=np.float64) - required)
    change = (step.astype(np.float32) @ outputs).astype(np.float64)
    for step_fraction in 0.8 ** np.arange(100):
        weights, log_total = normalize_log_weights(-step_fraction * change)
        log_mean_weight = log_total - np.log(chain_count)
        lowers_dual = (
            log_mean_weight + balances.compute_dual_term(theta + step_fraction * step)
            <= balances.compute_dual_term(theta) + 1e-4
        )
        if lowers_dual and weights @ weights * chain_count * _MIN_EFFECTIVE_FRACTION <= 1:
            break
    population.update_multipliers(step_fraction * step, weights, log_mean_weight)
    return bool(step_fraction == 1)


def _is_infeasible(population: _Population, outputs: Float32Array, balances: Balances) -> bool:
    """Return whether every chain's residual along theta exceeds what local minimization could remove."""
    theta = population.theta
    min_projection = (theta.astype(np.float32) @ outputs).min() + balances.noise.compute_min_product(
        theta
    ).sum()
    return bool(min_projection - theta @ balances.targets > 4 + 2 * len(population.positions))
