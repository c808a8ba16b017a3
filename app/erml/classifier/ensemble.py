"""A fitted ensemble of decision rules as plain arrays, and its predictions."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from app.core.records import Float32Array, Float64Array

# Standard deviations from the training mean; far past where every member's sigmoid has saturated.
_MAX_Z_SCORE = 1e6
# The weights are stored in single precision, so their sum is only this close to 1.
_MIN_PROBABILITY = 1e-7
_BLOCK_ROWS = 32


class ClassifierEnsemble(NamedTuple):
    """Members `centre + offsets[k]` and `centre - offsets[k]`, acting on an intercept and r components.

    The field names are keys of the model file.
    """

    mean: Float64Array  # (features,)
    scale: Float64Array  # (features,)
    components: Float64Array  # (features, r)
    centre: Float64Array  # (1 + r,)
    offsets: Float32Array  # (pairs, 1 + r)
    weights: Float32Array  # (2 * pairs,): the plus members, then the minus members


class Votes(NamedTuple):
    """The members' mean output for a class, and the fraction of them that vote for it (N1/N)."""

    probability: Float64Array
    agreement: Float64Array


def build_design_matrix(
    features: Float64Array, mean: Float64Array, scale: Float64Array, components: Float64Array
) -> Float64Array:
    with np.errstate(over="ignore"):
        standardized = (features - mean) / scale
    rows = np.empty((len(features), 1 + components.shape[1]))
    rows[:, 0] = 1
    rows[:, 1:] = standardized.clip(-_MAX_Z_SCORE, _MAX_Z_SCORE).dot(components)
    return rows


def apply_sigmoid_in_place[Precision: (np.float32, np.float64)](
    logits: NDArray[Precision],
) -> NDArray[Precision]:
    """Apply the sigmoid in place, several times faster than scipy's expit, which is not vectorized."""
    np.exp(np.negative(logits.clip(-60, 60, out=logits), out=logits), out=logits)
    logits += 1
    return np.reciprocal(logits, out=logits)


def compute_votes(ensemble: ClassifierEnsemble, features: Float64Array) -> Votes:
    """Return the votes for the positive class, for finite `features` of shape (records, features)."""
    rows = build_design_matrix(features, ensemble.mean, ensemble.scale, ensemble.components)
    center_logits, weights = rows.dot(ensemble.centre)[:, None], ensemble.weights.astype(np.float64)
    probability, agreement = np.empty(len(rows)), np.empty(len(rows))
    for start_index in range(0, len(rows), _BLOCK_ROWS):
        block = slice(start_index, start_index + _BLOCK_ROWS)
        offset_logits = rows[block].astype(np.float32).dot(ensemble.offsets.T)
        logits = np.concatenate([offset_logits, -offset_logits], axis=1, dtype=np.float64)
        logits += center_logits[block]
        agreement[block] = (logits >= 0).astype(np.float64).dot(weights)
        probability[block] = apply_sigmoid_in_place(logits).dot(weights)
    return Votes(probability.clip(_MIN_PROBABILITY, 1 - _MIN_PROBABILITY), np.minimum(agreement, 1.0))


def compute_class_votes(ensembles: Sequence[ClassifierEnsemble], features: Float64Array) -> Votes:
    """Return votes (records, classes), from one ensemble for two classes or else from one for each class."""
    probability, agreement = np.stack([compute_votes(ensemble, features) for ensemble in ensembles], axis=2)
    if len(ensembles) == 1:
        return Votes(np.hstack([1 - probability, probability]), np.hstack([1 - agreement, agreement]))
    return Votes(probability / probability.sum(axis=1, keepdims=True), agreement)
