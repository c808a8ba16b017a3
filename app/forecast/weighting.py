"""The prior over the default forecaster's members, and the balances that reweight it.

The log prior is bilinear in features of the series and of the member, and the log variance of each
balance's noise is linear in the former. `benchmarks.tune_forecast_prior` fits the coefficients.
"""

import json
from dataclasses import dataclass
from functools import cache
from pathlib import Path
from typing import NamedTuple

import numpy as np

from app.core.records import Float64Array
from app.erml.solver.dual import Balances, DualProblem, normalize_log_weights
from app.erml.solver.noise import NormalNoise
from app.forecast.smoothing import LATEST_GROWTH_MEMBER, SmoothingFilter

COEFFICIENTS_PATH = Path(__file__).with_name("prior.json")

_LOG_VARIANCE_RANGE = (-9.0, 6.0)
_MIN_ERROR = 1e-9
_MAX_LONG_LEAD = 24
_INTERMITTENT_FRACTION = 0.25
_LATEST_GROWTH_LOG_PRIOR, _LATEST_GROWTH_LOG_VARIANCE = 40.0, 1.0


class PriorCoefficients(NamedTuple):
    prior: Float64Array  # (series features, member features)
    noise: Float64Array  # (series features, balances)


@dataclass(frozen=True)
class MemberStatistics:
    """What the weights depend on. Arrays other than `series_features` have the members on their last axis.

    Each row of `outputs` has a balance with the target 0. The first four are a member's log mean absolute
    error less the best member's: one step and `long_lead` steps ahead, each with a long and a short
    memory. The last two are the signed errors of predicting the last value from those leads.
    """

    series_features: Float64Array
    member_features: Float64Array
    # 1 for a short, smooth history, whose few errors can barely rank the members; 0 for most others.
    smoothness: float
    outputs: Float64Array
    long_lead: int
    # The root mean square errors of the transformed values at both leads, (2, members).
    deviations: Float64Array


def compute_member_statistics(smoother: SmoothingFilter) -> MemberStatistics:
    training, period = smoother.training, next(iter(smoother.periods), 1)
    long_lead = max(1, min(max(period, 3), _MAX_LONG_LEAD, (len(training) - 2) // 2))
    # For intermittent values, absolute errors would favor repeating the last one, which is mostly zero.
    norm = 2 if np.mean(training == 0) > _INTERMITTENT_FRACTION else 1
    log_errors, last_errors, deviations = [], [], []
    for lead in (1, long_lead):
        steps, errors = smoother.compute_errors(lead)
        weights = np.exp((steps - steps[-1]) / np.array([[40.0 + 6 * period], [4.0 + period]]))
        weights /= weights.sum(axis=1, keepdims=True)
        # The transform's Jacobian makes the errors of different powers comparable.
        log_magnitudes = np.log(np.abs(training[steps]) + _MIN_ERROR)
        log_jacobians = np.outer(weights @ log_magnitudes, 1 - smoother.powers)
        log_errors.append(
            np.log((weights @ np.abs(errors) ** norm) ** (1 / norm) + _MIN_ERROR) + log_jacobians
        )
        last_errors.append(errors[-1] * np.exp(log_magnitudes[-1] * (1 - smoother.powers)))
        deviations.append(np.sqrt(weights.mean(axis=0) @ errors**2))
    all_log_errors = np.vstack(log_errors)
    best = all_log_errors.min(axis=1, keepdims=True)
    outputs = np.vstack([all_log_errors - best, np.arcsinh(last_errors / np.exp(best[::2]))])

    distant = smoother.predict_values(np.array([len(training) - 1]), np.array([2 * long_lead]))[0]
    deviation = np.arcsinh((distant - np.median(distant)) / np.exp(best[0])).clip(-6, 6)
    return MemberStatistics(
        series_features=_compute_series_features(smoother, period),
        member_features=np.vstack([_compute_parameter_features(smoother), deviation, deviation**2]),
        smoothness=_compute_smoothness(training, outputs[0, LATEST_GROWTH_MEMBER]),
        outputs=outputs,
        long_lead=long_lead,
        deviations=np.array(deviations),
    )


def build_weighting_problem(
    statistics: MemberStatistics, coefficients: PriorCoefficients, penalties: Float64Array | float = 0
) -> DualProblem:
    """Return the entropy problem over the members. `penalties` are subtracted from their log prior."""
    logits = statistics.series_features @ coefficients.prior @ statistics.member_features - penalties
    log_variances = np.clip(statistics.series_features @ coefficients.noise, *_LOG_VARIANCE_RANGE)
    logits[LATEST_GROWTH_MEMBER] += statistics.smoothness**2 * _LATEST_GROWTH_LOG_PRIOR
    log_variances += statistics.smoothness * (_LATEST_GROWTH_LOG_VARIANCE - log_variances)
    balances = Balances(np.zeros(len(log_variances)), NormalNoise(np.exp(log_variances / 2)))
    return DualProblem(statistics.outputs, logits - normalize_log_weights(logits)[1], balances)


@cache
def load_coefficients() -> PriorCoefficients:
    arrays = json.loads(COEFFICIENTS_PATH.read_text())
    return PriorCoefficients(np.array(arrays["prior"]), np.array(arrays["noise"]))


def _compute_series_features(smoother: SmoothingFilter, period: int) -> Float64Array:
    """Return bounded features of the series, each roughly centered; the first is the intercept."""
    differences = np.diff(smoother.adjusted[-1])
    slope, variance = differences.mean(), differences.var() + _MIN_ERROR**2
    centered = differences - slope
    features = {
        "intercept": 1,
        "length": np.log(np.clip(len(smoother.training), 8, 200) / 40),
        "is_seasonal": period > 1,
        "has_long_period": period >= 24,
        "season_strength": np.clip(1 - variance / (np.diff(smoother.training).var() + _MIN_ERROR**2), 0, 1),
        "trend_strength": 2 * np.tanh(abs(slope) / np.sqrt(variance)) - 0.7,
        "trend_direction": np.tanh(3 * slope * np.sqrt(len(differences) / variance)),
        "autocorrelation": 2 * (centered[1:] @ centered[:-1]) / (len(centered) * variance),
    }
    return np.array(list(features.values()), float)


def _compute_parameter_features(smoother: SmoothingFilter) -> Float64Array:
    parameters = smoother.parameters
    has_trend, is_logarithmic = parameters.trend_rate > 0, smoother.powers == 0
    damping, drift = has_trend * 5 * (parameters.damping - 0.9), parameters.drift_fraction
    rates = np.array([parameters.level_rate, damping, drift, parameters.lag_weight])
    seasons = np.array([parameters.season_weight, np.sqrt(parameters.season_rate), parameters.season_rate])
    return np.vstack(
        [
            [is_logarithmic, smoother.powers == 1, has_trend, parameters.trend_rate],
            rates,
            rates**2,
            [drift * is_logarithmic, drift * has_trend, parameters.lag_weight * parameters.level_rate],
            seasons * (len(smoother.periods) > 0),
            np.array([parameters.outer_weight, parameters.outer_rate]) * (len(smoother.periods) > 1),
        ]
    )


def _compute_smoothness(training: Float64Array, excess_log_error: float) -> float:
    """Return the latest-growth member's gate: 0 if the last step is steep or another member is exact."""
    differences = np.diff(training)
    roughness = np.abs(np.diff(differences)).mean() / (np.abs(differences).mean() + _MIN_ERROR)
    steepness = abs(differences[-1]) / (np.abs(training[-2:]).max() + _MIN_ERROR)
    gates = [
        (14 - len(training)) / 5,
        (0.4 - steepness) / 0.15,
        (1.1 - roughness) / 0.4,
        (8 - excess_log_error) / 3,
    ]
    return float(np.clip(gates, 0, 1).prod())
