"""Finds the stamps, barcode labels and imprinter lines that only the standard page has."""

from itertools import product

import cv2
import numpy as np

from app.formats.images.grayscale import Size
from app.matching.vision.alignment import Alignment, render_mobile
from app.matching.vision.cell_groups import group_cells, measure_groups
from app.matching.vision.images import (
    CELL_PX,
    Array,
    dilate_mask,
    erode_mask,
    extract_ink,
    fill_convex_hull,
    label_components,
    to_gray,
)
from app.matching.vision.networks import run_network
from app.matching.vision.verification import CellOdds
from app.matching.vision.warp import Region, expand_region

MIN_STAMP_CELLS, MIN_STAMP_MM, MIN_ADDED_FRACTION = 25, 20, 0.1
MIN_STAMP_THICKNESS_CELLS, STAMP_GROWTH_CELLS = 3, 4
# Log odds that the mobile image has differing ink, above which a stamp does not explain a cell.
MAX_STAMPED_MOBILE_INK = 2.0
MAX_PAPER_INK, MIN_MISSING_PIXELS = 35, 4
MIN_HANDWRITING_CELLS, HANDWRITING_ODDS = 8, 2.0
IMPRINTER_MARGIN_MM = 16
MIN_IMPRINTER_LENGTH_MM, MAX_IMPRINTER_HEIGHT_MM = 25, 8
# How far a stamp can pull the warp, and the columns and rows of cells that must follow one shift.
MAX_SHIFT_PX, SHIFT_WINDOW_CELLS = 6, (5, 3)


def _find_missing_ink(alignment: Alignment, region: Region) -> Array:
    """The cells of `region` in which the mobile image has ink where the standard page has none.

    A stamp only adds ink. It also misleads the alignment, so each word takes the shift that fits it best.
    """
    standard = extract_ink(to_gray(alignment.frame.crop(expand_region(region, MAX_SHIFT_PX), 0)), 15)
    is_paper = np.uint8(cv2.dilate(standard, np.ones((3, 3), np.uint8)) < MAX_PAPER_INK)
    counts = []
    for warp in (alignment.warp, alignment.smooth_warp):
        ink = extract_ink(to_gray(render_mobile(alignment.mobile, warp, region, 0)), 15)
        is_ink = np.uint8(ink > np.maximum(0.6 * cv2.dilate(ink, np.ones((15, 15), np.uint8)), MAX_PAPER_INK))
        for y, x in product(range(0, 2 * MAX_SHIFT_PX + 1, 2), repeat=2):
            sums = cv2.integral(is_ink & is_paper[y:, x:][: len(ink), : ink.shape[1]])[::CELL_PX, ::CELL_PX]
            counts.append(np.diff(np.diff(sums, axis=0), axis=1).astype(np.float32))
    best = np.argmin([cv2.blur(count, SHIFT_WINDOW_CELLS) for count in counts], axis=0)
    has_missing_ink: Array = np.take_along_axis(np.array(counts), best[None], axis=0)[0] >= MIN_MISSING_PIXELS
    return has_missing_ink


def _find_overprinted_cells(alignment: Alignment, is_mark: Array, is_doubtful: Array) -> Array:
    """The cells of `is_doubtful` around a group of `is_mark` in which the standard page lacks no ink."""
    is_overprinted = np.zeros_like(is_mark)
    labels, bounds = group_cells(dilate_mask(is_mark, STAMP_GROWTH_CELLS))
    for label, (left, top, right, bottom) in enumerate(bounds.tolist()[1:], 1):
        cells = np.s_[top:bottom, left:right]
        if is_doubtful[cells].any() and np.count_nonzero(is_mark[labels == label]) >= MIN_STAMP_CELLS:
            region = left * CELL_PX, top * CELL_PX, right * CELL_PX, bottom * CELL_PX
            is_overprinted[cells] = ~dilate_mask(_find_missing_ink(alignment, region), 1)
    return is_overprinted & is_doubtful


def _find_edge_lines(is_candidate: Array, size: Size) -> Array:
    """A label for each line of candidates along an edge of the page, otherwise 0."""
    labels, bounds = group_cells(is_candidate, gap=3)
    sides_mm, extents_mm = measure_groups(bounds, size)
    is_line = (sides_mm < MAX_IMPRINTER_HEIGHT_MM) & (sides_mm[:, ::-1] > MIN_IMPRINTER_LENGTH_MM)
    lines: Array = labels * (is_line & (extents_mm < IMPRINTER_MARGIN_MM)).any(axis=1)[labels]
    return lines


def _select_marks(mask: Array, is_added: Array, size: Size) -> Array:
    """The groups of `mask` that are as large as a mailroom mark and hold ink that the photo lacks."""
    labels, bounds = group_cells(mask, gap=3)
    added_counts = np.bincount(labels[is_added], minlength=len(bounds))
    is_mark = (added_counts >= MIN_STAMP_CELLS) & (
        measure_groups(bounds, size)[0].max(axis=1) >= MIN_STAMP_MM
    )
    is_mark &= added_counts >= MIN_ADDED_FRACTION * np.bincount(labels.ravel(), minlength=len(bounds))
    # A pen stroke across the page is long enough, but too thin.
    is_mark &= added_counts >= MIN_STAMP_THICKNESS_CELLS * np.hypot(*(bounds[:, 2:] - bounds[:, :2]).T)
    selected: Array = is_mark[labels] & mask
    return selected


def find_mailroom_marks(alignment: Alignment, odds: CellOdds, is_candidate: Array) -> tuple[Array, Array]:
    """The cells that a stamp, a label or an imprinter line explains, and those that a label covers."""
    frame = alignment.frame
    is_added = is_candidate & (odds.mobile_ink < MAX_STAMPED_MOBILE_INK)
    if np.count_nonzero(is_added & (odds.standard_ink > 0)) < MIN_STAMP_CELLS:
        return np.zeros_like(is_added), np.zeros_like(is_added)
    mobile = render_mobile(alignment.mobile, alignment.warp, frame.region, 2)
    outputs = run_network("stamps", frame.crop(frame.region, 2), mobile)
    is_stamp, is_label, is_handwriting = outputs > 0
    labels, stats = label_components(is_handwriting)
    certain_counts = np.bincount(labels[outputs[2] > HANDWRITING_ODDS], minlength=len(stats))
    is_handwriting &= certain_counts[labels] >= MIN_HANDWRITING_CELLS
    # An imprinter may use an ordinary font, so its line is recognized by its position along an edge.
    lines = _find_edge_lines(is_candidate, frame.size)
    is_added |= _find_overprinted_cells(
        alignment, (is_stamp | (lines > 0)) & is_candidate, is_candidate & ~is_added
    )
    is_stamp = erode_mask(dilate_mask(_select_marks(is_stamp, is_added, frame.size), 3), 2)
    labels, bounds = group_cells(_select_marks(is_label, is_added, frame.size))
    is_covered = np.zeros_like(is_added)
    for label in range(1, len(bounds)):
        is_covered |= fill_convex_hull(labels == label)
    # The network misses the thin ends of a stamp's lines.
    is_stamp |= is_covered
    for _ in range(STAMP_GROWTH_CELLS):
        is_stamp |= dilate_mask(is_stamp, 1) & is_added
    is_explained = (is_stamp & is_added | dilate_mask(is_covered, 2)) & ~is_handwriting
    printed_counts = np.bincount(lines[is_added & ~is_handwriting], minlength=lines.max() + 1)
    is_imprinted = (printed_counts > 0.8 * np.bincount(lines.ravel()))[lines] & (lines > 0)
    return is_explained | is_imprinted, is_covered
