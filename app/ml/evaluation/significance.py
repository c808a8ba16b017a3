"""Significance tests for differences between predictors."""

from collections.abc import Sequence

import numpy as np
from scipy import stats

from app.core.records import Float64Array
from app.ml.evaluation.holdout import HoldoutPredictions
from app.ml.evaluation.metrics import compute_record_losses
from app.ml.evaluation.reports import Skill
from app.ml.settings import Metric

RESAMPLE_COUNT = 2000
CONFIDENCE = 0.95
# Above this count, groups are merged randomly before resampling, which preserves the variance.
MAX_RESAMPLED_GROUPS = 1000
# A gain below this fraction of the baseline loss is ignored: two similar constants can differ consistently.
MIN_RELATIVE_GAIN = 0.005


def estimate_skill_interval(
    metric: Metric, predictions: HoldoutPredictions, seed: int, repeats: Sequence[HoldoutPredictions] = ()
) -> Skill:
    """Return the gain of `predictions`. The interval also pools `repeats`, which predict the same rows."""
    rng = np.random.default_rng(seed)
    _, groups = np.unique(predictions.groups, return_inverse=True)
    groups = rng.permutation(groups.max() + 1)[groups] % MAX_RESAMPLED_GROUPS
    sizes = np.bincount(groups)
    group_count = len(sizes)
    # The first draw is the original data, with every group once.
    draws = np.vstack([np.arange(group_count), rng.integers(group_count, size=(RESAMPLE_COUNT, group_count))])
    record_counts = sizes[draws].sum(axis=1)

    def compute_mean_losses(outputs: Float64Array) -> Float64Array:
        sums = np.bincount(groups, compute_record_losses(metric, outputs, predictions.targets))
        means: Float64Array = sums[draws].sum(axis=1) / record_counts
        return np.sqrt(means) if metric == "rmse" else means

    baseline = compute_mean_losses(predictions.baseline)
    gains = np.array([baseline - compute_mean_losses(each.outputs) for each in (predictions, *repeats)])
    # A percentile interval is too narrow for few groups, so it is expanded using Student's t.
    degrees_of_freedom = max(group_count - 1, 1)
    tail = stats.norm.cdf(
        stats.t.ppf((1 - CONFIDENCE) / 2, degrees_of_freedom) * np.sqrt(group_count / degrees_of_freedom)
    )
    low, high = np.quantile(gains[:, 1:], [tail, 1 - tail])
    return Skill(
        metric="log_loss" if metric == "auc" else metric,
        gain=gains[0, 0],
        low=low,
        high=high,
        clear=bool(group_count > 1 and low > MIN_RELATIVE_GAIN * baseline[0]),
    )


def run_combined_f_test(first: Float64Array, second: Float64Array) -> float:
    """Return the p-value of Alpaydin's combined 5x2cv F-test, for two score arrays of shape (5, 2)."""
    differences = first - second
    if np.allclose(first, second, rtol=1e-9, atol=0):
        return 1.0
    variances = ((differences - differences.mean(axis=1, keepdims=True)) ** 2).sum()
    if not variances:
        return 0.0
    return float(stats.f.sf((differences**2).sum() / (2 * variances), 10, 5))
