"""Adapts paths, bytes and file objects to httpx's multipart encoder."""

import io
import os
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager, nullcontext
from pathlib import Path
from typing import IO, Any, cast

from samplewise.errors import InvalidInputError

type FileContent = str | os.PathLike[str] | bytes | IO[bytes]
type File = FileContent | tuple[str, FileContent]
"""A path, bytes or a binary file object; optionally as `(file_name, content)`."""
type ProgressCallback = Callable[[int, int], object]
"""Receives the number of bytes sent and the total."""

_CHUNK_BYTES = 2**20
_SYSTEM_FILE_NAMES = {"thumbs.db", "desktop.ini", "__macosx"}


def walk_files(directory: Path) -> Iterator[Path]:
    """Yield the files below `directory` in sorted order, except hidden, system and Office lock files."""
    for path in sorted(directory.iterdir()):
        if path.name.startswith((".", "~$")) or path.name.lower() in _SYSTEM_FILE_NAMES:
            continue
        if not path.is_dir():
            yield path
        elif not directory.resolve().is_relative_to(path.resolve()):  # A link to a parent is a cycle.
            yield from walk_files(path)


def list_dataset_files(source: File) -> list[tuple[str, File]]:
    """Return the `file` form fields for a single file, or for the files of a directory with their paths."""
    if isinstance(source, str | os.PathLike) and (directory := Path(source)).is_dir():
        return [("file", (path.relative_to(directory).as_posix(), path)) for path in walk_files(directory)]
    return [("file", source)]


def list_given_files(**files: File | None) -> list[tuple[str, File]]:
    return [(field, file) for field, file in files.items() if file is not None]


def replace_surrogates(text: str) -> str:
    """Make `text` encodable as UTF-8. Undecodable file names and arguments contain lone surrogates."""
    return text.encode(errors="replace").decode()


def label_files(field: str, files: File | Sequence[File]) -> list[tuple[str, File]]:
    """Return a `(field, file)` pair for one file, or for each file of a list."""
    is_named_file = isinstance(files, tuple) and len(files) == 2 and isinstance(files[0], str)
    if isinstance(files, list | tuple) and not is_named_file:
        return [(field, cast(File, file)) for file in files]
    if is_named_file and _is_path_pair(*cast(tuple[str, FileContent], files)):
        raise InvalidInputError(
            f"{field}: a tuple of two items is (file_name, content), but both are paths of existing files. "
            "Pass a list to send both files.",
            code="invalid_input",
        )
    return [(field, cast(File, files))]


def _is_path_pair(name: str, content: FileContent) -> bool:
    if not isinstance(content, str | os.PathLike):
        return False
    return Path(name).is_file() and Path(content).is_file() and not Path(name).samefile(content)


def build_file_parts(files: Iterable[tuple[str, File]], on_progress: ProgressCallback | None) -> list[Any]:
    """Convert `(form_field, file)` pairs to the `files` argument of httpx."""
    parts, total_bytes = [], 0

    def report_progress(sent_bytes: int) -> None:
        if on_progress:
            on_progress(sent_bytes, total_bytes)

    for field, file in files:
        name, content = file if isinstance(file, tuple) else (None, file)
        reader = _UploadReader(content, total_bytes, report_progress)
        parts.append((field, (replace_surrogates(name or Path(reader.name).name or field), reader)))
        total_bytes += reader.size
    return parts


class _UploadReader:
    """A rewindable file for httpx. A path is open only during a read, so uploads hold no file descriptors."""

    def __init__(self, content: FileContent, start_offset: int, on_progress: Callable[[int], None]) -> None:
        self._start_offset, self._on_progress, self._position = start_offset, on_progress, 0
        if isinstance(content, io.TextIOBase):
            raise TypeError("A file object must be opened in binary mode.")
        if isinstance(content, bytes | bytearray | memoryview):
            content = io.BytesIO(content)
        self._source = Path(content) if isinstance(content, str | os.PathLike) else content
        self.name = str(self._source if isinstance(self._source, Path) else getattr(content, "name", ""))
        with self._open_source() as file:
            if file.seekable():
                self.size = file.seek(0, os.SEEK_END)
            else:  # A pipe can be read only once, and a retry needs its content again.
                self._source = io.BytesIO(file.read())
                self.size = self._source.seek(0, os.SEEK_END)

    def tell(self) -> int:
        return self._position

    def seek(self, offset: int, whence: int = os.SEEK_SET) -> int:
        self._position = offset + (self.size if whence == os.SEEK_END else 0)
        return self._position

    def read(self, _: int) -> bytes:
        self._on_progress(self._start_offset + self._position)
        expected_bytes = min(_CHUNK_BYTES, self.size - self._position)
        with self._open_source() as file:
            file.seek(self._position)
            chunk = file.read(_CHUNK_BYTES)
        if len(chunk) != expected_bytes:
            detail = f"{self.name} changed size during the upload. Retry when it is completely written."
            raise InvalidInputError(detail, code="unreadable_file")
        self._position += len(chunk)
        return chunk

    @contextmanager
    def _open_source(self) -> Iterator[IO[bytes]]:
        """Open the source, and translate OSError so that it is not retried as a network error."""
        source = self._source
        try:
            with source.open("rb") if isinstance(source, Path) else nullcontext(source) as file:
                yield file
        except OSError as error:
            detail = f"{self.name} cannot be read: {error.strerror or error}."
            raise InvalidInputError(detail, code="unreadable_file") from error
