"""The learner `erml`: fits ensembles of plain arrays, directly or as a scikit-learn classifier."""

from typing import Any, Self

import numpy as np
from numpy.typing import ArrayLike, NDArray
from sklearn.base import BaseEstimator, ClassifierMixin
from sklearn.utils.multiclass import check_classification_targets
from sklearn.utils.validation import check_is_fitted, validate_data

from app.core.records import Float64Array, IndexArray
from app.erml.classifier.ensemble import ClassifierEnsemble, Votes, build_design_matrix, compute_class_votes
from app.erml.classifier.projected import EnsembleDiagnostics, fit_ensemble_members
from app.erml.classifier.soft_binary import Sigmoid

# The ensemble's 2,048 pairs of draws must outnumber its dimensions several times.
MAX_COMPONENTS = 512


def fit_ensembles(
    features: Float64Array, targets: Float64Array, groups: IndexArray, sigmoid: Sigmoid, seed: int
) -> list[tuple[ClassifierEnsemble, EnsembleDiagnostics]]:
    """Fit one ensemble to each column of `targets` (rows, ensembles), which holds probabilities.

    Rows with the same value in `groups` stay in one fold when the penalty is cross-validated.
    """
    axes, rng = _compute_principal_axes(features), np.random.default_rng(seed)
    rows, group_indices = build_design_matrix(features, *axes), np.unique(groups, return_inverse=True)[1]
    fits = [fit_ensemble_members(rows, column, group_indices, sigmoid, rng) for column in targets.T]
    return [(ClassifierEnsemble(*axes, *members), diagnostics) for members, diagnostics in fits]


def encode_targets(class_indices: IndexArray, class_count: int) -> Float64Array:
    """Return the targets of each class against the rest, or of the second class alone if there are two."""
    return np.eye(class_count)[class_indices, 1 if class_count == 2 else 0 :]


class ErmlClassifier(ClassifierMixin, BaseEstimator):  # type: ignore[misc]
    """An entropy-randomized classifier, which scales its features and selects its own penalty.

    `alpha` and `delta` are the steepness and the midpoint of the sigmoid (equation 9).
    """

    def __init__(self, alpha: float = 1.0, delta: float = 0.0, random_state: int = 0) -> None:
        self.alpha = alpha
        self.delta = delta
        self.random_state = random_state

    def fit(self, X: ArrayLike, y: ArrayLike, groups: ArrayLike | None = None) -> Self:
        features, labels = validate_data(self, X, y, dtype=np.float64)
        check_classification_targets(labels)
        self.classes_, class_indices = np.unique(labels, return_inverse=True)
        if len(self.classes_) == 1:
            raise ValueError("The labels have 1 class, and at least 2 are needed.")
        fits = fit_ensembles(
            features,
            encode_targets(class_indices, len(self.classes_)),
            np.arange(len(labels)) if groups is None else np.asarray(groups),
            Sigmoid(self.alpha, self.delta),
            self.random_state,
        )
        self.ensembles_, self.diagnostics_ = zip(*fits, strict=True)
        return self

    def predict_votes(self, X: ArrayLike) -> Votes:
        """Return the votes for each class, with shape (records, classes)."""
        check_is_fitted(self)
        return compute_class_votes(self.ensembles_, validate_data(self, X, dtype=np.float64, reset=False))

    def predict_proba(self, X: ArrayLike) -> Float64Array:
        return self.predict_votes(X).probability

    def predict(self, X: ArrayLike) -> NDArray[Any]:
        class_indices = self.predict_proba(X).argmax(axis=1)
        return np.asarray(self.classes_[class_indices])


def _compute_principal_axes(features: Float64Array) -> tuple[Float64Array, Float64Array, Float64Array]:
    """Return the mean, the scale and the principal axes of the standardized `features`.

    The rotation leaves an isotropic prior unchanged. Dropping the null space handles constant, duplicate and
    collinear columns, and more columns than rows.
    """
    magnitudes = np.abs(features).max(axis=0)
    magnitudes[magnitudes == 0] = 1
    centered = features / magnitudes  # so that no square overflows
    mean = centered.mean(axis=0)
    centered -= mean
    deviation = centered.std(axis=0)
    is_varying = (deviation > 1e-12) & (deviation * magnitudes > 0)
    standardized = centered[:, is_varying] / deviation[is_varying]
    if len(standardized) < standardized.shape[1]:
        _, singular_values, directions = np.linalg.svd(standardized, full_matrices=False)
        variances, axes = singular_values**2, directions.T
    else:
        variances, axes = np.linalg.eigh(standardized.T @ standardized)
    kept = np.argsort(-variances)[:MAX_COMPONENTS]
    kept = kept[variances[kept] > 1e-9 * variances.max(initial=0)]
    components = np.zeros((features.shape[1], len(kept)))
    components[is_varying] = axes[:, kept]
    return mean * magnitudes, np.where(is_varying, deviation * magnitudes, 1.0), components
