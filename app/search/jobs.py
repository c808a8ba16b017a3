"""The jobs `import`, `duplicates` and `reindex`."""

from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from contextlib import closing, suppress
from pathlib import Path
from typing import Any

import sqlalchemy as sa

from app.audit.repository import Caller, record_change
from app.core.errors import (
    Conflict,
    InvalidInput,
    LimitExceeded,
    SamplewiseError,
    Unavailable,
    UnsupportedFormat,
)
from app.core.extractor import Extractors
from app.core.process_pool import ProcessCrashed, ProgressCallback
from app.core.settings import Settings
from app.formats.images.pages import open_document
from app.jobs.context import MAX_CRASH_ATTEMPTS, JobContext, JobHandler
from app.jobs.queue import JobQueue
from app.jobs.repository import format_blob_owner
from app.registry.versions import find_version
from app.search.catalog import Catalog, CatalogCache
from app.search.confirmation import Search, build_result
from app.search.descriptors import DESCRIPTOR_VERSION, describe_file
from app.search.repository import (
    Row,
    ensure_collection,
    find_collection,
    insert_document,
    replace_descriptions,
)
from app.search.schemas import (
    DocumentFile,
    DuplicatePair,
    DuplicatesRequest,
    DuplicatesResult,
    ImportFailure,
    ImportRequest,
    ImportResult,
    ReindexResult,
    SearchQuery,
    SearchResult,
)
from app.storage.dependents import UNFINISHED
from app.storage.store import Store
from app.storage.tables import document_pages, documents, holds, jobs

_QUEUE = "indexing"
_FILE_ERRORS = (InvalidInput, UnsupportedFormat, LimitExceeded, Conflict)
_IS_OUTDATED = documents.c.descriptor_version < DESCRIPTOR_VERSION


def _call_function[Result](_: ProgressCallback, function: Callable[..., Result], *arguments: Any) -> Result:
    return function(*arguments)


def _process_file[Result](
    context: JobContext, function: Callable[..., Result], sha256: str, *arguments: Any
) -> Result:
    """Return `function(path, *arguments)` from a worker process. A crash or timeout is blamed on the file."""
    timeout = context.file_timeout_seconds
    with context.store.blobs.fetch_blob(sha256) as path:
        for _ in range(MAX_CRASH_ATTEMPTS):
            try:
                with suppress(ProcessCrashed):
                    result: Result = context.run_in_process(
                        _call_function, function, path, *arguments, timeout_seconds=timeout
                    )
                    return result
            except TimeoutError:
                raise InvalidInput(
                    f"Reading it exceeded the timeout of {timeout:g} s.", code="time_limit"
                ) from None
    raise InvalidInput(
        "Reading it crashed or ran out of memory. Save the file again.", code="processing_crashed"
    )


def _iterate_documents(context: JobContext, stage: str, condition: sa.ColumnElement[bool]) -> Iterator[Row]:
    """Yield the documents that satisfy `condition` at the start and still exist, and report the progress."""
    with context.store.database.begin_snapshot() as connection:
        row_ids = connection.scalars(
            sa.select(documents.c.id).where(condition).order_by(documents.c.id)
        ).all()
    for done, row_id in enumerate(row_ids):
        context.report_progress(stage, done, len(row_ids))
        with context.store.database.begin_snapshot() as connection:
            document = connection.execute(documents.select().filter_by(id=row_id).where(condition)).first()
        if document:
            yield document


def _process_document[Result](
    context: JobContext, function: Callable[..., Result], document: Row, *arguments: Any
) -> Result | None:
    """Like `_process_file`, but return None if `document` is deleted meanwhile."""
    try:
        return _process_file(context, function, document.sha256, *arguments)
    except (SamplewiseError, RuntimeError) as error:
        with context.store.database.begin_snapshot() as connection:
            if not connection.scalar(
                sa.select(documents.c.id).filter_by(id=document.id, sha256=document.sha256)
            ):
                return None
        if isinstance(error, SamplewiseError):
            error.detail = f"The document {document.public_id!r}: {error.detail}"
        raise


def _import_file(
    context: JobContext, request: ImportRequest, files: Sequence[DocumentFile]
) -> list[ImportFailure]:
    """Add `files`, which have the same content, and release the job's reference to that content."""
    caller, sha256 = Caller(context.job.created_by, context.job.request_id), files[0].sha256
    try:
        pages = _process_file(context, describe_file, sha256)
    except _FILE_ERRORS as error:
        return [ImportFailure(id=file.id, code=error.code, detail=error.detail) for file in files]
    failures = []
    with context.begin_fenced_transaction() as connection:
        for file in files:
            try:
                insert_document(connection, caller, request.collection, file, pages, replace=request.replace)
            except Conflict as error:
                failures.append(ImportFailure(id=file.id, code=error.code, detail=error.detail))
        if not failures:
            connection.execute(
                holds.delete().filter_by(owner=format_blob_owner(context.job.public_id), sha256=sha256)
            )
    return failures


def _run_import(context: JobContext) -> None:
    """The job's remaining references are its checkpoint, so a restart cannot restore a deleted document."""
    request = ImportRequest.model_validate(context.job.request)
    with context.store.database.begin_snapshot() as connection:
        pending = set(
            connection.scalars(
                sa.select(holds.c.sha256).filter_by(owner=format_blob_owner(context.job.public_id))
            )
        )
    groups: dict[str, list[DocumentFile]] = defaultdict(list)
    for file in request.files:
        groups[file.sha256].append(file)
    failures: list[ImportFailure] = []
    done = 0
    for sha256, files in groups.items():
        if sha256 in pending:
            context.report_progress("adding", done, len(request.files))
            failures += _import_file(context, request, files)
        done += len(files)
    context.complete_job(
        lambda _: ImportResult(collection=request.collection, added=done - len(failures), failed=failures)
    )


def _resolve_import(connection: sa.Connection, request: ImportRequest, _: Extractors) -> dict[str, Any]:
    ensure_collection(connection, request.collection)
    return {}


def _find_duplicates(
    path: Path, catalog: Catalog, model_path: Path, query: SearchQuery, own_pages: Sequence[int]
) -> list[SearchResult]:
    with open_document(path) as sources:
        search = Search(catalog, model_path, path, sources, query, own_pages)
        if len(sources) == 1 and not search.first_page.is_reliable:
            return []
        return [build_result(item.page, result) for item, result in search.find_results()]


def _run_duplicates(context: JobContext) -> None:
    """Search for each document among the others."""
    store, job = context.store, context.job
    request, catalogs = DuplicatesRequest.model_validate(job.request), CatalogCache(store)
    with store.database.begin_snapshot() as connection:
        collection_id = find_collection(connection, request.collection).id
        model_sha256 = find_version(connection, f"{job.model}@{job.model_version}").sha256
    query, searched_count = SearchQuery(allow=request.allow), 0
    pairs: dict[frozenset[str], DuplicatePair] = {}
    for document in _iterate_documents(context, "searching", documents.c.collection_id == collection_id):
        with store.database.begin_snapshot() as connection:
            own_pages = connection.scalars(
                sa.select(document_pages.c.id).filter_by(document_id=document.id)
            ).all()
        with catalogs.open_catalog(request.collection) as catalog:
            arguments = catalog, store.blobs.get_local_path(model_sha256), query, own_pages
            results = _process_document(context, _find_duplicates, document, *arguments)
        searched_count += 1
        for result in results or ():
            key = frozenset((document.public_id, result.document))
            is_new = key not in pairs or (pairs[key].decision, result.decision) == ("review", "match")
            # Near-identical pages that the matcher sees to differ are not worth a review.
            if is_new and result.decision in ("match", "review") and "differs" not in result.reason_codes:
                fields = result.model_dump(include={"page", "decision", "probability", "reason_codes"})
                pairs[key] = DuplicatePair(document=document.public_id, duplicate=result.document, **fields)

    def record_result(connection: sa.Connection) -> DuplicatesResult:
        caller, answer = (
            Caller(job.created_by, job.request_id),
            {"collection": request.collection, "job": job.public_id, "pairs": len(pairs)},
        )
        record_change(
            connection, caller, "collection.duplicates", answer, model=job.model, version=job.model_version
        )
        ordered = sorted(pairs.values(), key=lambda pair: pair.decision)
        return DuplicatesResult(collection=request.collection, searched=searched_count, pairs=ordered)

    context.complete_job(record_result)


def _resolve_duplicates(
    connection: sa.Connection, request: DuplicatesRequest, _: Extractors
) -> dict[str, Any]:
    find_collection(connection, request.collection)
    model = find_version(connection, request.model)
    if model.kind != "scan_pair":
        raise InvalidInput(
            f"model: '{model.name}' does not match pages. Use a scan_pair model.", code="wrong_model_kind"
        )
    return {"model": model.name, "model_version": model.version}


def _run_reindex(context: JobContext) -> None:
    """An unreadable document fails the job only at its end, so that it blocks no other collection."""
    problems = []
    for document in _iterate_documents(context, "re-indexing", _IS_OUTDATED):
        try:
            pages = _process_document(context, describe_file, document)
        except SamplewiseError as error:
            if isinstance(error, Unavailable) and error.code != "damaged_store":
                raise
            problems.append(error.detail)
            continue
        if pages:
            with context.begin_fenced_transaction() as connection:
                replace_descriptions(connection, document, pages)
    if problems:
        detail = f"{len(problems)} stored documents cannot be read. Delete or replace them."
        raise InvalidInput(detail, code="unreadable_file", problems=problems[:100])
    context.complete_job(lambda _: ReindexResult(descriptor_version=DESCRIPTOR_VERSION))


HANDLERS = (
    JobHandler("import", ImportResult, _run_import, resolve_inputs=_resolve_import, queue=_QUEUE),
    JobHandler(
        "duplicates",
        DuplicatesResult,
        _run_duplicates,
        DuplicatesRequest,
        _resolve_duplicates,
        queue="duplicates",
    ),
    JobHandler("reindex", ReindexResult, _run_reindex, queue=_QUEUE),
)


def schedule_reindexing(queue: JobQueue) -> None:
    """Queue a `reindex` job if a document has outdated descriptors and no such job is unfinished."""
    is_needed = sa.select(
        sa.exists().where(_IS_OUTDATED) & ~sa.exists().where(UNFINISHED, jobs.c.type == "reindex")
    )
    with queue.database.begin_snapshot() as connection:
        if not connection.scalar(is_needed):
            return
    queue.connect()
    with queue.database.begin_serialized_transaction() as connection:
        if connection.scalar(is_needed):
            queue.create_job(connection, Caller(), type="reindex", request={"type": "reindex"})


def schedule_reindexing_at_start(settings: Settings) -> None:
    handlers = {handler.type: handler for handler in HANDLERS}
    with closing(Store(settings)) as store, closing(JobQueue(store.database, handlers, {})) as queue:
        schedule_reindexing(queue)
