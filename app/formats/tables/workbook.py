"""Reads the sheets of an .xlsx or .ods workbook as rows of text."""

import io
import re
from collections.abc import Iterator
from dataclasses import dataclass
from functools import cache
from itertools import filterfalse
from typing import IO, Any
from xml.etree.ElementTree import ParseError
from zipfile import BadZipFile

from python_calamine import (
    CalamineError,
    CalamineSheet,
    CalamineWorkbook,
    CellError,
    SheetTypeEnum,
    SheetVisibleEnum,
)

from app.core.errors import LimitExceeded, UnreadableFile, UnsupportedFormat
from app.formats.tables.archives import Archive, open_zip_archive
from app.formats.tables.numerals import format_unambiguous_float
from app.formats.tables.opendocument import inspect_opendocument
from app.formats.tables.workbook_xml import SheetLayout, inspect_sheet, parse_column_number

MAX_WORKBOOK_BYTES = 512 * 2**20
MAX_WORKBOOK_CELLS = 20_000_000

# These match non-empty cells. An empty cell with formatting is a self-closing element.
_FILLED_CELL_COLUMN = re.compile(rb' r="([A-Z]+)\d+"[^>/]*>')
_FILLED_CELL_ROW = re.compile(rb' r="[A-Z]+(\d{1,18})\d*"[^>/]*>')
_SHARED_STRING_START = re.compile(rb"<(?:\w+:)?si\b")
_SHARED_STRING_INDEX = re.compile(rb"""["']s["'](?:[^<>]{0,99}>\s*<(?:\w+:)?v>(\d+)<)?""")
_PARSE_ERRORS = (
    UnreadableFile,
    CalamineError,
    BadZipFile,
    ParseError,
    KeyError,
    ValueError,
    OverflowError,
    OSError,
)


@dataclass(frozen=True)
class Worksheet:
    rows: Iterator[list[str]]
    layout: SheetLayout


def is_workbook(archive: Archive) -> bool:
    return "xl/workbook.xml" in archive.members or {"mimetype", "content.xml"} <= archive.members.keys()


def read_sheets(stream: IO[bytes], name: str) -> dict[str, Worksheet]:
    """Return the visible sheets by title. Their rows start at cell A1."""
    content = stream.read(MAX_WORKBOOK_BYTES + 1)
    if len(content) > MAX_WORKBOOK_BYTES:
        raise LimitExceeded(f"{name} is larger than {MAX_WORKBOOK_BYTES // 2**20} MiB; save it as CSV.")
    try:
        ods_layouts, sheets = _check_workbook(content, name), {}
        with CalamineWorkbook.from_filelike(io.BytesIO(content)) as workbook:
            for metadata in workbook.sheets_metadata:
                if metadata.visible == SheetVisibleEnum.Visible and metadata.typ == SheetTypeEnum.WorkSheet:
                    sheet = workbook.get_sheet_by_name(metadata.name, load_merged_cells=not ods_layouts)
                    layout = ods_layouts.get(sheet.name) or SheetLayout(
                        *inspect_sheet(content, sheet.name), sheet.merged_cell_ranges
                    )
                    rows = (list(map(_format_cell, row)) for row in _read_cells(sheet, layout, name))
                    sheets[sheet.name] = Worksheet(rows, layout)
    except _PARSE_ERRORS as error:
        raise UnreadableFile(f"{name} is a corrupt workbook; save it again.") from error
    return sheets


def _read_cells(sheet: CalamineSheet, layout: SheetLayout, name: str) -> list[list[Any]]:
    """Return the rows of `sheet`, with a vertically merged value repeated in each non-empty row."""
    rows: list[list[Any]] = sheet.to_python(skip_empty_area=False, preserve_errors=True)
    width, char_count = len(rows[0]) if rows else 0, 0
    for (row, column), text in layout.error_cells.items():
        if row < len(rows) and column < width:
            rows[row][column] = text
    is_empty = cache(lambda row: rows[row].count("") == width)
    merged_until = [0] * width
    # Overlapping ranges visit each cell once, so that the time is linear.
    for (top, column), (bottom, _) in sorted(layout.merged_ranges):
        if top < len(rows) and column < width:
            start, stop = max(top + 1, merged_until[column]), min(bottom + 1, len(rows))
            for row in filterfalse(is_empty, range(start, stop)):
                rows[row][column] = rows[top][column]
                char_count += len(str(rows[top][column]))
            merged_until[column] = max(start, stop)
            _check_size(name, 0, char_count)
    return rows


def _check_workbook(content: bytes, name: str) -> dict[str, SheetLayout]:
    """Reject a workbook that is too large in memory. Return the layouts of .ods sheets, or {} for .xlsx."""
    with open_zip_archive(io.BytesIO(content), max_unpacked_bytes=MAX_WORKBOOK_BYTES) as parts:
        if not is_workbook(parts):
            raise UnsupportedFormat(
                f"{name} is not CSV text, .xlsx or .ods; save it in one of these formats."
            )
        layouts: dict[str, SheetLayout] = {}
        cell_count = char_count = 0
        string_lengths = [
            len(item)
            for part in parts.members
            if part.lower().endswith("sharedstrings.xml")
            for item in _SHARED_STRING_START.split(parts.read_member(part))[1:]
        ]
        for part in parts.members:
            xml = parts.read_member(part)
            if part == "content.xml":
                layouts, cells, chars = inspect_opendocument(xml)
            elif b"sheetData" in xml:
                cells, chars = _count_spanned_cells(xml), _count_shared_characters(xml, string_lengths)
            else:
                continue
            _check_size(name, cell_count := cell_count + cells, char_count := char_count + chars)
        return layouts


def _check_size(name: str, cell_count: int, char_count: int) -> None:
    if cell_count > MAX_WORKBOOK_CELLS:
        raise LimitExceeded(
            f"{name} spans more than {MAX_WORKBOOK_CELLS:,} cells; clear stray cells, or save it as CSV."
        )
    if char_count > MAX_WORKBOOK_BYTES:
        raise LimitExceeded(
            f"The cells of {name} contain more than {MAX_WORKBOOK_BYTES // 2**20} MiB of text; "
            "remove the columns of long text."
        )


def _count_shared_characters(xml: bytes, string_lengths: list[int]) -> int:
    """Return an upper bound on the shared text of a sheet. Calamine copies it for each cell that uses it."""
    max_length = max(string_lengths, default=0)
    if (bound := max_length * (xml.count(b'"s"') + xml.count(b"'s'"))) <= MAX_WORKBOOK_BYTES // 16:
        return bound
    lengths = {str(index).encode(): length for index, length in enumerate(string_lengths)}
    return sum(lengths.get(index, max_length) for index in _SHARED_STRING_INDEX.findall(xml))


def _count_spanned_cells(xml: bytes) -> int:
    """Return the area of the sheet's bounding box. Calamine allocates all of it, up to 500 GB."""
    last_column = max(set(_FILLED_CELL_COLUMN.findall(xml)), key=lambda c: (len(c), c), default=b"")
    width = parse_column_number(last_column[:8].decode())
    return int(width * max(map(int, set(_FILLED_CELL_ROW.findall(xml))), default=0))


def _format_cell(cell: object) -> str:
    if isinstance(cell, float):
        return format_unambiguous_float(cell)
    if isinstance(cell, bool):
        return "TRUE" if cell else "FALSE"
    return cell.value if isinstance(cell, CellError) else str(cell).replace("\0", "")
