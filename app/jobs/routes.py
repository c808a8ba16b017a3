"""The job routes. Their request and result schemas depend on the registered handlers."""

import asyncio
import operator
import time
from functools import reduce
from typing import Annotated, Any, Literal

from fastapi import APIRouter, Body, Depends, Query, Request, Response
from pydantic import Field, create_model
from starlette.concurrency import run_in_threadpool

from app.api.dependencies import PublicId, inject_service
from app.api.errors import describe_error_responses
from app.api.idempotency import IdempotencyKey
from app.auth.dependencies import CallerDep, ScopeFirstRoute, require_scope
from app.jobs.context import JobHandlers
from app.jobs.queue import JobQueue
from app.jobs.schemas import JobDetail, JobEntry, JobQuery
from app.storage.pagination import ResultPage

QueueDep = Annotated[JobQueue, inject_service(JobQueue)]
_MAX_WAIT_SECONDS = 60
# Half of the light requests that a process admits, so that waiting clients cannot block the others.
_MAX_WAITING_REQUESTS = 128


async def _get_permitted_job(
    request: Request, job_id: PublicId, queue: QueueDep, caller: CallerDep
) -> JobDetail:
    """Any job needs the scope train, except that a key's own job needs only its handler's scope."""
    job = await run_in_threadpool(queue.get_job, job_id)
    is_own = job.created_by == caller.key
    await require_scope(queue.handlers[job.type].scope if is_own else "train").dependency(request)
    return job


JobDep = Annotated[JobDetail, Depends(_get_permitted_job)]


def create_router(handlers: JobHandlers) -> APIRouter:
    requests = reduce(operator.or_, filter(None, (handler.request_schema for handler in handlers.values())))
    results: Any = reduce(operator.or_, (handler.result_schema for handler in handlers.values()))
    job_schema = create_model("Job", __base__=JobDetail, result=(results | None, ...))
    job_types: Any = Literal[*handlers]
    query_schema: Any = create_model("JobQuery", __base__=JobQuery, type=(job_types | None, None))
    router = APIRouter(prefix="/v1/jobs", route_class=ScopeFirstRoute, tags=["jobs"])
    waiting_slots = asyncio.Semaphore(_MAX_WAITING_REQUESTS)

    @router.post(
        "",
        status_code=202,
        dependencies=[require_scope("train")],
        response_model=job_schema,
        responses=describe_error_responses(404, 409),
    )
    def submit_job(
        request: Annotated[requests, Field(discriminator="type"), Body()],  # type: ignore[valid-type]
        response: Response,
        queue: QueueDep,
        caller: CallerDep,
        idempotency_key: IdempotencyKey = None,
    ) -> JobDetail:
        """Queue a job. Once it is acknowledged, it survives any restart."""
        job = queue.submit_job(caller, request, idempotency_key)
        response.headers["Location"] = f"{router.prefix}/{job.id}"
        return job

    @router.get("", dependencies=[require_scope("train")])
    def list_jobs(query: Annotated[query_schema, Query()], queue: QueueDep) -> ResultPage[JobEntry]:
        """List jobs, newest first, without their results."""
        return queue.list_jobs(query)

    @router.get(
        "/{job_id}",
        dependencies=[require_scope("predict")],
        response_model=job_schema,
        responses=describe_error_responses(404),
    )
    async def get_job(
        job: JobDep,
        queue: QueueDep,
        wait: Annotated[
            float,
            Query(
                ge=0, le=_MAX_WAIT_SECONDS, description="Wait up to this many seconds for the job to finish."
            ),
        ] = 0,
    ) -> JobDetail:
        """Return a job's state and progress, and its result or error once it has finished."""
        started_at = time.monotonic()
        if not waiting_slots.locked():
            async with waiting_slots:
                while not job.finished_at and (elapsed := time.monotonic() - started_at) < wait:
                    await asyncio.sleep(min(0.05 + elapsed / 20, 0.5, wait - elapsed))
                    job = await run_in_threadpool(queue.get_job, job.id)
        return job

    @router.post(
        "/{job_id}/cancel",
        dependencies=[require_scope("predict")],
        response_model=job_schema,
        responses=describe_error_responses(404, 409),
    )
    def cancel_job(job: JobDep, queue: QueueDep, caller: CallerDep) -> JobDetail:
        """Stop a queued or running job. The features that it has extracted stay cached."""
        return queue.cancel_job(caller, job.id)

    return router
