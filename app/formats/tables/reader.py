"""Reads a CSV file or a workbook as a header and blocks of text cells, without interpreting the cells."""

import gzip
import io
import tempfile
import unicodedata
import zlib
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from collections.abc import Set as AbstractSet
from contextlib import contextmanager, nullcontext
from dataclasses import dataclass
from itertools import batched, chain, islice
from typing import IO

import polars as pl

from app.core.errors import InvalidInput, LimitExceeded, UnreadableFile, UnsupportedFormat
from app.core.text import normalize_text
from app.formats.tables.archives import ZIP_MAGIC, Archive, check_unpacked_size
from app.formats.tables.delimited import DELIMITERS, ROW, read_csv_blocks, split_rows
from app.formats.tables.numerals import is_number
from app.formats.tables.row_errors import MAX_LISTED, RowErrors, quote_text
from app.formats.tables.workbook import Worksheet, read_sheets

MAX_TABLE_BYTES = 4 * 2**30
MAX_COLUMNS = 16_384
MAX_CELLS = 125_000_000

_MAX_HEADER_ROW = 50
_MAX_LISTED_COLUMNS = 20
_MAX_LINE_CHARS = 2**20
_CHUNK_CHARS = 2**22
_BLOCK_CELLS = 2**19
_GZIP_MAGIC = b"\x1f\x8b"
_OLE_MAGIC = b"\xd0\xcf\x11\xe0"
_SAVE_AS_UTF8 = 'save it as "CSV UTF-8" or as .xlsx'
# An unrecognized synonym would drop the weights, split a group across folds, or make an id a feature.
_SYNONYMS = {
    **{f"{column}{gap}id": column for column in ("group", "record") for gap in ("", " ", "_", "-", ".")},
    **{"groups": "group", "weights": "weight", "values": "value", "unit": "units"},
}


@dataclass(frozen=True)
class Table:
    name: str
    # Maps each column key (lowercase, single spaces) to its header. A column without one is `UNNAMED n`.
    headers: dict[str, str]
    delimiter: str
    raw_blocks: Iterable[pl.DataFrame]
    # The keys of the hidden workbook columns that the caller did not name.
    hidden_keys: Sequence[str] = ()

    def read_blocks(self) -> Iterator[pl.DataFrame]:
        """Yield the non-empty rows: `ROW`, and stripped text (null where empty) under each column key."""
        cell_count = record_count = 0
        for block in self.raw_blocks:
            cell_count += block.height * len(self.headers)
            if cell_count > MAX_CELLS:
                raise LimitExceeded(f"{self.name} has more than {MAX_CELLS:,} cells; split the dataset.")
            if all(column.has_nulls() for column in block if column.name != ROW):
                block = block.filter(pl.any_horizontal(pl.exclude(ROW).is_not_null()))
            if block.height:
                block.columns = [ROW, *self.headers]
                record_count += block.height
                yield block
        if not record_count:
            raise InvalidInput(f"{self.name} has a header but no records.")


@contextmanager
def open_table(
    archive: Archive,
    member: str,
    required: Sequence[str],
    errors: RowErrors,
    optional: Sequence[str] = (),
    preferred: Sequence[str] = (),
) -> Iterator[Table]:
    """Yield the table whose header is the first row with all `required` and the most `preferred` columns.

    These and the `optional` columns are used even if the workbook hides them.
    """
    name, size = member.rpartition("/")[2], archive.members[member].size
    check_unpacked_size(name, size, size, MAX_TABLE_BYTES)
    reader = _TableReader(name, required, dict.fromkeys(preferred).keys(), errors)
    with archive.open_member(member) as stream:
        magic = stream.read(4)
        stream.seek(0)
        if magic == _OLE_MAGIC:
            raise UnsupportedFormat(f"{name} is an .xls file or is password-protected; {_SAVE_AS_UTF8}.")
        if magic == ZIP_MAGIC:
            yield reader.read_workbook(read_sheets(stream, name), {*required, *optional, *preferred})
            return
        source = _decompress_gzip(stream, name) if magic.startswith(_GZIP_MAGIC) else nullcontext(stream)
        try:
            with source as binary, io.TextIOWrapper(binary, encoding="utf-8-sig") as text:
                yield reader.read_text(text)
        except UnicodeDecodeError as error:
            raise InvalidInput(f"{name} is not UTF-8 text; {_SAVE_AS_UTF8}.") from error


@contextmanager
def _decompress_gzip(stream: IO[bytes], name: str) -> Iterator[IO[bytes]]:
    """Decompress `stream` to a temporary file, so that a decompression bomb is rejected before parsing."""
    with gzip.GzipFile(fileobj=stream, mode="rb") as source, tempfile.TemporaryFile() as output:
        try:
            while output.write(source.read(_CHUNK_CHARS)):
                check_unpacked_size(name, output.tell(), stream.tell(), MAX_TABLE_BYTES)
        except (gzip.BadGzipFile, zlib.error, EOFError) as error:
            raise UnreadableFile(f"{name} is corrupt or truncated; compress it again.") from error
        output.seek(0)
        yield output


def normalize_header(header: str) -> str:
    return _SYNONYMS.get(key := normalize_text(header), key)


@dataclass(frozen=True)
class _TableReader:
    name: str
    required: Sequence[str]
    preferred: AbstractSet[str]
    errors: RowErrors

    def read_workbook(self, sheets: dict[str, Worksheet], used_keys: set[str]) -> Table:
        heads = {title: list(islice(sheet.rows, _MAX_HEADER_ROW)) for title, sheet in sheets.items()}
        scores = {title: list(map(self._score_header, head)) for title, head in heads.items()}
        best_score = max(chain([1], *scores.values()))
        if not (titles := [title for title in heads if best_score in scores[title]]):
            raise self._build_header_error(" ".join(row) for head in heads.values() for row in head)
        if len(titles) > 1:
            names = " and ".join(map(quote_text, titles[:2]))
            raise InvalidInput(f"{self.name} has tables on sheets {names}; keep one.")
        head, sheet = heads[titles[0]], sheets[titles[0]]
        header_row = scores[titles[0]].index(best_score) + 1
        headers = self._parse_header(head[:header_row])
        hidden = {
            column: key
            for column, key in enumerate(headers, 1)
            if key not in used_keys and any(column in each for each in sheet.layout.hidden_columns)
        }
        if problems := [
            f"{self.name}, row {row}: the formula in column {column} has no calculated value"
            for row, column in sheet.layout.uncalculated_cells
            if row >= header_row and column not in hidden
        ]:
            raise InvalidInput(
                f"{problems[0]}. Formulas that were never calculated: {len(problems):,}. "
                "Recalculate the workbook in a spreadsheet program and save it, or write values instead.",
                problems=problems[:MAX_LISTED],
            )
        rows = enumerate(chain(head[header_row:], sheet.rows), header_row + 1)
        schema = {ROW: pl.UInt32} | dict.fromkeys(map(str, range(len(headers))), pl.String)
        blocks = (
            pl.DataFrame(
                [[n, *(cell.strip() or None for cell in row)] for n, row in batch], schema, orient="row"
            )
            for batch in batched(rows, _BLOCK_CELLS // len(headers), strict=False)
        )
        return Table(self.name, headers, "\t", blocks, [*hidden.values()])

    def read_text(self, text: IO[str]) -> Table:
        head = [self._read_line(text) for _ in range(_MAX_HEADER_ROW)]
        candidates = self._list_header_candidates(head)
        start, delimiter, header = max(
            candidates, key=lambda c: self._score_header(c[2]), default=(0, "", [])
        )
        if not self._score_header(header):
            raise self._build_header_error(head)
        rows = [*split_rows("".join(head[:start]), delimiter, self.name)[:-1], header]
        headers = self._parse_header(rows)
        chunks = self._read_chunks("".join(head[start + 1 + "".join(header).count("\n") :]), text)
        blocks = read_csv_blocks(chunks, delimiter, len(header), len(rows) + 1, self.name, self.errors)
        return Table(self.name, headers, delimiter, blocks)

    def _list_header_candidates(self, head: Sequence[str]) -> Iterator[tuple[int, str, list[str]]]:
        """Yield the line index, delimiter and cells of each row of `head` that may be the header."""
        for start, line in enumerate(head):
            normalized = normalize_text(line)
            if not all(column in normalized for column in self.required):
                continue
            # A header that is wrapped inside quotes continues on the next lines.
            text = "".join(head[start:]) if line.count('"') % 2 else line.removesuffix("\n")
            # In a table with a single column, a comma is part of a number.
            for delimiter in [each for each in DELIMITERS if each in text] or ";":
                yield (
                    start,
                    delimiter,
                    split_rows(text, delimiter, self.name)[0] if '"' in text else text.split(delimiter),
                )

    def _score_header(self, row: Sequence[str]) -> int:
        """Return the number of expected columns in `row`, or 0 if it cannot be the header."""
        keys = set(map(normalize_header, row)) - {""}
        if self.required and (len(keys) < 2 or not keys.issuperset(self.required)):
            return 0
        return len(self.required) + len(keys & self.preferred)

    def _build_header_error(self, lines: Iterable[str]) -> InvalidInput:
        if not (candidates := list(filter(None, map(str.strip, lines)))):
            return InvalidInput(f"{self.name} is empty.")
        expected = self.required or [*islice(self.preferred, _MAX_LISTED_COLUMNS)]
        closest = max(candidates, key=lambda line: sum(column in line.casefold() for column in expected))
        columns = ", ".join(expected) + (" and the features" if len(self.required) == 1 else "")
        return InvalidInput(
            f"{self.name} needs a header row that names the columns {columns}; it has {quote_text(closest)}."
        )

    def _parse_header(self, rows: Sequence[Sequence[str]]) -> dict[str, str]:
        """Return `Table.headers` for the last of `rows`, and report any earlier row that is a record."""
        *title_rows, header = rows
        if len(header) > MAX_COLUMNS:
            raise LimitExceeded(f"{self.name} has more than {MAX_COLUMNS:,} columns.")
        keys = [normalize_header(cell) or f"UNNAMED {index}" for index, cell in enumerate(header, 1)]
        if duplicates := [key for key, count in Counter(keys).items() if count > 1]:
            cause = f"two columns are {quote_text(duplicates[0])}; rename one"
            raise InvalidInput(f"{self.name}, row {len(rows)}: {cause}.")
        names = [" ".join(unicodedata.normalize("NFC", cell).split()) for cell in header]
        for number, row in enumerate(title_rows, 1):
            cells = list(filter(None, map(str.strip, row)))
            if len(cells) >= sum(map(bool, names)) and any(map(is_number, cells)):
                cause = "this looks like a record but precedes the header; move or delete it"
                self.errors.add_error(self.name, number, cause)
        return dict(zip(keys, names, strict=True))

    def _read_chunks(self, prefix: str, text: IO[str]) -> Iterator[str]:
        """Yield `prefix` and the rest of `text` in chunks that end at a line break outside quotes."""
        while chunk := prefix + self._reject_nul(text.read(_CHUNK_CHARS)) + self._read_line(text):
            prefix, suffix, quote_count = "", io.StringIO(), chunk.count('"')
            while quote_count % 2 and suffix.tell() < _MAX_LINE_CHARS and (line := self._read_line(text)):
                quote_count += line.count('"')
                suffix.write(line)
            yield chunk + suffix.getvalue()

    def _read_line(self, text: IO[str]) -> str:
        if len(line := text.readline(_MAX_LINE_CHARS)) == _MAX_LINE_CHARS:
            raise LimitExceeded(f"{self.name} has a line of more than {_MAX_LINE_CHARS:,} characters.")
        return self._reject_nul(line)

    def _reject_nul(self, text: str) -> str:
        if "\0" in text:
            raise InvalidInput(f"{self.name} contains NUL bytes, so it is not plain text; {_SAVE_AS_UTF8}.")
        return text
