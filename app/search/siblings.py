"""Tells siblings (pages of one layout) apart, by comparing them with the photo only where they differ.

Noise over a whole page outweighs one changed digit, so a global score cannot do this. Positions are x + iy,
in pixels of the thumbnail of a reference page to which the photo was aligned.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

import cv2
import numpy as np

from app.matching.vision.alignment import Alignment
from app.matching.vision.images import Array, Box, halve_image, to_gray
from app.matching.vision.warp import transform_points
from app.search.descriptors import (
    DESCRIPTOR_DTYPE,
    KEYPOINT_PX_PER_MM,
    THUMBNAIL_PX_PER_MM,
    PageDescription,
    resize_by,
    unpack_poses,
)

KEYPOINT_ZOOM = THUMBNAIL_PX_PER_MM / KEYPOINT_PX_PER_MM
_MIN_SHARED_KEYPOINTS, _MAX_CODE_DISTANCE = 10, 14
_MAX_DIFFERENCES = 5
# It keeps faint marks on blank paper from ranking above changed characters.
_MIN_LOCAL_ENERGY = 1.0
_MIN_LEVEL, _BACKGROUND_LEVEL, _BACKGROUND_CELLS = 0.0006, 0.005, 15
_MAX_ANCHORS, _MOVE_RADIUS_PX, _GRID_PX = 150, 100, 24
# Less lets fine print alias at half the resolution, and more hides a changed digit.
_SMOOTHING_PX = 1.1
# A patch holds a few characters. Its window adds the largest shift and a border for the filters.
_PATCH_WIDTH, _PATCH_HEIGHT, _MAX_SHIFT_PX, _BORDER_PX = 21, 15, 4, 4
_WINDOW_HEIGHT, _WINDOW_WIDTH = (
    side + 2 * (_MAX_SHIFT_PX + _BORDER_PX) for side in (_PATCH_HEIGHT, _PATCH_WIDTH)
)
_WINDOW_GRID = np.add.outer(
    1j * (np.arange(_WINDOW_HEIGHT) - _WINDOW_HEIGHT // 2), np.arange(_WINDOW_WIDTH) - _WINDOW_WIDTH // 2
).astype(np.complex64)
_CENTER = (slice(_MAX_SHIFT_PX, -_MAX_SHIFT_PX),) * 2
_OFFSETS = _WINDOW_GRID[_BORDER_PX:-_BORDER_PX, _BORDER_PX:-_BORDER_PX][_CENTER].ravel()
_WEIGHTS = np.exp(-((_OFFSETS.real / 11) ** 2) - (_OFFSETS.imag / 8) ** 2)
# The cost of a unit of each deformation in `_compute_errors`, relative to the energy of the patch.
_PENALTIES = np.array([0.1, 0.01, 0.01, 0.05, 0.05, 0.1, 2, 2, 2, 2], np.float32)
_NOISE_ENERGY = 1.5
# The bounds of the fraction of a patch's energy that one page must leave unexplained in the other to differ.
_SEPARATION_RANGE = (0.03, 0.1)
# It discounts faint fine print, which two thumbnails of one sheet never show alike.
_FINE_PRINT_ENERGY = 40
# Votes and preferences lie in -1..1. The matcher can miss a replaced digit, but seldom added ink, so a far
# weaker vote refutes a page where ink is replaced. At a clear entry, the photo must positively prefer it.
_REFUTING_VOTE, _REFUTING_REPLACED_VOTE, _CONFIRMING_PREFERENCE = 0.45, 0.07, 0.04


def decode_thumbnail(page: PageDescription) -> Array:
    return np.asarray(cv2.imdecode(np.frombuffer(page.thumbnail, np.uint8), cv2.IMREAD_GRAYSCALE))


def _to_points(positions: Array) -> Array:
    return positions.astype(np.complex64)[..., None].view(np.float32)


def _smooth_thumbnail(gray: Array) -> Array:
    return cv2.GaussianBlur(gray, (5, 5), _SMOOTHING_PX)


class RegisteredPage:
    def __init__(self, gray: Array, small: Array | None = None, mapping: Mapping | None = None) -> None:
        """`mapping` leads from the reference to `gray`. `small` is the result at half the resolution."""
        self.gray, self._mapping = gray, mapping
        # In the photo, the regions in which pages are not compared.
        self.ignored_boxes: Sequence[Box] = ()
        self.small = _smooth_thumbnail(gray)[::2, ::2].copy() if small is None else small

    @cached_property
    def detail(self) -> Array:
        """`small` after a band-pass filter."""
        return cv2.subtract(self.small, cv2.blur(self.small, (5, 5)), dtype=cv2.CV_32F)

    @cached_property
    def contrast(self) -> float:
        """The amplitude of strong strokes in `detail`."""
        amplitudes = np.abs(self.detail[4::3, 4::7]).ravel()
        rank = len(amplitudes) * 99 // 100
        return max(float(np.partition(amplitudes, rank)[rank]), 4)

    @cached_property
    def energy(self) -> Array:
        return _pool_cells(np.square(self.detail)) / self.contrast**2

    def cut_windows(self, centers: Array) -> Array:
        """Return the band-pass filtered (n, rows, columns) neighborhoods of `centers`."""
        if self._mapping:
            centers = centers + self._mapping.interpolate_moves(centers)
        points = _to_points(centers[:, None, None] + _WINDOW_GRID).reshape(-1, _WINDOW_WIDTH, 2)
        if self._mapping:
            points = cv2.perspectiveTransform(points, self._mapping.homography)
        stack: Array = cv2.remap(self.gray, points, None, cv2.INTER_CUBIC, None, cv2.BORDER_REPLICATE).astype(
            np.float32
        )
        stack = (cv2.GaussianBlur(stack, (5, 5), 0.8) - cv2.GaussianBlur(stack, (9, 9), 2.5)) / self.contrast
        windows: Array = stack.reshape(-1, _WINDOW_HEIGHT, _WINDOW_WIDTH)[
            :, _BORDER_PX:-_BORDER_PX, _BORDER_PX:-_BORDER_PX
        ]
        # Horizontal rules would outweigh the characters beside them.
        windows -= windows.mean(axis=2, keepdims=True)
        return windows


@dataclass(frozen=True)
class Mapping:
    """A smooth displacement, for paper that a sheet feeder stretched, followed by a homography."""

    homography: Array
    anchors: Array
    moves: Array

    def _compute_weights(self, positions: Array) -> Array:
        offsets = (self.anchors - positions[:, None]) * (1 / _MOVE_RADIUS_PX)
        weights: Array = 1 / (1 + offsets.real**2 + offsets.imag**2)
        cubes: Array = weights * weights * weights
        return cubes

    def interpolate_moves(self, positions: Array) -> Array:
        """Return a weighted mean of the `moves` near each of `positions`."""
        weights = self._compute_weights(positions)
        moves: Array = weights @ self.moves / weights.sum(axis=1)
        return moves

    def drop_outliers(self) -> Mapping:
        """An anchor on a changed entry or on a rule moves unlike the mean of the other anchors near it."""
        weights = self._compute_weights(self.anchors)
        np.fill_diagonal(weights, 0)
        deviations = np.abs(self.moves - weights @ self.moves / weights.sum(axis=1))
        is_kept = deviations <= 3 * np.median(deviations) + 0.2
        return Mapping(self.homography, self.anchors[is_kept], self.moves[is_kept])

    def warp_small(self, smooth: Array, shape: tuple[int, ...]) -> Array:
        """Resample a smoothed thumbnail on a half-resolution reference of `shape`."""
        rows, columns = (
            np.arange(-1, side // _GRID_PX + 2) * _GRID_PX + (_GRID_PX - 1) / 2 for side in shape
        )
        grid = 2 * np.add.outer(1j * rows, columns).astype(np.complex64)
        grid += self.interpolate_moves(grid.ravel()).reshape(grid.shape)
        xs, ys = (
            cv2.resize(axis, None, fx=_GRID_PX, fy=_GRID_PX)[_GRID_PX:, _GRID_PX:][: shape[0], : shape[1]]
            for axis in cv2.split(cv2.perspectiveTransform(_to_points(grid), self.homography))
        )
        return cv2.remap(smooth, xs, ys, cv2.INTER_LINEAR, None, cv2.BORDER_REPLICATE)


def rectify_photo(alignment: Alignment, shape: tuple[int, ...]) -> RegisteredPage:
    """Return the photo on the thumbnail of the alignment's standard page, which has `shape`."""
    warp, photo, frame = alignment.warp, alignment.mobile, alignment.frame
    gray = warp.warp_image(to_gray(photo.get_scaled(warp.scale)), photo.size, frame.region, 0)
    gray = gray[: frame.size[1], : frame.size[0]]
    gray = cv2.resize(resize_by(gray, shape[0] / len(gray)), shape[::-1])
    # Dividing by the local maximum removes shadows.
    paper = cv2.blur(cv2.dilate(gray[::4, ::4], np.ones((9, 9), np.uint8)), (5, 5))
    gray = cv2.divide(gray, cv2.resize(cv2.max(paper, (60.0,)), shape[::-1]), scale=220)
    return RegisteredPage(gray)


def register_page(
    page: PageDescription, reference: PageDescription, reference_small: Array
) -> RegisteredPage | None:
    """Return None if `page` is not a sibling of `reference`."""
    records = [np.frombuffer(item.descriptors, DESCRIPTOR_DTYPE) for item in (reference, page)]
    if min(map(len, records)) < _MIN_SHARED_KEYPOINTS:
        return None
    reference_codes, codes = (item["code"].copy().view(np.uint64) for item in records)
    distances = np.bitwise_count(reference_codes ^ codes.T)
    rows = np.flatnonzero(distances.min(axis=1) <= _MAX_CODE_DISTANCE)
    if len(rows) < _MIN_SHARED_KEYPOINTS:
        return None
    source, target = (
        KEYPOINT_ZOOM * (unpack_poses(item["pose"][selected])[0].view(np.float32).reshape(-1, 2) + 0.5) - 0.5
        for item, selected in zip(records, (rows, distances[rows].argmin(axis=1)), strict=True)
    )
    homography, is_inlier = cv2.findHomography(source, target, cv2.RANSAC, 5, maxIters=200)
    if homography is None or is_inlier.sum() < _MIN_SHARED_KEYPOINTS:
        return None
    smooth, shape = _smooth_thumbnail(gray := decode_thumbnail(page)), reference_small.shape
    halved = homography @ np.diag([2, 2, 1])
    flags = cv2.INTER_LINEAR | cv2.WARP_INVERSE_MAP
    warped = cv2.warpPerspective(smooth, halved, shape[::-1], flags=flags, borderMode=cv2.BORDER_REPLICATE)
    starts = source[:: len(source) // _MAX_ANCHORS + 1] / 2
    criteria = (cv2.TERM_CRITERIA_COUNT | cv2.TERM_CRITERIA_EPS, 8, 0.03)
    ends = cv2.calcOpticalFlowPyrLK(
        reference_small, warped, starts, starts.copy(), winSize=(16, 16), maxLevel=0, criteria=criteria
    )[0]
    # Tracked points are far more precise than keypoints, which matters where the homography extrapolates.
    correction = cv2.findHomography(2 * starts, 2 * ends, cv2.RANSAC, 1.5, maxIters=50)[0]
    if correction is None:
        return None
    homography, ends = homography @ correction, transform_points(2 * ends, np.linalg.pinv(correction))
    anchors, moves = (points.view(np.complex64).ravel() for points in (2 * starts, ends - 2 * starts))
    mapping = Mapping(homography, anchors, moves).drop_outliers()
    return RegisteredPage(gray, mapping.warp_small(smooth, shape), mapping)


def _pool_cells(image: Array) -> Array:
    """Return the local mean of a half-resolution `image` for each cell of 4 thumbnail pixels."""
    return cv2.blur(halve_image(image), (3, 3))


def _compute_difference_levels(first: RegisteredPage, second: RegisteredPage) -> Array:
    """Return (2, rows, columns): how far the ink of each cell is replaced, and how far it differs at all.

    Specks, punch holes and bolder strokes count only in the second channel.
    """
    product = _pool_cells(cv2.multiply(first.detail, second.detail)) / (first.contrast * second.contrast)
    total = first.energy + second.energy
    replaced = (np.sqrt(np.abs(first.energy * second.energy)) - product) / (total + _MIN_LOCAL_ENERGY)
    # A misregistered or noisy area would otherwise take every position.
    replaced /= 1 + cv2.blur(replaced, (_BACKGROUND_CELLS, _BACKGROUND_CELLS)) / _BACKGROUND_LEVEL
    return np.stack([replaced, (total / 2 - product) / (total + _MIN_LOCAL_ENERGY)])


def locate_differences(
    first: RegisteredPage, second: RegisteredPage, max_count: int, ignored_boxes: Sequence[Box] = ()
) -> Array:
    """Return up to `max_count` positions of replaced ink, followed by as many of any other difference."""
    levels = _compute_difference_levels(first, second)
    levels[:, :6] = levels[:, -6:] = levels[..., :6] = levels[..., -6:] = 0
    for box in ignored_boxes:
        left, top, right, bottom = np.rint(np.multiply(box, levels.shape[:0:-1] * 2)).astype(int)
        levels[:, top:bottom, left:right] = 0
    positions = []
    for channel, threshold in zip(levels, np.maximum(levels.max(axis=(1, 2)) / 10, _MIN_LEVEL), strict=True):
        for _ in range(max_count):
            y, x = divmod(int(channel.argmax()), channel.shape[1])
            if channel[y, x] < threshold:
                break
            positions.append(complex(4 * x + 1, 4 * y + 1))
            levels[:, max(y - 3, 0) : y + 4, max(x - 4, 0) : x + 5] = 0
    return np.array(positions, np.complex64)


def _compute_errors(observed: Array, expected: Array) -> Array:
    """Return the squared error of each patch of `observed`, after fitting the window of `expected` to it.

    The fit is a search for the shift, then a ridge regression on gain, subpixel shift, blur and distortion.
    """
    patches = observed[:, *_CENTER]
    bases = np.empty((len(patches), 6, _PATCH_HEIGHT, _PATCH_WIDTH), np.float32)
    dy, dx = np.gradient(expected, axis=(1, 2))
    derivatives = np.stack([expected, dx, dy, *np.gradient(dx, axis=(2, 1)), np.gradient(dy, axis=1)], axis=1)
    for row, patch in enumerate(patches):
        x, y = cv2.minMaxLoc(cv2.matchTemplate(expected[row], patch, cv2.TM_CCOEFF_NORMED))[3]
        bases[row] = derivatives[row, :, y : y + _PATCH_HEIGHT, x : x + _PATCH_WIDTH]
    bases = bases.reshape(len(patches), 6, -1) * _WEIGHTS
    bases = np.concatenate([bases, bases[:, 1:3] * _OFFSETS.real, bases[:, 1:3] * _OFFSETS.imag], axis=1)
    residuals = patches.reshape(len(patches), -1) * _WEIGHTS - bases[:, 0]
    gram, projections = bases @ bases.mT, np.matvec(bases, residuals)
    gram += (gram[:, :1, :1] + _NOISE_ENERGY) * np.diag(_PENALTIES)
    errors: Array = np.vecdot(residuals, residuals) - np.vecdot(
        projections, np.linalg.solve(gram, projections[..., None])[..., 0]
    )
    return errors


@dataclass(frozen=True)
class SiblingComparison:
    # Positive if the photo agrees better with the first page.
    margin: float = 0
    # Whether the photo contradicts the page, or fails to confirm it, at some position where the pages differ.
    is_first_refuted: bool = False
    is_second_refuted: bool = False


def compare_siblings(
    first: RegisteredPage, second: RegisteredPage, photo: RegisteredPage
) -> SiblingComparison:
    if not len(centers := locate_differences(first, second, _MAX_DIFFERENCES, photo.ignored_boxes)):
        return SiblingComparison()
    a, b, observed = (page.cut_windows(centers) for page in (first, second, photo))
    errors = _compute_errors(
        np.concatenate([a, b, observed, observed]), np.concatenate([b, a, a, b])
    ).reshape(4, -1)
    first_energy, second_energy, photo_energy = (
        ((windows[:, *_CENTER].reshape(len(centers), -1) * _WEIGHTS) ** 2).sum(axis=1)
        for windows in (a, b, observed)
    )
    energy = first_energy + second_energy
    separation = (errors[0] + errors[1]) / (energy + _FINE_PRINT_ENERGY)
    # If most positions are noise, as between two scans of small print, a difference must stand out from them.
    noise = np.sort(np.pad(separation, (0, _MAX_DIFFERENCES))[:_MAX_DIFFERENCES])[1]
    certainty = separation**3 / (separation**3 + np.clip(2 * noise, *_SEPARATION_RANGE) ** 3)
    # Ink that only a page has may be a stamp or a punch hole, so a blank photo is weaker evidence.
    certainty *= 0.4 + 0.6 * np.minimum(8 * photo_energy / (energy + _NOISE_ENERGY), 1)
    preferences = (errors[3] - errors[2]) / (errors[2] + errors[3] + _NOISE_ENERGY)
    votes = certainty * preferences
    is_replaced = np.minimum(first_energy, second_energy) > 0.3 * np.maximum(first_energy, second_energy)
    is_entry = is_replaced & (separation > max(_SEPARATION_RANGE[1], 3 * noise))
    limits = np.where(is_replaced, _REFUTING_REPLACED_VOTE, _REFUTING_VOTE)
    is_first_refuted, is_second_refuted = (
        bool(((sign * votes < -limits) | is_entry & (sign * preferences < _CONFIRMING_PREFERENCE)).any())
        for sign in (1, -1)
    )
    # The extremes decide, so that one changed digit outweighs many faint differences.
    return SiblingComparison(float(votes.max() + votes.min()), is_first_refuted, is_second_refuted)
