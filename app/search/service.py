"""Adds documents and runs searches for the API. All methods block."""

import re
from collections import Counter
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from tempfile import TemporaryDirectory

from app.api.multipart import Upload
from app.audit.repository import Caller
from app.core.errors import InvalidInput, Unavailable
from app.jobs.queue import JobQueue
from app.jobs.schemas import JobDetail
from app.search.catalog import REINDEXING, Catalog, CatalogCache
from app.search.descriptors import PageDescription
from app.search.jobs import schedule_reindexing
from app.search.repository import CollectionRepository, insert_document
from app.search.schemas import Document, DocumentFile, ImportRequest, validate_document_id
from app.storage.blob_store import translate_storage_errors
from app.storage.store import Store
from app.storage.tables import holds


def describe_upload(document_id: str, upload: Upload) -> DocumentFile:
    return DocumentFile(id=validate_document_id(document_id), sha256=upload.sha256, suffix=upload.suffix)


class SearchService:
    def __init__(self, store: Store, queue: JobQueue) -> None:
        self.collections, self.catalogs = CollectionRepository(store), CatalogCache(store)
        self._store, self._queue = store, queue

    def add_document(
        self,
        caller: Caller,
        name: str,
        file: DocumentFile,
        path: Path,
        pages: Sequence[PageDescription],
        replace: bool,
    ) -> Document:
        with (
            self._store.references.store_blobs({file.sha256: path}) as lease,
            self._store.database.begin_serialized_transaction() as connection,
        ):
            document = insert_document(connection, caller, name, file, pages, replace=replace)
            # The document references the blob now. The transfer fails if the lease has expired.
            lease.transfer_to(connection, lease.owner)
            connection.execute(holds.delete().filter_by(owner=lease.owner))
        return document

    def submit_import(
        self, caller: Caller, name: str, uploads: Sequence[Upload], replace: bool, idempotency_key: str | None
    ) -> JobDetail:
        # Multipart forms percent-encode these two characters in file names.
        files = [
            describe_upload(re.sub(r"%5C|\\", "/", upload.filename.replace("%22", '"')), upload)
            for upload in uploads
        ]
        document_id, count = Counter(file.id for file in files).most_common(1)[0]
        if count > 1:
            raise InvalidInput(
                f"file: {count} files are named {document_id!r}. Send each with its relative path."
            )
        request = ImportRequest(type="import", collection=name, replace=replace, files=files)
        with self._store.references.store_blobs({upload.sha256: upload.path for upload in uploads}) as lease:
            return self._queue.submit_job(caller, request, idempotency_key, lease)

    def read_file(self, document: Document) -> bytes:
        with self._store.blobs.fetch_blob(document.sha256) as path:
            return path.read_bytes()

    @contextmanager
    def open_search(self, name: str) -> Iterator[tuple[Catalog, Path]]:
        """Yield the collection `name` and a temporary directory."""
        try:
            with translate_storage_errors():
                directory = TemporaryDirectory(dir=self._store.blobs.temp_directory)
            with directory as path, self.catalogs.open_catalog(name) as catalog:
                yield catalog, Path(path)
        except Unavailable as error:
            if error.code == REINDEXING:
                # This covers a restored backup, and retries a failed or cancelled job.
                schedule_reindexing(self._queue)
            raise
