"""The `match` job, which `Prefer: respond-async` creates."""

from collections.abc import Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager
from functools import partial
from pathlib import Path
from typing import Any, Literal

import sqlalchemy as sa

from app.audit.repository import Caller, record_change
from app.core.errors import InvalidInput
from app.core.process_pool import ProgressCallback
from app.jobs import repository as job_repository
from app.jobs.context import JobContext, JobHandler, resolve_model_input
from app.matching.parameters import MatchParameters
from app.matching.service import MatchResponse, count_decision, match_files, summarize_for_audit
from app.ml.features.input_summary import InputSummary, collect_input_summary
from app.prediction.drift.buckets import Bucket, append_bucket
from app.registry.model_cache import ModelReference
from app.registry.versions import find_version
from app.reviews.repository import (
    delete_expired_matches,
    format_audit_inputs,
    format_blob_owner,
    insert_match,
    publish_finished_match,
)
from app.reviews.schemas import MatchInputs, StoredFile
from app.storage.blob_store import BlobStore
from app.storage.tables import get_utc_now, holds


class MatchJobRequest(MatchInputs):
    type: Literal["match"]


@contextmanager
def fetch_files(
    blobs: BlobStore, files: Mapping[str, Sequence[StoredFile]]
) -> Iterator[dict[str, list[Path]]]:
    with ExitStack() as stack:
        yield {
            field: [stack.enter_context(blobs.fetch_blob(file.sha256)) for file in stored]
            for field, stored in files.items()
        }


def _match_in_process(_: ProgressCallback, *arguments: Any) -> tuple[MatchResponse, InputSummary | None]:
    return collect_input_summary(partial(match_files, *arguments))


def run_match(context: JobContext) -> None:
    job, store = context.job, context.store
    inputs = MatchInputs.model_validate(job.request)
    parameters = MatchParameters.model_validate(inputs.options)
    model = ModelReference(name=job.model, version=job.model_version)
    with store.database.begin_snapshot() as connection:
        model_sha256 = find_version(connection, f"{model.name}@{model.version}").sha256
    timeout = context.file_timeout_seconds
    context.report_progress("matching", 0, 0)
    with fetch_files(store.blobs, inputs.files) as paths:
        arguments = (store.blobs.get_local_path(model_sha256), model, paths, parameters)
        try:
            result, input_summary = context.run_in_process(
                _match_in_process, *arguments, timeout_seconds=timeout
            )
        except TimeoutError:
            raise InvalidInput(
                f"Matching exceeded the timeout of {timeout:g} s.", code="time_limit"
            ) from None

    def record_result(connection: sa.Connection) -> MatchResponse:
        caller = Caller(job.created_by, job.request_id)
        summary, hashes = summarize_for_audit(result, parameters), format_audit_inputs(inputs.files)
        record_change(
            connection, caller, "match", summary, model=model.name, version=model.version, inputs=hashes
        )
        if input_summary:
            append_bucket(connection, model, Bucket(get_utc_now(), get_utc_now(), input_summary))
        if inputs.should_store(result):
            result.id = job.public_id
            job_files = holds.update().filter_by(owner=job_repository.format_blob_owner(job.public_id))
            connection.execute(job_files.values(owner=format_blob_owner(result.id)))
            insert_match(connection, caller, inputs, result, context.settings.match_retention_days)
        publish_finished_match(connection, inputs, result, job.public_id)
        return result

    context.complete_job(record_result)
    count_decision(result)


HANDLER = JobHandler(
    "match",
    MatchResponse,
    run_match,
    resolve_inputs=resolve_model_input,
    queue="matching",
    scope="predict",
    run_maintenance=delete_expired_matches,
)
