"""Printed text as ink patches (coverage 0 to 255), in the fonts bundled with OpenCV and Pillow."""

from dataclasses import dataclass
from functools import cache, lru_cache
from typing import Self

import cv2
import numpy as np
from numpy.random import Generator
from PIL import Image, ImageDraw, ImageFont

from app.synthetic.pages.random_utils import Pixels, choose_item

# The patch height and the baseline offset, as multiples of the font size.
LINE_HEIGHT = 1.3
_BASELINE = 0.98


@dataclass(frozen=True)
class Typeface:
    """`weight` ranges from 300 to 800, and `stretch` scales the glyph width."""

    is_rounded: bool = True
    weight: int = 400
    stretch: float = 1
    slant: float = 0
    is_monospaced: bool = False

    @classmethod
    def draw_random(cls, rng: Generator) -> Self:
        return cls(
            is_rounded=rng.random() < 0.5,
            weight=choose_item(rng, (300, 350, 400, 400, 450)),
            stretch=rng.uniform(0.82, 1.08),
            slant=0.18 * (rng.random() < 0.08),
            is_monospaced=rng.random() < 0.12,
        )


def render_text(text: str, size_px: float, typeface: Typeface) -> Pixels:
    size = max(4, round(size_px))
    if typeface.is_monospaced:
        glyphs = [_render_glyph(letter, size, typeface.is_rounded, typeface.weight) for letter in text]
        ink = np.hstack([_center_glyph(glyph, round(0.6 * size)) for glyph in glyphs])
    else:
        ink = np.hstack(
            [_render_glyph(letter, size, typeface.is_rounded, typeface.weight) for letter in text]
        )
    height, width = ink.shape
    shear = np.array([[typeface.stretch, -typeface.slant, typeface.slant * height], [0, 1, 0]], float)
    return cv2.warpAffine(ink, shear, (int(width * typeface.stretch + typeface.slant * height) + 1, height))


def _center_glyph(glyph: Pixels, width: int) -> Pixels:
    padding = width - glyph.shape[1]
    if padding < 0:
        return cv2.resize(glyph, (width, glyph.shape[0]), interpolation=cv2.INTER_AREA)
    return cv2.copyMakeBorder(glyph, 0, 0, padding // 2, padding - padding // 2, cv2.BORDER_CONSTANT)


@lru_cache(maxsize=8192)
def _render_glyph(letter: str, size: int, is_rounded: bool, weight: int) -> Pixels:
    height, baseline = round(LINE_HEIGHT * size), round(_BASELINE * size)
    if is_rounded:
        ink = np.zeros((height, 2 * size), np.uint8)
        (advance, _), _ = cv2.putText(ink, letter, (0, baseline), (255,), _load_opencv_font(), size, weight)
        return ink[:, : max(1, advance)]
    font = _load_pillow_font(size)
    image = Image.new("L", (max(1, round(font.getlength(letter))), height))
    stroke = max(0, weight - 400) * size / 14_000
    ImageDraw.Draw(image).text((0, baseline), letter, 255, font, anchor="ls", stroke_width=stroke)
    return np.asarray(image)


@cache
def _load_opencv_font() -> cv2.FontFace:
    return cv2.FontFace("sans")


@cache
def _load_pillow_font(size: int) -> ImageFont.BaseImageFont:
    return ImageFont.load_default(size)
