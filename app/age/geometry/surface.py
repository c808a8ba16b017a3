"""Area-weighted samples of a surface, independent of the mesh resolution."""

from collections.abc import Callable, Sequence

import numpy as np

from app.age.geometry.face import estimate_face_direction, fit_face
from app.age.geometry.facets import Facets, compute_dot_products
from app.age.geometry.lattice import Lattice
from app.age.geometry.oriented_points import apply_smoothstep
from app.age.geometry.pose import Pose
from app.core.errors import InvalidInput
from app.core.records import Float64Array
from app.formats.meshes.triangles import FloatArray

SCALES_MM = {"fine": 0.75, "medium": 1.5, "coarse": 3.0}
# A fixed size keeps the statistics `sum`, `min` and `max` independent of the triangle count.
SAMPLE_SIZE = 256
# The margin is measured in full down to the first depth below the face, and fades out at the second.
_MARGIN_DEPTH_MM = (1.5, 4.0)
_D2_CELL_STEPS = 5
_D2_MAX_CELLS = 2500
_D2_BIN_MM = 0.02


class Surface:
    """A surface on the lattice of `pose`, with the face fitted to it.

    Without `window`, the samples cover the whole surface. With it, `pose` is the frame of a located face and
    they cover that face and its margin, weighted by `window(points)`.
    """

    def __init__(
        self, groups: Sequence[Facets], pose: Pose, window: Callable[[FloatArray], FloatArray] | None = None
    ) -> None:
        lattice = Lattice(groups, pose)
        self._curvatures = {name: lattice.compute_curvature(scale) for name, scale in SCALES_MM.items()}
        self._steps = lattice.steps
        self._outward_weight = (1 + abs(pose.outwardness)) / 2
        self.normals = self._curvatures["fine"].normals
        self.areas = lattice.compute_areas(self.normals)
        if self.areas.sum() <= max(pose.area_mm2 / 10, 1):
            raise InvalidInput(
                "the mesh's triangles do not form a surface: their normals cancel, or there are too few; "
                "check the scan in a mesh viewer",
                code="not_a_surface",
            )
        self.points = lattice.project_nodes(self.normals)
        normals = self._curvatures["medium"].normals
        if window is None:
            direction = estimate_face_direction(
                pose, self.points, self.areas, self._curvatures["fine"].curvedness
            )
            self.face = fit_face(self.points, normals, self.areas, direction)
            self.weights, self.face_areas = self.areas, self.face.membership * self.areas
        else:
            areas = self.areas * (window(self.points) + np.float32(1e-9))
            self.face = fit_face(self.points, normals, areas, np.array([0.0, 0.0, 1.0]))
            depths = -self.face.compute_relief_mm(self.face.transform_points(self.points))
            self.weights = areas * apply_smoothstep(depths, *_MARGIN_DEPTH_MM)
            self.face_areas = self.face.membership * areas

    def compute_sample(self, name: str) -> Float64Array:
        """Return `SAMPLE_SIZE` ascending values, each representing an equal fraction of the area."""
        match name.split("_"):
            case ["curvature", scale]:
                return self._blend_orientations(
                    _compute_quantile_means(self._curvatures[scale].curvature, self.weights)
                )
            case ["curvedness", scale]:
                return _compute_quantile_means(self._curvatures[scale].curvedness, self.weights)
            case ["roughness"]:
                difference = self.normals - self._curvatures["medium"].normals
                return _compute_quantile_means(
                    np.degrees(
                        2 * np.arcsin((np.sqrt(compute_dot_products(difference, difference)) / 2).clip(0, 1))
                    ),
                    self.weights,
                )
            case ["billowing"]:
                slopes = self.face.axes[0] @ (self.normals - self._curvatures["coarse"].normals)
                return _compute_quantile_means(np.degrees(np.abs(slopes)), self.face_areas)
            case ["relief"]:
                relief = self.face.compute_relief_mm(self.face.transform_points(self.points))
                return self._blend_orientations(_compute_quantile_means(relief, self.face_areas))
            case _:
                return self._compute_d2()

    def _blend_orientations(self, values: Float64Array) -> Float64Array:
        """Blend both signs where the patch is too flat to show its outside, keeping the result continuous."""
        return self._outward_weight * values - (1 - self._outward_weight) * values[::-1]

    def _compute_d2(self) -> Float64Array:
        """Return Osada's D2 distribution of point distances, computed over all pairs of cells."""
        blocks = (self._steps + _D2_CELL_STEPS // 2) // _D2_CELL_STEPS
        blocks -= blocks.min(axis=1, keepdims=True)
        cells = np.ravel_multi_index(tuple(blocks), tuple(blocks.max(axis=1) + 1))
        areas = np.bincount(cells, weights=self.areas)
        selected = np.argsort(-areas)[: min(np.count_nonzero(areas), _D2_MAX_CELLS)]
        areas = areas[selected]
        x, y, z, squares = (
            np.bincount(cells, weights=self.areas * values)[selected] / areas
            for values in (*self.points, compute_dot_products(self.points, self.points))
        )
        # The mean squared distance between two cells' points, which includes the spread within each.
        ones = np.ones_like(x)
        left, right = np.stack([squares, ones, -2 * x, -2 * y, -2 * z]).T, np.stack([ones, squares, x, y, z])
        totals = np.zeros(int(2 * np.sqrt(squares.max()) / _D2_BIN_MM) + 2)
        for start in range(0, len(areas), 64):
            rows, columns = slice(start, start + 64), slice(start, None)
            bins = (np.sqrt(np.abs(left[rows] @ right[:, columns])) / _D2_BIN_MM).astype(np.intp)
            weights = np.outer(areas[rows], areas[columns])
            weights[:, 64:] *= 2
            totals += np.bincount(bins.ravel(), weights=weights.ravel(), minlength=len(totals))
        return _compute_quantile_means((np.arange(len(totals)) + 0.5) * _D2_BIN_MM, totals)


def _compute_quantile_means(values: FloatArray, weights: FloatArray) -> Float64Array:
    """Return the weighted mean of `values` in each of `SAMPLE_SIZE` quantile bins."""
    order = np.argsort(values)
    weights = weights[order].astype(np.float64)
    mass, integral = (np.concatenate([[0], np.cumsum(terms)]) for terms in (weights, weights * values[order]))
    edges = np.linspace(0, mass[-1], SAMPLE_SIZE + 1)
    means: Float64Array = np.diff(np.interp(edges, mass, integral)) / edges[1]
    return means
