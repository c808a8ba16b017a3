"""One mobile page against one standard page: the samples for a model, and the evidence for a reviewer."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Literal

import cv2
import numpy as np
from scipy.special import expit

from app.core.records import Record, Sample
from app.matching.vision.alignment import MIN_PATCH_CORRELATION, Alignment, align_pages, render_page
from app.matching.vision.cell_groups import list_boxes
from app.matching.vision.differences import LocatedDifference, find_differences
from app.matching.vision.images import CELL_PX, Array, Box, dilate_mask, label_components
from app.matching.vision.keypoints import KeypointMatches, match_keypoints
from app.matching.vision.page import PageImage
from app.matching.vision.sheets import find_sheet_regions
from app.matching.vision.verification import is_widely_different, screen_page, verify_cells

Flaw = Literal[
    "blank_mobile",
    "blank_standard",
    "too_little_content",
    "not_aligned",
    "blurred_mobile",
    "blurred_standard",
    "illegible",
    "cut_off_mobile",
    "cut_off_standard",
    "second_document",
]

# Counts of cells, of 1.3 mm a side. A character of 10-point text covers about four.
MIN_WORD_CELLS, MIN_CONTENT_CELLS = 12, 80
MIN_ALIGNABLE_CELLS = 400
MIN_HIDDEN_ENTRY_CELLS = 12
MIN_BLURRED_FRACTION = 0.3
# Pages with less correlated content than this are not aligned, even if the verifier finds no difference.
MIN_MATCHING_FRACTION = 0.4
# Log odds beyond this range add no certainty.
PEAK_ODDS_RANGE = (-6, 10)


@dataclass(frozen=True)
class IgnoredRegion:
    # The standard page, counted from 1.
    page: int
    box: Box


@dataclass(frozen=True)
class ComparisonOptions:
    allow_stamps: bool = False
    ignored_regions: Sequence[IgnoredRegion] = ()
    # Whether to list every difference and to keep `PageComparison.images`.
    with_evidence: bool = False


DEFAULT_OPTIONS = ComparisonOptions()


@dataclass(frozen=True)
class EvidenceImages:
    """JPEG files, which bound the memory of a long document."""

    mobile: bytes
    standard: bytes
    # The mobile image in the standard page's frame, if the pages align.
    aligned: bytes | None
    # Matched keypoints, (n, 2) as fractions of each image's size, best first.
    mobile_points: Array
    standard_points: Array


@dataclass(frozen=True)
class PageComparison:
    record: Record
    flaws: tuple[Flaw, ...]
    images: EvidenceImages | None
    # The fraction of the standard page's content that was found in the mobile image; 0 if not aligned.
    aligned_fraction: float = 0
    differences: list[LocatedDifference] = field(default_factory=list)
    is_partial: bool = False
    # Whether the evidence against a match, if any, is legible enough for a rejection.
    is_conclusive: bool = True
    allow_stamps: bool = False
    unverified: list[Box] = field(default_factory=list)
    # The part of `unverified` that lies outside the mobile image.
    missing: list[Box] = field(default_factory=list)

    @property
    def content_differences(self) -> list[LocatedDifference]:
        return [difference for difference in self.differences if difference.type != "stamp"]

    @property
    def is_clean(self) -> bool:
        """Whether nothing rules out a match."""
        return not self.flaws and not (self.content_differences if self.allow_stamps else self.differences)


def build_samples(values: Mapping[str, Array]) -> dict[str, Sample]:
    return {name: Sample(numbers.astype(np.float64)) for name, numbers in values.items() if numbers.size}


def _build_evidence(
    mobile: PageImage, standard: PageImage, matches: KeypointMatches, aligned: Array | None
) -> EvidenceImages:
    def encode(image: Array) -> bytes:
        return cv2.imencode(".jpg", cv2.cvtColor(image, cv2.COLOR_RGB2BGR), [cv2.IMWRITE_JPEG_QUALITY, 85])[
            1
        ].tobytes()

    width, height = standard.frame.size
    return EvidenceImages(
        encode(mobile.get_scaled(max(max(mobile.size) / 2000, 1))),
        encode(standard.frame.pyramid[0][:height, :width]),
        None if aligned is None else encode(aligned[:height, :width]),
        matches.mobile[:, :2] / mobile.size,
        matches.standard[:, :2] / standard.size,
    )


def _get_largest_group(mask: Array) -> int:
    """The number of cells in the largest group of nearly adjacent cells."""
    labels, _ = label_components(dilate_mask(mask, 1))
    return int(np.bincount(labels[mask], minlength=1).max())


def describe_unaligned(mobile: PageImage, standard: PageImage, options: ComparisonOptions) -> PageComparison:
    pages: dict[Flaw, PageImage] = {"blank_mobile": mobile, "blank_standard": standard}
    flaws = tuple(
        flaw for flaw, page in pages.items() if _get_largest_group(page.is_text_on_paper) < MIN_WORD_CELLS
    )
    if not flaws and mobile.is_blurred != standard.is_blurred:
        flaws = ("blurred_mobile" if mobile.is_blurred else "blurred_standard",)
    if (
        not flaws
        and min(np.count_nonzero(page.is_text_on_paper) for page in pages.values()) < MIN_ALIGNABLE_CELLS
    ):
        flaws = ("too_little_content",)
    matches = match_keypoints(mobile.fine_keypoints, standard.fine_keypoints)
    images = _build_evidence(mobile, standard, matches, None) if options.with_evidence else None
    return PageComparison(
        Record(build_samples({"orb_distance": matches.distances})), flaws or ("not_aligned",), images
    )


def _find_ignored_cells(alignment: Alignment, regions: Sequence[IgnoredRegion]) -> Array:
    is_ignored = np.zeros_like(alignment.is_visible)
    for region in regions:
        edges = np.multiply(region.box, alignment.frame.size * 2) / CELL_PX
        (left, top), (right, bottom) = np.floor(edges[:2]).astype(int), np.ceil(edges[2:]).astype(int)
        is_ignored[top:bottom, left:right] = True
    return is_ignored


def compare_pages(
    mobile: PageImage, standard: PageImage, options: ComparisonOptions = DEFAULT_OPTIONS
) -> PageComparison:
    """Every region of `options.ignored_regions` applies, whatever its page number."""
    if (alignment := align_pages(mobile, standard)) is None:
        return describe_unaligned(mobile, standard, options)
    return compare_aligned_pages(alignment, options)


def compare_aligned_pages(alignment: Alignment, options: ComparisonOptions) -> PageComparison:
    frame, warp, sheets = alignment.frame, alignment.warp, find_sheet_regions(alignment)
    is_ignored = _find_ignored_cells(alignment, options.ignored_regions)
    is_examined, is_missing = sheets.is_examined & ~is_ignored, sheets.is_missing & ~is_ignored
    normalized = render_page(alignment)
    screening = screen_page(alignment, normalized, is_examined)
    for is_exhaustive in (options.with_evidence, True):
        odds = verify_cells(alignment, normalized, screening, is_examined, is_exhaustive=is_exhaustive)
        findings = find_differences(alignment, odds, sheets)
        if not odds.is_partial or findings.is_different.any():
            break
    is_content = frame.is_content & is_examined
    is_illegible = (
        (odds.illegible > 0)
        & (is_content | (odds.different > 0))
        & ~findings.is_explained
        & ~findings.is_different
    )
    is_blurred = is_illegible.sum() > MIN_BLURRED_FRACTION * is_content.sum()
    # Print beneath a stamp, and small print along an edge, is listed as unverified but holds back no match.
    is_hidden = is_illegible & ~dilate_mask(findings.is_explained, 2) & ~sheets.is_margin
    is_mobile_worse = alignment.mobile.sharpness <= alignment.standard.sharpness
    correlation = alignment.correlation[is_content & ~findings.is_explained]
    is_unlike = (
        np.count_nonzero(correlation > MIN_PATCH_CORRELATION) < MIN_MATCHING_FRACTION * correlation.size
    )
    conditions: dict[Flaw, bool | np.bool] = {
        "not_aligned": is_unlike and not is_blurred and not findings.is_different.any(),
        "too_little_content": np.count_nonzero(is_content | frame.is_content & is_ignored) < MIN_CONTENT_CELLS
        or not is_content.any(),
        "blurred_mobile": is_blurred and is_mobile_worse,
        "blurred_standard": is_blurred and not is_mobile_worse,
        "illegible": not is_blurred and _get_largest_group(is_hidden) >= MIN_HIDDEN_ENTRY_CELLS,
        "cut_off_mobile": _get_largest_group(sheets.is_cut_off & ~is_ignored) >= MIN_HIDDEN_ENTRY_CELLS,
        "cut_off_standard": sheets.has_unscanned_text,
        "second_document": sheets.has_second_document and not sheets.has_unscanned_text,
    }
    is_conclusive = findings.is_conclusive or bool(
        findings.is_different.any() and is_widely_different(alignment, screening)
    )
    samples = {
        "orb_distance": alignment.matches.distances,
        "patch_correlation": alignment.correlation[::6, ::6][is_content[::6, ::6]],
        "ink_mismatch": expit(odds.different[is_content & ~findings.is_explained]),
        "illegible": is_illegible[is_content],
        "differing": findings.is_different[is_content | findings.is_different],
        "difference_strength": findings.peak_odds.clip(*PEAK_ODDS_RANGE).round(1) - PEAK_ODDS_RANGE[0],
        "bend": alignment.strain[is_content],
    }
    images = None
    if options.with_evidence:
        aligned = warp.warp_image(
            alignment.mobile.get_scaled(warp.scale), alignment.mobile.size, frame.region, 0
        )
        images = _build_evidence(alignment.mobile, alignment.standard, alignment.inliers, aligned)
    return PageComparison(
        Record(build_samples(samples)),
        tuple(flaw for flaw, applies in conditions.items() if applies),
        images,
        alignment.aligned_fraction,
        findings.differences,
        odds.is_partial,
        is_conclusive and not is_blurred,
        options.allow_stamps,
        unverified=list_boxes(
            is_illegible | is_missing | findings.is_covered & (odds.mobile_ink > 0), frame.size
        ),
        missing=list_boxes(is_missing, frame.size),
    )
