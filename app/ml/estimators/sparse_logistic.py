"""L1 logistic regression along a path of penalties, by exactly solved proximal Newton steps.

Coordinate descent converges slowly on features as collinear as a sample's quantiles. With scikit-learn's
fastest solver for it, `newton-cd-gram`, training `linear` takes over twice as long.
"""

from collections.abc import Iterator, Sequence

import numpy as np
from numpy.typing import NDArray
from scipy.linalg.lapack import dpotrf, dtrtrs
from scipy.optimize import nnls

from app.core.records import Float64Array

# In nats. The iteration stops after the first step whose predicted gain is below this value.
_LOSS_TOLERANCE = 0.05
_MAX_STEPS, _MAX_BACKTRACKS = 30, 20
# One step adds at most this many features, or as many as are active if that is more.
_MIN_ENTERING_FEATURES = 40
# Relative to the Hessian's diagonal. It makes collinear features solvable without moving the optimum.
_DAMPING = 1e-10
# The prevalence assumed for a class that a fold lacks.
_MIN_PREVALENCE = 1e-12


def fit_logistic_paths(
    features: Float64Array, outcomes: Float64Array, penalties: Sequence[float]
) -> Iterator[Float64Array]:
    """Yield, for each penalty, the weights that minimize the summed log loss + penalty |w|.

    Each 0/1 column of `outcomes` is a separate problem. Weights have the shape (1 + features, columns), with
    intercepts first.
    """
    design = np.ones((1 + features.shape[1], len(features)))
    design[1:] = features.T
    paths = [_fit_path(design, positive, penalties) for positive in outcomes.T.copy()]
    return map(np.column_stack, zip(*paths, strict=True))


def _fit_path(
    design: Float64Array, positive: Float64Array, penalties: Sequence[float]
) -> Iterator[Float64Array]:
    """Yield the weights for each penalty, warm-started from the previous solution."""
    prevalence = np.clip(positive.mean(), _MIN_PREVALENCE, 1 - _MIN_PREVALENCE)
    point = np.zeros(len(design))
    point[0] = np.log(prevalence / (1 - prevalence))
    loss, probabilities = _compute_loss(point @ design, positive)
    for penalty in penalties:
        for _ in range(_MAX_STEPS):
            gradient, l1_norm = design @ (probabilities - positive), np.abs(point[1:]).sum()
            step = _compute_newton_step(design, probabilities, gradient, point, penalty)
            predicted_gain = penalty * (l1_norm - np.abs(point + step)[1:].sum()) - gradient @ step
            if predicted_gain < 1e-9:
                break
            for step_size in 0.5 ** np.arange(_MAX_BACKTRACKS):
                next_point = point + step_size * step
                next_loss, next_probabilities = _compute_loss(next_point @ design, positive)
                gain = loss - next_loss + penalty * (l1_norm - np.abs(next_point[1:]).sum())
                if gain >= 0.01 * step_size * predicted_gain:
                    break
            else:
                break
            point, loss, probabilities = next_point, next_loss, next_probabilities
            if predicted_gain < _LOSS_TOLERANCE:
                break
        yield point


def _compute_loss(scores: Float64Array, positive: Float64Array) -> tuple[float, Float64Array]:
    """Return the summed log loss, and each row's probability of the positive class."""
    inverse_probabilities = 1 + np.exp(np.minimum(-scores, 500))
    loss = np.log(inverse_probabilities).sum() + scores @ (1 - positive) - np.minimum(scores + 500, 0).sum()
    return float(loss), 1 / inverse_probabilities


def _compute_newton_step(
    design: Float64Array,
    probabilities: Float64Array,
    gradient: Float64Array,
    point: Float64Array,
    penalty: float,
) -> Float64Array:
    """Return a step for the active features and those that most violate optimality."""
    violation = np.where(point != 0, np.inf, np.abs(gradient) - penalty)
    violation[0] = np.inf
    active_count = int(np.count_nonzero(point))
    working_set = np.argsort(-violation, kind="stable")[
        : min(int(np.count_nonzero(violation > 0)), active_count + max(active_count, _MIN_ENTERING_FEATURES))
    ]
    weighted = design[working_set]
    weighted *= np.sqrt(probabilities * (1 - probabilities) + 1e-12)
    hessian = weighted @ weighted.T
    hessian.flat[:: len(hessian) + 1] *= 1 + _DAMPING
    # A weight keeps its sign or becomes zero, so the penalty is linear. The next step may change the sign.
    start = point[working_set]
    signs = np.sign(np.where(start == 0, -gradient[working_set], start)) * (working_set > 0)
    slope = hessian @ start - gradient[working_set] - penalty * signs
    step = np.zeros(len(point))
    step[working_set] = _minimize_with_signs(hessian, slope, signs, signs * start <= 0) - start
    return step


def _minimize_with_signs(
    hessian: Float64Array, slope: Float64Array, signs: Float64Array, is_constrained: NDArray[np.bool_]
) -> Float64Array:
    """Minimize w'Hw / 2 - `slope` . w subject to `signs` * w >= 0.

    Weights outside `is_constrained` are solved without constraint, and are added to it if their sign flips.
    """
    while True:
        is_constrained = is_constrained & (signs != 0)
        order, free_count = is_constrained.argsort(kind="stable"), np.count_nonzero(~is_constrained)
        cholesky = dpotrf(hessian.take(order, axis=0).take(order, axis=1))[0]
        right_side, weights = dtrtrs(cholesky, slope[order], trans=1)[0], np.zeros(len(order))
        if len(constrained := order[free_count:]):
            magnitudes = nnls(
                cholesky[free_count:, free_count:] * signs[constrained],
                right_side[free_count:],
                maxiter=30 * len(constrained),
            )[0]
            weights[constrained] = magnitudes * signs[constrained]
        remainder = right_side[:free_count] - cholesky[:free_count, free_count:] @ weights[constrained]
        weights[order[:free_count]] = dtrtrs(cholesky[:free_count, :free_count], remainder)[0]
        is_flipped = signs * weights < 0
        if not is_flipped.any():
            return weights
        is_constrained |= is_flipped
