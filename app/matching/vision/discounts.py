"""The log odds of a difference that creases and a coarse photo cause by themselves."""

import cv2
import numpy as np

from app.matching.vision.alignment import Alignment
from app.matching.vision.images import (
    Array,
    compute_cornerness,
    dilate_mask,
    extract_ink,
    halve_image,
    to_gray,
)

# On writing: for each unit of strain above that of flat paper, and for each unit by which the mobile image
# has fewer pixels than `FULL_SCALE` for each pixel of the frame.
STRAIN_DISCOUNT, FLAT_STRAIN = 7, 0.06
SCALE_DISCOUNT, FULL_SCALE = 10, 0.65
# On blank paper: for a mark lighter than this gray level, where paper has about 200.
FAINT_DISCOUNT, MIN_CREASE_LEVEL = 1.5, 110
# And for any mark, growing between these fractions of the blank paper that have a step of shading.
CREASE_DISCOUNT, CRUMPLED_FRACTIONS, MIN_SHADING_STEP = 3.0, (0.06, 0.25), 8
# Fractions of the cornerness of an image's writing. Above the first a mark is no crease.
MIN_WRITING_CORNERNESS, MAX_BLANK_CORNERNESS = 0.5, 0.2
# The networks doubt writing that one image lacks entirely, since glare erases and show-through adds it.
ERASURE_BONUS, ADDITION_BONUS = 2.0, 1.0
# The noise of a page is its peak of this rank, if few cells are strong suspects.
NOISE_RANK, MAX_NOISE_FRACTION, MAX_NOISE_SPREAD, MAX_NOISE_DISCOUNT = 10, 0.012, 3.5, 2.5


def _measure_crumpling(mobile_gray: Array, is_blank: Array) -> float:
    """From 0 to 1: how much of the blank paper shows the edges of shadows."""
    steps = cv2.morphologyEx(
        halve_image(halve_image(mobile_gray)), cv2.MORPH_GRADIENT, np.ones((3, 3), np.uint8)
    )
    fraction = np.count_nonzero(steps[is_blank] > MIN_SHADING_STEP) / (np.count_nonzero(is_blank) + 1)
    return float(np.interp(fraction, CRUMPLED_FRACTIONS, (0, 1)))


def compute_discounts(alignment: Alignment, aligned: Array, is_examined: Array) -> tuple[Array, Array]:
    """The discount of each cell, and whether only the mobile image has writing there.

    `aligned` is the normalized mobile image in the standard frame.
    """
    frame, mobile_gray = alignment.frame, halve_image(to_gray(aligned))
    if not frame.is_content.any():
        return np.zeros(is_examined.shape), np.zeros_like(is_examined)
    # A changed field also bends the warp, but only by itself.
    limit = 2.5 * np.quantile(alignment.strain[frame.is_content], 0.75)
    excess_strain = (cv2.blur(alignment.strain, (5, 5)).clip(max=limit) - FLAT_STRAIN).clip(0)
    missing_scale = np.clip(FULL_SCALE - alignment.warp.scale, 0, 0.25)
    on_writing = STRAIN_DISCOUNT * excess_strain + SCALE_DISCOUNT * missing_scale

    darkest = cv2.erode(cv2.min(to_gray(frame.crop(frame.region, 1)), mobile_gray), np.ones((5, 5), np.uint8))
    is_faint = ~dilate_mask(darkest[2::4, 2::4] < MIN_CREASE_LEVEL, 1)
    crumpling = _measure_crumpling(mobile_gray, is_examined & ~dilate_mask(frame.is_marked, 2))
    on_blank = FAINT_DISCOUNT * is_faint + CREASE_DISCOUNT * crumpling
    standard, mobile, strokes = (
        cornerness / (np.median(cornerness[frame.is_content]) + 0.1)
        for cornerness in (
            frame.content_cornerness,
            compute_cornerness(mobile_gray),
            compute_cornerness(extract_ink(mobile_gray, 4)),
        )
    )
    is_near_content = dilate_mask(frame.is_content, 1)
    is_written = cv2.blur(strokes, (2, 2)) > MIN_WRITING_CORNERNESS
    is_added = dilate_mask(is_written & ~dilate_mask(is_near_content, 1), 1)
    is_erased = (standard > MIN_WRITING_CORNERNESS) & ~dilate_mask(mobile > MAX_BLANK_CORNERNESS, 1)
    discounts = np.where(is_near_content, on_writing, on_blank * ~dilate_mask(is_written, 1))
    return discounts - ERASURE_BONUS * is_erased - ADDITION_BONUS * (1 - crumpling) * is_added, is_added


def measure_noise_discount(odds: Array, screening_odds: Array) -> float:
    """What a scan that breaks strokes all over the page adds, if no difference stands out from the others.

    `screening_odds` covers the cells with writing.
    """
    peaks = np.sort(odds[odds == cv2.dilate(odds, np.ones((5, 7), np.uint8))])[::-1]
    if len(peaks) < NOISE_RANK or np.count_nonzero(screening_odds > 2) > MAX_NOISE_FRACTION * len(
        screening_odds
    ):
        return 0
    noise = float(peaks[NOISE_RANK - 1])
    return min(noise + 1, MAX_NOISE_DISCOUNT) if noise > 0 and peaks[0] < noise + MAX_NOISE_SPREAD else 0
