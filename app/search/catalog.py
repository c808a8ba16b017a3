"""Keeps one index per collection in step with the database, and serves it to worker processes."""

import threading
from collections.abc import Collection, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from pathlib import Path

import sqlalchemy as sa

from app.core.errors import Unavailable
from app.core.parent_objects import ParentObject
from app.search.descriptors import DESCRIPTOR_VERSION, Features, PageDescription
from app.search.index import Hits, PageIndex
from app.search.repository import find_collection
from app.search.schemas import DocumentFile
from app.storage.store import Store
from app.storage.tables import collections, deleted_pages, document_pages, documents

REINDEXING = "collection_reindexing"
_LOAD_BATCH_SIZE = 2000


@dataclass(frozen=True)
class StoredPage:
    id: int
    number: int
    document: DocumentFile
    page_count: int
    description: PageDescription


def _check_descriptor_version(connection: sa.Connection, collection_id: int, name: str) -> None:
    """A search that skipped outdated documents would report a stored scan as absent."""
    version, has_document = (
        documents.c.descriptor_version,
        sa.exists().where(documents.c.collection_id == collection_id),
    )
    if connection.scalar(
        sa.select(
            has_document.where(version < DESCRIPTOR_VERSION)
            | has_document.where(version > DESCRIPTOR_VERSION)
        )
    ):
        raise Unavailable(
            f"The collection '{name}' is being re-indexed after an upgrade. See GET /v1/jobs?type=reindex.",
            code=REINDEXING,
        )


class _SynchronizedIndex:
    def __init__(self, collection_id: int) -> None:
        self.collection_id, self.index, self.lock = collection_id, PageIndex(), threading.Lock()
        self._last_page_id = self._last_deletion_id = 0

    def apply_changes(self, connection: sa.Connection) -> None:
        deletions = sa.select(*deleted_pages.c["id", "page_id"]).filter_by(collection_id=self.collection_id)
        deletions = deletions.where(deleted_pages.c.id > self._last_deletion_id).order_by(
            deleted_pages.c.id.desc()
        )
        # An empty index needs only its position in the log.
        if rows := connection.execute(deletions if self._last_page_id else deletions.limit(1)).all():
            self.index.remove_pages([row.page_id for row in rows])
            self._last_deletion_id = rows[0].id
        pages = sa.select(*document_pages.c["id", "descriptors"]).filter_by(collection_id=self.collection_id)
        pages = pages.order_by(document_pages.c.id).limit(_LOAD_BATCH_SIZE)
        while rows := connection.execute(pages.where(document_pages.c.id > self._last_page_id)).all():
            self.index.add_pages([row.id for row in rows], [row.descriptors for row in rows])
            self._last_page_id = rows[-1].id


class Catalog(ParentObject):
    """One collection, for the duration of one search."""

    def __init__(self, store: Store, index: _SynchronizedIndex, stack: ExitStack) -> None:
        self._store, self._index, self._stack = store, index, stack
        self._paths: dict[str, Path] = {}

    def find_hits(self, features: Features, neighbor_count: int) -> Hits:
        with self._index.lock:
            return self._index.index.find_hits(features, neighbor_count)

    def load_pages(self, page_ids: Sequence[int]) -> list[StoredPage]:
        """Return the pages in the order of `page_ids`, without those that were deleted meanwhile."""
        pages = {page.id: page for page in self._select_pages(document_pages.c.id.in_(page_ids))}
        return [pages[page_id] for page_id in page_ids if page_id in pages]

    def load_newest_page(self) -> StoredPage | None:
        newest_id = sa.select(sa.func.max(document_pages.c.id)).filter_by(
            collection_id=self._index.collection_id
        )
        return next(
            iter(self._select_pages(document_pages.c.id == newest_id.correlate(None).scalar_subquery())), None
        )

    def _select_pages(self, condition: sa.ColumnElement[bool]) -> list[StoredPage]:
        query = sa.select(document_pages, *documents.c["public_id", "sha256", "suffix", "pages"]).join(
            documents
        )
        with self._store.database.begin_snapshot() as connection:
            return [
                StoredPage(
                    row.id,
                    row.number,
                    DocumentFile(id=row.public_id, sha256=row.sha256, suffix=row.suffix),
                    row.pages,
                    PageDescription(row.descriptors, row.thumbnail),
                )
                for row in connection.execute(query.where(condition))
            ]

    def fetch_file(self, page_id: int, sha256: str) -> Path | None:
        """Return a local path to the file of a page, or None if the page was deleted meanwhile."""
        try:
            if sha256 not in self._paths:
                self._paths[sha256] = self._stack.enter_context(self._store.blobs.fetch_blob(sha256))
        except Unavailable:
            if self.load_pages([page_id]):
                raise
        return self._paths.get(sha256)


class CatalogCache:
    """The indexes of one process. Each is built from the stored descriptors at its first search."""

    def __init__(self, store: Store) -> None:
        self._store, self._lock = store, threading.Lock()
        self._indexes: dict[int, _SynchronizedIndex] = {}

    def drop_deleted_collections(self) -> None:
        with self._lock, self._store.database.begin_snapshot() as connection:
            existing: Collection[int] = connection.scalars(
                sa.select(collections.c.id).where(collections.c.id.in_(self._indexes))
            ).all()
            self._indexes = {collection_id: self._indexes[collection_id] for collection_id in existing}

    @contextmanager
    def open_catalog(self, name: str) -> Iterator[Catalog]:
        """Yield the collection `name` with every change that was committed before the call."""
        self.drop_deleted_collections()
        with self._store.database.begin_snapshot() as connection:
            collection_id = find_collection(connection, name).id
        with self._lock:
            if not (index := self._indexes.get(collection_id)):
                index = self._indexes[collection_id] = _SynchronizedIndex(collection_id)
        with index.lock, self._store.database.begin_snapshot() as connection:
            _check_descriptor_version(connection, collection_id, name)
            index.apply_changes(connection)
        with ExitStack() as stack:
            yield Catalog(self._store, index, stack)
