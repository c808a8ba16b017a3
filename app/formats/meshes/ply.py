"""A PLY reader for ASCII and binary files. Colours, normals and textures are skipped."""

from pathlib import Path

import numpy as np

from app.formats.meshes.ply_binary import read_binary_body
from app.formats.meshes.ply_header import (
    AXES,
    CORNERS_KEY,
    COUNTS_KEY,
    MAX_HEADER_BYTES,
    STRIPS_ELEMENT,
    parse_header,
)
from app.formats.meshes.polygons import Polygons, triangulate_polygons, unroll_strips
from app.formats.meshes.triangles import Mesh, build_mesh_from_indices, check_counts


def read_ply(path: Path) -> Mesh:
    vertex_blocks = [np.zeros((3, 0), dtype=np.float32)]
    face_blocks = []
    triangle_count = 0
    with path.open("rb") as file:
        header = parse_header(file.read(MAX_HEADER_BYTES))
        file.seek(header.size)
        if header.is_text:
            from app.formats.meshes.ply_text import read_text_body

            blocks = read_text_body(file, header.elements)
        else:
            blocks = read_binary_body(file, header.elements)
        has_strips = any(element.name == STRIPS_ELEMENT for element in header.elements)
        build_faces = unroll_strips if has_strips else Polygons
        for columns in blocks:
            if CORNERS_KEY in columns:
                face_blocks.append(build_faces(columns[CORNERS_KEY], columns[COUNTS_KEY]))
                triangle_count += face_blocks[-1].triangle_count
                check_counts(triangle_count)
            elif columns:
                vertex_blocks.append(np.stack([columns[axis] for axis in AXES]))
    with np.errstate(invalid="ignore"):
        vertices = np.concatenate(vertex_blocks, axis=1)
    del vertex_blocks
    faces = triangulate_polygons(vertices, face_blocks)
    del face_blocks
    return build_mesh_from_indices(vertices, faces)
