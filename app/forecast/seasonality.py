"""Detection of seasonal periods, and estimation of seasonal profiles."""

import numpy as np
from scipy.signal import lfilter

from app.core.records import Float64Array

MAX_PERIOD = 400

# The log-likelihood that a period must gain to be detected. Calendar periods are more likely a priori.
_CALENDAR_PENALTIES = {4: 0.0, 12: 0.0, 7: 3.0, 24: 3.0} | dict.fromkeys((5, 6, 48, 52, 96, 168, 365), 6.0)
_DATED_PERIOD_PENALTY, _OTHER_PERIOD_PENALTY = -3.0, 9.0
_FEW_CYCLES_PENALTY = 6.0  # divided by the number of cycles
_AUTOCORRELATION_PEAK_COUNT = 4
_WHITENING_RATES = (0.0, 0.15, 0.4, 0.7, 1.0)
# A day lies within a week, and a week within a year.
_OUTER_PERIODS = {24: 168, 48: 336, 96: 672, 7: 365}
_MAX_ANNUAL_HARMONIC = 12


def detect_period(values: Float64Array, dated_period: int | None = None) -> int:
    """Return the seasonal period of `values` (finite, oldest first) in steps, or 1 if there is none.

    Each candidate is scored by the likelihood of a periodic mean in the whitened series. `dated_period`
    is the period that the series' dates suggest; it prevails unless the values clearly contradict it.
    """
    transformed, steps = np.log(values) if values.min() > 0 else values, np.arange(len(values))
    differences = np.diff(transformed) - np.polyfit(steps, transformed, 1)[0]
    if len(values) < 8 or differences.std() < 1e-9:
        return 1
    whitened = np.array([lfilter([1], [1, rate - 1], differences) for rate in _WHITENING_RATES])
    whitened -= whitened.mean(axis=1, keepdims=True)
    penalties = {dated_period: _DATED_PERIOD_PENALTY} if dated_period else _CALENDAR_PENALTIES
    scores = {1: -(len(differences) - 1) / 2 * np.log(whitened.var(axis=1, ddof=1).min() + 1e-24)}
    for period in sorted({*penalties, *_find_autocorrelation_peaks(whitened[2])} - {1}):
        cycle_count = len(values) / period
        if cycle_count >= (2 if period in penalties else 3):
            penalty = penalties.get(period, _OTHER_PERIOD_PENALTY) + _FEW_CYCLES_PENALTY / cycle_count
            scores[period] = _compute_periodic_likelihood(whitened, period) - penalty
    best = max(scores, key=scores.__getitem__)
    # `list_periods` restores the outer period.
    return next((inner for inner, outer in _OUTER_PERIODS.items() if outer == best), best)


def list_periods(period: int, value_count: int) -> tuple[int, ...]:
    """Return `period` and the calendar period around it, where `value_count` values cover two cycles."""
    return tuple(
        length for length in (period, _OUTER_PERIODS.get(period, 1)) if 1 < length <= value_count / 2
    )


def estimate_profile(values: Float64Array, period: int) -> Float64Array:
    """Return the additive effect of each phase, (rows, period), for `values` (rows, two cycles or more).

    The effects are the phase means after subtracting a centered moving average. Each harmonic is shrunk
    by its signal-to-noise ratio across the cycles.
    """
    row_count, count = values.shape
    kernel = np.convolve(np.ones(period), [0.5, 0.5] if period % 2 == 0 else [1]) / period
    trends = np.array([np.convolve(row, kernel, "valid") for row in values])
    residuals = values - np.pad(trends, ((0, 0), (period // 2,) * 2), "reflect", reflect_type="odd")
    cycle_count = count // period
    spectra = np.fft.rfft(residuals[:, count % period :].reshape(row_count, cycle_count, period))
    spectrum = spectra.mean(axis=1)
    noise = spectra.var(axis=1, ddof=1) / cycle_count
    noise = (noise + noise.mean(axis=1, keepdims=True)) / 2
    spectrum *= np.maximum(1 - noise / (np.abs(spectrum) ** 2 + 1e-100), 0)
    spectrum[:, 0] = 0
    if period == 365:
        spectrum[:, _MAX_ANNUAL_HARMONIC + 1 :] = 0
    return np.roll(np.fft.irfft(spectrum, period), count % period, axis=1)


def _find_autocorrelation_peaks(values: Float64Array) -> list[int]:
    power = np.abs(np.fft.rfft(values, 2 * len(values))) ** 2
    correlations = np.fft.irfft(power)[: min(len(values) // 2, MAX_PERIOD) + 2]
    inner = correlations[1:-1]
    peaks = 1 + np.flatnonzero((inner > correlations[:-2]) & (inner >= correlations[2:]))
    return [int(lag) for lag in peaks[np.argsort(-correlations[peaks])[:_AUTOCORRELATION_PEAK_COUNT]]]


def _compute_periodic_likelihood(whitened: Float64Array, period: int) -> float:
    """Return the best restricted log-likelihood over the rows of `whitened`, with random periodic effects.

    The effects are either free for each phase or, for a smooth season, limited to two harmonics.
    """
    count = whitened.shape[1]
    phases = np.arange(count) % period
    sums = np.array([np.bincount(phases, row, period) for row in whitened])
    models = [((sums**2 / np.bincount(phases)).sum(axis=1), period - 1)]
    if period > 6 and count >= 3 * period:
        models.append((2 / count * (np.abs(np.fft.rfft(sums)[:, 1:3]) ** 2).sum(axis=1), 4))
    total, best = (whitened**2).sum(axis=1), -np.inf
    pooled = total / (count - 1)
    for explained, degrees in models:
        within = np.clip((total - explained) / (count - 1 - degrees), 1e-9 * pooled, pooled) + 1e-24
        between = np.maximum(explained / degrees, pooled) + 1e-24
        best = max(best, (-(count - 1 - degrees) * np.log(within) - degrees * np.log(between)).max() / 2)
    return float(best)
