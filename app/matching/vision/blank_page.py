"""Decides whether a page is positively blank, so that it needs no partner in the other document.

A page is blank only if it is bright, even paper on which every mark is identified as dust, a punch hole,
a staple, a crease or show-through. Lengths in millimeters assume that the image has the area of an A4 sheet.
"""

from collections.abc import Iterable
from typing import Any

import cv2
import numpy as np
from numpy.typing import NDArray

Array = NDArray[Any]

_PIXELS_PER_MM = 3
_PAGE_AREA_MM2 = 210 * 297
_MIN_PAPER_LEVEL = 110
_MAX_STROKE_WIDTH_MM = 9
# The edge of the sheet and the scanner's lid lie within this distance of the border.
_BORDER_MM = 5
# Contrasts are fractions of the local paper level.
_MIN_MARK_CONTRAST = 0.025
_MAX_NOISE_CONTRAST = 0.06
_MAX_SHOW_THROUGH_CONTRAST = 0.25
_MIN_SCAN_EDGE_CONTRAST, _MIN_PHOTO_EDGE_CONTRAST = 0.04, 0.12
_MAX_SCAN_SHADING, _MAX_PHOTO_SHADING = 0.15, 0.5
_MAX_DUST_MM = 2.5
_MAX_DUST_COUNT = 60
_MIN_BINDING_MARK_MM, _MAX_HOLE_MM, _MAX_STAPLE_MM = 4.5, 9, 13
_BINDING_MARGIN_MM = 22
_MAX_CREASE_WIDTH_MM = 8
_MAX_CREASE_COUNT = 4
_MIN_SHOW_THROUGH_INLIERS = 15


def is_blank_page(gray: Array, adjacent_pages: Iterable[Array], *, is_photo: bool) -> bool:
    """`gray` and `adjacent_pages` are uint8 images; the latter are read only to identify show-through."""
    gray = _resize_to_working_resolution(gray)
    paper = _estimate_paper_level(gray)
    sheet_mask = _find_sheet_mask(paper, is_photo=is_photo)
    if not sheet_mask.any():
        return False
    darkest, median, brightest = np.quantile(paper[sheet_mask], (0.01, 0.5, 0.99))
    contrast = _compute_mark_contrast(gray, paper)
    # The closing biases `contrast` upwards in proportion to the noise, so its median estimates the noise.
    threshold = np.clip(2.5 * np.median(contrast[sheet_mask]), _MIN_MARK_CONTRAST, _MAX_NOISE_CONTRAST)
    edge_contrast = cv2.morphologyEx(paper, cv2.MORPH_GRADIENT, _create_kernel(2)) / paper
    min_edge_contrast = _MIN_PHOTO_EDGE_CONTRAST if is_photo else _MIN_SCAN_EDGE_CONTRAST
    max_shading = _MAX_PHOTO_SHADING if is_photo else _MAX_SCAN_SHADING
    if median < _MIN_PAPER_LEVEL or darkest < (1 - max_shading) * brightest:
        return False
    marks = sheet_mask & ((contrast > threshold) | (edge_contrast > min_edge_contrast))
    is_dark = np.maximum(contrast, edge_contrast) > _MAX_SHOW_THROUGH_CONTRAST
    if not _has_content(marks, is_dark, sheet_mask):
        return True
    if _has_content(marks & is_dark, is_dark, sheet_mask):
        return False
    return any(
        not _has_content(
            marks & (is_dark | ~_find_show_through_mask(contrast * sheet_mask, front)), is_dark, sheet_mask
        )
        for front in adjacent_pages
    )


def _create_kernel(side_mm: float) -> Array:
    side = round(side_mm * _PIXELS_PER_MM) | 1
    return np.ones((side, side), np.uint8)


def _dilate_mask(mask: Array, radius_mm: float) -> Array:
    return cv2.dilate(mask.astype(np.uint8), _create_kernel(2 * radius_mm)) > 0


def _resize_to_working_resolution(gray: Array) -> Array:
    """Return a denoised float32 image whose values are at least 1, so that it can be a divisor."""
    scale = _PIXELS_PER_MM * (_PAGE_AREA_MM2 / gray.size) ** 0.5
    width, height = (max(1, round(side * scale)) for side in gray.shape[::-1])
    resized = cv2.resize(gray, (width, height), interpolation=cv2.INTER_AREA)
    return cv2.GaussianBlur(resized.astype(np.float32), (0, 0), 0.8) + 1


def _estimate_paper_level(gray: Array) -> Array:
    return cv2.morphologyEx(gray, cv2.MORPH_CLOSE, _create_kernel(_MAX_STROKE_WIDTH_MM))


def _compute_mark_contrast(gray: Array, paper: Array) -> Array:
    return np.asarray(1 - gray / paper)


def _find_sheet_mask(paper: Array, *, is_photo: bool) -> Array:
    """Return the pixels to examine: the image, or in a photo the sheet, without its border."""
    mask = np.ones(paper.shape, np.uint8)
    if is_photo:
        bright = cv2.threshold(cv2.convertScaleAbs(paper), 0, 1, cv2.THRESH_OTSU)[1]
        contours, _ = cv2.findContours(bright, cv2.RETR_EXTERNAL, cv2.CHAIN_APPROX_SIMPLE)
        hull = np.zeros_like(mask)
        if contours:
            cv2.fillConvexPoly(hull, cv2.convexHull(max(contours, key=cv2.contourArea)), (1,))
        # A desk surrounds the sheet. A dark region on fewer than three sides may be printed on the sheet.
        desk_side_count = sum(side.mean() < 0.5 for side in (hull[0], hull[-1], hull[:, 0], hull[:, -1]))
        if desk_side_count >= 3 and hull.mean() > 0.25:
            mask = hull
    return cv2.erode(mask, _create_kernel(2 * _BORDER_MM), borderValue=(0,)) > 0


def _has_content(marks: Array, is_dark: Array, sheet_mask: Array) -> bool:
    """Return whether `marks` holds anything other than dust, punch holes, staples and creases."""
    # The dilation joins letters into words, and adds 1 mm to each dimension.
    _, labels, stats, centers = cv2.connectedComponentsWithStats(_dilate_mask(marks, 0.5).astype(np.uint8))
    labels = labels.astype(np.intp)
    sizes_mm = stats[1:, 2:4] / _PIXELS_PER_MM - 1
    long_mm, short_mm = sizes_mm.max(axis=1), sizes_mm.min(axis=1)
    left, top, width, height = cv2.boundingRect(sheet_mask.astype(np.uint8))
    offsets = centers[1:] - (left, top)
    in_margin = np.minimum(offsets, (width, height) - offsets) < _BINDING_MARGIN_MM * _PIXELS_PER_MM
    is_faint = np.bincount(labels[marks & is_dark], minlength=len(stats))[1:] == 0
    is_at_border = np.bincount(labels[_dilate_mask(~sheet_mask, 0.5)], minlength=len(stats))[1:] > 0
    is_large = long_mm > _MIN_BINDING_MARK_MM
    # A punch hole is a disk or a ring, unless the border cuts it or only its faint shadow is visible.
    is_round = is_large & (short_mm > np.where(is_faint, 0.4, 0.8) * long_mm)
    is_hole = in_margin.any(axis=1) & (long_mm < _MAX_HOLE_MM) & (is_round | is_at_border)
    is_staple = in_margin.all(axis=1) & is_large & (long_mm < _MAX_STAPLE_MM)
    is_dust = long_mm < _MAX_DUST_MM
    is_crease = (short_mm < _MAX_CREASE_WIDTH_MM) & (stats[1:, 2:4] > (0.9 * width, 0.9 * height)).any(axis=1)
    is_crease &= is_faint
    if is_dust.sum() > _MAX_DUST_COUNT or is_crease.sum() > _MAX_CREASE_COUNT:
        return True
    return not (is_hole | is_staple | is_dust | is_crease).all()


def _find_show_through_mask(contrast: Array, front: Array) -> Array:
    """Return where the mirrored ink of `front` lies in `contrast`; empty if the two cannot be registered."""
    mirrored = _resize_to_working_resolution(cv2.flip(front, 1))
    front_contrast = _compute_mark_contrast(mirrored, _estimate_paper_level(mirrored))
    (front_points, front_descriptors), (points, descriptors) = map(
        _detect_keypoints, (front_contrast, contrast)
    )
    if min(len(front_points), len(points)) >= _MIN_SHOW_THROUGH_INLIERS:
        matches = cv2.BFMatcher(crossCheck=True).match(front_descriptors, descriptors)
        sources = front_points[[match.queryIdx for match in matches]]
        targets = points[[match.trainIdx for match in matches]]
        if len(matches) >= _MIN_SHOW_THROUGH_INLIERS:
            homography, inliers = cv2.findHomography(sources, targets, cv2.USAC_MAGSAC, _PIXELS_PER_MM)
            # Symmetric letters and rules give an unmirrored page some inliers, but not this fraction.
            min_inlier_count = max(_MIN_SHOW_THROUGH_INLIERS, 0.3 * len(matches))
            # A duplex scan mirrors left and right. Faint print in another orientation counts as content.
            if homography is not None and inliers.sum() >= min_inlier_count and homography[1, 1] > 0.5:
                ink = (front_contrast > 0.1) | (mirrored < 0.6 * np.median(mirrored))
                warped = cv2.warpPerspective(ink.astype(np.uint8), homography, contrast.shape[::-1])
                return _dilate_mask(warped, 2)
    return np.zeros(contrast.shape, bool)


def _detect_keypoints(contrast: Array) -> tuple[Array, Array]:
    """Return (n, 2) SIFT positions and descriptors, at half resolution since show-through is blurred."""
    reduced = cv2.GaussianBlur(contrast, (0, 0), 1.5)[::2, ::2]
    normalized = cv2.convertScaleAbs(reduced, alpha=255 / max(float(np.quantile(reduced, 0.995)), 0.01))
    keypoints, descriptors = cv2.SIFT.create(1500).detectAndCompute(normalized, None)
    return 2 * np.array([keypoint.pt for keypoint in keypoints], np.float32), descriptors
