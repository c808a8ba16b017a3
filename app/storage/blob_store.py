"""Content-addressed blobs, keyed by SHA-256, in a directory or an S3 bucket."""

import asyncio
import errno
import fcntl
import hashlib
import logging
import os
import shutil
import sys
import tempfile
import threading
import time
import uuid
from collections.abc import Callable, Collection, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import AbstractContextManager, ExitStack, contextmanager, suppress
from datetime import timedelta
from functools import partial
from pathlib import Path

from obstore.exceptions import BaseError
from obstore.store import LocalStore, S3Store

from app.core.errors import InvalidInput, Unavailable
from app.core.settings import MEBIBYTE, Settings
from app.core.temp_directory import create_temp_directory

# Uploads leave this much free space, so that the database can still record a deletion.
_RESERVED_BYTES = 32 * MEBIBYTE
_INCOMING = "incoming"
_TRASH = "trash"
_TRANSFER_THREADS = 8
_READ_TIMEOUT = timedelta(seconds=20)
# For one part of 5 MiB. Up to 16 parts are sent concurrently, so this allows a link of 0.75 Mbit/s.
_PART_TIMEOUT = timedelta(minutes=15)
_PROBE_INTERVAL_SECONDS = 5
_ABANDONED_AFTER_SECONDS = 600
_log = logging.getLogger("samplewise.storage")


def hash_file(path: Path) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()


def _get_object_key(sha256: str) -> str:
    return f"{sha256[:2]}/{sha256}"


def flush_to_disk(path: Path) -> None:
    descriptor = os.open(path, os.O_RDONLY)
    try:
        os.fsync(descriptor)
        if sys.platform == "darwin":
            # On macOS, fsync leaves the data in the drive's cache.
            with suppress(OSError):  # Network file systems do not support it.
                fcntl.fcntl(descriptor, fcntl.F_FULLFSYNC)
    finally:
        os.close(descriptor)


def _build_disk_full_error() -> Unavailable:
    return Unavailable("The disk is full. Free some space and retry.", code="storage_full")


@contextmanager
def translate_storage_errors() -> Iterator[None]:
    try:
        yield
    except (BaseError, OSError) as error:
        if os.strerror(errno.ENOSPC) in str(error):
            raise _build_disk_full_error() from error
        _log.warning("store.unavailable: %s", str(error).partition("\n")[0])
        raise Unavailable(
            "The file store is unavailable; the log has the cause. Retry later.",
            code="store_unavailable",
        ) from error


def _open_bucket(url: str, *, timeout: timedelta, read_timeout: timedelta) -> S3Store:
    try:
        # obstore's default retry timeout of three minutes exceeds a client's timeout.
        return S3Store.from_url(
            f"{url.rstrip('/')}/files",
            retry_config={"max_retries": 3, "retry_timeout": timedelta(seconds=10)},
            client_options={
                "timeout": timeout,
                "read_timeout": read_timeout,
                # obstore ignores this environment variable when any client option is set.
                "allow_http": os.environ.get("AWS_ALLOW_HTTP", "").lower() in ("true", "1"),
            },
        )
    except (BaseError, ValueError) as error:
        reason = str(error).partition("\n")[0]
        raise InvalidInput(
            f"SAMPLEWISE_STORE: give a directory or s3://BUCKET/PREFIX ({reason}).", code="invalid_settings"
        ) from error


class BlobStore:
    def __init__(self, settings: Settings) -> None:
        self._directory: Path | None = None
        self._objects: LocalStore | S3Store
        if settings.store_is_local:
            self._directory = Path(settings.store).expanduser().resolve() / "files"
            with translate_storage_errors():
                self._directory.mkdir(mode=0o700, parents=True, exist_ok=True)
                self._objects = LocalStore(self._directory)
        else:
            self._objects = _open_bucket(
                settings.store, timeout=timedelta(hours=1), read_timeout=_READ_TIMEOUT
            )
            # The read timeout also runs while a request's body is sent, so uploads need a longer one.
            self._uploader = _open_bucket(settings.store, timeout=_PART_TIMEOUT, read_timeout=_PART_TIMEOUT)
        self._cleanup = ExitStack()
        self._lock = threading.Lock()
        self._temp_directory: Path | None = None

    def close(self) -> None:
        self._cleanup.close()

    @property
    def temp_directory(self) -> Path:
        """A private local directory, which is deleted with `close` and replaced if it is deleted earlier."""
        with self._lock:
            if not (self._temp_directory and self._temp_directory.is_dir()):
                self._temp_directory = self._cleanup.enter_context(create_temp_directory())
            return self._temp_directory

    def check_reachable(self) -> None:
        if not self._directory:
            with translate_storage_errors():
                self._objects.list_with_delimiter(_INCOMING)

    def check_ready(self) -> None:
        self.check_reachable()
        with translate_storage_errors():
            if self._directory and shutil.disk_usage(self._directory).free < MEBIBYTE:
                raise _build_disk_full_error()

    def put_blobs(
        self, hashes: Collection[str], source: Callable[[str], AbstractContextManager[Path]]
    ) -> None:
        """Store blobs durably. The caller must already reference them: see `blob_references`."""

        def upload_blob(sha256: str) -> None:
            with source(sha256) as path:
                self._write_blob(sha256, path)

        with translate_storage_errors():
            with ThreadPoolExecutor(_TRANSFER_THREADS) as threads:
                list(threads.map(upload_blob, hashes))
            if self._directory:
                for directory in {*(self._directory / sha256[:2] for sha256 in hashes), self._directory}:
                    flush_to_disk(directory)

    async def _upload_blob(self, sha256: str, source: Path) -> None:
        """Upload as slowly as the link requires, but fail once the bucket stops responding to probes."""
        upload = asyncio.create_task(
            self._uploader.put_async(_get_object_key(sha256), source, max_concurrency=2)
        )
        while not upload.done():
            await asyncio.wait([upload], timeout=_PROBE_INTERVAL_SECONDS)
            if not upload.done():
                await self._objects.list_with_delimiter_async(_INCOMING)
        upload.result()

    def _write_blob(self, sha256: str, source: Path) -> None:
        if not self._directory:
            asyncio.run(self._upload_blob(sha256, source))
            return
        if shutil.disk_usage(self._directory).free < source.stat().st_size + _RESERVED_BYTES:
            raise _build_disk_full_error()
        # obstore does not call fsync, so the blob is flushed before it is renamed to its key.
        incoming = f"{_INCOMING}/{uuid.uuid4().hex}"
        self._objects.put(incoming, source, max_concurrency=2)
        flush_to_disk(self._directory / incoming)
        self._objects.rename(incoming, _get_object_key(sha256))

    def discard_blobs(self, hashes: Sequence[str]) -> None:
        """Unlink blobs quickly, for use in a transaction. `purge_deleted_blobs` frees their disk blocks."""
        with translate_storage_errors():
            if self._directory:
                (self._directory / _TRASH).mkdir(exist_ok=True)
                for sha256 in hashes:
                    with suppress(FileNotFoundError):
                        (self._directory / _get_object_key(sha256)).rename(self._directory / _TRASH / sha256)
            elif hashes:
                self._objects.delete([_get_object_key(sha256) for sha256 in hashes])
            if self._temp_directory:
                for sha256 in hashes:
                    (self._temp_directory / sha256).unlink(missing_ok=True)

    def purge_deleted_blobs(self) -> None:
        if self._directory:
            with translate_storage_errors(), ThreadPoolExecutor(_TRANSFER_THREADS) as threads:
                list(threads.map(partial(Path.unlink, missing_ok=True), (self._directory / _TRASH).glob("*")))

    def remove_abandoned_blobs(self) -> None:
        """Delete the partially written and partially deleted blobs of killed processes."""
        self.purge_deleted_blobs()
        if not self._directory:
            return
        with translate_storage_errors():
            for path in (self._directory / _INCOMING).glob("*"):
                with suppress(FileNotFoundError):
                    if time.time() - path.stat().st_mtime > _ABANDONED_AFTER_SECONDS:
                        path.unlink()

    @contextmanager
    def fetch_blob(self, sha256: str) -> Iterator[Path]:
        """Yield a local path to the blob, verified against `sha256`, for the duration of the block."""
        with ExitStack() as stack:
            with translate_storage_errors():
                try:
                    if self._directory:
                        path = self._directory / _get_object_key(sha256)
                    else:
                        directory = stack.enter_context(tempfile.TemporaryDirectory(dir=self.temp_directory))
                        path = Path(directory) / sha256
                        with path.open("wb") as copy:
                            copy.writelines(self._objects.get(_get_object_key(sha256)).stream(MEBIBYTE))
                    is_intact = hash_file(path) == sha256
                except FileNotFoundError:
                    is_intact = False
            if not is_intact:
                raise Unavailable(
                    f"The stored file {sha256} is missing or damaged. Restore it from a backup.",
                    code="damaged_store",
                )
            yield path

    def get_local_path(self, sha256: str) -> Path:
        """Return a local path to the blob that stays valid while this store is open."""
        path = self._directory / _get_object_key(sha256) if self._directory else self.temp_directory / sha256
        if not path.exists():
            with self.fetch_blob(sha256) as copy:
                copy.rename(path)
        return path
