"""Cross-validation, repeated on small datasets where the skill could depend on the fold assignment."""

from dataclasses import replace

import numpy as np

from app.core.process_pool import ProgressCallback
from app.ml.evaluation.holdout import (
    OUTER_FOLD_COUNT,
    HoldoutPredictions,
    concatenate_predictions,
    make_outer_splits,
    predict_holdout,
)
from app.ml.evaluation.reports import Skill
from app.ml.evaluation.significance import estimate_skill_interval
from app.ml.selection.problem import LearningProblem
from app.ml.settings import LearnerName

REPEAT_COUNT = 5
MAX_REPEATED_GROUPS = 200
MAX_REPEATED_RECORDS = 2000
# An interval that starts above this fraction of the gain is about four standard errors from zero.
DECISIVE_GAIN_FRACTION = 0.5
# Keeps the repeats of consecutive seeds distinct.
SEED_STRIDE = 1_000_003


def cross_validate(
    learner: LearnerName, problem: LearningProblem, progress: ProgressCallback
) -> tuple[HoldoutPredictions, Skill, str]:
    """Return the held-out predictions of the median repeat, the skill, and a description of the method."""
    fold_count = len(make_outer_splits(problem))
    group_count = len(np.unique(problem.groups))

    def run_repeat(repeat: int) -> HoldoutPredictions:
        reseeded = replace(problem, seed=problem.seed + repeat * SEED_STRIDE)
        parts = []
        for completed, split in enumerate(make_outer_splits(reseeded), repeat * fold_count):
            progress("evaluating", completed, fold_count * (REPEAT_COUNT if repeat else 1))
            parts.append(predict_holdout(learner, reseeded, split))
        return concatenate_predictions(parts)

    def estimate_skill(predictions: HoldoutPredictions, *repeats: HoldoutPredictions) -> Skill:
        return estimate_skill_interval(problem.metric, predictions, problem.seed, repeats)

    predictions = run_repeat(0)
    skill = estimate_skill(predictions)
    method = (
        f"{OUTER_FOLD_COUNT} folds by {'group' if group_count < len(problem.groups) else 'record'}. "
        + ("Each" if fold_count == OUTER_FOLD_COUNT else f"Each of the first {fold_count}")
        + " was predicted by a model that was chosen, fitted and calibrated without it."
    )
    is_small = group_count <= MAX_REPEATED_GROUPS and len(problem.groups) <= MAX_REPEATED_RECORDS
    if is_small and skill.gain > 0 and skill.low < DECISIVE_GAIN_FRACTION * skill.gain:
        repeats = [predictions, *map(run_repeat, range(1, REPEAT_COUNT))]
        repeats.sort(key=lambda each: estimate_skill(each).gain)
        predictions = repeats.pop(REPEAT_COUNT // 2)
        skill = estimate_skill(predictions, *repeats)
        method += f" The scores are those of the median of {REPEAT_COUNT} repeats with different folds."
    return predictions, skill, method
