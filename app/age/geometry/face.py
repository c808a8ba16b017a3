"""Locate the symphyseal face within a scan and fit a smooth reference surface to it."""

from dataclasses import dataclass

import numpy as np

from app.age.geometry.oriented_points import apply_smoothstep, normalize_vector
from app.age.geometry.pose import CLOSED_MESH_NORMAL_LENGTH, Pose
from app.core.records import Float64Array
from app.formats.meshes.triangles import FloatArray

_ITERATIONS = 5
_CREASE_POWER = 8
_INITIAL_DIRECTION_WEIGHT = 0.5
# Membership is 1 up to the first value of each pair and falls smoothly to 0 at the second.
_TILT_DEGREES = (25.0, 55.0)
_DEPTH_MM = (2.0, 5.0)
_FRONT_SOFTNESS_MM = 2.0
_RESIDUAL_SCALE_MM = 0.25


@dataclass(frozen=True)
class Face:
    # The rows are the long axis, the short axis and the outward normal.
    axes: Float64Array
    center: Float64Array
    # Coefficients of `_build_height_terms`: the height of the reference surface above the face's plane.
    coefficients: Float64Array
    # A weight from 0 to 1 for each point passed to `fit_face`.
    membership: FloatArray

    def transform_points(self, points: FloatArray) -> FloatArray:
        local_points: FloatArray = self.axes.astype(np.float32) @ (
            points - self.center.astype(np.float32)[:, None]
        )
        return local_points

    def compute_relief_mm(self, local_points: FloatArray) -> FloatArray:
        relief: FloatArray = local_points[2] - self.coefficients.astype(np.float32) @ _build_height_terms(
            local_points
        )
        return relief


def estimate_face_direction(
    pose: Pose, points: FloatArray, areas: FloatArray, curvedness: FloatArray
) -> Float64Array:
    """Return the mean normal. On a watertight scan, where it vanishes, point away from the cap's crease."""
    creases = points[1:] @ (areas * curvedness.astype(np.float64) ** _CREASE_POWER)
    # The pubic body is a plate with the face on its edge, so the axis with more spread is favoured.
    axis = np.abs(creases * pose.spreads_mm[1:] ** 2).argmax()
    face_direction = pose.mean_normal.copy()
    closedness = max(1 - float(np.linalg.norm(face_direction)) / CLOSED_MESH_NORMAL_LENGTH, 0)
    face_direction[1 + axis] -= np.copysign(closedness, creases[axis])
    return face_direction


def fit_face(
    points: FloatArray, normals: FloatArray, areas: FloatArray, face_direction: Float64Array
) -> Face:
    """Fit the outermost surface whose smoothed `normals` (3, n) point roughly along `face_direction`.

    Membership is continuous and the iteration count is fixed, so the result is continuous in the input.
    """
    outward = initial = normalize_vector(face_direction)
    for _ in range(_ITERATIONS):
        # The initial direction keeps the search from drifting over a bevelled margin onto the body.
        direction = normalize_vector(outward + _INITIAL_DIRECTION_WEIGHT * initial)
        membership = _compute_membership(points, normals, areas, direction.astype(np.float32))
        outward = normalize_vector(normals @ (membership * areas) + 1e-6 * direction)

    weights = (membership * areas).astype(np.float64)
    weights /= weights.sum()
    center = points @ weights
    offsets = points - center[:, None]
    projection = np.eye(3) - np.outer(outward, outward)
    long_axis = np.linalg.eigh(projection @ ((offsets * weights) @ offsets.T) @ projection)[1][:, -1]
    long_axis *= np.copysign(1, long_axis[0])
    axes = np.stack([long_axis, np.cross(outward, long_axis), outward])
    local_points = axes @ offsets
    return Face(
        axes, center, _fit_heights(local_points[:, weights > 1e-12], weights[weights > 1e-12]), membership
    )


def _fit_heights(local_points: FloatArray, weights: Float64Array) -> Float64Array:
    """Fit by iteratively reweighted least squares, which limits the influence of the margin."""
    terms, residuals = _build_height_terms(local_points), np.zeros_like(weights)
    for _ in range(_ITERATIONS):
        weighted = terms * (weights / np.hypot(residuals, _RESIDUAL_SCALE_MM))
        coefficients: Float64Array = np.linalg.lstsq(weighted @ terms.T, weighted @ local_points[2])[0]
        residuals = local_points[2] - coefficients @ terms
    return coefficients


def _compute_membership(
    points: FloatArray, normals: FloatArray, areas: FloatArray, outward: FloatArray
) -> FloatArray:
    one_at, zero_at = np.cos(np.radians(_TILT_DEGREES)).tolist()
    tilt_weights = apply_smoothstep(outward @ normals, one_at, zero_at) + np.float32(1e-9)
    heights = outward @ points
    # A softmax-weighted mean height is close to the maximum but robust to a small osteophyte.
    softmax_weights = (
        tilt_weights
        * areas
        * np.exp((heights - heights.max()).clip(-60) / _FRONT_SOFTNESS_MM).astype(np.float64)
    )
    front = float(softmax_weights @ heights / softmax_weights.sum())
    membership: FloatArray = tilt_weights * (apply_smoothstep(front - heights, *_DEPTH_MM) + np.float32(1e-9))
    return membership


def _build_height_terms(local_points: FloatArray) -> FloatArray:
    """Return the terms 1, x, y and x². A y² term would absorb the rim and the depression inside it."""
    x, y = local_points[0] / 10, local_points[1] / 10
    return np.stack([np.ones_like(x), x, y, x * x])
