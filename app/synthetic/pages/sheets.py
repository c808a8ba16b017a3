"""A sheet is a printed design with field entries. Rendering a `Sheet` is deterministic."""

from copy import deepcopy
from dataclasses import dataclass, replace
from functools import lru_cache
from typing import Self

import numpy as np
from numpy.random import Generator

from app.synthetic.pages import handwriting
from app.synthetic.pages.canvas import Canvas, Field, fit_width
from app.synthetic.pages.layouts import LAYOUTS
from app.synthetic.pages.lettering import LINE_HEIGHT, Typeface
from app.synthetic.pages.random_utils import Pixels, choose_item, draw_integer

DPI = 200
_MAX_SEED = 2**31
_EMPTY_FIELD_FRACTION = 0.15


@dataclass(frozen=True)
class Design:
    layout: str
    seed: int
    # A nonzero value renders the same text in a different typeface.
    printing: int = 0

    @property
    def fields(self) -> list[Field]:
        return _render_template(self, DPI).fields


@dataclass(frozen=True)
class Sheet:
    design: Design
    writer_seed: int
    # The seed of each field's content, or None for an empty field.
    entries: tuple[int | None, ...]

    @classmethod
    def fill_randomly(cls, design: Design, rng: Generator) -> Self:
        entries = tuple(
            None if field.is_optional and rng.random() < _EMPTY_FIELD_FRACTION else draw_seed(rng)
            for field in design.fields
        )
        return cls(design, draw_seed(rng), entries)

    def replace_entry(self, index: int, entry: int | None) -> Self:
        return replace(self, entries=(*self.entries[:index], entry, *self.entries[index + 1 :]))

    def draw(self, dpi: float = DPI) -> Pixels:
        page = deepcopy(_render_template(self.design, dpi))
        writer_rng = np.random.default_rng(self.writer_seed)
        pen_px, pen_tone = writer_rng.uniform(0.25, 0.45) * page.px_per_mm, draw_integer(writer_rng, 25, 90)
        for field, entry in zip(page.fields, self.entries, strict=True):
            if entry is not None:
                _fill_field(page, field, np.random.default_rng(entry), pen_px, pen_tone)
        return page.pixels


def draw_seed(rng: Generator) -> int:
    return draw_integer(rng, 0, _MAX_SEED)


@lru_cache(maxsize=3)
def _render_template(design: Design, dpi: float) -> Canvas:
    rng, layout = np.random.default_rng(design.seed), LAYOUTS[design.layout]
    typeface = Typeface.draw_random(np.random.default_rng([design.seed, 1]))
    if design.printing:
        other_typeface = Typeface.draw_random(np.random.default_rng([design.seed, 1, design.printing]))
        stretch = typeface.stretch * (0.88 if typeface.stretch > 0.95 else 1.12)
        typeface = replace(
            other_typeface,
            is_rounded=not typeface.is_rounded,
            stretch=stretch,
            is_monospaced=not typeface.is_monospaced,
        )
    page = Canvas(*choose_item(rng, layout.paper_sizes_mm), dpi, typeface)
    layout.draw(page, rng)
    return page


def _fill_field(page: Canvas, field: Field, rng: Generator, pen_px: float, pen_tone: int) -> None:
    x, y, width, height = field.area
    if field.kind == "typed":
        page.draw_text(field.generate_text(rng), field.area)
        return
    if field.kind == "written":
        text = field.generate_text(rng)
        ink = fit_width(
            handwriting.render_handwriting(text, page.to_pixels(height) / LINE_HEIGHT, pen_px, rng),
            page.to_pixels(width),
        )
        x += rng.uniform(0, min(6, width - ink.shape[1] / page.px_per_mm + 0.2))
    elif field.kind == "signature":
        ink = handwriting.render_signature((page.to_pixels(width), page.to_pixels(height)), pen_px, rng)
    else:
        x += rng.integers(field.choice_count) * width / field.choice_count
        size = page.to_pixels(height), page.to_pixels(height)
        ink = (
            handwriting.render_tick(size, pen_px, rng)
            if field.kind == "tick"
            else handwriting.render_filled_bubble(size, rng)
        )
    page.blend_ink(ink, x, y, pen_tone)
