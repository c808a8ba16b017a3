"""Liveness, readiness and metrics."""

import asyncio
from typing import Literal

from fastapi import APIRouter, Request, Response
from prometheus_client import CONTENT_TYPE_LATEST, generate_latest
from pydantic import BaseModel

from app.api.errors import describe_error_responses
from app.core.errors import Unavailable

router = APIRouter(tags=["operations"])
metrics_router = APIRouter(tags=["operations"])

_READINESS_TIMEOUT_SECONDS = 3


class Health(BaseModel):
    status: Literal["ok"] = "ok"


@router.get("/health/live")
async def check_liveness() -> Health:
    """Return 200 if the process is responding."""
    return Health()


@router.get("/health/ready", responses=describe_error_responses(503))
async def check_readiness(request: Request) -> Health:
    """Return 200 if the database and the blob store are available."""
    try:
        await asyncio.wait_for(request.state.readiness.get(None), _READINESS_TIMEOUT_SECONDS)
    except TimeoutError:
        raise Unavailable(
            f"The database or the store timed out after {_READINESS_TIMEOUT_SECONDS} s."
        ) from None
    return Health()


@metrics_router.get(
    "/metrics",
    response_class=Response,
    responses={200: {"content": {"text/plain": {}}}, **describe_error_responses(401, 403, 503)},
)
async def get_metrics() -> Response:
    """Return this process's metrics in the Prometheus text format."""
    return Response(generate_latest(), media_type=CONTENT_TYPE_LATEST)
