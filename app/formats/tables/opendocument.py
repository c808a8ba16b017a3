"""Properties of .ods sheets that Calamine does not expose: size, hidden columns, merges and error cells."""

import io
from collections.abc import Iterator
from xml.etree import ElementTree

from app.formats.tables.workbook_xml import SheetLayout


def inspect_opendocument(xml: bytes) -> tuple[dict[str, SheetLayout], int, int]:
    """Return the layout of each sheet of content.xml, and its numbers of cells and characters in memory.

    Calamine expands repeated rows, cells and spaces, so a few bytes of `xml` can stand for gigabytes.
    """
    layouts, layout = {}, SheetLayout()
    cell_count = char_count = row = column = height = width = 0
    for _, element in ElementTree.iterparse(io.BytesIO(xml)):
        attributes, tag = _get_attributes(element), element.tag.rpartition("}")[2]
        if tag == "table-column":
            start, column = column, column + _parse_count(attributes, "number-columns-repeated")
            if attributes.get("visibility") == "collapse":
                layout.hidden_columns.append(range(start + 1, column + 1))
        elif tag == "table-row":
            start, row = row, row + _parse_count(attributes, "number-rows-repeated")
            for columns, cell in _find_nonempty_cells(element):
                height, width = row, max(width, columns.stop)
                char_count += (row - start) * len(columns) * _count_characters(cell)
                _record_cell(layout, cell, start, columns.start)
            element.clear()
        elif tag == "table":
            layouts[attributes.get("name", "")], layout = layout, SheetLayout()
            cell_count += height * width
            row = column = height = width = 0
    return layouts, cell_count + height * width, char_count


def _get_attributes(element: ElementTree.Element) -> dict[str, str]:
    return {name.rpartition("}")[2]: value for name, value in element.items()}


def _parse_count(attributes: dict[str, str], name: str) -> int:
    return max(1, int(attributes.get(name, 1)))


def _find_nonempty_cells(row: ElementTree.Element) -> Iterator[tuple[range, ElementTree.Element]]:
    end = 0
    for cell in row:
        attributes = _get_attributes(cell)
        start, end = end, end + _parse_count(attributes, "number-columns-repeated")
        if len(cell) or any("value" in name or name == "formula" for name in attributes):
            yield range(start, end), cell


def _count_characters(cell: ElementTree.Element) -> int:
    space_count = sum(_parse_count(_get_attributes(each), "c") for each in cell.iterfind(".//{*}s"))
    return space_count + sum(map(len, [*cell.itertext(), *cell.attrib.values()]))


def _record_cell(layout: SheetLayout, cell: ElementTree.Element, row: int, column: int) -> None:
    attributes = _get_attributes(cell)
    if (span := _parse_count(attributes, "number-rows-spanned")) > 1:
        layout.merged_ranges.append(((row, column), (row + span - 1, column)))
    if "formula" in attributes:
        # LibreOffice stores 0 or empty text as the value of a formula that fails.
        if (text := "".join(cell.itertext()).strip()).startswith(("#", "Err:")):
            layout.error_cells[row, column] = text
        elif not text and not any(name.endswith("value") for name in attributes):
            layout.uncalculated_cells.append((row + 1, column + 1))
