"""Groups differing cells into typed differences, and separates mailroom marks and binding marks from them."""

from dataclasses import dataclass
from typing import Literal

import cv2
import numpy as np

from app.formats.images.grayscale import Size
from app.matching.vision.alignment import Alignment
from app.matching.vision.cell_groups import CELL_MM, convert_to_box, group_cells, list_boxes, measure_groups
from app.matching.vision.images import (
    Array,
    Box,
    dilate_mask,
)
from app.matching.vision.mailroom_marks import find_mailroom_marks
from app.matching.vision.sheets import SheetRegions
from app.matching.vision.verification import CLEARED, DIFFERENCE_ODDS, CellOdds

DifferenceType = Literal["changed", "only_in_standard", "only_in_mobile", "stamp"]

# A group of cells above these log odds is a candidate, and a difference if one exceeds `DIFFERENCE_ODDS`.
CANDIDATE_ODDS = -1.0
# A difference is conclusive from these log odds, unless much of the writing around it is on bent paper.
CONCLUSIVE_ODDS, MAX_FLAT_STRAIN, MAX_BENT_FRACTION, BEND_WINDOW_CELLS = 5.0, 0.1, 0.2, 61
MAX_SPECK_MM = 4.1
MIN_DIRT_COUNT, MAX_DIRT_CELLS, MAX_DIRT_MM = 3, 18, 11
MIN_LARGE_MARK_CELLS = 30
BINDING_MARGIN_MM = 24
MIN_HOLE_MM, MAX_HOLE_MM, MAX_STAPLE_MM = 4, 11, 16


@dataclass(frozen=True)
class LocatedDifference:
    box: Box
    type: DifferenceType


@dataclass(frozen=True)
class Findings:
    differences: list[LocatedDifference]
    # Cells of the differences other than stamps.
    is_different: Array
    # Cells that a stamp or a binding mark explains.
    is_explained: Array
    # Cells where a label hides the standard page.
    is_covered: Array
    # The peak log odds of each candidate that is not explained, and of all other cells.
    peak_odds: Array
    # Whether no fold or crease could explain some difference.
    is_conclusive: bool


def _find_binding_marks(is_candidate: Array, is_replaced: Array, is_shared: Array, size: Size) -> Array:
    """Punch holes in a margin, staples in a corner and specks, outside the content that both images show."""
    labels, bounds = group_cells(is_candidate)
    sides_mm, extents_mm = measure_groups(bounds, size)
    in_margin = extents_mm < BINDING_MARGIN_MM
    columns, rows = ((bounds[:, :2] + bounds[:, 2:]) // 2).T
    areas, is_outside = np.bincount(labels.ravel(), minlength=len(bounds)), ~is_shared[rows, columns]
    fill = areas * CELL_MM**2 / sides_mm.prod(axis=1).clip(1)
    is_disk = (sides_mm.min(axis=1) >= MIN_HOLE_MM) & (sides_mm.max(axis=1) < MAX_HOLE_MM) & (fill > 0.55)
    is_hole = is_disk & (np.ptp(sides_mm, axis=1) < 2 * CELL_MM + 0.1) & in_margin.any(axis=1)
    is_staple = in_margin.all(axis=1) & (sides_mm.max(axis=1) < MAX_STAPLE_MM)
    is_speck = sides_mm.max(axis=1) < MAX_SPECK_MM
    is_speck[labels[is_replaced]] = False
    # Several small marks beside the content are dirt, while one could be initials.
    is_small = (areas <= MAX_DIRT_CELLS) & (sides_mm.max(axis=1) < MAX_DIRT_MM) & is_outside
    is_speck |= is_small & (np.count_nonzero(is_small) >= MIN_DIRT_COUNT)
    is_binding_mark: Array = ((is_hole | is_staple | is_speck) & is_outside)[labels] & is_candidate
    return is_binding_mark


def _find_bent_cells(alignment: Alignment, is_candidate: Array) -> Array:
    """Candidates are left out, since a changed field bends the warp by itself."""
    is_same = alignment.frame.is_content & ~dilate_mask(is_candidate, 4)
    bent_density, density = (
        cv2.blur(mask.astype(np.float32), (BEND_WINDOW_CELLS, BEND_WINDOW_CELLS))
        for mask in (is_same & (alignment.strain > MAX_FLAT_STRAIN), is_same)
    )
    is_bent: Array = bent_density > MAX_BENT_FRACTION * density + 1e-4
    return is_bent


def find_differences(alignment: Alignment, odds: CellOdds, sheets: SheetRegions) -> Findings:
    size, is_candidate = alignment.frame.size, odds.different > CANDIDATE_ODDS
    is_stamped, is_covered = find_mailroom_marks(alignment, odds, is_candidate)
    is_stamped &= ~odds.is_redacted
    is_replaced = np.minimum(odds.standard_ink, odds.mobile_ink) > 1
    is_binding_mark = _find_binding_marks(
        (odds.different > 0) & ~is_stamped, is_replaced, sheets.is_shared, size
    )
    is_explained = is_stamped | dilate_mask(is_binding_mark, 1)
    labels, bounds = group_cells(is_candidate & ~is_explained)
    # Illegible cells are never evidence of a difference.
    legible_odds = np.where(odds.illegible > 0, np.minimum(odds.different, DIFFERENCE_ODDS), odds.different)
    peak_odds = np.full(len(bounds), CANDIDATE_ODDS)
    np.maximum.at(peak_odds, labels[labels > 0], legible_odds[labels > 0])
    # The verifier sees only part of a large mark, such as a watermark, so its area counts too, unless it
    # could be a crease.
    is_bent = _find_bent_cells(alignment, is_candidate)
    areas = np.bincount(labels[(odds.illegible <= 0) & ~is_bent], minlength=len(bounds))
    peak_odds[1:] += np.log(np.maximum(areas[1:] / MIN_LARGE_MARK_CELLS, 1))
    differences = [
        LocatedDifference(box, "stamp") for box in list_boxes(is_stamped & is_candidate, size, gap=3)
    ]
    for label in np.flatnonzero(peak_odds > DIFFERENCE_ODDS):
        cells = (labels == label) & (legible_odds > 0)
        standard_fraction, mobile_fraction = (
            np.mean(ink[cells] > 0) for ink in (odds.standard_ink, odds.mobile_ink)
        )
        kind: DifferenceType = "changed"
        if min(standard_fraction, mobile_fraction) < 0.15 * max(standard_fraction, mobile_fraction):
            kind = "only_in_standard" if standard_fraction > mobile_fraction else "only_in_mobile"
        differences.append(LocatedDifference(convert_to_box(bounds[label], size), kind))
    is_different = (peak_odds > DIFFERENCE_ODDS)[labels]
    is_conclusive = (
        is_different
        & sheets.is_paper
        & ~is_bent
        & ~dilate_mask(is_stamped, 4)
        & (legible_odds > CONCLUSIVE_ODDS)
    ).any()
    return Findings(
        differences,
        is_different,
        is_explained,
        is_covered,
        np.append(peak_odds[1:], odds.different[~is_candidate].max(initial=CLEARED)),
        bool(is_conclusive),
    )
