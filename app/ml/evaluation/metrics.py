"""Metrics of outputs, shaped (records, classes) or (records, 1), against class indices or values.

scikit-learn's metrics do not give the per-record losses that the bootstrap needs, and their input validation
takes longer than the fits of a search on small data. Tests compare the results with them.
"""

from typing import Any

import numpy as np
from numpy.typing import NDArray
from scipy.stats import rankdata

from app.core.records import Float64Array, IndexArray, is_safe_divisor
from app.ml.evaluation.reports import CalibrationBin, Scores
from app.ml.settings import Metric

# Limits the log loss of one record to 14.
MIN_PROBABILITY = 1e-6
DISCRETE_METRIC_WEIGHT = 0.25
LABEL_SMOOTHING = 0.01
CALIBRATION_BIN_COUNT = 10


def compute_record_losses(metric: Metric, outputs: Float64Array, targets: NDArray[Any]) -> Float64Array:
    """Return each record's loss: the squared error for RMSE, and the log loss for AUC."""
    match metric:
        case "accuracy":
            losses = 1.0 * (outputs.argmax(axis=1) != targets)
        case "log_loss" | "auc":
            losses = -np.log(np.maximum(outputs[np.arange(len(targets)), targets], MIN_PROBABILITY))
        case "mae":
            losses = np.abs(outputs[:, 0] - targets)
        case "rmse":
            losses = (outputs[:, 0] - targets) ** 2
        case "mape":
            losses = np.abs(outputs[:, 0] - targets) / targets
    return np.asarray(losses)


def compute_score(metric: Metric, outputs: Float64Array, targets: NDArray[Any]) -> float:
    if metric == "auc":
        return compute_auc(outputs, targets)
    mean = float(compute_record_losses(metric, outputs, targets).mean())
    return 1 - mean if metric == "accuracy" else float(np.sqrt(mean)) if metric == "rmse" else mean


def compute_search_loss(metric: Metric, outputs: Float64Array, targets: NDArray[Any]) -> float:
    """Return the loss to minimize. The Brier score smooths the discrete accuracy and AUC."""
    if metric in ("accuracy", "auc"):
        return DISCRETE_METRIC_WEIGHT * (1 - compute_score(metric, outputs, targets)) + compute_brier_score(
            outputs, targets
        )
    if metric == "log_loss":
        # Calibration will later remove the zero probabilities of a forest.
        outputs = outputs * (1 - LABEL_SMOOTHING) + LABEL_SMOOTHING / outputs.shape[1]
    return compute_score(metric, outputs, targets)


def compute_baseline_outputs(metric: Metric, class_count: int, targets: NDArray[Any]) -> Float64Array:
    """Return the constant prediction that is optimal for `metric`."""
    if class_count:
        return np.bincount(targets, minlength=class_count) / len(targets)
    if metric == "mape":
        return np.array([targets.max() * fit_mape_factor(np.full(len(targets), targets.max()), targets)])
    return np.array([targets.mean() if metric == "rmse" else np.median(targets)])


def compute_brier_score(probabilities: Float64Array, targets: IndexArray) -> float:
    """Return half the mean squared distance to the one-hot target: (p - y)^2 for two classes."""
    return float(((probabilities - np.eye(probabilities.shape[1])[targets]) ** 2).sum(axis=1).mean() / 2)


def compute_auc(probabilities: Float64Array, targets: IndexArray) -> float:
    """Return the mean one-vs-rest AUC of the classes in `targets`, or 0.5 if there is only one."""
    counts = np.bincount(targets)
    areas = [
        (rankdata(probabilities[:, label])[targets == label].mean() - (count + 1) / 2)
        / (len(targets) - count)
        for label, count in enumerate(counts)
        if 0 < count < len(targets)
    ]
    return float(np.mean(areas)) if areas else 0.5


def compute_calibration_bins(probabilities: Float64Array, targets: IndexArray) -> list[CalibrationBin]:
    labels = np.ones_like(targets) if probabilities.shape[1] == 2 else probabilities.argmax(axis=1)
    predicted, observed = probabilities[np.arange(len(targets)), labels], labels == targets
    bins = np.minimum((predicted * CALIBRATION_BIN_COUNT).astype(np.intp), CALIBRATION_BIN_COUNT - 1)
    return [
        CalibrationBin(
            predicted=predicted[mask].mean(), observed=observed[mask].mean(), records=int(mask.sum())
        )
        for mask in (bins == number for number in np.unique(bins))
    ]


def compute_scores(outputs: Float64Array, targets: NDArray[Any]) -> Scores:
    if outputs.shape[1] == 1:
        return Scores(
            mae=compute_score("mae", outputs, targets),
            rmse=compute_score("rmse", outputs, targets),
            mape=compute_score("mape", outputs, targets) if is_safe_divisor(targets) else None,
            bias=(outputs[:, 0] - targets).mean(),
        )
    bins = compute_calibration_bins(outputs, targets)
    return Scores(
        accuracy=compute_score("accuracy", outputs, targets),
        auc=compute_score("auc", outputs, targets) if np.ptp(targets) else None,
        log_loss=compute_score("log_loss", outputs, targets),
        brier=compute_brier_score(outputs, targets),
        calibration_error=sum(abs(each.predicted - each.observed) * each.records for each in bins)
        / len(targets),
    )


def fit_mape_factor(predicted: Float64Array, targets: Float64Array) -> float:
    """Return the multiplier of `predicted` that minimizes MAPE, which penalizes overestimates more."""
    ratios = np.sort(np.maximum(predicted / targets, 1e-12))
    cumulative = ratios.cumsum()
    return float(1 / ratios[cumulative.searchsorted(cumulative[-1] / 2)])
