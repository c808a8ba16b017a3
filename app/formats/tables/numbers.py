"""Parses columns of text as numbers.

The mark in `1.234` or `1,234` is ambiguous. It is resolved from the other numbers in the column, then from
the rest of the file, and otherwise rejected.
"""

import re
from collections.abc import Sequence
from functools import partial

import numpy as np
import polars as pl
from numpy.typing import NDArray

from app.core.records import MAX_MAGNITUDE, Float64Array
from app.formats.tables.numerals import (
    AMBIGUOUS_NUMBER,
    HOMOGLYPHS,
    NOT_AVAILABLE,
    THOUSANDS_SPACES,
    WITH_COMMA,
    WITH_POINT,
    is_number,
)
from app.formats.tables.row_errors import RowErrors, quote_text

# Codes for the decimal mark that a cell implies. A negative code means that the mark is ambiguous.
_NO_MARK, _POINT, _COMMA = 0, 1, 2
_MARKS = {_POINT: ".", _COMMA: ","}
_MARK_NAMES = {_POINT: "point", _COMMA: "comma"}
_PROBE_CELL_COUNT = 32
_PLAIN_FRACTION = re.compile(r"-?[0-9]+([.,])[0-9]+")


class NumberColumn:
    """Accumulates a column block by block, storing 13 bytes per cell instead of its text.

    With several `header`s it accumulates a matrix in row-major order, whose columns share one decimal mark.
    """

    def __init__(self, file: str, header: str | Sequence[str], errors: RowErrors) -> None:
        self._file, self._errors = file, errors
        self._headers = list(map(quote_text, [header] if isinstance(header, str) else header))
        # These grow in place, where a list of arrays would need twice the memory to be joined.
        self._values, self._marks = bytearray(), bytearray()
        self._rows = pl.Series(dtype=pl.UInt32)
        # Whether each column has a percentage, and whether it has a plain number other than 0.
        self._has_percent, self._has_plain = np.zeros((2, len(self._headers)), bool)
        self.marks_seen: set[int] = set()

    def add_block(self, cells: pl.Series, rows: pl.Series, *, allow_empty: bool = False) -> None:
        """Add the `cells` of `rows`, column after column. `allow_empty` also allows markers such as NA."""
        shape = len(self._headers), len(rows)
        is_percent = np.zeros(len(cells), bool)
        if not (parsed := _parse_uniform_cells(cells)):
            is_percent = cells.str.ends_with("%").fill_null(False).to_numpy()
            parsed = _parse_cells(cells.str.replace(r"\s?%$", "") if is_percent.any() else cells)
        values, marks = parsed
        magnitudes = np.abs(values)
        invalid = np.flatnonzero(~(magnitudes <= MAX_MAGNITUDE))
        values[invalid], marks[invalid] = np.nan, _NO_MARK
        if allow_empty and len(invalid):
            invalid = invalid[~cells[invalid].str.contains(NOT_AVAILABLE).fill_null(True).to_numpy()]

        def describe_error(index: int) -> tuple[int, str]:
            cell, header, row = cells[index], self._headers[index // len(rows)], rows[index % len(rows)]
            if cell is None:
                return row, f"{header} is empty"
            cause = f"beyond {MAX_MAGNITUDE:g}" if is_number(cell) else "not a finite number"
            return row, f"{header} is {quote_text(cell)}, which is {cause}"

        self._errors.add_errors(self._file, invalid, describe_error)
        self._has_percent |= is_percent.reshape(shape).any(axis=1)
        self._has_plain |= ((magnitudes > 0) & ~is_percent).reshape(shape).any(axis=1)
        self._values += values.reshape(shape).T.ravel().data
        self._marks += marks.reshape(shape).T.ravel().data
        self._rows.append(rows)
        self.marks_seen.update(mark for mark in (_POINT, _COMMA, -_COMMA) if (marks == mark).any())

    def pop_values(self, file_mark: int | None) -> Float64Array:
        """Return and release the values added so far. The decimal mark is remembered for later blocks."""
        values = self._resolve_marks(file_mark)
        self._values, self._marks, self._rows = bytearray(), bytearray(), self._rows.clear()
        for index in np.flatnonzero(self._has_percent).tolist():
            values[index :: len(self._headers)] /= 100
            if self._has_plain[index]:
                cause = f"{self._headers[index]} mixes percentages and plain numbers; write % in all or none"
                self._errors.add_error(self._file, None, cause)
        return values

    def _resolve_marks(self, file_mark: int | None) -> Float64Array:
        values, marks = np.frombuffer(self._values), np.frombuffer(self._marks, np.int8)
        report_cells = partial(self._report_cells, values, marks)
        column_marks = self.marks_seen & _MARKS.keys()
        if len(column_marks) > 1:
            rare = min(_MARKS, key=lambda mark: np.count_nonzero(marks == mark))
            report_cells(
                marks == rare, f"is written for a decimal {_MARK_NAMES[rare]}, unlike the rest of its column"
            )
            return values
        decimal_mark = next(iter(column_marks), file_mark)
        if decimal_mark is None:
            report_cells(marks < 0, "could be {decimal} or {thousands}; write {decimal}0 or {thousands}")
            return values
        grouped = marks == -(_COMMA if decimal_mark == _POINT else _POINT)
        if _has_mistyped_marks(values, grouped):
            report_cells(
                grouped, "would be {thousands}, far above the rest; write that, or correct the decimal mark"
            )
        values[grouped] = np.rint(values[grouped] * 1000)
        return values

    def _report_cells(
        self, values: Float64Array, marks: NDArray[np.int8], mask: NDArray[np.bool_], cause: str
    ) -> None:
        def describe_error(index: int) -> tuple[int, str]:
            decimal = f"{values[index]:.3f}".replace(".", _MARKS[abs(marks[index])])
            row, column = divmod(index, len(self._headers))
            subject = self._headers[column] + (f" is {decimal}, which" if marks[index] < 0 else "")
            thousands = round(values[index] * 1000) if marks[index] < 0 else None
            return self._rows[row], f"{subject} {cause.format(decimal=decimal, thousands=thousands)}"

        self._errors.add_errors(self._file, np.flatnonzero(mask), describe_error)


def finish_columns(columns: Sequence[NumberColumn], *, comma_separated: bool) -> list[Float64Array]:
    """Return the values of all numeric `columns` of one file, with NaN for empty or invalid cells."""
    marks = {mark for column in columns for mark in column.marks_seen}
    unambiguous_marks = {mark for mark in marks if mark > 0}
    if not unambiguous_marks and comma_separated and -_COMMA not in marks:
        # Programs that separate cells with commas write decimal points.
        unambiguous_marks = {_POINT}
    file_mark = unambiguous_marks.pop() if len(unambiguous_marks) == 1 else None
    return [column.pop_values(file_mark) for column in columns]


def has_totals_row(table: Float64Array) -> bool:
    """Return whether each number in the last row is the sum of at least three numbers above it."""
    columns = [column for column in table.reshape(len(table), -1).T if not np.isnan(column[-1])]
    return bool(columns) and all(
        np.isclose(np.nansum(column[:-1]), column[-1], 1e-6, 0) and (np.abs(column[:-1]) > 0).sum() > 2
        for column in columns
    )


def _has_mistyped_marks(values: Float64Array, grouped: NDArray[np.bool_]) -> bool:
    """Return whether `grouped` values are rare outliers, such as `3,125` among numbers like `2.75`."""
    return bool(0 < grouped.sum() <= len(values) / 10 and not (np.abs(values[~grouped]) >= 100).any())


def _parse_uniform_cells(cells: pl.Series) -> tuple[Float64Array, NDArray[np.int8]] | None:
    """Fast path of `_parse_cells`. Return None unless all cells use the notation of a few probed ones."""
    stride = len(cells) // _PROBE_CELL_COUNT + 1
    for index, cell in enumerate(cell or "" for cell in cells.gather_every(stride).to_list()):
        if (fraction := _PLAIN_FRACTION.fullmatch(cell)) and not re.match(AMBIGUOUS_NUMBER, cell):
            mark, evidence_index = (_POINT if fraction[1] == "." else _COMMA), index * stride
            break
    else:
        mark, evidence_index = _NO_MARK, 0
    if mark == _COMMA and cells.str.contains(".", literal=True).any():
        return None
    plain = cells.str.replace(",", ".", literal=True) if mark == _COMMA else cells
    numbers = plain.cast(pl.Int64 if mark == _NO_MARK else pl.Float64, strict=False)
    if numbers.null_count() > cells.null_count():
        return None
    values = numbers.cast(pl.Float64).to_numpy(writable=True)
    has_mark = values != np.rint(values)
    has_mark[evidence_index] = True
    return values, has_mark * np.int8(mark)


def _parse_cells(cells: pl.Series) -> tuple[Float64Array, NDArray[np.int8]]:
    """Return each cell's value, reading an ambiguous mark as the decimal mark, and its mark code."""
    cell = pl.col("cell")
    frame = cells.alias("cell").to_frame()
    values = cells.cast(pl.Float64, strict=False)
    has_point, has_comma = (cell.str.contains(mark, literal=True) for mark in ".,")
    if values.null_count() == cells.null_count():
        mark = pl.when(has_point).then(_POINT).otherwise(_NO_MARK)
    else:
        if cells.str.contains(r"[^\x00-\x7f]").any():
            frame = frame.select(cell.str.replace_many(HOMOGLYPHS))
        frame = frame.with_columns(
            point=cell.str.contains(WITH_POINT) & ~(has_comma & cell.str.contains(AMBIGUOUS_NUMBER))
        )
        by_point = pl.col("point")
        plain = (
            pl.when(by_point)
            .then(cell.str.replace_many([",", *THOUSANDS_SPACES], [""]))
            .when(cell.str.contains(WITH_COMMA))
            .then(cell.str.replace_many({",": "."} | dict.fromkeys([".", *THOUSANDS_SPACES], "")))
        )
        values = frame.select(plain.cast(pl.Float64, strict=False)).to_series()
        mark = pl.when(~has_point & ~has_comma).then(_NO_MARK).when(by_point).then(_POINT).otherwise(_COMMA)
    signed = pl.when(cell.str.contains(AMBIGUOUS_NUMBER)).then(-mark).otherwise(mark)
    marks = frame.select(signed.cast(pl.Int8)).to_series()
    return values.to_numpy(writable=True), marks.to_numpy(writable=True)
