"""Pen marks, barcodes and mailroom stamps, as float32 ink coverage between 0 and 1."""

from dataclasses import replace
from pathlib import Path
from string import ascii_uppercase

import cv2
import numpy as np
from numpy.random import Generator
from scipy.interpolate import CubicSpline

from tools.matcher_training.glyphs import TextStyle, choose, generate_noise, sample_log_uniform
from tools.matcher_training.labels import Array


def rotate_ink(ink: Array, degrees: float) -> Array:
    height, width = ink.shape[:2]
    matrix = cv2.getRotationMatrix2D((width / 2, height / 2), degrees, 1)
    size = np.abs(matrix[:, :2]) @ (width, height) + 2
    matrix[:, 2] += (size - (width, height)) / 2
    return cv2.warpAffine(ink, matrix, size.astype(int).tolist())


def render_strokes(strokes: list[Array], size: tuple[int, int], rng: Generator) -> Array:
    """`strokes` are (n, 2) control points in the unit square, and `size` is the width and height."""
    canvas = np.zeros((2 * size[1] + 12, 2 * size[0] + 12), np.uint8)
    thickness = int(rng.integers(2, 7))
    for points in strokes:
        curve = CubicSpline(np.arange(len(points)), points)(np.linspace(0, len(points) - 1, 10 * len(points)))
        pixels = (2 * curve * size + 6).astype(np.int32)
        cv2.polylines(canvas, [pixels], False, (255,), thickness, cv2.LINE_AA)
    return cv2.resize(canvas, None, fx=0.5, fy=0.5, interpolation=cv2.INTER_AREA) / np.float32(255)


def render_signature(rng: Generator) -> Array:
    count = int(rng.integers(6, 26))
    x = np.linspace(0.1, 0.9, count) + rng.normal(0, 0.05, count)
    y = 0.5 + rng.uniform(-0.4, 0.4, count) * rng.uniform(0.3, 1, count)
    strokes = [np.column_stack([x, y]), rng.uniform(0.1, 0.9, (3, 2))][: rng.integers(1, 3)]
    return render_strokes(strokes, (int(rng.integers(60, 300)), int(rng.integers(30, 110))), rng)


def render_tick(side: int, rng: Generator) -> Array:
    shapes = choose(rng, ([[(0, 0), (1, 1)], [(0, 1), (1, 0)]], [[(0, 0.5), (0.4, 1)], [(0.4, 1), (1, 0)]]))
    return render_strokes([shape + rng.normal(0, 0.06, (2, 2)) for shape in shapes], (side, side), rng)


def render_strikethrough(length_px: float, rng: Generator) -> Array:
    points = np.column_stack([np.linspace(0, 1, 4), 0.5 + rng.uniform(-0.4, 0.4, 4) * rng.random()])
    ink = render_strokes([points], (int(length_px), 8), rng)
    return rotate_ink(ink, choose(rng, (rng.normal(0, 3), rng.normal(0, 3), rng.uniform(-60, 60))))


def render_shading(side: int, rng: Generator) -> Array:
    """A bubble filled in with a pencil or a pen."""
    shape = side, side
    radius = np.hypot(*(np.indices(shape, np.float32) / side * 2 - 1))
    radius += 0.06 * generate_noise(rng, shape, side / 4)
    texture = 0.85 + rng.uniform(0, 0.2) * generate_noise(rng, shape, rng.uniform(1.5, 4))
    shading: Array = ((rng.uniform(0.75, 1) - radius) * 10).clip(0, 1) * texture.clip(0, 1)
    return shading


def render_barcode(size: tuple[int, int], rng: Generator) -> Array:
    module_px = rng.uniform(1.5, 5)
    is_matrix = rng.random() < 0.25
    shape = (
        max(int(size[1] / module_px / 1.5), 1) if is_matrix else 1,
        int(size[0] / module_px / (1 + is_matrix / 2)),
    )
    modules = rng.integers(2, size=shape).astype(np.float32)
    return cv2.resize(modules.repeat(4, 0).repeat(4, 1), size, interpolation=cv2.INTER_AREA)


def _render_stamp_line(fonts: Path, size_px: float, length: int, rng: Generator) -> Array:
    style = TextStyle.sample(fonts, size_px, rng)
    if rng.random() < 0.7:
        style = replace(style, alphabet=ascii_uppercase) if style.alphabet.isascii() else style
    return style.render(style.generate_text(rng, length, choose(rng, (0, 0, 0.7))), rng)[..., 0]


def _stack_centered(rows: list[Array], padding: int) -> Array:
    width = max(row.shape[1] for row in rows)
    margins = [width - row.shape[1] for row in rows]
    padded = [np.pad(row, ((0, 0), (m // 2, m - m // 2))) for row, m in zip(rows, margins, strict=True)]
    return np.pad(np.vstack(padded), padding)


def render_rubber_stamp(fonts: Path, rng: Generator) -> Array:
    shape = choose(rng, ("rectangle", "rectangle", "rounded", "ellipse", "circle", "frameless"))
    rows = [
        _render_stamp_line(fonts, sample_log_uniform(rng, *sizes), int(rng.integers(5, 14)), rng)
        for sizes in [(26, 64), (16, 40), (14, 30), (14, 24)][: rng.integers(1, 5)]
    ]
    ink = _stack_centered([rows[index] for index in rng.permutation(len(rows))], int(rng.integers(6, 26)))
    thickness, insets = int(rng.integers(2, 8)), [4, int(rng.integers(10, 18))][: rng.integers(1, 3)]
    if shape in ("ellipse", "circle"):
        ink = np.pad(ink, [(side // 4, side // 4) for side in ink.shape])
        if shape == "circle":
            ink = np.pad(ink, [((max(ink.shape) - side) // 2,) * 2 for side in ink.shape])
            ink = cv2.resize(ink, (int(rng.integers(140, 300)),) * 2, interpolation=cv2.INTER_AREA)
    height, width = ink.shape
    if shape == "circle" and rng.random() < 0.7:
        band = _render_stamp_line(fonts, width / rng.uniform(8, 13), 36, rng)
        y, x = np.indices(ink.shape, np.float32) - width / 2
        angle = (np.arctan2(y, x) / (2 * np.pi) + 0.5) * band.shape[1]
        ink = np.maximum(ink, cv2.remap(band, angle, width / 2 - 7 - np.hypot(x, y), cv2.INTER_LINEAR))
        insets = [4, len(band) + 9]
    for inset in insets if shape != "frameless" else ():
        if shape in ("ellipse", "circle"):
            axes = max(width // 2 - inset, 1), max(height // 2 - inset, 1)
            cv2.ellipse(ink, (width // 2, height // 2), axes, 0, 0, 360, (1,), thickness)
        else:
            radius = 14 * (shape == "rounded")
            y, x = np.abs(np.indices(ink.shape) - np.array(ink.shape)[:, None, None] / 2)
            x, y = x - width / 2 + inset + radius, y - height / 2 + inset + radius
            distance = np.hypot(x.clip(0), y.clip(0)) + np.maximum(x, y).clip(max=0) - radius
            ink[np.abs(distance) < thickness / 2] = 1
    if rng.random() < 0.7:
        for period_px in (2, 40):
            ink *= (1 - rng.uniform(0, 0.3) * (0.5 + generate_noise(rng, ink.shape, period_px))).clip(0, 1)
    degrees = rng.normal(0, 12) if rng.random() < 0.8 else 0
    return rotate_ink(ink, choose(rng, (-1, 1)) * rng.uniform(3, 30) if shape == "frameless" else degrees)


def render_barcode_label(fonts: Path, rng: Generator) -> Array:
    """(height, width, 2): the ink of the label and its opaque backing."""
    height = int(rng.integers(35, 100))
    rows = [render_barcode((int(rng.integers(height, 340)), height), rng)]
    for _ in range(rng.integers(3)):
        line = _render_stamp_line(fonts, rng.uniform(13, 26), int(rng.integers(8, 18)), rng)
        rows.insert(choose(rng, (0, len(rows), len(rows))), line)
    ink = _stack_centered(rows, int(rng.integers(5, 24)))
    if rng.random() < 0.5:
        cv2.rectangle(ink, (0, 0), (ink.shape[1] - 1, len(ink) - 1), (rng.uniform(0.15, 1),), 2)
    return rotate_ink(np.dstack([ink, np.ones_like(ink)]), rng.normal(0, 4) * (rng.random() < 0.7))


def render_imprinter_line(fonts: Path, rng: Generator) -> Array:
    style = TextStyle.sample(fonts, rng.uniform(16, 30), rng)
    style = replace(style, is_dot_matrix=True, spacing_px=rng.uniform(2, 8))
    ink = style.render(style.generate_text(rng, int(rng.integers(18, 40)), 0.7).upper(), rng)[..., 0]
    return np.ascontiguousarray(np.rot90(ink, choose(rng, (0, 1, 3))))
