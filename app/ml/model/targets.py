"""Validation of labels and options, and construction of the learning problem."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from app.core.errors import InvalidInput
from app.core.records import (
    BOOLEAN_LABELS,
    Float64Array,
    IndexArray,
    LabeledRecords,
    Labels,
    LearningRules,
    is_safe_divisor,
)
from app.ml.model.grouping import (
    MIN_GROUPS,
    MIN_GROUPS_PER_CLASS,
    count_groups_per_class,
    find_links,
    merge_groups,
)
from app.ml.model.inputs import build_training_table
from app.ml.model.options import CompareOptions, LearningOptions, TrainOptions
from app.ml.selection.problem import LearningProblem
from app.ml.settings import METRICS, Metric, Task

# Up to this many distinct integer targets can be class codes as well as quantities.
MAX_AMBIGUOUS_INTEGERS = 10
MAX_CLASSES = 100


@dataclass(frozen=True)
class Targets:
    task: Task
    metric: Metric
    # Indices into `classes`, or regression values.
    values: NDArray[Any]
    groups: IndexArray
    # With two classes, the positive one is last.
    classes: list[str]
    bounds: tuple[float, float] = (-np.inf, np.inf)


def read_targets(labels: Labels, options: LearningOptions, rules: LearningRules) -> Targets:
    if (options.alpha, options.delta) != (None, None) and not _uses_erml(options):
        raise InvalidInput("`alpha` and `delta` apply only to the learner erml.")
    groups = encode_groups(labels)
    if (count := len(np.unique(groups))) < MIN_GROUPS:
        unit = "groups" if labels.groups else "records"
        raise InvalidInput(
            f"The dataset has {count} {unit}; at least {MIN_GROUPS} are needed, so that a model can be "
            f"tested on {unit} that it did not learn from.",
            code="too_few_groups",
        )
    if (options.task or _infer_task(rules, labels.numeric_targets, count, options)) == "regression":
        return _read_regression_targets(rules, get_numeric_targets(labels), groups, options)
    return _read_class_targets(rules, labels, groups, options)


def _infer_task(
    rules: LearningRules, numbers: Float64Array | None, group_count: int, options: LearningOptions
) -> Task:
    if numbers is not None and _uses_erml(options) and _are_soft_labels(numbers):
        return "regression"
    if numbers is None or len(distinct := np.unique(numbers)) <= 2:
        return "classification"
    may_be_classes = (
        len(distinct) <= min(MAX_AMBIGUOUS_INTEGERS, group_count / MIN_GROUPS_PER_CLASS)
        and not (distinct % 1).any()
        and distinct[-1] <= rules.max_class_code
    )
    if not may_be_classes or options.metric in METRICS["regression"] or options.log_target:
        return "regression"
    if options.metric:
        return "classification"
    listing = ", ".join(f"{each:.0f}" for each in distinct)
    raise InvalidInput(
        f"The targets are {len(distinct)} distinct integers ({listing}), "
        "which can be class codes or quantities. Set `task` to `classification` or `regression`."
    )


def describe_leaks(problem: LearningProblem) -> list[str]:
    if not problem.leaking_row_count:
        return []
    return [
        f"The evaluation may be optimistic: {problem.leaking_row_count:,} records are identical to, or "
        "share a file with, a record in another group. Merging them all would leave too few groups, or "
        "one too large, for cross-validation."
    ]


def build_learning_problem(
    data: LabeledRecords, targets: Targets, options: LearningOptions
) -> LearningProblem:
    table = build_training_table(data, options.covariates, targets.groups)
    groups, leaking_row_count = merge_groups(
        targets.groups, find_links(data, table, options), targets.values if targets.classes else None
    )
    return LearningProblem(
        table=table,
        targets=targets.values,
        groups=groups,
        class_count=len(targets.classes),
        metric=targets.metric,
        settings=_apply_default_exclusions(data.rules, options),
        smooth=data.rules.smooth,
        vectorizer=options.vectorizer if isinstance(options, TrainOptions) else None,
        log_target=options.log_target if not targets.classes and is_safe_divisor(targets.values) else False,
        bounds=targets.bounds,
        sigmoid=options.model_dump(include={"alpha", "delta"}, exclude_none=True),
        seed=options.seed,
        budget=options.budget,
        leaking_row_count=leaking_row_count,
    )


def encode_groups(labels: Labels) -> IndexArray:
    """Return group indices in order of first appearance. A record without a group is its own group."""
    numbers: dict[str | int, int] = {}
    names = labels.groups or [""] * len(labels.targets)
    return np.array(
        [numbers.setdefault(name or row, len(numbers)) for row, name in enumerate(names)], np.intp
    )


def get_numeric_targets(labels: Labels) -> Float64Array:
    if labels.numeric_targets is None:
        raise InvalidInput("Regression needs a number as the target of every record, and some are text.")
    return labels.numeric_targets


def _apply_default_exclusions(rules: LearningRules, options: LearningOptions) -> LearningOptions:
    if options.features or options.exclude_features:
        return options
    return options.model_copy(update={"exclude_features": list(rules.exclude_features)})


def _read_regression_targets(
    rules: LearningRules, values: Float64Array, groups: IndexArray, options: LearningOptions
) -> Targets:
    if not np.ptp(values):
        raise InvalidInput(
            f"Every target is {values[0]:g}, so there is nothing to learn.", code="single_class"
        )
    positive = is_safe_divisor(values)
    metric = _select_metric("regression", options, "mape" if positive else "mae")
    if not positive and (options.log_target or metric == "mape"):
        option = "`log_target`" if options.log_target else "The metric mape"
        raise InvalidInput(f"{option} needs every target to be positive, and the lowest is {values.min():g}.")
    if _uses_erml(options) and (options.log_target or values.min() < 0 or values.max() > 1):
        raise InvalidInput(
            "The learner erml takes classes, or soft labels from 0 to 1 without `log_target`, "
            f"but the targets run from {values.min():g} to {values.max():g}."
        )
    default_low = 0.0 if values.min() >= 0 else -np.inf
    low = default_low if options.target_min is None else options.target_min
    default_high = rules.target_max if values.max() <= rules.target_max else np.inf
    default_high = 1.0 if _uses_erml(options) else default_high
    high = default_high if options.target_max is None else options.target_max
    if values.min() < low or values.max() > high:
        raise InvalidInput(
            f"The targets run from {values.min():g} to {values.max():g}, "
            f"beyond `target_min` and `target_max` ({low:g} to {high:g})."
        )
    return Targets("regression", metric, values, groups, [], (low, high))


def _read_class_targets(
    rules: LearningRules, labels: Labels, groups: IndexArray, options: LearningOptions
) -> Targets:
    counts = Counter(labels.targets)
    classes = sorted(counts)
    if len(classes) == 1:
        raise InvalidInput(
            f"Every target is {classes[0]!r}; add records of another class.", code="single_class"
        )
    if len(classes) > MAX_CLASSES:
        raise InvalidInput(f"The targets have {len(classes)} classes, and the limit is {MAX_CLASSES}.")
    if options.log_target:
        raise InvalidInput("`log_target` is for regression, and these targets are classes.")
    requested = options.positive_class if isinstance(options, TrainOptions) else None
    if len(classes) == 2:
        classes.sort(key=_select_positive_class(rules, counts, requested).__eq__)
    elif requested is not None:
        raise InvalidInput(f"`positive_class` is for two classes, and the targets have {len(classes)}.")
    values = encode_classes(labels.targets, classes)
    group_counts = count_groups_per_class(values, groups)
    if rare_classes := [
        label for label, count in zip(classes, group_counts, strict=True) if count < MIN_GROUPS_PER_CLASS
    ]:
        unit = "group" if labels.groups else "record"
        raise InvalidInput(
            f"Each class needs at least {MIN_GROUPS_PER_CLASS} {unit}s, one to learn from and one to test "
            f"on. In one {unit} only: {', '.join(map(repr, rare_classes[:10]))}.",
            code="too_few_groups",
            problems=[f"The class {label!r} occurs in one {unit} only." for label in rare_classes],
        )
    return Targets(
        "classification", _select_metric("classification", options, "accuracy"), values, groups, classes
    )


def encode_classes(targets: Sequence[str], classes: Sequence[str]) -> IndexArray:
    index = {label: number for number, label in enumerate(classes)}
    if unknown := sorted(set(targets) - set(classes)):
        raise InvalidInput(
            f"The model knows the classes {', '.join(map(repr, classes))}, "
            f"but the targets include {', '.join(map(repr, unknown[:10]))}."
        )
    return np.array([index[target] for target in targets], dtype=np.intp)


def _select_positive_class(rules: LearningRules, counts: Counter[str], requested: str | None) -> str:
    labels = sorted(counts)
    if requested is not None:
        if requested not in counts:
            raise InvalidInput(f"`positive_class` is {requested!r}, but the classes are {labels}.")
        if (meaning := rules.positive_class_meaning) and not BOOLEAN_LABELS.get(requested.casefold()):
            raise InvalidInput(f"For these records the positive class is {meaning}; omit `positive_class`.")
        return requested
    true_labels = [label for label in labels if BOOLEAN_LABELS.get(label.casefold())]
    if len(true_labels) == 1:
        return true_labels[0]
    return min(reversed(labels), key=counts.__getitem__)


def _select_metric(task: Task, options: LearningOptions, comparison_default: Metric) -> Metric:
    if options.metric is None:
        return comparison_default if isinstance(options, CompareOptions) else METRICS[task][0]
    if options.metric not in METRICS[task]:
        raise InvalidInput(
            f"The metric {options.metric} does not apply to {task}; choose from {', '.join(METRICS[task])}."
        )
    return options.metric


def _are_soft_labels(numbers: Float64Array) -> bool:
    return bool(numbers.min() >= 0 and numbers.max() <= 1 and (numbers % 1).any())


def _uses_erml(options: LearningOptions) -> bool:
    if isinstance(options, CompareOptions):
        return "erml" in (options.learners or ())
    return isinstance(options, TrainOptions) and options.learner == "erml"
