"""Finds the isolated glyphs of a real page at 6 px/mm, and exchanges them for equal or different ones."""

from dataclasses import dataclass

import cv2
import numpy as np

from tools.matcher_training.labels import Array

# The largest local residual between two glyphs, as a fraction of their contrast.
MAX_SAME_RESIDUAL, MIN_DIFFERENT_RESIDUAL = 0.24, 0.46
DONOR_COUNT = 40
PADDING_PX = 2
_CANVAS_PX = 40


@dataclass(frozen=True)
class PageGlyphs:
    is_ink: Array
    # One row for each glyph: x, y, width, height.
    boxes: Array
    # For each glyph, the boxes of glyphs of its size that equal it, and that differ, most similar first.
    twins: list[Array]
    others: list[Array]


def find_glyphs(image: Array) -> PageGlyphs:
    gray = cv2.cvtColor(image, cv2.COLOR_RGB2GRAY)
    ink = cv2.morphologyEx(gray, cv2.MORPH_BLACKHAT, np.ones((11, 11), np.uint8)).astype(np.float32)
    ink /= cv2.dilate(ink, np.ones((15, 15), np.uint8)).clip(45)
    _, components, stats, _ = cv2.connectedComponentsWithStats((ink > 0.5).astype(np.uint8))
    rows = []
    for index, (x, y, width, height, _) in enumerate(stats.tolist()):
        is_glyph = 7 <= height <= 34 and 3 <= width <= 1.15 * height
        if not is_glyph or min(x, y, gray.shape[1] - x - width, len(gray) - y - height) <= 16:
            continue
        labels = components[y : y + height, x : x + width]
        is_isolated = np.mean((labels == 0) | (labels == index)) > 0.97
        if is_isolated and np.median(gray[y - 6 : y, x : x + width]) > 150:
            rows.append((x, y, width, height))
    boxes = np.array(rows, int).reshape(-1, 4)
    shapes = np.array([_center_glyph(ink, box) for box in boxes])
    twins, others = [], []
    for box, shape in zip(boxes, shapes, strict=True):
        is_similar = (np.abs(boxes[:, 2:] - box[2:]) <= (max(box[2] // 5, 1), 1)).all(axis=1)
        donors = np.flatnonzero(is_similar & (boxes[:, :2] != box[:2]).any(axis=1))
        # Nearby glyphs have the same font, focus and lighting.
        donors = donors[np.argsort(np.abs(boxes[donors, :2] - box[:2]) @ (1, 2))[:DONOR_COUNT]]
        residuals = np.abs(shapes[donors] - shape).max(axis=(1, 2))
        donors, residuals = donors[np.argsort(residuals)], np.sort(residuals)
        twins.append(boxes[donors[residuals < MAX_SAME_RESIDUAL]])
        others.append(boxes[donors[residuals > MIN_DIFFERENT_RESIDUAL]])
    return PageGlyphs(ink > 0.5, boxes, twins, others)


def _center_glyph(ink: Array, box: Array) -> Array:
    """The glyph in `box`, slightly blurred, with its centroid at the center of a fixed canvas."""
    x, y, width, height = box
    glyph = np.pad(ink[y - 1 : y + height + 1, x : x + width], 3)
    moments = cv2.moments(glyph**2)
    center = moments["m10"] / moments["m00"], moments["m01"] / moments["m00"]
    return cv2.getRectSubPix(cv2.GaussianBlur(glyph, (3, 3), 0.55), (_CANVAS_PX, _CANVAS_PX), center)


def paste_glyph(image: Array, original: Array, target: Array, source: Array | None) -> None:
    """Erase the glyph in box `target` of `image`, and draw that in box `source` of `original` there."""

    def split_paper(box: Array) -> tuple[tuple[slice, slice], Array]:
        x, y, width, height = box
        region = np.s_[y - PADDING_PX : y + height + PADDING_PX, x - 1 : x + width + 1]
        surroundings = original[y - 5 : y + height + 5, x - 4 : x + width + 4].reshape(-1, 3)
        return region, np.sort(surroundings, axis=0)[len(surroundings) * 2 // 3].clip(1)

    region, paper = split_paper(target)
    if source is None:
        image[region] = paper
        return
    source_region, source_paper = split_paper(source)
    glyph = cv2.resize(original[source_region], image[region].shape[1::-1], interpolation=cv2.INTER_CUBIC)
    image[region] = (glyph * (paper / source_paper)).clip(0, 255)
