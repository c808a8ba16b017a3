"""Routes of collections, their documents and the search."""

from typing import Annotated, Any

from fastapi import APIRouter, Depends, Path, Query, Request, Response
from fastapi.concurrency import contextmanager_in_threadpool, run_in_threadpool
from prometheus_client import Counter

from app.api.dependencies import PoolDep, inject_service
from app.api.errors import describe_error_responses
from app.api.idempotency import IdempotencyKey
from app.api.multipart import Upload, describe_form_body, receive_form
from app.api.openapi import describe_file_response
from app.auth.dependencies import CallerDep, require_scope
from app.core.errors import error_field_context
from app.formats.images.source import MAX_FILE_BYTES
from app.jobs.schemas import JobDetail
from app.matching.archive import MatchArchive, MatchSubmission
from app.matching.builtin.install import SCAN_MATCH
from app.matching.refit import resolve_matcher
from app.prediction.service import ServiceDep
from app.search.confirmation import KeptPair, SearchOutcome, search_file
from app.search.descriptors import describe_file
from app.search.schemas import ID_RULE, Collection, Document, DocumentId, SearchQuery, SearchResponse
from app.search.service import SearchService, describe_upload
from app.storage.blob_store import hash_file
from app.storage.names import Name
from app.storage.pagination import PaginationQuery, ResultPage

router = APIRouter(prefix="/v1/collections", tags=["search"], responses=describe_error_responses(404))

MAX_IMPORTED_FILES = 10_000
_SEARCHES = Counter("samplewise_search_decisions", "Completed searches", ["decision", "model", "version"])
_FORMATS = "JPEG, PNG, TIFF, WebP, BMP, GIF, HEIC or PDF, of one page or several"


async def _check_replace_scope(
    request: Request,
    replace: Annotated[
        bool, Query(description="Replace another file with the same id. It needs the scope `admin`.")
    ] = False,
) -> bool:
    if replace:
        await require_scope("admin").dependency(request)
    return replace


SearchDep = Annotated[SearchService, inject_service(SearchService)]
Replace = Annotated[bool, Depends(_check_replace_scope)]
Paging = Annotated[PaginationQuery, Query()]
IdInPath = Annotated[DocumentId, Path()]


@router.get("", dependencies=[require_scope("predict")])
def list_collections(query: Paging, search: SearchDep) -> ResultPage[Collection]:
    """List collections, newest first."""
    return search.collections.list_collections(query)


@router.get("/{name}", dependencies=[require_scope("predict")])
def get_collection(name: Name, search: SearchDep) -> Collection:
    """Return a collection's numbers of documents and pages."""
    return search.collections.get_collection(name)


@router.delete(
    "/{name}", status_code=204, dependencies=[require_scope("admin")], responses=describe_error_responses(409)
)
def delete_collection(name: Name, search: SearchDep, caller: CallerDep) -> None:
    """Delete a collection with all its documents."""
    search.collections.delete_collection(caller, name)
    search.catalogs.drop_deleted_collections()


@router.post(
    "/{name}/documents",
    status_code=201,
    dependencies=[require_scope("train")],
    responses=describe_error_responses(409, 415),
    openapi_extra=describe_form_body(
        files={"file": f"The scan: {_FORMATS}."}, fields={"id": {"type": "string", "description": ID_RULE}}
    ),
)
async def add_document(
    request: Request, name: Name, replace: Replace, search: SearchDep, pool: PoolDep, caller: CallerDep
) -> Document:
    """Add a document, and create the collection if necessary. It is searchable when the response arrives."""
    async with receive_form(request, files=["file"], fields=["id"], max_file_bytes=MAX_FILE_BYTES) as form:
        upload = form.files["file"]
        with error_field_context("id"):
            file = describe_upload(form.fields["id"], upload)
        with error_field_context("file"):
            pages = await pool.run(describe_file, upload.path)
        return await run_in_threadpool(search.add_document, caller, name, file, upload.path, pages, replace)


@router.post(
    "/{name}/imports",
    status_code=202,
    dependencies=[require_scope("train")],
    response_model=None,
    responses={202: {"content": {"application/json": {"schema": {"$ref": "#/components/schemas/Job"}}}}}
    | describe_error_responses(409, 415),
    openapi_extra=describe_form_body(
        files={"file": f"The scans: {_FORMATS}. Each file's name is its document id."}, repeated=True
    ),
)
async def import_documents(
    request: Request,
    response: Response,
    name: Name,
    replace: Replace,
    search: SearchDep,
    caller: CallerDep,
    idempotency_key: IdempotencyKey = None,
) -> JobDetail:
    """Queue a job that adds up to 10,000 documents. A file that cannot be added does not stop the others."""
    async with receive_form(request, files=["file"], max_files_per_field=MAX_IMPORTED_FILES) as form:
        job = await run_in_threadpool(
            search.submit_import, caller, name, form.uploads["file"], replace, idempotency_key
        )
    response.headers["Location"] = f"/v1/jobs/{job.id}"
    return job


@router.get("/{name}/documents", dependencies=[require_scope("review")])
def list_documents(name: Name, query: Paging, search: SearchDep) -> ResultPage[Document]:
    """List a collection's documents, newest first."""
    return search.collections.list_documents(name, query)


@router.get("/{name}/documents/{document_id:path}", dependencies=[require_scope("review")])
def get_document(name: Name, document_id: IdInPath, search: SearchDep) -> Document:
    """Return a document's page count and hash."""
    return search.collections.get_document(name, document_id)


@router.delete("/{name}/documents/{document_id:path}", status_code=204, dependencies=[require_scope("admin")])
def delete_document(name: Name, document_id: IdInPath, search: SearchDep, caller: CallerDep) -> None:
    """Delete a document's file, thumbnails and descriptors."""
    search.collections.delete_document(caller, name, document_id)


@router.get(
    "/{name}/files/{document_id:path}",
    dependencies=[require_scope("review")],
    response_class=Response,
    responses={200: describe_file_response()},
)
def get_document_file(name: Name, document_id: IdInPath, search: SearchDep) -> Response:
    """Download a document as it was uploaded."""
    document = search.collections.get_document(name, document_id)
    headers = {
        "Content-Disposition": f'attachment; filename="document{document.suffix}"',
        "Cache-Control": "no-store",
    }
    return Response(search.read_file(document), media_type="application/octet-stream", headers=headers)


@router.get(
    "/{name}/thumbnails/{document_id:path}",
    dependencies=[require_scope("review")],
    response_class=Response,
    responses={200: describe_file_response("image/jpeg")},
)
def get_document_thumbnail(
    name: Name,
    document_id: IdInPath,
    search: SearchDep,
    page: Annotated[int, Query(ge=1, description="Counted from 1.")] = 1,
) -> Response:
    """Return a page in grayscale at about 100 dpi."""
    content = search.collections.get_thumbnail(name, document_id, page)
    return Response(content, media_type="image/jpeg", headers={"Cache-Control": "no-store"})


def _build_submission(kept: KeptPair, photo: Upload, query: SearchQuery) -> MatchSubmission:
    scan = Upload(kept.standard, hash_file(kept.standard), kept.standard.stat().st_size, kept.suffix)
    return MatchSubmission(
        query.model or SCAN_MATCH, {"mobile": [photo], "standard": [scan]}, kept.parameters, query
    )


def _summarize_for_audit(name: str, outcome: SearchOutcome, query: SearchQuery) -> dict[str, Any]:
    answer = outcome.response.model_dump(mode="json", include={"decision", "reason_codes", "thresholds"})
    for best in outcome.response.results[:1]:
        answer |= best.model_dump(
            mode="json", include={"document", "page", "probability", "differences", "unverified"}
        )
    return (
        {"collection": name}
        | answer
        | query.model_dump(mode="json", include={"allow", "ignore"}, exclude_defaults=True)
    )


@router.post(
    "/{name}/search",
    dependencies=[require_scope("predict")],
    responses=describe_error_responses(409, 415),
    openapi_extra=describe_form_body(files={"file": f"The phone's photo: {_FORMATS}."}),
)
async def search_collection(
    request: Request,
    name: Name,
    query: Annotated[SearchQuery, Query()],
    search: SearchDep,
    service: ServiceDep,
    archive: Annotated[MatchArchive, inject_service(MatchArchive)],
    caller: CallerDep,
    idempotency_key: IdempotencyKey = None,
) -> SearchResponse:
    """Find the scan of a photo. The best candidates are confirmed as by `/v1/match`."""
    if query.evidence:
        await require_scope("review").dependency(request)
    served = await resolve_matcher(service, query.model or SCAN_MATCH)
    async with (
        receive_form(request, files=["file"], max_file_bytes=MAX_FILE_BYTES) as form,
        contextmanager_in_threadpool(search.open_search(name)) as (catalog, directory),
    ):
        photo = form.files["file"]
        outcome = await service.pool.run(
            search_file, catalog, served.path, served.reference, photo.path, query, directory
        )
        response, inputs = outcome.response, {"file": photo.sha256}
        if outcome.best_document:
            inputs["document"] = outcome.best_document.sha256
        await service.write_audit_entry(
            caller, "search", model=served, inputs=inputs, answer=_summarize_for_audit(name, outcome, query)
        )
        if kept := outcome.kept:
            response.id = await run_in_threadpool(
                lambda: archive.store_match(
                    caller, _build_submission(kept, photo, query), idempotency_key, kept.result
                )
            )
    _SEARCHES.labels(response.decision, served.name, served.version).inc()
    return response
