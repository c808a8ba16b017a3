"""A reader for the body of an ASCII PLY file, which has one element row per line."""

from collections.abc import Iterator
from typing import BinaryIO

import numpy as np

from app.formats.meshes.ply_header import (
    CORNERS_KEY,
    COUNTS_KEY,
    PlyColumns,
    PlyElement,
    build_extra_rows_error,
)
from app.formats.meshes.text import TokenBlock, iter_normalized_blocks
from app.formats.meshes.triangles import build_corruption_error, expand_ranges


def read_text_body(file: BinaryIO, elements: list[PlyElement]) -> Iterator[PlyColumns]:
    blocks = iter_normalized_blocks(file)
    tokens, line = TokenBlock(b""), 0
    for element in elements:
        rows_read = 0
        while rows_read < element.rows:
            if line == len(tokens.counts):
                if (block := next(blocks, None)) is None:
                    raise element.build_missing_rows_error(rows_read)
                tokens, line = TokenBlock(block), 0
                continue
            rows = min(element.rows - rows_read, len(tokens.counts) - line)
            if element.used_names:
                yield _parse_rows(tokens, slice(line, line + rows), element)
            line, rows_read = line + rows, rows_read + rows
    if tokens.has_numeric_lines(line) or any(TokenBlock(block).has_numeric_lines() for block in blocks):
        raise build_extra_rows_error()


def _parse_rows(tokens: TokenBlock, lines: slice, element: PlyElement) -> PlyColumns:
    positions = tokens.line_starts[lines].copy()
    ends = positions + tokens.counts[lines]
    columns: PlyColumns = {}
    for prop in element.properties:
        lengths = np.zeros_like(positions)
        if prop.length_dtype is not None and (positions < ends).all():
            lengths += tokens.parse_indices(positions)
        if (lengths < 0).any() or (positions + lengths >= ends).any():
            raise build_corruption_error(f"a {element.name} has too few values; the file may be truncated")
        if prop.name == CORNERS_KEY and prop.name in element.used_names:
            return {
                CORNERS_KEY: tokens.parse_indices(expand_ranges(positions + 1, lengths)),
                COUNTS_KEY: lengths,
            }
        if prop.name in element.used_names:
            columns[prop.name] = tokens.parse_numbers(positions)
        if len(columns) == len(element.used_names):
            break
        positions += 1 + lengths
    return columns
