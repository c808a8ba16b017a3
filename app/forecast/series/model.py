"""A series with its time axis, and the limits on its size."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import NamedTuple

from app.core.errors import InvalidInput
from app.core.records import Float64Array

MAX_SERIES_CHARS = 4_000_000
MAX_SERIES_COUNT = 1000
MAX_VALUE_COUNT = 100_000
# The name that row errors give as their file.
SOURCE_NAME = "the series"


class Cell(NamedTuple):
    row: int
    text: str


@dataclass(frozen=True)
class Timeline:
    """A regular time axis. Only numeric times set `step` and `first_time`."""

    step: float | None = None
    first_time: float = 0.0
    # The seasonal period that the calendar suggests, in steps.
    period: int | None = None
    # Returns the given number of ISO 8601 dates from the first step on, or none if the axis has no dates.
    list_dates: Callable[[int], list[str]] = lambda count: []


@dataclass(frozen=True)
class Series:
    """`values` are evenly spaced, oldest first, with NaN for gaps."""

    values: Float64Array
    timeline: Timeline = Timeline()
    warnings: tuple[str, ...] = ()


def build_row_error(row: int, cause: str, code: str | None = None) -> InvalidInput:
    return InvalidInput(f"{SOURCE_NAME}, row {row}: {cause}.", code=code)
