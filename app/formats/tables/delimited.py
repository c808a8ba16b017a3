"""Parses delimited text with Polars."""

import re
from collections.abc import Iterable, Iterator

import polars as pl

from app.core.errors import InvalidInput
from app.formats.tables.row_errors import RowErrors

DELIMITERS = ",;\t|"
# The column of each block that holds row numbers, counted as in a spreadsheet. Column keys are lowercase.
ROW = "ROW"

# Short rows are padded with null cells, whose memory the file size does not bound.
_MAX_PADDED_CELLS = 5_000_000
_QUOTED_CELL = r'"(?:[^"]|"")*"'
# Precedes a cell with a misplaced closing quote. Callers reject input that contains NUL.
_MALFORMED_MARKER = "\0"


def split_rows(text: str, delimiter: str, name: str) -> list[list[str]]:
    """Return the unstripped cells of each row of a short `text`. Malformed quotes are kept as text."""
    text = _normalize_quotes(text, delimiter).replace(_MALFORMED_MARKER, "")
    widths = (_mask_quoted_cells(text).str.count_matches(delimiter, literal=True) + 1).to_list()
    rows = _parse_csv(text, delimiter, max(widths), name).fill_null("").rows()
    return [list(row[:width]) for row, width in zip(rows, widths, strict=False)]


def read_csv_blocks(
    chunks: Iterable[str], delimiter: str, width: int, first_row: int, name: str, errors: RowErrors
) -> Iterator[pl.DataFrame]:
    """Yield `width` columns of stripped text, null where empty, and `ROW` for each chunk of whole rows."""
    for chunk in chunks:
        text, marker, _ = _normalize_quotes(chunk, delimiter).partition(_MALFORMED_MARKER)
        if marker:
            row = first_row + len(_mask_quoted_cells(text)) - 1
            raise InvalidInput(f"{name}, row {row}: a quotation mark is not closed, or text follows it.")
        body = text.rstrip("\n")
        try:
            block = _parse_csv(body, delimiter, width, name)
        except pl.exceptions.PolarsError:
            rows = _mask_quoted_cells(body).str.strip_chars_end(f"{delimiter} \t")
            for row, count in enumerate(rows.str.count_matches(delimiter, literal=True) + 1, first_row):
                if count > width:
                    cause = f"{count} cells under {width} headers; quote any cell that contains the delimiter"
                    errors.add_error(name, row, cause)
            block = _parse_csv(body, delimiter, width, name, truncate=True)
        if not body.isascii() or any(char in body for char in {*' \t\v\f"'} - {delimiter}):
            block = block.select(pl.all().str.strip_chars()).select(pl.all().replace("", None))
        yield block.with_row_index(ROW, first_row)
        first_row += block.height + len(text) - len(body) - 1


def _parse_csv(text: str, delimiter: str, width: int, name: str, *, truncate: bool = False) -> pl.DataFrame:
    if text.count("\n") * width > len(text) + _MAX_PADDED_CELLS:
        raise InvalidInput(f"{name} has {width:,} columns, but most of its rows have far fewer cells.")
    content = f"{delimiter.join(map(str, range(width)))}\n{text}\n".encode()
    return pl.read_csv(content, separator=delimiter, infer_schema=False, truncate_ragged_lines=truncate)


def _normalize_quotes(text: str, delimiter: str) -> str:
    """Return `text` as RFC 4180. Polars misparses a space before a quote, and an inch mark in a cell."""
    boundary = f"\\n{delimiter}"
    cell = f'(?:[^"{boundary}]*|{_QUOTED_CELL})'
    if '"' not in text or pl.Series([text]).str.contains(rf"\A(?:{cell}[{boundary}])*{cell}\z").item():
        return text

    def quote_cell(match: re.Match[str]) -> str:
        quoted, bare = match.groups()
        return quoted or _MALFORMED_MARKER * bare.startswith('"') + '"' + bare.replace('"', '""') + '"'

    pattern = f'(?<![^{boundary}]) *+(?:({_QUOTED_CELL}(?![^{boundary}]))|([^"{boundary}]*+"[^{boundary}]*))'
    return re.sub(pattern, quote_cell, text)


def _mask_quoted_cells(text: str) -> pl.Series:
    """Return the rows of RFC 4180 `text`, with one quote in place of each quoted cell that is not blank."""
    return pl.Series([text]).str.replace_all(r'"\s*"|"[^"]*(")', "$1").str.split("\n").explode()
