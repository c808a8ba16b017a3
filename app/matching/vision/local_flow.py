"""Aligns one tile by itself, where a crease has moved its text more sharply than the page's warp can."""

import cv2
import numpy as np

from app.matching.vision.images import Array, compute_gradients, get_size, halve_image, to_gray
from app.matching.vision.warp import get_cell_centers, sample_image

# The sides of the averaging windows, in 2 by 2 pixels. They exceed a character, so that the flow cannot
# deform one character into another.
WINDOWS = (7, 5, 4, 3)
# Keeps the flow at rest where the image has no gradient, or gradients in one direction only.
REGULARIZATION = 0.02
# A search that finds no better correlation than this has found no word.
MIN_SEARCH_CORRELATION = 0.4
_TEMPLATE_SIZE, _SEARCH_RADII = (36, 20), (12, 9)
# The foreshortening and shear that a fold or a curl can give a word.
_DEFORMATIONS = [
    np.array([[width, 0], [slope, 1]])
    for width in (0.55, 0.68, 0.83, 1, 1.2, 1.45)
    for slope in (-0.25, 0, 0.25)
]


def _extract_texture(image: Array) -> Array:
    gray = cv2.GaussianBlur(to_gray(image), (3, 3), 0).astype(np.float32)
    detail = gray - cv2.blur(gray, (7, 7))
    texture: Array = detail / (
        np.sqrt(cv2.blur(detail * detail, (15, 15)).clip(0)) + 0.3 * detail.std() + 0.5
    )
    return texture


def estimate_local_flow(standard: Array, mobile: Array) -> Array:
    """For each 2 by 2 pixels of two RGB tiles at pyramid level 1, the offset into `mobile` in those pixels.

    This is a dense Lucas-Kanade iteration.
    """
    first, second = _extract_texture(standard), _extract_texture(mobile)
    width, height = size = get_size(first)
    flow: Array = np.zeros((height // 2, width // 2, 2), np.float32)
    pixels = get_cell_centers((0, 0, *size), 1)
    for window in WINDOWS:
        moved = sample_image(second, pixels + cv2.resize(flow, size))
        (dx, dy), error = compute_gradients((first + moved) / 2), first - moved
        products = (dx * dx, dx * dy, dy * dy, dx * error, dy * error)
        xx, xy, yy, xe, ye = (
            cv2.blur(halve_image(product), (window | 1, window | 1)) for product in products
        )
        xx, yy = xx + REGULARIZATION, yy + REGULARIZATION
        step = np.dstack([yy * xe - xy * ye, xx * ye - xy * xe]) / (xx * yy - xy * xy)[..., None]
        flow = cv2.blur(flow + step, (3, 3))
    return flow


def search_deformation(standard: Array, mobile: Array) -> Array:
    """The affine flow, in the form of `estimate_local_flow`, that best aligns the centers of two tiles."""
    first, second = _extract_texture(standard), _extract_texture(mobile)
    center = np.subtract(get_size(first), 1) / 2
    template = cv2.getRectSubPix(first, _TEMPLATE_SIZE, center.tolist())
    size = np.add(_TEMPLATE_SIZE, 2 * np.array(_SEARCH_RADII))
    shifts = np.dstack(np.meshgrid(*(np.arange(-radius, radius + 1) for radius in _SEARCH_RADII)))
    scores = []
    for deformation in _DEFORMATIONS:
        matrix = np.column_stack([deformation, center - deformation @ (size - 1) / 2])
        window = cv2.warpAffine(second, matrix, size.tolist(), flags=cv2.INTER_LINEAR | cv2.WARP_INVERSE_MAP)
        scores.append(cv2.matchTemplate(window, template, cv2.TM_CCORR_NORMED))
    costs = 0.008 * np.linalg.norm(shifts, axis=2) - np.array(scores)
    index, y, x = np.unravel_index(costs.argmin(), costs.shape)
    offsets = get_cell_centers((0, 0, *get_size(first)), 2) - center
    flow: Array = (offsets + shifts[y, x]) @ _DEFORMATIONS[index].T - offsets
    is_found = scores[index][y, x] > MIN_SEARCH_CORRELATION
    return np.asarray(flow * is_found, np.float32)
