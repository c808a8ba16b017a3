"""Places the rows of a series on a regular time axis, by their numbers, dates, month names or clock times."""

import calendar
import re
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import partial

import numpy as np
import pandas as pd

from app.core.errors import InvalidInput
from app.core.records import Float64Array, IndexArray
from app.forecast.series.dates import fit_calendar, localize_dates, parse_dates
from app.forecast.series.model import MAX_VALUE_COUNT, Cell, Timeline, build_row_error
from app.formats.tables.row_errors import quote_text

YEARS = range(1500, 2200)

# A time axis with more steps than this for each row is irregular, not a regular one with gaps.
_MAX_STEPS_PER_ROW = 2.5
# Dates that could pass for numbers: 202312, 20231231, 12.2023, 2023.12 and the quarter 2023.4.
_NUMERIC_DATE = re.compile(
    r"(?:19|20)\d\d(?:\.?(?:0[1-9]|1[0-2])|[01]\d[0-3]\d|\.[1-4])|(?:0?[1-9]|1[0-2])\.(?:19|20)\d\d"
)
_MONTH_NAME = re.compile(rf"(?i)(?:{'|'.join(calendar.month_name[1:])}|sept|[a-z]{{3}})\.?")
_DAY_SECONDS = 86_400
# Formats of times that repeat, each with the length of its cycle and a time's position within it.
_CYCLIC_FORMATS: dict[str, tuple[int, Callable[[pd.DatetimeIndex], pd.Index]]] = {
    "%b": (12, lambda times: times.month),
    **dict.fromkeys(
        ("%H:%M", "%H:%M:%S", "%I:%M %p", "%I:%M:%S %p"),
        (_DAY_SECONDS, lambda times: 3600 * times.hour + 60 * times.minute + times.second),
    ),
}


@dataclass(frozen=True)
class TimeAxis:
    """`positions` holds each row's step on `timeline`."""

    positions: IndexArray
    timeline: Timeline
    warnings: tuple[str, ...] = ()


def are_years(cells: Sequence[Cell]) -> bool:
    """Return whether `cells` are years in ascending or descending order, not all the same."""
    if not all(re.fullmatch(r"[0-9]{4}", cell.text) for cell in cells):
        return False
    years = [int(cell.text) for cell in cells]
    is_sorted = years in (sorted(years), sorted(years, reverse=True))
    return is_sorted and len(set(years)) > 1 and all(year in YEARS for year in years)


def are_numeric_dates(cells: Sequence[Cell]) -> bool:
    return all(_NUMERIC_DATE.fullmatch(cell.text) for cell in cells)


def is_time_label(text: str) -> bool:
    """Return whether `text` is a date, a month's name or a clock time."""
    return bool(text) and (bool(parse_dates([text])) or _parse_cyclic_times([text]) is not None)


def build_numeric_axis(times: Float64Array, cells: Sequence[Cell]) -> TimeAxis:
    _check_distinct(times, cells)
    spacing = np.diff(np.sort(times)).min()
    # Times such as 2020.083 are rounded, so the whole span gives the more exact step.
    step_count = np.rint(np.diff(np.sort(times)) / spacing).sum()
    step = float(np.ptp(times) / step_count)
    positions = (times - times.min()) / step
    if np.abs(positions - np.rint(positions)).max() > 0.07 or not _is_dense(step_count, len(cells)):
        raise _build_spacing_error(times, cells)
    period = max(1, round(1 / step)) if int(times.min()) in YEARS else None
    return TimeAxis(np.rint(positions).astype(np.intp), Timeline(step, float(times.min()), period))


def build_labeled_axis(cells: Sequence[Cell], timezone: str | None) -> TimeAxis:
    """Return the axis of dates, month names or clock times. Other labels keep the order of their rows."""
    texts = [cell.text for cell in cells]
    if cyclic := _parse_cyclic_times(texts):
        return _build_cyclic_axis(*cyclic, cells)
    candidates = parse_dates(texts)
    if complete := [dates for dates in candidates if not dates.hasnans]:
        return _build_date_axis(complete, cells, timezone)
    if not any(map(str.isdigit, "".join(texts))):
        warning = "The rows' labels were not recognized as dates, so the first row is taken as the oldest."
        return TimeAxis(np.arange(len(cells)), Timeline(), (warning,))
    invalid = cells[
        min(candidates, key=lambda dates: dates.isna().sum()).isna().argmax() if candidates else 0
    ]
    raise build_row_error(
        invalid.row,
        f"the time {quote_text(invalid.text)} is neither a number nor a date such as 2020-01-31; "
        "correct it, or give the values alone, oldest first",
    )


def _build_date_axis(
    candidates: list[pd.DatetimeIndex], cells: Sequence[Cell], timezone: str | None
) -> TimeAxis:
    """Interpret dates such as 01/02/2020 so as to leave the fewest gaps, and then the longest span."""
    distinct = {dates.asi8.tobytes(): dates for dates in candidates}.values()
    localized = [localize_dates(dates, [cell.text for cell in cells], timezone) for dates in distinct]
    _check_distinct(localized[0].asi8, cells)
    axes = []
    for dates in sorted(localized, key=lambda dates: dates.min() - dates.max()):
        fit = fit_calendar(dates) if dates.is_unique else None
        if fit and _is_dense(float(fit[0].max()), len(cells)):
            axes.append(TimeAxis(*fit))
    if not axes:
        raise _build_spacing_error(
            min(localized, key=lambda dates: np.abs(np.diff(dates.asi8)).sum()).asi8, cells
        )
    best, *others = sorted(axes, key=lambda axis: axis.positions.max())
    if others and others[0].positions.max() == best.positions.max():
        date = best.timeline.list_dates(best.positions[-1] + 1)[-1]
        warning = (
            f"The dates are ambiguous: {quote_text(cells[-1].text)} was read as {date}. "
            "Write them as YYYY-MM-DD if that is wrong."
        )
        return replace(best, warnings=(warning,))
    return best


def _parse_cyclic_times(texts: Sequence[str]) -> tuple[Float64Array, int] | None:
    """Return each time's position within its cycle, and the cycle's length."""
    # A month's first three letters identify it, whether it is abbreviated or not.
    texts = [text[:3] if _MONTH_NAME.fullmatch(text) else text for text in texts]
    for form, (length, get_positions) in _CYCLIC_FORMATS.items():
        parse_times = partial(pd.to_datetime, format=form, errors="coerce")
        # A failed parse is slow, so the first text alone rules out most formats.
        if not parse_times(texts[:1]).hasnans and not (times := parse_times(texts)).hasnans:
            return np.array(get_positions(times), np.float64), length
    return None


def _build_cyclic_axis(positions: Float64Array, length: int, cells: Sequence[Cell]) -> TimeAxis:
    """Unwrap `positions` in the direction that gives the shorter span."""
    forward, backward = np.diff(positions) % length, -(-np.diff(positions) % length)
    steps = forward if forward.sum() <= -backward.sum() else backward
    axis = build_numeric_axis(np.cumsum([0, *steps]), cells)
    period = round(length / (axis.timeline.step or 1))
    return TimeAxis(axis.positions, Timeline(period=period))


def _is_dense(step_count: float, row_count: int) -> bool:
    return step_count < min(_MAX_STEPS_PER_ROW * row_count, MAX_VALUE_COUNT)


def _check_distinct(times: Float64Array, cells: Sequence[Cell]) -> None:
    if (duplicated := pd.Index(times).duplicated()).any():
        cell = cells[duplicated.argmax()]
        remedy = "if the clocks changed, set timezone" if ":" in cell.text else "give one value for each time"
        raise build_row_error(
            cell.row, f"the time {quote_text(cell.text)} occurs twice; {remedy}", "repeated_time"
        )


def _build_spacing_error(times: Float64Array, cells: Sequence[Cell]) -> InvalidInput:
    steps = np.diff(times)
    index = int(np.abs(steps - np.quantile(steps, 0.5, method="lower")).argmax())
    return build_row_error(
        cells[index + 1].row,
        f"the time {quote_text(cells[index + 1].text)} follows {quote_text(cells[index].text)}; "
        "times must be evenly spaced, and most of them present",
    )
