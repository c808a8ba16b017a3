"""A Wavefront OBJ reader that merges all objects. Material files are never opened."""

import re
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from app.formats.meshes.polygons import Polygons, triangulate_polygons
from app.formats.meshes.text import TokenBlock, iter_normalized_blocks
from app.formats.meshes.triangles import (
    Mesh,
    build_corruption_error,
    build_mesh_from_indices,
    build_truncation_error,
    check_counts,
    expand_ranges,
)

# The lookbehind excludes "1.#INF", which Windows programs print for infinity.
_COMMENT = re.compile(rb"#(?<!\d\.#)[^\n]*")


def read_obj(path: Path) -> Mesh:
    vertex_blocks, face_blocks = [], []
    vertex_count = triangle_count = 0
    with path.open("rb") as file:
        for text in iter_normalized_blocks(file):
            # Texture and normal indices follow a slash and are ignored.
            tokens = TokenBlock(_COMMENT.sub(b"", text) if b"#" in text else text, delimiter="/")
            keywords = tokens.get_line_keywords()
            is_vertex, is_face = keywords == ord("v"), keywords == ord("f")
            vertex_blocks.append(tokens.parse_vertices(is_vertex))
            face_blocks.append(_parse_polygons(tokens, is_face, is_vertex, vertex_count))
            vertex_count += vertex_blocks[-1].shape[1]
            triangle_count += face_blocks[-1].triangle_count
            check_counts(triangle_count, vertex_count)

    vertices = np.concatenate(vertex_blocks, axis=1)
    del vertex_blocks
    faces = triangulate_polygons(vertices, face_blocks)
    del face_blocks
    mesh = build_mesh_from_indices(vertices, faces)
    # OBJ has no counts or end marker, and a complete file may lack the final line break.
    ends_in_mid_line = not (text.endswith(b"\n\n") or _COMMENT.match(text.lstrip()))
    if ends_in_mid_line and not np.bincount(faces.ravel(), minlength=vertex_count).all():
        raise build_truncation_error(
            "it ends in the middle of a line, before its faces have used all its vertices"
        )
    return mesh


def _parse_polygons(
    tokens: TokenBlock, is_face: NDArray[np.bool_], is_vertex: NDArray[np.bool_], previous_vertex_count: int
) -> Polygons:
    counts = tokens.counts[is_face] - 1
    if (counts < 3).any():
        raise build_corruption_error("a face has fewer than three corners; the file may be truncated")
    corners = tokens.parse_indices(expand_ranges(tokens.line_starts[is_face] + 1, counts)) - 1
    # Indices are 1-based; negative indices count back from the last vertex before the face.
    if (is_relative := corners < -1).any():
        vertex_counts = previous_vertex_count + np.cumsum(is_vertex, dtype=np.int32)[is_face]
        corners += is_relative * (np.repeat(vertex_counts, counts) + 1)
    return Polygons(corners, counts)
