"""Evaluation of a trained model on another dataset, such as another population."""

from collections.abc import Sequence
from functools import partial
from typing import Any

import numpy as np
from numpy.typing import NDArray
from scipy.stats import binom

from app.core.errors import InvalidInput
from app.core.process_pool import ProgressCallback
from app.core.records import BOOLEAN_LABELS, Float64Array, LabeledRecords, Labels, Record, Sample
from app.core.text import format_names, normalize_text
from app.ml.evaluation.holdout import build_holdout_predictions, ignore_progress
from app.ml.evaluation.reports import Evaluation
from app.ml.evaluation.summary import build_evaluation
from app.ml.features.ranges import InputRanges
from app.ml.model.card import ModelCard
from app.ml.model.inputs import select_features
from app.ml.model.model import Model
from app.ml.model.results import EvaluationReport, Shift
from app.ml.model.targets import encode_classes, encode_groups, get_numeric_targets

MAX_SHIFTS = 30
# In training standard deviations. A reported shift must also exceed three standard errors.
MIN_REPORTED_SHIFT = 0.5
# The significance level of the binomial test for undercoverage.
COVERAGE_SIGNIFICANCE_LEVEL = 0.01


def evaluate_model(
    model: Model, data: LabeledRecords, progress: ProgressCallback = ignore_progress
) -> EvaluationReport:
    card = model.card
    if data.kind != card.kind:
        raise InvalidInput(f"The model takes {card.kind} records, but the dataset holds {data.kind} records.")
    progress("evaluating", 0, 1)
    targets = _encode_targets(card, data.labels)
    table = model.build_table(_align_records(card, data))
    outputs, _ = model.compute_outputs(table)
    compute_intervals = partial(model.compute_intervals, table) if model.conformal else None
    groups = encode_groups(data.labels)
    evaluation = build_evaluation(
        build_holdout_predictions(
            np.arange(len(targets)), targets, groups, outputs, model.trivial, compute_intervals
        ),
        metric="mae" if card.metric == "mape" and targets.min() <= 0 else card.metric,
        classes=card.classes,
        slices=data.labels.slices,
        method="The trained model, applied to this dataset.",
        seed=card.options.seed,
    )
    inputs = model.ranges.compute_inputs(table)
    shifts = _measure_shifts(model.ranges, inputs)
    outside = model.ranges.find_outliers(inputs).any(axis=1).mean()
    warnings = [*card.warnings, *_build_coverage_warnings(evaluation)]
    warnings += _build_shift_warnings(shifts, outside, evaluation.groups, card.reference.groups)
    if not evaluation.skill.clear:
        warnings.append("On this dataset the model is not clearly better than the baseline.")
    if data.generated:
        warnings.append("This dataset is generated, so these scores are not for casework.")
    progress("evaluating", 1, 1)
    return EvaluationReport(
        evaluation=evaluation,
        validated=card.evaluation.scores,
        validated_coverage=card.evaluation.coverage,
        shifts=shifts,
        outside=outside,
        warnings=warnings,
    )


def _encode_targets(card: ModelCard, labels: Labels) -> NDArray[Any]:
    if not card.classes:
        return get_numeric_targets(labels)
    # One dataset may use yes and no where the other uses 1 and 0.
    model_booleans = [BOOLEAN_LABELS.get(label.casefold()) for label in card.classes]
    target_booleans = [BOOLEAN_LABELS.get(target.casefold()) for target in labels.targets]
    if len(model_booleans) == 2 and set(model_booleans) == {False, True} and None not in target_booleans:
        return np.array([model_booleans.index(truth) for truth in target_booleans])
    return encode_classes(labels.targets, card.classes)


def _align_records(card: ModelCard, data: LabeledRecords) -> list[Record]:
    """Return the records with the model's features, and with vector columns in the model's order."""
    data = select_features(data, [spec.name for spec in card.inputs])
    available = {*data.feature_names, *(column.name for column in card.unused_columns)}
    _find_indices([spec.name for spec in card.inputs], list(available))
    orders = {
        name: _find_indices(columns, data.sample_columns[name])
        for name, columns in card.sample_columns.items()
        if list(data.sample_columns.get(name, columns)) != columns
    }
    return [
        Record(
            {
                name: Sample(sample.values[:, orders[name]], sample.weights) if name in orders else sample
                for name, sample in record.samples.items()
            },
            record.features,
        )
        for record in data.records
    ]


def _find_indices(required: Sequence[str], available: Sequence[str]) -> list[int]:
    indices = {normalize_text(name): index for index, name in enumerate(available)}
    if missing := [name for name in required if normalize_text(name) not in indices]:
        raise InvalidInput(f"The dataset lacks columns that the model needs: {format_names(missing)}.")
    return [indices[normalize_text(name)] for name in required]


def _measure_shifts(ranges: InputRanges, inputs: Float64Array) -> list[Shift]:
    outside = ranges.find_outliers(inputs)
    shifts = []
    for column, name in enumerate(ranges.names):
        present = ~np.isnan(inputs[:, column])
        if present.any() and ranges.std[column] > 1e-100:
            values = inputs[present, column]
            shifts.append(
                Shift(
                    feature=name,
                    shift=(values.mean() - ranges.mean[column]) / ranges.std[column],
                    spread_ratio=values.std() / ranges.std[column],
                    outside=outside[present, column].mean(),
                )
            )
    return sorted(shifts, key=lambda each: -_compute_distance(each))[:MAX_SHIFTS]


def _build_coverage_warnings(evaluation: Evaluation) -> list[str]:
    groups = evaluation.groups
    descriptions = [
        f"{each.supported_level:.0%} intervals cover {each.coverage:.0%}"
        for each in evaluation.coverage
        if binom.cdf(round(each.coverage * groups), groups, each.supported_level)
        < COVERAGE_SIGNIFICANCE_LEVEL
    ]
    return (
        [f"The intervals lose coverage on this dataset: {', '.join(descriptions)}."] if descriptions else []
    )


def _compute_distance(shift: Shift) -> float:
    """Return the 2-Wasserstein distance between normals with the two means and deviations."""
    return float(np.hypot(shift.shift, shift.spread_ratio - 1))


def _build_shift_warnings(
    shifts: list[Shift], outside: float, groups: int, training_groups: int
) -> list[str]:
    threshold = max(MIN_REPORTED_SHIFT, 3 * (1 / groups + 1 / training_groups) ** 0.5)
    descriptions = [
        f"{each.feature} (mean {each.shift:+.1f} standard deviations, spread {each.spread_ratio:.1f} times)"
        for each in shifts
        if _compute_distance(each) > threshold
    ]
    if not descriptions:
        return []
    return [
        f"The inputs have shifted from the training data, most of all {', '.join(descriptions[:3])}; "
        f"{outside:.0%} of the records lie outside its range."
    ]
