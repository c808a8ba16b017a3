"""Decides whether a phone photo and an office scan show the same document, page by page and as a whole."""

from collections.abc import Sequence
from pathlib import Path
from typing import Literal

import numpy as np
from pydantic import BaseModel, Field

from app.core.errors import Conflict
from app.matching.reasons import (
    UNCERTAIN,
    UNLIKE,
    ReasonCode,
    build_unpaired_page_reason,
    list_page_reasons,
)
from app.matching.thresholds import (
    HeldOutScores,
    MatchOptions,
    Thresholds,
    fit_thresholds,
    list_threshold_warnings,
)
from app.matching.vision import EXTRACTOR
from app.matching.vision.comparison import DEFAULT_OPTIONS, ComparisonOptions
from app.matching.vision.differences import DifferenceType
from app.matching.vision.documents import DocumentComparison, PagePair, ScanPairSettings, compare_documents
from app.matching.vision.images import Box
from app.ml.model.card import ModelCard
from app.ml.model.model import EnsembleVote, Model, Prediction

__all__ = ["MatchOptions", "MatchResult", "PagePair", "match_with_evidence"]

Decision = Literal["match", "no_match", "review"]


class PageRegion(BaseModel):
    page: int = Field(description="The page of the standard file, counted from 1.")
    box: Box = Field(description="x0, y0, x1, y1 in 0..1 of that page, from its top left corner.")


class Difference(PageRegion):
    type: DifferenceType = Field(
        description="`stamp` is a stamp, barcode label or imprinter line that only the scan has."
    )


class Verdict(BaseModel):
    probability: float | None = Field(description="That the sheets are the same; null if a page is unusable.")
    decision: Decision
    reasons: list[str] = Field(
        description="Why it is not a match, and what to do. Each starts with its cause."
    )
    reason_codes: list[ReasonCode] = Field([], description="The cause of each of `reasons`, in their order.")
    differences: list[Difference] = Field([], description="Largest first on each page.")
    differences_partial: bool = Field(
        False, description="True if a plain mismatch ended the search early. Never with `evidence=true`."
    )
    unverified: list[PageRegion] = Field([], description="Content that is illegible or not in the photo.")
    ensemble: EnsembleVote | None = Field(
        None, description="Null if a page is unusable or the learner is not ERML."
    )


class PageResult(Verdict):
    """Pages count from 1. A page without a partner has null on the other side."""

    mobile_page: int | None
    standard_page: int | None
    blank: bool = Field(
        False, description="True for a blank page that was skipped: it is a `match` with a null probability."
    )
    retake: bool = Field(
        False,
        description="True for a further photo of a page with a better one; skipped like a blank page.",
    )


class MatchResult(Verdict):
    """The document is a match only if every page is; its probability is that of its least likely page."""

    pages: list[PageResult]
    thresholds: Thresholds
    warnings: list[str] = Field(description="About the model, and about a rate that it cannot support.")


def get_extraction_settings(card: ModelCard) -> ScanPairSettings:
    return ScanPairSettings.model_validate(card.get_extraction_settings(EXTRACTOR.version))


def match_with_evidence(
    model: Model,
    mobile: Sequence[Path],
    standard: Sequence[Path],
    options: MatchOptions,
    comparison_options: ComparisonOptions = DEFAULT_OPTIONS,
) -> tuple[MatchResult, list[PagePair]]:
    card = model.card
    if card.kind != "scan_pair" or len(card.classes) != 2:
        raise Conflict(
            "model: it does not match pages. Use one trained on scan pairs.",
            code="wrong_model_kind",
        )
    compared = compare_documents(mobile, standard, get_extraction_settings(card), comparison_options)
    return decide_match(model, compared, options), compared.pairs


def decide_match(model: Model, compared: DocumentComparison, options: MatchOptions) -> MatchResult:
    outputs, is_true = model.held_out.outputs[:, -1], model.held_out.targets == 1
    # A wrong pair with a located difference cannot match, whatever its probability.
    could_match = outputs * model.held_out.flags.get("clean", True)
    # Nor can a true pair be rejected without conclusive evidence.
    could_be_rejected = np.where(model.held_out.flags.get("conclusive", True), outputs, 1)
    thresholds = fit_thresholds(
        HeldOutScores(wrong=could_match[~is_true], true=could_be_rejected[is_true]), options
    )
    predictions = model.predict([pair.comparison.record for pair in compared.pairs])
    pages = [
        _decide_page(pair, prediction, model.card.classes[-1], thresholds)
        for pair, prediction in zip(compared.pairs, predictions, strict=True)
    ]
    pages += [_build_unpaired_page(None, page) for page in compared.unpaired_standard_pages]
    pages += [_build_unpaired_page(page, None) for page in compared.unpaired_mobile_pages]
    skipped = [_build_skipped_page(None, page) for page in compared.blank_standard_pages]
    skipped += [_build_skipped_page(page, None) for page in compared.blank_mobile_pages]
    skipped += [_build_skipped_page(pair.mobile_page, pair.standard_page) for pair in compared.retakes]
    worst = min(pages, key=rank_page)
    return MatchResult(
        probability=worst.probability,
        decision=worst.decision,
        reasons=[
            _append_page_numbers(reason, page) if len(pages) > 1 else reason
            for page in pages
            for reason in page.reasons
        ],
        reason_codes=[code for page in pages for code in page.reason_codes],
        differences=[difference for page in pages for difference in page.differences],
        differences_partial=any(page.differences_partial for page in pages),
        unverified=[region for page in pages for region in page.unverified],
        ensemble=worst.ensemble,
        pages=pages + skipped,
        thresholds=thresholds,
        warnings=[*model.card.warnings, *list_threshold_warnings(thresholds, options)],
    )


def rank_page(page: PageResult) -> tuple[int, float]:
    """Return a sort key that puts the page that agrees least first."""
    probability = -1 if page.probability is None else page.probability
    return ("no_match", "review", "match").index(page.decision), probability


def _append_page_numbers(reason: str, page: PageResult) -> str:
    if page.mobile_page is None or page.standard_page is None:
        return reason
    return f"{reason} (Standard page {page.standard_page}, mobile page {page.mobile_page}.)"


def _build_unpaired_page(mobile_page: int | None, standard_page: int | None) -> PageResult:
    reason = build_unpaired_page_reason(
        "mobile" if mobile_page else "standard", mobile_page or standard_page or 0
    )
    return PageResult(
        probability=0,
        decision="no_match",
        reasons=[reason.message],
        reason_codes=[reason.code],
        mobile_page=mobile_page,
        standard_page=standard_page,
    )


def _build_skipped_page(mobile_page: int | None, standard_page: int | None) -> PageResult:
    """A retake if both pages are given, otherwise a blank page."""
    is_retake = None not in (mobile_page, standard_page)
    return PageResult(
        probability=None,
        decision="match",
        reasons=[],
        mobile_page=mobile_page,
        standard_page=standard_page,
        blank=not is_retake,
        retake=is_retake,
    )


def _decide_page(
    pair: PagePair, prediction: Prediction, same_class: str, thresholds: Thresholds
) -> PageResult:
    comparison = pair.comparison
    reasons = list_page_reasons(comparison)
    is_unusable = not comparison.aligned_fraction and comparison.flaws != ("not_aligned",)
    probability = None if is_unusable else (prediction.probabilities or {})[same_class]
    decision: Decision = "review"
    if probability is not None:
        if probability < thresholds.no_match and comparison.is_conclusive:
            decision, reasons = "no_match", reasons or [UNLIKE]
        elif probability >= thresholds.match and comparison.is_clean:
            decision = "match"
        else:
            reasons = reasons or [UNCERTAIN]
    differences = sorted(comparison.differences, key=lambda d: (d.box[0] - d.box[2]) * (d.box[3] - d.box[1]))
    return PageResult(
        probability=probability,
        decision=decision,
        reasons=[reason.message for reason in reasons],
        reason_codes=[reason.code for reason in reasons],
        differences=[
            Difference(page=pair.standard_page, box=item.box, type=item.type) for item in differences
        ],
        differences_partial=comparison.is_partial,
        unverified=[PageRegion(page=pair.standard_page, box=box) for box in comparison.unverified],
        ensemble=None if probability is None else prediction.ensemble,
        mobile_page=pair.mobile_page,
        standard_page=pair.standard_page,
    )
