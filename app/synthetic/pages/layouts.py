"""The printed template of each document type. Each seed gives a different design."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Literal

import numpy as np
from numpy.random import Generator

from app.synthetic.pages import words
from app.synthetic.pages.canvas import Area, Canvas, Field
from app.synthetic.pages.random_utils import choose_item, draw_integer

_MARGIN_MM = 20


def _draw_form(page: Canvas, rng: Generator) -> None:
    y = _draw_letterhead(page, rng)
    kind: Literal["typed", "written"] = "written" if rng.random() < 0.6 else "typed"
    is_boxed, row_mm = rng.random() < 0.6, rng.uniform(10, 13)
    width = page.width - 2 * _MARGIN_MM
    while y < page.height - 85:
        y = _draw_section_header(page, rng, y, words.generate_label(rng))
        for _ in range(draw_integer(rng, 1, 3)):
            columns = draw_integer(rng, 1, 3)
            for column in range(columns):
                cell = Area(_MARGIN_MM + column * width / columns, y, width / columns, row_mm)
                page.draw_text(words.generate_label(rng), Area(cell.x + 1, y + 0.4, cell.width - 2, 3.2))
                if is_boxed:
                    page.draw_frame(cell)
                else:
                    page.draw_line(cell.x, y + row_mm - 0.5, cell.width - 4)
                entry = Area(cell.x + 2, y + row_mm - 6.2, cell.width - 7, 5.5 if kind == "written" else 4.8)
                page.fields.append(
                    Field(kind, entry, choose_item(rng, words.ENTRY_GENERATORS), is_optional=True)
                )
            y += row_mm
        if rng.random() < 0.6:
            y = _draw_tick_boxes(page, rng, y + 3)
        if rng.random() < 0.5:
            page.draw_paragraph(rng, Area(_MARGIN_MM, y + 2, width, 11), 3.6)
            y += 13
        y += 3
    _draw_signature_line(page, rng, min(y + 4, page.height - 32))


def _draw_tick_boxes(page: Canvas, rng: Generator, y: float) -> float:
    choice_count, step = draw_integer(rng, 2, 4), rng.uniform(34, 42)
    for choice in range(choice_count):
        page.draw_frame(Area(_MARGIN_MM + choice * step, y, 4, 4))
        page.draw_text(words.generate_label(rng), Area(_MARGIN_MM + choice * step + 6, y, step - 8, 4))
    page.fields.append(
        Field("tick", Area(_MARGIN_MM - 0.5, y - 0.5, choice_count * step, 5), choice_count=choice_count)
    )
    return y + 6


def _draw_letter(page: Canvas, rng: Generator) -> None:
    y, line_mm = _draw_letterhead(page, rng) + 6, rng.uniform(4.6, 5.8)
    for row, generate_text in enumerate(
        (words.generate_name, words.generate_address, words.generate_reference)
    ):
        page.fields.append(Field("typed", Area(_MARGIN_MM, y + row * 5.5, 75, 4.8), generate_text))
    page.fields.append(
        Field("typed", Area(page.width - _MARGIN_MM - 35, y + 18, 35, 4.8), words.generate_date)
    )
    page.draw_text(words.generate_label(rng), Area(_MARGIN_MM, y + 30, 120, 5.5), bold=True)
    y += 42
    for _ in range(draw_integer(rng, 1, 5)):
        height = line_mm * draw_integer(rng, 2, 6)
        if y + height > page.height - 55:
            break
        page.draw_paragraph(rng, Area(_MARGIN_MM, y, page.width - 2 * _MARGIN_MM, height + 0.1), line_mm)
        y += height + 4
    page.draw_text(words.generate_label(rng) + ":", Area(_MARGIN_MM, y, 45, 4.8), align=1)
    page.fields.append(Field("typed", Area(_MARGIN_MM + 48, y, 40, 4.8), words.generate_amount))
    _draw_signature_line(page, rng, y + 10)


def _draw_table(page: Canvas, rng: Generator) -> None:
    y = _draw_letterhead(page, rng) + 4
    for row, generate_text in enumerate(
        (words.generate_name, words.generate_address, words.generate_reference, words.generate_date)
    ):
        x, top = (_MARGIN_MM, page.width / 2 + 5)[row // 2], y + row % 2 * 6
        page.draw_text(choose_item(rng, words.NOUNS).title(), Area(x, top, 22, 4.4), bold=True)
        page.fields.append(Field("typed", Area(x + 24, top, 52, 4.4), generate_text))
    middle = [choose_item(rng, words.ENTRY_GENERATORS[1:4]) for _ in range(draw_integer(rng, 1, 3))]
    columns = [words.generate_label, *middle, words.generate_amount]
    edges = np.array([_MARGIN_MM, *(page.width - _MARGIN_MM - 28 * np.arange(len(columns))[::-1])])
    row_mm, style, y = rng.uniform(6, 9), choose_item(rng, ("grid", "rules", "stripes")), y + 20
    page.fill_area(
        Area(_MARGIN_MM, y, edges[-1] - _MARGIN_MM, row_mm), header_tone := choose_item(rng, (40, 90, 215))
    )
    row_count = draw_integer(rng, 4, int((page.height - 65 - y) / row_mm))
    for row in range(row_count):
        top = y + row * row_mm
        if style == "stripes" and row and row % 2 == 0:
            page.fill_area(Area(_MARGIN_MM, top, edges[-1] - _MARGIN_MM, row_mm), 232)
        if style == "rules":
            page.draw_line(_MARGIN_MM, top + row_mm, edges[-1] - _MARGIN_MM, 150)
        for column, left, width in zip(columns, edges, np.diff(edges), strict=False):
            cell = Area(left + 1.5, top + (row_mm - 4.3) / 2, width - 3, 4.3)
            if style == "grid":
                page.draw_frame(Area(left, top, width, row_mm))
            if row:
                page.fields.append(Field("typed", cell, column))
            else:
                page.draw_text(
                    choose_item(rng, words.NOUNS).title(),
                    cell,
                    bold=True,
                    tone=255 if header_tone < 128 else 20,
                )
    y += row_count * row_mm + 5
    page.draw_text("Total", Area(edges[-2] - 28, y, 25, 5), bold=True, align=1)
    page.fields.append(Field("typed", Area(edges[-2] + 1.5, y, 27, 5), words.generate_amount))
    page.draw_paragraph(rng, Area(_MARGIN_MM, y + 2, 90, 12), 3.8)
    _draw_signature_line(page, rng, y + 20)


def _draw_bubble_sheet(page: Canvas, rng: Generator) -> None:
    for x in (14, page.width - 19):
        for y in (14, page.height - 19):
            page.fill_area(Area(x, y, 5, 5))
    page.draw_text(words.generate_label(rng).upper(), Area(25, 20, page.width - 50, 7), bold=True, align=0.5)
    for x, generate_text in ((25, words.generate_name), (page.width / 2 + 5, words.generate_reference)):
        page.draw_text(choose_item(rng, words.NOUNS).title(), Area(x, 36, 18, 4))
        page.draw_line(x + 19, 40.5, 55)
        page.fields.append(Field("written", Area(x + 20, 34, 52, 6), generate_text))
    choice_count, step, row_mm = draw_integer(rng, 4, 6), rng.uniform(4.8, 6), rng.uniform(5.6, 8)
    block_width = choice_count * step + 14
    row_count, question = int((page.height - 100) / row_mm), 0
    for column in range(int((page.width - 44) / block_width)):
        for row in range(row_count):
            x, y, question = 32 + column * block_width, 50 + row * row_mm, question + 1
            page.draw_text(str(question), Area(x - 9, y + 0.2, 8, 3.8), align=1)
            for choice in range(choice_count):
                page.draw_circle(x + choice * step + 2.1, y + 2.1, 1.9)
                page.draw_text(
                    "ABCDEF"[choice], Area(x + choice * step, y + 0.6, 4.2, 2.9), align=0.5, tone=110
                )
            area = Area(x, y, choice_count * step, 4.2)
            page.fields.append(Field("bubble", area, choice_count=choice_count, is_optional=True))
    _draw_signature_line(page, rng, page.height - 45)


def _draw_receipt(page: Canvas, rng: Generator) -> None:
    width = page.width - 12
    page.draw_text(words.generate_label(rng).upper(), Area(6, 10, width, 7), bold=True, align=0.5)
    for row, generate_text in enumerate(
        (words.generate_address, words.generate_label, words.generate_reference)
    ):
        page.draw_text(generate_text(rng), Area(6, 19 + 4.5 * row, width, 4), align=0.5)
    page.fields.append(Field("typed", Area(6, 37, 30, 4.2), words.generate_date))
    page.fields.append(Field("typed", Area(page.width - 36, 37, 30, 4.2), words.generate_reference))
    page.draw_text("-" * 48, Area(6, 42, width, 4))
    y, end = 47.0, page.height - rng.uniform(70, 100)
    while y < end:
        page.fields.append(Field("typed", Area(6, y, width - 24, 4.2), words.generate_label))
        page.fields.append(Field("typed", Area(page.width - 26, y, 20, 4.2), words.generate_amount))
        y += 5.2
    page.draw_text("=" * 40, Area(6, y, width, 4))
    page.draw_text("TOTAL", Area(6, y + 6, 30, 5.5), bold=True)
    page.fields.append(Field("typed", Area(page.width - 36, y + 6, 30, 5.5), words.generate_amount))
    page.draw_paragraph(rng, Area(6, y + 18, width, 16), 3.9)
    page.draw_barcode(rng, Area(14, y + 38, width - 16, 11))


def _draw_letterhead(page: Canvas, rng: Generator) -> float:
    """Draw the header and footer, and return the y coordinate at which the body starts."""
    page.draw_text(
        words.generate_label(rng).upper(), Area(_MARGIN_MM, 16, 115, rng.uniform(7, 11)), bold=True
    )
    page.draw_text(words.generate_address(rng), Area(_MARGIN_MM, 28, 100, 3.8), tone=70)
    right = page.width - _MARGIN_MM
    if rng.random() < 0.4:
        page.draw_barcode(rng, Area(right - 42, 17, 42, 10))
    elif rng.random() < 0.7:
        page.draw_circle(right - 9, 24, 8, 1.2)
        page.draw_text(
            words.generate_reference(rng)[:2], Area(right - 15, 19.5, 12, 8.5), bold=True, align=0.5
        )
    if rng.random() < 0.6:
        page.draw_line(_MARGIN_MM, 35, right - _MARGIN_MM)
    if rng.random() < 0.7:
        page.draw_text(
            words.generate_sentence(rng),
            Area(_MARGIN_MM, page.height - 15, right - _MARGIN_MM, 3),
            align=0.5,
            tone=80,
        )
    return 39


def _draw_section_header(page: Canvas, rng: Generator, y: float, title: str) -> float:
    tone = choose_item(rng, (35, 210, 225, 255))
    page.fill_area(Area(_MARGIN_MM, y, page.width - 2 * _MARGIN_MM, 5.5), tone)
    page.draw_text(title, Area(_MARGIN_MM + 1, y + 0.4, 120, 4.7), bold=True, tone=255 if tone < 128 else 20)
    return y + 6.5


def _draw_signature_line(page: Canvas, rng: Generator, y: float) -> None:
    x = page.width - _MARGIN_MM - rng.uniform(62, 80)
    page.draw_line(x, y + 11, 60)
    page.draw_text("Signature", Area(x, y + 11.6, 40, 3.2))
    page.fields.append(Field("signature", Area(x + 3, y, 50, 13)))


@dataclass(frozen=True)
class Layout:
    draw: Callable[[Canvas, Generator], None]
    paper_sizes_mm: tuple[tuple[float, float], ...] = ((210, 297), (215.9, 279.4))


LAYOUTS = {
    "form": Layout(_draw_form),
    "table": Layout(_draw_table),
    "letter": Layout(_draw_letter),
    "bubbles": Layout(_draw_bubble_sheet),
    "receipt": Layout(_draw_receipt, ((80, 170), (80, 220))),
}
