"""Judge whether a facet is a symphyseal face, and of which side.

The face is a straight oval on the edge of a plate, the pubic body. It ends in a corner at the pubic crest
and slopes off into the inferior ramus, and no other bone lies in front of its plane. The iliac crest and the
ischial tuberosity are also edges of plates, but they arch along their length and continue past their ends.
"""

import math
from dataclasses import dataclass
from typing import Self

import numpy as np

from app.age.geometry.face_search import FaceCandidate
from app.age.geometry.oriented_points import OrientedPoints, apply_smoothstep
from app.formats.meshes.options import Side
from app.formats.meshes.triangles import FloatArray

_MIN_WALL_AREA_MM2 = 20.0
_MIN_QUADRIC_AREA_MM2 = 120.0
_MIN_END_AREA_MM2 = 15.0
_MAX_WALL_DEPTH_MM = 18.0
_MIN_CORNER_DIFFERENCE_MM2 = 80.0
_MIN_DORSAL_OFFSET_MM = 1.0


@dataclass(frozen=True)
class FaceShape:
    """A candidate and the bone behind it, in mm, mm² and degrees. NaN means that the scan lacks the part."""

    length: float
    width: float
    # Curvatures in 1/m: along the middle of the long axis, and the twist about that axis.
    arch: float
    twist: float
    # The thickness of the plate at 7 and at 16 mm behind the face.
    neck_thickness: float
    body_thickness: float
    # How much thicker the plate is at 8 than at 3 mm: the rim of a face is as wide as the bone behind it.
    flare: float
    # How much the plate thickens over 10 mm along the face: the iliac crest swells towards its tubercle.
    wedge: float
    # The length of the mean normal within 18 mm: small where two parallel walls lie behind the face.
    openness: float
    # How far the shorter and the longer of the plate's two walls extend behind the face.
    wall_depths: tuple[float, float]
    # How steeply the edge of the plate falls away past the gentler and the steeper end of the face.
    end_slopes: tuple[float, float]
    # The area that faces along the long axis, at the end that has more of it.
    corner_area: float
    # How far the scan extends along the long axis, at the same two ends.
    reaches: tuple[float, float]
    # The part of the face that is within about 20 degrees of its plane.
    flat_area: float
    # The area near or in front of the face's plane, outside the face.
    obstructing_area: float
    # The area close behind the face that faces backwards, as on a ramus.
    back_area: float

    @classmethod
    def from_candidate(cls, candidate: FaceCandidate) -> Self:
        bone, weights = candidate.neighborhood, candidate.weights / candidate.weights.sum()
        (along, across, height), normals, areas = bone.points, bone.normals, bone.areas
        distances = np.linalg.norm(bone.points, axis=0)
        length, width = (4 * np.sqrt(np.square(bone.points[:2]) @ weights)).tolist()
        middle = weights * apply_smoothstep(np.abs(along), 10, 16)
        terms = np.stack([np.ones_like(along), along, across])
        curvatures = 1000 * np.linalg.lstsq((terms * middle) @ terms.T, (terms * middle) @ normals[:2].T)[0]

        central_areas = areas * apply_smoothstep(np.abs(along), 8, 12) * (np.abs(across) < 25)
        walls = [central_areas * (sign * normals[1]).clip(0) for sign in (1, -1)]
        depths = [float(-height.min(initial=0, where=wall > 0.5)) for wall in walls]

        def measure_thickness(depth: float) -> float:
            first, second = (wall * apply_smoothstep(np.abs(height + depth), 2, 4) for wall in walls)
            if min(first.sum(), second.sum()) < _MIN_WALL_AREA_MM2:
                return np.nan
            return float(first @ across / first.sum() - second @ across / second.sum())

        on_plate = (np.abs(across) < 14) & (areas > 0.5)
        plate_areas = areas * apply_smoothstep(distances, 26, 32) * on_plate
        edge_areas = plate_areas * apply_smoothstep(np.abs(normals[1]), 0.4, 0.7) * (normals[2] > -0.5)
        ends, corner_areas = [], []
        for sign in (1, -1):
            end = edge_areas * apply_smoothstep(sign * along, length / 2, length / 2 - 4)
            slope = np.degrees(np.arctan2(sign * end @ normals[0], end @ normals[2]))
            reach = float((sign * along).max(initial=0, where=on_plate))
            ends.append((float(slope) if end.sum() > _MIN_END_AREA_MM2 else 0.0, reach))
            corner = apply_smoothstep(sign * normals[0], 0.8, 0.5) * (sign * along > 4)
            corner_areas.append(float(plate_areas @ corner))

        (gentle_slope, gentle_reach), (steep_slope, steep_reach) = sorted(ends)
        near_areas = areas * apply_smoothstep(distances, 16, 20) + 1e-12
        beside = apply_smoothstep(height, -3, -7) * apply_smoothstep(distances, 32, 28)
        behind = apply_smoothstep(distances, 18, 24) * apply_smoothstep(normals[2], -0.8, -0.5)
        return cls(
            length=length,
            width=width,
            arch=float(curvatures[1, 0]),
            twist=float(abs(curvatures[1, 1])),
            neck_thickness=measure_thickness(7),
            body_thickness=measure_thickness(16),
            flare=measure_thickness(8) - measure_thickness(3),
            wedge=abs(_measure_wall_slope(bone, 1) - _measure_wall_slope(bone, -1)),
            openness=float(np.linalg.norm(normals @ near_areas) / near_areas.sum()),
            wall_depths=(min(*depths, _MAX_WALL_DEPTH_MM), min(max(depths), _MAX_WALL_DEPTH_MM)),
            end_slopes=(gentle_slope, steep_slope),
            corner_area=max(corner_areas),
            reaches=(gentle_reach, steep_reach),
            flat_area=float(candidate.weights @ apply_smoothstep(normals[2], 0.97, 0.9)),
            obstructing_area=float(areas @ (beside + apply_smoothstep(height, 6, 4))),
            back_area=float(areas @ behind),
        )

    @property
    def bevel_score(self) -> float:
        """Lower for the face than for a facet near it, which is less flat and has more back surface."""
        return self.back_area / 200 - 3 * math.log1p(self.flat_area)

    def compute_properties(self) -> dict[str, tuple[float, float]]:
        """Return each property's value and its weight, which is 0 where the scan does not show it."""
        gentle_slope, steep_slope = self.end_slopes
        has_body = float(np.interp(self.wall_depths[1], (8, 14), (0, 1)))
        # Only a scan that extends well past the face must show how the face ends.
        shows_ends = has_body * np.interp(self.reaches, (23, 27), (0, 1))
        # An end that the trim has cut off cannot be judged, and counts only a little against the face.
        is_cut = gentle_slope < 10 and self.reaches[0] < 24 and self.reaches[1] < 32
        end_weight = float(shows_ends.max()) * (0.3 if is_cut and steep_slope < 45 else 1)
        # The corner of a long face lies farther out.
        corner_weight = end_weight * float(np.interp(max(self.reaches) - self.length / 2, (3, 11), (0.3, 1)))
        # A small face arches more, but then both of its ends are in the scan.
        open_weight = has_body * float(np.interp(gentle_slope, (10, 35), (1, 0)))
        arch = self.arch * min(self.length / 33, 1)
        missing_walls = float(np.isnan(self.neck_thickness) + 0.4 * np.isnan(self.body_thickness))
        properties = {
            "length": (self.length, 1.0),
            "width": (self.width, 1.0),
            "elongation": (self.length / max(self.width, 1e-6), 1.0),
            "arch": (arch, 1 - open_weight),
            "open_arch": (arch, open_weight),
            "twist": (self.twist, 1.0),
            "neck": (self.neck_thickness, 1.0),
            "body": (self.body_thickness, 1.0),
            "taper": (self.neck_thickness - self.body_thickness, 1.0),
            "flare": (self.flare, has_body),
            "wedge": (self.wedge, 1.0),
            "openness": (self.openness, has_body),
            "plate": (missing_walls, has_body),
            "flatness": (self.flat_area, has_body * (gentle_slope < 10)),
            "walls": (self.wall_depths[1] - self.wall_depths[0], (1 + 2 * has_body) / 3),
            "lower_end": (gentle_slope, end_weight),
            "upper_end": (steep_slope, corner_weight),
            "corner": (self.corner_area, corner_weight),
            "obstruction": (self.obstructing_area, 1.0),
            "back": (self.back_area, 1.0),
        }
        return {name: (0.0, 0.0) if np.isnan(pair[0]) else pair for name, pair in properties.items()}


def _measure_wall_slope(bone: OrientedPoints, sign: int) -> float:
    """Return the slope along the face, in mm per 10 mm, of a quadric fitted to the wall on side `sign`."""
    along, across, height = bone.points
    weights = bone.areas * apply_smoothstep(sign * bone.normals[1], 0.75, 0.5) * (sign * across > -6)
    weights *= apply_smoothstep(height, -5, -2) * apply_smoothstep(
        np.linalg.norm(bone.points, axis=0), 20, 24
    )
    if weights.sum() < _MIN_QUADRIC_AREA_MM2:
        return np.nan
    x, z = along / 10, height / 10 + 1
    terms = np.stack([np.ones_like(x), x, z, x * x, x * z, z * z])
    return float(np.linalg.lstsq((terms * weights) @ terms.T, (terms * weights) @ across)[0][1])


def detect_side(candidate: FaceCandidate, hip_center: FloatArray | None) -> Side | None:
    """Return the side of the bone, or None if the scan does not show it clearly.

    The superior end has the corner. The dorsal side is the one towards `hip_center`, on a whole hip bone;
    on a fragment it is the one towards which the body leans and bows.
    """
    bone = candidate.neighborhood
    (along, across, height), normals = bone.points, bone.normals
    areas = bone.areas * apply_smoothstep(np.linalg.norm(bone.points, axis=0), 26, 32)
    superior = areas @ (np.sign(along) * apply_smoothstep(np.sign(along) * normals[0], 0.85, 0.6))
    if hip_center is not None:
        dorsal = candidate.axes[1] @ (hip_center - candidate.center)
    else:
        band = areas * apply_smoothstep(np.abs(along), 8, 12) * apply_smoothstep(np.abs(height + 13), 2, 4)
        walls = [band * (sign * normals[1]).clip(0) for sign in (1, -1)]
        if min(wall.sum() for wall in walls) < _MIN_WALL_AREA_MM2:
            return None
        lean = np.mean([np.average(across, weights=wall) for wall in walls])
        terms = np.stack([np.ones_like(along), along, height, along**2])
        weighted = terms * areas * apply_smoothstep(height, -6, -2)
        bow = -(16**2) * np.linalg.lstsq(weighted @ terms.T, weighted @ across)[0][3]
        dorsal = lean + bow
    if abs(superior) < _MIN_CORNER_DIFFERENCE_MM2 or abs(dorsal) < _MIN_DORSAL_OFFSET_MM:
        return None
    return "left" if superior * dorsal > 0 else "right"
