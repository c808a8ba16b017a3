"""Pairs the pages of two documents, in any order, and compares each pair."""

from collections.abc import Iterable, Iterator, Sequence
from contextlib import ExitStack
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from typing import Literal

import cv2
from pydantic import BaseModel, ConfigDict, Field

from app.core.errors import InvalidInput, error_field_context
from app.core.records import Record
from app.formats.images.pages import DocumentPage, open_document
from app.formats.images.source import check_page_count
from app.matching.vision.blank_page import is_blank_page
from app.matching.vision.comparison import (
    DEFAULT_OPTIONS,
    ComparisonOptions,
    PageComparison,
    build_samples,
    compare_pages,
)
from app.matching.vision.images import Array, to_gray
from app.matching.vision.keypoints import (
    Keypoints,
    detect_keypoints,
    match_keypoints,
    select_consistent_matches,
)
from app.matching.vision.page import LONG_SIDE_PX, PageImage

# The number of full comparisons for a page that is not where the page order suggests.
MAX_ATTEMPTS = 6
# After this many pages without a clean partner the document cannot match, so the search stops.
MAX_FAILED_SEARCHES = 4
MAX_CACHED_PAGES = 3


class ScanPairSettings(BaseModel):
    model_config = ConfigDict(extra="forbid")

    orb: Literal["ink", "paper"] = Field(
        "ink",
        description="Where `orb_distance` comes from: the points that align the pages or, slower and "
        "exactly as in the paper, 500 points on each page at full size.",
    )


@dataclass(frozen=True)
class PagePair:
    """Pages count from 1."""

    mobile_page: int
    standard_page: int
    comparison: PageComparison


@dataclass(frozen=True)
class DocumentComparison:
    # At least one, in the order of the standard pages.
    pairs: list[PagePair]
    # Pages with content and no partner.
    unpaired_mobile_pages: Sequence[int] = ()
    unpaired_standard_pages: Sequence[int] = ()
    # Positively blank pages, which need no partner.
    blank_mobile_pages: Sequence[int] = ()
    blank_standard_pages: Sequence[int] = ()
    # Further photos of standard pages that have a better photo in `pairs`.
    retakes: Sequence[PagePair] = ()

    @property
    def record(self) -> Record:
        """The record of the page that agrees least, since a document is the same only if every page is."""
        worst = min(self.pairs, key=_rank_pair).comparison.record
        if self.unpaired_mobile_pages or self.unpaired_standard_pages:
            return Record({name: sample for name, sample in worst.samples.items() if name == "orb_distance"})
        return worst


class _Document:
    """Caches only the last few pages' images, so that memory does not grow with the page count."""

    def __init__(self, field: str, paths: Sequence[Path], stack: ExitStack) -> None:
        self._field = field
        # Each page with the name of its file in an error message.
        self._pages: list[tuple[DocumentPage, str]] = []
        for number, path in enumerate(paths, 1):
            name = field if len(paths) == 1 else f"{field}: file {number}"
            with error_field_context(name):
                self._pages += [(page, name) for page in stack.enter_context(open_document(path))]
                check_page_count(len(self._pages))
        self._images: dict[int, PageImage] = {}
        # Each image refers back to this object, and the garbage collector runs too seldom for its size.
        stack.callback(self._images.clear)
        self._keypoints: dict[int, Keypoints] = {}
        self._is_blank: dict[int, bool] = {}
        self.page_numbers = range(1, len(self._pages) + 1)

    def _render(self, page: int, long_side: int) -> Array:
        source, name = self._pages[page - 1]
        with error_field_context(name):
            return source.render_at_least(long_side)

    def get_image(self, page: int) -> PageImage:
        if page not in self._images:
            if len(self._images) == MAX_CACHED_PAGES:
                del self._images[next(iter(self._images))]
            self._images[page] = PageImage(partial(self._render, page), is_photo=self._field == "mobile")
        return self._images[page]

    def get_keypoints(self, page: int) -> Keypoints:
        if page not in self._keypoints:
            self._keypoints[page] = self.get_image(page).keypoints
        return self._keypoints[page]

    def get_source(self, page: int) -> DocumentPage:
        return self._pages[page - 1][0]

    def is_blank(self, page: int) -> bool:
        if page not in self._is_blank:
            adjacent_pages = (
                to_gray(self._render(adjacent, LONG_SIDE_PX))
                for adjacent in (page - 1, page + 1)
                if adjacent in self.page_numbers
            )
            gray = to_gray(self.get_image(page).image)
            self._is_blank[page] = is_blank_page(gray, adjacent_pages, is_photo=self._field == "mobile")
        return self._is_blank[page]


def compare_documents(
    mobile: Sequence[Path],
    standard: Sequence[Path],
    settings: ScanPairSettings,
    options: ComparisonOptions = DEFAULT_OPTIONS,
) -> DocumentComparison:
    """Pages count across the files of `mobile`, and across those of `standard`."""
    with ExitStack() as stack:
        photos, scans = _Document("mobile", mobile, stack), _Document("standard", standard, stack)
        for region in options.ignored_regions:
            if region.page not in scans.page_numbers:
                raise InvalidInput(
                    f"ignore: page {region.page} does not exist; "
                    f"the standard pages are 1 to {len(scans.page_numbers)}"
                )
        result = _PagePairing(photos, scans, options).pair_pages()
        if settings.orb == "paper":
            for index, pair in enumerate(result.pairs):
                pages = photos.get_source(pair.mobile_page), scans.get_source(pair.standard_page)
                result.pairs[index] = replace(
                    pair, comparison=use_full_size_distances(pair.comparison, *pages)
                )
        return result


def use_full_size_distances(comparison: PageComparison, *pages: DocumentPage) -> PageComparison:
    """Take `orb_distance` from OpenCV's default 500 keypoints on both unscaled pages, as in Macek et al."""
    matches = match_keypoints(
        *(detect_keypoints(cv2.ORB.create(), page.render(max(page.size))) for page in pages)
    )
    samples = {name: sample for name, sample in comparison.record.samples.items() if name != "orb_distance"}
    return replace(comparison, record=Record(build_samples({"orb_distance": matches.distances}) | samples))


def _rank_pair(pair: PagePair) -> tuple[bool, float]:
    """A sort key that grows with the agreement of the two pages."""
    comparison = pair.comparison
    if comparison.is_clean:
        return True, -comparison.record.samples["difference_strength"].values.max()
    return False, comparison.aligned_fraction - 0.01 * min(len(comparison.content_differences), 30)


def _shows_no_difference(pair: PagePair) -> bool:
    return pair.comparison.aligned_fraction > 0 and not pair.comparison.content_differences


class _PagePairing:
    def __init__(self, photos: _Document, scans: _Document, options: ComparisonOptions) -> None:
        self._photos, self._scans, self._options = photos, scans, options
        self._free_photos = list(photos.page_numbers)
        self._pairs: dict[int, PagePair] = {}

    def _compare(self, photo: int, scan: int) -> PagePair:
        regions = [region for region in self._options.ignored_regions if region.page == scan]
        options = replace(self._options, ignored_regions=regions)
        return PagePair(
            photo, scan, compare_pages(self._photos.get_image(photo), self._scans.get_image(scan), options)
        )

    def _accept(self, pair: PagePair) -> None:
        self._pairs[pair.standard_page] = pair
        self._free_photos.remove(pair.mobile_page)

    def _count_shared_keypoints(self, photo: int, scan: int) -> int:
        matches = match_keypoints(self._photos.get_keypoints(photo), self._scans.get_keypoints(scan))
        return len(select_consistent_matches(matches))

    def _iterate_candidates(self, scan: int, may_search: bool) -> Iterator[int]:
        """First the photo that the page order suggests, then those that share the most keypoints."""
        previous = next((pair.mobile_page for pair in reversed(self._pairs.values())), 0)
        expected = previous + 0.25 if may_search else scan
        nearest = sorted(self._free_photos, key=lambda photo: abs(photo - expected))
        if (first := next((photo for photo in nearest if not self._photos.is_blank(photo)), None)) is None:
            return
        yield first
        if may_search:
            others = [photo for photo in self._free_photos if photo != first]
            yield from sorted(others, key=lambda photo: -self._count_shared_keypoints(photo, scan))[
                : MAX_ATTEMPTS - 1
            ]

    def _accept_clean_pairs(self) -> dict[int, list[PagePair]]:
        """Return the failed attempts of each non-blank standard page that gets no clean partner."""
        attempts: dict[int, list[PagePair]] = {}
        for scan in self._scans.page_numbers:
            if self._scans.is_blank(scan):
                continue
            tried = []
            for photo in self._iterate_candidates(scan, may_search=len(attempts) < MAX_FAILED_SEARCHES):
                tried.append(self._compare(photo, scan))
                if tried[-1].comparison.is_clean:
                    self._accept(tried[-1])
                    break
            else:
                attempts[scan] = tried
        self._free_photos = [photo for photo in self._free_photos if not self._photos.is_blank(photo)]
        return attempts

    def _accept_best(self, candidates: Iterable[PagePair]) -> None:
        for pair in sorted(candidates, key=_rank_pair, reverse=True):
            if pair.standard_page not in self._pairs and pair.mobile_page in self._free_photos:
                self._accept(pair)

    def _find_retakes(self) -> list[PagePair]:
        """Assign free photos that show a paired page without a difference. Each page keeps its best one."""
        retakes, failure_count = [], 0
        for photo in list(self._free_photos):
            scans = sorted(self._pairs, key=lambda scan: -self._count_shared_keypoints(photo, scan))
            pairs = (self._compare(photo, scan) for scan in scans[:MAX_ATTEMPTS])
            retake = next(filter(_shows_no_difference, pairs), None)
            if retake is None:
                if (failure_count := failure_count + 1) == MAX_FAILED_SEARCHES:
                    break
                continue
            current = self._pairs[retake.standard_page]
            if _rank_pair(retake) > _rank_pair(current):
                self._pairs[retake.standard_page], retake = retake, current
            self._free_photos.remove(photo)
            retakes.append(retake)
        return retakes

    def pair_pages(self) -> DocumentComparison:
        photos, scans = self._photos, self._scans
        if len(photos.page_numbers) == len(scans.page_numbers) == 1:
            return DocumentComparison([self._compare(1, 1)])
        attempts = self._accept_clean_pairs()
        candidates = [pair for tried in attempts.values() for pair in tried]
        self._accept_best(filter(_shows_no_difference, candidates))
        # Retakes are set aside first, so that none is taken for the photo of a missing page.
        retakes = self._find_retakes()
        self._accept_best(candidates)
        unpaired_scans = [scan for scan in attempts if scan not in self._pairs]
        while self._free_photos and unpaired_scans:
            self._accept(self._compare(self._free_photos[0], unpaired_scans.pop(0)))
        pairs = [self._pairs[scan] for scan in sorted(self._pairs)]
        if not pairs:
            # One document is entirely blank, and a single comparison says which.
            photo, scan = (pages.pop(0) if pages else 1 for pages in (self._free_photos, unpaired_scans))
            pairs.append(self._compare(photo, scan))
        paired_photos, paired_scans = (
            {pair.mobile_page for pair in pairs},
            {pair.standard_page for pair in pairs},
        )
        return DocumentComparison(
            pairs,
            self._free_photos,
            unpaired_scans,
            [page for page in photos.page_numbers if page not in paired_photos and photos.is_blank(page)],
            [page for page in scans.page_numbers if page not in paired_scans and scans.is_blank(page)],
            retakes,
        )
