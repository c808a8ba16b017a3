"""Large JSON bodies and responses. They pass through files, which the API process never holds in memory."""

import hashlib
import uuid
from collections.abc import AsyncIterator, Iterator, Mapping
from contextlib import asynccontextmanager, contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import IO

from fastapi import Request, Response
from fastapi.responses import StreamingResponse
from starlette.concurrency import run_in_threadpool

from app.api.transfer import LIGHT_BODY_BYTES, RESPONSE_CHUNK_BYTES
from app.core.errors import Unavailable

# Dispatching one chunk to a thread costs about as much as hashing and writing 100 KB.
_BATCH_BYTES = 2**20


@dataclass(frozen=True)
class JsonBody:
    """An unparsed body: its bytes if it is light, else the path of a temporary file."""

    source: bytes | Path

    def read_bytes(self) -> bytes:
        return self.source if isinstance(self.source, bytes) else self.source.read_bytes()

    def compute_sha256(self) -> str:
        return hashlib.sha256(self.read_bytes()).hexdigest()


@contextmanager
def translate_temp_file_errors() -> Iterator[None]:
    try:
        yield
    except FileNotFoundError as error:
        raise Unavailable("The temporary directory was deleted during the request. Retry.") from error
    except OSError as error:
        raise Unavailable(
            f"A file could not be written to TMPDIR ({error.strerror}). Free disk space and retry.",
            code="storage_full",
        ) from error


def get_temp_directory(request: Request) -> Path:
    with translate_temp_file_errors():
        directory: Path = request.state.blobs.temp_directory
    return directory


@contextmanager
def reserve_temp_path(request: Request) -> Iterator[Path]:
    """Yield an unused path. A file that is created there is deleted on exit."""
    path = get_temp_directory(request) / uuid.uuid4().hex
    try:
        yield path
    finally:
        path.unlink(missing_ok=True)


async def batch_chunks(chunks: AsyncIterator[bytes]) -> AsyncIterator[list[bytes]]:
    """Group `chunks` into batches that double up to `_BATCH_BYTES`, so that an early error is found early."""
    batch, batch_bytes, yielded_bytes = [], 0, 0
    async for chunk in chunks:
        batch.append(chunk)
        batch_bytes += len(chunk)
        if batch_bytes >= min(yielded_bytes, _BATCH_BYTES):
            yield batch
            batch, batch_bytes, yielded_bytes = [], 0, yielded_bytes + batch_bytes
    yield batch


@asynccontextmanager
async def receive_json(request: Request, max_bytes: int | None = None) -> AsyncIterator[JsonBody]:
    """Receive a body of at most `max_bytes`, and at most `Settings.max_json_bytes`."""
    configured_bytes = request.state.settings.max_json_bytes
    request.state.body_reader.max_bytes = min(max_bytes or configured_bytes, configured_bytes)
    chunks, head = request.stream(), b""
    async for chunk in chunks:
        if len(head := head + chunk) > LIGHT_BODY_BYTES:
            break
    else:
        yield JsonBody(head)
        return
    with reserve_temp_path(request) as path:
        with translate_temp_file_errors(), path.open("wb") as file:
            file.write(head)
            async for batch in batch_chunks(chunks):
                await run_in_threadpool(file.writelines, batch)
        yield JsonBody(path)


def build_file_response(path: Path, media_type: str, headers: Mapping[str, str] = {}) -> Response:
    """Open `path` now, so that the caller can delete it before the response is sent."""

    def read_chunks(file: IO[bytes]) -> Iterator[bytes]:
        with file:
            while chunk := file.read(RESPONSE_CHUNK_BYTES):
                yield chunk

    with translate_temp_file_errors():
        if (size_bytes := path.stat().st_size) <= RESPONSE_CHUNK_BYTES:
            return Response(path.read_bytes(), 200, headers, media_type)
        chunks = read_chunks(path.open("rb"))
    return StreamingResponse(chunks, 200, {**headers, "Content-Length": str(size_bytes)}, media_type)
