"""Soft-binary classification as the paper states it, with one balance per document: equations 8 to 15."""

from dataclasses import dataclass

import numpy as np

from app.core.records import Float64Array
from app.erml.classifier.ensemble import Votes, apply_sigmoid_in_place
from app.erml.sampling.nodes import Box
from app.erml.sampling.potential import PotentialEnergy
from app.erml.sampling.priors import NormalPrior
from app.erml.solver.box_model import BoxModel
from app.erml.solver.dual import Balances
from app.erml.solver.members import WeightedPoints
from app.erml.solver.solve import Solution

# Vote fractions are accurate to about 0.001 with this many: a step function converges slowly.
MEMBER_COUNT = 2**19
# The members are thinned to this many before voting, at little cost in accuracy.
VOTER_COUNT = 2**17
_MEMBER_BLOCK, _DOCUMENT_BLOCK = 4096, 32


@dataclass(frozen=True)
class Sigmoid:
    """Equation 9."""

    alpha: float = 1.0
    delta: float = 0.0

    def compute_logits(self, documents: Float64Array, points: Float64Array) -> Float64Array:
        """Return the logits, with shape (documents, points)."""
        logits: Float64Array = (self.alpha * documents) @ points.T
        logits -= self.alpha * self.delta
        return logits


def build_soft_binary_model(
    features: Float64Array, balances: Balances, box: Box, sigmoid: Sigmoid, prior: NormalPrior | None = None
) -> BoxModel:
    """Build the model. Without a `prior`, its entropy is the differential entropy of equation 10."""
    return BoxModel(
        box=box,
        outputs=lambda points: apply_sigmoid_in_place(sigmoid.compute_logits(features, points)),
        log_prior_density=lambda points: (
            prior.compute_log_density(box, points) if prior else np.zeros(len(points))
        ),
        balances=balances,
        get_balance_name=lambda index: f"targets[{index}]",
        bounds_name="the bounds",
        potential=_build_potential(features, box, sigmoid, prior),
    )


def _build_potential(
    features: Float64Array, box: Box, sigmoid: Sigmoid, prior: NormalPrior | None
) -> PotentialEnergy:
    def draw_prior(count: int, rng: np.random.Generator) -> Float64Array:
        return (
            prior.draw_points(box, count, rng)
            if prior
            else rng.uniform(box.lower, box.upper, (count, len(box.lower)))
        )

    mean, precision = (prior.mean, prior.deviation**-2) if prior else (box.midpoint, 0.0)
    return PotentialEnergy(
        box=box,
        slopes=(sigmoid.alpha * features * box.half_width / 2).astype(np.float32),
        offsets=(sigmoid.compute_logits(features, box.midpoint[None]) / 2).astype(np.float32),
        prior_mean=((mean - box.midpoint) / box.half_width).astype(np.float32)[:, None],
        prior_precision=np.minimum(precision * box.half_width**2, 1e20).astype(np.float32)[:, None],
        draw_prior=draw_prior,
        log_prior_mass=0.0 if prior else box.log_volume,
    )


def classify_documents(members: WeightedPoints, documents: Float64Array, sigmoid: Sigmoid) -> Votes:
    """Apply the paper's steps 1 to 3 to each document; an output of exactly 1/2 counts for class 1."""
    # The sigmoid is computed as (1 + tanh(logit / 2)) / 2, which is fastest.
    mean_tanh, agreement = np.zeros((2, len(documents)))
    weights = members.weights.astype(np.float32)
    # Centering the members avoids a loss of precision in float32.
    mean = members.weights @ members.points
    centered_points = np.ones((len(mean) + 1, len(weights)), dtype=np.float32)
    centered_points[:-1] = (members.points - mean).T
    half_logit_rows = (
        np.hstack([sigmoid.alpha * documents, sigmoid.compute_logits(documents, mean[None])]) / 2
    ).astype(np.float32)
    for first_member in range(0, len(weights), _MEMBER_BLOCK):
        member_block = slice(first_member, first_member + _MEMBER_BLOCK)
        for first in range(0, len(documents), _DOCUMENT_BLOCK):
            block = slice(first, first + _DOCUMENT_BLOCK)
            logits = half_logit_rows[block] @ centered_points[:, member_block]
            agreement[block] += (logits >= 0).astype(np.float32) @ weights[member_block]
            mean_tanh[block] += np.tanh(logits, out=logits) @ weights[member_block]
    return Votes(np.clip((1 + mean_tanh) / 2, 0, 1), np.minimum(agreement, 1))


def compute_density_section(
    solution: Solution, axes: tuple[int, int], through: Float64Array, size: int
) -> tuple[Float64Array, Float64Array, Float64Array]:
    """Return x, y and the density (equation 13, indexed [y][x]) on a plane, as in the paper's Figure 1."""
    box = solution.model.box
    x, y = (np.linspace(box.lower[axis], box.upper[axis], size) for axis in axes)
    points = np.tile(through, (size * size, 1))
    points[:, axes[0]], points[:, axes[1]] = np.tile(x, size), np.repeat(y, size)
    return x, y, solution.compute_parameter_density(points).reshape(size, size)
