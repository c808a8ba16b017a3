"""Routes for a phone photo and an office scan."""

from contextlib import aclosing
from typing import Annotated, Any, Literal

from fastapi import APIRouter, Query, Request, Response
from pydantic import BaseModel, Field

from app.api.errors import ProblemDetails, describe_error_responses
from app.api.multipart import MultipartForm, Upload, describe_form_body, receive_form
from app.auth.dependencies import CallerDep, require_scope
from app.core.errors import InvalidInput, SamplewiseError
from app.formats.images.source import MAX_FILE_BYTES, MAX_PAGES
from app.matching import service as match
from app.matching.archive import ACCEPTED_RESPONSE, ArchiveDep, MatchSubmission, StorageOptions
from app.matching.builtin.install import SCAN_MATCH
from app.matching.evidence import MAX_EVIDENCE_PAGES
from app.matching.parameters import MatchParameters
from app.matching.refit import resolve_matcher
from app.prediction.features import FeaturesResponse
from app.prediction.service import ServiceDep

router = APIRouter(
    prefix="/v1", dependencies=[require_scope("predict")], responses=describe_error_responses(404, 409, 415)
)

MAX_BATCH_PAIRS = 500

_FORMATS = "JPEG, PNG, TIFF, WebP, AVIF, BMP, GIF, HEIC, JPEG 2000 or PDF, of one page or several"
_FILES = {"mobile": f"The phone's photo: {_FORMATS}.", "standard": f"The office scan: {_FORMATS}."}
_DOCUMENT_FILES = {name: f"{text} Pages count across repeated files." for name, text in _FILES.items()}

_NO_MATCH_FIELDS = {
    "probability": 0.012,
    "decision": "no_match",
    "reasons": ["Differs: the ink differs in 1 place at the top left of the page. Check the marked places."],
    "reason_codes": ["differs"],
    "differences": [{"page": 1, "box": [0.11, 0.24, 0.26, 0.26], "type": "changed"}],
    "ensemble": {"probability": 0.03, "agreement": 0.0},
}
_MATCH_FIELDS = {
    "probability": 0.994,
    "decision": "match",
    "reasons": [],
    "reason_codes": [],
    "differences": [],
    "ensemble": {"probability": 0.98, "agreement": 1.0},
}


_STAMP_FIELDS = _MATCH_FIELDS | {
    "decision": "review",
    "reasons": [
        "Stamp: only the scan has a stamp or label at the top right of the page. "
        "Send `allow=stamps` to accept mailroom marks."
    ],
    "reason_codes": ["stamp"],
    "differences": [{"page": 1, "box": [0.68, 0.04, 0.93, 0.13], "type": "stamp"}],
}


def _build_example_response(fields: dict[str, Any]) -> dict[str, Any]:
    verdict = fields | {"differences_partial": False, "unverified": []}
    return {
        **verdict,
        "pages": [{**verdict, "mobile_page": 1, "standard_page": 1}],
        "thresholds": {"match": 0.8, "no_match": 0.3, "false_match_rate": 0.005},
        "warnings": [],
        "model": {"name": SCAN_MATCH, "version": 1},
    }


def _describe_examples(**values: Any) -> dict[int | str, dict[str, Any]]:
    examples = {name: {"value": value} for name, value in values.items()}
    return {200: {"content": {"application/json": {"examples": examples}}}}


class BatchQuery(MatchParameters):
    model: str = Field(SCAN_MATCH, max_length=200, description="`name`, `name@3` or `name@alias`.")


class MatchQuery(BatchQuery, StorageOptions):
    evidence: bool = Field(False, description="Add images of the matched points, overlay and differences.")
    evidence_pages: int = Field(
        MAX_EVIDENCE_PAGES,
        ge=1,
        le=MAX_EVIDENCE_PAGES,
        description="The maximum number of page pairs with images. Those that agree least are chosen.",
    )


class BatchItem(BaseModel):
    """Either `result` or `error` is set."""

    mobile: str = Field(description="The name that the file was sent under.")
    standard: str
    result: match.MatchResponse | None = None
    error: ProblemDetails | None = None


class BatchResponse(BaseModel):
    results: list[BatchItem] = Field(description="In the order of the pairs.")


async def _create_runner(service: ServiceDep, caller: CallerDep, query: BatchQuery) -> match.MatchRunner:
    served = await resolve_matcher(service, query.model or SCAN_MATCH)
    return match.MatchRunner(service, caller, served, query.select_parameters())


@router.post(
    "/match",
    tags=["match"],
    openapi_extra=describe_form_body(files=_DOCUMENT_FILES, repeated=True),
    responses=_describe_examples(
        same_sheet=_build_example_response(_MATCH_FIELDS),
        one_field_differs=_build_example_response(_NO_MATCH_FIELDS),
        stamped_scan=_build_example_response(_STAMP_FIELDS),
    )
    | ACCEPTED_RESPONSE,
    response_model=match.MatchResponse,
)
async def match_pair(
    request: Request,
    service: ServiceDep,
    caller: CallerDep,
    archive: ArchiveDep,
    query: Annotated[MatchQuery, Query()],
) -> match.MatchResponse | Response:
    """Do a phone photo and an office scan show the same sheets of paper?"""
    if archive.is_async and query.evidence:
        raise InvalidInput("evidence: a job stores no images. Use `keep` and GET /v1/matches/ID/evidence.")
    runner = await _create_runner(service, caller, query)
    async with receive_form(
        request, files=_FILES, max_file_bytes=MAX_FILE_BYTES, max_files_per_field=MAX_PAGES
    ) as form:
        submission = MatchSubmission(
            query.model or SCAN_MATCH, form.uploads, query.select_parameters(), query
        )
        if archive.is_async:
            return await archive.submit_match(submission)
        result = await runner.run_match(form.uploads, query.evidence_pages if query.evidence else 0)
        return await archive.store_if_requested(submission, result)


@router.post(
    "/match/batch",
    tags=["match"],
    openapi_extra=describe_form_body(files=_FILES, repeated=True),
    responses=_describe_examples(
        one_bad_pair={
            "results": [
                {"mobile": "a.jpg", "standard": "a.pdf", "result": _build_example_response(_MATCH_FIELDS)},
                {
                    "mobile": "b.jpg",
                    "standard": "b.pdf",
                    "error": {
                        "title": "Unprocessable Entity",
                        "status": 422,
                        "code": "password_protected",
                        "detail": "standard: the PDF is protected by a password; send a copy without one",
                        "field": "standard",
                    },
                },
            ]
        }
    ),
)
async def match_batch(
    request: Request, service: ServiceDep, caller: CallerDep, query: Annotated[BatchQuery, Query()]
) -> BatchResponse:
    """Match up to 500 pairs in parallel: the nth `mobile` with the nth `standard`. Errors are per pair."""
    batch = match.MatchBatch(await _create_runner(service, caller, query))

    def start_complete_pair(form: MultipartForm) -> None:
        if all(len(form.uploads.get(name, ())) > len(batch) for name in _FILES):
            batch.add_pair({name: [form.uploads[name][len(batch)]] for name in _FILES})

    # The file size limit is checked per pair, so that one large file does not fail the batch.
    async with (
        aclosing(batch),
        receive_form(
            request, files=_FILES, max_files_per_field=MAX_BATCH_PAIRS, on_file_complete=start_complete_pair
        ) as form,
    ):
        mobiles, standards = form.uploads["mobile"], form.uploads["standard"]
        if len(mobiles) != len(standards):
            raise InvalidInput(
                f"Got {len(mobiles)} mobile and {len(standards)} standard files. Send one of each per pair."
            )
        results = await batch.collect_results()
    return BatchResponse(results=list(map(_build_batch_item, mobiles, standards, results, strict=True)))


def _build_batch_item(
    mobile: Upload, standard: Upload, result: match.MatchResponse | SamplewiseError
) -> BatchItem:
    if isinstance(result, SamplewiseError):
        return BatchItem(
            mobile=mobile.filename, standard=standard.filename, error=ProblemDetails.from_error(result)
        )
    return BatchItem(mobile=mobile.filename, standard=standard.filename, result=result)


@router.post("/features/scan-pair", tags=["features"], openapi_extra=describe_form_body(files=_FILES))
async def extract_pair_features(
    request: Request,
    service: ServiceDep,
    model: Annotated[str | None, Query(max_length=200)] = None,
    orb: Annotated[
        Literal["ink", "paper"] | None,
        Query(description="`paper` gives `orb_distance` exactly as in the paper."),
    ] = None,
) -> FeaturesResponse:
    """The statistics of a pair's samples and, with `model`, the features that the model makes of them.

    Of several pages, those of the page that agrees least.
    """
    served = await resolve_matcher(service, model) if model else None
    settings = match.resolve_extraction_settings(served, orb)
    async with receive_form(request, files=_FILES, max_file_bytes=MAX_FILE_BYTES) as form:
        return await match.describe_pair(service, served, form.uploads, settings)
