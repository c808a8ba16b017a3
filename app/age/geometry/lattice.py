"""A surface rasterized on a regular lattice, where it is smoothed at fixed physical scales.

The lattice accumulates vector area (normal times area). Its sum over a patch depends only on the patch's
boundary, so scanner noise cancels; it would inflate scalar area and edge-based curvature.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from itertools import product

import numpy as np
from numpy.typing import NDArray

from app.age.geometry.facets import Facets, compute_dot_products
from app.age.geometry.pose import Pose, iter_facet_chunks
from app.formats.meshes.triangles import FloatArray

SPACING_MM = 0.5
# Relative to the field of a plane. It regularizes normals where the two sides of a thin plate cancel.
_MIN_FIELD_FRACTION = 0.02


@dataclass(frozen=True)
class CurvatureField:
    """Unit `normals` (3, n) and two curvatures in 1/mm, at each lattice node and one smoothing scale."""

    normals: FloatArray
    # (k1 + k2) / 2: positive on a ridge, negative in a furrow.
    curvature: FloatArray
    # The root of (k1² + k2²) / 2, which is half the density of Dirichlet normal energy.
    curvedness: FloatArray


class Lattice:
    """Nodes are symmetric about the origin of the pose, so flipping an axis changes no value."""

    def __init__(self, groups: Sequence[Facets], pose: Pose) -> None:
        origin = np.floor(pose.bounds_mm[0] / SPACING_MM) - 2
        self._shape = tuple((np.ceil(pose.bounds_mm[1] / SPACING_MM) + 3 - origin).astype(int).tolist())
        self._strides = np.array([self._shape[1] * self._shape[2], self._shape[2], 1])
        sums = self._splat_facets(groups, pose, origin.astype(np.float32)[:, None])
        self._field = np.stack([sums[0].real, sums[0].imag, sums[1].real])

        inner = (self._field != 0).any(axis=0).reshape(self._shape)
        inner[[0, -1]] = inner[:, [0, -1]] = inner[:, :, [0, -1]] = False
        self._nodes = np.flatnonzero(inner)
        # Integer coordinates, vector areas and first moments of the nodes that the surface touches.
        self.steps = np.stack(np.unravel_index(self._nodes, self._shape)) + origin.astype(int)[:, None]
        self._vector_areas = self._field.take(self._nodes, axis=1)
        self._moments = sums[1].imag.take(self._nodes)

    def _splat_facets(
        self, groups: Sequence[Facets], pose: Pose, origin: FloatArray
    ) -> NDArray[np.complex64]:
        """Distribute each facet trilinearly over its cell's corners; a complex array holds two sums."""
        sums = np.zeros((2, int(np.prod(self._shape))), dtype=np.complex64)
        for centers, normals, _ in iter_facet_chunks(groups):
            points = pose.transform_points(centers)
            vectors = pose.rotate_vectors(normals) * np.float32(np.copysign(1, pose.outwardness))
            values = np.empty((2, points.shape[1]), dtype=np.complex64)
            values.real, values.imag = vectors[::2], (vectors[1], compute_dot_products(vectors, points))
            steps = points / SPACING_MM
            cells = np.floor(steps)
            remainders = steps - cells
            fractions = (1 - remainders, remainders)
            corner = self._strides @ (cells - origin).astype(np.intp)
            for i, j, k in product((0, 1), repeat=3):
                weights = (fractions[i][0] * fractions[j][1] * fractions[k][2]).astype(np.complex64)
                shift = self._strides @ (i, j, k)
                for total, value in zip(sums, values, strict=True):
                    np.add.at(total[shift:], corner, value * weights)
        return sums

    def compute_curvature(self, scale_mm: float) -> CurvatureField:
        """Differentiate the normal field after Gaussian smoothing with standard deviation `scale_mm`."""
        x, y, z = (_build_gaussian_matrix(size, scale_mm / SPACING_MM) for size in self._shape)
        smooth = np.empty_like(self._field)
        for component, result in zip(self._field, smooth, strict=True):
            along_yz = y @ (component.reshape(-1, len(z)) @ z).reshape(self._shape)
            np.matmul(x, along_yz.reshape(len(x), -1), out=result.reshape(len(x), -1))
        min_field = np.float32(_MIN_FIELD_FRACTION * 2 * np.pi * scale_mm**2)

        def sample_normals(shift: int) -> FloatArray:
            vectors = smooth.take(self._nodes + shift, axis=1, mode="wrap")
            vectors /= np.sqrt(compute_dot_products(vectors, vectors) + min_field**2)
            return vectors

        normals = sample_normals(0)
        # The derivative of the normal (second axis) along the surface (first axis).
        jacobian = np.stack([sample_normals(step) - sample_normals(-step) for step in self._strides]) / (
            2 * SPACING_MM
        )
        normals /= np.sqrt(compute_dot_products(normals, normals) + 1e-8)
        jacobian -= normals[:, None] * compute_dot_products(normals, jacobian)
        jacobian -= normals * compute_dot_products(normals, jacobian.swapaxes(0, 1))[:, None]
        curvedness = np.sqrt(np.square(jacobian).sum(axis=(0, 1)) / 2)
        return CurvatureField(normals, np.trace(jacobian) / 2, curvedness)

    def compute_areas(self, normals: FloatArray) -> FloatArray:
        """Return each node's area in mm², projected along the smoothed `normals`."""
        return compute_dot_products(self._vector_areas, normals).clip(0)

    def project_nodes(self, normals: FloatArray) -> FloatArray:
        """Return the nodes (3, n), each moved along its smoothed normal onto the nearby facets."""
        nodes = (self.steps * SPACING_MM).astype(np.float32)
        areas = self.compute_areas(normals).clip(1e-9)
        offsets = (self._moments - compute_dot_products(self._vector_areas, nodes)) / areas
        points: FloatArray = nodes + normals * offsets.clip(-2 * SPACING_MM, 2 * SPACING_MM)
        return points


def _build_gaussian_matrix(size: int, sigma: float) -> FloatArray:
    """Return a filter matrix, which is faster than convolution. Tails are zeroed to avoid denormals."""
    distances = np.subtract.outer(np.arange(size), np.arange(size)) / sigma
    return np.where(np.abs(distances) < 5, np.exp(-(distances**2) / 2), 0).astype(np.float32)
