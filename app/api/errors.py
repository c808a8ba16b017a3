"""Errors as `application/problem+json` (RFC 9457)."""

from http import HTTPStatus
from typing import Any

from fastapi import FastAPI, Request, Response
from fastapi.exceptions import RequestValidationError
from fastapi.routing import iter_route_contexts
from pydantic import BaseModel, Field
from starlette.exceptions import HTTPException

from app.core.errors import SamplewiseError
from app.core.validation import convert_validation_errors

MEDIA_TYPE = "application/problem+json"
COMMON_ERROR_STATUSES = (400, 401, 403, 413, 422, 429, 503)
_HEADERS = {401: {"WWW-Authenticate": "Bearer"}, 429: {"Retry-After": "1"}, 503: {"Retry-After": "5"}}


class ProblemDetails(BaseModel):
    title: str
    status: int
    code: str = Field(description="A stable identifier. Branch on this instead of `detail`.")
    detail: str = Field(description="Names the input and the remedy.")
    field: str | None = None
    problems: list[str] = Field(default=[], description="One message for each invalid row or value.")

    @classmethod
    def from_error(cls, error: SamplewiseError) -> ProblemDetails:
        return cls(
            title=HTTPStatus(error.status).phrase,
            status=error.status,
            code=error.code,
            detail=_replace_surrogates(error.detail),
            field=error.field and _replace_surrogates(error.field),
            problems=[_replace_surrogates(line) for line in error.problems],
        )


def _replace_surrogates(text: str) -> str:
    """Replace lone surrogates, which can occur in the caller's text that a message quotes."""
    return text.encode(errors="replace").decode()


def build_error_response(error: SamplewiseError) -> Response:
    body = ProblemDetails.from_error(error).model_dump_json(exclude_defaults=True)
    return Response(body, error.status, _HEADERS.get(error.status), MEDIA_TYPE)


def describe_error_responses(*statuses: int) -> dict[int | str, dict[str, Any]]:
    """Return the OpenAPI `responses` entries for the error `statuses`."""
    content = {MEDIA_TYPE: {"schema": {"$ref": "#/components/schemas/ProblemDetails"}}}
    return {status: {"description": HTTPStatus(status).phrase, "content": content} for status in statuses}


def register_error_handlers(app: FastAPI) -> None:
    @app.exception_handler(SamplewiseError)
    async def handle_samplewise_error(request: Request, error: SamplewiseError) -> Response:
        return build_error_response(error)

    @app.exception_handler(RequestValidationError)
    async def handle_validation_error(request: Request, error: RequestValidationError) -> Response:
        # The first element of a location is its source: "body", "query" or "path".
        return build_error_response(
            convert_validation_errors([{**e, "loc": e["loc"][1:]} for e in error.errors()])
        )

    @app.exception_handler(HTTPException)
    async def handle_http_exception(request: Request, error: HTTPException) -> Response:
        # FastAPI wraps any exception raised while it reads the body, including a size limit error.
        if isinstance(error.__cause__, SamplewiseError):
            return build_error_response(error.__cause__)
        status = HTTPStatus(error.status_code)
        converted = SamplewiseError(
            f"{request.method} {request.url.path}: {error.detail}.", code=status.name.lower()
        )
        converted.status = status
        response = build_error_response(converted)
        if status == HTTPStatus.METHOD_NOT_ALLOWED:
            response.headers["Allow"] = _get_allowed_methods(app, request.scope["path"])
        return response


def _get_allowed_methods(app: FastAPI, path: str) -> str:
    """Return the methods of all routes at `path`. FastAPI lists only those of the first route."""
    routes = [route for route in iter_route_contexts(app.routes) if route.path_regex.match(path)]
    return ", ".join(sorted({method for route in routes for method in route.methods or ()}))
