"""Crops of generated and real training pages, before any simulated capture."""

from dataclasses import dataclass
from pathlib import Path
from typing import Literal

import cv2
import numpy as np
from numpy.random import Generator

from tools.matcher_training.character_crops import crop_real_text, generate_text_crops
from tools.matcher_training.generated_pages import generate_page
from tools.matcher_training.glyphs import choose
from tools.matcher_training.labels import FLAGS_CHANNEL, FONT_SIZE_CHANNEL, Array, Flag
from tools.matcher_training.real_pages import (
    edit_real_page,
    list_real_pairs,
    load_real_pair,
    overlay_on_real_paper,
)

CropKind = Literal["glyphs", "stamps", "words", "characters"]

# The simulation wraps around the crop, so this many pixels of each side are discarded.
MARGIN_PX = 8


@dataclass(frozen=True)
class CropOptions:
    size: int
    # The crop has 1 / 2^level of the full resolution.
    level: int
    # The probabilities that a crop lies at a change, at any text, at a stamp, or at a crease or other edge.
    center_probabilities: tuple[float, float, float, float]


GENERATED_CROPS = CropOptions(64, 0, (0.6, 0.28, 0.01, 0.11))
REAL_CROPS = CropOptions(64, 0, (0.55, 0.2, 0, 0.25))
WORD_CROPS = CropOptions(128, 1, (0, 0.95, 0, 0.05))
STAMP_CROPS = CropOptions(96, 2, (0.3, 0.05, 0.65, 0))


@dataclass(frozen=True)
class CropSet:
    """Arrays of shape (count, channels, side, side)."""

    needing_capture: Array
    already_captured: Array


def _halve_page(page: Array) -> Array:
    smaller = cv2.resize(page, None, fx=0.5, fy=0.5)
    flags = page[..., FLAGS_CHANNEL]
    smaller[..., FLAGS_CHANNEL] = flags[::2, ::2] | flags[1::2, ::2] | flags[::2, 1::2] | flags[1::2, 1::2]
    return smaller


def _compute_center_weights(page: Array, options: CropOptions) -> Array:
    """The probability of each third pixel to be the center of a crop."""
    cells = np.ascontiguousarray(page[::3, ::3])
    flags, font_sizes = cells[..., FLAGS_CHANNEL], cells[..., FONT_SIZE_CHANNEL].astype(np.float32)
    is_changed = np.float32(flags & (Flag.STANDARD_INK | Flag.MOBILE_INK) > 0)
    standard_edges, mobile_edges = (
        cv2.morphologyEx(
            np.log(cells[..., green] + np.float32(10)), cv2.MORPH_GRADIENT, np.ones((size, size))
        )
        for green, size in ((1, 7), (4, 3))
    )
    edges = mobile_edges.clip(max=0.6) ** 3 * np.where(standard_edges < 0.1, 1, 0.03)
    is_near_text = cv2.dilate(font_sizes, np.ones((5, 5), np.uint8)) > 0
    kinds = (
        # A small isolated change is harder to detect than a large one, and is drawn more often.
        is_changed / (cv2.blur(is_changed, (21, 21)).clip(0) + 0.02) ** (1 if options.level else 1.5),
        (font_sizes > 0) / font_sizes.clip(14) ** 2,
        flags & (Flag.STAMP | Flag.LABEL) > 0,
        edges * ~is_near_text * (flags & Flag.UNKNOWN == 0),
    )
    densities = [(kind + 1e-9) / np.sum(kind + 1e-9, dtype=np.float64) for kind in kinds]
    weights: Array = np.tensordot(options.center_probabilities, np.array(densities), 1)
    return weights


def crop_page(page: Array, options: CropOptions, count: int, rng: Generator) -> Array:
    """(count, CHANNEL_COUNT, side, side), with a margin and in any of four orientations."""
    for _ in range(options.level):
        page = _halve_page(page)
    weights = _compute_center_weights(page, options)
    indices = np.searchsorted(np.cumsum(weights), 0.999 * rng.random(count))
    side = options.size + 2 * MARGIN_PX
    offsets = rng.uniform(-0.33, 0.33, (count, 2)) * options.size
    centers = 3 * np.column_stack(np.divmod(indices, len(weights))) + offsets
    corners = (centers - side / 2).clip(0, len(page) - side).astype(int)
    crops = [
        np.rot90(page[y : y + side, x : x + side], rng.integers(4) * (rng.random() < 0.12))
        for y, x in corners
    ]
    return np.ascontiguousarray(np.moveaxis(np.array(crops), 3, 1))


def generate_crops(kind: CropKind, fonts: Path, real_pairs: Path, seed: tuple[int, int]) -> CropSet:
    """Crops of one generated page, by itself and on real paper, and for glyphs also of two real pairs."""
    rng = np.random.default_rng(seed)
    pairs = [load_real_pair(choose(rng, list_real_pairs(real_pairs))) for _ in range(1 + (kind == "glyphs"))]
    if kind == "characters":
        generated = [generate_text_crops(fonts, rng) for _ in range(8)]
        crops = np.concatenate([*generated, crop_real_text(pairs[0], 32, rng)])
        return CropSet(crops[:0], crops)
    page = generate_page(fonts, (2, 4, 6) if kind == "stamps" else (0, 0, 0, 1), rng)
    overlay = overlay_on_real_paper(pairs[0], page, rng)
    if kind == "stamps":
        crops = crop_page(page, STAMP_CROPS, 12, rng)
        return CropSet(crops[:3], np.concatenate([crops[3:], crop_page(overlay, STAMP_CROPS, 6, rng)]))
    if kind == "words":
        sources = overlay, overlay, edit_real_page(pairs[0], rng)
        crops = np.concatenate([crop_page(source, WORD_CROPS, 7, rng) for source in sources])
        return CropSet(crop_page(page, WORD_CROPS, 3, rng), crops)
    real_crops = [crop_page(edit_real_page(pair, rng), REAL_CROPS, 32, rng) for pair in pairs]
    return CropSet(
        crop_page(page, GENERATED_CROPS, 56, rng),
        np.concatenate([crop_page(overlay, GENERATED_CROPS, 40, rng), *real_crops]),
    )
