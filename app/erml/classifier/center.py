"""Fits the center of the learner's ensemble, using a Gaussian approximation of its density.

Under N(center, S), row x has the logit N(x . center, x'Sx), so its mean output is a smoothed sigmoid of x .
center. The center is the ridge logistic fit under that link function, which is a convex problem.
scikit-learn has no solver for this link.
"""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray
from scipy.special import ndtr

from app.core.folds import assign_folds
from app.core.records import Float64Array
from app.erml.solver.dual import compute_weighted_gram

# A least-squares fit of sigm(x) by sum_k w_k Phi(a_k x), good to 6e-6. Its Gaussian means have closed forms.
_PROBIT_WEIGHTS = np.array([0.059878, 0.369839, 0.460526, 0.109757])
_PROBIT_SLOPES = np.array([0.320481, 0.473528, 0.695797, 1.019096])

_PENALTIES = np.logspace(4, -3, 15)
_INTERCEPT_PENALTY = 0.01
_FOLD_COUNT = 5
_MAX_VALIDATION_ROWS = 6000
_LOSS_TOLERANCE = 0.5  # nats, summed over the held-out rows
_MAX_STEPS = 50


class SmoothedSigmoid(NamedTuple):
    """Gaussian means of the sigmoid's integral, of the sigmoid, and of its first two derivatives."""

    softplus: Float64Array
    output: Float64Array
    slope: Float64Array
    curvature: Float64Array


def compute_smoothed_sigmoid(mean: Float64Array, variance: Float64Array) -> SmoothedSigmoid:
    slopes = _PROBIT_SLOPES[:, None] / np.sqrt(1 + _PROBIT_SLOPES[:, None] ** 2 * variance)
    scores = slopes * mean
    cdf, pdf = ndtr(scores), np.exp(-0.5 * np.minimum(scores * scores, 400)) / np.sqrt(2 * np.pi)
    return SmoothedSigmoid(
        softplus=_PROBIT_WEIGHTS @ ((scores * cdf + pdf) / slopes),
        output=_PROBIT_WEIGHTS @ cdf,
        slope=_PROBIT_WEIGHTS @ (slopes * pdf),
        curvature=-_PROBIT_WEIGHTS @ (slopes * slopes * scores * pdf),
    )


def fit_center(
    rows: Float64Array,
    targets: Float64Array,
    variance: Float64Array,
    penalty: float,
    start: Float64Array,
    tolerance: float,
    prior_intercept: float = 0.0,
) -> tuple[Float64Array, SmoothedSigmoid]:
    """Run damped Newton until the predicted loss decrease is below `tolerance`. Column 0 is the intercept."""
    ridge = np.full(len(start), penalty)
    ridge[0] = _INTERCEPT_PENALTY
    origin = prior_intercept * (np.arange(len(start)) == 0)

    def compute_loss(center: Float64Array) -> tuple[float, SmoothedSigmoid]:
        logits = rows @ center
        link = compute_smoothed_sigmoid(logits, variance)
        return float(link.softplus.sum() - targets @ logits + ridge @ (center - origin) ** 2 / 2), link

    center = start
    loss, link = compute_loss(center)
    for _ in range(_MAX_STEPS):
        gradient = (link.output - targets) @ rows + ridge * (center - origin)
        step = np.linalg.solve(compute_weighted_gram(rows, link.slope) + np.diag(ridge), gradient)
        predicted_decrease = float(gradient @ step)
        previous = loss
        loss, link = compute_loss(center - step)
        while loss > previous + tolerance:
            step /= 2
            loss, link = compute_loss(center - step)
        center = center - step
        if predicted_decrease < tolerance:
            break
    return center, link


def select_penalty(
    rows: Float64Array,
    targets: Float64Array,
    variance: Float64Array,
    groups: NDArray[np.intp],
    rng: np.random.Generator,
) -> float:
    """Return the strongest ridge penalty whose grouped cross-validated log-loss is close to the best."""
    if groups.max() == 0:
        groups = np.arange(len(rows))
    folds = assign_folds(groups, np.rint(targets).astype(np.intp), _FOLD_COUNT, rng)
    fold_count = int(np.ceil(_FOLD_COUNT * _MAX_VALIDATION_ROWS / len(rows)))
    held_out = [folds == fold for fold in range(min(int(folds.max()) + 1, fold_count))]
    training = [(rows[~held], targets[~held], variance[~held]) for held in held_out]
    testing = [(rows[held], targets[held], variance[held]) for held in held_out]
    centers = [np.zeros(rows.shape[1]) for _ in held_out]
    losses: list[float] = []
    for penalty in _PENALTIES:
        centers = [
            fit_center(*split, penalty, start, tolerance=0.5)[0]
            for split, start in zip(training, centers, strict=True)
        ]
        losses.append(
            sum(_compute_log_loss(*split, center) for split, center in zip(testing, centers, strict=True))
        )
        if losses[-1] > 1.25 * min(losses):
            break
    # A gain below the tolerance is insignificant, and would make a few separable rows overconfident.
    return float(_PENALTIES[np.argmax(np.array(losses) <= min(losses) + _LOSS_TOLERANCE)])


def _compute_log_loss(
    rows: Float64Array, targets: Float64Array, variance: Float64Array, center: Float64Array
) -> float:
    outputs = compute_smoothed_sigmoid(rows @ center, variance).output.clip(1e-7, 1 - 1e-7)
    return float(-targets @ np.log(outputs) - (1 - targets) @ np.log1p(-outputs))
