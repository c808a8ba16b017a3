"""The stored description of a page: a thumbnail, and binary descriptors of patches around its keypoints.

Lengths in millimeters are nominal: a page is scaled to the area of an A4 sheet.
"""

import math
from collections.abc import Iterable
from dataclasses import dataclass
from functools import cache
from pathlib import Path

import cv2
import numpy as np

from app.formats.images.pages import DocumentPage, open_document
from app.matching.vision.images import Array

# Increment it whenever a file would give other descriptors or another thumbnail. Collections then re-index.
DESCRIPTOR_VERSION = 1
PROJECTION_PATH = Path(__file__).parent / "weights/projection.npy"

THUMBNAIL_PX_PER_MM = 4
# Keypoints are detected, and their poses given, at this resolution.
KEYPOINT_PX_PER_MM = 1.5
INK_PX_PER_MM = 2 * KEYPOINT_PX_PER_MM
MAX_STORED_KEYPOINTS = 320
BUCKET_BITS, CODE_BITS = 16, 64
# `pose` packs x, y (11 bits each) and the direction (6 bits). `bucket` selects an inverted list.
DESCRIPTOR_DTYPE = np.dtype([("pose", "<u4"), ("bucket", "<u2"), ("code", "u1", CODE_BITS // 8)])
POSE_BITS = 28

# It keeps a keypoint's position within 11 bits.
_MAX_THUMBNAIL_SIDE_PX = 5400
_MIN_RESPONSE = 3.0
_JPEG_QUALITY = 50
_PATCH_COLUMNS, _PATCH_ROWS, _PATCH_STEP_PX = 24, 18, 1.4
_PATCH_GRID = (
    _PATCH_STEP_PX
    * np.add.outer(
        1j * (np.arange(_PATCH_ROWS) - (_PATCH_ROWS - 1) / 2),
        np.arange(_PATCH_COLUMNS) - (_PATCH_COLUMNS - 1) / 2,
    ).ravel()
).astype(np.complex64)
_MOMENT_WEIGHTS = _PATCH_GRID.real * np.exp(-(np.abs(_PATCH_GRID / 12) ** 2))


@dataclass(frozen=True)
class Features:
    """One row for each keypoint. Positions are x + iy."""

    positions: Array
    # The direction of the patch's x axis; its magnitude is the size relative to a stored patch.
    axes: Array
    # (n, BUCKET_BITS + CODE_BITS) values whose signs are the bits.
    projections: Array

    def select(self, rows: Array) -> Features:
        return Features(self.positions[rows], self.axes[rows], self.projections[rows])


@dataclass(frozen=True)
class PageDescription:
    # Records of `DESCRIPTOR_DTYPE`.
    descriptors: bytes
    # A grayscale JPEG file.
    thumbnail: bytes


def resize_by(image: Array, factor: float) -> Array:
    size = [max(round(side * factor), 16) for side in image.shape[1::-1]]
    while len(image) >= 2 * size[1] and image.shape[1] >= 2 * size[0]:
        # OpenCV's area averaging is fast only for an exact factor of two.
        even = image[: len(image) // 2 * 2, : image.shape[1] // 2 * 2]
        image = cv2.resize(even, None, fx=0.5, fy=0.5, interpolation=cv2.INTER_AREA)
    if (ratio := len(image) / size[1]) > 1.2:
        image = cv2.GaussianBlur(image, (3, 3), 0.38 * ratio)
    return cv2.resize(image, size)


def compute_ink(gray: Array) -> Array:
    """Return the darkness of strokes up to 3 mm wide, scaled to a similar contrast all over the page."""
    paper = cv2.morphologyEx(gray, cv2.MORPH_CLOSE, np.ones((9, 9), np.uint8))
    ink = cv2.divide(cv2.subtract(paper, gray), cv2.add(paper, (12.0,)), scale=255)
    peaks = cv2.dilate(ink, np.ones((4, 4), np.uint8))[2::4, 2::4]
    contrast = cv2.add(cv2.blur(cv2.dilate(peaks, np.ones((7, 7), np.uint8)), (5, 5)), (30.0,))
    return cv2.divide(
        cv2.subtract(ink, np.full_like(ink, 6)), cv2.resize(contrast, ink.shape[::-1]), scale=250
    )


def render_thumbnail(page: DocumentPage) -> Array:
    long_side = math.sqrt(210 * 297 * max(page.size) / min(page.size)) * THUMBNAIL_PX_PER_MM
    long_side = min(long_side, _MAX_THUMBNAIL_SIDE_PX)
    gray = cv2.cvtColor(page.render_at_least(round(long_side)), cv2.COLOR_RGB2GRAY)
    return resize_by(gray, long_side / max(gray.shape))


def _detect_keypoints(smooth: Array, max_count: int) -> Array:
    """Return the positions of blobs of the size of a syllable, taking turns between the parts of the page."""
    blurred = cv2.GaussianBlur(smooth, (9, 9), 1.5)
    xx, xy, yy = (cv2.Sobel(blurred, cv2.CV_32F, dx, 2 - dx, ksize=3) for dx in (2, 1, 0))
    response = cv2.GaussianBlur(xx * yy - xy * xy, (5, 5), 1)
    is_peak = (response >= cv2.dilate(response, np.ones((7, 7), np.uint8))) & (response > _MIN_RESPONSE**2)
    y, x = np.divmod(np.flatnonzero(is_peak), smooth.shape[1])
    strengths, cells = response[y, x], y // 24 * 1024 + x // 24
    order = np.lexsort((-strengths, cells))
    ranks = np.arange(len(order)) - np.searchsorted(cells[order], cells[order])
    kept = order[np.argsort(-strengths[order] / 2.0**ranks, kind="stable")[:max_count]]
    positions: Array = (x[kept] + 1j * y[kept]).astype(np.complex64)
    return positions


def _sample(image: Array, positions: Array) -> Array:
    return cv2.remap(image, positions.view(np.float32).reshape(*positions.shape, 2), None, cv2.INTER_LINEAR)


def extract_patches(ink: Array, max_count: int) -> tuple[Array, Array, Array]:
    """Return the positions, unit axes and normalized patches of `ink`, which has `KEYPOINT_PX_PER_MM`.

    A patch's x axis follows the lines of text, and points to the side with more ink.
    """
    smooth = cv2.GaussianBlur(ink.astype(np.float32), (5, 5), 0.8)
    positions = _detect_keypoints(smooth, max_count)
    if not len(positions):
        return positions, positions, np.empty((0, _PATCH_GRID.size), np.float32)
    dx, dy = cv2.spatialGradient(cv2.pyrDown(cv2.GaussianBlur(ink, (3, 3), 0)))
    gradient = dx.astype(np.float32) + 1j * dy.astype(np.float32)
    tensor = cv2.GaussianBlur(cv2.pyrDown((gradient**2).view(np.float32).reshape(*dx.shape, 2)), (0, 0), 2)
    doubled = _sample(tensor, positions[None] / 4).view(np.complex64).ravel()
    axes = np.exp(0.5j * np.angle(-doubled)).astype(np.complex64)
    patches = np.sqrt(_sample(smooth, positions[:, None] + axes[:, None] * _PATCH_GRID) + 8)
    is_reversed = patches @ _MOMENT_WEIGHTS < 0
    patches[is_reversed], axes[is_reversed] = patches[is_reversed, ::-1], -axes[is_reversed]
    patches -= patches.mean(axis=1, keepdims=True)
    return positions, axes, patches / (np.linalg.norm(patches, axis=1, keepdims=True) + 1)


@cache
def _load_projection() -> Array:
    """Return the matrix that `tools.fit_search_projection` writes. Its last row is the offset."""
    return np.asarray(np.load(PROJECTION_PATH), np.float32)


def extract_features(thumbnail: Array, scales: Iterable[float], max_count: int) -> Features:
    """Describe `thumbnail` as if its content were each of `scales` times as large as on a stored page."""
    ink = compute_ink(resize_by(thumbnail, INK_PX_PER_MM / THUMBNAIL_PX_PER_MM))
    projection, parts = _load_projection(), []
    for scale in scales:
        positions, axes, patches = extract_patches(resize_by(ink, 0.5 / scale), max_count)
        parts.append((positions * scale, axes * scale, patches @ projection[:-1] + projection[-1]))
    return Features(*map(np.concatenate, zip(*parts, strict=True)))


def compute_buckets(projections: Array) -> Array:
    buckets: Array = (projections[:, :BUCKET_BITS] > 0) @ (1 << np.arange(BUCKET_BITS))
    return buckets


def compute_codes(projections: Array) -> Array:
    return np.packbits(projections[:, BUCKET_BITS:] > 0, axis=1)


def unpack_poses(poses: Array) -> tuple[Array, Array]:
    """Return the positions and unit axes in the low `POSE_BITS` of `poses`."""
    positions = (poses >> 17 & 2047) + 1j * (poses >> 6 & 2047)
    return positions.astype(np.complex64), np.exp(2j * np.pi / 64 * (poses & 63)).astype(np.complex64)


def describe_thumbnail(thumbnail: Array) -> PageDescription:
    features = extract_features(thumbnail, [1], MAX_STORED_KEYPOINTS)
    x, y = features.positions.real.astype(int), features.positions.imag.astype(int)
    directions = np.rint(np.angle(features.axes) * 32 / np.pi).astype(int) % 64
    records = np.empty(len(x), DESCRIPTOR_DTYPE)
    records["pose"] = x << 17 | y << 6 | directions
    records["bucket"] = compute_buckets(features.projections)
    records["code"] = compute_codes(features.projections)
    return PageDescription(
        records.tobytes(),
        cv2.imencode(".jpg", thumbnail, [cv2.IMWRITE_JPEG_QUALITY, _JPEG_QUALITY])[1].tobytes(),
    )


def describe_file(path: Path) -> list[PageDescription]:
    with open_document(path) as pages:
        return [describe_thumbnail(render_thumbnail(page)) for page in pages]
