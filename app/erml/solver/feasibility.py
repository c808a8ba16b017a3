"""Finds the balances that conflict, and the noise bound that would make them feasible.

The means that a density can attain are the convex hull of the model's outputs. The distance from the targets
to that hull is a linear program, solved here by column generation.
"""

from typing import NamedTuple

import numpy as np
from scipy.optimize import linprog

from app.core.errors import InvalidInput
from app.core.records import Float64Array
from app.erml.solver.box_model import BoxModel
from app.erml.solver.dual import Balances

_MAX_ROUNDS = 40
_POINTS_PER_ROUND = 64
_TRIAL_POINT_COUNT = 4096
_RESIDUAL_TOLERANCE = 1e-7
_MAX_LISTED_BALANCES = 12


class _ClosestMixture(NamedTuple):
    """The mixture of points that minimizes the largest residual; `direction` holds the dual variables."""

    residual: float
    weights: Float64Array
    direction: Float64Array


def raise_if_infeasible(
    model: BoxModel, points: Float64Array, weights: Float64Array, rng: np.random.Generator
) -> None:
    """Raise InvalidInput if the balances are infeasible. `points` are tried by descending `weights`."""
    balances, outputs = model.balances, model.outputs(points)
    active_points = points[np.argsort(-weights)[:_POINTS_PER_ROUND]]
    certificate: _ClosestMixture | None = None
    for _ in range(_MAX_ROUNDS):
        closest = _find_closest_mixture(model.outputs(active_points), balances)
        if closest is None or closest.residual < _RESIDUAL_TOLERANCE:
            return
        # The hull's extreme points usually lie between the nodes, or on the box's faces.
        best_nodes = points[np.argsort(closest.direction @ outputs)[:_POINTS_PER_ROUND]]
        trials = _sample_neighbors(
            np.concatenate([active_points[closest.weights > 0], best_nodes]), model, rng
        )
        projections = closest.direction @ model.outputs(trials)
        noise = balances.noise.compute_min_product(closest.direction).sum()
        lower_bound = projections.min() + noise - closest.direction @ balances.targets
        if lower_bound > 0:
            certificate = closest
        if lower_bound > 0.99 * closest.residual:
            break
        kept = active_points[
            np.argsort(-closest.weights, kind="stable")[: len(outputs) + 4 * _POINTS_PER_ROUND]
        ]
        active_points = np.concatenate([trials[np.argsort(projections)[:_POINTS_PER_ROUND]], kept])
    if certificate is not None:
        raise _build_infeasibility_error(model, certificate)


def _sample_neighbors(points: Float64Array, model: BoxModel, rng: np.random.Generator) -> Float64Array:
    """Return `points` and random neighbors at distances from 0.001 to 1 times the size of the box.

    Half of the neighbors are scaled towards zero, where a sigmoid is unsaturated however wide the box is.
    """
    box = model.box
    centers = points[rng.integers(len(points), size=_TRIAL_POINT_COUNT)]
    distances = 10 ** rng.uniform(-3, 0, (_TRIAL_POINT_COUNT, 1)) * (box.upper - box.lower)
    neighbors = centers + distances * rng.normal(size=centers.shape)
    neighbors[::2] *= 10 ** rng.uniform(-6, 0, (_TRIAL_POINT_COUNT // 2, 1))
    neighbors = np.clip(neighbors, box.lower, box.upper)
    return np.unique(np.concatenate([points, neighbors]), axis=0)


def _find_closest_mixture(outputs: Float64Array, balances: Balances) -> _ClosestMixture | None:
    count, points = outputs.shape
    errors = outputs - balances.targets[:, None]
    residual = np.ones((count, 1))
    result = linprog(
        c=np.append(np.zeros(points), 1),
        A_ub=np.block([[errors, -residual], [-errors, -residual]]),
        b_ub=np.concatenate([-balances.noise.lower, balances.noise.upper]),
        A_eq=[np.append(np.ones(points), 0)],
        b_eq=[1],
    )
    if not result.success:
        return None
    too_high, too_low = np.split(-result.ineqlin.marginals, 2)
    return _ClosestMixture(float(result.fun), result.x[:-1], too_high - too_low)


def _build_infeasibility_error(model: BoxModel, closest: _ClosestMixture) -> InvalidInput:
    dual_weights = np.abs(closest.direction)
    conflicting = np.flatnonzero(dual_weights > 1e-3 * dual_weights.max())
    names = [model.get_balance_name(int(index)) for index in conflicting]
    listed = ", ".join(names[:_MAX_LISTED_BALANCES])
    if len(names) > _MAX_LISTED_BALANCES:
        listed += f" and {len(names) - _MAX_LISTED_BALANCES} more"
    noise = model.balances.noise
    max_noise = float(np.maximum(-noise.lower, noise.upper)[conflicting].max())
    residual, required_noise = closest.residual * model.unit, (max_noise + closest.residual) * model.unit
    return InvalidInput(
        f"No density within {model.bounds_name} meets the balance{'s' * (len(names) > 1)} of {listed}: "
        f"the smallest residual is {residual:.2g}. Set noise_bound well above {required_noise:.2g}, "
        f"or widen {model.bounds_name}.",
        code="infeasible_balances",
        problems=[
            f"{name}: {'below' if closest.direction[index] > 0 else 'above'} what the model can reach"
            for name, index in zip(names, conflicting, strict=True)
        ],
    )
