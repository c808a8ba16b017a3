"""The fields that all job types share. Each handler defines its own request and result."""

from datetime import datetime
from typing import Literal

from pydantic import BaseModel, Field, JsonValue

from app.storage.names import Name
from app.storage.pagination import PaginationQuery

JobState = Literal["queued", "running", "succeeded", "failed", "cancelled"]


class JobProgress(BaseModel):
    stage: str
    done: int
    total: int = Field(description="0 if the stage has no countable items.")


class JobError(BaseModel):
    code: str
    detail: str
    problems: list[str] = Field(description="One line for each invalid row. Empty in listings.")


class JobSubject(BaseModel):
    name: str
    version: int | None = Field(description="Null for the model of a training that has not succeeded.")


class JobEntry(BaseModel):
    id: str
    type: str
    state: JobState
    dataset: JobSubject | None = Field(description="Null if the job type takes no dataset.")
    model: JobSubject | None
    progress: JobProgress
    measured: int = Field(description="The number of records whose features were not cached.")
    error: JobError | None
    created_at: datetime
    started_at: datetime | None
    finished_at: datetime | None
    created_by: str | None


class JobDetail(JobEntry):
    request: dict[str, JsonValue]
    result: dict[str, JsonValue] | None


class JobQuery(PaginationQuery):
    state: JobState | None = None
    type: str | None = None
    dataset: Name | None = None
    model: Name | None = None
