"""The `predict` job. Its uploaded files are kept until it finishes, and its CSV until it expires."""

import uuid
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any, Literal

import sqlalchemy as sa
from pydantic import BaseModel

from app.api.multipart import Upload
from app.audit.repository import Caller, name_file_hashes, record_change
from app.core.errors import Conflict, NotFound
from app.core.process_pool import ProgressCallback
from app.jobs.context import JobContext, JobHandler, resolve_model_input
from app.jobs.queue import JobQueue
from app.jobs.repository import find_job
from app.jobs.schemas import JobDetail
from app.ml.features.input_summary import InputSummary, collect_input_summary
from app.prediction.drift.buckets import Bucket, append_bucket
from app.prediction.files import CsvSummary, write_csv
from app.registry.model_cache import ModelReference
from app.registry.versions import find_version
from app.storage.blob_references import Lease, release_references
from app.storage.store import Store
from app.storage.tables import get_utc_now, holds, jobs

RETENTION_DAYS = 7


class PredictJobRequest(BaseModel):
    type: Literal["predict"]
    # `name@3`, so that a promotion while the job is queued cannot change the model.
    model: str
    level: float | None
    # The name and SHA-256 of each file.
    files: list[tuple[str, str]]


class PredictResult(CsvSummary):
    model: ModelReference


class PredictionJob(JobDetail):
    result: PredictResult | None  # type: ignore[assignment]


def _retain_blobs(store: Store, connection: sa.Connection, lease: Lease, job_id: str) -> None:
    """Keep the blobs of `lease` for `RETENTION_DAYS`."""
    lease.transfer_to(connection, owner := f"job:{job_id}")
    expiry = store.database.clock + RETENTION_DAYS * 86_400
    connection.execute(holds.update().filter_by(owner=owner).values(expires_at=expiry))


@contextmanager
def _fetch_retained_blob(store: Store, sha256: str, **filters: str) -> Iterator[Path]:
    query = (
        sa.select(holds).filter_by(sha256=sha256, **filters).where(holds.c.expires_at > store.database.clock)
    )
    with store.database.begin_snapshot() as connection:
        if not connection.execute(query.limit(1)).first():
            detail = f"The job's files were deleted, or expired after {RETENTION_DAYS} days. Submit it again."
            raise NotFound(detail, code="prediction_expired")
    with store.blobs.fetch_blob(sha256) as path:
        yield path


def _predict_files(report: ProgressCallback, *arguments: Any) -> tuple[CsvSummary, InputSummary | None]:
    return collect_input_summary(partial(write_csv, report, *arguments))


def run_prediction(context: JobContext) -> None:
    store, job, request = context.store, context.job, PredictJobRequest.model_validate(context.job.request)
    with store.database.begin_snapshot() as connection:
        version = find_version(connection, request.model)
    model = ModelReference(name=version.name, version=version.version)
    with ExitStack() as stack:
        output_path = store.blobs.temp_directory / uuid.uuid4().hex
        stack.callback(output_path.unlink, missing_ok=True)
        files = [
            (name, stack.enter_context(store.blobs.fetch_blob(sha256))) for name, sha256 in request.files
        ]
        model_path = store.blobs.get_local_path(version.sha256)
        summary, input_summary = context.run_in_process(
            _predict_files, model_path, files, request.level, output_path
        )
        lease = stack.enter_context(store.references.store_blobs({summary.sha256: output_path}))

        def write_result(connection: sa.Connection) -> PredictResult:
            _retain_blobs(store, connection, lease, job.public_id)
            if input_summary:
                append_bucket(connection, model, Bucket(get_utc_now(), get_utc_now(), input_summary))
            record_change(
                connection,
                Caller(job.created_by, job.request_id),
                "predict",
                {"job": job.public_id, **summary.model_dump()},
                model=job.model,
                version=job.model_version,
                inputs=name_file_hashes({"file": [sha256 for _, sha256 in request.files]}),
            )
            return PredictResult(model=model, **dict(summary))

        context.complete_job(write_result)


HANDLER = JobHandler(
    "predict", PredictResult, run_prediction, resolve_inputs=resolve_model_input, queue="predicting"
)


@dataclass(frozen=True)
class PredictionJobService:
    """A prediction job is visible only to the API key that submitted it."""

    store: Store
    queue: JobQueue

    def submit_job(
        self,
        caller: Caller,
        model: str,
        level: float | None,
        uploads: Sequence[Upload],
        idempotency_key: str | None,
    ) -> JobDetail:
        files = [(upload.filename, upload.sha256) for upload in uploads]
        request = PredictJobRequest(type="predict", model=model, level=level, files=files)
        with self.store.references.store_blobs({upload.sha256: upload.path for upload in uploads}) as lease:
            return self.queue.submit_job(caller, request, idempotency_key, lease)

    def get_job(self, caller: Caller, job_id: str) -> PredictionJob:
        job = self.queue.get_job(job_id)
        if (job.type, job.created_by) != (HANDLER.type, caller.key):
            raise NotFound(f"There is no prediction job {job_id} of this API key.", code="job_not_found")
        return PredictionJob.model_validate(dict(job))

    @contextmanager
    def fetch_csv(self, caller: Caller, job_id: str) -> Iterator[tuple[Path, PredictResult]]:
        if not (result := (job := self.get_job(caller, job_id)).result):
            raise Conflict(f"The job {job_id} has no CSV: its state is {job.state}.", code="no_result")
        with _fetch_retained_blob(self.store, result.sha256, owner=f"job:{job_id}") as path:
            yield path, result

    def delete_files(self, caller: Caller, job_id: str) -> None:
        """Cancel the job if it is unfinished, and delete its blobs and any error text that quotes them."""
        self.get_job(caller, job_id)
        with suppress(Conflict):
            self.queue.cancel_job(caller, job_id)
        with self.store.database.begin_serialized_transaction() as connection:
            release_references(connection, f"job:{job_id}")
            if error := find_job(connection, job_id).error:
                redacted = {"code": error.code, "detail": "The details were removed with the job's files."}
                connection.execute(
                    jobs.update().filter_by(public_id=job_id).values(error=redacted, problems=None)
                )
        self.store.references.collect_garbage()
