"""A streaming multipart parser that writes files to disk and hashes them as they arrive.

Starlette's parser creates unnamed temporary files, which a worker process cannot open.
"""

import hashlib
import os
import re
import tempfile
from collections.abc import AsyncIterator, Callable, Collection, Iterable, Mapping
from contextlib import asynccontextmanager, suppress
from dataclasses import dataclass, field
from pathlib import Path
from typing import IO, Any
from urllib.parse import parse_qsl

from fastapi import Request
from python_multipart.exceptions import FormParserError
from python_multipart.multipart import MultipartParser, parse_options_header
from starlette.concurrency import run_in_threadpool

from app.api.bodies import batch_chunks, get_temp_directory, translate_temp_file_errors
from app.api.transfer import is_multipart
from app.core.errors import BadRequest, InvalidInput, LimitExceeded, UnsupportedFormat, error_field_context

_MAX_FIELD_BYTES = 64 * 1024
# Parsing this many bytes, or deleting this many files, costs less than dispatching to a thread.
_MAX_BATCH_BYTES_INLINE = 16 * 1024
_MAX_FILES_REMOVED_INLINE = 2


@dataclass(frozen=True)
class Upload:
    path: Path
    sha256: str
    size: int
    filename: str

    @property
    def suffix(self) -> str:
        """The extension of `filename`, such as `.jpg`, if it is safe in a header; otherwise empty."""
        return found[0] if (found := re.search(r"\.[a-z0-9]{1,4}\Z", self.filename.lower())) else ""


@dataclass
class MultipartForm:
    # The files of each field, in request order.
    uploads: dict[str, list[Upload]] = field(default_factory=dict)
    fields: dict[str, str] = field(default_factory=dict)

    @property
    def files(self) -> dict[str, Upload]:
        return {name: uploads[0] for name, uploads in self.uploads.items()}


@dataclass
class _PartReceiver:
    """Parser callbacks that write a file part to disk and a text part to memory."""

    temp_directory: Path
    files: Collection[str]
    fields: Collection[str]
    max_file_bytes: int | None
    max_files_per_field: int
    hash_files: bool
    form: MultipartForm = field(default_factory=MultipartForm)
    completed_file_count: int = 0
    complete: bool = False
    paths: list[Path] = field(default_factory=list)
    _file: IO[bytes] | None = None

    def on_part_begin(self) -> None:
        self._header = [b"", b""]
        self._disposition: dict[bytes, bytes] = {}
        self._file = None
        self._text = b""
        self._size = 0
        self._hash = hashlib.sha256()

    def on_header_field(self, data: bytes, start: int, end: int) -> None:
        self._header[0] += data[start:end]

    def on_header_value(self, data: bytes, start: int, end: int) -> None:
        self._header[1] += data[start:end]

    def on_header_end(self) -> None:
        if self._header[0].lower() == b"content-disposition":
            self._disposition = parse_options_header(self._header[1])[1]
        self._header = [b"", b""]

    def on_headers_finished(self) -> None:
        name = self._name = self._disposition.get(b"name", b"").decode(errors="replace")
        with error_field_context(name):
            if name not in self.files and name not in self.fields:
                expected = ", ".join([*self.files, *self.fields])
                raise InvalidInput(f"not a form field of this route, which takes {expected}.")
            if name in self.files and b"filename" not in self._disposition:
                raise InvalidInput(f"sent as text, not as a file. With curl, write -F {name}=@FILE.")
            file_count = len(self.form.uploads.get(name, ()))
            if name in self.form.fields or file_count == self.max_files_per_field == 1:
                raise InvalidInput("sent twice. Send it once.")
            if file_count == self.max_files_per_field:
                raise LimitExceeded(f"more than {file_count} files. Split them over several requests.")
        if name in self.files:
            descriptor, path = tempfile.mkstemp(dir=self.temp_directory)
            self.paths.append(Path(path))
            self._file = os.fdopen(descriptor, "wb")

    def on_part_data(self, data: bytes, start: int, end: int) -> None:
        self._size += end - start
        limit = self.max_file_bytes if self._file else _MAX_FIELD_BYTES
        if limit and self._size > limit:
            with error_field_context(self._name):
                raise LimitExceeded(f"larger than the limit of {limit:,} bytes. Send a smaller one.")
        chunk = memoryview(data)[start:end]
        if self._file:
            if self.hash_files:
                self._hash.update(chunk)
            self._file.write(chunk)
        else:
            self._text += chunk

    def on_part_end(self) -> None:
        if not self._file:
            self.form.fields[self._name] = self._text.decode(errors="replace")
            return
        self._file.close()
        filename = self._disposition.get(b"filename", b"").decode(errors="replace")
        sha256 = self._hash.hexdigest() if self.hash_files else ""
        upload = Upload(self.paths[-1], sha256, self._size, filename)
        self.form.uploads.setdefault(self._name, []).append(upload)
        self.completed_file_count += 1

    def on_end(self) -> None:
        self.complete = True

    async def discard_files(self) -> None:
        if self._file:
            with suppress(OSError):  # Flushing the buffer also fails on a full disk.
                self._file.close()
        if len(self.paths) > _MAX_FILES_REMOVED_INLINE:
            await run_in_threadpool(remove_files, self.paths)
        else:
            remove_files(self.paths)


def remove_files(paths: Iterable[Path]) -> None:
    for path in paths:
        path.unlink(missing_ok=True)


def _parse_chunks(parser: MultipartParser, chunks: Iterable[bytes]) -> None:
    for chunk in chunks:
        parser.write(chunk)


async def _parse_body(
    request: Request, receiver: _PartReceiver, on_file_complete: Callable[[MultipartForm], None]
) -> None:
    media_type, options = parse_options_header(request.headers.get("content-type"))
    if media_type.lower() != b"multipart/form-data" or b"boundary" not in options:
        example = " ".join(f"-F {name}=@FILE" for name in receiver.files)
        raise UnsupportedFormat(f"The body must be multipart/form-data, as with curl {example}.")
    callbacks: Any = {name: getattr(receiver, name) for name in vars(_PartReceiver) if name.startswith("on_")}
    try:
        parser = MultipartParser(options[b"boundary"], callbacks)
        async for batch in batch_chunks(request.stream()):
            earlier_count = receiver.completed_file_count
            if sum(map(len, batch)) > _MAX_BATCH_BYTES_INLINE:
                await run_in_threadpool(_parse_chunks, parser, batch)
            else:
                _parse_chunks(parser, batch)
            for _ in range(earlier_count, receiver.completed_file_count):
                on_file_complete(receiver.form)
    except FormParserError as error:
        raise BadRequest(f"The multipart body is malformed: {error}") from error
    if not receiver.complete:
        raise BadRequest("The multipart body ends before its closing boundary. Send it again.")


async def _parse_text_body(request: Request, receiver: _PartReceiver) -> None:
    """Parse a form without files, which HTTP clients send URL-encoded or, if it is empty, not at all."""
    body = b""
    async for chunk in request.stream():
        if len(body := body + chunk) > _MAX_FIELD_BYTES:
            break
    fields = dict(parse_qsl(body.decode(errors="replace"), keep_blank_values=True))
    if len(body) > _MAX_FIELD_BYTES or not fields.keys() <= set(receiver.fields):
        names = ", ".join([*receiver.files, *receiver.fields])
        raise UnsupportedFormat(f"The body must be multipart/form-data with any of the fields {names}.")
    receiver.form.fields = fields


@asynccontextmanager
async def receive_form(
    request: Request,
    *,
    files: Collection[str],
    fields: Collection[str] = (),
    optional_fields: Collection[str] = (),
    require_files: bool = True,
    max_body_bytes: int | None = None,
    max_file_bytes: int | None = None,
    max_files_per_field: int = 1,
    hash_files: bool = True,
    on_file_complete: Callable[[MultipartForm], None] = lambda _: None,
) -> AsyncIterator[MultipartForm]:
    """Parse the request body. The uploaded files are deleted on exit.

    A route that neither audits nor stores its files passes `hash_files=False`, which leaves `sha256` empty.
    """
    request.state.body_reader.max_bytes = max_body_bytes or request.state.settings.max_upload_bytes
    receiver = _PartReceiver(
        get_temp_directory(request),
        files,
        [*fields, *optional_fields],
        max_file_bytes,
        max_files_per_field,
        hash_files,
    )
    try:
        with translate_temp_file_errors():
            if require_files or is_multipart(request.headers):
                await _parse_body(request, receiver, on_file_complete)
            else:
                await _parse_text_body(request, receiver)
        for name in [*files, *fields] if require_files else fields:
            if name not in receiver.form.uploads and name not in receiver.form.fields:
                with error_field_context(name):
                    raise InvalidInput("missing. Send it as a multipart form field of that name.")
        yield receiver.form
    finally:
        await receiver.discard_files()


def describe_form_body(
    *,
    files: Mapping[str, str],
    fields: Mapping[str, Mapping[str, Any]] = {},
    optional: Collection[str] = (),
    repeated: bool = False,
) -> dict[str, Any]:
    """Return a route's `openapi_extra`. `files` maps names to descriptions, `fields` to JSON schemas."""
    binary = {"type": "string", "format": "binary"}
    file_schema = {"type": "array", "items": binary, "minItems": 1} if repeated else binary
    file_properties = {name: {**file_schema, "description": text} for name, text in files.items()}
    schema = {
        "type": "object",
        "properties": {**fields, **file_properties},
        "required": [name for name in (*fields, *files) if name not in optional],
        "additionalProperties": False,
    }
    return {
        "requestBody": {
            "required": bool(schema["required"]),
            "content": {"multipart/form-data": {"schema": schema}},
        }
    }
