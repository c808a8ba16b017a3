"""A streaming tokenizer for text meshes. Memory use is bounded by the block size."""

import codecs
import re
from collections.abc import Iterator
from typing import BinaryIO

import numpy as np
import polars as pl
from numpy.typing import NDArray

from app.formats.meshes.triangles import Indices, Integers, build_corruption_error

_BLOCK_BYTES = 2**21
_SPACE, _LINE_END = b" \n"
# OBJ continues a line after a backslash, but a Windows path in a name or comment may end in one too.
_LINE_CONTINUATION = re.compile(rb"\\[ \t]*(?:\r\n?|\n)(?=[ \t]*[-+.\d])")


def _normalize_byte(byte: int) -> int:
    if byte in b"\r\n":
        return _LINE_END
    if byte <= _SPACE or byte == ord("\\"):
        return _SPACE
    if byte == ord(","):  # Some exporters write decimal commas; these formats use no other commas.
        return ord(".")
    return ord(chr(byte).lower()) if byte < 128 else ord("?")


_NORMALIZATION_TABLE = bytes(map(_normalize_byte, range(256)))


def iter_normalized_blocks(file: BinaryIO) -> Iterator[bytes]:
    """Yield blocks of complete lines in lower-case ASCII, with only spaces and line feeds as whitespace.

    The last block holds the last non-blank line and any trailing whitespace, plus a line feed.
    """
    remainder = file.read(len(codecs.BOM_UTF8)).removeprefix(codecs.BOM_UTF8)
    while block := file.read(_BLOCK_BYTES):
        text = remainder + block
        if b"\\" in text:
            text = _LINE_CONTINUATION.sub(b" ", text)
        # The last non-blank line may continue in the next block.
        content_length = len(text.rstrip())
        end = max(text.rfind(b"\n", 0, content_length), text.rfind(b"\r", 0, content_length)) + 1
        remainder = text[end:]
        if len(remainder) > _BLOCK_BYTES:
            raise build_corruption_error(f"it has a line longer than {_BLOCK_BYTES:,} bytes")
        yield text[:end].translate(_NORMALIZATION_TABLE)
    yield remainder.translate(_NORMALIZATION_TABLE) + b"\n"


def parse_lines(text: bytes, dtype: type[pl.String | pl.Float64], *, delimiter: str = ",") -> pl.Series:
    """Parse each line up to `delimiter` as `dtype`. Empty and unparsable values are null."""
    return pl.read_csv(
        b"line\n" + text,
        separator=delimiter,
        quote_char=None,
        schema={"line": dtype},
        ignore_errors=dtype is not pl.String,
        truncate_ragged_lines=True,
    ).to_series()


class TokenBlock:
    """The tokens of a normalized block. Each non-blank line has `counts` tokens from index `line_starts`."""

    def __init__(self, text: bytes, *, delimiter: str = ",") -> None:
        self._text = text
        self._bytes = np.frombuffer(text, np.uint8)
        self._ends = np.flatnonzero(self._bytes <= _SPACE)
        line_ends = np.flatnonzero(self._bytes.take(self._ends) == _LINE_END) + 1
        token_lines = self._bytes - (self._bytes == _SPACE) * np.uint8(_SPACE - _LINE_END)
        self._parsed = parse_lines(token_lines.tobytes(), pl.Float64, delimiter=delimiter)
        is_token = self._bytes.take(self._ends - 1) > _SPACE
        if not is_token.all():
            line_ends = np.cumsum(is_token, dtype=np.intp).take(line_ends - 1)
            self._ends, self._parsed = self._ends[is_token], self._parsed.filter(is_token)
        self._numbers = self._parsed.fill_null(np.nan).to_numpy()
        counts = np.diff(line_ends, prepend=0)
        self.line_starts, self.counts = (line_ends - counts)[counts > 0], counts[counts > 0]

    def get_line_keywords(self) -> NDArray[np.uint8]:
        """Return each line's first token if it is a single character, and otherwise 0."""
        ends = self._ends.take(self.line_starts)
        return self._bytes.take(ends - 1) * (self._bytes.take(ends - 2) <= _SPACE)

    def has_numeric_lines(self, first_line: int = 0) -> bool:
        """Return whether any line from `first_line` on starts with a number."""
        return not np.isnan(self._numbers.take(self.line_starts[first_line:])).all()

    def parse_numbers(self, positions: Integers) -> NDArray[np.float64]:
        numbers: NDArray[np.float64] = self._numbers.take(positions)
        if np.isnan(numbers).any():
            self._reject_tokens(positions[self._parsed.is_null().to_numpy()[positions]], "a number")
        return numbers

    def parse_indices(self, positions: Integers) -> Indices:
        numbers: NDArray[np.float64] = self._numbers.take(positions)
        with np.errstate(invalid="ignore"):
            indices: NDArray[np.int32] = numbers.astype(np.int32)
        self._reject_tokens(positions[indices != numbers], "an integer")
        return indices

    def parse_vertices(self, lines: NDArray[np.bool_] | slice = slice(None)) -> NDArray[np.float64]:
        """Parse lines of a keyword and x, y, z into (3, n). Further values, such as colours, are ignored."""
        if (self.counts[lines] < 4).any():
            raise build_corruption_error(
                "a vertex has fewer than three coordinates; the file may be truncated"
            )
        return self.parse_numbers(self.line_starts[lines] + np.arange(1, 4)[:, None])

    def _reject_tokens(self, positions: Integers, expected: str) -> None:
        if len(positions):
            token = self._text[: self._ends[positions.min()]].rsplit(maxsplit=1)[-1].decode()
            if "nan" in token or "#" in token:  # Windows prints "-nan(ind)" and "1.#INF".
                raise build_corruption_error(f"it has the non-finite value {token[:20]!r}")
            if re.match(r"\d{1,3}(\.\d{3})+(/|$)", token):
                raise build_corruption_error(
                    f"the index {token[:20].replace('.', ',')!r} has a thousands separator"
                )
            raise build_corruption_error(f"expected {expected}, but found {token[:20]!r}")
