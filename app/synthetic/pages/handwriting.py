"""Simulated handwriting as ink patches: entries, signatures, ticks and filled bubbles."""

import cv2
import numpy as np
from numpy.random import Generator

from app.formats.images.grayscale import Size
from app.synthetic.pages.lettering import Typeface, render_text
from app.synthetic.pages.random_utils import Pixels, draw_integer, generate_smooth_noise

_SUBPIXEL_BITS = 4


def render_handwriting(text: str, size_px: float, pen_px: float, rng: Generator) -> Pixels:
    """Render `text` in cursive, or in distorted block letters if it contains a digit."""
    if any(letter.isdigit() for letter in text):
        return _render_block_letters(text, size_px, rng)
    strokes, x = [], 0.0
    for word in text.split():
        strokes.append(_build_cursive_stroke(word, rng) + np.array([x, 0]))
        x = strokes[-1][:, 0].max() + 0.6
    return _rasterize_strokes(strokes, (round(x * 0.5 * size_px), round(1.3 * size_px)), pen_px, rng)


def render_signature(size: Size, pen_px: float, rng: Generator) -> Pixels:
    initial = rng.uniform((-0.6, -0.8), (2.2, 3.2), (draw_integer(rng, 5, 8), 2))
    letters = "".join(chr(draw_integer(rng, 97, 122)) for _ in range(draw_integer(rng, 4, 8)))
    body = _build_cursive_stroke(letters, rng) + np.array([1.8, 0])
    flourish = np.array([body[-1], body[-1] + (1, 0.8), (body[-1, 0] / 2, -0.9), (0, rng.uniform(-1.2, 0))])
    strokes = [initial, np.vstack([body, flourish[: draw_integer(rng, 1, 4)]])]
    return _rasterize_strokes(strokes, (round(size[0] * rng.uniform(0.6, 1)), size[1]), pen_px, rng)


def render_tick(size: Size, pen_px: float, rng: Generator) -> Pixels:
    is_cross = rng.random() < 0.5
    shapes = [[(0, 0), (1, 1)], [(0, 1), (1, 0)]] if is_cross else [[(0, 0.5), (0.35, 0), (0.35, 0), (1, 1)]]
    return _rasterize_strokes(
        [shape + rng.normal(0, 0.07, (len(shape), 2)) for shape in map(np.array, shapes)], size, pen_px, rng
    )


def render_filled_bubble(size: Size, rng: Generator) -> Pixels:
    grid_x, grid_y = np.meshgrid(np.linspace(-1, 1, size[0]), np.linspace(-1, 1, size[1]))
    radius = np.hypot(grid_x, grid_y) + 0.06 * generate_smooth_noise(rng, size, 4)
    pencil_texture = 0.92 + 0.08 * generate_smooth_noise(rng, size, 12)
    ink: Pixels = (((0.95 - radius) * 10).clip(0, 1) * pencil_texture.clip(0, 1) * 255).astype(np.uint8)
    return ink


def _render_block_letters(text: str, size_px: float, rng: Generator) -> Pixels:
    letters = [
        render_text(
            letter, size_px, Typeface(weight=300, stretch=rng.uniform(0.8, 1.2), slant=rng.uniform(0, 0.15))
        )
        for letter in text
    ]
    ink = np.hstack(letters)
    size = ink.shape[1], ink.shape[0]
    grid_x, grid_y = np.meshgrid(np.arange(size[0], dtype=np.float32), np.arange(size[1], dtype=np.float32))
    jitter_x, jitter_y = (
        generate_smooth_noise(rng, size, 2 * len(text)) * (0.05 * size_px) for _ in range(2)
    )
    return cv2.convertScaleAbs(
        cv2.remap(ink, grid_x + jitter_x, grid_y + jitter_y, cv2.INTER_LINEAR), alpha=1.4
    )


def _build_cursive_stroke(word: str, rng: Generator) -> Pixels:
    """Return (n, 2) control points in x-heights, y upwards. Each letter seeds its own shape."""
    points = []
    for index, letter in enumerate(word):
        shape = np.random.default_rng(ord(letter))
        top = 2.4 if letter.isupper() or letter in "bdfhklt" else 1.2
        bottom = -1.4 if letter in "fgjpqyz" else -0.15
        heights = np.array([0, top, shape.uniform(0.4, 1.2), bottom, shape.uniform(0, 1.3), -0.1])
        steps = np.linspace(0, 0.85, 6) + shape.uniform(-0.5, 0.5, 6) * (0, 1, 1, 1, 0.5, 0)
        points.append(np.column_stack([index + steps, heights]))
    stroke = np.vstack(points)
    return np.asarray(rng.normal(stroke, 0.08))


def _rasterize_strokes(strokes: list[Pixels], size: Size, pen_px: float, rng: Generator) -> Pixels:
    """Smooth and slant `strokes`, and scale them into an ink patch of `size`."""
    slant = np.array([[1, 0], [rng.uniform(-0.05, 0.4), -1]])
    curves = [_smooth_stroke(stroke) @ slant for stroke in strokes]
    low, high = np.vstack(curves).min(0), np.vstack(curves).max(0)
    scale = (np.array(size) - 2 * pen_px - 1) / (high - low)
    points = [(((curve - low) * scale + pen_px) * 2**_SUBPIXEL_BITS).astype(np.int32) for curve in curves]
    ink = np.zeros(size[::-1], np.uint8)
    cv2.polylines(ink, points, False, (255,), max(1, round(pen_px)), cv2.LINE_AA, _SUBPIXEL_BITS)
    return ink


def _smooth_stroke(stroke: Pixels) -> Pixels:
    """Apply three iterations of Chaikin's corner cutting."""
    for _ in range(3):
        cut_points = np.stack(
            [0.75 * stroke[:-1] + 0.25 * stroke[1:], 0.25 * stroke[:-1] + 0.75 * stroke[1:]], axis=1
        )
        stroke = np.vstack([stroke[:1], cut_points.reshape(-1, 2), stroke[-1:]])
    return stroke
