"""Aligns the mobile image with the standard page, following folds, curls and crumples.

Keypoints give a homography, matched words bend it, and matched blocks correct the remainder.
"""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import cached_property, partial

import cv2
import numpy as np

from app.matching.vision.block_flow import BLOCK_PX
from app.matching.vision.correspondences import match_words
from app.matching.vision.images import (
    CELL_PX,
    PX_PER_MM,
    Array,
    compute_gradients,
    get_size,
    halve_image,
    normalize_lighting,
    to_gray,
)
from app.matching.vision.keypoints import KeypointMatches, match_keypoints, select_consistent_matches
from app.matching.vision.page import Frame, PageImage
from app.matching.vision.warp import Region, Warp, expand_region, fit_warp, get_cell_centers

SUFFICIENT_MATCH_COUNT = 30
# For each round, the search radius in pixels of pyramid level 1 and the spacings of `Warp.add_moves`. Flat
# paper is corrected stiffly, so that a barcode or a stamp cannot pull it out of step.
BlockRounds = tuple[tuple[int, tuple[int, ...]], ...]
FLAT_ROUNDS: BlockRounds = ((5, (16, 8)), (2, (4, 2)))
BENT_ROUNDS: BlockRounds = ((5, (4, 2)), (4, (4, 2)))
MIN_BLOCK_CORRELATION = 0.3
# The warp extends this far beyond the standard page, to find where the sheet ends.
CONTEXT_CELLS = 16
MIN_PATCH_CORRELATION, LOST_CORRELATION = 0.5, 0.25
MAX_FLAT_ERROR_PX, MAX_LOST_CELLS, MIN_RECOVERED_CELLS = 1.3 * PX_PER_MM, 20, 8
NEARLY_ALIGNED_FRACTION, MAX_BENT_LOST_CELLS = 0.8, 100
# Below this fraction of correlated content the pages count as not aligned.
MIN_ALIGNED_FRACTION = 0.15
# From this fraction on, inverted and mirrored variants are not tried.
SUFFICIENT_ALIGNED_FRACTION = 0.6


@dataclass(frozen=True)
class Alignment:
    # The two pages, after any mirroring or inversion.
    mobile: PageImage
    standard: PageImage
    warp: Warp
    matches: KeypointMatches
    inliers: KeypointMatches
    # For each cell of the frame, whether the mobile image covers it, and the local correlation of the two.
    is_visible: Array
    correlation: Array

    @property
    def frame(self) -> Frame:
        return self.standard.frame

    @cached_property
    def strain(self) -> Array:
        """The stretch or shear of the paper at each cell of the frame."""
        return self.warp.compute_strain()[CONTEXT_CELLS:-CONTEXT_CELLS, CONTEXT_CELLS:-CONTEXT_CELLS]

    @cached_property
    def smooth_warp(self) -> Warp:
        """`warp` without the detail that one wrongly matched word or block gives it."""
        return replace(self.warp, offsets=cv2.GaussianBlur(self.warp.offsets, (0, 0), 4))

    @cached_property
    def is_lost(self) -> Array:
        """The cells with writing that do not correlate at all, apart from the edge of the scan."""
        width, height = self.frame.size
        is_interior = np.zeros_like(self.is_visible)
        is_interior[6 : height // CELL_PX - 6, 6 : width // CELL_PX - 6] = True
        is_lost: Array = self.frame.is_content & self.is_visible & (self.correlation < LOST_CORRELATION)
        return is_lost & is_interior

    def count_recovered_cells(self, other: Alignment) -> int:
        """The cells that this alignment finds and `other` has lost."""
        return int(np.count_nonzero(other.is_lost & (self.correlation > MIN_PATCH_CORRELATION)))

    @cached_property
    def aligned_fraction(self) -> float:
        correlation = self.correlation[self.frame.is_content & self.is_visible]
        return float(np.mean(correlation > MIN_PATCH_CORRELATION)) if correlation.size else 0.0


def render_mobile(
    mobile: PageImage, warp: Warp, region: Region, level: int, interpolation: int = cv2.INTER_LINEAR
) -> Array:
    """The mobile image in the standard frame, in the form that the networks take."""
    source = mobile.get_scaled(warp.scale * 2**level)
    return normalize_lighting(warp.warp_image(source, mobile.size, region, level, interpolation))


def render_page(alignment: Alignment) -> Array:
    """`render_mobile` for the whole frame. Beyond the mobile image it copies the standard page."""
    frame = alignment.frame
    aligned = render_mobile(alignment.mobile, alignment.warp, frame.region, 0)
    if (frame.is_content & ~alignment.is_visible).any():
        is_outside = cv2.resize(
            np.uint8(~alignment.is_visible), get_size(aligned), interpolation=cv2.INTER_NEAREST
        )
        cv2.copyTo(frame.crop(frame.region, 0), is_outside, aligned)
    return aligned


def _correlate_locally(frame: Frame, mobile: PageImage, warp: Warp) -> Array:
    """The correlation of the gradients within 8 mm, in whichever direction it is lower."""
    images = (
        frame.pyramid[2],
        warp.warp_image(mobile.get_scaled(4 * warp.scale), mobile.size, frame.region, 2),
    )
    scores = []
    for first, second in zip(
        *(
            compute_gradients(cv2.GaussianBlur(normalize_lighting(to_gray(image)), (5, 5), 0))
            for image in images
        ),
        strict=True,
    ):
        products = (first * second, first * first, second * second)
        cross, first_energy, second_energy = (cv2.blur(halve_image(product), (6, 5)) for product in products)
        scores.append(cross / np.sqrt((first_energy + 0.3) * (second_energy + 0.3)))
    correlation: Array = np.minimum(*scores)
    return correlation


def _follow_blocks(frame: Frame, mobile: PageImage, warp: Warp, rounds: BlockRounds) -> Warp:
    region = expand_region(frame.region, 2 * BLOCK_PX)
    for radius, spacings in rounds:
        image = warp.warp_image(mobile.get_scaled_gray(2 * warp.scale), mobile.size, region, 1)
        flow = frame.blocks.estimate_flow(image, radius)
        if not (is_found := flow.correlations > MIN_BLOCK_CORRELATION).any():
            break
        weights = 2 * flow.sharpness * flow.correlations[:, None]
        warp = warp.add_moves(
            2 * flow.centers[is_found] + 0.5, 2 * flow.moves[is_found], spacings, weights[is_found]
        )
    return warp


def _iterate_matches(mobile: PageImage, standard: PageImage) -> Iterator[KeypointMatches]:
    """Keypoint matches in order of cost."""
    yield match_keypoints(mobile.keypoints, standard.keypoints)
    yield match_keypoints(mobile.fine_keypoints, standard.fine_keypoints)
    if any(page.content_keypoints is not page.fine_keypoints for page in (mobile, standard)):
        yield match_keypoints(mobile.content_keypoints, standard.content_keypoints)


def _complete_alignment(
    mobile: PageImage,
    standard: PageImage,
    matches: tuple[KeypointMatches, KeypointMatches],
    warp: Warp,
    rounds: BlockRounds,
) -> Alignment:
    frame = standard.frame
    warp = _follow_blocks(frame, mobile, warp, rounds)
    is_visible = cv2.inRange(warp.map_points(get_cell_centers(frame.region)), (0, 0), mobile.size) > 0
    return Alignment(mobile, standard, warp, *matches, is_visible, _correlate_locally(frame, mobile, warp))


def _align_as_given(mobile: PageImage, standard: PageImage, best_inlier_count: int) -> Alignment | None:
    """None unless more than `best_inlier_count` keypoint matches are consistent."""
    candidates = []
    for matches in _iterate_matches(mobile, standard):
        candidates.append((matches, select_consistent_matches(matches)))
        if len(candidates[-1][1]) >= SUFFICIENT_MATCH_COUNT:
            break
    matches, consistent = max(candidates, key=lambda candidate: len(candidate[1]))
    frame = standard.frame
    points = (consistent.standard[:, :2] + 0.5) * np.divide(frame.size, standard.size, dtype=np.float32) - 0.5
    positions, region = consistent.mobile[:, :2].copy(), expand_region(frame.region, CONTEXT_CELLS * CELL_PX)
    if len(consistent) <= best_inlier_count or (warp := fit_warp(points, positions, region)) is None:
        return None
    complete = partial(_complete_alignment, mobile, standard, (matches, consistent))
    errors_px = np.linalg.norm(warp.compute_offsets(points, positions), axis=1)
    flat = complete(warp, FLAT_ROUNDS) if np.quantile(errors_px, 0.8) < MAX_FLAT_ERROR_PX else None
    # Flat paper needs no words, unless a part of it that has no keypoints is bent.
    if flat and flat.is_lost.sum() <= MAX_LOST_CELLS:
        return flat
    bent = complete(match_words(frame, mobile, warp), BENT_ROUNDS)
    # Words can lock on the wrong row of a grid, which the keypoints alone may get right.
    if (
        not flat
        and bent.aligned_fraction > NEARLY_ALIGNED_FRACTION
        and bent.is_lost.sum() > MAX_BENT_LOST_CELLS
    ):
        flat = complete(warp, FLAT_ROUNDS)
    # A stamp or a changed field is lost either way, and would only distort the flexible warp.
    if flat and bent.count_recovered_cells(flat) < flat.count_recovered_cells(bent) + MIN_RECOVERED_CELLS:
        return flat
    return bent


def _iterate_variants(mobile: PageImage, standard: PageImage) -> Iterator[tuple[PageImage, PageImage]]:
    """The pages as given, then with negatives inverted, then also with the mobile image mirrored."""
    yield mobile, standard
    if mobile.is_inverted or standard.is_inverted:
        positives = [
            page.transform(cv2.bitwise_not) if page.is_inverted else page for page in (mobile, standard)
        ]
        yield positives[0], positives[1]
    yield mobile.transform(partial(cv2.flip, flipCode=1)), standard


def align_pages(mobile: PageImage, standard: PageImage) -> Alignment | None:
    """None if the pages have too little in common."""
    best = None
    for variant in _iterate_variants(mobile, standard):
        alignment = _align_as_given(*variant, len(best.inliers) if best else 0)
        if alignment and alignment.aligned_fraction > (
            best.aligned_fraction if best else MIN_ALIGNED_FRACTION
        ):
            best = alignment
        if best and best.aligned_fraction > SUFFICIENT_ALIGNED_FRACTION:
            break
    return best
