"""The `refit` job, which retrains a stored scan-pair model after an upgrade of the feature extraction."""

from contextlib import closing
from typing import Any

import sqlalchemy as sa
from fastapi.concurrency import run_in_threadpool

from app.audit.repository import Caller
from app.core.errors import Conflict, Unavailable
from app.core.extractor import Extractors
from app.core.settings import Settings
from app.jobs.context import JobContext, JobHandler
from app.jobs.handlers.train import TrainResult, train_and_register
from app.jobs.queue import JobQueue
from app.jobs.repository import update_job
from app.matching.vision import EXTRACTOR
from app.ml.model.options import TrainOptions
from app.prediction.service import PredictionService
from app.registry.model_cache import ServedModel
from app.registry.versions import ModelFile, replace_version_file
from app.storage.blob_references import Lease
from app.storage.dependents import UNFINISHED
from app.storage.store import Store
from app.storage.tables import datasets, jobs, model_versions

REFIT = "refit"
_IS_SCAN_PAIR = datasets.c.kind == "scan_pair"


def _run_refit(context: JobContext) -> None:
    job = context.job

    def replace_file(connection: sa.Connection, file: ModelFile, _lease: Lease, _dataset_id: int) -> int:
        replace_version_file(connection, job.model, job.model_version, file, job=job.public_id)
        return int(job.model_version)

    train_and_register(context, replace_file)


HANDLER = JobHandler(REFIT, TrainResult, _run_refit, options_schema=TrainOptions)


def _upgrade_unfinished_jobs(connection: sa.Connection) -> None:
    """Make the unfinished scan-pair jobs of an older release use the current extraction version."""
    is_job_dataset = (datasets.c.name == jobs.c.dataset) & (datasets.c.version == jobs.c.dataset_version)
    query = sa.select(jobs.c.public_id, jobs.c.measuring).join(datasets, is_job_dataset)
    for job_id, measuring in connection.execute(query.where(UNFINISHED, _IS_SCAN_PAIR)).all():
        if measuring["version"] < EXTRACTOR.version:
            update_job(connection, job_id, measuring=measuring | {"version": EXTRACTOR.version})


def _list_pending_refits(connection: sa.Connection) -> list[dict[str, Any]]:
    """Return the `jobs` columns for each outdated version that has no unfinished refit, newest first."""
    has_job = sa.exists().where(
        UNFINISHED,
        jobs.c.type == REFIT,
        jobs.c.model == model_versions.c.name,
        jobs.c.model_version == model_versions.c.version,
    )
    query = (
        sa.select(*model_versions.c["name", "version", "card"], *datasets.c["name", "version"])
        .join(datasets)
        .where(_IS_SCAN_PAIR, ~has_job)
        .order_by(model_versions.c.id.desc())
    )
    return [
        {
            "type": REFIT,
            "request": {"type": REFIT, **card["options"]},
            "model": name,
            "model_version": version,
            "dataset": dataset,
            "dataset_version": dataset_version,
            "measuring": card["measuring"] | {"version": EXTRACTOR.version},
        }
        for name, version, card, dataset, dataset_version in connection.execute(query)
        if card["measuring"]["version"] < EXTRACTOR.version
    ]


def schedule_refits(settings: Settings, extractors: Extractors) -> None:
    """Queue a job for each outdated version. Every worker calls it at start, which retries failed refits."""
    with closing(Store(settings)) as store:
        with store.database.begin_serialized_transaction() as connection:
            _upgrade_unfinished_jobs(connection)
            if not _list_pending_refits(connection):
                return
        with closing(JobQueue(store.database, {REFIT: HANDLER}, extractors)) as queue:
            queue.connect()
            with store.database.begin_serialized_transaction() as connection:
                for columns in _list_pending_refits(connection):
                    queue.create_job(connection, Caller(), **columns)


async def resolve_matcher(service: PredictionService, reference: str) -> ServedModel:
    """Return the scan-pair model `reference`, or raise `Unavailable` while it awaits its refit."""
    served = await service.resolve_model(reference, kind="scan_pair")
    measuring = served.model.card.measuring
    if measuring is None or measuring.version >= EXTRACTOR.version:
        return served
    subject = f"model: {served.name}@{served.version} was trained with an older feature extraction"
    if obstacle := await run_in_threadpool(service.models.explain_missing_refit, served.name, served.version):
        raise Conflict(f"{subject}, and {obstacle}", code="outdated_model")
    raise Unavailable(
        f"{subject}, and serves again once a worker has refitted it. See GET /v1/jobs?type=refit.",
        code="model_refitting",
    )
