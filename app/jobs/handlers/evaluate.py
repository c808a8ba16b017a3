"""The `evaluate` job."""

from contextlib import ExitStack
from pathlib import Path
from typing import Any, Literal

import sqlalchemy as sa
from pydantic import BaseModel, ConfigDict, Field

from app.core.errors import Conflict
from app.core.extractor import Extractors
from app.core.process_pool import ProgressCallback
from app.datasets.contents import read_contents
from app.datasets.repository import find_dataset
from app.jobs.context import JobContext, JobHandler
from app.jobs.handlers.dataset import DatasetName, DatasetSource, fetch_dataset
from app.jobs.schemas import JobSubject
from app.ml.model.results import EvaluationReport
from app.registry.versions import check_kind, find_version
from app.storage.names import REFERENCE_PATTERN
from app.storage.pagination import build_equality_filters
from app.storage.tables import datasets, model_versions


class EvaluateRequest(BaseModel):
    model_config = ConfigDict(extra="forbid")

    type: Literal["evaluate"]
    dataset: DatasetName
    model: str = Field(pattern=REFERENCE_PATTERN, description="`name`, `name@3` or `name@alias`.")


class EvaluateResult(EvaluationReport):
    model: JobSubject


def _resolve_inputs(connection: sa.Connection, request: EvaluateRequest, _: Extractors) -> dict[str, Any]:
    """Pin the version, so that a promotion while the job is queued cannot change what is scored."""
    dataset, model = find_dataset(connection, request.dataset), find_version(connection, request.model)
    check_kind(connection, model.name, dataset["kind"])
    query = sa.select(model_versions.c.card).filter_by(name=model.name, version=model.version)
    return {
        "dataset": dataset["name"],
        "dataset_version": dataset["version"],
        "model": model.name,
        "model_version": model.version,
        "measuring": connection.execute(query).scalar_one()["measuring"],
    }


def _evaluate_model(
    report: ProgressCallback, source: DatasetSource, model_path: Path, training_path: Path | None = None
) -> EvaluationReport:
    from app.datasets.overlap import exclude_training_records
    from app.ml.model.file import load_model
    from app.ml.model.validation import evaluate_model

    data, contents, _ = source.load_records()
    overlap_warnings: list[str] = []
    if training_path:
        training = contents if training_path == source.path else read_contents(training_path)
        data, overlap_warnings = exclude_training_records(data, contents, training)
    model = load_model(model_path.read_bytes())
    if (
        source.measuring
        and model.card.measuring
        and model.card.measuring.version != source.measuring["version"]
    ):
        raise Conflict(
            "model: an upgrade changed its feature extraction. Submit the job again after the model's refit.",
            code="outdated_model",
        )
    result = evaluate_model(model, data, progress=report)
    result.warnings[:0] = overlap_warnings
    return result


def run_evaluation(context: JobContext) -> None:
    model = JobSubject(name=context.job.model, version=context.job.model_version)
    columns = model_versions.c.sha256, datasets.c.sha256, model_versions.c.imported_from
    query = sa.select(*columns).outerjoin_from(model_versions, datasets)
    filters = build_equality_filters(model_versions, **model.model_dump())
    with context.store.database.begin_snapshot() as connection:
        model_hash, training_hash, lineage = connection.execute(query.where(*filters)).one()
        if lineage and lineage["dataset"]:
            same_content = sa.select(datasets.c.sha256).filter_by(sha256=lineage["dataset"]["sha256"])
            training_hash = connection.scalar(same_content.limit(1))
    # A built-in model has no training dataset, and that of an imported one may be in another store.
    hashes = filter(None, (model_hash, training_hash))
    with fetch_dataset(context) as source, ExitStack() as stack:
        paths = [stack.enter_context(context.store.blobs.fetch_blob(sha256)) for sha256 in hashes]
        report = context.run_in_process(_evaluate_model, source, *paths)
    if lineage and not training_hash:
        report.warnings.append(
            "The training data of this imported model is not in this store, so records that it learned from "
            "could not be excluded. If this dataset has any, the scores are optimistic."
        )
    context.complete_job(lambda _: EvaluateResult(model=model, **dict(report)))


HANDLER = JobHandler("evaluate", EvaluateResult, run_evaluation, EvaluateRequest, _resolve_inputs)
