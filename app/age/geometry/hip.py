"""Find the pubic end of a whole hip bone, so that only that part needs cleaning and searching.

The pubis is the one extremity that joins the rest of the bone by two slender bars, its rami, on either side
of the obturator foramen.
"""

from dataclasses import dataclass

import numpy as np
from scipy.spatial import KDTree

from app.age.geometry.facets import Facets
from app.age.geometry.oriented_points import build_sphere_directions, pool_cells
from app.age.geometry.topology import label_components
from app.formats.meshes.triangles import FloatArray, Mesh

_MAX_SAMPLED_TRIANGLES = 30_000
_CELL_MM = 3.5
# The median distance of the surface from its middle: about 70 mm on a hip bone, under 20 on a pubic body.
_HIP_RADIUS_MM = (30.0, 110.0)
_EXTREMITY_DIRECTIONS = build_sphere_directions(150)
_EXTREMITY_SPACING_MM = 12.0
_SHELL_MM = (46.0, 56.0)
_MAX_RAMUS_AREA_MM2 = 1300.0
_MIN_RAMUS_AREA_MM2 = 100.0
_SIMILAR_AREA_RATIO = 1.3


@dataclass(frozen=True)
class HipLandmarks:
    """Points in the file's coordinates: the middle of the bone, and a point on or near the face."""

    center: FloatArray
    pubis: FloatArray


def find_hip_landmarks(mesh: Mesh, mm_per_unit: float) -> HipLandmarks | None:
    """Return None unless the mesh has the size of a hip bone and an extremity with two rami."""
    origin = np.median(mesh.vertices[:, :: mesh.vertices.shape[1] // 1000 + 1], axis=1)
    stride = mesh.triangle_count // _MAX_SAMPLED_TRIANGLES + 1
    # A random subset cannot fall into step with the order of the triangles, as a regular one can.
    indices = np.arange(0, mesh.triangle_count - stride + 1, stride)
    indices += np.random.default_rng(0).integers(stride, size=len(indices))
    corners = (mesh.vertices[:, mesh.faces[:, indices].ravel()] - origin[:, None]) * mm_per_unit
    faces = np.arange(corners.shape[1], dtype=np.int32).reshape(3, -1)
    facets = Facets.from_mesh(Mesh(corners.clip(-1e6, 1e6).astype(np.float32), faces))
    cells = pool_cells(facets.centers, stride * facets.areas + 1e-12, _CELL_MM)
    areas, points = cells[0], cells[1:]
    center = np.median(points, axis=1)
    radii = np.linalg.norm(points - center[:, None], axis=0)
    radius = float(np.median(radii))
    if not _HIP_RADIUS_MM[0] < radius < _HIP_RADIUS_MM[1]:
        return None
    areas, points = areas[radii < 3 * radius], points[:, radii < 3 * radius]

    extremities = points.T[np.unique((_EXTREMITY_DIRECTIONS @ points).argmax(axis=1))]
    is_kept = np.ones(len(extremities), dtype=bool)
    for first, second in sorted(KDTree(extremities).query_pairs(_EXTREMITY_SPACING_MM)):
        is_kept[second] &= not is_kept[first]
    extremities = extremities[is_kept]
    sections = np.array([_measure_thicker_ramus(points, areas, point) for point in extremities])
    if sections.min() > _MAX_RAMUS_AREA_MM2:
        return None
    pubis = np.average(extremities, axis=0, weights=sections < _SIMILAR_AREA_RATIO * sections.min())
    return HipLandmarks(origin + center / mm_per_unit, origin + pubis / mm_per_unit)


def _measure_thicker_ramus(points: FloatArray, areas: FloatArray, extremity: FloatArray) -> float:
    """Return the area of the larger of the two bars that cross a shell around `extremity`, or infinity."""
    distances = np.linalg.norm(points - extremity[:, None], axis=0)
    in_shell = (distances > _SHELL_MM[0]) & (distances < _SHELL_MM[1])
    if areas[in_shell].sum() > 2 * _MAX_RAMUS_AREA_MM2:
        return np.inf
    links = KDTree(points.T[in_shell]).query_pairs(2 * _CELL_MM, output_type="ndarray").T.astype(np.int32)
    section_areas = np.bincount(label_components(links, int(in_shell.sum())), areas[in_shell])
    return (
        float(section_areas.max()) if np.count_nonzero(section_areas > _MIN_RAMUS_AREA_MM2) == 2 else np.inf
    )
