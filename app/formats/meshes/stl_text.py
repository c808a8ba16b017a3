"""An ASCII STL reader that merges all solids."""

import os
import re
from pathlib import Path

import numpy as np
import polars as pl

from app.formats.meshes.text import TokenBlock, iter_normalized_blocks, parse_lines
from app.formats.meshes.triangles import (
    FloatArray,
    Indices,
    Mesh,
    build_corruption_error,
    build_mesh_from_indices,
    build_truncation_error,
    check_counts,
    find_duplicate_columns,
)

_TAIL_BYTES = 4096


def read_ascii_stl(path: Path) -> Mesh:
    vertex_blocks, corner_blocks = [], []
    vertex_count = corner_count = facet_count = 0
    with path.open("rb") as file:
        file.seek(max(file.seek(0, os.SEEK_END) - _TAIL_BYTES, 0))
        after_last_vertex = re.split(rb"[\r\n][ \t]*vertex\s", file.read().lower())[-1]
        if not re.search(rb"end\s?solid", after_last_vertex):
            raise build_truncation_error("it does not end with 'endsolid'")
        file.seek(0)
        for text in iter_normalized_blocks(file):
            lines = parse_lines(text, pl.String).rechunk().str.strip_chars_start(" ")
            vertices, indices = _parse_distinct_vertices(lines.filter(lines.str.starts_with("vertex ")))
            vertex_blocks.append(vertices)
            corner_blocks.append(indices + vertex_count)
            vertex_count += vertices.shape[1]
            corner_count += len(indices)
            facet_count += int(lines.str.starts_with("facet").sum())
            check_counts(facet_count, corner_count)
    if corner_count != 3 * facet_count:
        raise build_corruption_error(
            f"its {facet_count:,} facets have {corner_count:,} vertices, not three each"
        )
    vertices, faces = np.concatenate(vertex_blocks, axis=1), np.concatenate(corner_blocks).reshape(-1, 3).T
    del vertex_blocks, corner_blocks
    return build_mesh_from_indices(vertices, faces)


def _parse_distinct_vertices(lines: pl.Series) -> tuple[FloatArray, Indices]:
    """Parse each distinct line once: a vertex is repeated in about six facets."""
    line_indices = np.arange(len(lines), dtype=np.int32)
    representatives = find_duplicate_columns(lines.hash().to_numpy()[None])
    # Hash collisions are resolved by comparing the lines.
    representatives = np.where(
        (lines.gather(representatives) == lines).to_numpy(), representatives, line_indices
    )
    keep_mask = representatives == line_indices
    text = lines.filter(keep_mask).str.join("\n").cast(pl.Binary).item()
    return TokenBlock(text + b"\n").parse_vertices(), (np.cumsum(keep_mask, dtype=np.int32) - 1)[
        representatives
    ]
