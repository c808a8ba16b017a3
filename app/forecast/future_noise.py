"""The noise that the default forecaster adds to its members' forecasts, which sets the width of its bands.

The constants were calibrated on the tuning series, so that the bands cover at their level.
"""

import numpy as np
from scipy.signal import fftconvolve

from app.core.records import Float64Array, IndexArray
from app.forecast.smoothing import SmoothingFilter, compute_responses
from app.forecast.weighting import MemberStatistics

_ERROR_INFLATION, _SHORT_HISTORY_INFLATION = 0.85, 6.5
_LOG_SCALE_DEVIATION = 0.35
_TREND_BREAK_FRACTION, _MAX_TREND_BREAK = 0.18, 0.03
_TREND_STEPS = 24


def draw_future_noise(
    smoother: SmoothingFilter,
    statistics: MemberStatistics,
    members: IndexArray,
    magnitudes: Float64Array,
    max_deviations: Float64Array,
    rng: np.random.Generator,
) -> Float64Array:
    """Return symmetric noise (paths, horizon) for one path of each of `members`, in the smoother's unit.

    Innovations propagate through each member's model. They are converted from transformed values at the
    forecasts' `magnitudes` (paths, horizon), and limited to a total deviation of `max_deviations` (horizon,).
    """
    path_count, horizon = magnitudes.shape
    responses = compute_responses(smoother.periods, max(horizon, statistics.long_lead))[0]
    jacobians = magnitudes ** (1 - smoother.powers[members, None])
    deviations = (
        _estimate_innovation_deviations(smoother, statistics, responses)[:horizon].T[members] * jacobians
    )
    # Once clipped, the paths of a rare unstable member would dominate the mean.
    gains = np.sqrt(np.cumsum(responses[:horizon] ** 2, axis=0)).T[members]
    limits = np.minimum(2 * np.median(deviations * gains, axis=0), max_deviations)
    propagated = fftconvolve(rng.standard_normal(magnitudes.shape), responses.T[members, :horizon], axes=1)
    noise = propagated[:, :horizon] * np.minimum(deviations, limits / gains)

    # However regular the history, its trend can break, in proportion to its slope.
    slopes = np.abs(np.diff(smoother.adjusted[:, -_TREND_STEPS:]).mean(axis=1))
    breaks = np.minimum(_TREND_BREAK_FRACTION * slopes, _MAX_TREND_BREAK)[
        smoother.parameters.power_index[members]
    ]
    noise += np.outer(breaks * rng.standard_normal(path_count), np.arange(1, horizon + 1)) * jacobians
    # A random scale for each path gives the noise heavy tails.
    return np.asarray(noise * rng.lognormal(0, _LOG_SCALE_DEVIATION, (path_count, 1)))


def _estimate_innovation_deviations(
    smoother: SmoothingFilter, statistics: MemberStatistics, responses: Float64Array
) -> Float64Array:
    """Return the scale of each member's transformed innovations at each lead, shaped like `responses`."""
    long_lead, leads = statistics.long_lead, np.arange(1, len(responses) + 1)[:, None]
    # With the lead, the estimate moves from the one-step errors to those at the long lead.
    short, long = statistics.deviations
    long = long / np.linalg.norm(responses[:long_lead], axis=0)
    # A handful of errors can be small by chance, so a typical step also counts as one.
    steps = np.abs(np.diff(smoother.adjusted)).mean(axis=1)[smoother.parameters.power_index]
    short, long = np.hypot([short, long], 0.1 * max(6 - len(smoother.training), 0) * steps)
    blend = 0.7 * np.minimum(np.log(leads) / np.log(max(long_lead, 2)), 1)
    # In-sample errors are too small, especially for a short history with a long season.
    degrees = 0.7 + np.sqrt(leads) / 2 + sum(smoother.periods[:1]) / 16
    inflation = _ERROR_INFLATION + _SHORT_HISTORY_INFLATION * degrees / max(len(smoother.training), 12)
    return np.asarray(((1 - blend) * short + blend * long) * inflation)
