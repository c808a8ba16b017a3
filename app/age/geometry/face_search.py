"""Find the flat facets on the edges of a bone that could be the symphyseal face.

Each facet is a fixed point of a mean-shift iteration with smooth weights of bounded support. It depends only
on the bone near the facet, and not on the seed, so it is the same on a whole hip bone and on a trimmed scan.
"""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from app.age.geometry.oriented_points import (
    OrientedPoints,
    apply_smoothstep,
    build_sphere_directions,
    normalize_vector,
)
from app.formats.meshes.triangles import FloatArray

_SEED_DIRECTIONS = build_sphere_directions(50)
_MIN_SEED_AREA_MM2 = 10.0
_SEED_RADIUS_MM, _NEIGHBORHOOD_MM = 38.0, 48.0
# Each weight is 1 up to the first value of its pair and falls smoothly to 0 at the second.
_BODY_RADIUS_MM = (8.0, 18.0)
_FACE_RADIUS_MM = (18.0, 28.0)
_TILT_COSINES = tuple(np.cos(np.radians([20.0, 50.0])).tolist())
# A shallower range would cut the face off from a protruding margin, and make that margin a fixed point.
_DEPTH_MM = (3.0, 8.0)
_FRONT_SOFTNESS_MM = 2.0
# A rounded edge is equally flat in every direction, so only the body's direction holds the facet in place.
# It is measured around a point inside the bone, which does not move when the facet rolls over the edge.
_BODY_DIRECTION_WEIGHT, _BODY_DEPTH_MM = 0.5, 4.0
# Two states are compared by the distance between their centers and between the tips of normals this long.
_NORMAL_LENGTH_MM = 10.0
_SEED_TOLERANCE_MM, _DUPLICATE_DISTANCE_MM = 0.1, 2.5
_MAX_ITERATIONS = 60


@dataclass(frozen=True)
class FaceCandidate:
    center: FloatArray
    # The rows are the long axis, the short axis and the outward normal.
    axes: FloatArray
    # The bone around the facet, in the frame of `center` and `axes`.
    neighborhood: OrientedPoints
    # The area in mm² that each point of `neighborhood` contributes to the facet.
    weights: FloatArray

    def compute_separation_mm(self, other: FaceCandidate) -> float:
        """Return a distance that includes the angle between the normals: 30 degrees count as about 5 mm."""
        first, second = (_encode_state(each.center, each.axes[2]) for each in (self, other))
        return float(np.linalg.norm(first - second))


def find_candidates(surface: OrientedPoints, outward: FloatArray) -> list[FaceCandidate]:
    """Fit a facet from the outermost patch of `surface` in each direction that does not oppose `outward`."""
    directions = _SEED_DIRECTIONS[_SEED_DIRECTIONS @ outward >= 0]
    heights = directions @ surface.points
    alignment = apply_smoothstep(directions @ surface.normals, 0.9, 0.6)
    seeds = surface.areas * alignment * np.exp((heights - heights.max(axis=1, keepdims=True)) / 2)
    seed_areas = seeds.sum(axis=1)
    visited: list[FloatArray] = []
    fits = (
        _fit_seed(surface, surface.points @ seeds[index] / seed_areas[index], directions[index], visited)
        for index in np.argsort(-seed_areas)[: np.count_nonzero(seed_areas > _MIN_SEED_AREA_MM2)]
    )
    return [candidate for candidate in fits if candidate]


def _fit_seed(
    surface: OrientedPoints, center: FloatArray, normal: FloatArray, visited: list[FloatArray]
) -> FaceCandidate | None:
    """Iterate from `center` and `normal`. Return None on joining the path of an earlier seed in `visited`."""
    nearby = surface.select(surface.compute_distances(center) < _SEED_RADIUS_MM)
    if not nearby.areas.size:
        return None
    earlier_states = np.reshape(visited, (-1, 6))
    for center, normal, _ in _iter_shifts(nearby, center, normal, _SEED_TOLERANCE_MM):  # noqa: B020
        visited.append(_encode_state(center, normal))
        if (np.square(earlier_states - visited[-1]).sum(axis=1) < _DUPLICATE_DISTANCE_MM**2).any():
            return None
    return fit_candidate(surface, center, normal, tolerance_mm=_SEED_TOLERANCE_MM)


def fit_candidate(
    surface: OrientedPoints,
    center: FloatArray,
    normal: FloatArray,
    *,
    fixed: bool = False,
    tolerance_mm: float = 1e-4,
) -> FaceCandidate:
    """Converge from `center` and `normal`. With `fixed`, the center moves only along the normal."""
    nearby = surface.select(surface.compute_distances(center) < _NEIGHBORHOOD_MM)
    *_, (center, normal, weights) = _iter_shifts(nearby, center, normal, tolerance_mm, fixed)
    offsets = nearby.points - center[:, None]
    in_plane = offsets - np.outer(normal, normal @ offsets)
    long_axis = np.linalg.eigh((in_plane * weights) @ in_plane.T)[1][:, -1]
    axes = np.stack([long_axis, np.cross(normal, long_axis), normal])
    neighborhood = OrientedPoints(axes @ offsets, axes @ nearby.normals, nearby.areas)
    return FaceCandidate(center, axes, neighborhood, weights)


def _iter_shifts(
    surface: OrientedPoints, center: FloatArray, normal: FloatArray, tolerance_mm: float, fixed: bool = False
) -> Iterator[tuple[FloatArray, FloatArray, FloatArray]]:
    """Yield the center, normal and weights after each step, until one is shorter than `tolerance_mm`."""
    for _ in range(_MAX_ITERATIONS):
        state = _encode_state(center, normal)
        shifted, normal, weights = _shift_facet(surface, center, normal)
        center = center + normal * (normal @ (shifted - center)) if fixed else shifted
        yield center, normal, weights
        if np.linalg.norm(_encode_state(center, normal) - state) < tolerance_mm:
            return


def _encode_state(center: FloatArray, normal: FloatArray) -> FloatArray:
    return np.concatenate([center, _NORMAL_LENGTH_MM * normal])


def _shift_facet(
    surface: OrientedPoints, center: FloatArray, normal: FloatArray
) -> tuple[FloatArray, FloatArray, FloatArray]:
    """Return the center, normal and weights of the outermost surface that faces away from the body."""
    body_distances = surface.compute_distances(center - _BODY_DEPTH_MM * normal)
    body_weights = surface.areas * (apply_smoothstep(body_distances, *_BODY_RADIUS_MM) + 1e-12)
    body_direction = normalize_vector(surface.normals @ body_weights)
    direction = normalize_vector(normal + _BODY_DIRECTION_WEIGHT * body_direction)
    weights = apply_smoothstep(direction @ surface.normals, *_TILT_COSINES)
    weights *= apply_smoothstep(surface.compute_distances(center), *_FACE_RADIUS_MM)
    weights = surface.areas * (weights + 1e-15)
    heights = (normal @ surface.points - normal @ center).clip(-20, 20)
    # A softmax-weighted mean height is close to the maximum but robust to a small osteophyte.
    softmax_weights = weights * np.exp(heights / _FRONT_SOFTNESS_MM)
    front = softmax_weights @ heights / softmax_weights.sum()
    weights *= apply_smoothstep(front - heights, *_DEPTH_MM) + 1e-15
    return surface.points @ weights / weights.sum(), normalize_vector(surface.normals @ weights), weights
