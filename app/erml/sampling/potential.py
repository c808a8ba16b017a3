"""The potential energy of the soft-binary density and its gradient, in unbounded float32 coordinates.

Position z maps to the parameters midpoint + half_width * tanh(z). Arrays have one column per chain.
"""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from app.core.records import Float32Array, Float64Array
from app.erml.sampling.nodes import Box

# The largest change of a half logit per leapfrog step that the force function models.
_MAX_LOGIT_STEP = 0.8


@dataclass(frozen=True)
class PotentialEnergy:
    """With u = tanh(z), the outputs are (1 + tanh(slopes u + offsets)) / 2.

    The prior is exp(-(u - prior_mean)^2 prior_precision / 2). `draw_prior` returns (count, parameters).
    """

    box: Box
    slopes: Float32Array
    offsets: Float32Array
    prior_mean: Float32Array
    prior_precision: Float32Array
    draw_prior: Callable[[int, np.random.Generator], Float64Array]
    log_prior_mass: float

    def to_positions(self, points: Float64Array) -> Float32Array:
        unit_points = np.clip((points - self.box.midpoint) / self.box.half_width, -1 + 1e-12, 1 - 1e-12)
        return np.arctanh(unit_points.T).astype(np.float32, order="C")

    def to_points(self, positions: Float32Array) -> Float64Array:
        points: Float64Array = self.box.midpoint + self.box.half_width * np.tanh(positions.T)
        return points

    def compute_outputs(self, positions: Float32Array) -> Float32Array:
        logits: Float32Array = self.slopes @ np.tanh(positions)
        logits += self.offsets
        np.tanh(logits, out=logits)
        logits += 1
        logits /= 2
        return logits

    def compute_energy(self, positions: Float32Array, theta: Float32Array) -> Float32Array:
        """Return the negative log density of `positions`, up to a constant."""
        magnitudes = np.abs(positions)
        prior_energy = 2 * (magnitudes + np.log1p(np.exp(-2 * magnitudes)))
        prior_energy += (np.tanh(positions) - self.prior_mean) ** 2 * (self.prior_precision / 2)
        return np.asarray(theta @ self.compute_outputs(positions) + prior_energy.sum(axis=0))

    def build_force_function(
        self, theta: Float32Array, step_matrix: Float32Array
    ) -> Callable[[Float32Array], Float32Array]:
        """Return the negative energy gradient as a function, for steps of u given by `step_matrix`'s columns.

        A sigmoid that one step would cross is flattened. The Metropolis test keeps the chains exact for any
        force.
        """
        with np.errstate(over="ignore"):
            logit_steps = np.linalg.norm(self.slopes @ step_matrix, axis=1, keepdims=True)
        damping = _MAX_LOGIT_STEP / np.maximum(logit_steps, _MAX_LOGIT_STEP)
        slopes, offsets = self.slopes * damping, self.offsets * damping
        weighted_slopes = slopes.T * (theta / 2)
        constant_force = self.prior_precision * self.prior_mean - weighted_slopes.sum(axis=1, keepdims=True)

        def compute_force(positions: Float32Array) -> Float32Array:
            unit_points = np.tanh(positions)
            logits = slopes @ unit_points
            logits += offsets
            force: Float32Array = weighted_slopes @ np.square(np.tanh(logits, out=logits), out=logits)
            force += constant_force
            force -= self.prior_precision * unit_points
            force *= 1 - unit_points * unit_points
            unit_points *= 2
            force -= unit_points
            return force

        return compute_force
