"""Removes the record names and targets of deleted datasets from their finished jobs."""

import sqlalchemy as sa

from app.storage.tables import jobs

_REDACTED_DETAIL = "The details were removed when the job's dataset was deleted."


def redact_jobs(connection: sa.Connection, dataset: str, version: int) -> None:
    """Keep only the error code and the overall metrics of each job on `dataset`@`version`."""
    query = sa.select(jobs.c.id, jobs.c.error, jobs.c.result)
    for job in connection.execute(query.filter_by(dataset=dataset, dataset_version=version)).all():
        if job.result and "evaluation" in job.result:
            job.result["evaluation"].update(slices={}, bands=[], points=[], roc=[], confusion=None)
        error = job.error and {**job.error, "detail": _REDACTED_DETAIL}
        connection.execute(
            jobs.update().filter_by(id=job.id).values(result=job.result, error=error, problems=None)
        )
