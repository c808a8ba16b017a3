"""The four learners. Each selects hyperparameters and calibrates using only the rows that it is given."""

import warnings
from collections.abc import Callable
from dataclasses import dataclass, replace

import numpy as np
import sklearn
from sklearn.exceptions import ConvergenceWarning

from app.core.records import Float64Array, IndexArray
from app.ml.estimators.calibration import IdentityCalibration
from app.ml.estimators.export import average_forests
from app.ml.estimators.fitting import fit_extra_trees, fit_lasso_path
from app.ml.estimators.pipeline import Pipeline, PipelineMember
from app.ml.selection.candidates import Candidate, CandidateFitter, CrossValidator, subsample_rows
from app.ml.selection.problem import LearningProblem
from app.ml.selection.search import search_candidates
from app.ml.settings import LearnerName

# Relative to the smallest penalty that zeroes all coefficients.
PENALTIES = np.logspace(0, -5, 11).tolist()
# Small penalties are slow to fit, so the path stops after this many steps without improvement.
MAX_STEPS_WITHOUT_GAIN = 3
# A smaller penalty is selected only if it reduces the loss by this fraction.
MIN_RELATIVE_GAIN = 1e-3
FINAL_TREE_COUNT = 128
TREE_FOLD_COUNT = 4
# From this group count on, omitting one fold does not measurably degrade a tree.
MIN_GROUPS_FOR_FOLD_FOREST = 4000


@dataclass(frozen=True)
class FitResult:
    pipeline: Pipeline
    # The training rows that have out-of-fold `outputs`. Empty for `erml` with classes.
    rows: IndexArray
    outputs: Float64Array


def fit_learner(learner: LearnerName, problem: LearningProblem, rows: IndexArray) -> FitResult:
    # Candidates are scored on held-out records, so a solver that stops early needs no warning.
    with (
        warnings.catch_warnings(),
        sklearn.config_context(assume_finite=True, skip_parameter_validation=True),
    ):
        warnings.simplefilter("ignore", ConvergenceWarning)
        return LEARNERS[learner](problem, rows)


def _fit_linear(problem: LearningProblem, rows: IndexArray) -> FitResult:
    """Fit approach 1 of Macek et al.: min-max scaling and an L1-penalized linear model."""
    candidate = Candidate(
        "lasso", problem.vectorizer or "stats", "minmax", log_target=bool(problem.log_target)
    )
    prepared, splits = (
        CandidateFitter(problem, rows).prepare_data(candidate),
        problem.make_splits(subsample_rows(problem, rows), 5),
    )
    validator = CrossValidator(problem, splits, rescale_for_mape=False)
    paths = [fit_lasso_path(prepared.select_rows(split.train), PENALTIES) for split in splits]
    tests = [prepared.select_rows(split.test) for split in splits]
    best, best_loss = 0, np.inf
    for step, fits in enumerate(zip(*paths, strict=True)):
        outputs = prepared.predict_subsets(fits, tests)
        if (loss := validator.compute_loss(outputs)) < best_loss * (1 - MIN_RELATIVE_GAIN) or not step:
            best, best_loss, best_outputs = step, loss, outputs
        if step - best >= MAX_STEPS_WITHOUT_GAIN:
            break
    # A penalty selected on a subsample is scaled by the square root of the sampling fraction.
    penalty = PENALTIES[best] * (len(validator.rows) / len(rows)) ** 0.5 if best else 1.0
    member = prepared.fit(replace(candidate, parameters={"penalty": penalty}))
    return _build_calibrated_pipeline(validator, best_outputs, [member], [1.0])


def _fit_trees(problem: LearningProblem, rows: IndexArray) -> FitResult:
    """Fit extra trees, calibrated by cross-validation. With many groups, the folds' trees are reused."""
    reuses_folds = len(np.unique(problem.groups[rows])) >= MIN_GROUPS_FOR_FOLD_FOREST
    # A tree fitted on fewer rows needs smaller leaves for the same resolution.
    parameters = {"leaf_size": 1 if problem.class_count else 2 if reuses_folds else 3, "feature_share": 0.5}
    candidate = Candidate(
        "extra_trees",
        problem.vectorizer or "quantiles",
        "soft",
        {"trees": FINAL_TREE_COUNT, **parameters},
        bool(problem.log_target),
    )
    prepared = CandidateFitter(problem, rows).prepare_data(candidate)
    splits = problem.make_splits(rows if reuses_folds else subsample_rows(problem, rows), TREE_FOLD_COUNT)
    forests = [
        fit_extra_trees(
            replace(prepared.select_rows(train), seed=problem.seed + fold),
            FINAL_TREE_COUNT // TREE_FOLD_COUNT,
            **parameters,
        )
        for fold, (train, _) in enumerate(splits)
    ]
    outputs = prepared.predict_subsets(forests, [prepared.select_rows(test) for _, test in splits])
    member = (
        prepared.build_member(candidate, average_forests(forests))
        if reuses_folds
        else prepared.fit(candidate)
    )
    return _build_calibrated_pipeline(
        CrossValidator(problem, splits, rescale_for_mape=True), outputs, [member], [1.0]
    )


def _fit_erml(problem: LearningProblem, rows: IndexArray) -> FitResult:
    """Fit an ERML ensemble, which selects its own penalty and is calibrated by its constraints."""
    candidate = Candidate("erml", problem.vectorizer or "stats", "standard", problem.sigmoid)
    member = CandidateFitter(problem, rows).fit(candidate)
    pipeline = Pipeline(members=[member], weights=[1.0], calibration=IdentityCalibration())
    if problem.class_count:
        return FitResult(pipeline, rows[:0], np.empty((0, problem.class_count)))
    # The intervals around predicted soft labels need out-of-fold errors.
    splits = problem.make_splits(subsample_rows(problem, rows), 3)
    outputs = [CandidateFitter(problem, *split).predict_test_rows(candidate) for split in splits]
    return FitResult(pipeline, np.concatenate([split.test for split in splits]), np.concatenate(outputs))


def _fit_auto_learner(problem: LearningProblem, rows: IndexArray) -> FitResult:
    """Fit approach 2 of Macek et al.: an automated search, followed by blending."""
    validator, blend = search_candidates(problem, rows)
    outputs = np.sum([weight * trial.outputs for trial, weight in blend], axis=0)
    fitter = CandidateFitter(problem, rows)
    members = [fitter.fit(_set_final_tree_count(trial.candidate)) for trial, _ in blend]
    return _build_calibrated_pipeline(validator, outputs, members, [weight for _, weight in blend])


def _build_calibrated_pipeline(
    validator: CrossValidator, outputs: Float64Array, members: list[PipelineMember], weights: list[float]
) -> FitResult:
    calibration = validator.fit_calibration(outputs)
    pipeline = Pipeline(members=members, weights=weights, calibration=calibration)
    return FitResult(pipeline, validator.rows, calibration.transform(outputs))


def _set_final_tree_count(candidate: Candidate) -> Candidate:
    if "trees" not in candidate.parameters:
        return candidate
    return replace(candidate, parameters={**candidate.parameters, "trees": FINAL_TREE_COUNT})


LEARNERS: dict[LearnerName, Callable[[LearningProblem, IndexArray], FitResult]] = {
    "linear": _fit_linear,
    "trees": _fit_trees,
    "erml": _fit_erml,
    "auto": _fit_auto_learner,
}
