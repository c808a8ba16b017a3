"""Decides for every cell of two aligned pages whether it is the same, different or illegible.

A small network screens the whole page. A larger one verifies each suspect, after a local realignment if the
first result is still suspicious.
"""

from collections.abc import Callable
from dataclasses import dataclass

import cv2
import numpy as np

from app.matching.vision.alignment import Alignment, render_mobile
from app.matching.vision.cell_groups import group_cells
from app.matching.vision.discounts import compute_discounts, measure_noise_discount
from app.matching.vision.images import (
    CELL_PX,
    Array,
    dilate_mask,
    erode_mask,
    halve_image,
    to_gray,
)
from app.matching.vision.local_flow import estimate_local_flow, search_deformation
from app.matching.vision.networks import run_network
from app.matching.vision.page import crop_padded, find_marked_cells
from app.matching.vision.reading import compare_characters
from app.matching.vision.warp import Region, Warp, expand_region

# Log odds.
SCREENING_THRESHOLD = -0.7
REALIGNMENT_THRESHOLD = 0.5
# Outside this range, reading the characters could not change the result.
READING_RANGE = (-2.5, 8.0)
# The most that averaging two alignments may add to the lower log odds.
MAX_AVERAGING_GAIN = 0.8
DIFFERENCE_ODDS, CERTAIN_DIFFERENCE = 2.7, 5.0
# Short of certain: glare on toner looks like a redaction, and a blurred digit can be misread.
INCONCLUSIVE_ODDS = 4.9
# The log odds of a cell without a mark, and by how much passing the screening lowers those of any other.
CLEARED, CLEARING_MARGIN = -12.0, 1.0
STRIP_ROWS = 12
# Beyond this fraction of illegible content, no verification could change the result.
MAX_ILLEGIBLE_FRACTION = 0.45
# Fractions of the paper's brightness.
MAX_BLACK_LEVEL, MIN_PAPER_LEVEL = 0.3, 0.55
# What `normalize_lighting` needs around a tile.
TILE_CONTEXT_PX = 24
# The cells that a tile decides. It sees one more on each side.
TILE_COLUMNS, TILE_ROWS = 7, 5
# Pages differ widely if this fraction of the squares with writing has cells above these screening odds.
WIDE_DIFFERENCE_FRACTION, WIDE_DIFFERENCE_ODDS, SQUARE_CELLS = 0.3, 3.0, 16
# An early stop needs this many tiles with a certain replacement (fewer if the pages differ widely), and this
# many suspect cells left.
EARLY_STOP_TILE_COUNT, WIDE_STOP_TILE_COUNT, EARLY_STOP_SUSPECT_COUNT = 5, 2, 600


@dataclass(frozen=True)
class CellOdds:
    """Log odds for each cell of the frame, as `networks` describes the verifier's channels."""

    different: Array
    standard_ink: Array
    mobile_ink: Array
    illegible: Array
    # Cells in a black block of the standard page where the mobile image shows paper.
    is_redacted: Array
    # Whether the search stopped before every suspect was verified.
    is_partial: bool


def screen_page(alignment: Alignment, aligned: Array, is_examined: Array) -> Array:
    """(2, rows, columns): the screening's channels where either image shows a mark, otherwise `CLEARED`."""
    frame = alignment.frame
    is_marked = (frame.is_marked | find_marked_cells(halve_image(to_gray(aligned)))) & is_examined
    odds = np.full((2, *is_marked.shape), CLEARED, np.float32)
    # Strips keep the network's working set in the processor's cache, and separate the rows of a table.
    for top in range(0, len(is_marked), STRIP_ROWS):
        for left, first, right, last in group_cells(is_marked[top : top + STRIP_ROWS])[1][1:].tolist():
            first, last = top + first, top + last
            region = expand_region(
                (left * CELL_PX, first * CELL_PX, right * CELL_PX, last * CELL_PX), CELL_PX
            )
            outputs = run_network("screening", frame.crop(region, 0), crop_padded(aligned, region))
            odds[:, first:last, left:right] = outputs[:, 1:-1, 1:-1]
    return np.where(is_examined, odds, CLEARED)


def is_widely_different(alignment: Alignment, screening: Array) -> bool:
    """Whether differences spread over more of the page than a misaligned fold or corner would."""

    def count_cells(mask: Array) -> Array:
        starts = [np.arange(0, side, SQUARE_CELLS) for side in mask.shape]
        counts: Array = np.add.reduceat(np.add.reduceat(mask.astype(int), starts[0]), starts[1], axis=1)
        return counts

    is_content = alignment.frame.is_content
    is_different = (screening[0] > WIDE_DIFFERENCE_ODDS) & (screening[1] < 0) & dilate_mask(is_content, 1)
    counts = count_cells(is_different)[count_cells(is_content) >= SQUARE_CELLS]
    return bool(np.count_nonzero(counts >= 2) > WIDE_DIFFERENCE_FRACTION * len(counts))


def _run_verifier(standard: Array, mobile: Array) -> Array:
    """The verifier's channels for the cells of a tile without its border."""
    odds = run_network("verifier", standard, mobile)[:, 2:-2, 2:-2]
    cells: Array = odds.reshape(len(odds), -1, 2, odds.shape[2] // 2, 2).swapaxes(2, 3)
    cells = cells.reshape(*cells.shape[:3], 4)
    # The ink channels mean something only where the first channel is high.
    result: Array = np.take_along_axis(cells, cells[:1].argmax(axis=3, keepdims=True), axis=3)[..., 0]
    result[3] = cells[3].max(axis=2)
    return result


def _adjust_warp(
    alignment: Alignment, warp: Warp, region: Region, estimate: Callable[[Array, Array], Array]
) -> Warp:
    """`warp` around `region`, corrected by the flow that `estimate` finds between the two tiles."""
    flow = estimate(alignment.frame.crop(region, 1), render_mobile(alignment.mobile, warp, region, 1))
    return warp.apply_flow(2 * flow, region, expand_region(region, 16), CELL_PX // 2)


def _realign_tile(alignment: Alignment, region: Region) -> Array:
    """`region` of the mobile image, aligned by itself."""
    warp = _adjust_warp(alignment, alignment.smooth_warp, expand_region(region, 40), search_deformation)
    warp = _adjust_warp(alignment, warp, expand_region(region, 16), estimate_local_flow)
    tile = render_mobile(alignment.mobile, warp, expand_region(region, TILE_CONTEXT_PX), 0, cv2.INTER_CUBIC)
    return tile[TILE_CONTEXT_PX:-TILE_CONTEXT_PX, TILE_CONTEXT_PX:-TILE_CONTEXT_PX]


def _verify_realigned(standard: Array, mobile: Array, odds: Array) -> Array:
    """`odds`, corrected by those of the realigned tile `mobile`."""
    realigned = _run_verifier(standard, mobile)
    if REALIGNMENT_THRESHOLD < realigned[0].max() < CERTAIN_DIFFERENCE:
        # The verifier's errors on a tile and on its rotated copy are partly independent.
        realigned = (realigned + _run_verifier(standard[::-1, ::-1], mobile[::-1, ::-1])[:, ::-1, ::-1]) / 2
    # Realignment may move a difference by a character, which does not refute it.
    nearby = cv2.dilate(realigned[0], np.ones((3, 5), np.uint8))
    is_better = nearby < odds[0]
    realigned[0] = np.where(odds[0] >= cv2.dilate(odds[0], np.ones((3, 5), np.uint8)), nearby, realigned[0])
    result = np.where(is_better, realigned, odds)
    # Two alignments that nearly agree are both right, and their mean is more accurate than their minimum.
    result[0] += (np.abs(realigned[0] - odds[0]) / 2).clip(max=MAX_AVERAGING_GAIN)
    return result


def _verify_tile(
    alignment: Alignment, aligned: Array, region: Region, is_suspect: Array, is_fixed: Array
) -> tuple[Array, Array]:
    """The verifier's channels, and the log odds that reading adds.

    Realignment cannot refute the cells of `is_fixed`, since it could only move their ink out of view.
    """
    standard, mobiles = alignment.frame.crop(region, 0), [crop_padded(aligned, region)]
    odds = _run_verifier(standard, mobiles[0])
    if odds[0, is_suspect & ~is_fixed].max(initial=CLEARED) >= REALIGNMENT_THRESHOLD:
        mobiles.append(_realign_tile(alignment, region))
        odds = np.where(is_fixed, odds, _verify_realigned(standard, mobiles[1], odds))
    if READING_RANGE[0] < odds[0, is_suspect].max() < READING_RANGE[1]:
        reading = compare_characters(standard, mobiles)[1:-1, 1:-1]
        # A stroke through the text also makes it unreadable, but only adds ink.
        return odds, np.where(np.minimum(odds[1], odds[2]) > 0, reading, reading.clip(0))
    return odds, np.zeros_like(odds[0])


def _find_redactions(alignment: Alignment) -> Array:
    """The interior of a wide block is invisible to the networks, since `normalize_lighting` brightens it."""
    frame, mobile, warp = alignment.frame, alignment.mobile, alignment.warp
    overview = warp.warp_image(mobile.get_scaled(warp.scale * CELL_PX), mobile.size, frame.region, 3)
    standard_level, mobile_level = (
        gray / (np.quantile(gray[frame.is_content], 0.9) + 1)
        for gray in (frame.pyramid[3].max(axis=2), to_gray(overview))
    )
    # A dark band of both images may be misaligned by several cells where it has no text.
    is_paper = erode_mask(dilate_mask(mobile_level > MIN_PAPER_LEVEL, 1), 7)
    return dilate_mask(erode_mask(standard_level < MAX_BLACK_LEVEL, 3) & is_paper, 3)


def verify_cells(
    alignment: Alignment, aligned: Array, screening: Array, is_examined: Array, *, is_exhaustive: bool
) -> CellOdds:
    """Verify the suspects of `screening`, the most suspicious first."""
    discount, is_added = compute_discounts(alignment, aligned, is_examined)
    is_pending = (screening[0] > SCREENING_THRESHOLD + discount.clip(max=2) / 2) | (screening[1] > 0)
    odds = np.full((4, *is_pending.shape), CLEARED, np.float32)
    odds[0] = np.where(is_pending, CLEARED, screening[0] - CLEARING_MARGIN)
    is_redacted = _find_redactions(alignment) & is_examined
    odds[:2, is_redacted], is_pending[is_redacted] = INCONCLUSIVE_ODDS, False
    is_content = alignment.frame.is_content
    if np.count_nonzero(is_content & (screening[1] > 0)) > MAX_ILLEGIBLE_FRACTION * is_content.sum():
        return CellOdds(odds[0], odds[1], odds[2], screening[1], is_redacted, is_partial=False)
    suspects = np.argwhere(is_pending)[np.argsort(-screening[0, is_pending], kind="stable")]
    reading, certain_count = np.zeros_like(odds[0]), 0
    required_count = (
        WIDE_STOP_TILE_COUNT if is_widely_different(alignment, screening) else EARLY_STOP_TILE_COUNT
    )
    for row, column in suspects.tolist():
        if not is_pending[row, column]:
            continue
        is_settled = certain_count >= required_count and not is_exhaustive
        if is_settled and np.count_nonzero(is_pending) > EARLY_STOP_SUSPECT_COUNT:
            break
        top = min(max(row - TILE_ROWS // 2, 0), len(is_pending) - TILE_ROWS)
        left = min(max(column - TILE_COLUMNS // 2, 0), is_pending.shape[1] - TILE_COLUMNS)
        region = left * CELL_PX, top * CELL_PX, (left + TILE_COLUMNS) * CELL_PX, (top + TILE_ROWS) * CELL_PX
        cells = np.s_[top : top + TILE_ROWS, left : left + TILE_COLUMNS]
        tile, tile_reading = _verify_tile(
            alignment, aligned, expand_region(region, CELL_PX), is_pending[cells], is_added[cells]
        )
        np.copyto(odds[:, *cells], tile, where=is_pending[cells])
        np.copyto(reading[cells], tile_reading, where=is_pending[cells])
        is_pending[cells] = False
        certain_count += bool(((tile[0] > CERTAIN_DIFFERENCE) & (tile[2] > 0)).any())
    discounted = (odds[0] - discount).astype(np.float32)
    on_writing = np.where(is_content, discounted, np.float32(CLEARED))
    discounted[dilate_mask(is_content, 1) & ~is_added] -= measure_noise_discount(
        on_writing, screening[0, is_content]
    )
    discounted = np.minimum(discounted + reading, np.maximum(discounted, INCONCLUSIVE_ODDS))
    odds[3, (odds[0] > DIFFERENCE_ODDS) & (discounted <= DIFFERENCE_ODDS) & is_content] = 1
    odds[0] = discounted
    return CellOdds(odds[0], odds[1], odds[2], odds[3], is_redacted, is_partial=bool(is_pending.any()))
