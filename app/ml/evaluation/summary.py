"""The evaluation of held-out predictions: overall, by slice, by target band, and as plot data."""

from collections.abc import Mapping, Sequence
from itertools import pairwise

import numpy as np
from sklearn.metrics import confusion_matrix, roc_curve

from app.core.privacy import MAX_SLICE_COLUMNS, MIN_SLICE_GROUPS, anonymize_slices, merge_small_bands
from app.core.records import Float64Array, IndexArray
from app.ml.evaluation.holdout import REPORTED_LEVELS, HoldoutPredictions
from app.ml.evaluation.metrics import compute_calibration_bins, compute_scores
from app.ml.evaluation.reports import (
    Confusion,
    Coverage,
    Evaluation,
    PredictionPoint,
    RocCurve,
    SubsetScores,
    TargetBand,
)
from app.ml.evaluation.significance import estimate_skill_interval
from app.ml.settings import Metric

MAX_POINTS = 1000
MAX_CURVE_POINTS = 200
MAX_BANDS = 8


def build_evaluation(
    holdout: HoldoutPredictions,
    *,
    metric: Metric,
    classes: Sequence[str],
    slices: Mapping[str, Sequence[str]],
    method: str,
    seed: int,
) -> Evaluation:
    """Score `holdout`. Each column of `slices` covers the dataset, and is indexed by `holdout.rows`."""
    overall = _score_subset("all", holdout, np.arange(len(holdout.rows)))
    evaluation = Evaluation(
        task="classification" if classes else "regression",
        method=method,
        records=overall.records,
        groups=len(np.unique(holdout.groups)),
        scores=overall.scores,
        trivial=overall.trivial,
        coverage=overall.coverage,
        skill=estimate_skill_interval(metric, holdout, seed),
    )
    band_numbers = np.zeros(len(holdout.rows), np.intp)
    if classes:
        evaluation.roc = _compute_roc_curves(holdout, classes)
        evaluation.calibration = compute_calibration_bins(holdout.outputs, holdout.targets)
        evaluation.confusion = _build_confusion(holdout, classes)
    else:
        edges = merge_small_bands(_compute_band_edges(holdout.targets), holdout.targets, holdout.groups)
        band_numbers = edges[1:-1].searchsorted(holdout.targets, side="right")
        evaluation.bands = [
            TargetBand(
                **dict(
                    _score_subset(
                        f"{low:.10g} to {high:.10g}", holdout, np.flatnonzero(band_numbers == number)
                    )
                ),
                low=low,
                high=high,
            )
            for number, (low, high) in enumerate(pairwise(edges))
            if evaluation.groups >= MIN_SLICE_GROUPS
        ]
        sampled = np.sort(np.random.default_rng(seed).permutation(overall.records)[:MAX_POINTS])
        evaluation.points = [
            PredictionPoint(true=holdout.targets[index], predicted=holdout.outputs[index, 0])
            for index in sampled
        ]
        # In row order, each target could be attributed to its record.
        evaluation.points.sort(key=lambda point: (point.true, point.predicted))
    evaluation.slices = _score_slices(holdout, slices, band_numbers)
    return evaluation


def _score_subset(name: str, holdout: HoldoutPredictions, indices: IndexArray) -> SubsetScores:
    targets = holdout.targets[indices]
    baseline = compute_scores(holdout.baseline[indices], targets)
    coverage = [
        Coverage(
            level=level,
            supported_level=supported.min(),
            coverage=((low <= targets) & (targets <= high)).mean(),
            mean_width=(high - low).mean(),
        )
        for level, (low, high, supported) in zip(
            REPORTED_LEVELS, holdout.intervals[indices].transpose(1, 2, 0), strict=False
        )
    ]
    scores = compute_scores(holdout.outputs[indices], targets)
    return SubsetScores(name=name, records=len(indices), scores=scores, trivial=baseline, coverage=coverage)


def _score_slices(
    holdout: HoldoutPredictions, slices: Mapping[str, Sequence[str]], band_numbers: IndexArray
) -> dict[str, list[SubsetScores]]:
    rows = holdout.rows.tolist()
    columns = {name: [values[row] for row in rows] for name, values in slices.items()}
    # The bands are reported too, so a slice must be safe to subtract from them.
    reported = anonymize_slices(
        {"": list(map(str, band_numbers.tolist())), **columns}, holdout.groups.tolist(), MAX_SLICE_COLUMNS + 1
    )
    return {name: _score_slice(holdout, reported[name]) for name in slices if name in reported}


def _score_slice(holdout: HoldoutPredictions, values: Sequence[str]) -> list[SubsetScores]:
    members: dict[str, list[int]] = {}
    for index, value in enumerate(values):
        members.setdefault(value, []).append(index)
    return [_score_subset(value, holdout, np.array(members[value])) for value in sorted(members)]


def _compute_band_edges(targets: Float64Array) -> Float64Array:
    """Return round edges, or quintiles if one round band would hold most of `targets`."""
    low, high = targets.min(), targets.max()
    if high - low > 1e-9 * max(abs(low), abs(high), 1e-50):
        raw_step = (high - low) / MAX_BANDS
        power = 10 ** np.floor(np.log10(raw_step))
        step = next(power * multiple for multiple in (1, 2, 5, 10) if power * multiple >= 0.9 * raw_step)
        edges: Float64Array = step * np.arange(np.floor(low / step), np.ceil(high / step) + 1)
        if np.histogram(targets, edges)[0].max() <= len(targets) / 2:
            return edges
    inner = np.unique(np.quantile(targets, (0.2, 0.4, 0.6, 0.8), method="inverted_cdf"))
    return np.concatenate([[low], inner[inner > low], [high]])


def _compute_roc_curves(holdout: HoldoutPredictions, classes: Sequence[str]) -> list[RocCurve]:
    curves = []
    for label in range(len(classes))[1 if len(classes) == 2 else 0 :]:
        positive = holdout.targets == label
        if positive.any() and not positive.all():
            false_positive_rates, true_positive_rates, _ = roc_curve(positive, holdout.outputs[:, label])
            indices = np.unique(
                np.linspace(0, len(false_positive_rates) - 1, MAX_CURVE_POINTS).round().astype(np.intp)
            )
            curves.append(
                RocCurve(
                    label=classes[label],
                    false_positive_rate=false_positive_rates[indices].round(5).tolist(),
                    true_positive_rate=true_positive_rates[indices].round(5).tolist(),
                )
            )
    return curves


def _build_confusion(holdout: HoldoutPredictions, classes: Sequence[str]) -> Confusion:
    counts = confusion_matrix(holdout.targets, holdout.outputs.argmax(axis=1), labels=range(len(classes)))
    return Confusion(labels=list(classes), counts=counts.tolist())
