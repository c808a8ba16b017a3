"""Two copies of a random page that differ in labeled glyphs, fields and marks, before any capture."""

from dataclasses import replace
from itertools import pairwise
from pathlib import Path

import cv2
import numpy as np
from numpy.random import Generator

from tools.matcher_training import marks
from tools.matcher_training.glyphs import TextStyle, choose, generate_noise, sample_log_uniform
from tools.matcher_training.labels import PAGE_SIZE, PX_PER_MM, Array, Flag

WHITE = np.full(3, 255, np.float32)
_DIFFERENCE_KERNEL = np.ones((9, 9), np.uint8)


def generate_page(fonts: Path, stamp_counts: tuple[int, ...], rng: Generator) -> Array:
    """(PAGE_SIZE, PAGE_SIZE, CHANNEL_COUNT), as `labels` describes."""
    page = _PageBuilder(fonts, rng)
    y = rng.uniform(-10, 60)
    gap_px = choose(rng, (4, 15, 40, 120))
    blocks = [page.draw_paragraph] * 5 + [page.draw_table] * 5 + [page.draw_bubbles, page.draw_graphic] * 2
    if rng.random() < 0.05:
        blocks = [page.draw_bubbles]
    while y < PAGE_SIZE:
        y = choose(rng, blocks)(y) + rng.exponential(gap_px)
    for _ in range(rng.integers(18)):
        page.draw_pen_mark()
    for _ in range(choose(rng, stamp_counts)):
        page.draw_mailroom_mark()
    page.draw_tint()
    page.draw_dust()
    return np.dstack([*page.images, page.flags, page.font_sizes])


class _PageBuilder:
    def __init__(self, fonts: Path, rng: Generator) -> None:
        self.fonts, self.rng = fonts, rng
        self.images = np.full((2, PAGE_SIZE, PAGE_SIZE, 3), 255, np.uint8)
        self.flags, self.font_sizes = np.zeros((2, PAGE_SIZE, PAGE_SIZE), np.uint8)
        self.glyph_change_rate = choose(rng, (0.02, 0.05, 0.08))
        self.field_change_rate = choose(rng, (0.01, 0.03, 0.06, 0.15))

    def _sample_style(self, is_handwritten: bool = False) -> TextStyle:
        sizes = (11, 27) if self.rng.random() < 0.9 else (24, 70)
        size_px = sample_log_uniform(self.rng, *((20, 48) if is_handwritten else sizes))
        return TextStyle.sample(self.fonts, size_px, self.rng, is_handwritten)

    def _sample_ink_color(self) -> Array:
        rng = self.rng
        if rng.random() < 0.2:
            return rng.permutation([rng.uniform(0, 70), rng.uniform(0, 150), rng.uniform(70, 230)])
        return np.full(3, rng.uniform(0, 50) if rng.random() < 0.75 else rng.uniform(50, 185))

    def _vary_color(self, color: Array) -> list[Array]:
        """`color` on each copy. A printer reproduces mid-tones darker or lighter than the file has them."""
        gamma = self.rng.lognormal(0.1, 0.3) * self.rng.lognormal(0, 0.25 * min(np.ptp(color) / 60, 1), 3)
        return [color, 255 * (color / 255) ** gamma]

    def _composite(self, side: int, ink: Array, x: float, y: float, color: Array, multiply: bool) -> None:
        target, source = _intersect(ink, x, y)
        region = self.images[side][target]
        change = (
            region * (color / 255 - 1).astype(np.float32) if multiply else color.astype(np.float32) - region
        )
        region[:] = region + ink[source][..., None] * change + 0.5

    def _set_flag(self, mask: Array, x: float, y: float, flag: int) -> None:
        target, source = _intersect(mask, x, y)
        self.flags[target] |= mask[source] * np.uint8(flag)

    def _draw_layers(
        self,
        layers: Array,
        x: float,
        y: float,
        color: Array,
        font_size: float = 0,
        is_handwritten: bool = False,
    ) -> None:
        """`layers` is (height, width, 4) as from `TextStyle.render`. Either variant may go to either copy."""
        order = [0, 1, 2, 3] if self.rng.random() < 0.5 else [1, 0, 3, 2]
        inks = [layers[..., index] for index in order]
        for side, side_color in enumerate(self._vary_color(color)):
            self._composite(side, inks[side], x, y, side_color, multiply=is_handwritten)
        target, source = _intersect(layers, x, y)
        self.font_sizes[target][np.maximum(inks[0], inks[1])[source] > 0.25] = min(font_size or 60, 255)
        peak = max(inks[2].max(), inks[3].max())
        if peak > 0:
            is_near = cv2.dilate(np.uint8(np.abs(inks[2] - inks[3]) > 0.35 * peak), _DIFFERENCE_KERNEL) > 0
            standard_flag = Flag.STANDARD_INK | Flag.HANDWRITING * is_handwritten
            self._set_flag(is_near & (inks[2] > 0.25 * peak), x, y, standard_flag)
            self._set_flag(is_near & (inks[3] > 0.25 * peak), x, y, Flag.MOBILE_INK)

    def _draw_mark(
        self, ink: Array, other: Array | None, x: float, y: float, color: Array, is_handwritten: bool = True
    ) -> None:
        """Draw `ink` on both copies if `other` is None, and otherwise `other` on one of them."""
        if other is None:
            layers = [ink, ink, 0 * ink, 0 * ink]
        else:
            layers = [ink, cv2.resize(other, ink.shape[::-1])] * 2
        self._draw_layers(np.dstack(layers), x, y, color, is_handwritten=is_handwritten)

    def _draw_rectangle(self, x: float, y: float, width: float, height: float, color: Array) -> None:
        """Rules and tints are never labeled, and no text aligns them, so the copies differ slightly."""
        for image, side_color in zip(self.images, self._vary_color(color), strict=True):
            start, end = np.array([(x, y), (x + width - 1, y + height - 1)], int).tolist()
            cv2.rectangle(image, start, end, side_color.tolist(), cv2.FILLED)
            x, y = self.rng.normal((x, y), 0.3 if self.rng.random() < 0.8 else 2)

    def _draw_text(
        self, style: TextStyle, x: float, y: float, width: float, color: Array, number_fraction: float
    ) -> None:
        rng = self.rng
        text = style.generate_text(rng, max(int(width / style.size_px / 0.6), 1), number_fraction)
        variant = list(text)
        rates = [self.glyph_change_rate * (2 if character.isdigit() else 0.7) for character in text]
        for index in np.flatnonzero(rng.random(len(text)) < rates):
            if text[index] != " ":
                variant[index] = style.replace_character(text[index], rng)
        layers = style.render(text, rng, "".join(variant))
        if rng.random() < self.field_change_rate * min(12 / len(text), 1):
            ink, kind = layers[..., 0], rng.random()
            if kind < 0.45:
                other = 0 * ink
            else:
                other_text = style.generate_text(rng, len(text), number_fraction)
                other = style.render(other_text, rng)[: len(ink), : ink.shape[1], 0]
                other = np.pad(other, [(0, a - b) for a, b in zip(ink.shape, other.shape, strict=True)])
            if kind > 0.85:
                # The same entry in another column or row.
                shift = choose(
                    rng, ((0, int(rng.integers(60, 160))), (int(rng.uniform(1.3, 3) * len(ink)), 0))
                )
                ink, other = np.pad(ink, [(0, s) for s in shift]), np.pad(ink, [(s, 0) for s in shift])
            layers = np.dstack([ink, other] * 2)
        self._draw_layers(layers, x, y, color, style.size_px, style.is_handwritten)

    def draw_paragraph(self, y: float) -> float:
        rng, style, color = self.rng, self._sample_style(), self._sample_ink_color()
        pitch, line_count = style.size_px * rng.uniform(1.05, 1.9), int(rng.integers(1, 9))
        column_count = choose(rng, (1, 1, 2, 3))
        width, number_fraction = PAGE_SIZE / column_count, choose(rng, (0.05, 0.3, 0.7))
        for column in range(column_count):
            x, fill = column * width + rng.uniform(0, 0.15) * width, rng.uniform(0.15, 0.9)
            for line in range(line_count if column == 0 or rng.random() < 0.7 else 0):
                length = width * min(fill * rng.uniform(0.5, 1.5), 0.85)
                self._draw_text(style, x, y + line * pitch, length, color, number_fraction)
                if rng.random() < 0.08:
                    self._draw_rectangle(x, y + line * pitch + 1.1 * style.size_px, length, 1.5, color)
        return y + pitch * line_count

    def _sample_band_colors(self) -> tuple[Array, Array]:
        """The colors of a band and of the text on it."""
        rng = self.rng
        if rng.random() < 0.5:
            return 255 - rng.uniform(5, 70) * rng.uniform(
                choose(rng, (0, 0.95)), 1, 3
            ), self._sample_ink_color() / 2
        band = rng.uniform(0, 170, 3) * rng.uniform(0.1, 1)
        return band, choose(rng, (WHITE, WHITE, rng.uniform(120, 255, 3), np.full(3, rng.uniform(0, 60))))

    def draw_table(self, y: float) -> float:
        rng, style, color = self.rng, self._sample_style(), self._sample_ink_color()
        is_handwritten = rng.random() < 0.15
        entry_style = self._sample_style(is_handwritten) if is_handwritten or rng.random() < 0.3 else style
        pitch = max(style.size_px, entry_style.size_px) * rng.uniform(1.25, 3)
        edges = np.cumsum(rng.uniform(2, 12, 40) * style.size_px) - 2 * style.size_px
        edges = edges[: rng.integers(3, 16)] + choose(rng, (0, 0, rng.uniform(0, 600)))
        edges = edges[: np.searchsorted(edges, PAGE_SIZE) + 1]
        row_count, fill_rate = int(rng.integers(1, 10)), rng.uniform(0.3, 1.2)
        rule_color = color if rng.random() < 0.6 else np.full(3, rng.uniform(130, 235))
        thickness, has_rows, has_columns = choose(rng, (1, 1, 2, 3)), rng.random() < 0.75, rng.random() < 0.55
        band, band_text = self._sample_band_colors()
        band_period, padding = choose(rng, (0, 0, 2, 99, 99)), rng.uniform(-2, 12)
        repeated_seed = int(rng.integers(2**31))
        for row in range(row_count):
            top, has_band = y + row * pitch, band_period and row % band_period == 0
            if has_band:
                self._draw_rectangle(edges[0], top, edges[-1] - edges[0], pitch, band)
            for column, (left, right) in enumerate(pairwise(edges)):
                cell_style = entry_style if column % 2 and not has_band else style
                if rng.random() < fill_rate:
                    # Some columns repeat one value, which makes alignment ambiguous between rows.
                    if (repeated_seed + column) % 6 == 0 and rng.random() < 0.8:
                        self.rng = np.random.default_rng(repeated_seed + column)
                    width = (right - left) * self.rng.uniform(0.15, 0.85)
                    text_top = top + (pitch - 1.3 * cell_style.size_px) / 2
                    self._draw_text(
                        cell_style, left + padding, text_top, width, band_text if has_band else color, 0.7
                    )
                    self.rng = rng
            if has_rows:
                self._draw_rectangle(edges[0], top + pitch, edges[-1] - edges[0], thickness, rule_color)
        for edge in edges if has_columns else ():
            self._draw_rectangle(edge, y, thickness, row_count * pitch, rule_color)
        return y + row_count * pitch

    def draw_bubbles(self, y: float) -> float:
        rng, color = self.rng, self._sample_ink_color()
        side, is_round = int(sample_log_uniform(rng, 14, 70)), rng.random() < 0.65
        outline: Array = np.zeros((4 * side, 4 * side), np.float32)
        if is_round:
            cv2.circle(outline, (2 * side, 2 * side), 2 * side - 5, (1,), int(rng.integers(3, 9)))
        else:
            cv2.rectangle(outline, (4, 4), (4 * side - 5, 4 * side - 5), (1,), int(rng.integers(3, 9)))
        outline = cv2.resize(outline, (side, side), interpolation=cv2.INTER_AREA)
        style = replace(TextStyle.sample(self.fonts, 0.65 * side, rng), is_dot_matrix=False)
        pitch, has_letters = side * rng.uniform(1.15, 2), is_round and rng.random() < 0.8
        cells = [outline.copy() for _ in range(5)]
        for cell in cells if has_letters else ():
            letter = style.render(choose(rng, style.alphabet).upper(), rng)[:side, : side - side // 6, 0]
            cell[: len(letter), side // 6 :][:, : letter.shape[1]] += letter
        columns = np.arange(rng.uniform(0, 300), rng.uniform(400, PAGE_SIZE), pitch)
        row_count, pencil = int(rng.integers(1, 8)), np.full(3, rng.uniform(10, 165))
        for top in y + pitch * np.arange(row_count):
            for index, x in enumerate(columns):
                self._draw_mark(cells[index % 5].clip(0, 1), None, x, top, color, is_handwritten=False)
                if rng.random() < 0.25:
                    ink = (
                        marks.render_shading(side + 2, rng) if is_round else marks.render_tick(side - 4, rng)
                    )
                    self._draw_mark(ink, 0 * ink if rng.random() < 0.5 else None, x - 1, top - 1, pencil)
        return y + row_count * pitch

    def draw_graphic(self, y: float) -> float:
        """A barcode, a logo, a solid block or a dashed line."""
        rng, kind = self.rng, self.rng.integers(4)
        size = int(rng.integers(40, 300)), int(rng.integers(25, 140))
        if kind == 0:
            ink, other = (marks.render_barcode(size, rng) for _ in range(2))
        elif kind == 1:
            gain, period_px = rng.uniform(1, 10), rng.uniform(8, 60)
            ink, other = ((gain * generate_noise(rng, size[::-1], period_px)).clip(0, 1) for _ in range(2))
        elif kind == 2:
            ink, other = np.ones(size[::-1], np.float32), np.zeros(size[::-1], np.float32)
        else:
            thickness = int(rng.integers(1, 5))
            phase = np.arange(PAGE_SIZE) * rng.uniform(0.3, 1.5)
            for side in range(2):
                dashes = np.tile(np.float32(np.sin(phase * rng.normal(1, 0.02)) > -0.3), (thickness, 1))
                self._composite(side, dashes, 0, y, 0 * WHITE, multiply=True)
            return y + 4
        other = choose(rng, (None, None, None, other, 0 * ink))
        self._draw_mark(
            ink, other, rng.uniform(0, 800), y, 0.7 * self._sample_ink_color(), is_handwritten=False
        )
        return y + size[1]

    def draw_pen_mark(self) -> None:
        """A signature, a handwritten note, a tick, a stroke through the text or a watermark."""
        rng, kind = self.rng, self.rng.integers(7)
        color = self._sample_ink_color().clip(max=200) * 0.85
        if kind < 2:
            ink = marks.render_signature(rng)
        elif kind < 4:
            style = self._sample_style(is_handwritten=True)
            ink = style.render(style.generate_text(rng, int(rng.integers(1, 18)), 0.4), rng)[..., 0]
            ink = marks.rotate_ink(ink, rng.normal(0, 6))
        elif kind == 4:
            ink = marks.render_tick(int(rng.integers(14, 45)), rng)
        elif kind == 5:
            ink, color = marks.render_strikethrough(sample_log_uniform(rng, 25, 600), rng), color * 0.6
        else:
            style = TextStyle.sample(self.fonts, rng.uniform(70, 190), rng)
            ink = style.render(style.generate_text(rng, 4, 0).upper(), rng)[..., 0]
            ink, color = marks.rotate_ink(ink, rng.uniform(-45, 45)), np.full(3, rng.uniform(130, 190))
        other = choose(rng, (None, 0 * ink, 0 * ink, marks.render_signature(rng) if kind < 2 else None))
        x, y = rng.uniform(-50, PAGE_SIZE - 100, 2)
        self._draw_mark(ink, other, x, y, color)

    def draw_mailroom_mark(self) -> None:
        """A stamp, barcode label or imprinter line on the standard copy, or occasionally on both."""
        rng, kind = self.rng, self.rng.random()
        x, y = rng.uniform(-30, PAGE_SIZE - 200, 2)
        color = rng.permutation([rng.uniform(0, 70), rng.uniform(0, 120), rng.uniform(90, 230)])
        color = color if rng.random() < 0.65 and kind < 0.6 else np.full(3, rng.uniform(0, 90))
        if kind < 0.85 and kind >= 0.6:
            ink, backing = cv2.split(marks.render_barcode_label(self.fonts, rng))
            target, source = _intersect(ink, x, y)
            is_covered = backing[source] > 0.5
            is_printed = self.images[1][target].min(axis=2) < 170
            self.flags[target][is_covered] = (Flag.LABEL | Flag.MOBILE_INK * is_printed)[is_covered]
            self._composite(0, backing, x, y, WHITE - rng.uniform(0, 15), multiply=False)
        else:
            ink = (marks.render_rubber_stamp if kind < 0.6 else marks.render_imprinter_line)(self.fonts, rng)
            if rng.random() < 0.15:
                self._draw_mark(ink, None, x, y, color, is_handwritten=False)
                return
            self._set_flag(cv2.dilate(np.uint8(ink > 0.25), _DIFFERENCE_KERNEL) > 0, x, y, Flag.STAMP)
        self._composite(0, ink, x, y, color, multiply=True)
        self._set_flag(ink > 0.3, x, y, Flag.STANDARD_INK)
        if rng.random() < 0.2:
            signature = marks.render_signature(rng)
            self._draw_mark(
                signature, 0 * signature, x + rng.uniform(0, 150), y + rng.uniform(0, 100), 0.7 * color
            )

    def draw_tint(self) -> None:
        """A large pale logo, which a printer or a camera may lose. It is never labeled as a difference."""
        rng = self.rng
        style = TextStyle.sample(self.fonts, rng.uniform(50, 130), rng)
        ink = style.render(style.generate_text(rng, 9, 0).upper(), rng)[..., 0]
        x, y, darkness = *rng.uniform(0, PAGE_SIZE - 300, 2), rng.uniform(12, 48)
        for side, strength in enumerate((1, rng.random() ** 2)):
            self._composite(side, ink, x, y, WHITE - strength * darkness, multiply=True)

    def draw_dust(self) -> None:
        rng = self.rng
        for image in self.images:
            for _ in range(choose(rng, (0, 10, 40, 200))):
                center, radius = (
                    rng.integers(16 * PAGE_SIZE, size=2).tolist(),
                    rng.uniform(0.02, 0.22) * PX_PER_MM,
                )
                cv2.circle(
                    image, center, int(16 * radius), [rng.uniform(40, 220)] * 3, cv2.FILLED, cv2.LINE_AA, 4
                )


def _intersect(ink: Array, x: float, y: float) -> tuple[tuple[slice, ...], tuple[slice, ...]]:
    """The slices of the page and of `ink` that overlap when its top left corner is at (`x`, `y`)."""
    target, source = [], []
    for offset, length in zip((int(y), int(x)), ink.shape, strict=False):
        start, stop = min(max(offset, 0), PAGE_SIZE), min(max(offset + length, 0), PAGE_SIZE)
        target.append(slice(start, stop))
        source.append(slice(start - offset, stop - offset) if stop > start else slice(0))
    return tuple(target), tuple(source)
