"""Finds the times and the series in a table: in columns, in rows, or in long form."""

import re
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
import polars as pl

from app.core.errors import InvalidInput, LimitExceeded
from app.core.records import Float64Array
from app.forecast.series.cells import LAYOUT_HINT, PERCENT_SUFFIX, CellTable, is_value, split_table
from app.forecast.series.model import (
    MAX_SERIES_COUNT,
    MAX_VALUE_COUNT,
    SOURCE_NAME,
    Cell,
    Series,
    Timeline,
    build_row_error,
)
from app.forecast.series.timeline import (
    YEARS,
    TimeAxis,
    are_numeric_dates,
    are_years,
    build_labeled_axis,
    build_numeric_axis,
    is_time_label,
)
from app.formats.tables.numbers import NumberColumn, finish_columns, has_totals_row
from app.formats.tables.numerals import AMBIGUOUS_NUMBER, MISSING, SUMMARY_WORDS, is_number
from app.formats.tables.row_errors import RowErrors, quote_text

# Years that are further apart may as well be round values.
_MAX_USUAL_YEAR_STEP = 10


@dataclass(frozen=True)
class _Column:
    name: str
    cells: list[Cell]

    @cached_property
    def has_values(self) -> bool:
        """Whether most filled cells are meant as values, unlike those of labels or remarks."""
        texts = [cell.text for cell in self.cells if cell.text]
        is_label = all(re.match(r"[^\W\d]", text) and not re.match(MISSING, text) for text in texts)
        return not is_label and 2 * sum(map(is_value, texts)) >= len(texts)

    @cached_property
    def has_numbers(self) -> bool:
        return any(is_number(cell.text) for cell in self.cells)


def read_series(
    text: str, *, decimal_mark: str | None = None, timezone: str | None = None, column: str | None = None
) -> dict[str, Series]:
    """Return the series in `text` by name, or only the one that `column` names."""
    table = split_table(text, decimal_mark)
    times, value_columns, labels = _assign_roles(_orient_columns(table))
    groups = _group_rows(times, labels) if len(value_columns) == 1 or column else {}
    if column is not None and column not in groups:
        value_columns = [_select_column(value_columns, column)]
    if max(len(value_columns), len(groups)) > MAX_SERIES_COUNT or len(table.rows) > 2 * MAX_VALUE_COUNT:
        raise LimitExceeded(
            f"The table has more than {MAX_SERIES_COUNT:,} series or {2 * MAX_VALUE_COUNT:,} rows."
        )
    has_numeric_times = times is not None and times.has_numbers and not are_numeric_dates(times.cells)
    numeric_columns = [replace(times, name="time")] if times and has_numeric_times else []
    numbers = _parse_numbers([*numeric_columns, *value_columns], table, decimal_mark)
    numeric_times = numbers.pop(0) if has_numeric_times else None

    def build_axis(rows: Sequence[int]) -> TimeAxis:
        if times is None or len(rows) < 2:
            return TimeAxis(np.arange(len(rows)), Timeline())
        cells = [times.cells[row] for row in rows]
        if numeric_times is None:
            return build_labeled_axis(cells, timezone)
        return build_numeric_axis(numeric_times[rows], cells)

    if groups:
        selected = {column: groups[column]} if column in groups else groups
        return {
            name: _align_values_to_axis(numbers[0][rows], build_axis(rows)) for name, rows in selected.items()
        }
    if times is None and len(value_columns) == 1:
        _check_untimed_values(numbers[0], value_columns[0].cells, table)
    if times and not is_value(times.cells[0].text) and not is_time_label(times.cells[0].text):
        _check_year_header(value_columns[0].cells)
    axis = build_axis(list(range(len(numbers[0]))))
    return {
        each.name: _align_values_to_axis(values, axis)
        for each, values in zip(value_columns, numbers, strict=True)
    }


def _orient_columns(table: CellTable) -> list[_Column]:
    """Return the table's non-empty columns, after transposing it if its series run along the rows."""
    header, rows = table.header, table.rows
    if len(header) >= 3 and len(header) == len(rows[0]):
        if len(rows) == 1 and re.match(SUMMARY_WORDS, header[-1].text):
            raise build_row_error(rows[0][0].row, "the last value stands under a summary; delete it")
        if all(is_time_label(cell.text) for cell in header[-3:]):
            rows = [header, *rows]
    start = next((index for index, cell in enumerate(rows[0]) if _is_value_or_time(cell.text)), 0)
    end = 1 + max((index for row in rows for index, cell in enumerate(row) if cell.text), default=0)
    first = rows[0][start:end]
    has_time_header = len(first) > 2 and (
        are_years(first) or all(is_time_label(cell.text) and not is_number(cell.text) for cell in first[:3])
    )
    if has_time_header or (len(rows) <= 2 and sum(is_value(cell.text) for cell in first) > len(rows)):
        if len(rows) == 2 and not (start or has_time_header or are_years(rows[1][:end])):
            raise InvalidInput(
                "The series' two rows could be times and values, or one list that was wrapped. "
                "Join them into one row, or start each with a name."
            )
        columns = [_Column(row[start - 1].text if start else "", row[start:end]) for row in rows]
    else:
        names = [cell.text for cell in header] + [""] * end
        columns = [_Column(names[index], [row[index] for row in rows]) for index in range(end)]
        if any(re.match(SUMMARY_WORDS, cell.text) for cell in rows[-1]):
            raise build_row_error(rows[-1][0].row, "this looks like a row of totals; delete it")
    return [column for column in columns if any(cell.text for cell in column.cells)]


def _is_value_or_time(text: str) -> bool:
    return is_number(text) or bool(re.match(MISSING, text)) or is_time_label(text) or text[:1].isdigit()


def _assign_roles(columns: list[_Column]) -> tuple[_Column | None, list[_Column], list[_Column]]:
    """Return the column of times if there is one, the uniquely named value columns, and the label columns."""
    times = _find_time_column(columns)
    values = [column for column in columns if column is not times and column.has_values]
    labels = [column for column in columns if column is not times and not column.has_values]
    if not values:
        raise InvalidInput(f"The series has no values beside its times or labels; {LAYOUT_HINT}.")
    if times is None and labels and columns[0] is labels[0] and all(cell.text for cell in labels[0].cells):
        times = labels.pop(0)
    if len(values) > 1:
        # A column without a header beside named ones is a row index, as pandas writes it.
        values = [column for column in values if column.name] or values
        if not values[0].name:
            raise InvalidInput(
                f"The series has {len(values)} columns of numbers without a header; "
                f"name each, or {LAYOUT_HINT}."
            )
    if len({column.name for column in values}) < len(values):
        raise InvalidInput("Two series have the same name; rename one.")
    return times, [replace(column, name=column.name or "value") for column in values], labels


def _find_time_column(columns: list[_Column]) -> _Column | None:
    if len(columns) == 1:
        return None
    if len(columns) == 2 and are_years(columns[0].cells):
        return columns[0]
    for column in columns:
        ends = (column.cells[0].text, column.cells[-1].text)
        if not column.has_numbers and any(map(is_time_label, ends)):
            years = next((other for other in columns if other is not column and are_years(other.cells)), None)
            if years and len(columns) > 2 and all(map(str.isalpha, ends)):
                raise InvalidInput(
                    "The years and the months are in separate columns; join them, as in 2020-01."
                )
            return column
    numeric = [column for column in columns if column.has_values]
    if len(numeric) < 2:
        return next(
            (column for column in columns if not column.has_numbers and is_value(column.cells[0].text)), None
        )
    first, last = numeric[0], numeric[-1]
    if not first.has_numbers or _has_calendar_numbers(first):
        return first
    if _has_calendar_numbers(last):
        first_step, last_step = _get_even_step(first), _get_even_step(last)
        if first_step is None:
            return last
        if last_step is not None and last_step <= _MAX_USUAL_YEAR_STEP:
            raise InvalidInput("Either column of the series could be its times; give the values alone.")
    # Named columns are all series, unless the first one counts the rows.
    may_repeat = len(numeric) < len(columns) or len({cell.text for cell in first.cells}) == len(first.cells)
    return first if (may_repeat and _get_even_step(first)) or (len(numeric) == 2 and not first.name) else None


def _has_calendar_numbers(column: _Column) -> bool:
    """Return whether `column` holds years or numeric dates in order, or repeatedly as in long form."""
    distinct = list({cell.text: cell for cell in column.cells}.values())
    return are_years(distinct) or (len(distinct) > 1 and are_numeric_dates(distinct))


def _get_even_step(column: _Column) -> float | None:
    """Return the absolute step between the distinct numbers of `column`, if it is constant."""
    texts = dict.fromkeys(cell.text.replace(",", ".") for cell in column.cells)
    if len(texts) < 2 or not all(re.fullmatch(r"-?[0-9]{1,18}(?:\.[0-9]+)?", text) for text in texts):
        return None
    steps = np.diff([float(text) for text in texts])
    return float(abs(steps[0])) if np.allclose(steps, steps[0], rtol=0.02, atol=0) else None


def _group_rows(times: _Column | None, labels: list[_Column]) -> dict[str, list[int]]:
    """Return the rows of each series if the table is in long form: times repeat, under different labels."""
    labels = [column for column in labels if all(cell.text for cell in column.cells)]
    if not times or not labels or len({cell.text for cell in times.cells}) == len(times.cells):
        return {}
    groups = defaultdict(list)
    for index, cells in enumerate(zip(*(column.cells for column in labels), strict=True)):
        groups[" ".join(cell.text for cell in cells)].append(index)
    return groups


def _select_column(columns: list[_Column], name: str) -> _Column:
    for column in columns:
        if column.name.casefold() == name.strip().casefold():
            return column
    names = ", ".join(quote_text(column.name) for column in columns[:20])
    raise InvalidInput(f"column {quote_text(name)} is not among the table's series: {names}.")


def _parse_numbers(columns: list[_Column], table: CellTable, decimal_mark: str | None) -> list[Float64Array]:
    """Return the numbers of each column, with NaN where a value is missing."""
    errors = RowErrors()
    parsers = [NumberColumn(SOURCE_NAME, column.name, errors) for column in columns]
    for parser, column in zip(parsers, columns, strict=True):
        texts = [_resolve_number(cell.text, decimal_mark) for cell in column.cells]
        rows = pl.Series([cell.row for cell in column.cells], dtype=pl.UInt32)
        parser.add_block(pl.Series(texts, dtype=pl.String), rows, allow_empty=column.name != "time")
    invalid_count = errors.count
    numbers = finish_columns(parsers, comma_separated=table.is_comma_separated)
    if errors.count > invalid_count == 0 and not decimal_mark:
        cells = (
            Cell(row, text.removesuffix(PERCENT_SUFFIX)) for column in columns for row, text in column.cells
        )
        if cell := next((cell for cell in cells if re.match(AMBIGUOUS_NUMBER, cell.text)), None):
            mark, other_mark = (",", ".") if "," in cell.text else (".", ",")
            raise build_row_error(
                cell.row,
                f'{quote_text(cell.text)} is ambiguous; set decimal_mark to "{other_mark}" if it means '
                f'{cell.text.replace(mark, "")}, or to "{mark}" if it has three decimals',
                "ambiguous_decimal_mark",
            )
    errors.raise_if_any()
    return numbers


def _resolve_number(text: str, decimal_mark: str | None) -> str | None:
    """Return None for a missing value, and rewrite an ambiguous number according to `decimal_mark`."""
    if not text or (re.match(MISSING, text) and "inf" not in text.lower()):
        return None
    if text.endswith(PERCENT_SUFFIX):
        return f"{_resolve_number(text.removesuffix(PERCENT_SUFFIX), decimal_mark)}%"
    if decimal_mark and re.match(AMBIGUOUS_NUMBER, text):
        return f"{text}0" if decimal_mark in text else re.sub("[.,]", "", text)
    return text


def _align_values_to_axis(values: Float64Array, axis: TimeAxis) -> Series:
    """Return `values` at their steps. Empty rows after the last value are placeholders, and are dropped."""
    placed = np.full(axis.positions.max() + 1, np.nan)
    placed[axis.positions] = values
    count = np.flatnonzero(~np.isnan(placed)).max(initial=-1) + 1
    return Series(placed[:count], axis.timeline, axis.warnings)


def _check_untimed_values(values: Float64Array, cells: Sequence[Cell], table: CellTable) -> None:
    """Reject what times would have revealed: an empty row, a year as the header, or a total at the end."""
    if len(table.header) > 1 and len(table.rows) > 1 and are_years(cells):
        raise InvalidInput("The series has years but no values beside them.")
    if len(values) < 3:
        return
    row_steps, first, later = np.diff([cell.row for cell in cells]), cells[0], values[1:]
    # Equal steps between the rows are double spacing.
    if row_steps.max() > row_steps.min():
        row = cells[int(row_steps.argmax())].row + 1
        raise build_row_error(row, "an empty row could be a missing value; write NA in it, or delete it")
    if re.fullmatch(r"(?:19|20)\d\d", first.text) and (
        values[0] < later.min() / 3 or values[0] > 3 * later.max()
    ):
        raise build_row_error(
            first.row, f"{first.text} could be a year in a header; delete it, or write {first.text}.0"
        )
    if has_totals_row(values) and values[-1] > 2 * np.abs(values[:-1]).max():
        raise build_row_error(
            cells[-1].row, "the last value is the total of the others; delete it, or give times"
        )


def _check_year_header(cells: Sequence[Cell]) -> None:
    """Beside labels, a header such as `Month;2020` looks like one more value."""
    is_first_year, *are_later_years = (
        bool(re.fullmatch(r"[0-9]{4}", cell.text)) and int(cell.text) in YEARS for cell in cells
    )
    if is_first_year and not all(are_later_years):
        cause = "could be a year in a header, or a value; delete the header, or give the values alone"
        raise build_row_error(cells[0].row, f"{quote_text(cells[0].text)} {cause}")
