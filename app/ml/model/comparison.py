"""Comparison of vectorizers and learners by 5x2 cross-validation."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from itertools import product

import numpy as np

from app.core.process_pool import ProgressCallback
from app.core.records import Float64Array, LabeledRecords
from app.ml.evaluation.holdout import ignore_progress, predict_rows
from app.ml.evaluation.metrics import compute_baseline_outputs, compute_score
from app.ml.evaluation.significance import MIN_RELATIVE_GAIN, run_combined_f_test
from app.ml.model.options import CompareOptions
from app.ml.model.results import ComparisonColumn, ComparisonTable, Margin, Method, MethodComparison, Winner
from app.ml.model.targets import build_learning_problem, describe_leaks, read_targets
from app.ml.selection.learners import fit_learner
from app.ml.selection.problem import LearningProblem, Split
from app.ml.settings import LearnerName, Metric, VectorizerName

REPEAT_COUNT = 5
SIGNIFICANCE_LEVEL = 0.05


def compare_methods(
    data: LabeledRecords, options: CompareOptions, progress: ProgressCallback = ignore_progress
) -> MethodComparison:
    targets = read_targets(data.labels, options, data.rules)
    problem = build_learning_problem(data, targets, options)
    splits = make_5x2_splits(problem)
    has_no_samples = not problem.table.sample_names
    default_learners: list[LearnerName] = ["linear", "trees"] if has_no_samples else ["linear"]
    learners = list(dict.fromkeys(options.learners or default_learners))
    vectorizers: list[VectorizerName] = (
        ["stats"] if has_no_samples else list(dict.fromkeys(options.vectorizers or problem.vectorizers))
    )

    runs = list(product(learners, vectorizers, splits))
    split_scores = []
    for completed, (learner, vectorizer, split) in enumerate(runs):
        progress("comparing", completed, len(runs))
        split_scores.append(score_split(learner, replace(problem, vectorizer=vectorizer), split))
    progress("comparing", len(runs), len(runs))
    scores = np.reshape(split_scores, (len(learners), len(vectorizers), REPEAT_COUNT, 2))

    if has_no_samples:
        tables = [_build_table(None, dict(zip(learners, scores[:, 0], strict=True)))]
    else:
        tables = [
            _build_table(learner, dict(zip(vectorizers, learner_scores, strict=True)))
            for learner, learner_scores in zip(learners, scores, strict=True)
        ]
    methods = [
        Method(
            learner=learner,
            vectorizer=None if has_no_samples else vectorizer,
            mean=scores[row, column].mean(),
        )
        for (row, learner), (column, vectorizer) in product(enumerate(learners), enumerate(vectorizers))
    ]
    baseline = _score_baseline("best constant", targets.metric, problem)
    return MethodComparison(
        task=targets.task,
        metric=targets.metric,
        records=len(targets.values),
        groups=len(np.unique(problem.groups)),
        trivial=_score_baseline("trivial", "mae" if targets.metric == "mape" else targets.metric, problem),
        best_constant=baseline if targets.metric == "mape" else None,
        tables=tables,
        winner=_select_winner(targets.metric, methods, scores, baseline),
        warnings=["These scores come from generated data, and are not for casework."] * data.generated
        + describe_leaks(problem),
    )


def _select_winner(
    metric: Metric, methods: list[Method], scores: Float64Array, baseline: ComparisonColumn
) -> Winner:
    """Rank `methods`, whose `scores` have the shape (learners, vectorizers, repeats, 2)."""
    all_scores = np.append(scores, baseline.scores).reshape(-1, REPEAT_COUNT, 2)
    losses = 1 - all_scores if metric in ("accuracy", "auc") else all_scores
    best, *others = losses[:-1].mean(axis=(1, 2)).argsort(kind="stable").tolist()

    def measure_margin(other: int, test_count: int = 1) -> Margin:
        gain = (losses[other] - losses[best]).mean()
        p_value = min(1.0, test_count * run_combined_f_test(losses[best], losses[other]))
        clear = p_value < SIGNIFICANCE_LEVEL and gain > MIN_RELATIVE_GAIN * losses[other].mean()
        return Margin(gain=gain, p_value=p_value, clear=bool(clear))

    return Winner(
        **dict(methods[best]),
        runner_up=methods[others[0]] if others else None,
        over_runner_up=measure_margin(others[0]) if others else None,
        over_baseline=measure_margin(-1, len(methods)),
    )


def make_5x2_splits(problem: LearningProblem) -> list[Split]:
    return [split for repeat in range(REPEAT_COUNT) for split in problem.make_splits(problem.rows, 2, repeat)]


def score_split(learner: LearnerName, problem: LearningProblem, split: Split) -> float:
    outputs = predict_rows(fit_learner(learner, problem, split.train).pipeline, problem.table, split.test)
    return compute_score(problem.metric, outputs, problem.targets[split.test])


def _score_baseline(name: str, metric: Metric, problem: LearningProblem) -> ComparisonColumn:
    scores = []
    for train, test in make_5x2_splits(problem):
        constant = compute_baseline_outputs(metric, problem.class_count, problem.targets[train])
        scores.append(compute_score(problem.metric, np.tile(constant, (len(test), 1)), problem.targets[test]))
    return _build_column(name, np.array(scores))


def _build_column(name: str, scores: Float64Array) -> ComparisonColumn:
    return ComparisonColumn(name=name, mean=scores.mean(), std=scores.std(), scores=scores.ravel().tolist())


def _build_table(learner: LearnerName | None, scores: Mapping[str, Float64Array]) -> ComparisonTable:
    names: Sequence[str] = list(scores)
    return ComparisonTable(
        learner=learner,
        columns=[_build_column(name, scores[name]) for name in names],
        p_values=[
            [
                None if first == second else run_combined_f_test(scores[first], scores[second])
                for second in names
            ]
            for first in names
        ],
    )
