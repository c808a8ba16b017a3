"""Routes for age estimation, the case report and mesh features."""

import asyncio
from collections.abc import Mapping
from typing import Annotated
from urllib.parse import quote

from fastapi import APIRouter, Query, Request, Response
from fastapi.responses import HTMLResponse

from app.age import service as age
from app.age.case import parse_case
from app.age.preview import build_preview
from app.age.report import build_report_filename, render_report
from app.age.schemas import (
    SCAN_FIELDS,
    AgeEvidenceQuery,
    AgeQuery,
    AgeResponse,
    MeshFeatures,
    MeshFeaturesQuery,
    ReportedAge,
    ScanPreview,
    ScanQuery,
)
from app.age.service import AgeService, AgeServiceDep
from app.api.errors import describe_error_responses
from app.api.multipart import describe_form_body, receive_form
from app.audit.repository import Caller
from app.auth.dependencies import CallerDep, require_scope
from app.prediction.service import ServiceDep

router = APIRouter(
    prefix="/v1", dependencies=[require_scope("predict")], responses=describe_error_responses(404, 409, 415)
)

_MESH_FILE = {"mesh": "A surface scan as STL, PLY, OBJ, OFF, GLB or 3MF, up to a whole hip bone."}
_CASE_FILES = _MESH_FILE | {side: f"The {side} bone, instead of `mesh`." for side in ("left", "right")}
_CASE_FIELDS = {
    "features": {"type": "string", "description": "A JSON object of scored traits, `sex` and `population`."},
    "condition": {"type": "string", "description": "The condition of the bone, for the report."},
    "notes": {"type": "string", "description": "The examiner's notes, for the report."},
}
_MESH_FORM = describe_form_body(files=_MESH_FILE)
_CASE_FORM = describe_form_body(
    files=_CASE_FILES, fields=_CASE_FIELDS, optional=[*_CASE_FILES, *_CASE_FIELDS]
)


async def _estimate_case(
    request: Request, service: AgeService, caller: Caller, query: AgeQuery, *, evidence: bool
) -> tuple[AgeResponse, Mapping[str, str]]:
    """Return the estimate and the form's text fields."""
    # The model and the options are checked first, so that a mistake costs no upload.
    served = await service.resolve_model(query.model) if query.model else None
    query.parse_options()
    async with receive_form(
        request, files=SCAN_FIELDS, optional_fields=_CASE_FIELDS, require_files=False
    ) as form:
        return await service.estimate(
            caller, served, parse_case(query, form), query, evidence=evidence
        ), form.fields


@router.post("/age", tags=["age"], openapi_extra=_CASE_FORM)
async def estimate_age(
    request: Request, service: AgeServiceDep, caller: CallerDep, query: Annotated[AgeEvidenceQuery, Query()]
) -> AgeResponse:
    """Estimate one person's age at death from scans, scored traits or a Suchey-Brooks phase."""
    return (await _estimate_case(request, service, caller, query, evidence=query.evidence))[0]


@router.post(
    "/age/report",
    tags=["age"],
    openapi_extra=_CASE_FORM,
    response_model=ReportedAge,
    responses={200: {"content": {"text/html": {"schema": {"type": "string"}}}}},
)
async def create_age_report(
    request: Request, service: AgeServiceDep, caller: CallerDep, query: Annotated[AgeQuery, Query()]
) -> ReportedAge | Response:
    """Return the case report as HTML or, with `Accept: application/json`, the estimate and its report."""
    result, fields = await _estimate_case(request, service, caller, query, evidence=True)
    html = await asyncio.to_thread(
        render_report, service.predictor.models, result, query.case, fields, caller.request_id
    )
    filename = build_report_filename(query.case, result)
    if "application/json" in request.headers.get("accept", ""):
        return ReportedAge(**dict(result), report_html=html, report_filename=filename)
    disposition = (
        f"inline; filename={filename}"
        if filename.isascii()
        else f"inline; filename*=UTF-8''{quote(filename)}"
    )
    return HTMLResponse(html, headers={"cache-control": "no-store", "content-disposition": disposition})


@router.post("/age/preview", tags=["age"], openapi_extra=_MESH_FORM)
async def preview_scan(
    request: Request, service: ServiceDep, query: Annotated[ScanQuery, Query()]
) -> ScanPreview:
    """Locate the symphyseal face without a model, and return the scan reduced for display."""
    options = query.parse_options()
    async with receive_form(request, files=_MESH_FILE, hash_files=False) as form:
        return await service.pool.run(build_preview, form.files["mesh"].path, options)


@router.post("/features/mesh", tags=["features"], openapi_extra=_MESH_FORM)
async def extract_mesh_features(
    request: Request, service: ServiceDep, query: Annotated[MeshFeaturesQuery, Query()]
) -> MeshFeatures:
    """Return the statistics of a scan's samples and, with `model`, that model's feature vector."""
    options = query.parse_options()
    served = await service.resolve_model(query.model, kind="mesh") if query.model else None
    settings = age.resolve_feature_settings(served, query)
    model = (served.path, served.reference) if served else None
    async with receive_form(request, files=_MESH_FILE, hash_files=False) as form:
        return await service.pool.run(
            age.extract_mesh_features, model, form.files["mesh"].path, options, settings
        )
