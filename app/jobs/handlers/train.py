"""The `train` job. The learners are imported only in the child process."""

import hashlib
import tempfile
from collections.abc import Callable
from pathlib import Path
from typing import Any, Literal

import sqlalchemy as sa
from pydantic import BaseModel, Field

from app.audit.repository import Caller
from app.core.extractor import Extractors
from app.core.process_pool import ProgressCallback
from app.datasets.repository import find_dataset
from app.jobs.context import JobContext, JobHandler
from app.jobs.handlers.dataset import (
    DatasetName,
    DatasetSource,
    MeasuringSettings,
    fetch_dataset,
    parse_options,
    resolve_dataset,
)
from app.jobs.repository import update_job
from app.jobs.schemas import JobSubject
from app.ml.evaluation.reports import Scores, Skill
from app.ml.model.card import Measuring
from app.ml.model.options import TrainOptions
from app.registry.versions import ModelFile, check_kind, is_champion, register_version, summarize_card
from app.storage.blob_references import Lease
from app.storage.blob_store import translate_storage_errors
from app.storage.names import Name


class TrainRequest(TrainOptions):
    type: Literal["train"]
    dataset: DatasetName
    model: Name = Field(description="The model that gets a new version. It is created if it does not exist.")
    measuring: MeasuringSettings = Field(default={})


class TrainResult(BaseModel):
    model: JobSubject
    champion: bool = Field(description="Whether the model's bare name serves this version.")
    task: str
    learner: str
    vectorizer: str | None
    metric: str
    generated: bool
    warnings: list[str]
    scores: Scores
    trivial: Scores = Field(description="The scores of the baseline.")
    skill: Skill


def _resolve_inputs(
    connection: sa.Connection, request: TrainRequest, extractors: Extractors
) -> dict[str, Any]:
    columns = resolve_dataset(connection, request, extractors)
    check_kind(connection, request.model, find_dataset(connection, request.dataset)["kind"])
    return columns | {"model": request.model}


def fit_model(
    report: ProgressCallback, source: DatasetSource, options: TrainOptions
) -> tuple[ModelFile, bytes]:
    from app.ml.model.file import dump_model, load_model
    from app.ml.model.training import train_model

    data, _, measured = source.load_records()
    measuring = Measuring(**source.measuring) if source.measuring else None
    facts = [measurement.facts for measurement in measured]
    content = dump_model(train_model(data, options, measuring=measuring, facts=facts, progress=report))
    # A file that does not load must fail the job, not the first prediction.
    card = load_model(content).card.model_dump(mode="json")
    return ModelFile(hashlib.sha256(content).hexdigest(), card), content


def train_and_register(
    context: JobContext, register: Callable[[sa.Connection, ModelFile, Lease, int], int]
) -> None:
    """Train, and complete the job. `register(connection, file, lease, dataset_id)` returns the version."""
    job, store = context.job, context.store
    with fetch_dataset(context) as source:
        file, content = context.run_in_process(fit_model, source, parse_options(TrainOptions, job.request))

    def register_model(connection: sa.Connection, lease: Lease) -> TrainResult:
        version = register(connection, file, lease, source.id)
        update_job(connection, job.public_id, model_version=version)
        return TrainResult(
            model=JobSubject(name=job.model, version=version),
            champion=is_champion(connection, job.model, version),
            **summarize_card(file.card),
        )

    def store_model() -> None:
        with translate_storage_errors(), tempfile.NamedTemporaryFile(dir=store.blobs.temp_directory) as copy:
            Path(copy.name).write_bytes(content)
            with store.references.store_blobs({file.sha256: Path(copy.name)}) as lease:
                context.complete_job(lambda connection: register_model(connection, lease))

    context.retry_while_unavailable(store_model)


def run_training(context: JobContext) -> None:
    job = context.job

    def add_version(connection: sa.Connection, file: ModelFile, lease: Lease, dataset_id: int) -> int:
        caller = Caller(job.created_by, job.request_id)
        return register_version(
            connection, caller, job.model, file, lease, dataset_id=dataset_id, job=job.public_id
        )

    train_and_register(context, add_version)


HANDLER = JobHandler("train", TrainResult, run_training, TrainRequest, _resolve_inputs, TrainOptions)
