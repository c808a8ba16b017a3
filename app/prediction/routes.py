"""Routes that predict for records sent as JSON or as a file."""

import io
from pathlib import Path as FilePath
from typing import Annotated, Any

from fastapi import APIRouter, Header, Path, Query, Request, Response
from starlette.concurrency import run_in_threadpool

from app.api.bodies import build_file_response, receive_json, reserve_temp_path
from app.api.dependencies import PublicId, inject_service
from app.api.errors import describe_error_responses
from app.api.idempotency import IdempotencyKey
from app.api.multipart import describe_form_body, receive_form
from app.api.openapi import describe_json_body
from app.api.preferences import build_accepted_response, prefers_async
from app.api.transfer import is_multipart
from app.audit.repository import Caller, name_file_hashes
from app.auth.dependencies import CallerDep, require_scope
from app.core.errors import InvalidInput
from app.prediction import files, records, schemas
from app.prediction.features import FeaturesResponse
from app.prediction.jobs import RETENTION_DAYS, PredictionJob, PredictionJobService
from app.prediction.service import PredictionService, ServiceDep
from app.registry.model_cache import ModelReference, ServedModel

router = APIRouter(
    prefix="/v1", dependencies=[require_scope("predict")], responses=describe_error_responses(404)
)

JobsDep = Annotated[PredictionJobService, inject_service(PredictionJobService)]

_MAX_FILES = 16
_JSON = "application/json"
_CSV: dict[str, Any] = {"content": {"text/csv": {"schema": {"type": "string"}}}}
_BODY = describe_json_body(schemas.PredictRequest)
_BODY["requestBody"]["content"] |= describe_form_body(
    files={"file": "The records in the format of the model's dataset. `target` is not needed."}, repeated=True
)["requestBody"]["content"]


@router.post(
    "/models/{ref}/predict",
    tags=["models"],
    response_model=schemas.PredictResponse,
    responses={
        200: _CSV,
        202: {"model": PredictionJob, "description": "The queued job."},
        **describe_error_responses(409, 415),
    },
    openapi_extra=_BODY,
)
async def predict_records(
    ref: Annotated[str, Path(description="`name`, `name@3` or `name@alias`.")],
    request: Request,
    service: ServiceDep,
    jobs: JobsDep,
    caller: CallerDep,
    level: Annotated[
        float | None, Query(gt=0, lt=1, description="The interval level; 0.95 by default.")
    ] = None,
    prefer: Annotated[str, Header(description="`respond-async` runs a file as a job.")] = "",
    idempotency_key: IdempotencyKey = None,
) -> Response:
    """Predict for JSON records or for a file. `Accept: text/csv` returns one CSV row per record."""
    served = await service.resolve_model(ref)
    as_csv = "text/csv" in request.headers.get("accept", "").lower()
    if not is_multipart(request.headers):
        return await _predict_json_records(request, service, caller, served, level, as_csv)
    if served.model.card.measuring:
        raise InvalidInput(
            f"model: '{served.name}' takes {served.model.card.kind} files, not a table. "
            "Send them to /v1/match or /v1/age, or use `samplewise match` or `samplewise age`.",
            code="wrong_model_kind",
        )
    async with receive_form(request, files=["file"], max_files_per_field=_MAX_FILES) as form:
        uploads = form.uploads["file"]
        if prefers_async(prefer):
            version = f"{served.name}@{served.version}"
            job = await run_in_threadpool(jobs.submit_job, caller, version, level, uploads, idempotency_key)
            return build_accepted_response(job, f"/v1/predictions/{job.id}")
        paths = [(upload.filename, upload.path) for upload in uploads]
        with reserve_temp_path(request) as output_path:
            if as_csv:
                summary = await service.run_prediction(
                    served, files.write_csv, None, served.path, paths, level, output_path
                )
                response = _build_csv_response(output_path, served.reference, summary)
                audited = summary.model_dump()
            else:
                record_count = await service.run_prediction(
                    served, files.write_json, served.path, served.reference, paths, level, output_path
                )
                response, audited = build_file_response(output_path, _JSON), {"records": record_count}
    inputs = name_file_hashes({"file": [upload.sha256 for upload in uploads]})
    await service.write_audit_entry(caller, "predict", model=served, inputs=inputs, answer=audited)
    return response


async def _predict_json_records(
    request: Request,
    service: PredictionService,
    caller: Caller,
    served: ServedModel,
    level: float | None,
    as_csv: bool,
) -> Response:
    media_type, headers = ("text/csv", _build_csv_headers(served.reference)) if as_csv else (_JSON, {})
    options = records.ResponseOptions(served.reference, served.feature_names, level, as_csv)
    async with receive_json(request) as body:
        if light_request := records.parse_light_request(body):
            output, sha256 = io.StringIO(), body.compute_sha256()
            audited = await service.run_prediction(
                served, records.write_response, served.model, light_request, options, output, inline=True
            )
            response = Response(output.getvalue(), 200, headers, media_type)
        else:
            with reserve_temp_path(request) as output_path:
                audited, sha256 = await service.run_prediction(
                    served, records.write_response_file, served.path, body, options, output_path
                )
                response = build_file_response(output_path, media_type, headers)
    await service.write_audit_entry(caller, "predict", model=served, inputs={"body": sha256}, answer=audited)
    return response


@router.get("/predictions/{job_id}", tags=["models"])
def get_prediction_job(job_id: PublicId, jobs: JobsDep, caller: CallerDep) -> PredictionJob:
    """Return the state of a prediction job that the same API key submitted."""
    return jobs.get_job(caller, job_id)


@router.get(
    "/predictions/{job_id}/csv",
    tags=["models"],
    response_class=Response,
    responses={200: _CSV, **describe_error_responses(409)},
    description=f"Return the CSV of a prediction job. It is kept for {RETENTION_DAYS} days.",
)
def download_predictions(job_id: PublicId, jobs: JobsDep, caller: CallerDep) -> Response:
    with jobs.fetch_csv(caller, job_id) as (path, result):
        return _build_csv_response(path, result.model, result)


@router.delete("/predictions/{job_id}", tags=["models"], status_code=204)
def delete_predictions(job_id: PublicId, jobs: JobsDep, caller: CallerDep) -> None:
    """Cancel a prediction job if it is unfinished, and delete its uploaded files and its CSV."""
    jobs.delete_files(caller, job_id)


@router.post("/features/sample", tags=["features"], openapi_extra=describe_json_body(schemas.SampleInput))
async def extract_sample_features(
    request: Request, service: ServiceDep, model: Annotated[str | None, Query(max_length=200)] = None
) -> FeaturesResponse:
    """Return the statistics of a sample and, with `model`, that model's feature vector."""
    async with receive_json(request) as body:
        return await records.describe_sample(service, model, body)


def _build_csv_headers(model: ModelReference) -> dict[str, str]:
    return {
        "Content-Disposition": f'attachment; filename="{model.name}-predictions.csv"',
        "Samplewise-Model": f"{model.name}@{model.version}",
    }


def _build_csv_response(path: FilePath, model: ModelReference, summary: files.CsvSummary) -> Response:
    headers = _build_csv_headers(model) | {"Samplewise-Records": str(summary.records)}
    return build_file_response(path, "text/csv", headers)
