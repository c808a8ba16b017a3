"""The canonical pose of a scan, and validation of its size.

The pose is computed from surface integrals, so it is independent of the file's frame and triangulation.
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import numpy as np

from app.age.geometry.facets import Facets, compute_dot_products
from app.core.errors import InvalidInput
from app.core.records import Float64Array
from app.formats.meshes.options import MM_PER_UNIT
from app.formats.meshes.triangles import FloatArray, iter_chunks

# Root-mean-square radii: a small face alone has 5 mm, a pubic body 18 and a hip bone 70. The limits are a
# factor of ten apart, so no scan passes in both millimetres and centimetres.
MIN_RADIUS_MM, MAX_RADIUS_MM = 3.5, 35.0
MAX_LENGTH_MM = 130.0
# A scan that is searched for the face may be a whole hip bone.
MAX_SEARCH_RADIUS_MM = 100.0
# The normalized volume of a 30 by 12 mm face that rises 0.1 mm above its margin.
_CONVEXITY_SCALE = 0.01
CLOSED_MESH_NORMAL_LENGTH = 0.02


@dataclass(frozen=True)
class Pose:
    """A principal-axis frame: x is the long axis, towards the thicker end; y and z have less spread."""

    center: Float64Array
    axes: Float64Array
    spreads_mm: Float64Array
    # The minimum and maximum corners (2, 3) of the bounding box in this frame.
    bounds_mm: Float64Array
    area_mm2: float
    # The asymmetry between the two ends; near 0 the sign of x is unreliable.
    taper: float
    # 1 if the triangles are wound outwards, -1 if inwards, and near 0 on a patch too flat to tell.
    outwardness: float
    # Points away from the open boundary. Its length is near 1 for a face alone and 0 for a closed scan.
    mean_normal: Float64Array

    @property
    def radius_mm(self) -> float:
        return float(np.linalg.norm(self.spreads_mm))

    def transform_points(self, points: FloatArray) -> FloatArray:
        return self.rotate_vectors(points - self.center.astype(np.float32)[:, None])

    def rotate_vectors(self, vectors: FloatArray) -> FloatArray:
        rotated: FloatArray = self.axes.astype(np.float32) @ vectors
        return rotated


def iter_facet_chunks(groups: Sequence[Facets]) -> Iterator[tuple[FloatArray, FloatArray, FloatArray]]:
    """Yield the centers, normals and areas of the facets with non-zero area."""
    for facets in groups:
        for chunk in iter_chunks(len(facets.areas), 2**14):
            centers, normals, areas = facets.centers[:, chunk], facets.normals[:, chunk], facets.areas[chunk]
            keep_mask = areas > 0
            if keep_mask.all():
                yield centers, normals, areas
            elif keep_mask.any():
                yield (
                    centers.compress(keep_mask, axis=1),
                    normals.compress(keep_mask, axis=1),
                    areas[keep_mask],
                )


def compute_pose(groups: Sequence[Facets], units: str, max_radius_mm: float = MAX_RADIUS_MM) -> Pose:
    area, first_moment, second_moment = 0.0, np.zeros(3), np.zeros((3, 3))
    for centers, _, areas in iter_facet_chunks(groups):
        points = centers.astype(np.float64)
        weighted = points * areas
        area += float(areas.sum(dtype=np.float64))
        first_moment += weighted.sum(axis=1)
        second_moment += weighted @ points.T
    center = first_moment / (area or 1.0)
    variances, vectors = np.linalg.eigh(second_moment / (area or 1.0) - np.outer(center, center))
    spreads, axes = np.sqrt(variances[::-1].clip(1e-18)), vectors.T[::-1]
    radius = float(np.linalg.norm(spreads))
    _check_radius(radius, units, max_radius_mm)

    # The lower bounds keep noise on a flat patch from counting as thickness.
    scales = np.maximum(spreads, [0, spreads[0] / 100, max(spreads[1], spreads[0] / 100) / 2])
    whitening = (axes / scales[:, None]).astype(np.float32)
    third_moment, mean_normal, volume = np.zeros((3, 3)), np.zeros(3), 0.0
    low, high = np.full(3, np.inf), np.full(3, -np.inf)
    for centers, normals, areas in iter_facet_chunks(groups):
        offsets = centers - center.astype(np.float32)[:, None]
        points = whitening @ offsets
        third_moment += (points * areas) @ np.square(points).T / area
        mean_normal += axes @ normals.sum(axis=1) / area
        volume += float(compute_dot_products(offsets, normals).sum())
        low, high = np.minimum(low, points.min(axis=1)), np.maximum(high, points.max(axis=1))
    if max_radius_mm == MAX_RADIUS_MM:
        _check_length(float(((high - low) * scales).max()))

    outwardness = float(np.tanh(volume / (area * radius) / _CONVEXITY_SCALE))
    mean_normal *= np.copysign(1, outwardness)
    taper = third_moment[0, 1] + third_moment[0, 2]
    # The mean normal of a closed scan is zero, so its skewness decides.
    signs = _choose_axis_signs(
        taper, mean_normal + CLOSED_MESH_NORMAL_LENGTH * third_moment.diagonal(), np.linalg.det(axes)
    )
    return Pose(
        center=center,
        axes=axes * signs[:, None],
        spreads_mm=spreads,
        bounds_mm=np.sort(np.stack([low, high]) * scales * signs, axis=0),
        area_mm2=area,
        taper=float(abs(taper)),
        outwardness=outwardness,
        mean_normal=mean_normal * signs,
    )


def _choose_axis_signs(taper: float, facing: Float64Array, handedness: float) -> Float64Array:
    """Orient whichever of y and z is closer to `facing` along it; the other keeps the frame right-handed."""
    signs = np.copysign(1.0, [taper, facing[1], facing[2]])
    signs[1 + np.abs(facing[1:]).argmin()] *= np.sign(handedness) * signs.prod()
    return signs


def _check_radius(radius_mm: float, units: str, max_radius_mm: float) -> None:
    if MIN_RADIUS_MM <= radius_mm <= max_radius_mm:
        return
    plausible_units = [
        f"units={unit}"
        for unit, scale in MM_PER_UNIT.items()
        if MIN_RADIUS_MM <= radius_mm * scale / MM_PER_UNIT[units] <= max_radius_mm
    ]
    remedy = (
        f"check the units ({' or '.join(plausible_units)} would fit)"
        if plausible_units
        else "check the units"
    )
    if radius_mm > max_radius_mm:
        remedy = f"give crop=x,y,z,radius around the part to measure, or {remedy}"
    raise InvalidInput(
        f"read in {units}, the scan is too {'small' if radius_mm < MIN_RADIUS_MM else 'large'}: its RMS "
        f"radius is {radius_mm:.3g} mm, not {MIN_RADIUS_MM:g} to {max_radius_mm:g}; {remedy}",
        code="implausible_size",
    )


def _check_length(length_mm: float) -> None:
    if length_mm > MAX_LENGTH_MM:
        raise InvalidInput(
            f"the scan is too large: it is {length_mm:.0f} mm long, above the limit of {MAX_LENGTH_MM:g}; "
            "give crop=x,y,z,radius around the part to measure",
            code="implausible_size",
        )
