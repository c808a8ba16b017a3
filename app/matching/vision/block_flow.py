"""Corrects the last millimeter or two of a warp by matching blocks about as large as a character.

Each block's correlations are pooled with those of its neighbors. So a rule or a stroke, which is ambiguous by
itself, follows the distinct text beside it, and a changed character stays in line with its word.
"""

from dataclasses import dataclass

import cv2
import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from app.matching.vision.images import Array

BLOCK_PX = 8
MIN_BLOCK_ENERGY = 0.12
# Fractions of an image's strongest detail, below which detail counts as noise.
STANDARD_NOISE_FLOOR, MOBILE_NOISE_FLOOR = 0.15, 0.1
# The weight of each neighbor's scores, and what a pixel of disagreement with it or of movement costs.
NEIGHBOR_WEIGHT, STEP_COST, MOVE_COST = 0.35, 0.05, 0.01
POOLING_ROUNDS = 3


@dataclass(frozen=True)
class BlockFlow:
    """One row for each block that has detail. Lengths are pixels of the given images."""

    centers: Array
    moves: Array
    correlations: Array
    # How sharply the correlation peaks in x and in y. It is 0 along a rule.
    sharpness: Array


def _extract_detail(gray: Array, noise_floor: float) -> Array:
    """A high-pass filter, at about unit energy wherever it exceeds the noise.

    Horizontal detail counts extra, since any two lines of text agree vertically.
    """
    paper = cv2.blur(cv2.dilate(gray, np.ones((7, 7), np.uint8)), (7, 7))
    gray = cv2.GaussianBlur(gray.astype(np.float32), (3, 3), 0.6)
    background = cv2.sepFilter2D(gray, -1, np.full(5, 0.2), np.array([0.12, 0.12, 0.52, 0.12, 0.12]))
    detail = (gray - background) / (paper + np.float32(30))
    energy = cv2.blur(detail * detail, (BLOCK_PX - 1, BLOCK_PX - 1))
    floor = noise_floor**2 * max(float(np.quantile(energy[::6, ::6], 0.99)), 1e-4)
    normalized: Array = detail / np.sqrt(energy + floor)
    return normalized


def _pool_scores(scores: Array, rows: Array, columns: Array) -> Array:
    """Add to (n, side, side) `scores` those of the four adjacent blocks, at the same or a similar move."""
    indices = np.full((rows.max() + 3, columns.max() + 3), len(scores))
    indices[rows + 1, columns + 1] = np.arange(len(scores))
    neighbors = [indices[rows + y, columns + x] for y, x in ((0, 1), (2, 1), (1, 0), (1, 2))]
    pooled, side = scores, scores.shape[1]
    for _ in range(POOLING_ROUNDS):
        # The last row stands for an absent neighbor.
        spread = np.append(NEIGHBOR_WEIGHT * pooled, np.zeros_like(scores[:1]), axis=0)
        for shift in (1, side):
            flat = spread.ravel()
            lowered = flat - STEP_COST
            np.maximum(flat[shift:], lowered[:-shift], out=flat[shift:])
            np.maximum(flat[:-shift], lowered[shift:], out=flat[:-shift])
        pooled = sum((spread[neighbor] for neighbor in neighbors), scores)
    return pooled


def _interpolate_peaks(scores: Array, best: Array) -> tuple[Array, Array]:
    """The vertex and curvature of a parabola through each row of (n, side) `scores` at `best`."""
    positions = (best[:, None] + (-1, 0, 1)).clip(0, scores.shape[1] - 1)
    lower, peak, upper = np.take_along_axis(scores, positions, axis=1).T
    curvatures = (2 * peak - lower - upper).clip(0)
    return best + ((upper - lower) / (2 * curvatures + 0.05)).clip(-0.6, 0.6), curvatures


class BlockMatcher:
    def __init__(self, standard: Array) -> None:
        """`standard` is a gray image whose sides are multiples of `BLOCK_PX`."""
        detail = _extract_detail(standard, STANDARD_NOISE_FLOOR)
        blocks = detail.reshape(len(detail) // BLOCK_PX, BLOCK_PX, -1, BLOCK_PX)
        energies = np.einsum("yixj,yixj->yx", blocks, blocks) / BLOCK_PX**2
        self._rows, self._columns = np.nonzero(energies > MIN_BLOCK_ENERGY)
        norms = BLOCK_PX**2 * np.sqrt(energies[self._rows, self._columns] + 0.1)
        self._templates = np.moveaxis(blocks[self._rows, :, self._columns], 0, 2).copy() / norms

    def estimate_flow(self, mobile: Array, radius: int) -> BlockFlow:
        """`mobile` is a gray image with a border of `BLOCK_PX` around the standard one."""
        rows, columns, side = self._rows, self._columns, 2 * radius + 1
        centers = (np.column_stack([columns, rows]) * BLOCK_PX + (BLOCK_PX - 1) / 2).astype(np.float32)
        if not len(rows):
            return BlockFlow(centers, centers, np.empty(0), centers)
        detail = _extract_detail(mobile, MOBILE_NOISE_FLOOR)[BLOCK_PX - radius :, BLOCK_PX - radius :]
        windows = sliding_window_view(detail, (BLOCK_PX + 2 * radius,) * 2)[
            rows * BLOCK_PX, columns * BLOCK_PX
        ]
        patches = sliding_window_view(np.moveaxis(windows, 0, 2).copy(), (side, side), axis=(0, 1))
        correlations = np.zeros((side, side, len(rows)), np.float32)
        np.einsum("ijn,ijnyx->yxn", self._templates, patches, out=correlations)
        correlations = np.moveaxis(correlations, 2, 0).copy()
        lengths = np.hypot(*(np.indices((side, side), np.float32) - radius))
        pooled = _pool_scores(correlations.clip(0, 1) ** 2 - MOVE_COST * lengths, rows, columns)
        y, x = np.divmod(pooled.reshape(len(rows), -1).argmax(axis=1), side)
        indices = np.arange(len(rows))
        peaks = [
            _interpolate_peaks(correlations[indices, y], x),
            _interpolate_peaks(correlations[indices, :, x], y),
        ]
        vertices, curvatures = np.array(peaks, np.float32).transpose(1, 2, 0)
        return BlockFlow(centers, vertices - radius, correlations[indices, y, x], curvatures)
