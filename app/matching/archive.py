"""Stores or defers a request to `/v1/match`, through an interface that `app.reviews` implements."""

from dataclasses import dataclass
from typing import Annotated, Any, Literal, Protocol

from fastapi import Depends, Header
from fastapi.concurrency import run_in_threadpool
from fastapi.responses import JSONResponse
from pydantic import BaseModel, Field

from app.api.dependencies import inject_service
from app.api.idempotency import IdempotencyKey
from app.api.preferences import build_accepted_response, prefers_async
from app.audit.repository import Caller
from app.auth.dependencies import CallerDep
from app.jobs.schemas import JobDetail
from app.matching.parameters import MatchParameters
from app.matching.service import MatchResponse, Uploads

Reference = Annotated[str, Field(pattern=r"^[^\x00-\x1f]*$", max_length=200)]
ACCEPTED_RESPONSE: dict[int | str, dict[str, Any]] = {
    202: {
        "description": "With `Prefer: respond-async`: the job whose result will be the match.",
        "content": {"application/json": {"schema": {"$ref": "#/components/schemas/Job"}}},
    }
}


class StorageOptions(BaseModel):
    keep: Literal["review", "all"] | None = Field(
        None, description="Store the files and the result: if the decision is `review`, or always."
    )
    reference: Reference | None = Field(
        None, description="Your id for this pair. Stored matches, match jobs and webhook events include it."
    )

    def should_store(self, result: MatchResponse) -> bool:
        return self.keep in ("all", result.decision)


@dataclass(frozen=True)
class MatchSubmission:
    # The model reference as requested.
    model: str
    uploads: Uploads
    options: MatchParameters
    storage: StorageOptions


class MatchArchive(Protocol):
    """The methods block."""

    def store_match(
        self, caller: Caller, submission: MatchSubmission, idempotency_key: str | None, result: MatchResponse
    ) -> str:
        """Store the files and `result` for review, and return the id."""

    def submit_match(
        self, caller: Caller, submission: MatchSubmission, idempotency_key: str | None
    ) -> JobDetail:
        """Store the files and queue a job that matches them."""


@dataclass(frozen=True)
class ArchiveSession:
    """The archive, bound to the caller and headers of one request."""

    archive: MatchArchive
    caller: Caller
    idempotency_key: str | None
    is_async: bool

    async def submit_match(self, submission: MatchSubmission) -> JSONResponse:
        job = await run_in_threadpool(
            self.archive.submit_match, self.caller, submission, self.idempotency_key
        )
        return build_accepted_response(job, f"/v1/jobs/{job.id}")

    async def store_if_requested(self, submission: MatchSubmission, result: MatchResponse) -> MatchResponse:
        if submission.storage.should_store(result):
            arguments = (self.caller, submission, self.idempotency_key, result)
            result.id = await run_in_threadpool(self.archive.store_match, *arguments)
        return result


async def _create_session(
    archive: Annotated[MatchArchive, inject_service(MatchArchive)],
    caller: CallerDep,
    idempotency_key: IdempotencyKey = None,
    prefer: Annotated[str, Header(description="`respond-async` queues the match as a job.")] = "",
) -> ArchiveSession:
    return ArchiveSession(archive, caller, idempotency_key, prefers_async(prefer))


ArchiveDep = Annotated[ArchiveSession, Depends(_create_session)]
