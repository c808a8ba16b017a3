"""Collections, their documents, and the descriptions of their pages.

Every write is a serialized transaction, so rows commit in the order of their ids. `catalog` relies on that.
"""

from collections.abc import Sequence
from typing import Any

import sqlalchemy as sa
from prometheus_client import Counter

from app.audit.repository import Caller, record_change
from app.core.errors import Conflict, NotFound
from app.search.descriptors import DESCRIPTOR_VERSION, PageDescription
from app.search.schemas import Collection, Document, DocumentFile
from app.storage.blob_references import release_references
from app.storage.dependents import UNFINISHED
from app.storage.pagination import PaginationQuery, ResultPage, read_page
from app.storage.store import Store
from app.storage.tables import collections, deleted_pages, document_pages, documents, holds, jobs

type Row = sa.Row[*tuple[Any, ...]]

CHANGES = Counter(
    "samplewise_collection_documents", "Documents added to or deleted from collections", ["change"]
)
# Each transaction blocks all other writers.
_DELETION_BATCH_SIZE = 100


def _format_blob_owner(row_id: int) -> str:
    return f"document:{row_id}"


def _build_document(row: sa.RowMapping) -> Document:
    return Document.model_validate({**row, "id": row["public_id"]})


def find_collection(connection: sa.Connection, name: str) -> Row:
    if not (row := connection.execute(collections.select().filter_by(name=name)).first()):
        raise NotFound(
            f"There is no collection '{name}'. Its first document creates it.", code="collection_not_found"
        )
    return row


def ensure_collection(connection: sa.Connection, name: str) -> int:
    """Return the id of the collection `name`, after creating it if necessary."""
    if collection_id := connection.scalar(sa.select(collections.c.id).filter_by(name=name)):
        return int(collection_id)
    return int(
        connection.execute(collections.insert().values(name=name).returning(collections.c.id)).scalar_one()
    )


def _select_document(collection_id: int, document_id: str) -> sa.Select[Any]:
    return documents.select().filter_by(collection_id=collection_id, public_id=document_id)


def _find_document(connection: sa.Connection, name: str, document_id: str) -> Row:
    if not (
        row := connection.execute(_select_document(find_collection(connection, name).id, document_id)).first()
    ):
        raise NotFound(f"The collection '{name}' has no document {document_id!r}.", code="document_not_found")
    return row


def _update_counts(
    connection: sa.Connection, collection_id: int, document_count: int, page_count: int
) -> None:
    counts = {
        "documents": collections.c.documents + document_count,
        "pages": collections.c.pages + page_count,
    }
    connection.execute(collections.update().filter_by(id=collection_id).values(counts))


def _insert_pages(connection: sa.Connection, document: Row, pages: Sequence[PageDescription]) -> None:
    parents = {"collection_id": document.collection_id, "document_id": document.id}
    rows = [{**parents, "number": number, **vars(page)} for number, page in enumerate(pages, 1)]
    connection.execute(document_pages.insert(), rows)
    _update_counts(connection, document.collection_id, 1, len(pages))


def _delete_pages(connection: sa.Connection, document: Row) -> None:
    pages = sa.select(*document_pages.c["collection_id", "id"]).filter_by(document_id=document.id)
    connection.execute(deleted_pages.insert().from_select(["collection_id", "page_id"], pages))
    connection.execute(document_pages.delete().filter_by(document_id=document.id))
    _update_counts(connection, document.collection_id, -1, -document.pages)


def _delete_document(connection: sa.Connection, caller: Caller, name: str, document: Row) -> None:
    _delete_pages(connection, document)
    connection.execute(documents.delete().filter_by(id=document.id))
    release_references(connection, _format_blob_owner(document.id))
    answer = {"collection": name, "document": document.public_id}
    record_change(connection, caller, "document.delete", answer, inputs={"file": document.sha256})
    CHANGES.labels("deleted").inc()


def insert_document(
    connection: sa.Connection,
    caller: Caller,
    name: str,
    file: DocumentFile,
    pages: Sequence[PageDescription],
    *,
    replace: bool,
) -> Document:
    """Add a document whose blob the caller references. Adding the same file again changes nothing."""
    collection_id = ensure_collection(connection, name)
    if existing := connection.execute(_select_document(collection_id, file.id)).first():
        if existing.sha256 == file.sha256:
            return _build_document(existing._mapping)
        if not replace:
            raise Conflict(
                f"id: the collection '{name}' has another file under {file.id!r}. "
                "Use another id, or set `replace`.",
                code="document_exists",
            )
        _delete_document(connection, caller, name, existing)
    insert = documents.insert().values(
        collection_id=collection_id,
        public_id=file.id,
        sha256=file.sha256,
        suffix=file.suffix,
        pages=len(pages),
        descriptor_version=DESCRIPTOR_VERSION,
        created_by=caller.key,
    )
    row = connection.execute(insert.returning(documents)).one()
    connection.execute(holds.insert().values(owner=_format_blob_owner(row.id), sha256=file.sha256))
    _insert_pages(connection, row, pages)
    record_change(
        connection,
        caller,
        "document.add",
        {"collection": name, "document": file.id},
        inputs={"file": file.sha256},
    )
    CHANGES.labels("added").inc()
    return _build_document(row._mapping)


def replace_descriptions(connection: sa.Connection, document: Row, pages: Sequence[PageDescription]) -> None:
    """Store `pages` as the current version, unless `document` was deleted or re-indexed meanwhile."""
    update = documents.update().filter_by(id=document.id, descriptor_version=document.descriptor_version)
    if connection.execute(update.values(descriptor_version=DESCRIPTOR_VERSION, pages=len(pages))).rowcount:
        _delete_pages(connection, document)
        _insert_pages(connection, document, pages)


def _check_no_unfinished_import(connection: sa.Connection, name: str) -> None:
    query = sa.select(jobs.c.public_id, jobs.c.request).where(UNFINISHED, jobs.c.type == "import")
    for job_id, request in connection.execute(query).all():
        if request["collection"] == name:
            raise Conflict(
                f"The job {job_id} is adding to '{name}'. Wait for it, or cancel it.", code="in_use"
            )


class CollectionRepository:
    def __init__(self, store: Store) -> None:
        self._database, self._references = store.database, store.references

    def list_collections(self, query: PaginationQuery) -> ResultPage[Collection]:
        with self._database.begin_snapshot() as connection:
            rows, cursor = read_page(connection, collections.select(), collections.c.id, query)
        return ResultPage(items=[Collection.model_validate(row) for row in rows], next=cursor)

    def get_collection(self, name: str) -> Collection:
        with self._database.begin_snapshot() as connection:
            return Collection.model_validate(find_collection(connection, name)._mapping)

    def list_documents(self, name: str, query: PaginationQuery) -> ResultPage[Document]:
        with self._database.begin_snapshot() as connection:
            selection = documents.select().filter_by(collection_id=find_collection(connection, name).id)
            rows, cursor = read_page(connection, selection, documents.c.id, query)
        return ResultPage(items=list(map(_build_document, rows)), next=cursor)

    def get_document(self, name: str, document_id: str) -> Document:
        with self._database.begin_snapshot() as connection:
            return _build_document(_find_document(connection, name, document_id)._mapping)

    def get_thumbnail(self, name: str, document_id: str, page: int) -> bytes:
        with self._database.begin_snapshot() as connection:
            document = _find_document(connection, name, document_id)
            if page > document.pages:
                raise NotFound(f"page: the document has {document.pages} pages, so there is no page {page}.")
            query = sa.select(document_pages.c.thumbnail).filter_by(document_id=document.id, number=page)
            return bytes(connection.execute(query).scalar_one())

    def delete_document(self, caller: Caller, name: str, document_id: str) -> None:
        with self._database.begin_serialized_transaction() as connection:
            _delete_document(connection, caller, name, _find_document(connection, name, document_id))
        self._references.collect_garbage()

    def delete_collection(self, caller: Caller, name: str) -> None:
        while True:
            with self._database.begin_serialized_transaction() as connection:
                collection_id = find_collection(connection, name).id
                _check_no_unfinished_import(connection, name)
                query = documents.select().filter_by(collection_id=collection_id).limit(_DELETION_BATCH_SIZE)
                for document in (batch := connection.execute(query).all()):
                    _delete_document(connection, caller, name, document)
                if len(batch) < _DELETION_BATCH_SIZE:
                    connection.execute(collections.delete().filter_by(id=collection_id))
                    record_change(connection, caller, "collection.delete", {"collection": name})
                    break
        self._references.collect_garbage()
