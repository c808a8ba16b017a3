"""Operations on uint8 images and on boolean masks of cells.

Lengths in millimeters are nominal: the standard page is scaled to the area of an A4 sheet at `PX_PER_MM`.
Pyramid level n has 1 / 2^n of that resolution.
"""

from typing import Any

import cv2
import numpy as np
from numpy.typing import NDArray

from app.formats.images.grayscale import Size, resize_image

# OpenCV's signatures do not carry element types, so the docstrings do.
Array = NDArray[Any]
# x0, y0, x1, y1 as fractions of an image's width and height.
Box = tuple[float, float, float, float]

PX_PER_MM = 6
PAGE_PIXELS = 210 * 297 * PX_PER_MM**2
CELL_PX = 8


def get_size(image: Array) -> Size:
    return image.shape[1], image.shape[0]


def halve_image(image: Array) -> Array:
    """OpenCV's area averaging is fast only for an exact factor of two."""
    height, width = max(len(image) // 2, 1), max(image.shape[1] // 2, 1)
    return cv2.resize(image[: 2 * height, : 2 * width], (width, height), interpolation=cv2.INTER_AREA)


def resize_antialiased(image: Array, size: Size) -> Array:
    if 1.4 < (ratio := image.shape[1] / size[0]) < 1.95:
        # Interpolation alone would skip thin strokes.
        image = cv2.GaussianBlur(image, (3, 3), 0.38 * ratio)
    return resize_image(image, size)


def scale_to_area(size: tuple[float, float], pixel_count: float) -> Size:
    """The size of about `pixel_count` pixels with the proportions of `size`, within the limits of OpenCV."""
    scale = (pixel_count / size[0] / size[1]) ** 0.5
    width, height = (int(np.clip(round(side * scale), 16, 9600)) for side in size)
    return width, height


def pad_to_multiple(image: Array, step: int) -> Array:
    bottom, right = -len(image) % step, -image.shape[1] % step
    return cv2.copyMakeBorder(image, 0, bottom, 0, right, cv2.BORDER_REPLICATE) if bottom or right else image


def to_gray(image: Array) -> Array:
    return cv2.cvtColor(image, cv2.COLOR_RGB2GRAY)


def normalize_lighting(image: Array) -> Array:
    """Divide each channel by its local maximum, which removes shadows and color casts.

    The networks take images in this form; `tools.matcher_training.capture` applies it in training.
    """
    white = cv2.blur(cv2.dilate(halve_image(halve_image(image)), np.ones((9, 9), np.uint8)), (5, 5))
    # The offset limits the gain in dark areas.
    divisor = cv2.convertScaleAbs(white, alpha=0.9, beta=0.9 * 24)
    return cv2.divide(image, cv2.resize(divisor, get_size(image)), scale=0.9 * 220)


def extract_ink(gray: Array, stroke_px: int = 9) -> Array:
    """The darkness of strokes up to `stroke_px` wide, relative to the paper beside them; 0 on paper.

    A morphological closing estimates the paper, since it leaves the edge of a shadow where it is.
    """
    paper = cv2.morphologyEx(gray, cv2.MORPH_CLOSE, np.ones((stroke_px, stroke_px), np.uint8))
    return cv2.divide(cv2.subtract(paper, gray), cv2.add(paper, (12.0,)), scale=255)


def compute_gradients(gray: Array) -> list[Array]:
    return [cv2.Sobel(gray, cv2.CV_32F, dx, 1 - dx, ksize=1, scale=0.5) for dx in (1, 0)]


def compute_cornerness(gray: Array) -> Array:
    """For each 4 by 4 pixels, the root of the structure tensor's smaller eigenvalue.

    It is high on text and near 0 on a rule, a crease or an edge.
    """
    dx, dy = compute_gradients(gray)
    xx, xy, yy = (cv2.blur(halve_image(halve_image(p)), (2, 2)) for p in (dx * dx, dx * dy, dy * dy))
    cornerness: Array = np.sqrt(np.maximum(xx + yy - cv2.magnitude(xx - yy, 2 * xy), 0) / 2)
    return cornerness


def dilate_mask(mask: Array, radius: int) -> Array:
    return cv2.dilate(mask.astype(np.uint8), np.ones((2 * radius + 1, 2 * radius + 1), np.uint8)) > 0


def erode_mask(mask: Array, radius: int) -> Array:
    return ~dilate_mask(~mask, radius)


def label_components(mask: Array) -> tuple[Array, Array]:
    """A label for each cell (0 outside `mask`), and for each label x, y, width, height and area."""
    return cv2.connectedComponentsWithStats(mask.astype(np.uint8), connectivity=8)[1:3]


def fill_convex_hull(mask: Array) -> Array:
    hull = np.zeros(mask.shape, np.uint8)
    if contours := cv2.findContours(mask.astype(np.uint8), cv2.RETR_EXTERNAL, cv2.CHAIN_APPROX_SIMPLE)[0]:
        cv2.fillConvexPoly(hull, cv2.convexHull(np.vstack(contours)), (1,))
    return hull > 0


def select_strongest_cells(strength: Array, spacing: int) -> Array:
    """The (n, 2) column and row of the strongest cell in each square of `spacing` cells that is not 0."""
    padded = np.pad(strength, [(0, -side % spacing) for side in strength.shape])
    rows, columns = len(padded) // spacing, padded.shape[1] // spacing
    blocks = padded.reshape(rows, spacing, columns, spacing).swapaxes(1, 2).reshape(rows, columns, -1)
    y, x = np.nonzero(blocks.max(axis=2) > 0)
    dy, dx = np.divmod(blocks[y, x].argmax(axis=1), spacing)
    return np.column_stack([x * spacing + dx, y * spacing + dy])
