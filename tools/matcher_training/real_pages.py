"""Training pages cropped from aligned true pairs, edited to give labeled differences.

Glyphs are pasted on one image for a difference, and on both or over an identical glyph for none, so that the
traces of pasting are no evidence.
"""

from dataclasses import dataclass
from functools import cache
from pathlib import Path

import cv2
import numpy as np
from numpy.random import Generator

from tools.matcher_training import marks
from tools.matcher_training.glyph_edits import PageGlyphs, find_glyphs, paste_glyph
from tools.matcher_training.glyphs import choose
from tools.matcher_training.labels import FLAGS_CHANNEL, FONT_SIZE_CHANNEL, PAGE_SIZE, Array, Flag

EDITED_GLYPH_COUNT, PEN_MARK_COUNT = 110, 16


@dataclass(frozen=True)
class RealPair:
    standard: Array
    mobile: Array
    is_aligned: Array
    glyphs: PageGlyphs


def list_real_pairs(directory: Path) -> list[Path]:
    """The mobile images that `align_real_pairs` wrote."""
    return sorted(directory.glob("*/mobile-*.jpg"))


def _read_image(path: Path) -> Array:
    return np.asarray(cv2.imread(str(path), cv2.IMREAD_COLOR_RGB))


@cache
def _load_standard(path: Path) -> tuple[Array, PageGlyphs]:
    image = _read_image(path)
    return image, find_glyphs(image)


def load_real_pair(mobile_path: Path) -> RealPair:
    standard, glyphs = _load_standard(mobile_path.with_name("standard.jpg"))
    mask = np.asarray(cv2.imread(str(mobile_path.with_suffix(".png")), cv2.IMREAD_GRAYSCALE))
    is_aligned = cv2.resize(mask, standard.shape[1::-1], interpolation=cv2.INTER_NEAREST) > 0
    return RealPair(standard, _read_image(mobile_path), is_aligned, glyphs)


def _sample_window(pair: RealPair, rng: Generator) -> tuple[slice, slice]:
    top, left = (int(rng.integers(max(side - PAGE_SIZE, 0) + 1)) for side in pair.is_aligned.shape)
    return np.s_[top : top + PAGE_SIZE, left : left + PAGE_SIZE]


def _draw_pen_mark(images: list[Array], flags: Array, center: Array, rng: Generator) -> None:
    """A tick or a strikethrough around the (x, y) `center`, on either image or on both."""
    if rng.random() < 0.6:
        ink = marks.render_strikethrough(rng.uniform(22, 90), rng)
    else:
        ink = marks.render_tick(int(rng.integers(12, 32)), rng)
    left, top = (center - np.array(ink.shape[::-1]) / 2).clip(0).astype(int)
    region = np.s_[top : top + len(ink), left : left + ink.shape[1]]
    ink = ink[: len(flags) - top, : flags.shape[1] - left]
    absorption = rng.uniform(0.6, 0.95) * choose(rng, (np.ones(3), rng.permutation([1, 0.9, 0.4])))
    sides = choose(rng, ((0,), (0,), (1,), (1,), (1,), (0, 1)))
    for side in sides:
        blurred = cv2.GaussianBlur(ink, (0, 0), rng.uniform(0.3, 0.8) + side * rng.uniform(0, 0.5))
        images[side][region] = images[side][region] * (1 - blurred[..., None] * absorption)
    if len(sides) == 1:
        flags[region] |= np.uint8(ink > 0.4) * np.uint8((Flag.STANDARD_INK, Flag.MOBILE_INK)[sides[0]])


def edit_real_page(pair: RealPair, rng: Generator) -> Array:
    """(PAGE_SIZE, PAGE_SIZE, CHANNEL_COUNT), as `labels` describes, with edited glyphs and pen marks."""
    originals, boxes = (pair.standard, pair.mobile), pair.glyphs.boxes
    images, window = [image.copy() for image in originals], _sample_window(pair, rng)
    flags = np.uint8(~pair.is_aligned) * np.uint8(Flag.UNKNOWN)
    corner = np.array([window[1].start, window[0].start])
    is_editable = ((boxes[:, :2] > corner) & (boxes[:, :2] < corner + PAGE_SIZE)).all(axis=1)
    indices = np.flatnonzero(is_editable & pair.is_aligned[boxes[:, 1], boxes[:, 0]])
    # Digits and capitals are taller than most letters, and are preferred.
    order = np.argsort(rng.random(len(indices)) / boxes[indices, 3] ** 3)
    for index in indices[order[: min(EDITED_GLYPH_COUNT, len(indices) // 5)]]:
        twins, others = pair.glyphs.twins[index], pair.glyphs.others[index]
        side, kind, flag = int(rng.random() < 0.2), rng.random(), 0
        if kind < 0.04:
            edits, flag = [(side, None)], (Flag.MOBILE_INK, Flag.STANDARD_INK)[side]
        elif kind < 0.45 and len(twins):
            edits = [(side, choose(rng, twins))]
        elif not len(others):
            continue
        elif kind < 0.15:
            edits = [(0, others[-1]), (1, others[-1])]
        else:
            edits = [(side, others[int(len(others) * rng.random() ** 3)])]
            flag = Flag.STANDARD_INK | Flag.MOBILE_INK
        for side, donor in edits:
            # A donor from a misaligned part of the photo may show anything.
            if side and donor is not None and not pair.is_aligned[donor[1], donor[0]]:
                flag = Flag.UNKNOWN
            paste_glyph(images[side], originals[side], boxes[index], donor)
        x, y, width, height = boxes[index]
        flags[y + 1 : y + height - 1, x + 1 : x + width - 1] |= np.uint8(flag)
    for box in boxes[rng.permutation(indices)[: min(PEN_MARK_COUNT, len(indices) // 20)]]:
        _draw_pen_mark(images, flags, box[:2] + box[2:] / 2 + rng.normal(0, 3, 2), rng)
    # Here the font size only directs crops to the text.
    font_sizes = np.uint8(pair.glyphs.is_ink[window] & pair.is_aligned[window]) * np.uint8(20)
    return cv2.merge([images[0][window], images[1][window], flags[window], font_sizes])


def overlay_on_real_paper(pair: RealPair, page: Array, rng: Generator) -> Array:
    """Print the generated `page` on `pair`, which gives it real creases, shadows and sensor noise."""
    window = _sample_window(pair, rng)
    standard, mobile = (np.ascontiguousarray(page[..., start : start + 3]) for start in (0, 3))
    gamma, contrast = rng.lognormal(0, 0.3), rng.uniform(0.45, 0.95)
    tone_curve = 255 * (1 - contrast * (1 - np.linspace(0, 1, 256) ** gamma))
    scale = rng.uniform(0.5, 1)
    mobile = cv2.GaussianBlur(mobile, (0, 0), rng.uniform(0.4, 1.1))
    mobile = cv2.resize(cv2.resize(mobile, None, fx=scale, fy=scale), (PAGE_SIZE, PAGE_SIZE))
    layers = standard, cv2.LUT(mobile, tone_curve.astype(np.uint8))
    images = [
        cv2.multiply(paper[window], layer, scale=1 / 255)
        for paper, layer in zip((pair.standard, pair.mobile), layers, strict=True)
    ]
    is_printed = cv2.dilate(np.uint8(pair.standard[window].min(axis=2) < 170), np.ones((7, 7), np.uint8)) > 0
    flags, font_sizes = page[..., FLAGS_CHANNEL], page[..., FONT_SIZE_CHANNEL]
    is_unknown = ~pair.is_aligned[window] | is_printed & (flags > 0)
    flags = np.where(is_unknown, np.uint8(Flag.UNKNOWN), flags)
    return cv2.merge([*images, flags, font_sizes * ~(is_printed | is_unknown)])
