"""The parts of the OpenAPI document that FastAPI cannot derive from a signature."""

from typing import Any

from fastapi import FastAPI
from pydantic import BaseModel
from pydantic.json_schema import models_json_schema

from app.api.errors import ProblemDetails

_REFERENCE = "#/components/schemas/{model}"


def describe_json_body(schema: type[BaseModel]) -> dict[str, Any]:
    """Return `openapi_extra` for a route that reads its JSON body as bytes and parses it in the pool."""
    content = {"application/json": {"schema": schema.model_json_schema(ref_template=_REFERENCE)}}
    return {"requestBody": {"required": True, "content": content}}


def describe_file_response(media_type: str = "application/octet-stream") -> dict[str, Any]:
    return {"content": {media_type: {"schema": {"type": "string", "format": "binary"}}}}


def customize_openapi(app: FastAPI) -> None:
    generate_document = app.openapi

    def build_document() -> dict[str, Any]:
        document = generate_document()
        schemas = document["components"]["schemas"]
        schemas |= models_json_schema([(ProblemDetails, "serialization")], ref_template=_REFERENCE)[1][
            "$defs"
        ]
        for path in document["paths"].values():
            for operation in path.values():
                body = operation.get("requestBody", {}).get("content", {}).get("application/json", {})
                for name, definition in body.get("schema", {}).pop("$defs", {}).items():
                    schemas.setdefault(name, definition)
        return document

    app.openapi = build_document  # type: ignore[method-assign]
