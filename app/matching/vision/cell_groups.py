"""Groups of nearby cells, with their bounds and sizes."""

import cv2
import numpy as np

from app.formats.images.grayscale import Size
from app.matching.vision.images import CELL_PX, PX_PER_MM, Array, Box, dilate_mask, label_components

CELL_MM = CELL_PX / PX_PER_MM


def group_cells(mask: Array, gap: int = 1) -> tuple[Array, Array]:
    """Labels that join cells of `mask` across gaps of up to 2 * `gap`, and each label's bounds in cells."""
    labels, stats = label_components(dilate_mask(mask, gap))
    labels = labels * mask
    bounds = np.zeros((len(stats), 4), int)
    for label, (x, y, width, height, _) in enumerate(stats.tolist()[1:], 1):
        left, top, *size = cv2.boundingRect(np.uint8(labels[y : y + height, x : x + width] == label))
        bounds[label] = x + left, y + top, x + left + size[0], y + top + size[1]
    return labels, bounds


def convert_to_box(bounds: Array, size: Size) -> Box:
    x0, y0, x1, y1 = (
        ((bounds + np.array([-0.5, -0.5, 0.5, 0.5])) * CELL_PX / np.tile(size, 2)).clip(0, 1).tolist()
    )
    return x0, y0, x1, y1


def list_boxes(mask: Array, size: Size, gap: int = 1) -> list[Box]:
    """A box around each group of cells, in reading order. `size` is the page's size in frame pixels."""
    return [convert_to_box(bounds, size) for bounds in group_cells(mask, gap)[1][1:]]


def measure_groups(bounds: Array, size: Size) -> tuple[Array, Array]:
    """Each group's width and height, and how far it extends from the nearer edge in x and y, in mm."""
    extents = np.minimum(bounds[:, 2:], np.divide(size, CELL_PX) - bounds[:, :2])
    return (bounds[:, 2:] - bounds[:, :2]) * CELL_MM, extents * CELL_MM
