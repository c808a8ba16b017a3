"""Importance sampling with Sobol points, for densities that are concentrated in a small part of their box.

Each coordinate is mapped to a normal score, which turns the uniform box into a standard normal. Half of the
points follow a normal fitted to the density, a quarter follow a wider one, and a quarter remain uniform as a
defensive component.
"""

from dataclasses import dataclass, replace
from typing import Self

import numpy as np
from scipy.special import ndtr, ndtri

from app.core.records import Float64Array
from app.erml.sampling.nodes import Box, QuadratureNodes, draw_sobol_points
from app.erml.solver.box_model import BoxModel
from app.erml.solver.dual import Balances, compute_weighted_gram, solve_newton
from app.erml.solver.noise import IntervalNoise

_COMPONENT_WEIGHTS = (0.5, 0.25, 0.25)
_EXTRA_NOISES = (*np.geomspace(4096, 16, 4, endpoint=False), *np.geomspace(16, 1e-3, 29), 0.0)
_ADAPTATION_POINT_COUNT = 2**15
_MAX_ROUNDS = 16
_MAX_IDLE_ROUNDS = 3


@dataclass(frozen=True)
class ImportanceProposal:
    """A normal distribution of the scores: its mean, principal axes (columns) and their variances."""

    box: Box
    mean: Float64Array
    axes: Float64Array
    variances: Float64Array

    @classmethod
    def create_uniform_proposal(cls, box: Box) -> Self:
        dimensions = len(box.lower)
        return cls(box, np.zeros(dimensions), np.eye(dimensions), np.ones(dimensions))

    @classmethod
    def fit_points(cls, box: Box, points: Float64Array, weights: Float64Array) -> Self:
        kept = weights > 1e-4 / len(weights)
        scores = ndtri(np.clip((points[kept] - box.lower) / (box.upper - box.lower), 1e-12, 1 - 1e-12))
        mean = weights[kept] @ scores
        variances, axes = np.linalg.eigh(compute_weighted_gram(scores - mean, weights[kept]))
        return cls(box, mean, axes, np.maximum(variances, 1e-12))

    def sample_nodes(self, count: int, rng: np.random.Generator) -> QuadratureNodes:
        max_variances = np.maximum(self.variances, 1)
        center = self.mean @ self.axes
        components = [
            (center, np.sqrt(np.minimum(1.3 * self.variances, max_variances))),
            (center, np.sqrt(np.minimum(6 * self.variances, max_variances))),
            (np.zeros_like(center), np.ones_like(center)),
        ]
        # Along the principal axes, every component has independent coordinates.
        rotated = np.concatenate(
            [
                mean + deviation * ndtri(draw_sobol_points(int(weight * count), len(mean), rng))
                for weight, (mean, deviation) in zip(_COMPONENT_WEIGHTS, components, strict=True)
            ]
        )
        near, wide, uniform = (
            -((rotated - mean) ** 2) @ (0.5 / deviation**2) - np.log(deviation).sum()
            for mean, deviation in components
        )
        density_ratios = np.exp(np.minimum([near - uniform, wide - uniform], 700))
        widths = self.box.upper - self.box.lower
        log_volume = (
            np.log(widths).sum()
            - np.log(count)
            - np.log(_COMPONENT_WEIGHTS[:2] @ density_ratios + _COMPONENT_WEIGHTS[2])
        )
        return QuadratureNodes(self.box.lower + widths * ndtr(rotated @ self.axes.T), log_volume)


def adapt_proposal(model: BoxModel, rng: np.random.Generator) -> ImportanceProposal:
    """Fit a proposal by annealing: reduce extra noise as fast as the effective sample size allows."""
    proposal = ImportanceProposal.create_uniform_proposal(model.box)
    min_effective_size = 200 + 10 * len(model.box.lower)
    theta, stage, idle_rounds = None, 0, 0
    for _ in range(_MAX_ROUNDS):
        nodes = proposal.sample_nodes(_ADAPTATION_POINT_COUNT, rng)
        problem, weights = model.build_problem(nodes), None
        idle_rounds += 1
        for trial in range(stage, len(_EXTRA_NOISES)):
            relaxed = replace(problem, balances=_widen_noise(model.balances, _EXTRA_NOISES[trial]))
            density = solve_newton(relaxed, start=theta, tolerance=1e-4)
            if density.residual > 1e-4 or density.effective_sample_size < min_effective_size:
                break
            if trial > stage:
                stage, idle_rounds = trial, 0
            theta, weights = density.theta, density.weights
        if weights is not None:
            proposal = ImportanceProposal.fit_points(model.box, nodes.points, weights)
        if idle_rounds == _MAX_IDLE_ROUNDS:
            break
    return proposal


def _widen_noise(balances: Balances, extra: float) -> Balances:
    return replace(balances, noise=IntervalNoise(balances.noise.lower - extra, balances.noise.upper + extra))
