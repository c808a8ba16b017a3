"""Calibration of intervals and probabilities for records with missing features.

Each held-out record is predicted again with random features removed. These predictions are binned by a
score of how much was missing, and each bin gets its own conformal quantiles or Platt scaling.
"""

import numpy as np
from numpy.typing import NDArray
from scipy.optimize import nnls

from app.core.records import Float64Array, IndexArray
from app.ml.estimators.calibration import PlattScaling, fit_platt_scaling
from app.ml.estimators.pipeline import Pipeline
from app.ml.evaluation.intervals import Conformal, fit_conformal
from app.ml.selection.problem import LearningProblem
from app.ml.serialization import Array, SerializableModel

TARGET_MASKED_PREDICTIONS = 6000
MAX_MASKED_COPIES = 60
BIN_COUNT = 8
# The removal rate of each copy follows a symmetric beta distribution, which favors rates near 0 and 1.
RATE_CONCENTRATION = 0.7
# With more features, all get equal weights.
MAX_WEIGHTED_FEATURES = 200
MIN_WEIGHT_FRACTION = 0.02
# The unadjusted intervals are fitted on the most complete records, from at least this many groups.
MIN_UNADJUSTED_GROUPS = 100
# A classifier's own calibration already covers features that were missing this often in training.
MIN_LEARNED_MISSING_FRACTION = 0.05


class MissingValueCalibration(SerializableModel):
    # The score of a record is the sum of these weights over its missing features.
    weights: Array
    # A score up to `edges[0]` needs no adjustment. Bin i covers the scores above `edges[i]`.
    edges: Array
    conformals: list[Conformal]
    scalings: list[PlattScaling]

    def assign_bins(self, feature_matrix: Float64Array) -> IndexArray:
        """Return each record's bin, or -1 if it needs no adjustment."""
        return np.asarray(
            self.edges.searchsorted(_compute_scores(np.isnan(feature_matrix), self.weights)) - 1
        )


def _compute_scores(is_missing: NDArray[np.bool_], weights: Float64Array) -> Float64Array:
    """Return rounded scores, so that the order of summation cannot move a record across an edge."""
    return np.asarray((is_missing @ weights).round(9))


def predict_masked_rows(
    pipeline: Pipeline, problem: LearningProblem, rows: IndexArray, features: list[Float64Array]
) -> tuple[NDArray[np.bool_], Float64Array]:
    """Predict copies of `rows`, whose member matrices are `features`, with random named features removed.

    Return the masks, with shape (rows, copies, features), and the outputs, (rows, copies, outputs).
    """
    values, encoder = problem.table.feature_matrix[rows], pipeline.members[0].featurizer.encoder
    copy_count = (
        min(-(-TARGET_MASKED_PREDICTIONS // len(problem.targets)), MAX_MASKED_COPIES) if values.size else 0
    )
    rng = np.random.default_rng([problem.seed, rows[0]])
    rates = rng.beta(RATE_CONCENTRATION, RATE_CONCENTRATION, (len(rows), copy_count, 1))
    draws = rng.random((len(rows), copy_count, values.shape[1]))
    # At least one feature is removed.
    masks = draws <= np.maximum(rates, draws.min(axis=2, keepdims=True, initial=1))
    outputs = np.zeros((len(rows), copy_count, max(problem.class_count, 1)))
    if encoder and copy_count:
        named = encoder.transform(np.where(masks, np.nan, values[:, None]).reshape(-1, values.shape[1]))
        matrices = [np.hstack([named, each[:, named.shape[1] :].repeat(copy_count, 0)]) for each in features]
        outputs = pipeline.blend_outputs(matrices).reshape(outputs.shape)
    return masks, outputs


def fit_missing_value_calibration(
    problem: LearningProblem,
    used_indices: IndexArray,
    rows: IndexArray,
    outputs: Float64Array,
    masks: NDArray[np.bool_],
    masked_outputs: Float64Array,
) -> MissingValueCalibration:
    """Fit on the held-out `outputs` of `rows`, and the results of `predict_masked_rows` for them."""
    was_missing = np.isnan(problem.table.feature_matrix[rows])
    weights = np.zeros(was_missing.shape[1])
    weights[used_indices] = _fit_weights(
        (masks & ~was_missing[:, None])[:, :, used_indices], masked_outputs - outputs[:, None]
    )
    scores = _compute_scores(was_missing, weights)
    if problem.class_count:
        weights[was_missing.mean(axis=0) >= MIN_LEARNED_MISSING_FRACTION] = 0
        threshold = 0.0
    else:
        _, first_rows = np.unique(problem.groups[rows[scores.argsort()]], return_index=True)
        group_scores = np.sort(np.sort(scores)[first_rows])
        threshold = group_scores[:MIN_UNADJUSTED_GROUPS][-1]
    # Copy 0 is the record as it was held out.
    scores = _compute_scores(np.concatenate([was_missing[:, None], masks | was_missing[:, None]], 1), weights)
    all_outputs = np.concatenate([outputs[:, None], masked_outputs], axis=1)
    edges = np.empty(0)
    if len(adjusted := scores[scores > threshold]):
        quantiles = np.quantile(adjusted, np.arange(1, BIN_COUNT) / BIN_COUNT, method="lower")
        edges = np.unique(np.r_[threshold, quantiles[quantiles < adjusted.max()]])
    bins, conformals, scalings = edges.searchsorted(scores) - 1, [], []
    for mask in (bins == index for index in range(len(edges))):
        bin_rows = rows[mask.nonzero()[0]]
        targets, groups = problem.targets[bin_rows], problem.groups[bin_rows]
        if problem.class_count:
            scalings.append(fit_platt_scaling(all_outputs[mask], targets, groups))
        else:
            conformals.append(fit_conformal(all_outputs[mask][:, 0], targets, groups, problem.bounds))
    return MissingValueCalibration(weights=weights, edges=edges, conformals=conformals, scalings=scalings)


def _fit_weights(masks: NDArray[np.bool_], changes: Float64Array) -> Float64Array:
    """Return each feature's fraction of the squared output `changes` that removing features causes."""
    weights, squared_changes = np.zeros(masks.shape[2]), (changes**2).sum(axis=2).ravel()
    if len(weights) <= MAX_WEIGHTED_FEATURES and squared_changes.any():
        weights = nnls(1.0 * masks.reshape(-1, len(weights)), squared_changes / squared_changes.max())[0]
    return np.asarray(weights / (weights.sum() or 1) + MIN_WEIGHT_FRACTION / len(weights))
