"""Routes of stored matches: listing, evidence, claims, verdicts and their dataset."""

from typing import Annotated

from fastapi import APIRouter, Path, Query, Response
from fastapi.concurrency import contextmanager_in_threadpool, run_in_threadpool

from app.api.bodies import build_file_response
from app.api.dependencies import PoolDep, PublicId, SettingsDep, inject_service
from app.api.errors import describe_error_responses
from app.api.openapi import describe_file_response
from app.auth.dependencies import CallerDep, ScopeFirstRoute, require_scope
from app.core.errors import NotFound
from app.core.records import Kind
from app.datasets.contents import stage_dataset
from app.datasets.routes import DatasetsDep
from app.matching.builtin.install import SCAN_MATCH
from app.matching.parameters import MatchParameters
from app.matching.service import MatchResponse, match_files
from app.prediction.service import ServiceDep
from app.reviews.schemas import (
    Claim,
    ClaimRequest,
    FileField,
    MatchEntry,
    MatchListQuery,
    StoredMatch,
    VerdictDataset,
    VerdictDatasetRequest,
    VerdictRequest,
)
from app.reviews.service import ReviewService
from app.storage.pagination import ResultPage

router = APIRouter(
    prefix="/v1",
    route_class=ScopeFirstRoute,
    tags=["reviews"],
    dependencies=[require_scope("review")],
)

ReviewsDep = Annotated[ReviewService, inject_service(ReviewService)]


@router.get("/matches")
def list_matches(query: Annotated[MatchListQuery, Query()], reviews: ReviewsDep) -> ResultPage[MatchEntry]:
    """List stored matches, newest first, without their results."""
    return reviews.matches.list_matches(query)


@router.post("/reviews/claim")
def claim_match(request: ClaimRequest, reviews: ReviewsDep) -> Claim:
    """Reserve the next open match for `operator` for five minutes. Repeating the call renews the claim."""
    return reviews.matches.claim_match(request)


@router.post(
    "/reviews/dataset",
    status_code=201,
    dependencies=[require_scope("train")],
    responses=describe_error_responses(409),
)
async def create_verdict_dataset(
    request: VerdictDatasetRequest,
    reviews: ReviewsDep,
    datasets: DatasetsDep,
    pool: PoolDep,
    settings: SettingsDep,
    caller: CallerDep,
) -> VerdictDataset:
    """Store all decided matches as the next version of a `scan_pair` dataset, which does not expire."""
    async with contextmanager_in_threadpool(reviews.fetch_verdict_files()) as files:
        kind: Kind = "scan_pair"
        arguments = (files.members, kind, files.staging_directory, datasets.get_rules(kind))
        timeout_seconds = settings.time_limit_seconds + len(files.members)
        staged = await pool.run(stage_dataset, *arguments, time_limit_seconds=timeout_seconds)
        dataset = await run_in_threadpool(datasets.add_version, caller, request.name, staged, None)
    return VerdictDataset(**dict(dataset), skipped=files.skipped_ids)


@router.get("/matches/{match_id}", responses=describe_error_responses(404))
def get_match(match_id: PublicId, reviews: ReviewsDep) -> StoredMatch:
    """Return a stored match with its result and verdict."""
    return reviews.matches.get_match(match_id)


@router.get("/matches/{match_id}/evidence", responses=describe_error_responses(404, 409))
async def get_match_evidence(
    match_id: PublicId,
    response: Response,
    reviews: ReviewsDep,
    service: ServiceDep,
    evidence_pages: Annotated[
        int, Query(ge=1, le=20, description="The maximum number of pages with images.")
    ] = 20,
) -> MatchResponse:
    """Match the stored files again, with evidence images. If the model was deleted, use the default one."""
    match = await run_in_threadpool(reviews.matches.get_match, match_id)
    try:
        served = await service.resolve_model(f"{match.model.name}@{match.model.version}", kind="scan_pair")
    except NotFound:
        served = await service.resolve_model(SCAN_MATCH, kind="scan_pair")
    parameters = MatchParameters.model_validate(match.options)
    response.headers["Cache-Control"] = "no-store"
    async with contextmanager_in_threadpool(reviews.fetch_files(match)) as paths:
        return await service.pool.run(
            match_files, served.path, served.reference, paths, parameters, evidence_pages
        )


@router.get(
    "/matches/{match_id}/files/{field}/{number}",
    response_class=Response,
    responses={200: describe_file_response(), **describe_error_responses(404)},
)
def get_match_file(
    match_id: PublicId, field: FileField, number: Annotated[int, Path(ge=1)], reviews: ReviewsDep
) -> Response:
    """Download a stored file as it was uploaded. `number` counts the files of `field` from 1."""
    files = reviews.matches.get_match(match_id).files[field]
    if number > len(files):
        raise NotFound(f"The match has {len(files)} `{field}` files, so there is no number {number}.")
    file = files[number - 1]
    headers = {
        "Content-Disposition": f'attachment; filename="{field}-{number}{file.suffix}"',
        "Cache-Control": "no-store",
    }
    with reviews.fetch_file(file) as path:
        return build_file_response(path, "application/octet-stream", headers)


@router.post("/matches/{match_id}/verdict", responses=describe_error_responses(404, 409))
def record_verdict(
    match_id: PublicId, request: VerdictRequest, reviews: ReviewsDep, caller: CallerDep
) -> StoredMatch:
    """Record whether the photo and the scan show the same document."""
    return reviews.matches.record_verdict(caller, match_id, request)


@router.delete(
    "/matches/{match_id}",
    status_code=204,
    dependencies=[require_scope("admin")],
    responses=describe_error_responses(404),
)
def delete_match(match_id: PublicId, reviews: ReviewsDep, caller: CallerDep) -> None:
    """Delete a stored match and its files before they expire."""
    reviews.matches.delete_match(caller, match_id)
