"""Ranks the pages, and confirms the best with the full matcher. It runs in a worker process."""

from collections.abc import Collection, Sequence
from contextlib import ExitStack
from dataclasses import dataclass, replace
from pathlib import Path

import cv2

from app.core.errors import error_field_context
from app.formats.images.pages import DocumentPage, open_document
from app.matching.decision import MatchResult, decide_match, get_extraction_settings, match_with_evidence
from app.matching.evidence import render_evidence
from app.matching.parameters import MatchParameters
from app.matching.service import MatchResponse
from app.matching.vision.comparison import compare_aligned_pages, describe_unaligned
from app.matching.vision.documents import DocumentComparison, PagePair, use_full_size_distances
from app.matching.vision.page import LONG_SIDE_PX
from app.registry.model_cache import ModelReference, load_cached_model
from app.search.catalog import Catalog, StoredPage
from app.search.ranking import CLEAR_DEFICIT, UNDECIDED_DEFICIT, PageSearch, RankedPage, load_scan
from app.search.schemas import MAX_RESULTS, DocumentFile, SearchQuery, SearchResponse, SearchResult

_MAX_CLOSE_CONFIRMATIONS = 3
# Below this deficit a page cannot be told from the best one, so it is confirmed even after a match.
_TIED_DEFICIT = 0.08
_DECISION_ORDER = ("match", "review", "no_match")
_REFUTED = (
    "Uncertain: a similar page of the collection differs in an entry, and agrees with the photo there at "
    "least as well. Compare them by eye."
)
_NOT_FOUND = "Not aligned: no page of the collection resembles the photo. Check that its scan was added."


@dataclass(frozen=True)
class KeptPair:
    """The first result, as `/v1/match` would give it for the photo and the file `standard`."""

    standard: Path
    suffix: str
    parameters: MatchParameters
    result: MatchResponse


@dataclass(frozen=True)
class SearchOutcome:
    response: SearchResponse
    best_document: DocumentFile | None = None
    kept: KeptPair | None = None


@dataclass(frozen=True)
class _Confirmation:
    result: MatchResult
    pairs: list[PagePair]


def _apply_refutation(result: MatchResult, item: RankedPage) -> MatchResult:
    # An allowed stamp also makes a page agree less than its sibling.
    if not item.is_refuted or result.decision != "match" or result.differences:
        return result
    return result.model_copy(
        update={"decision": "review", "reasons": [_REFUTED], "reason_codes": ["uncertain"]}
    )


def _rank_confirmation(item: RankedPage, result: MatchResult) -> tuple[float, ...]:
    """The matcher's findings order the pages that the ranking cannot tell apart."""
    deficit = max(item.deficit, _TIED_DEFICIT)
    return (
        _DECISION_ORDER.index(result.decision),
        deficit,
        len(result.differences),
        -(result.probability or 0),
    )


class Search:
    """A photo of one page is matched with single pages, and a file of several with whole documents."""

    def __init__(
        self,
        catalog: Catalog,
        model_path: Path,
        path: Path,
        sources: Sequence[DocumentPage],
        query: SearchQuery,
        excluded_pages: Collection[int] = (),
    ) -> None:
        self._catalog, self._model, self._query = catalog, load_cached_model(model_path), query
        self._path, self._sources, self._excluded_pages = path, sources, excluded_pages
        self._options = query.build_comparison_options(with_evidence=query.evidence)
        self.first_page = PageSearch(catalog, sources[0], excluded_pages)
        self._confirmations: dict[int, _Confirmation | None] = {}

    @property
    def _is_single_page(self) -> bool:
        return len(self._sources) == 1

    def _match_page(self, page: StoredPage) -> _Confirmation | None:
        regions = [region for region in self._options.ignored_regions if region.page == page.number]
        if not (path := self._catalog.fetch_file(page.id, page.document.sha256)):
            return None
        options = replace(self._options, ignored_regions=regions)
        if alignment := self.first_page.align_page(page):
            comparison = compare_aligned_pages(alignment, options)
        else:
            comparison = describe_unaligned(self.first_page.get_photo(), load_scan(path, page), options)
        if get_extraction_settings(self._model.card).orb == "paper":
            with open_document(path) as pages:
                comparison = use_full_size_distances(comparison, self._sources[0], pages[page.number - 1])
        pairs = [PagePair(1, page.number, comparison)]
        return _Confirmation(decide_match(self._model, DocumentComparison(pairs), self._query), pairs)

    def _match_document(self, page: StoredPage) -> _Confirmation | None:
        if not (path := self._catalog.fetch_file(page.id, page.document.sha256)):
            return None
        regions = [region for region in self._options.ignored_regions if region.page <= page.page_count]
        options = replace(self._options, ignored_regions=regions)
        return _Confirmation(*match_with_evidence(self._model, [self._path], [path], self._query, options))

    def confirm(self, item: RankedPage) -> MatchResult | None:
        """Return the matcher's result, or None if the page was deleted meanwhile."""
        if item.page.id not in self._confirmations:
            match = self._match_page if self._is_single_page else self._match_document
            self._confirmations[item.page.id] = match(item.page)
        confirmation = self._confirmations[item.page.id]
        return _apply_refutation(confirmation.result, item) if confirmation else None

    def _rank_page(self, search: PageSearch, limit: int) -> list[RankedPage]:
        if not search.has_close_candidates:
            ranked = search.rank_by_score(limit)
            if not (ranked and search.may_have_siblings and self._is_single_page):
                return ranked
            if (result := self.confirm(ranked[0])) and "differs" not in result.reason_codes:
                return ranked
        return search.rank_siblings(limit, self._options.ignored_regions)

    def _rank_documents(self) -> list[RankedPage]:
        """Add up each document's deficits over the photo's pages, until one document leads clearly."""
        totals: dict[str, RankedPage] = {}
        ranked: list[RankedPage] = []
        absent_deficit = 0.0
        for index, source in enumerate(self._sources):
            search = PageSearch(self._catalog, source, self._excluded_pages) if index else self.first_page
            if not search.is_reliable:
                continue
            best_pages = {
                item.page.document.id: item for item in reversed(self._rank_page(search, MAX_RESULTS))
            }
            for document_id, item in best_pages.items():
                totals.setdefault(document_id, RankedPage(item.page, absent_deficit))
            for document_id, total in totals.items():
                found = best_pages.get(document_id)
                total.deficit += min(found.deficit, CLEAR_DEFICIT) if found else CLEAR_DEFICIT
                total.is_refuted |= bool(found and found.is_refuted)
            absent_deficit += CLEAR_DEFICIT
            ranked = sorted(totals.values(), key=lambda item: item.deficit)
            # One page is not enough, since many documents can have the same cover sheet.
            if index and all(item.deficit - ranked[0].deficit >= CLEAR_DEFICIT for item in ranked[1:]):
                break
        return [replace(item, deficit=item.deficit - ranked[0].deficit) for item in ranked]

    def find_results(self) -> list[tuple[RankedPage, MatchResult | None]]:
        """Return the confirmed pages by decision and rank, and then the others by rank."""
        limit = max(self._query.limit, _MAX_CLOSE_CONFIRMATIONS)
        ranked = self._rank_page(self.first_page, limit) if self._is_single_page else self._rank_documents()
        confirmed: list[tuple[RankedPage, MatchResult]] = []
        others: list[tuple[RankedPage, None]] = []
        for item in ranked:
            has_match = any(result.decision == "match" for _, result in confirmed)
            is_close = item.deficit <= (_TIED_DEFICIT if has_match else UNDECIDED_DEFICIT)
            if len(confirmed) >= max(
                min(self._query.confirm, self._query.limit), _MAX_CLOSE_CONFIRMATIONS * is_close
            ):
                others.append((item, None))
            elif result := self.confirm(item):
                confirmed.append((item, result))
        confirmed.sort(key=lambda pair: _rank_confirmation(*pair))
        return [*confirmed, *others][: self._query.limit]

    def explain_absence(self) -> MatchResult | None:
        """Match with any page, because the matcher can tell that a photo is blank or blurred."""
        page = self._catalog.load_newest_page()
        confirmation = page and self._match_page(page)
        return confirmation.result if confirmation else None

    def get_pairs(self, page: StoredPage) -> list[PagePair]:
        return confirmation.pairs if (confirmation := self._confirmations[page.id]) else []

    def prepare_kept_pair(
        self, item: RankedPage, result: MatchResult, model: ModelReference, directory: Path
    ) -> KeptPair | None:
        """One page of a longer document is stored as an image, so that the pair can be matched again."""
        page, parameters = item.page, self._query.select_parameters()
        if not (path := self._catalog.fetch_file(page.id, page.document.sha256)):
            return None
        regions = [
            (int(number), box) for number, _, box in (text.partition(",") for text in parameters.ignore)
        ]
        if not self._is_single_page or page.page_count == 1:
            parameters.ignore = [f"{number},{box}" for number, box in regions if number <= page.page_count]
            return KeptPair(
                path, page.document.suffix, parameters, MatchResponse(**dict(result), model=model)
            )
        with open_document(path) as pages:
            pixels = pages[page.number - 1].render_at_least(4000)
        image_path = directory / "page.png"
        cv2.imwrite(str(image_path), cv2.cvtColor(pixels, cv2.COLOR_RGB2BGR))
        parameters.ignore = [f"1,{box}" for number, box in regions if number == page.number]
        pairs = [replace(pair, standard_page=1) for pair in self.get_pairs(page)]
        result = _apply_refutation(decide_match(self._model, DocumentComparison(pairs), parameters), item)
        return KeptPair(image_path, ".png", parameters, MatchResponse(**dict(result), model=model))


def build_result(page: StoredPage, result: MatchResult | None) -> SearchResult:
    fields = {name: value for name, value in result or () if name in SearchResult.model_fields}
    return SearchResult.model_validate(
        {"document": page.document.id, "page": page.number, "decision": None} | fields
    )


def _build_empty_response(explanation: MatchResult | None, model: ModelReference) -> SearchResponse:
    """`explanation` is a match with an unrelated page, of which only the reasons about the photo count."""
    reasons = {
        code: reason
        for code, reason in (
            zip(explanation.reason_codes, explanation.reasons, strict=True) if explanation else ()
        )
        if code == "too_little_content" or reason.startswith(("Blank: the mobile", "Too blurred: the photo"))
    }
    return SearchResponse(
        decision="review" if reasons else "no_match",
        reasons=list(reasons.values()) or [_NOT_FOUND],
        reason_codes=list(reasons) or ["not_aligned"],
        results=[],
        thresholds=explanation and explanation.thresholds,
        warnings=explanation.warnings if explanation else [],
        model=model,
    )


def search_file(
    catalog: Catalog,
    model_path: Path,
    model: ModelReference,
    path: Path,
    query: SearchQuery,
    temp_directory: Path,
) -> SearchOutcome:
    """Search for the photo at `path`. With `query.keep`, a page image may be written to `temp_directory`."""
    with ExitStack() as stack:
        with error_field_context("file"):
            sources = stack.enter_context(open_document(path))
            sources[0].render_at_least(LONG_SIDE_PX)
        search = Search(catalog, model_path, path, sources, query)
        if not (found := search.find_results()) or not (best := found[0][1]):
            return SearchOutcome(_build_empty_response(search.explain_absence(), model))
        best_item, results = found[0][0], [build_result(item.page, result) for item, result in found]
        if query.evidence:
            results[0].evidence = render_evidence(
                search.get_pairs(best_item.page), best, query.evidence_pages
            )
        summary = best.model_dump(include={"decision", "reasons", "reason_codes", "thresholds", "warnings"})
        kept = (
            search.prepare_kept_pair(best_item, best, model, temp_directory)
            if query.keep in ("all", best.decision)
            else None
        )
        return SearchOutcome(
            SearchResponse(**summary, results=results, model=model), best_item.page.document, kept
        )
