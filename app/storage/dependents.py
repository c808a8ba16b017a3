"""Protects the datasets and models of unfinished jobs from deletion."""

import sqlalchemy as sa

from app.core.errors import Conflict
from app.storage.pagination import build_equality_filters
from app.storage.tables import jobs

UNFINISHED = jobs.c.state.in_(["queued", "running"])


def check_no_unfinished_jobs(connection: sa.Connection, subject: str, **filters: object) -> None:
    query = sa.select(jobs.c.public_id).where(UNFINISHED, *build_equality_filters(jobs, **filters))
    if job := connection.scalar(query.limit(1)):
        raise Conflict(f"The job {job} needs {subject}. Wait for it, or cancel it.", code="in_use")
