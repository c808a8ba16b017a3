"""Readers for OFF, GLB and 3MF, through trimesh. Materials and external resources are never opened."""

import json
import zipfile
from dataclasses import replace
from pathlib import Path
from typing import Literal

import numpy as np
import trimesh

from app.core.errors import LimitExceeded, SamplewiseError, UnsupportedFormat
from app.formats.meshes.triangles import (
    Mesh,
    build_corruption_error,
    build_mesh_from_indices,
    build_truncation_error,
    check_counts,
)

# trimesh holds a parsed text format in memory at many times its size. This is about 6 million triangles.
MAX_TEXT_BYTES = 2**29
_UNITS_3MF = {"centimeter": "cm", "meter": "m", "inch": "inches"}
# glTF prescribes metres, but many exporters write millimetres, in which no bone is this small.
_MAX_GLB_EXTENT_IN_METERS = 1.0


def read_scene(path: Path, file_type: Literal["off", "glb", "3mf"]) -> Mesh:
    """Merge every mesh of the file, in the positions that its scene graph gives them."""
    try:
        {"off": _check_off, "glb": _check_glb, "3mf": _check_3mf}[file_type](path)
        with path.open("rb") as file:
            scene = trimesh.load_scene(file, file_type, resolver={}, process=False, skip_materials=True)
        nodes = (scene.graph[node] for node in scene.graph.nodes_geometry)
        parts = [(matrix, scene.geometry[name]) for matrix, name in nodes]
    except SamplewiseError, MemoryError:
        raise
    except Exception as error:  # trimesh reports a malformed file with whatever exception its parser meets.
        raise build_corruption_error(
            f"it cannot be read as {file_type.upper()}, and may be truncated"
        ) from error
    parts = [
        (matrix, part) for matrix, part in parts if isinstance(part, trimesh.Trimesh) and len(part.faces)
    ]
    check_counts(sum(len(part.faces) for _, part in parts), sum(len(part.vertices) for _, part in parts))
    vertices, faces, vertex_count = [np.empty((0, 3))], [np.empty((0, 3), dtype=np.int64)], 0
    for matrix, part in parts:
        with np.errstate(all="ignore"):
            vertices.append(np.asarray(part.vertices) @ matrix[:3, :3].T + matrix[:3, 3])
        faces.append(np.asarray(part.faces) + vertex_count)
        vertex_count += len(part.vertices)
    mesh = build_mesh_from_indices(np.ascontiguousarray(np.vstack(vertices).T), np.vstack(faces).T)
    if file_type == "glb" and np.ptp(mesh.vertices, axis=1).max() < _MAX_GLB_EXTENT_IN_METERS:
        return replace(mesh, units="m")
    return replace(mesh, units=_UNITS_3MF.get(parts[0][1].units or "")) if file_type == "3mf" else mesh


def _check_off(path: Path) -> None:
    _check_text_size(path.stat().st_size)
    with path.open("rb") as file:
        lines = filter(None, (line.partition(b"#")[0].split() for line in file))
        header = next(lines)[1:] or next(lines)
        vertex_count, face_count = int(header[0]), int(header[1])
        check_counts(face_count, vertex_count)
        row_count, row = 0, [b"0"]
        for row in lines:  # noqa: B007
            row_count += 1
    # trimesh would return the faces that are there.
    if row_count < vertex_count + face_count or (face_count and len(row) <= int(row[0])):
        raise build_truncation_error(f"its OFF header declares {face_count:,} faces, but it has fewer")


def _check_glb(path: Path) -> None:
    with path.open("rb") as file:
        _, _, size, json_size, _ = np.frombuffer(file.read(20), "<u4").tolist()
        if path.stat().st_size < size:
            raise build_truncation_error(f"its GLB header declares {size:,} bytes")
        required = json.loads(file.read(min(json_size, size))).get("extensionsRequired", [])
    if any("compression" in name for name in required):
        raise UnsupportedFormat("the GLB file's geometry is compressed; export it without Draco or meshopt")


def _check_3mf(path: Path) -> None:
    with zipfile.ZipFile(path) as archive:
        if not any(name.lower().endswith(".model") for name in archive.namelist()):
            raise UnsupportedFormat(
                "the file is a ZIP archive without a 3MF model; send the mesh file itself"
            )
        _check_text_size(sum(member.file_size for member in archive.infolist()))


def _check_text_size(size: int) -> None:
    if size > MAX_TEXT_BYTES:
        raise LimitExceeded(
            f"the mesh has more than {MAX_TEXT_BYTES:,} bytes of text; export it as STL or PLY"
        )
