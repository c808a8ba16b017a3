"""Conversion of Pydantic validation errors to `InvalidInput`."""

from collections.abc import Mapping, Sequence
from typing import Any

from pydantic import BaseModel, ValidationError

from app.core.errors import MAX_FIELD_CHARS, InvalidInput

_MAX_LISTED_ERRORS = 50


def convert_validation_errors(errors: Sequence[Mapping[str, Any]]) -> InvalidInput:
    listed = errors[:_MAX_LISTED_ERRORS]
    fields = [
        "body"
        if item["type"] == "json_invalid"
        else ".".join(map(str, item["loc"]))[:MAX_FIELD_CHARS] or "body"
        for item in listed
    ]
    lines = [
        f"{field}: {item['msg'].removeprefix('Value error, ')}"
        for field, item in zip(fields, listed, strict=True)
    ]
    suffix = f" (and {len(errors) - 1} more)" if len(errors) > 1 else ""
    error = InvalidInput(lines[0] + suffix, problems=lines if suffix else ())
    error.field = fields[0]
    return error


def parse_json[Schema: BaseModel](schema: type[Schema], body: bytes) -> Schema:
    """Validate `body` against `schema`. Call it in the process pool if `body` may be large."""
    try:
        return schema.model_validate_json(body)
    except ValidationError as error:
        raise convert_validation_errors(error.errors(include_input=False, include_url=False)) from None
