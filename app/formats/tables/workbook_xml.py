"""Worksheet properties that Calamine does not expose: hidden columns and formulas without a value."""

import io
import posixpath
import re
from collections.abc import Iterator
from dataclasses import dataclass, field
from xml.etree import ElementTree
from zipfile import ZipFile

_TRUE = ("1", "true")
_FORMULA_TAG = re.compile(rb"<(?:\w+:)?f[\s/>]")


@dataclass(frozen=True)
class SheetLayout:
    # These two number the rows and columns from 1.
    hidden_columns: list[range] = field(default_factory=list)
    uncalculated_cells: list[tuple[int, int]] = field(default_factory=list)
    # These two use (row, column) indices from 0. A range includes both of its corners.
    merged_ranges: list[tuple[tuple[int, int], tuple[int, int]]] = field(default_factory=list)
    error_cells: dict[tuple[int, int], str] = field(default_factory=dict)


def parse_column_number(letters: str) -> int:
    """Return 1 for `A` and 27 for `AA`."""
    return sum(26**power * (ord(letter) - ord("@")) for power, letter in enumerate(reversed(letters)))


def inspect_sheet(content: bytes, title: str) -> tuple[list[range], list[tuple[int, int]]]:
    """Return the ranges of hidden columns and the (row, column) of each uncalculated formula, from 1."""
    with ZipFile(io.BytesIO(content)) as archive:
        workbook = ElementTree.fromstring(archive.read("xl/workbook.xml"))
        relationships = ElementTree.fromstring(archive.read("xl/_rels/workbook.xml.rels"))
        sheet = {each.get("name"): each for each in workbook.iterfind("{*}sheets/{*}sheet")}[title]
        paths = {each.get("Id"): each.attrib["Target"] for each in relationships}
        [path] = (paths[value] for key, value in sheet.items() if key.endswith("}id"))
        members = {name.replace("\\", "/").lower(): name for name in archive.namelist()}
        xml = archive.read(members[posixpath.normpath(posixpath.join("/xl", path))[1:].lower()])
    formulas = list(_read_formula_values(xml)) if _FORMULA_TAG.search(xml) else []
    # Libraries that cannot calculate store no value or 0, and request a calculation on load.
    is_stale = any(each.get("fullCalcOnLoad") in _TRUE for each in workbook.iterfind("{*}calcPr"))
    placeholders = (None, "0", "0.0") if is_stale else (None,)
    calculated_columns = {column for _, column, value in formulas if value not in placeholders}
    uncalculated = [
        (row, column) for row, column, value in formulas if value is None or column not in calculated_columns
    ]
    return list(_read_hidden_columns(xml)), uncalculated


def _read_hidden_columns(xml: bytes) -> Iterator[range]:
    for _, element in ElementTree.iterparse(io.BytesIO(xml), ["start"]):
        tag = element.tag.rpartition("}")[2]
        if tag == "sheetData":
            return
        if tag == "col" and (element.get("hidden") in _TRUE or float(element.get("width", 1)) == 0):
            yield range(int(element.attrib["min"]), int(element.attrib["max"]) + 1)


def _read_formula_values(xml: bytes) -> Iterator[tuple[int, int, str | None]]:
    """Yield the row, column and cached value of each formula. Omitted `r` attributes count upward."""
    row = 0
    for _, element in ElementTree.iterparse(io.BytesIO(xml)):
        if element.tag.rpartition("}")[2] != "row":
            continue
        row, column = int(element.get("r", row + 1)), 0
        for cell in element:
            column = parse_column_number(cell.get("r", "")[:10].rstrip("0123456789")) or column + 1
            if cell.find("{*}f") is not None:
                value = cell.findtext("{*}v")
                # Only a formula of type string can evaluate to empty text.
                yield row, column, value if cell.get("t") == "str" else value or None
        element.clear()
