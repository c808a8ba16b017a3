"""Parsing of dates and inference of their frequency, with pandas."""

import re
import warnings
from collections.abc import Iterator, Sequence
from functools import partial
from zoneinfo import ZoneInfo, available_timezones

import numpy as np
import pandas as pd
from pandas.tseries.api import guess_datetime_format
from pandas.tseries.frequencies import to_offset

from app.core.errors import InvalidInput
from app.core.records import IndexArray
from app.forecast.series.model import MAX_VALUE_COUNT, Timeline
from app.formats.tables.row_errors import quote_text

# Formats that pandas does not guess.
_DAY_FORMATS = ("%d/%m/%y", "%m/%d/%y", "%d.%m.%y", "%d-%b-%y", "%d %b %y", "%Y%m%d")
_EXTRA_FORMATS = (
    *(
        "%Y%m",
        "%m.%Y",
        "%m/%Y",
        "%m-%Y",
        "%Y.%m",
        "%Y/%m",
        "%YM%m",
        "%Y-%b",
        "%Y %b",
        "%b-%y",
        "%b %y",
        "%m/%y",
    ),
    *("%b %Y", "%B %Y", "%b-%Y", "%G-W%V-%u", *_DAY_FORMATS, *(f"{day} %H:%M" for day in _DAY_FORMATS)),
    *("%m/%d/%Y %I:%M %p", "%m/%d/%Y %I:%M:%S %p", "%d/%m/%Y %I:%M %p", "%m/%d/%y %I:%M %p"),
)
_QUARTER = re.compile(r"(?i)(\d{4})(?:[-/ ]?Q|\.)([1-4])|Q([1-4])[-/ ]?(\d{4})")
_WEEK = re.compile(r"(?i)(\d{4})[- ]?W(\d\d?)")
_UTC_OFFSET = re.compile(r"(?<=:\d\d)(\.\d+)? ?(?:Z|UTC|[+-]\d\d(?::?\d\d)?)$")
# pandas would read the year 49 as 2049.
_MAX_TWO_DIGIT_YEAR = 2040
_DAY = pd.Timedelta(days=1)
_WORKING_DAYS = {0, 1, 2, 3, 4}


def parse_dates(texts: Sequence[str]) -> list[pd.DatetimeIndex]:
    """Return `texts` as wall-clock times under each format that fits any; NaT where the format does not."""
    normalized = [_normalize_date(text) for text in texts]
    samples = dict.fromkeys([normalized[0], normalized[len(texts) // 2], normalized[-1]])
    with warnings.catch_warnings(action="ignore", category=UserWarning):
        guesses = [guess_datetime_format(text, dayfirst=first) for text in samples for first in (False, True)]
    # No convention puts the day between the year and the month, or the month first with points.
    formats = [form for form in guesses if form and not re.search(r"%Y.?%d|%m\.%d\.|%[zZ]", form)]
    formats += ["ISO8601"] * bool(re.match(r"\d{4}-\d\d-\d\d", normalized[0]))
    return [
        _apply_format(normalized, form)
        for form in dict.fromkeys([*formats, *_EXTRA_FORMATS])
        if _apply_format(list(samples), form).notna().any()
    ]


def _apply_format(texts: list[str], form: str) -> pd.DatetimeIndex:
    dates = pd.to_datetime(texts, format=form, errors="coerce", utc=True).tz_localize(None).as_unit("us")
    if "%y" in form and (dates.year > _MAX_TWO_DIGIT_YEAR).any():
        return dates.where(~(dates.year > _MAX_TWO_DIGIT_YEAR), dates - pd.DateOffset(years=100))
    return dates


def _normalize_date(text: str) -> str:
    """Rewrite a quarter or a week as its first day, and remove a UTC offset."""
    if quarter := _QUARTER.fullmatch(text):
        return f"{quarter[1] or quarter[4]}-{3 * int(quarter[2] or quarter[3]) - 2:02}-01"
    if week := _WEEK.fullmatch(text):
        return f"{week[1]}-W{week[2]}-1"
    return _UTC_OFFSET.sub(r"\1", text)


def localize_dates(dates: pd.DatetimeIndex, texts: Sequence[str], timezone: str | None) -> pd.DatetimeIndex:
    """Attach a time zone to the wall-clock `dates` of `texts` if they are less than a day apart.

    The zone is `timezone` or else the latest UTC offset in `texts`. Longer steps follow the calendar.
    """
    if timezone and timezone not in available_timezones():
        raise InvalidInput(f"timezone {quote_text(timezone)} is not an IANA name such as Europe/Berlin.")
    if len(set(dates.time)) == 1:
        return dates
    matches = [_UTC_OFFSET.search(text) for text in texts]
    suffixes = [
        match[0].removeprefix(match[1] or "").strip().replace("UTC", "Z") for match in matches if match
    ]
    try:
        if len(suffixes) == len(texts):
            zones = {suffix: pd.Timestamp(f"2000-01-01T00:00{suffix}") for suffix in set(suffixes)}
            offsets = pd.TimedeltaIndex([zones[suffix].utcoffset() for suffix in suffixes])
            instants = (dates - offsets).tz_localize("UTC")
            return instants.tz_convert(
                ZoneInfo(timezone) if timezone else zones[suffixes[instants.argmax()]].tz
            )
        if not timezone:
            return dates
        order = slice(None, None, 1 if dates[0] < dates[-1] else -1)
        return dates[order].tz_localize(timezone, ambiguous="infer")[order]
    except ValueError as error:
        raise InvalidInput(f"the times do not fit their time zone: {error}") from error


def fit_calendar(dates: pd.DatetimeIndex) -> tuple[IndexArray, Timeline] | None:
    """Return the position of each of the distinct `dates` on the coarsest calendar that has them all."""
    best = None
    for offset in _generate_frequencies(dates.sort_values()):
        grid = pd.date_range(dates.min(), dates.max(), freq=offset)
        positions = grid.get_indexer(dates)
        if positions.min() >= 0 and (best is None or positions.max() < best[0].max()):
            list_dates = partial(_list_dates, dates.min(), offset)
            best = positions, Timeline(period=_get_calendar_period(offset, grid), list_dates=list_dates)
    return best


def _generate_frequencies(dates: pd.DatetimeIndex) -> Iterator[pd.offsets.BaseOffset]:
    """Yield candidate frequencies of the sorted `dates`. pandas infers one only from dates without gaps."""
    if month_step := int(np.gcd.reduce(np.diff(12 * dates.year + dates.month))):
        yield pd.DateOffset(months=month_step, day=31 if dates.is_month_end.all() else int(dates.day.max()))
        yield from (pd.offsets.BMonthEnd(month_step), pd.offsets.BMonthBegin(month_step))
    spacing, span = (dates[1:] - dates[:-1]).min(), dates[-1] - dates[0]
    if span / spacing > MAX_VALUE_COUNT:
        return
    weekdays = set(dates.day_of_week)
    if spacing == _DAY and dates.tz is None:
        # Monday to Friday alone suggests working days; any other pattern must have occurred twice.
        if weekdays <= _WORKING_DAYS and (len(weekdays) == 5 or span >= len(dates) * _DAY):
            yield pd.offsets.BDay()
        elif 4 < len(weekdays) < 7 and span >= 14 * _DAY:
            yield pd.offsets.CDay(weekmask=[day in weekdays for day in range(7)])
    yield to_offset(spacing)
    with pd.option_context("future.infer_freq_returns_offset", True):
        frequency = pd.infer_freq(dates) if len(dates) > 2 else None
    if frequency:
        yield frequency


def _get_calendar_period(offset: pd.offsets.BaseOffset, grid: pd.DatetimeIndex) -> int:
    """Return the number of steps in the shortest of an hour, a day, a week and a year that has several."""
    if isinstance(offset, pd.offsets.BDay):
        return int(np.sum(offset.calendar.weekmask)) if isinstance(offset, pd.offsets.CDay) else 5
    spacing = (grid[1:] - grid[:-1]).mean() / _DAY
    cycle_days = 1 / 24 if spacing < 1 / 300 else 1 if spacing < 1 else 7 if spacing < 2 else 365.25
    return max(1, round(cycle_days / spacing)) if spacing > 1 / 2000 else 1


def _list_dates(start: pd.Timestamp, offset: pd.offsets.BaseOffset, count: int) -> list[str]:
    dates = pd.date_range(start, periods=count, freq=offset)
    has_times = dates.tz is not None or not dates.is_normalized
    return [date.isoformat() if has_times else date.isoformat().partition("T")[0] for date in dates]
