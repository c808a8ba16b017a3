"""The `Prefer: respond-async` header of RFC 7240."""

import re

from fastapi.responses import JSONResponse
from pydantic import BaseModel


def prefers_async(prefer: str) -> bool:
    return "respond-async" in re.split(r"[\s,;]+", prefer.lower())


def build_accepted_response(job: BaseModel, location: str) -> JSONResponse:
    headers = {"Location": location, "Preference-Applied": "respond-async"}
    return JSONResponse(job.model_dump(mode="json"), 202, headers)
