"""The steps that extract and cache the features of a dataset's files, in chunks that any worker takes."""

import math
from collections.abc import Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, suppress
from pathlib import Path
from typing import Any, TypedDict

import sqlalchemy as sa

from app.core.errors import Conflict, InvalidInput, LimitExceeded, UnsupportedFormat
from app.core.extractor import DatasetRules, FeatureExtractor
from app.core.process_pool import ProcessCrashed, ProgressCallback
from app.core.records import Kind
from app.datasets.contents import check_stored_labels, read_contents
from app.jobs.context import MAX_CRASH_ATTEMPTS, JobContext
from app.jobs.handlers.dataset import DatasetSource, fetch_dataset, parse_options
from app.ml.model.options import LearningOptions
from app.storage.database import split_batches
from app.storage.serialization import serialize_measurement
from app.storage.tables import jobs, measurement_inputs, measurements

_MAX_CHUNKS = 200

# "record id: cause"
type RowError = str


class FileRow(TypedDict):
    id: str
    kind: Kind
    cache_key: str
    # SHA-256 by column.
    files: Mapping[str, str]
    options: Mapping[str, str]


def _find_cached_keys(connection: sa.Connection, rows: Sequence[FileRow]) -> set[str]:
    batches = split_batches([row["cache_key"] for row in rows])
    query = sa.select(measurements.c.key)
    return {
        key for batch in batches for key in connection.scalars(query.where(measurements.c.key.in_(batch)))
    }


def _select_uncached_rows(context: JobContext, rows: Sequence[FileRow]) -> list[FileRow]:
    with context.store.database.begin_snapshot() as connection:
        cached = _find_cached_keys(connection, rows)
    return [row for row in rows if row["cache_key"] not in cached]


def _read_rows(
    _: ProgressCallback, source: DatasetSource, rules: DatasetRules, options: LearningOptions | None
) -> list[FileRow]:
    from app.ml.model.training import check_trainable

    contents = read_contents(source.path)
    check_stored_labels(contents.labels, rules)
    if options:
        check_trainable(contents.labels, options, source.rules, contents.feature_names)
    columns = (contents.labels.ids, source.compute_cache_keys(contents), contents.files, contents.options)
    return [
        FileRow(id=record_id, kind=source.kind, cache_key=key, files=files, options=row_options)
        for record_id, key, files, row_options in zip(*columns, strict=True)
    ]


def plan_extraction(context: JobContext, schema: type[LearningOptions] | None) -> list[Sequence[FileRow]]:
    """Check the labels against the job's options of type `schema`, and return the uncached rows in chunks."""
    context.report_progress("checking", 0, 0)
    with fetch_dataset(context) as source:
        rules = context.extractors[source.kind].dataset_rules
        rows = context.run_in_process(
            _read_rows, source, rules, schema and parse_options(schema, context.job.request)
        )
    uncached = _select_uncached_rows(context, rows)
    context.progress = {}
    count = len(uncached)
    with context.begin_fenced_transaction(
        stage="measuring", done=len(rows) - count, total=len(rows), measured=count
    ):
        # Chunks are small enough that workers finish together, and large enough to amortize a workflow.
        size = max(min(max(math.ceil(count / 40), 4), 64), math.ceil(count / _MAX_CHUNKS))
        return list(split_batches(uncached, size))


def _extract_features(
    _: ProgressCallback, extractor: FeatureExtractor, files: Mapping[str, Path], *arguments: Any
) -> bytes:
    return serialize_measurement(extractor.measure(files, *arguments))


def _extract_row(context: JobContext, row: FileRow) -> bytes:
    extractor, measuring = context.extractors[row["kind"]], context.job.measuring
    if extractor.version != measuring["version"]:
        raise Conflict(
            f"The job needs measuring version {measuring['version']}, but the worker has version "
            f"{extractor.version}. Run the same release everywhere, and retrain the models of an older one.",
            code="measuring_changed",
        )
    timeout = context.file_timeout_seconds
    with ExitStack() as stack:
        fetch_blob = context.store.blobs.fetch_blob
        files = {column: stack.enter_context(fetch_blob(sha256)) for column, sha256 in row["files"].items()}
        arguments = (extractor, files, row["options"], measuring["settings"])
        try:
            for _ in range(MAX_CRASH_ATTEMPTS):
                with suppress(ProcessCrashed):
                    return context.run_in_process(_extract_features, *arguments, timeout_seconds=timeout)
        except TimeoutError:
            raise InvalidInput(f"feature extraction exceeded the timeout of {timeout:g} s.") from None
    raise InvalidInput("the process reading it crashed or ran out of memory.")


def extract_chunk(context: JobContext, rows: Sequence[FileRow]) -> list[RowError]:
    """Cache the features of `rows`, and return the errors of the unreadable ones in order."""

    def cache_row(row: FileRow) -> RowError | None:
        try:
            content = _extract_row(context, row)
        except (InvalidInput, UnsupportedFormat, LimitExceeded) as error:
            return f"{row['id']}: {error.detail}"
        with context.begin_fenced_transaction(stage="measuring", done=jobs.c.done + 1) as connection:
            if not _find_cached_keys(connection, [row]):
                key = row["cache_key"]
                connection.execute(measurements.insert(), {"key": key, "content": content})
                inputs = [{"key": key, "sha256": sha256} for sha256 in set(row["files"].values())]
                connection.execute(measurement_inputs.insert(), inputs)
        return None

    with ThreadPoolExecutor(context.pool.size) as threads:
        uncached = _select_uncached_rows(context, rows)
        return list(
            filter(
                None,
                threads.map(lambda row: context.retry_while_unavailable(lambda: cache_row(row)), uncached),
            )
        )


def finish_extraction(context: JobContext, errors: Sequence[RowError]) -> None:
    if errors:
        raise InvalidInput(
            f"{len(errors)} of the records cannot be measured; the first is {errors[0].rstrip('.')}. "
            "Replace or remove them, and upload the dataset again.",
            code="unreadable_records",
            problems=errors,
        )
    with context.begin_fenced_transaction(stage="queued", done=0, total=0):
        pass
