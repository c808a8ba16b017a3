"""A white page with drawing operations in millimeters and a list of its fields."""

from dataclasses import dataclass, replace
from typing import Literal, NamedTuple

import cv2
import numpy as np
from numpy.random import Generator

from app.synthetic.pages import words
from app.synthetic.pages.lettering import LINE_HEIGHT, Typeface, render_text
from app.synthetic.pages.random_utils import Pixels

MM_PER_INCH = 25.4


class Area(NamedTuple):
    """A rectangle in millimeters from the top left corner of the page."""

    x: float
    y: float
    width: float
    height: float


@dataclass(frozen=True)
class Field:
    """A fillable region. A `bubble` or `tick` occupies one of `choice_count` equal cells."""

    kind: Literal["typed", "written", "signature", "bubble", "tick"]
    area: Area
    generate_text: words.TextGenerator = words.generate_name
    choice_count: int = 1
    is_optional: bool = False


class Canvas:
    def __init__(self, width_mm: float, height_mm: float, dpi: float, typeface: Typeface) -> None:
        self.width, self.height = width_mm, height_mm
        self.px_per_mm = dpi / MM_PER_INCH
        self.typeface = typeface
        self.pixels: Pixels = np.full((self.to_pixels(height_mm), self.to_pixels(width_mm)), 255, np.uint8)
        self.fields: list[Field] = []

    def to_pixels(self, mm: float) -> int:
        return round(mm * self.px_per_mm)

    def blend_ink(self, ink: Pixels, x: float, y: float, tone: int = 20) -> None:
        region = self.pixels[self.to_pixels(y) :, self.to_pixels(x) :][: ink.shape[0], : ink.shape[1]]
        opacity = ink[: region.shape[0], : region.shape[1]] * np.float32(1 / 255)
        region[:] = region * (1 - opacity) + tone * opacity + 0.5

    def draw_text(
        self, text: str, area: Area, *, bold: bool = False, align: float = 0, tone: int = 20
    ) -> None:
        """Draw one line as high as `area`, compressed to fit. `align`: 0 left, 0.5 center, 1 right."""
        typeface = replace(self.typeface, weight=700) if bold else self.typeface
        ink = fit_width(
            render_text(text, area.height / LINE_HEIGHT * self.px_per_mm, typeface),
            self.to_pixels(area.width),
        )
        self.blend_ink(ink, area.x + align * (area.width - ink.shape[1] / self.px_per_mm), area.y, tone)

    def draw_paragraph(self, rng: Generator, area: Area, line_mm: float) -> None:
        letters_per_line = int(area.width / (0.4 * line_mm))
        line_count = max(1, int(area.height / line_mm))
        pending_words: list[str] = []
        for row in range(line_count):
            line = ""
            length = letters_per_line * (rng.uniform(0.3, 0.9) if row == line_count - 1 else 1)
            while len(line) < length - 5:
                pending_words = pending_words or words.generate_sentence(rng).split()
                line += pending_words.pop(0) + " "
            self.draw_text(line or ".", Area(area.x, area.y + row * line_mm, area.width, 0.95 * line_mm))

    def fill_area(self, area: Area, tone: int = 20) -> None:
        left, top = self.to_pixels(area.x), self.to_pixels(area.y)
        self.pixels[
            top : top + max(1, self.to_pixels(area.height)), left : left + max(1, self.to_pixels(area.width))
        ] = tone

    def draw_line(self, x: float, y: float, width: float, tone: int = 40) -> None:
        self.fill_area(Area(x, y, width, 0.22), tone)

    def draw_frame(self, area: Area, tone: int = 40) -> None:
        self.draw_line(area.x, area.y, area.width, tone)
        self.draw_line(area.x, area.y + area.height, area.width, tone)
        for x in (area.x, area.x + area.width):
            self.fill_area(Area(x, area.y, 0.22, area.height + 0.22), tone)

    def draw_circle(self, x: float, y: float, radius: float, line_mm: float = 0.2) -> None:
        center = self.to_pixels(x), self.to_pixels(y)
        cv2.circle(
            self.pixels, center, self.to_pixels(radius), (50,), max(1, self.to_pixels(line_mm)), cv2.LINE_AA
        )

    def draw_barcode(self, rng: Generator, area: Area) -> None:
        x = area.x
        while x < area.x + area.width - 1:
            bar, gap = rng.integers(1, 4, 2) * 0.3
            self.fill_area(Area(x, area.y, bar, area.height))
            x += bar + gap


def fit_width(ink: Pixels, width_px: int) -> Pixels:
    if ink.shape[1] <= width_px:
        return ink
    return cv2.resize(ink, (width_px, ink.shape[0]), interpolation=cv2.INTER_AREA)
