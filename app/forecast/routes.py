"""Routes for entropy-randomized learning on data that comes with the request."""

import json
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from typing import Any

from fastapi import APIRouter, Request, Response
from pydantic import BaseModel, JsonValue

from app.api.bodies import (
    JsonBody,
    build_file_response,
    receive_json,
    reserve_temp_path,
    translate_temp_file_errors,
)
from app.api.errors import describe_error_responses
from app.api.multipart import Upload, describe_form_body, receive_form
from app.api.openapi import describe_json_body
from app.api.transfer import is_multipart
from app.audit.repository import Caller
from app.audit.truncation import truncate_result
from app.auth.dependencies import CallerDep, require_scope
from app.core.settings import MEBIBYTE
from app.forecast.classify import ClassifyRequest, ClassifyResponse, handle_classify_request
from app.forecast.forecast_schemas import (
    ForecastBatchRequest,
    ForecastBatchResponse,
    ForecastOptions,
    ForecastRequest,
    ForecastResponse,
)
from app.forecast.regress import RegressRequest, RegressResponse, handle_regress_request
from app.forecast.schemas import AuditedResponse
from app.forecast.service import handle_forecast_batch_request, handle_forecast_request
from app.prediction.service import PredictionService, ServiceDep

_MAX_FILE_BYTES = 8 * MEBIBYTE
# The largest valid classification has 333,000 numbers, and the largest regression 72,000.
_MAX_PROBLEM_BYTES = 16 * MEBIBYTE
# The form fields that hold text. The others hold JSON: a number, a Boolean or a list.
_TEXT_FIELDS = ("column", "decimal_mark", "timezone", "start", "solver")

router = APIRouter(prefix="/v1/erml", tags=["erml"], dependencies=[require_scope("predict")])


def _describe_series_body(schema: type[BaseModel]) -> dict[str, Any]:
    """Return `openapi_extra` for a route that takes JSON, or a form with a file and the same options."""
    fields = ForecastOptions.model_json_schema()["properties"]
    files = {"file": "A CSV file or an .xlsx workbook, laid out like the text in `series`."}
    form = describe_form_body(files=files, fields={"horizon": fields.pop("horizon")})["requestBody"][
        "content"
    ]
    form["multipart/form-data"]["schema"]["properties"] |= fields
    description = describe_json_body(schema)
    description["requestBody"]["content"] |= form
    return description


@router.post("/classify", response_model=ClassifyResponse, openapi_extra=describe_json_body(ClassifyRequest))
async def classify_documents(request: Request, service: ServiceDep, caller: CallerDep) -> Response:
    """Learn the entropy-optimal ensemble of decision rules from a few documents, and classify others.

    Targets that no density can meet get a 422 with the code `infeasible_balances`, which names them.
    A density that cannot be integrated reliably gets `density_too_concentrated`.
    """
    return await _run_problem_handler(request, service, caller, "erml.classify", handle_classify_request)


@router.post("/regress", response_model=RegressResponse, openapi_extra=describe_json_body(RegressRequest))
async def regress_outputs(request: Request, service: ServiceDep, caller: CallerDep) -> Response:
    """Learn an ensemble of linear models from lagged inputs to outputs, and forecast from future inputs."""
    return await _run_problem_handler(request, service, caller, "erml.regress", handle_regress_request)


@router.post(
    "/forecast",
    response_model=ForecastResponse,
    responses=describe_error_responses(415),
    openapi_extra=_describe_series_body(ForecastRequest),
)
async def forecast_series(request: Request, service: ServiceDep, caller: CallerDep) -> Response:
    """Forecast a series with an ensemble of models with level, damped trend, season and lags.

    Any of the bounds selects the paper's growth model. Bounds under which no density meets the values get a
    422 with the code `infeasible_balances`, which names the values and a sufficient noise bound.
    """
    return await _run_series_handler(request, service, caller, handle_forecast_request)


@router.post(
    "/forecast/batch",
    response_model=ForecastBatchResponse,
    responses=describe_error_responses(415),
    openapi_extra=_describe_series_body(ForecastBatchRequest),
)
async def forecast_batch(request: Request, service: ServiceDep, caller: CallerDep) -> Response:
    """Forecast up to 1,000 series. A series that cannot be forecast gets an `error` of its own."""
    return await _run_series_handler(request, service, caller, handle_forecast_batch_request)


async def _run_problem_handler(
    request: Request,
    service: PredictionService,
    caller: Caller,
    action: str,
    handler: Callable[[bytes], AuditedResponse],
) -> Response:
    async with receive_json(request, _MAX_PROBLEM_BYTES) as body:
        return await _run_handler(request, service, caller, action, handler, body)


async def _run_series_handler(
    request: Request,
    service: PredictionService,
    caller: Caller,
    handler: Callable[[bytes, Path | None], AuditedResponse],
) -> Response:
    if not is_multipart(request.headers):
        async with receive_json(request) as body:
            return await _run_handler(request, service, caller, "erml.forecast", handler, body)
    async with receive_form(
        request, files=["file"], optional_fields=ForecastOptions.model_fields, max_file_bytes=_MAX_FILE_BYTES
    ) as form:
        options = dict(form.fields)
        for name in options.keys() - _TEXT_FIELDS:
            with suppress(ValueError, RecursionError):  # Validation then names the field.
                options[name] = json.loads(options[name])
        body, upload = JsonBody(json.dumps(options).encode()), form.files["file"]
        return await _run_handler(request, service, caller, "erml.forecast", handler, body, upload)


def _write_response(
    handler: Callable[..., AuditedResponse], body: JsonBody, output_path: Path, *files: Path
) -> tuple[JsonValue, str]:
    """Return the audit entry's answer and the body's SHA-256. Call it in a worker process."""
    response, answer = handler(body.read_bytes(), *files)
    with translate_temp_file_errors():
        output_path.write_text(response, encoding="utf-8")
    return truncate_result(answer), body.compute_sha256()


async def _run_handler(
    request: Request,
    service: PredictionService,
    caller: Caller,
    action: str,
    handler: Callable[..., AuditedResponse],
    body: JsonBody,
    upload: Upload | None = None,
) -> Response:
    files = [upload.path] if upload else []
    with reserve_temp_path(request) as output_path:
        answer, sha256 = await service.pool.run(_write_response, handler, body, output_path, *files)
        inputs = {"body": sha256} | ({"file": upload.sha256} if upload else {})
        await service.write_audit_entry(caller, action, inputs=inputs, answer=answer)
        return build_file_response(output_path, "application/json")
