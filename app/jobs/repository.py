"""The `jobs` table, which holds what clients see of a job. DBOS holds the execution state."""

from typing import Any

import sqlalchemy as sa

from app.core.errors import NotFound, SamplewiseError
from app.jobs.schemas import JobDetail, JobEntry, JobQuery, JobState
from app.storage.blob_references import release_references
from app.storage.dependents import UNFINISHED
from app.storage.pagination import ResultPage, build_equality_filters, read_page
from app.storage.tables import get_utc_now, jobs
from app.webhooks.repository import publish_event


def format_blob_owner(job_id: str) -> str:
    """Return the owner of blobs that are kept until the job finishes."""
    return f"job-input:{job_id}"


def _nest_columns(row: sa.RowMapping) -> dict[str, Any]:
    return {
        **row,
        "id": row["public_id"],
        "dataset": row["dataset"] and {"name": row["dataset"], "version": row["dataset_version"]},
        "model": row["model"] and {"name": row["model"], "version": row["model_version"]},
        "progress": {name: row[name] for name in ("stage", "done", "total")},
        "error": row["error"] and {**row["error"], "problems": row.get("problems") or []},
    }


def find_job(connection: sa.Connection, job_id: str) -> JobDetail:
    if not (row := connection.execute(jobs.select().filter_by(public_id=job_id)).mappings().first()):
        raise NotFound(f"There is no job {job_id}. GET /v1/jobs lists them.", code="job_not_found")
    return JobDetail.model_validate(_nest_columns(row))


def list_jobs(connection: sa.Connection, query: JobQuery) -> ResultPage[JobEntry]:
    columns = [c for c in jobs.c if c.name not in ("request", "result", "measuring", "problems")]
    filters = build_equality_filters(jobs, **query.model_dump(include={"state", "type", "dataset", "model"}))
    rows, cursor = read_page(connection, sa.select(*columns).where(*filters), jobs.c.id, query)
    return ResultPage(items=[JobEntry.model_validate(_nest_columns(row)) for row in rows], next=cursor)


def update_job(connection: sa.Connection, job_id: str, /, **values: Any) -> bool:
    """Set the columns `values` and return True, unless the job has finished."""
    update = jobs.update().where(jobs.c.public_id == job_id, UNFINISHED)
    return bool(connection.execute(update.values({"stage": jobs.c.stage, **values})).rowcount)


def finish_job(connection: sa.Connection, job_id: str, state: JobState, /, **values: Any) -> bool:
    """End an unfinished job, release the blobs that it owns, and return True."""
    if not update_job(connection, job_id, state=state, finished_at=get_utc_now(), **values):
        return False
    release_references(connection, format_blob_owner(job_id))
    job_type = connection.scalar(sa.select(jobs.c.type).filter_by(public_id=job_id))
    publish_event(connection, "job.finished", {"id": job_id, "type": job_type, "state": state})
    return True


def fail_job(connection: sa.Connection, job_id: str, error: SamplewiseError) -> None:
    summary = {"code": error.code, "detail": error.detail}
    finish_job(connection, job_id, "failed", error=summary, problems=error.problems)
