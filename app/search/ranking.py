"""Orders the pages of a collection by how likely each is the scan of a photo. It runs in a worker process."""

import math
from collections.abc import Collection, Sequence
from copy import copy
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

import numpy as np

from app.formats.images.pages import DocumentPage, open_document
from app.matching.vision.alignment import Alignment, align_pages
from app.matching.vision.comparison import IgnoredRegion
from app.matching.vision.images import Array
from app.matching.vision.page import PageImage
from app.search.catalog import Catalog, StoredPage
from app.search.descriptors import extract_features, render_thumbnail
from app.search.index import Candidate, rank_by_geometry
from app.search.siblings import (
    KEYPOINT_ZOOM,
    RegisteredPage,
    compare_siblings,
    decode_thumbnail,
    locate_differences,
    rectify_photo,
    register_page,
)

# The size of the photo's content relative to the scan's. The second set is a fallback.
USUAL_SCALES, _UNUSUAL_SCALES = (0.6, 0.72, 0.86, 1.03), (0.35, 0.42, 0.5, 1.23, 1.47, 1.75, 2.1, 2.5, 3)
QUERY_KEYPOINTS, NEIGHBOR_COUNT = 400, 24
# Unrelated pages reach the first score by chance, and seldom the second.
_CHANCE_SCORE, _RELIABLE_SCORE = 0.6, 2.5
_MAX_SIBLINGS, _MAX_CLOSE_SIBLINGS, _MAX_ALIGNMENTS = 18, 28, 2
# Another scan of nearly the same sheet can score this much lower than the best.
_MIN_SIBLING_SCORE_FRACTION = 0.5
# The second lookup, which uses only the entries that the photo does not share with the aligned page.
_ENTRY_COUNT, _ENTRY_RADIUS_PX, _ENTRY_KEYPOINTS, _MAX_ENTRY_CANDIDATES = 8, 18, 900, 24
# Deficits, on the scale of `SiblingComparison.margin`.
UNDECIDED_DEFICIT, CLEAR_DEFICIT = 0.2, 1.0


@dataclass
class RankedPage:
    page: StoredPage
    # How far the page is behind the best one.
    deficit: float
    # Whether the photo does not confirm this page at some entry in which a sibling differs from it.
    is_refuted: bool = False


def load_scan(path: Path, page: StoredPage) -> PageImage:
    """The file at `path` is opened for each rendering, so that a cached alignment holds no open file."""

    def render_page(long_side: int) -> Array:
        with open_document(path) as pages:
            return pages[page.number - 1].render_at_least(long_side)

    return PageImage(render_page, is_photo=False)


class PageSearch:
    """The search for one page of a photo."""

    def __init__(self, catalog: Catalog, source: DocumentPage, excluded_pages: Collection[int] = ()) -> None:
        self._catalog, self.source, self._excluded_pages = catalog, source, excluded_pages
        self._photo = PageImage(source.render_at_least, is_photo=True)
        self._alignments: dict[int, Alignment | None] = {}
        thumbnail = render_thumbnail(source)
        self._candidates = self._look_up(thumbnail, USUAL_SCALES)
        # The matcher also accepts a mirrored photo and a negative.
        for image, scales in (
            (thumbnail, _UNUSUAL_SCALES),
            (thumbnail[:, ::-1], USUAL_SCALES),
            (~thumbnail, USUAL_SCALES),
        ):
            if not self.is_reliable:
                others = self._look_up(image, scales)
                self._candidates = max(
                    self._candidates, others, key=lambda found: found[0].score if found else 0
                )

    @property
    def is_reliable(self) -> bool:
        return bool(self._candidates) and self._candidates[0].score >= _RELIABLE_SCORE

    def get_photo(self) -> PageImage:
        """Return a copy that shares the keypoints, so that one comparison cannot affect the next."""
        _ = self._photo.keypoints
        return copy(self._photo)

    def align_page(self, page: StoredPage) -> Alignment | None:
        """The first few alignments are cached, because ranking and confirmation both need them."""
        if page.id in self._alignments:
            return self._alignments[page.id]
        path = self._catalog.fetch_file(page.id, page.document.sha256)
        alignment = align_pages(self.get_photo(), load_scan(path, page)) if path else None
        if len(self._alignments) < _MAX_ALIGNMENTS:
            self._alignments[page.id] = alignment
        return alignment

    def _look_up(self, thumbnail: Array, scales: Sequence[float]) -> list[Candidate]:
        features = extract_features(thumbnail, scales, QUERY_KEYPOINTS)
        candidates = rank_by_geometry(
            features, self._catalog.find_hits(features, NEIGHBOR_COUNT), self._excluded_pages
        )
        return [candidate for candidate in candidates if candidate.score > _CHANCE_SCORE]

    def _look_up_entries(self, photo: RegisteredPage, reference: RegisteredPage) -> list[int]:
        """Return the pages that have the entries in which the rectified `photo` differs from `reference`."""
        features = extract_features(photo.gray, [1], _ENTRY_KEYPOINTS)
        entries = locate_differences(photo, reference, _ENTRY_COUNT)
        distances = np.abs(features.positions[:, None] * KEYPOINT_ZOOM - entries)
        features = features.select((distances < _ENTRY_RADIUS_PX).any(axis=1))
        candidates = rank_by_geometry(
            features, self._catalog.find_hits(features, 2 * NEIGHBOR_COUNT), self._excluded_pages
        )
        return [
            item.page_id
            for item in candidates[:_MAX_ENTRY_CANDIDATES]
            if item.score > candidates[0].score / 3
        ]

    def _count_candidates(self, min_fraction: float) -> int:
        return sum(item.score >= min_fraction * self._candidates[0].score for item in self._candidates)

    @cached_property
    def _close_count(self) -> int:
        """The number of candidates whose scores are within the sampling error of the best."""
        best = self._candidates[0].score if self._candidates else 1
        return self._count_candidates(0.95 - 1.2 / math.sqrt(best))

    @property
    def _sibling_count(self) -> int:
        return max(
            min(self._close_count, _MAX_CLOSE_SIBLINGS),
            min(self._count_candidates(_MIN_SIBLING_SCORE_FRACTION), _MAX_SIBLINGS),
        )

    @property
    def has_close_candidates(self) -> bool:
        return self._sibling_count > 1

    @property
    def may_have_siblings(self) -> bool:
        return self._count_candidates(0.25) > 1

    def rank_by_score(self, limit: int) -> list[RankedPage]:
        page_ids = [item.page_id for item in self._candidates]
        close_ids = page_ids[: self._close_count]
        return [
            RankedPage(page, 0 if not rank else UNDECIDED_DEFICIT if page.id in close_ids else CLEAR_DEFICIT)
            for rank, page in enumerate(self._catalog.load_pages(page_ids[:limit]))
        ]

    def _rectify(
        self, pages: Sequence[StoredPage]
    ) -> tuple[StoredPage, RegisteredPage, RegisteredPage] | None:
        """Return the first of `pages` that aligns, its thumbnail, and the photo on that thumbnail."""
        for page in pages[:_MAX_ALIGNMENTS]:
            if alignment := self.align_page(page):
                thumbnail = decode_thumbnail(page.description)
                return page, RegisteredPage(thumbnail), rectify_photo(alignment, thumbnail.shape)
        return None

    def rank_siblings(self, limit: int, ignored_regions: Sequence[IgnoredRegion]) -> list[RankedPage]:
        """Rank the close candidates by the places in which they differ, and the others by score."""
        count = self._sibling_count
        by_score = self.rank_by_score(max(limit, count))
        pages = [item.page for item in by_score[:count]]
        if not (rectified := self._rectify(pages)):
            return by_score
        reference_page, reference, photo = rectified
        photo.ignored_boxes = [
            region.box for region in ignored_regions if region.page == reference_page.number
        ]
        # With this many similar pages, the first lookup may have had no room for the right one.
        if self._count_candidates(0.25) > _MAX_SIBLINGS:
            known_ids = {page.id for page in pages}
            found_ids = [
                page_id for page_id in self._look_up_entries(photo, reference) if page_id not in known_ids
            ]
            pages += self._catalog.load_pages(found_ids)
        ranked = _run_tournament(reference_page, reference, pages, photo)
        ranked_ids = {item.page.id for item in ranked}
        ranked += [
            RankedPage(item.page, max(item.deficit, UNDECIDED_DEFICIT))
            for item in by_score
            if item.page.id not in ranked_ids
        ]
        return sorted(ranked, key=lambda item: item.deficit)


def _run_tournament(
    reference_page: StoredPage, reference: RegisteredPage, pages: Sequence[StoredPage], photo: RegisteredPage
) -> list[RankedPage]:
    """Compare each sibling with the best so far. The photo's own scan wins every comparison."""
    ranked, best_image = [best := RankedPage(reference_page, 0)], reference
    for page in pages:
        if page is reference_page or not (
            image := register_page(page.description, reference_page.description, reference.small)
        ):
            continue
        comparison = compare_siblings(best_image, image, photo)
        best.is_refuted |= comparison.is_first_refuted
        ranked.append(challenger := RankedPage(page, comparison.margin, comparison.is_second_refuted))
        if comparison.margin < 0:
            for item in ranked:
                item.deficit -= comparison.margin
            best, best_image = challenger, image
    return ranked
