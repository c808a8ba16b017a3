"""Where each image shows the sheet, as opposed to a desk, a scanner bed or another document."""

from dataclasses import dataclass

import cv2
import numpy as np

from app.matching.vision.alignment import CONTEXT_CELLS, Alignment
from app.matching.vision.images import (
    CELL_PX,
    Array,
    dilate_mask,
    erode_mask,
    fill_convex_hull,
    get_size,
    label_components,
    to_gray,
)
from app.matching.vision.page import Frame, PageImage
from app.matching.vision.warp import get_cell_centers, sample_image

# The edge of a scan shows the lid, the rollers and the sheet's own shadow.
BORDER_CELLS = 3
IMPRINT_CELLS = 7
# Text cells, of 1.3 mm a side, that amount to about two words and to a small document.
MIN_UNSCANNED_CELLS = 60
MIN_DOCUMENT_CELLS = 400
MIN_SHARED_CORRELATION = 0.6
MAX_SCAN_STEP, MAX_PHOTO_STEP = 0.2, 0.07
MIN_FULL_SHEET_FRACTION = 0.4


@dataclass(frozen=True)
class SheetRegions:
    """Masks over the cells of the frame."""

    # The convex hull of the content that both images show.
    is_shared: Array
    is_examined: Array
    # Where the mobile image certainly shows the sheet. The rest of `is_examined` may be a shadow or the desk.
    is_paper: Array
    # Content of the standard page that lies outside the mobile image.
    is_missing: Array
    # The same without small print along an edge, such as a form number, which holds no entry.
    is_cut_off: Array
    # The strip along the edge that holds such small print.
    is_margin: Array
    has_unscanned_text: bool
    has_second_document: bool


def _flood_paper(image: Array, is_shared: Array, max_step: float) -> Array:
    """The cells that connect to `is_shared` without an edge. `image` is RGB with one pixel for each cell.

    An edge is a change of the paper's color by the fraction `max_step` within three cells.
    """
    paper = cv2.morphologyEx(image, cv2.MORPH_CLOSE, np.ones((5, 5), np.uint8))
    step = cv2.morphologyEx(paper, cv2.MORPH_GRADIENT, np.ones((3, 3), np.uint8))
    is_smooth = to_gray(step) < max_step * to_gray(paper)
    labels: Array = cv2.connectedComponents(is_smooth.astype(np.uint8), connectivity=4)[1]
    is_reached = np.bincount(labels[is_shared], minlength=labels.max() + 1) >= 0.1 * is_shared.sum() + 1
    is_reached[0] = False
    return is_shared | erode_mask(is_reached[labels], 1)


def _find_standard_sheet(frame: Frame, is_shared: Array) -> Array:
    """The whole frame, unless a background runs along two adjacent sides, which a printed band does not."""
    is_sheet = fill_convex_hull(_flood_paper(frame.pyramid[3], is_shared, MAX_SCAN_STEP))
    is_near = dilate_mask(is_sheet, BORDER_CELLS)[: frame.size[1] // CELL_PX, : frame.size[0] // CELL_PX]
    has_background = all(min(sides[0].mean(), sides[-1].mean()) < 0.3 for sides in (is_near, is_near.T))
    return is_sheet if has_background else np.ones_like(is_sheet)


def _has_other_document(page: PageImage, sheet_points: Array) -> bool:
    """Whether a block of text lies beside the sheet, whose cells are at (n, 2) `sheet_points` of `page`.

    A block that the image border cuts is part of a neighboring sheet or of a patterned desk.
    """
    is_sheet = np.zeros_like(page.is_text)
    columns, rows = (
        (sheet_points * (is_sheet.shape[1] / page.size[0]))
        .clip(0, np.subtract(get_size(is_sheet), 1))
        .astype(int)
        .T
    )
    is_sheet[rows, columns] = True
    is_other = page.is_text_on_paper & ~dilate_mask(fill_convex_hull(is_sheet), 4)
    labels, _ = label_components(dilate_mask(is_other, 8))
    is_border = np.pad(np.zeros_like(is_other[2:-2, 2:-2]), 2, constant_values=True)
    cell_counts = np.bincount(labels[is_other], minlength=1)
    cut_counts = np.bincount(labels[is_other & is_border], minlength=len(cell_counts))
    return bool(((cell_counts >= MIN_DOCUMENT_CELLS) & (cut_counts < 0.01 * cell_counts)).any())


def find_sheet_regions(alignment: Alignment) -> SheetRegions:
    frame, mobile = alignment.frame, alignment.mobile
    inner = np.s_[CONTEXT_CELLS:-CONTEXT_CELLS, CONTEXT_CELLS:-CONTEXT_CELLS]
    # A mask over the frame and its context, like all the others until the result is cropped to `inner`.
    in_page = np.zeros(alignment.warp.offsets.shape[:2], bool)
    in_page[inner][: frame.size[1] // CELL_PX, : frame.size[0] // CELL_PX] = True
    is_interior = erode_mask(in_page, BORDER_CELLS)
    is_correlated = frame.is_content & alignment.is_visible & (alignment.correlation > MIN_SHARED_CORRELATION)
    labels, stats = label_components(dilate_mask(is_correlated, 1))
    is_shared = fill_convex_hull(np.pad(is_correlated & (stats[labels, 4] > 40), CONTEXT_CELLS) & is_interior)
    standard_sheet = np.pad(_find_standard_sheet(frame, is_shared[inner]), CONTEXT_CELLS)
    warp = alignment.warp
    overview = warp.warp_image(mobile.get_scaled(warp.scale * CELL_PX), mobile.size, warp.region, 3)
    mobile_paper = _flood_paper(overview, is_shared, MAX_PHOTO_STEP)
    mobile_sheet = fill_convex_hull(mobile_paper)
    is_paper = mobile_sheet[inner].copy()
    # A shadow also stops the flood. A sheet that covers much of the scan is taken to cover all of it.
    if mobile_sheet[in_page].mean() > MIN_FULL_SHEET_FRACTION:
        mobile_sheet |= erode_mask(in_page, 2 * BORDER_CELLS)
    is_content = np.pad(frame.is_content, CONTEXT_CELLS) & standard_sheet & is_interior
    is_visible = np.pad(alignment.is_visible, CONTEXT_CELLS, mode="edge")
    # Beyond a small sheet the photo shows the desk.
    is_visible &= dilate_mask(mobile_sheet, 2 * BORDER_CELLS)
    is_margin = ~erode_mask(in_page, IMPRINT_CELLS)
    # The border of the photo may run through a line of small print.
    is_visible &= ~is_margin | erode_mask(is_visible, 2)
    # Beside content the examination reaches the border, so that a page cropped tightly is compared in full.
    is_examined = is_content & is_visible | is_shared & is_visible
    is_examined |= standard_sheet & mobile_sheet & is_interior & erode_mask(is_visible, 1)
    is_missing = is_content & ~is_visible
    is_imprint = is_margin & ~dilate_mask(erode_mask(is_missing, 2), 2)

    centers = get_cell_centers(alignment.warp.region)
    positions = alignment.warp.map_points(centers)
    text_positions = (positions + 0.5) * np.float32(mobile.is_text.shape[1] / mobile.size[0]) - 0.5
    is_mobile_text = (
        sample_image(np.pad(mobile.is_text_on_paper.astype(np.uint8), (0, 1)), text_positions) > 0
    )
    is_mobile_text &= cv2.inRange(positions, (0, 0), mobile.size) > 0
    is_unscanned = is_mobile_text & erode_mask(mobile_paper, 1) & ~dilate_mask(in_page, 2)
    standard_points = centers[standard_sheet & in_page] * (alignment.standard.size[0] / frame.size[0])
    return SheetRegions(
        is_shared[inner],
        is_examined[inner],
        is_paper,
        is_missing[inner],
        (is_missing & ~is_imprint)[inner],
        is_margin[inner],
        has_unscanned_text=int(is_unscanned.sum()) >= MIN_UNSCANNED_CELLS,
        has_second_document=_has_other_document(mobile, positions[mobile_sheet])
        or _has_other_document(alignment.standard, standard_points),
    )
