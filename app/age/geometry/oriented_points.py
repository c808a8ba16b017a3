"""A surface reduced to evenly spaced points with smoothed normals, on which the face is searched."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Self

import numpy as np
from scipy.sparse import coo_array
from scipy.spatial import KDTree

from app.age.geometry.facets import Facets, Mask
from app.age.geometry.pose import Pose
from app.formats.meshes.triangles import FloatArray, find_duplicate_columns

CELL_MM = 1.5
_MERGE_CELL_MM = 0.2
# Smoothing at this scale removes furrows, which repeat every 3 to 6 mm, and keeps the margins of the face.
_NORMAL_SIGMA_MM = 1.8


def apply_smoothstep(values: FloatArray, one_at: float, zero_at: float) -> FloatArray:
    fraction = ((values - zero_at) / (one_at - zero_at)).clip(0, 1)
    smoothed: FloatArray = fraction * fraction * (3 - 2 * fraction)
    return smoothed


def normalize_vector(vector: FloatArray) -> FloatArray:
    return vector / max(float(np.linalg.norm(vector)), 1e-300)


def build_sphere_directions(count: int) -> FloatArray:
    """Return `count` unit vectors (count, 3) on a Fibonacci spiral."""
    z = 1 - (2 * np.arange(count) + 1) / count
    angles = np.pi * (3 - 5**0.5) * np.arange(count)
    return np.column_stack([np.sqrt(1 - z * z) * np.cos(angles), np.sqrt(1 - z * z) * np.sin(angles), z])


def pool_cells(centers: FloatArray, areas: FloatArray, cell_mm: float, *extra: FloatArray) -> FloatArray:
    """Return for each occupied grid cell the rows area, centroid x, y, z, and the sum of each of `extra`."""
    cells = np.floor(centers / cell_mm).clip(-(2**30), 2**30).astype(np.int32)
    representatives = find_duplicate_columns(cells.view(np.uint32))
    is_representative = representatives == np.arange(len(areas), dtype=np.int32)
    indices = (np.cumsum(is_representative) - 1).take(representatives)
    sums = np.stack([np.bincount(indices, row) for row in (areas, *(centers * areas), *extra)])
    sums[1:4] /= sums[0]
    return sums


def merge_small_facets(groups: Sequence[Facets]) -> Facets:
    """Join `groups`. Facets far smaller than any measured scale are merged, which preserves vector area."""
    facets = Facets.concatenate(groups)
    if 2 * facets.areas.sum() >= len(facets.areas) * _MERGE_CELL_MM**2:
        return facets
    sums = pool_cells(facets.centers, facets.areas, _MERGE_CELL_MM, *facets.normals).astype(np.float32)
    return Facets(sums[1:4], sums[4:], sums[0], np.sqrt(sums[0]))


@dataclass(frozen=True)
class OrientedPoints:
    """Holds `points` (3, n) in mm, outward unit `normals` (3, n), and `areas` (n,) in mm²."""

    points: FloatArray
    normals: FloatArray
    areas: FloatArray

    @classmethod
    def from_facets(cls, facets: Facets, pose: Pose) -> Self:
        """Pool `facets` on a grid in the frame of `pose`. The result is in the coordinates of `facets`."""
        sums = pool_cells(pose.transform_points(facets.centers), facets.areas, CELL_MM, *facets.normals)
        points = pose.axes.T @ sums[1:4] + pose.center[:, None]
        vector_areas = sums[4:] * np.copysign(1, pose.outwardness)
        first, second = KDTree(points.T).query_pairs(2.5 * _NORMAL_SIGMA_MM, output_type="ndarray").T
        squared_distances = sum(np.square(axis[first] - axis[second]) for axis in points)
        weights = np.exp(squared_distances / (-2 * _NORMAL_SIGMA_MM**2))
        kernel = coo_array((weights, (first, second)), shape=(points.shape[1],) * 2)
        smoothed = vector_areas + vector_areas @ kernel + vector_areas @ kernel.T
        smoothed /= np.linalg.norm(smoothed, axis=0) + 1e-9
        return cls(points, smoothed, (smoothed * vector_areas).sum(axis=0).clip(1e-9))

    def compute_distances(self, center: FloatArray) -> FloatArray:
        offsets = self.points - center[:, None]
        distances: FloatArray = np.sqrt(np.einsum("ij,ij->j", offsets, offsets))
        return distances

    def select(self, mask: Mask) -> OrientedPoints:
        return OrientedPoints(self.points[:, mask], self.normals[:, mask], self.areas[mask])
