"""A map from the standard page into the mobile image: a homography, and a field of offsets for bent paper."""

from dataclasses import dataclass, replace

import cv2
import numpy as np
from scipy.spatial import KDTree
from scipy.spatial.distance import cdist

from app.formats.images.grayscale import Size
from app.matching.vision.images import CELL_PX, PX_PER_MM, Array, get_size

# Left, top, right and bottom in pixels of the standard page, each a multiple of `CELL_PX`.
Region = tuple[int, int, int, int]

MIN_CORRESPONDENCES = 6
NEIGHBOR_COUNT = 6
SPLINE_SPACING_PX = 18 * PX_PER_MM
# How far from the homography a correspondence may lie on flat paper and on bent paper.
FLAT_TOLERANCE_PX = 2 * PX_PER_MM
BENT_TOLERANCE_PX = 8 * PX_PER_MM


def transform_points(points: Array, homography: Array) -> Array:
    return cv2.perspectiveTransform(points.reshape(1, -1, 2), homography).reshape(points.shape)


def sample_image(image: Array, positions: Array, interpolation: int = cv2.INTER_LINEAR) -> Array:
    """`image` at (rows, columns, 2) float32 pixel positions."""
    return cv2.remap(image, positions, None, interpolation, None, cv2.BORDER_REPLICATE)


def get_cell_centers(region: Region, cell_px: int = CELL_PX) -> Array:
    """(rows, columns, 2) pixel positions."""
    xs, ys = (
        np.arange(region[axis], region[axis + 2], cell_px, dtype=np.float32) + (cell_px - 1) / 2
        for axis in (0, 1)
    )
    return np.dstack(np.meshgrid(xs, ys))


def sample_cells(field: Array, region: Region, positions: Array) -> Array:
    """A `field` of square cells that covers `region`, interpolated at pixel `positions`."""
    scale = field.shape[1] / (region[2] - region[0])
    matrix = np.column_stack([scale * np.eye(2), (0.5 - np.array(region[:2])) * scale - 0.5])
    return sample_image(field, cv2.transform(positions, matrix))


def expand_region(region: Region, margin_px: int) -> Region:
    left, top, right, bottom = region
    return left - margin_px, top - margin_px, right + margin_px, bottom + margin_px


@dataclass(frozen=True)
class Warp:
    homography: Array
    # (rows, columns, 2): how far each cell of `region` moves, in standard pixels, before the homography.
    offsets: Array
    region: Region

    @property
    def scale(self) -> float:
        """Mobile pixels for each standard pixel, at the center of `region`."""
        center = np.mean(np.reshape(self.region, (2, 2)), axis=0)
        origin, *ends = transform_points(center + np.array([[0, 0], [1, 0], [0, 1]]), self.homography)
        return float(abs(np.linalg.det(ends - origin)) ** 0.5)

    def map_points(self, points: Array) -> Array:
        """(rows, columns, 2) positions on the standard page as positions in the mobile image."""
        return transform_points(points + sample_cells(self.offsets, self.region, points), self.homography)

    def apply_flow(self, flow: Array, flow_region: Region, region: Region, cell_px: int = CELL_PX) -> Warp:
        """The warp over `region` that first moves each point by `flow`, a field that covers `flow_region`."""
        centers = get_cell_centers(region, cell_px)
        moves = sample_cells(flow, flow_region, centers)
        return replace(
            self, offsets=moves + sample_cells(self.offsets, self.region, centers + moves), region=region
        )

    def compute_offsets(self, standard: Array, mobile: Array) -> Array:
        """The offsets that take (n, 2) `standard` points to `mobile` points under this homography."""
        offsets: Array = transform_points(mobile, np.linalg.inv(self.homography)) - standard
        return offsets

    def add_moves(
        self, points: Array, moves: Array, spacings: tuple[int, ...], weights: Array | None = None
    ) -> Warp:
        """Add small `moves` at `points`, smoothed over each of `spacings` cells, coarse to fine.

        `weights` has a value for each component of `moves`.
        """
        weights = np.ones_like(moves) if weights is None else weights
        offsets = self.offsets.copy()
        for spacing in spacings:
            rows, columns = (side // spacing for side in offsets.shape[:2])
            x, y = (
                ((points - self.region[:2]) // (spacing * CELL_PX))
                .clip(0, (columns - 1, rows - 1))
                .astype(int)
                .T
            )
            sums = np.stack(
                [
                    np.bincount(y * columns + x, values, rows * columns)
                    for values in (*(moves * weights).T, *weights.T)
                ],
                1,
            )
            spread = cv2.GaussianBlur(sums.reshape(rows, columns, 4).astype(np.float32), (5, 5), 0.8)
            layer = spread[..., :2] / (spread[..., 2:] + 0.02)
            offsets += cv2.resize(layer, get_size(offsets))
            moves = moves - sample_cells(layer, self.region, points[None])[0]
        return replace(self, offsets=offsets)

    def compute_strain(self) -> Array:
        """How far the paper is stretched or sheared at each cell, as a fraction of its length."""
        slopes = (cv2.Sobel(self.offsets, cv2.CV_32F, dx, 1 - dx, scale=1 / (8 * CELL_PX)) for dx in (0, 1))
        strain: Array = np.hypot(*(cv2.magnitude(*cv2.split(slope)) for slope in slopes)).clip(max=0.5)
        return strain

    def warp_image(
        self,
        image: Array,
        mobile_size: Size,
        region: Region,
        level: int,
        interpolation: int = cv2.INTER_LINEAR,
    ) -> Array:
        """`region` at pyramid `level`. `image` shows the mobile image of `mobile_size` at any resolution."""
        cell_px = max(4 << level, CELL_PX if region[2] - region[0] > 256 else 4)
        positions = self.map_points(get_cell_centers(expand_region(region, cell_px), cell_px))
        scales = np.divide(get_size(image), mobile_size)
        positions = cv2.transform(positions, np.column_stack([np.diag(scales), (scales - 1) / 2]))
        step = cell_px >> level
        xs, ys = (
            cv2.resize(axis, None, fx=step, fy=step)[step:-step, step:-step] for axis in cv2.split(positions)
        )
        return cv2.remap(image, xs, ys, interpolation, None, cv2.BORDER_REPLICATE)


def fit_sheet_homography(standard: Array, mobile: Array) -> tuple[Array, Array] | None:
    """The homography of (n, 2) corresponding points and whether each is right; None if none is plausible."""
    if len(standard) < MIN_CORRESPONDENCES:
        return None
    for tolerance_px in (FLAT_TOLERANCE_PX, BENT_TOLERANCE_PX):
        if (homography := _fit_homography(standard, mobile, tolerance_px)) is None:
            continue
        offsets = transform_points(mobile, np.linalg.inv(homography)) - standard
        is_inlier = np.linalg.norm(offsets, axis=1) < tolerance_px
        if tolerance_px == BENT_TOLERANCE_PX or is_inlier.mean() > 0.75:
            is_inlier = (_count_consistent_neighbors(standard, offsets) >= 2) & (
                is_inlier | (tolerance_px == BENT_TOLERANCE_PX)
            )
            if is_inlier.sum() >= MIN_CORRESPONDENCES:
                return homography, is_inlier
    return None


def fit_warp(standard: Array, mobile: Array, region: Region) -> Warp | None:
    """The warp through (n, 2) corresponding points, some of them wrong; None if no plausible one fits."""
    if (fit := fit_sheet_homography(standard, mobile)) is None:
        return None
    homography, is_inlier = fit
    offsets = transform_points(mobile, np.linalg.inv(homography)) - standard
    return Warp(homography, _interpolate_offsets(standard[is_inlier], offsets[is_inlier], region), region)


def _fit_homography(standard: Array, mobile: Array, tolerance_px: float) -> Array | None:
    """The result is affine where the points are too few or too close together to determine perspective."""
    inverses = []
    if len(standard) >= 12 and np.linalg.eigvalsh(np.cov(standard.T))[0] > (12 * PX_PER_MM) ** 2:
        inverses.append(cv2.findHomography(mobile, standard, cv2.RANSAC, tolerance_px, maxIters=300)[0])
    for estimate in (cv2.estimateAffine2D, cv2.estimateAffinePartial2D):
        affine = estimate(mobile, standard, ransacReprojThreshold=tolerance_px, maxIters=300)[0]
        inverses.append(None if affine is None else np.vstack([affine, [0, 0, 1]]))
    homographies = (
        np.linalg.pinv(inverse) for inverse in inverses if inverse is not None and np.isfinite(inverse).all()
    )
    return next(
        (homography for homography in homographies if _is_plausible(homography, standard.mean(axis=0))), None
    )


def _is_plausible(homography: Array, center: Array) -> bool:
    """Whether a camera could see a page around `center` so: not mirrored, collapsed or nearly edge-on."""
    corners = center + 120.0 * PX_PER_MM * np.array([[-1, -1], [1, -1], [1, 1], [-1, 1]])
    depths = (corners @ homography[2, :2] + homography[2, 2]) * np.sign(homography[2] @ [*center, 1])
    if depths.min() <= 0.35 * depths.max():
        return False
    origin, *ends = transform_points(center + np.array([[0.0, 0], [1, 0], [0, 1]]), homography)
    longest, shortest = np.linalg.svd(ends - origin, compute_uv=False)
    return bool(np.linalg.det(ends - origin) > 0 and shortest > max(0.05, 0.45 * longest) and longest < 12)


def compare_with_neighbors(points: Array, offsets: Array, neighbor_count: int) -> tuple[Array, Array]:
    """Two (n, neighbors) arrays: the distance to each nearest neighbor, and how far their offsets differ."""
    nearest = KDTree(points).query(points, min(neighbor_count + 1, len(points)))
    distances, rows = (result[:, 1:] for result in nearest)
    return distances, np.linalg.norm(offsets[rows] - offsets[:, None], axis=2)


def _count_consistent_neighbors(points: Array, offsets: Array) -> Array:
    """How many of each point's neighbors could lie on one sheet with it. Paper bends but does not stretch."""
    distances, errors_px = compare_with_neighbors(points, offsets, NEIGHBOR_COUNT)
    # A crease can shear a few millimeters of paper far more than a few centimeters.
    tolerance_px = 0.6 * PX_PER_MM + 0.12 * (distances + np.minimum(distances, 15 * PX_PER_MM))
    counts: Array = np.count_nonzero(errors_px < tolerance_px, axis=1)
    return counts


def refit_warp(warp: Warp, standard: Array, mobile: Array) -> Warp:
    """The warp through (n, 2) correct correspondences that has the homography of `warp`."""
    offsets = warp.compute_offsets(standard, mobile)
    spline = replace(warp, offsets=_interpolate_offsets(standard, offsets, warp.region))
    return spline.add_moves(
        standard, offsets - sample_cells(spline.offsets, warp.region, standard[None])[0], (8, 4)
    )


def _interpolate_offsets(points: Array, offsets: Array, region: Region) -> Array:
    """A thin-plate spline through local averages of `offsets`, which extrapolates a fold."""
    _, groups, counts = np.unique(
        (points // SPLINE_SPACING_PX) @ (1, 4096), return_inverse=True, return_counts=True
    )
    means = np.column_stack([np.bincount(groups, column) / counts for column in (*points.T, *offsets.T)])
    knots = means[:, :2] / SPLINE_SPACING_PX
    linear = np.column_stack([np.ones(len(knots)), knots])
    # The corner block regularizes the linear part, which collinear knots would leave undetermined.
    system = np.block(
        [
            [_compute_spline_kernel(knots, knots) + np.diag(0.3 / counts), linear],
            [linear.T, -np.diag([1e-6, 1, 1])],
        ]
    )
    weights = np.linalg.solve(system, np.vstack([means[:, 2:], np.zeros((3, 2))]))
    grid = get_cell_centers(region, 8 * CELL_PX)
    nodes = grid.reshape(-1, 2) / SPLINE_SPACING_PX
    values = _compute_spline_kernel(nodes, knots) @ weights[:-3] + weights[-3] + nodes @ weights[-2:]
    field: Array = cv2.resize(values.reshape(grid.shape).astype(np.float32), None, fx=8, fy=8)
    return field


def _compute_spline_kernel(points: Array, knots: Array) -> Array:
    squared = cdist(points, knots, "sqeuclidean")
    kernel: Array = squared * np.log(squared + 1e-9) / 2
    return kernel
