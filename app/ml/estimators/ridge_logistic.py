"""Ridge logistic regression by truncated Newton steps, in single precision.

A search fits it about a thousand times. With scikit-learn's fastest solver for it, `newton-cg`, training
`auto` takes 1.4 times as long on 1,000 records and twice as long on 160.
"""

from collections.abc import Callable

import numpy as np

from app.core.records import Float32Array, Float64Array, IndexArray

# The solver stops when no component of the mean loss's gradient exceeds this value.
GRADIENT_TOLERANCE = 1e-3
_MAX_STEPS, _MAX_BACKTRACKS, _MAX_CG_ITERATIONS = 30, 20, 200


def fit_ridge_logistic(
    features: Float64Array, targets: IndexArray, class_count: int, penalty: float
) -> Float64Array:
    """Minimize the summed log loss + `penalty` w^2 / 2.

    The result has the shape (1 + features, logits), with intercepts first. Two classes have one logit.
    """
    row_count, feature_count = features.shape
    design = np.ones((row_count, 1 + feature_count), dtype=np.float32)
    design[:, 1:] = features
    logit_classes = np.arange(1 if class_count == 2 else 0, class_count)
    outcomes = (targets == logit_classes[:, None]).astype(np.float32)
    penalties = np.r_[0, np.full(feature_count, penalty)].astype(np.float32)

    def compute_loss(weights: Float32Array) -> tuple[float, Float32Array]:
        scores = weights.dot(design.T)
        max_score = np.maximum(scores, 0) if class_count == 2 else scores.max(axis=0)
        odds = np.exp(np.maximum(scores - max_score, -60))
        total = odds + np.exp(-max_score) if class_count == 2 else odds.sum(axis=0)
        loss = (np.log(total) + max_score - (scores * outcomes).sum(axis=0)).sum(dtype=np.float64)
        return float(loss + np.vdot(penalties * weights, weights) / 2), odds / total

    def multiply_hessian(direction: Float32Array) -> Float32Array:
        product = probabilities * direction.dot(design.T)
        product -= probabilities * (product if class_count == 2 else product.sum(axis=0))
        return np.asarray(product.dot(design) + penalties * direction)

    weights = np.zeros((len(logit_classes), 1 + feature_count), dtype=np.float32)
    loss, probabilities = compute_loss(weights)
    for _ in range(_MAX_STEPS):
        descent = (outcomes - probabilities).dot(design) - penalties * weights
        if np.abs(descent).max() <= GRADIENT_TOLERANCE * row_count:
            break
        step = _solve_conjugate_gradients(
            multiply_hessian, descent, min(0.25, float(np.abs(descent).sum()) / row_count)
        )
        for _ in range(_MAX_BACKTRACKS):
            next_loss, next_probabilities = compute_loss(weights + step)
            if next_loss <= loss - 1e-4 * float(np.vdot(descent, step)):
                break
            step /= 2
        else:
            break
        weights, loss, probabilities = weights + step, next_loss, next_probabilities
    return weights.T.astype(np.float64)


def _solve_conjugate_gradients(
    multiply: Callable[[Float32Array], Float32Array], right_side: Float32Array, tolerance: float
) -> Float32Array:
    """Solve `multiply(x) = right_side` to the relative squared residual `tolerance`."""
    solution, residual, direction = np.zeros_like(right_side), right_side.copy(), right_side.copy()
    squared_norm = float(np.vdot(residual, residual))
    threshold = tolerance * squared_norm
    for _ in range(_MAX_CG_ITERATIONS):
        product = multiply(direction)
        if (curvature := float(np.vdot(direction, product))) <= 0:
            break
        solution += squared_norm / curvature * direction
        residual -= squared_norm / curvature * product
        squared_norm, previous_norm = float(np.vdot(residual, residual)), squared_norm
        if squared_norm <= threshold:
            break
        direction *= squared_norm / previous_norm
        direction += residual
    return solution
