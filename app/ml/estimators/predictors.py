"""Fitted estimators as plain arrays, independent of the library version that fitted them.

Each maps scaled features of shape (n, d) to probabilities (n, classes) or values (n, 1).
"""

from collections.abc import Callable
from functools import cached_property
from typing import Annotated, Literal

import numpy as np
from pydantic import Field

from app.core.records import Float64Array, IndexArray
from app.erml.classifier.ensemble import ClassifierEnsemble, Votes, compute_class_votes
from app.ml.serialization import Array, SerializableModel

LinkFunction = Literal["identity", "softmax", "one_against_rest"]

# The approximate size of the temporary arrays of one batch of rows.
CELLS_PER_BATCH = 1 << 16


class LinearPredictor(SerializableModel):
    form: Literal["linear"] = "linear"
    weights: Array
    intercept: Array
    link: LinkFunction

    def predict(self, features: Float64Array) -> Float64Array:
        return _apply_link(features @ self.weights + self.intercept, self.link)


class KernelPredictor(SerializableModel):
    """A linear model on the RBF kernel values exp(-`gamma` |x - landmark|^2)."""

    form: Literal["kernel"] = "kernel"
    landmarks: Array
    gamma: float
    head: LinearPredictor

    def predict(self, features: Float64Array) -> Float64Array:
        return _map_batches(self._predict_batch, features, len(self.landmarks))

    def _predict_batch(self, features: Float64Array) -> Float64Array:
        return self.head.predict(compute_rbf_kernel(features, self.landmarks, self.gamma))


class TreeEnsemble(SerializableModel):
    """A sum of trees, traversed together. A leaf is its own child, so every traversal has `depth` steps."""

    form: Literal["trees"] = "trees"
    roots: Array
    feature: Array
    threshold: Array
    # Shape (nodes, 2): the next node if the feature is at most the threshold, and if it is greater.
    children: Array
    values: Array
    depth: int
    baseline: Array
    link: LinkFunction

    @cached_property
    def _indices(self) -> tuple[IndexArray, IndexArray]:
        """`feature` and the flattened `children` as `intp`, which NumPy indexes with twice as fast."""
        return self.feature.astype(np.intp), self.children.astype(np.intp).ravel()

    def predict(self, features: Float64Array) -> Float64Array:
        return _map_batches(self._predict_batch, features, len(self.roots))

    def _predict_batch(self, features: Float64Array) -> Float64Array:
        feature, children = self._indices
        cells = round_to_float32(features).ravel()
        row_offsets = np.arange(0, features.size, features.shape[1])[:, None]
        nodes = np.tile(self.roots, (len(features), 1))
        for _ in range(self.depth):
            nodes = children[2 * nodes + (cells[feature[nodes] + row_offsets] > self.threshold[nodes])]
        return _apply_link(self.values.take(nodes, axis=0).sum(axis=1) + self.baseline, self.link)


class ErmlPredictor(SerializableModel):
    """Entropy-randomized ensembles: one for two classes or for soft labels, else one for each class."""

    form: Literal["erml"] = "erml"
    # The first ensemble, and those of the further classes.
    arrays: dict[str, Array]
    further_arrays: list[dict[str, Array]] = Field(default_factory=list)
    # Those of the ensemble with the largest residual on fresh draws.
    diagnostics: dict[str, float]
    has_soft_labels: bool = False

    def compute_votes(self, features: Float64Array) -> Votes:
        """Return the votes for each class, or with soft labels for the positive class alone."""
        ensembles = [ClassifierEnsemble(**arrays) for arrays in (self.arrays, *self.further_arrays)]
        votes = compute_class_votes(ensembles, features)
        return Votes(*(array[:, 1:] for array in votes)) if self.has_soft_labels else votes

    def predict(self, features: Float64Array) -> Float64Array:
        return self.compute_votes(features).probability


Predictor = Annotated[
    LinearPredictor | KernelPredictor | TreeEnsemble | ErmlPredictor, Field(discriminator="form")
]


def round_to_float32(features: Float64Array) -> Float64Array:
    """Round as scikit-learn's trees do, so that fitting and prediction compare equal values."""
    return features.astype(np.float32).astype(np.float64)


def compute_rbf_kernel(features: Float64Array, landmarks: Float64Array, gamma: float) -> Float64Array:
    exponents: Float64Array = 2 * features @ landmarks.T
    exponents -= np.vecdot(landmarks, landmarks)
    exponents -= np.vecdot(features, features)[:, None]
    exponents *= gamma
    return np.exp(exponents, out=exponents)


def apply_softmax(logits: Float64Array) -> Float64Array:
    return np.asarray(np.exp(logits - np.logaddexp.reduce(logits, axis=1, keepdims=True)))


def _apply_link(scores: Float64Array, link: LinkFunction) -> Float64Array:
    if link == "identity":
        return scores
    return apply_softmax(scores if link == "softmax" else -np.logaddexp(0, -scores))


def _map_batches(
    predict: Callable[[Float64Array], Float64Array], features: Float64Array, cells_per_row: int
) -> Float64Array:
    size = max(1, CELLS_PER_BATCH // cells_per_row)
    return np.concatenate([predict(features[row : row + size]) for row in range(0, len(features), size)])
