"""Request and response schemas of collections, searches and their jobs."""

import re
from datetime import datetime
from typing import Annotated, Literal

from pydantic import AfterValidator, BaseModel, ConfigDict, Field

from app.core.errors import InvalidInput
from app.matching.archive import StorageOptions
from app.matching.builtin.install import SCAN_MATCH
from app.matching.decision import Decision, Difference, PageRegion
from app.matching.evidence import MAX_EVIDENCE_PAGES, PageEvidence
from app.matching.parameters import MatchParameters
from app.matching.reasons import ReasonCode
from app.matching.thresholds import Thresholds
from app.registry.model_cache import ModelReference
from app.storage.names import Name

MAX_ID_LENGTH = 300
MAX_RESULTS = 20
ID_RULE = (
    f"1 to {MAX_ID_LENGTH} characters without control characters. "
    "It may be a relative path, whose parts are not empty and not only dots."
)


def validate_document_id(text: str) -> str:
    """URL libraries rewrite empty and dot segments, so a document with one could not be deleted."""
    has_bad_segment = not all(segment.strip(".") for segment in text.split("/"))
    if has_bad_segment or len(text) > MAX_ID_LENGTH or re.search(r"[\x00-\x1f\x7f]", text):
        raise InvalidInput(f"{text[:100]!r} cannot be a document id. Use {ID_RULE}")
    return text


DocumentId = Annotated[str, AfterValidator(validate_document_id)]


class Collection(BaseModel):
    name: str
    documents: int
    pages: int
    created_at: datetime


class Document(BaseModel):
    id: str
    pages: int
    sha256: str
    suffix: str = Field(description="Of the uploaded file's name, such as `.pdf`.")
    created_at: datetime
    created_by: str | None


class DocumentFile(BaseModel):
    id: str
    sha256: str
    suffix: str


class SearchQuery(MatchParameters, StorageOptions):
    model: str = Field(SCAN_MATCH, max_length=200, description="`name`, `name@3` or `name@alias`.")
    limit: int = Field(5, ge=1, le=MAX_RESULTS, description="The maximum number of results.")
    confirm: int = Field(
        1,
        ge=1,
        le=MAX_RESULTS,
        description="The minimum number of results that get a full match. Close runners-up get one anyway.",
    )
    evidence: bool = Field(False, description="Add images to the first result. It needs the scope `review`.")
    evidence_pages: int = Field(
        MAX_EVIDENCE_PAGES,
        ge=1,
        le=MAX_EVIDENCE_PAGES,
        description="The maximum number of page pairs with images, for a `file` of several pages.",
    )


class SearchResult(BaseModel):
    document: str = Field(description="The document's id.")
    page: int = Field(description="Counted from 1.")
    decision: Decision | None = Field(description="Null if the page ranked too low to get a full match.")
    probability: float | None = None
    reasons: list[str] = []
    reason_codes: list[ReasonCode] = []
    differences: list[Difference] = []
    differences_partial: bool = False
    unverified: list[PageRegion] = []
    evidence: list[PageEvidence] | None = Field(
        None, description="With `evidence=true`, in the first result."
    )


class SearchResponse(BaseModel):
    decision: Decision = Field(description="That of the first result. `match` means that it is the scan.")
    reasons: list[str]
    reason_codes: list[ReasonCode]
    results: list[SearchResult] = Field(description="Best first. Empty if no page resembles the photo.")
    thresholds: Thresholds | None = Field(description="Null if the collection is empty.")
    warnings: list[str]
    model: ModelReference
    id: str | None = Field(
        None,
        description="Present if `keep` stored the photo and the first result as a match.",
        exclude_if=lambda value: value is None,
    )


class ImportRequest(BaseModel):
    type: Literal["import"]
    collection: str
    replace: bool
    files: list[DocumentFile]


class ImportFailure(BaseModel):
    id: str
    code: str
    detail: str


class ImportResult(BaseModel):
    collection: str
    added: int = Field(description="The number of documents, including those that were already there.")
    failed: list[ImportFailure]


class DuplicatesRequest(BaseModel):
    model_config = ConfigDict(extra="forbid")

    type: Literal["duplicates"]
    collection: Name
    model: str = Field(SCAN_MATCH, max_length=200, description="`name`, `name@3` or `name@alias`.")
    allow: list[Literal["stamps"]] = Field([], description="As in `/v1/match`.")


class DuplicatePair(BaseModel):
    document: str = Field(description="The document that was matched as the photo.")
    duplicate: str
    page: int = Field(description="The page of `duplicate`.")
    decision: Decision = Field(description="`match` or `review`.")
    probability: float | None
    reason_codes: list[ReasonCode]


class DuplicatesResult(BaseModel):
    collection: str
    searched: int = Field(description="The number of documents.")
    pairs: list[DuplicatePair]


class ReindexResult(BaseModel):
    descriptor_version: int
