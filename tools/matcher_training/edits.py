"""Changes one field or one character of a finished page, so that it shows another sheet of the same form."""

from typing import Literal

import cv2
import numpy as np
from numpy.random import Generator
from PIL import Image, ImageDraw, ImageFont

from tools.matcher_training.glyph_edits import find_glyphs, paste_glyph
from tools.matcher_training.labels import Array

Edit = Literal["retyped", "swapped", "erased", "added"]
EDITS: tuple[Edit, ...] = ("retyped", "swapped", "erased", "added")
FIELD_MM = (30, 5)
CHARACTERS = list("abcdefghknopqrstuvxyz" * 2 + "ABCDEHKMPRST0123456789" + " " * 6)


def edit_character(page: Array, rng: Generator) -> Array | None:
    """An RGB page at 6 px/mm with one tall glyph replaced by a different one, if it has such glyphs."""
    glyphs = find_glyphs(page)
    if not len(glyphs.boxes):
        return None
    heights = glyphs.boxes[:, 3]
    for index in rng.permutation(np.flatnonzero(heights >= np.quantile(heights, 0.6))):
        if len(others := glyphs.others[index]):
            edited = page.copy()
            paste_glyph(edited, page, glyphs.boxes[index], rng.choice(others))
            return edited
    return None


def edit_field(page: Array, edit: Edit, rng: Generator) -> tuple[Array, tuple[float, float, float, float]]:
    """The edited grayscale page, and the field's box in 0..1. The page is taken to have the area of A4.

    Text is `retyped` as random characters, `swapped` for text from elsewhere on the page, or `erased`; or
    characters are `added` on blank paper among the content.
    """
    px_per_mm = (page.size / (210 * 297)) ** 0.5
    width, height = (round(side * px_per_mm) for side in FIELD_MM)
    paper_level = int(np.median(page[::8, ::8]))
    threshold, is_ink = cv2.threshold(page, 0, 1, cv2.THRESH_BINARY_INV | cv2.THRESH_OTSU)
    written, blank = _list_field_positions(is_ink.astype(np.float32), width, height)
    x, y = rng.choice(blank if edit == "added" else written)
    if edit == "swapped":
        source_x, source_y = rng.choice(written[np.abs(written - (x, y)).max(axis=1) > height])
        field = page[source_y : source_y + height, source_x : source_x + width]
    else:
        canvas = Image.new("L", (width, height), paper_level)
        if edit != "erased":
            font = ImageFont.load_default(rng.uniform(0.6, 0.85) * height)
            ink_level = int(np.quantile(page[page <= threshold], 0.15))
            text = "".join(rng.choice(CHARACTERS, 30))
            ImageDraw.Draw(canvas).text(
                (0, height / 2), text, ink_level, font, "lm", stroke_width=0.04 * px_per_mm
            )
        field = np.asarray(canvas)
    edited = page.copy()
    edited[y : y + height, x : x + width] = field
    rows, columns = page.shape
    return edited, (x / columns, y / rows, (x + width) / columns, (y + height) / rows)


def _list_field_positions(ink: Array, width: int, height: int) -> tuple[Array, Array]:
    """Top left corners of fields that hold a line of text, and of blank ones between such lines."""
    step, margin = max(height // 5, 1), 2 * height
    vertical_edges = np.abs(np.diff(ink, axis=1, prepend=np.float32(0)))
    edge_density = cv2.blur(vertical_edges, (width // 3, height // 2), anchor=(0, 0))
    ys, xs = np.mgrid[
        margin : len(ink) - height - margin : step, margin : ink.shape[1] - width - margin : step
    ]
    least_density = np.min([edge_density[ys + height // 4, xs + i * width // 3] for i in range(3)], axis=0)
    is_written = least_density >= 0.5 * np.quantile(least_density[least_density > 0], 0.9)
    coverage = cv2.blur(ink, (width, height), anchor=(0, 0))[ys, xs]
    is_inside = (ys >= ys[is_written].min()) & (ys <= ys[is_written].max())
    corners = np.dstack([xs, ys])
    return corners[is_written], corners[is_inside & (coverage <= coverage[is_inside].min() + 1e-6)]
