"""Triangles as area elements, over which the later steps integrate."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Self

import numpy as np
from numpy.typing import NDArray

from app.formats.meshes.triangles import FloatArray, Mesh, iter_chunks

Mask = NDArray[np.bool_]
_MAX_EXTRA_FACETS = 3_000_000


def compute_dot_products(first: FloatArray, second: FloatArray) -> FloatArray:
    """Return the dot products of 3-vectors that lie along the first axis."""
    product: FloatArray = first[0] * second[0] + first[1] * second[1] + first[2] * second[2]
    return product


@dataclass(frozen=True)
class Facets:
    """Holds `centers` (3, m) in mm, `areas` (m,) in mm², and `normals` (3, m) scaled by those areas."""

    centers: FloatArray
    normals: FloatArray
    areas: FloatArray
    longest_edges: FloatArray

    @classmethod
    def from_mesh(cls, mesh: Mesh) -> Self:
        centers, normals = np.empty((2, 3, mesh.triangle_count), dtype=np.float32)
        areas, longest_edges = np.empty((2, mesh.triangle_count), dtype=np.float32)
        for chunk in iter_chunks(mesh.triangle_count, 2**14):
            a, b, c = mesh.vertices.take(mesh.faces[:, chunk], axis=1, mode="wrap").swapaxes(0, 1)
            u, v, w = b - a, c - a, c - b
            centers[:, chunk] = a + (u + v) / 3
            for axis in range(3):
                normals[axis, chunk] = (u[axis - 2] * v[axis - 1] - u[axis - 1] * v[axis - 2]) / 2
            areas[chunk] = np.sqrt(compute_dot_products(normals[:, chunk], normals[:, chunk]))
            longest_edges[chunk] = np.sqrt(
                np.maximum(
                    np.maximum(compute_dot_products(u, u), compute_dot_products(v, v)),
                    compute_dot_products(w, w),
                )
            )
        return cls(centers, normals, areas, longest_edges)

    @classmethod
    def concatenate(cls, groups: Sequence[Facets]) -> Self:
        """Join `groups`, without the facets that have no area."""
        columns = zip(*((g.centers, g.normals, g.areas, g.longest_edges) for g in groups), strict=True)
        joined = cls(*(np.hstack(column) if len(groups) > 1 else column[0] for column in columns))
        return joined if joined.areas.all() else joined.select(joined.areas > 0)

    def select(self, mask: Mask) -> Self:
        columns = (self.centers, self.normals, self.areas, self.longest_edges)
        return type(self)(*(column.compress(mask, axis=-1) for column in columns))

    def exclude_facets(self, mask: Mask) -> None:
        """Zero the masked facets in place: they then contribute to no integral, and nothing is copied."""
        if mask.any():
            for column in (self.centers, self.normals, self.areas, self.longest_edges):
                np.copyto(column, 0, where=mask)


def subdivide_facets(mesh: Mesh, facets: Facets, step_mm: float) -> list[Facets]:
    """Split each triangle into k² congruent ones with edges of at most `step_mm`.

    Integrals over coarse and fine meshes then agree. The first returned group is `facets`, with the split
    triangles excluded.
    """
    # The limit bounds memory use for meshes with millions of long slivers.
    max_facet_count = _MAX_EXTRA_FACETS + mesh.triangle_count
    step_mm = max(
        step_mm, float(np.sqrt(np.square(facets.longest_edges).sum(dtype=np.float64) / max_facet_count))
    )
    is_large = facets.longest_edges > step_mm
    large = np.flatnonzero(is_large)
    divisions = np.ceil(facets.longest_edges[large] / step_mm).astype(np.int32)
    groups = [facets]
    for k in np.flatnonzero(np.bincount(divisions)).tolist():
        selected = large[divisions == k]
        corners = mesh.vertices.take(mesh.faces[:, selected], axis=1).astype(np.float32, copy=False)
        groups.append(
            Facets(
                (_compute_barycentric_centers(k) @ corners).reshape(3, -1),
                np.tile(facets.normals[:, selected] / k**2, k**2),
                np.tile(facets.areas[selected] / k**2, k**2),
                np.tile(facets.longest_edges[selected] / k, k**2),
            )
        )
    facets.exclude_facets(is_large)
    return groups


def _compute_barycentric_centers(k: int) -> FloatArray:
    """Return the barycentric coordinates (k², 3) of the centers of a triangle's k² subdivisions."""
    i, j = np.indices((k, k)).reshape(2, -1)
    upright = i + j < k
    u, v = (np.where(upright, index + 1 / 3, k - index - 1 / 3) / k for index in (i, j))
    return np.stack([u, v, 1 - u - v], axis=1).astype(np.float32)
