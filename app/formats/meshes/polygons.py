"""Polygon triangulation."""

from collections.abc import Sequence

import numpy as np
from numpy.typing import NDArray

from app.core.errors import LimitExceeded
from app.formats.meshes.triangles import FloatArray, Indices, Integers, expand_ranges, iter_chunks

# Ear clipping is quadratic in the corner count.
MAX_CONCAVE_CORNERS = 10_000
_CHUNK_CORNERS = 2**15
Points2D = NDArray[np.complex128]


class Polygons:
    """Polygons as concatenated `corners` indices, with `counts` corners per polygon."""

    def __init__(self, corners: Indices, counts: Integers) -> None:
        self._corners = corners
        # Most files have a single corner count, which needs no per-face offsets.
        is_uniform = len(counts) and (counts == counts[0]).all()
        self._counts = int(counts[0]) if is_uniform else counts.astype(np.int32)
        if isinstance(self._counts, int):
            self.triangle_count = len(counts) * max(self._counts - 2, 0)
        else:
            self.triangle_count = int(np.maximum(counts - 2, 0).sum())

    def write_triangles(self, vertices: FloatArray, faces: Indices) -> None:
        """Fill `faces` (3, triangle_count) in polygon order."""
        if isinstance(self._counts, int):
            rings = self._corners.reshape(-1, self._counts).T
            _triangulate_rings(vertices, rings, faces.reshape(3, -1, self._counts - 2))
            return
        sizes = np.maximum(self._counts - 2, 0)
        starts, offsets = np.cumsum(self._counts) - self._counts, np.cumsum(sizes) - sizes
        for size in np.flatnonzero(np.bincount(sizes)[1:]) + 1:
            selected = np.flatnonzero(sizes == size)
            triangles = np.empty((3, len(selected), size), dtype=np.int32)
            _triangulate_rings(
                vertices, self._corners.take(starts[selected] + np.arange(size + 2)[:, None]), triangles
            )
            targets = expand_ranges(offsets[selected], sizes[selected])
            for row, corners in zip(faces, triangles, strict=True):
                row[targets] = corners.ravel()


def unroll_strips(corners: Indices, counts: Integers) -> Polygons:
    """Return the triangles of strips with `counts` indices each. An index of -1 also starts a new strip."""
    corners = np.insert(corners, np.cumsum(counts) - counts, -1)
    positions = np.arange(len(corners))
    is_odd = (positions - np.maximum.accumulate(np.where(corners == -1, positions, 0))) % 2 == 0
    a, b, c = corners[:-2], corners[1:-1], corners[2:]
    triangles = np.where(is_odd[:-2], [b, a, c], [a, b, c]).T
    # Strips repeat an index to turn a corner.
    triangles = triangles[(triangles != -1).all(axis=1) & (a != b) & (b != c) & (a != c)]
    return Polygons(triangles.ravel(), np.full(len(triangles), 3))


def triangulate_polygons(vertices: FloatArray, blocks: Sequence[Polygons]) -> Indices:
    """Return triangles (3, m). `build_mesh_from_indices` rejects invalid indices and coordinates later."""
    faces = np.empty((3, sum(block.triangle_count for block in blocks)), dtype=np.int32)
    offset = 0
    with np.errstate(all="ignore"):
        for block in blocks:
            if block.triangle_count:
                block.write_triangles(vertices, faces[:, offset : offset + block.triangle_count])
                offset += block.triangle_count
    return faces


def _triangulate_rings(vertices: FloatArray, rings: Indices, faces: Indices) -> None:
    """Fill `faces` (3, polygon, triangle) from `rings` (corner, polygon) by fans or by ear clipping."""
    for step in range(len(rings) - 2):
        faces[0, :, step], faces[1:, :, step] = rings[0], rings[step + 1 : step + 3]
    if len(rings) == 3 or not vertices.size:
        return
    for chunk in iter_chunks(rings.shape[1], _CHUNK_CORNERS // len(rings) + 1):
        points = vertices.take(rings[:, chunk].astype(np.intp, order="C"), axis=1, mode="clip")
        points[:, 1:] -= points[:, :1]
        (x, y, z), (u, v, w) = points[:, 1:-1], points[:, 2:]
        normals = np.stack([y * w - z * v, z * u - x * w, x * v - y * u])
        normal = normals.sum(axis=1)
        # A fan is invalid exactly if one of its triangles has the opposite orientation.
        concave = np.flatnonzero((np.einsum("atp,ap->tp", normals, normal) < 0).any(axis=0))
        if len(concave):
            if len(rings) > MAX_CONCAVE_CORNERS:
                raise LimitExceeded(
                    f"a concave face has more than {MAX_CONCAVE_CORNERS:,} corners; export it as triangles"
                )
            points[:, 0] = 0
            ears = _clip_ears(_project_to_plane(points[:, :, concave], normal[:, concave]))
            concave += chunk.start
            faces[:, concave] = rings[ears, concave[:, None]]


def _project_to_plane(points: FloatArray, normal: FloatArray) -> Points2D:
    """Return counterclockwise corners (polygon, corner) as x + iy, projected along the dominant axis."""
    axis, rows = np.abs(normal).argmax(axis=0), np.arange(normal.shape[1])
    x, y = points[(axis + 1) % 3, :, rows], points[(axis + 2) % 3, :, rows]
    return np.asarray(x + 1j * y * np.sign(normal[axis, rows])[:, None], dtype=np.complex128)


def _clip_ears(points: Points2D) -> NDArray[np.intp]:
    """Return corner indices (3, polygon, triangle). Each iteration removes every polygon's narrowest ear."""
    rows = np.arange(len(points))
    indices: NDArray[np.intp] = np.broadcast_to(np.arange(points.shape[1]), points.shape)
    ears = []
    for corner_count in range(points.shape[1], 2, -1):
        previous, following = np.roll(points, 1, axis=1), np.roll(points, -1, axis=1)
        widths = np.where(
            _compute_area(previous, points, following) > 0, np.abs(following - previous), np.inf
        )
        tips, unverified = widths.argmin(axis=1), rows
        # A self-intersecting polygon may have no ear; its first corner is then removed.
        while len(unverified := unverified[np.isfinite(widths[unverified, tips[unverified]])]):
            a, b, c = (corner[unverified, tips[unverified], None] for corner in (previous, points, following))
            others = points[unverified]
            inside = (
                (_compute_area(a, b, others) >= 0)
                & (_compute_area(b, c, others) >= 0)
                & (_compute_area(c, a, others) >= 0)
            )
            unverified = unverified[(inside & (others != a) & (others != b) & (others != c)).any(axis=1)]
            widths[unverified, tips[unverified]] = np.inf
            tips[unverified] = widths[unverified].argmin(axis=1)
        ears.append(indices[rows, (tips + np.arange(-1, 2)[:, None]) % corner_count])
        keep_mask = np.arange(corner_count) != tips[:, None]
        points, indices = (
            points[keep_mask].reshape(-1, corner_count - 1),
            indices[keep_mask].reshape(-1, corner_count - 1),
        )
    return np.stack(ears, axis=2)


def _compute_area(a: Points2D, b: Points2D, c: Points2D) -> FloatArray:
    """Return twice the signed area, which is positive where a, b, c are counterclockwise."""
    return ((b - a).conj() * (c - a)).imag
