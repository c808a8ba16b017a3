"""A scan reduced for the 3D view of the Age page, with its symphyseal face."""

import base64
from pathlib import Path

import numpy as np

from app.age.geometry.bone import read_scan
from app.age.geometry.symphysis import locate_symphysis
from app.age.scans import describe_face
from app.age.schemas import ScanPreview
from app.core.errors import InvalidInput, error_field_context
from app.formats.meshes import Mesh
from app.formats.meshes.options import ScanOptions
from app.formats.meshes.triangles import (
    FloatArray,
    find_duplicate_columns,
    gather_indices,
    remove_unused_vertices,
)

_MAX_UNREDUCED_TRIANGLES = 150_000
_CELLS_ACROSS = 160


def build_preview(path: Path, options: ScanOptions) -> ScanPreview:
    with error_field_context("mesh"):
        mesh, options = read_scan(path, options)
    try:
        face, message = describe_face(locate_symphysis(mesh, options), options), None
    except InvalidInput as error:
        face, message = None, error.detail
    origin = np.median(mesh.vertices, axis=1).astype(np.float64)
    vertices = (mesh.vertices - origin[:, None]).astype(np.float32)
    mesh = Mesh(vertices, mesh.faces)
    if mesh.triangle_count > _MAX_UNREDUCED_TRIANGLES:
        cell = (
            np.linalg.norm(np.diff(np.quantile(vertices, (0.01, 0.99), axis=1), axis=0)) / _CELLS_ACROSS
            or 1.0
        )
        cell_sizes = np.full(vertices.shape[1], cell, dtype=np.float32)
        if face:
            distances = np.linalg.norm(vertices - (face.center - origin)[:, None], axis=0)
            cell_sizes[distances < 1.5 * face.radius] = min(cell, face.radius / 40)
        mesh = _cluster_vertices(mesh, cell_sizes)
    return ScanPreview(
        origin=origin.tolist(),
        vertices=base64.b64encode(mesh.vertices.T.astype("<f4").tobytes()).decode(),
        triangles=base64.b64encode(mesh.faces.T.astype("<u4").tobytes()).decode(),
        face=face,
        message=message,
    )


def _cluster_vertices(mesh: Mesh, cell_sizes: FloatArray) -> Mesh:
    """Merge the vertices within each grid cell into one of them, and drop the collapsed triangles."""
    corners = (np.floor(mesh.vertices / cell_sizes) * cell_sizes).astype(np.float32) + np.float32(0)
    faces = gather_indices(find_duplicate_columns(corners.view(np.uint32)), mesh.faces)
    return remove_unused_vertices(
        mesh.vertices, faces.compress((faces != faces[[1, 2, 0]]).all(axis=0), axis=1)
    )
