"""Predictions for records that were excluded from fitting and from the search."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray

from app.core.records import Float64Array, IndexArray
from app.ml.estimators.pipeline import Pipeline
from app.ml.evaluation.intervals import Conformal, fit_conformal
from app.ml.evaluation.metrics import compute_baseline_outputs
from app.ml.evaluation.missing_values import predict_masked_rows
from app.ml.features.table import RecordTable
from app.ml.selection.learners import fit_learner
from app.ml.selection.problem import LearningProblem, Split
from app.ml.settings import LearnerName

OUTER_FOLD_COUNT = 5
# Further folds are skipped once this many records and groups have been held out.
SUFFICIENT_RECORD_COUNT = 4000
SUFFICIENT_GROUP_COUNT = 500
REPORTED_LEVELS = (0.5, 0.8, 0.9, 0.95)


@dataclass(frozen=True)
class HoldoutPredictions:
    """Arrays with one row per held-out record."""

    rows: IndexArray
    targets: NDArray[Any]
    groups: IndexArray
    outputs: Float64Array
    baseline: Float64Array
    # Shape (records, levels, 3): the low end, high end and supported level. Classification has no levels.
    intervals: Float64Array
    # The results of `predict_masked_rows`.
    masks: NDArray[np.bool_]
    masked_outputs: Float64Array


def ignore_progress(stage: str, done: int, total: int) -> None:
    """Do nothing. This is the default `ProgressCallback`."""


def make_outer_splits(problem: LearningProblem) -> list[Split]:
    splits = problem.make_splits(problem.rows, OUTER_FOLD_COUNT)
    for count in range(1, len(splits)):
        rows = np.concatenate([split.test for split in splits[:count]])
        if (
            len(rows) >= SUFFICIENT_RECORD_COUNT
            and len(np.unique(problem.groups[rows])) >= SUFFICIENT_GROUP_COUNT
        ):
            return splits[:count]
    return splits


def predict_holdout(learner: LearnerName, problem: LearningProblem, split: Split) -> HoldoutPredictions:
    """Predict `split.test` with a model and intervals that are fitted on `split.train` only."""
    result = fit_learner(learner, problem, split.train)
    conformal = fit_problem_conformal(problem, result.rows, result.outputs)
    features = result.pipeline.compute_features(problem.table, split.test)
    outputs = result.pipeline.blend_outputs(features)
    # The baseline uses all records: fitted to a few groups, it is so noisy that a useless model can beat it.
    baseline = compute_baseline_outputs(problem.metric, problem.class_count, problem.targets)
    holdout = build_holdout_predictions(
        split.test,
        problem.targets,
        problem.groups,
        outputs,
        baseline,
        conformal.compute_intervals if conformal else None,
    )
    masks, masked_outputs = predict_masked_rows(result.pipeline, problem, split.test, features)
    return replace(holdout, masks=masks, masked_outputs=masked_outputs)


def fit_problem_conformal(
    problem: LearningProblem, rows: IndexArray, outputs: Float64Array
) -> Conformal | None:
    if problem.class_count:
        return None
    return fit_conformal(outputs[:, 0], problem.targets[rows], problem.groups[rows], problem.bounds)


def predict_rows(pipeline: Pipeline, table: RecordTable, rows: IndexArray) -> Float64Array:
    return pipeline.blend_outputs(pipeline.compute_features(table, rows))


def build_holdout_predictions(
    rows: IndexArray,
    targets: NDArray[Any],
    groups: IndexArray,
    outputs: Float64Array,
    baseline: Float64Array,
    compute_intervals: Callable[[Float64Array, float], tuple[ArrayLike, ...]] | None,
) -> HoldoutPredictions:
    intervals = np.empty((len(rows), len(REPORTED_LEVELS) if compute_intervals else 0, 3))
    if compute_intervals:
        for column, level in enumerate(REPORTED_LEVELS):
            intervals[:, column] = np.column_stack(
                np.broadcast_arrays(*compute_intervals(outputs[:, 0], level))
            )
    baseline, empty = np.tile(baseline, (len(rows), 1)), np.empty((len(rows), 0, 0))
    return HoldoutPredictions(
        rows, targets[rows], groups[rows], outputs, baseline, intervals, empty > 0, empty
    )


def concatenate_predictions(parts: Sequence[HoldoutPredictions]) -> HoldoutPredictions:
    """Concatenate `parts`, sorted by row index."""
    order = np.concatenate([part.rows for part in parts]).argsort()
    return HoldoutPredictions(
        **{name: np.concatenate([vars(part)[name] for part in parts])[order] for name in vars(parts[0])}
    )
