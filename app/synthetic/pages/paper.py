"""The geometry of a folded, curled or crumpled sheet. Lengths are fractions of its longer side."""

import cv2
import numpy as np
from numpy.random import Generator

from app.formats.images.grayscale import Size
from app.synthetic.pages.random_utils import Pixels, draw_integer, generate_smooth_noise


def build_coordinate_grid(size: Size) -> tuple[Pixels, Pixels]:
    """Return the x and y of each cell center, relative to the center of the sheet."""
    x_axis, y_axis = ((np.arange(cells, dtype=np.float32) + 0.5 - cells / 2) / max(size) for cells in size)
    x, y = np.meshgrid(x_axis, y_axis)
    return x, y


def generate_height_map(rng: Generator, size: Size, *, folds: int, curl: float, crumple: float) -> Pixels:
    """Return the height of each cell above the table. `curl` and `crumple` range from 0 to 1."""
    x, y = build_coordinate_grid(size)
    height = 0.002 * generate_smooth_noise(rng, size, 3)
    half_width, half_height = x.max(), y.max()
    creases = {0: [], 1: [y], 2: [y, x] if rng.random() < 0.5 else [y - half_height / 3, y + half_height / 3]}
    for distance in creases[folds]:
        skewed_distance = distance + rng.normal(0, 0.012) * (x + y) + rng.normal(0, 0.01)
        # The slope decays with the distance from the crease.
        height += rng.choice((-1, 1)) * rng.uniform(0.08, 0.3) * 0.3 * np.tanh(np.abs(skewed_distance) / 0.3)
    if curl:
        angle = rng.uniform(0, 2 * np.pi)
        projection = x * np.cos(angle) + y * np.sin(angle)
        height += curl * 0.07 * (projection / projection.max()).clip(0) ** 3
        height += curl * rng.uniform(-0.04, 0.04) * half_width * np.cos(x / half_width * rng.uniform(1.5, 3))
    if crumple:
        crumple_gain = (0.8 + 0.4 * generate_smooth_noise(rng, size, 3)).clip(0.1)
        for count, slope in ((5, 0.1), (13, 0.075), (30, 0.05)):
            height += crumple * crumple_gain * slope / count * generate_facets(rng, size, count)
    height_map: Pixels = (height - height.min()).astype(np.float32)
    return height_map


def compute_surface_points(height: Pixels) -> Pixels:
    """Return each cell's 3D position, (h, w, 3). Arc length is preserved, so slopes contract x and y."""
    size = height.shape[1], height.shape[0]
    step = 1 / max(size)
    coordinates = []
    for axis, flat in zip((1, 0), build_coordinate_grid(size), strict=True):
        slope = np.gradient(height, step, axis=axis).clip(-0.8, 0.8)
        contraction = cv2.blur(np.cumsum(1 - np.sqrt(1 - slope**2), axis=axis) * step, (15, 15))
        coordinates.append(flat - contraction + contraction.mean(axis=axis, keepdims=True))
    return np.dstack([*coordinates, height])


def compute_shading(height: Pixels, rng: Generator) -> Pixels:
    """Return the brightness under one directional light plus ambient light; 1 on flat paper."""
    slope_y, slope_x = np.gradient(height, 1 / max(height.shape))
    azimuth, light_obliquity = rng.uniform(0, 2 * np.pi), rng.uniform(0.6, 1.6)
    incidence = 1 - light_obliquity * (slope_x * np.cos(azimuth) + slope_y * np.sin(azimuth))
    direct = incidence.clip(0) / np.sqrt(1 + slope_x**2 + slope_y**2)
    crease_lines = 1 - (np.abs(cv2.Laplacian(height, cv2.CV_32F)) * max(height.shape) * 0.35).clip(0, 0.2)
    brightness: Pixels = ((0.4 + 0.6 * direct) * crease_lines).astype(np.float32)
    return brightness


def generate_facets(rng: Generator, size: Size, count: int) -> Pixels:
    """Return a piecewise linear height map that interpolates random heights at random points."""
    from scipy.interpolate import LinearNDInterpolator  # slow to import, and only crumples need it

    corners = [(-2, -2), (-2, 2), (2, -2), (2, 2)]
    points = np.vstack([rng.uniform(-0.65, 0.65, (draw_integer(rng, count**2, 2 * count**2), 2)), corners])
    x, y = build_coordinate_grid(size)
    warped_grid = (axis + 0.06 / count * generate_smooth_noise(rng, size, count) for axis in (x, y))
    heights: Pixels = LinearNDInterpolator(points, rng.uniform(-1.5, 1.5, len(points)))(*warped_grid).astype(
        np.float32
    )
    return heights
