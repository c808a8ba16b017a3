"""Selection of the trials to average, and their weights."""

from collections import Counter

import numpy as np

from app.ml.evaluation.metrics import compute_record_losses
from app.ml.selection.candidates import CrossValidator, Trial

BLEND_STEPS = 10
# These three limits bound the prediction time.
MAX_MEMBERS = 4
MAX_WEIGHTED_MEMBERS = 5
SINGLE_USE_ESTIMATORS = ("extra_trees", "boosting")
# A weight decreases by a factor of e for this many standard errors of loss.
WEIGHT_TEMPERATURE = 2.0
MIN_RELATIVE_WEIGHT = 0.05


def select_blend_greedily(validator: CrossValidator, trials: list[Trial]) -> list[tuple[Trial, float]]:
    """Select an ensemble greedily, with replacement: add the trial that most reduces the loss."""
    counts: Counter[int] = Counter()
    total = np.zeros_like(trials[0].outputs)

    def is_eligible(index: int) -> bool:
        estimator = trials[index].candidate.estimator
        is_duplicate = estimator in SINGLE_USE_ESTIMATORS and any(
            trials[other].candidate.estimator == estimator for other in counts
        )
        return index in counts or (len(counts) < MAX_MEMBERS and not is_duplicate)

    for step in range(1, BLEND_STEPS + 1):
        losses = {
            index: validator.compute_loss((total + trial.outputs) / step)
            for index, trial in enumerate(trials)
            if is_eligible(index)
        }
        best = min(losses, key=losses.__getitem__)
        counts[best] += 1
        total += trials[best].outputs
    return [(trials[index], count / BLEND_STEPS) for index, count in counts.most_common()]


def weight_trials_by_loss(validator: CrossValidator, trials: list[Trial]) -> list[tuple[Trial, float]]:
    """Weight the best trial of each estimator and vectorizer by a softmax of its calibrated loss.

    On few records this generalizes better than greedy selection, which fits the noise of the folds.
    """
    metric = "log_loss" if validator.problem.class_count else validator.problem.metric
    calibrated = (validator.fit_calibration(each.outputs).transform(each.outputs) for each in trials)
    losses = np.array([compute_record_losses(metric, outputs, validator.targets) for outputs in calibrated])
    order = losses.mean(axis=1).argsort(kind="stable")
    differences = losses - losses[order[0]]
    scale = WEIGHT_TEMPERATURE * np.median(differences.std(axis=1)) / losses.shape[1] ** 0.5
    best: dict[tuple[str, str], tuple[Trial, float]] = {}
    for index in order:
        excess, candidate = differences[index].mean(), trials[index].candidate
        if len(best) < MAX_WEIGHTED_MEMBERS and excess <= -np.log(MIN_RELATIVE_WEIGHT) * scale:
            weight = float(np.exp(-excess / (scale or 1)))
            best.setdefault((candidate.estimator, candidate.vectorizer), (trials[index], weight))
    total = sum(weight for _, weight in best.values())
    return [(trial, weight / total) for trial, weight in best.values()]
