"""Conversion of named features to a numeric matrix without missing values."""

import numpy as np
from numpy.typing import NDArray

from app.core.folds import assign_folds
from app.core.records import Float64Array, IndexArray
from app.ml.features.schema import FeatureSpec, expand_categories
from app.ml.serialization import Array, SerializableModel
from app.vectorize.multivariate import MIN_STD

# Features with at least this many categories also get the mean target of each category.
MIN_TARGET_ENCODED_CATEGORIES = 6
MAX_TARGET_ENCODED_OUTPUTS = 10
# The weight of the overall mean in a category's mean target, in records.
TARGET_PRIOR_WEIGHT = 8.0
TARGET_FOLD_COUNT = 5
# A missing-value indicator is kept if its correlation with the target exceeds this many standard errors.
MIN_INDICATOR_SCORE = 2.5
# Wider matrices are imputed with column means.
MAX_JOINTLY_IMPUTED_COLUMNS = 256
MAX_COVARIANCE_ROWS = 20_000
MAX_IMPUTATION_SCORE = 4.0
MIN_EIGENVALUE = 0.1
IMPUTATION_ITERATIONS = 16


class GaussianImputer(SerializableModel):
    """Replaces missing values by their conditional mean under a normal model of the standardized columns."""

    mean: Array
    std: Array
    low: Array
    high: Array
    # The inverse correlation matrix. None means independent columns.
    precision: Array | None

    def transform(self, matrix: Float64Array) -> Float64Array:
        result = matrix.copy()
        if len(rows := np.flatnonzero(np.isnan(matrix).any(axis=1))):
            is_missing = np.isnan(matrix[rows])
            scores = _standardize_columns(matrix[rows], self.mean, self.std)
            if self.precision is not None:
                scores = _solve_conditional_means(scores, is_missing, self.precision)
            imputed = (self.mean + scores * self.std).clip(self.low, self.high)
            result[rows] = np.where(is_missing, imputed, matrix[rows])
        return result


def _standardize_columns(matrix: Float64Array, mean: Float64Array, std: Float64Array) -> Float64Array:
    """Return clipped standard scores, with 0 for missing values and constant columns."""
    scores = (matrix - mean) / np.where(std > MIN_STD, std, np.inf)
    return np.nan_to_num(scores.clip(-MAX_IMPUTATION_SCORE, MAX_IMPUTATION_SCORE))


def _solve_conditional_means(
    scores: Float64Array, is_missing: NDArray[np.bool_], precision: Float64Array
) -> Float64Array:
    """Minimize x'Px over the missing entries of each row x, by conjugate gradients on all rows at once."""
    residual = direction = -(scores @ precision) * is_missing
    squared_norm = np.vecdot(residual, residual, keepdims=True)
    for _ in range(min(IMPUTATION_ITERATIONS, len(precision))):
        product = (direction @ precision) * is_missing
        step = squared_norm / (np.vecdot(direction, product, keepdims=True) + 1e-30)
        scores, residual = scores + step * direction, residual - step * product
        previous_norm, squared_norm = squared_norm, np.vecdot(residual, residual, keepdims=True)
        direction = residual + squared_norm / (previous_norm + 1e-30) * direction
    return scores


def fit_imputer(matrix: Float64Array) -> GaussianImputer:
    """Estimate correlations from pairwise complete rows, and regularize them to be positive definite."""
    is_present = ~np.isnan(matrix)
    # A fold can lack every value of a column.
    matrix = np.where(is_present.any(axis=0), matrix, 0)
    mean, std, precision = np.nanmean(matrix, axis=0), np.nanstd(matrix, axis=0), None
    if 1 < matrix.shape[1] <= MAX_JOINTLY_IMPUTED_COLUMNS:
        rows = slice(None, None, -(-len(matrix) // MAX_COVARIANCE_ROWS))
        scores, presence = _standardize_columns(matrix[rows], mean, std), 1.0 * is_present[rows]
        eigenvalues, eigenvectors = np.linalg.eigh(scores.T @ scores / (presence.T @ presence + 1))
        ridge = MIN_EIGENVALUE + matrix.shape[1] / len(scores)
        precision = eigenvectors / (eigenvalues.clip(0) + ridge) @ eigenvectors.T
    low, high = np.nanmin(matrix, axis=0), np.nanmax(matrix, axis=0)
    return GaussianImputer(mean=mean, std=std, low=low, high=high, precision=precision)


class FeatureEncoder(SerializableModel):
    """Outputs numbers and category indicators, then target encodings, then missing-value indicators."""

    # The indices in the model's schema of the features in use, and their specifications.
    indices: Array
    specs: list[FeatureSpec]
    # By index into `specs`: the mean target of each category, with shape (categories, outputs).
    target_means: dict[int, Array]
    imputer: GaussianImputer
    # The indices into `specs` of the features that have a missing-value indicator.
    flagged: Array

    @property
    def columns(self) -> list[tuple[str, str, bool]]:
        """For each output column: its name, its source feature, and whether it is an indicator."""
        columns = [
            (name, spec.name, spec.type == "category") for spec in self.specs for name in spec.column_names
        ]
        for index, means in self.target_means.items():
            name = self.specs[index].name
            columns += [(f"{name}.target_mean{output + 1}", name, False) for output in range(means.shape[1])]
        return columns + [(f"{self.specs[i].name}.missing", self.specs[i].name, True) for i in self.flagged]

    def transform(self, feature_matrix: Float64Array) -> Float64Array:
        values = feature_matrix[:, self.indices]
        encodings = [_look_up_means(means, values[:, index]) for index, means in self.target_means.items()]
        return self.assemble_columns(values, np.hstack([expand_categories(values, self.specs), *encodings]))

    def assemble_columns(self, values: Float64Array, expanded: Float64Array) -> Float64Array:
        return np.hstack([self.imputer.transform(expanded), np.isnan(values[:, self.flagged])])


def _look_up_means(means: Float64Array, codes: Float64Array) -> Float64Array:
    return np.where(np.isnan(codes)[:, None], np.nan, means[np.nan_to_num(codes).astype(np.intp)])


def _fit_target_means(codes: Float64Array, outputs: Float64Array, category_count: int) -> Float64Array:
    """Return each category's mean of the centered `outputs`, shrunk toward 0."""
    is_present = ~np.isnan(codes)
    indices, sums = codes[is_present].astype(np.intp), np.zeros((category_count, outputs.shape[1]))
    np.add.at(sums, indices, (outputs - outputs.mean(axis=0))[is_present])
    return sums / (np.bincount(indices, minlength=category_count)[:, None] + TARGET_PRIOR_WEIGHT)


def fit_encoder(
    values: Float64Array, specs: dict[int, FeatureSpec], outputs: Float64Array, groups: IndexArray
) -> tuple[FeatureEncoder, Float64Array]:
    """Return an encoder of the features `specs`, and its output for the training matrix `values`.

    `outputs` holds the targets, with shape (rows, outputs). The returned target encodings are out-of-fold
    by group, so that no row is encoded with its own target.
    """
    values, target_means = values[:, list(specs)], {}
    parts = [expand_categories(values, list(specs.values()))]
    for index, spec in enumerate(specs.values()):
        if (count := len(spec.categories)) >= MIN_TARGET_ENCODED_CATEGORIES:
            codes, encoded = values[:, index], outputs[:, :MAX_TARGET_ENCODED_OUTPUTS]
            target_means[index] = _fit_target_means(codes, encoded, count)
            parts.append(np.zeros_like(encoded))
            folds = assign_folds(groups, None, TARGET_FOLD_COUNT, np.random.default_rng(0))
            for is_test in (folds == fold for fold in np.unique(folds) if folds.any()):
                means = _fit_target_means(codes[~is_test], encoded[~is_test], count)
                parts[-1][is_test] = _look_up_means(means, codes[is_test])
    expanded, is_missing = np.hstack(parts), np.isnan(values)
    covariances = np.abs(is_missing.T @ (outputs - outputs.mean(axis=0)))
    errors = np.outer(is_missing.std(axis=0), outputs.std(axis=0)) * len(values) ** 0.5
    encoder = FeatureEncoder(
        indices=np.array(list(specs)),
        specs=list(specs.values()),
        target_means=target_means,
        imputer=fit_imputer(expanded),
        flagged=np.flatnonzero(((covariances > MIN_INDICATOR_SCORE * errors) & (errors > 0)).any(axis=1)),
    )
    return encoder, encoder.assemble_columns(values, expanded)
