"""Random choices and textures that the page generators share."""

from collections.abc import Sequence
from typing import Any

import cv2
import numpy as np
from numpy.random import Generator
from numpy.typing import NDArray

from app.formats.images.grayscale import Size, fit_size

# Grayscale (h, w) or BGR (h, w, 3) uint8, or a float field; OpenCV's stubs do not distinguish them.
Pixels = NDArray[Any]

_NOISE_TILE_PX = 509


def choose_item[T](rng: Generator, options: Sequence[T]) -> T:
    return options[int(rng.integers(len(options)))]


def draw_integer(rng: Generator, low: int, high: int) -> int:
    """Return a uniform integer from `low` to `high`, inclusive."""
    return int(rng.integers(low, high + 1))


def generate_smooth_noise(rng: Generator, size: Size, cells: int) -> Pixels:
    """Return noise of about unit variance, interpolated from `cells` cells along the longer side."""
    column_count, row_count = fit_size(size, cells)
    coarse = rng.standard_normal((row_count + 1, column_count + 1), np.float32)
    return cv2.resize(coarse, size, interpolation=cv2.INTER_CUBIC)


def add_sensor_noise(pixels: Pixels, rng: Generator, sigma: float) -> Pixels:
    """Add Gaussian noise of standard deviation `sigma`. One tile is repeated, for speed."""
    height, width = pixels.shape[:2]
    tile = (rng.standard_normal((_NOISE_TILE_PX, _NOISE_TILE_PX), np.float32) * sigma + 128.5).clip(0, 255)
    repeats = height // _NOISE_TILE_PX + 1, width // _NOISE_TILE_PX + 1
    noise: Pixels = np.tile(tile.astype(np.uint8), repeats)[:height, :width]
    if pixels.ndim == 3:
        noise = cv2.cvtColor(noise, cv2.COLOR_GRAY2BGR)
    return cv2.addWeighted(pixels, 1, noise, 1, -128)
