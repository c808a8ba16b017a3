"""Splits pasted text, a CSV file or a workbook into a header and rows of cells."""

import codecs
import csv
import io
import re
import threading
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import pairwise

from app.core.errors import InvalidInput, LimitExceeded, UnsupportedFormat
from app.forecast.series.model import MAX_SERIES_CHARS, SOURCE_NAME, Cell, build_row_error
from app.forecast.series.timeline import YEARS, are_numeric_dates
from app.formats.tables.archives import ZIP_MAGIC
from app.formats.tables.delimited import DELIMITERS, split_rows
from app.formats.tables.numerals import MISSING, is_number
from app.formats.tables.row_errors import quote_text
from app.formats.tables.workbook import read_sheets

LAYOUT_HINT = "give one column, one row, or times and values"

_DETECTION_CHARS = 4096
# CleverCSV sets a process-wide field limit during detection.
_DETECTION_LOCK = threading.Lock()
# Stands for a percent sign in cells, so that layout detection recognizes a percentage as a number.
PERCENT_SUFFIX = "e-0002"

_PERCENT_SIGN = re.compile(r"(?<=\d)[ \u00a0\u202f]?%")
# The separator of a typed or printed list, such as 1.5, 2.5, 3.5
_LIST_COMMA = ", "
# Empty lines, Markdown fences and rules, and the footer that pandas prints under a series.
_IGNORED_LINE = re.compile(r"[\s,;|]*|```\w*|[|: -]*---[|: -]*|(?:(?:Freq|Name): .*)?dtype: \w+")
_CURRENCY = r"(?:[$\u00a2-\u00a5\u20a0-\u20bf]|(?:US|[ACR])\$|USD|EUR|GBP|CHF|JPY)"
_CURRENCY_SIGN = re.compile(
    rf"(?<![^\W\d]){_CURRENCY}[ \u00a0]?(?=[-+\u2212]?[.,]?\d)"
    rf"|(?<=\d)[ \u00a0\u202f]?{_CURRENCY}(?!\w)"
)
# The spaces within Q1 2020, 31 Jan 2020 and 2020-01-31 10:00 separate no cells.
_SPACE_WITHIN_TIME = re.compile(
    r"(?<=Q[1-4])(?<![-\d]Q\d) (?=\d{4}\b)|(?<=\d{4}) (?=Q[1-4]\b)"
    r"|(?<=[-/.]\d\d) (?=\d\d?:)|(?<=[/.]\d{4}) (?=\d\d?:)"
    r"|(?<=\d) (?=[A-Za-z]{2,9}\b)|(?<=[A-Za-z]{3}) (?=\d{4}[ ,]+[-\d])"
)


@dataclass(frozen=True)
class CellTable:
    """`header` is the line above the data, split like it. The `rows` have equal lengths."""

    header: list[Cell]
    rows: list[list[Cell]]
    is_comma_separated: bool


def read_file_text(content: bytes) -> tuple[str, bool]:
    """Return a file's text, or a workbook's first sheet as text, and whether it is a workbook."""
    if content.startswith(ZIP_MAGIC):
        return _read_workbook_text(content), True
    if content.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE)):
        return content.decode("utf-16", "replace"), False
    if b"\0" in content:
        raise UnsupportedFormat("neither CSV text nor an .xlsx workbook; save it as either.")
    try:
        return content.decode(), False
    except UnicodeDecodeError:
        return content.decode("cp1252", "replace"), False  # Excel's plain CSV in Western locales


def _read_workbook_text(content: bytes) -> str:
    for sheet in read_sheets(io.BytesIO(content), "the file").values():
        if sheet.layout.uncalculated_cells:
            row = sheet.layout.uncalculated_cells[0][0]
            raise build_row_error(
                row, "a formula has no calculated value; open the workbook and save it again"
            )
        text = io.StringIO()
        writer = csv.writer(text, delimiter="\t")
        for cells in sheet.rows:
            hidden = sheet.layout.hidden_columns
            visible = [
                cell for number, cell in enumerate(cells, 1) if not any(number in span for span in hidden)
            ]
            writer.writerow([*(" ".join(cell.split()) for cell in visible), ""])
        if any(map(str.isdigit, text.getvalue())):
            return text.getvalue()
    return ""


def split_table(text: str, decimal_mark: str | None) -> CellTable:
    """Split `text`, without its title lines and without the currency signs of its numbers."""
    if len(text) > MAX_SERIES_CHARS:
        raise LimitExceeded(f"The series is longer than {MAX_SERIES_CHARS:,} characters.")
    if "\0" in text:
        raise InvalidInput(f"The series contains NUL characters, so it is not plain text; {LAYOUT_HINT}.")
    text = _PERCENT_SIGN.sub(PERCENT_SUFFIX, _CURRENCY_SIGN.sub("", text.encode(errors="replace").decode()))
    header, lines = _split_header(text)
    separator = _detect_separator(lines, header.text, decimal_mark)
    rows = _split_lines(lines, separator)
    width = max(map(len, rows))
    if width * len(rows) > MAX_SERIES_CHARS:
        raise InvalidInput(f"The series' rows differ in length; {LAYOUT_HINT}.")
    headers = split_rows(header.text, (separator or "\t")[0], SOURCE_NAME)[0] if header.text else []
    if separator == " " and len(headers) == width - 1:  # pandas prints no header above an index.
        headers.insert(0, "")
    return CellTable(
        [Cell(header.row, name.strip().replace(PERCENT_SUFFIX, "%")) for name in headers],
        [row + [Cell(row[0].row, "")] * (width - len(row)) for row in rows],
        separator in (",", _LIST_COMMA),
    )


def is_value(text: str) -> bool:
    """Return whether `text` is meant as a value, even if it is mistyped or marks a missing one."""
    return bool(re.search(r"\d", text) or re.match(MISSING, text))


def _split_header(text: str) -> tuple[Cell, list[Cell]]:
    """Return the line above the data, which may be empty, and the data lines."""
    lines = [Cell(row, line.strip("\ufeff []")) for row, line in enumerate(text.splitlines(), 1)]
    lines = [line for line in lines if not _IGNORED_LINE.fullmatch(line.text)]
    is_labeled = not any(_starts_with_number(line.text) for line in lines)
    is_data, may_be_data = (
        (_is_labeled_value, _may_be_labeled_value) if is_labeled else (_starts_with_number, _may_be_value)
    )
    first = next((index for index, line in enumerate(lines) if is_data(line.text)), None)
    if first is None:
        raise InvalidInput(f"No line of the series has a number in a cell of its own; {LAYOUT_HINT}.")
    # A mistyped first value must not be taken for a header.
    while first and may_be_data(lines[first - 1].text) and lines[first - 1].row + 1 == lines[first].row:
        first -= 1
    return lines[first - 1] if first else Cell(0, ""), lines[first:]


def _split_at_any_delimiter(line: str) -> list[str]:
    return [cell.strip('" ') for cell in re.split(f"[{DELIMITERS}]", line.strip(f"{DELIMITERS} "))]


def _starts_with_number(line: str) -> bool:
    """A title may contain numbers too, but not as cells of their own, and not before a single word."""
    cells = _split_at_any_delimiter(line)
    words = _SPACE_WITHIN_TIME.sub("_", cells[0]).split() if len(cells) > 1 else cells[0].split()
    has_leading_number = re.match(r"[-+\u2212(.]*\d", cells[0]) and (
        len(words) < 3 or any(map(is_number, words[1:])) or words[2].upper() in ("AM", "PM")
    )
    return bool(has_leading_number) or sum(map(is_number, cells)) > 2


def _is_labeled_value(line: str) -> bool:
    cells = _split_at_any_delimiter(line)
    is_space_separated = len(cells) == 1 and re.fullmatch(
        r"[^\W\d]+\.?(?:[- ]\d+)? +(?!(?:19|20)\d\d$)[-.\d][-.e\d]*", line
    )
    return bool(is_space_separated) or (any(map(is_number, cells[1:])) and not re.search(r"\D:", line))


def _may_be_labeled_value(line: str) -> bool:
    _, *cells = _split_at_any_delimiter(line)
    if cells:
        return any(is_value(cell) and not _is_mostly_letters(cell) for cell in cells)
    return line.endswith(tuple(DELIMITERS))


def _is_mostly_letters(text: str) -> bool:
    return sum(map(str.isalpha, text)) > max(sum(map(str.isdigit, text)), 4)


def _may_be_value(line: str) -> bool:
    cells = _split_at_any_delimiter(line)
    return bool(
        sum(map(str.isdigit, line)) > sum(map(str.isalpha, line))
        or (len(cells) > 1 and _is_labeled_value(line) and is_number(cells[-1]))
        or re.search(r"\d[.,]\d+$|^[a-z~<>.]+ ?\d{2,}$", line)
        or re.match(MISSING, cells[0])
    )


def _detect_separator(lines: Sequence[Cell], header: str, decimal_mark: str | None) -> str | None:
    """Return the separator of the cells, or None for a single column."""
    texts = [line.text for line in lines]
    separator = _find_likeliest_separator("\n".join(texts))
    if separator is None or len(lines) == 1 or not all(map(is_number, texts)):
        return separator
    # Every line is one number, yet 1960,5 may also be a year and its value.
    pairs = [text.split(separator) for text in texts]
    if separator == decimal_mark or not all(len(pair) == 2 and pair[0].isdecimal() for pair in pairs):
        return None
    times = [float(pair[0]) for pair in pairs]
    steps = {later - earlier for earlier, later in pairwise(times)}
    is_monotonic = min(steps) > 0 or max(steps) < 0
    is_even, is_yearly = (
        is_monotonic and len(steps) == 1,
        is_monotonic and all(time in YEARS for time in times),
    )
    has_two_headers = separator == "," and re.fullmatch(r"[^,]+,[^,\s][^,]*", header)
    is_dated = is_monotonic and are_numeric_dates([Cell(0, pair[0]) for pair in pairs])
    if (is_yearly and (is_even or decimal_mark)) or has_two_headers or is_dated:
        return separator
    if decimal_mark and separator == ",":
        return None if all(len(pair[1]) == 3 for pair in pairs) else separator
    if is_yearly or is_even:
        raise InvalidInput(
            f"{quote_text(texts[0])} could be one number, or a time and a value. Set decimal_mark, or put a "
            "semicolon between times and values.",
            code="ambiguous_decimal_mark",
        )
    return None


def _find_likeliest_separator(text: str) -> str | None:
    """Commas and spaces also occur within numbers, so they count only where no other delimiter does."""
    if marks := [mark for mark in DELIMITERS if mark in text and mark != ","]:
        return _choose_delimiter(text, marks)
    if '"' not in text and _LIST_COMMA in text:
        return _LIST_COMMA
    if (
        '"' not in text
        and " " in text
        and re.search(
            r"(?m)[\d.Z] +[-+\u2212.\d]|^[^\W\d]+ +[-.\d][-.e\d]*$", _SPACE_WITHIN_TIME.sub("_", text)
        )
    ):
        return " "
    return "," if "," in text else None


def _choose_delimiter(text: str, candidates: Sequence[str]) -> str:
    if len(candidates) == 1:
        return candidates[0]
    from clevercsv import Detector  # Slow to import, and most inputs have one candidate.

    with _DETECTION_LOCK:
        dialect = Detector().detect(text[:_DETECTION_CHARS], delimiters=list(candidates))
    return str(dialect.delimiter) if dialect and dialect.delimiter else candidates[0]


def _split_lines(lines: Sequence[Cell], separator: str | None) -> list[list[Cell]]:
    if separator == _LIST_COMMA:
        rows = list(map(_split_list, lines))
    elif separator == " ":
        texts = (_SPACE_WITHIN_TIME.sub("\0", line.text) for line in lines)
        rows = [[cell.replace("\0", " ") for cell in re.split(" +", text)] for text in texts]
    else:
        rows = split_rows("\n".join(line.text for line in lines), separator or "\t", SOURCE_NAME)
        for line, cells in zip(lines, rows, strict=False):
            if any(cell.startswith('"') or "\n" in cell for cell in cells):
                raise build_row_error(line.row, "a quotation mark is not closed, or text follows it")
    return [[Cell(line.row, cell.strip()) for cell in cells] for line, cells in zip(lines, rows, strict=True)]


def _split_list(line: Cell) -> list[str]:
    cells = line.text.removesuffix(",").split(_LIST_COMMA)
    if re.search(r"\d,(?!\d{3}\b)\d", line.text) and not all("," in cell for cell in cells):
        raise build_row_error(line.row, "a comma could separate values or mark decimals; use semicolons")
    return cells
