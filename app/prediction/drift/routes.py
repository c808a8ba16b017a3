"""The drift route, and the dependency that updates the drift metrics."""

import asyncio
from contextlib import suppress
from datetime import UTC, datetime
from typing import Annotated

from fastapi import APIRouter, Query

from app.api.dependencies import inject_service
from app.api.errors import describe_error_responses
from app.auth.dependencies import require_scope
from app.core.errors import Unavailable
from app.prediction.drift.monitor import DriftMonitor, DriftReport
from app.registry.routes import ReferencePath

router = APIRouter(prefix="/v1/models", tags=["models"], responses=describe_error_responses(404))

MonitorDep = Annotated[DriftMonitor, inject_service(DriftMonitor)]
_METRICS_TIMEOUT_SECONDS = 2


@router.get("/{ref}/drift", dependencies=[require_scope("predict")])
def get_drift(
    ref: ReferencePath,
    monitor: MonitorDep,
    since: Annotated[
        datetime | None,
        Query(
            description="The window's start, in UTC unless it has an offset. Default: the last 500 records."
        ),
    ] = None,
) -> DriftReport:
    """Compare the inputs that a version has received with its training data."""
    return monitor.build_report(ref, since and since.replace(tzinfo=since.tzinfo or UTC))


async def update_drift_metrics(monitor: MonitorDep) -> None:
    """Update the gauges before a scrape. Without the database, they keep their values."""
    with suppress(TimeoutError, Unavailable):
        await asyncio.wait_for(asyncio.to_thread(monitor.update_metrics), _METRICS_TIMEOUT_SECONDS)
