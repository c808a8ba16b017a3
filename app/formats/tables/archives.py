"""Uniform read access to the files of a ZIP, a directory or a multipart form, without extracting them."""

import copy
import io
import posixpath
import re
import tempfile
import unicodedata
import zipfile
import zlib
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import IO

import inflate64

from app.core.errors import InvalidInput, LimitExceeded, UnreadableFile, UnsupportedFormat
from app.formats.tables.row_errors import quote_text

MAX_FILES = 250_000
MAX_UNPACKED_BYTES = 100 * 2**30
# Scans, meshes and tables compress by at most 20 times, a decompression bomb by 1,000.
MAX_COMPRESSION_RATIO = 200
_MIN_CHECKED_BYTES = 64 * 2**20

ZIP_MAGIC = b"PK\x03\x04"
# The others start an empty archive and a split archive.
ZIP_SIGNATURES = (ZIP_MAGIC, b"PK\x05\x06", b"PK\x07\x08")
_DIRECTORY_ENTRY = b"PK\x01\x02"
# Exceeds the size of any central directory entry, so a block without one precedes the directory.
_SCAN_BLOCK_BYTES = 2**19
_ENCRYPTED_FLAG = 0x1
_UTF8_FLAG = 0x800
# Windows Explorer uses this method for large archives.
_DEFLATE64 = 9
# Deflate64 expands up to 30,000 times, and the inflater has no output limit.
_INFLATE_BLOCK_BYTES = 4096
_CORRUPTION_ERRORS = (zipfile.BadZipFile, zlib.error, EOFError)
_HEADER_ERRORS = (*_CORRUPTION_ERRORS, ValueError, OverflowError, NotImplementedError, OSError)
_ABSOLUTE = re.compile(r"/|[A-Za-z]:/")


@dataclass(frozen=True, slots=True)
class ArchiveMember:
    size: int
    open: Callable[[], IO[bytes]]
    # Windows encodes names in a DOS code page and macOS in UTF-8, both without a flag, so either may match.
    utf8_name: str = ""
    # None for a member of a ZIP.
    path: Path | None = None


class Archive:
    """Member names use forward slashes and Unicode NFC."""

    def __init__(self, members: Mapping[str, ArchiveMember]) -> None:
        self.members = {name: member for name, member in members.items() if not _is_metadata_file(name)}
        self._by_folded_name: dict[str, set[str]] = defaultdict(set)
        for name in self.members:
            for spelling in self._get_spellings(name):
                self._by_folded_name[spelling.casefold()].add(name)

    def find_member(self, raw_path: str, table: str) -> str:
        """Return the member that `raw_path`, written in the member `table`, refers to."""
        relative = raw_path.replace("\\", "/")
        expected = {
            _normalize_path(posixpath.join(posixpath.dirname(name), relative))
            for name in self._get_spellings(table)
        }
        if any(map(_is_outside_root, expected)) or _ABSOLUTE.match(relative):
            raise InvalidInput(
                f"{quote_text(raw_path)} is outside the dataset; use paths relative to the table's directory"
            )
        # Windows and macOS ignore letter case, so a path that works for its author may differ in it.
        similar = {name for path in expected for name in self._by_folded_name.get(path.casefold(), ())}
        candidates = {name for name in similar if self._get_spellings(name) & expected} or similar
        if not candidates:
            hint = "" if raw_path.isascii() else "; if it exists, create the ZIP with UTF-8 file names"
            raise InvalidInput(f"the file {quote_text(raw_path)} is missing{hint}")
        if len(candidates) > 1:
            raise InvalidInput(
                f"{quote_text(raw_path)} could be {' or '.join(map(quote_text, sorted(candidates)))}"
            )
        (found,) = candidates
        if not self.members[found].size:
            raise InvalidInput(f"the file {quote_text(raw_path)} is empty")
        return found

    def find_table(self, stem: str, directory: str | None, notes: list[str]) -> str:
        """Return the table named `stem` in `directory`, or the least nested one if that is None."""
        names = [n for n in self.members if is_table(n, stem) and directory in (None, posixpath.dirname(n))]
        if not names:
            location = "" if directory is None else " beside its labels"
            raise InvalidInput(f"The dataset has no {stem}.csv or {stem}.xlsx{location}; add one.")
        min_depth = min(name.count("/") for name in names)
        names = sorted(name for name in names if name.count("/") == min_depth)
        selected, *others = [name for name in names if name.lower().endswith((".csv", ".csv.gz"))] or names
        if others or len(set(map(posixpath.dirname, names))) > 1:
            first, last = quote_text(names[0]), quote_text(names[-1])
            raise InvalidInput(f"The dataset has both {first} and {last}; keep one.")
        notes += [f"{quote_text(n)} is not used: {quote_text(selected)} is." for n in names if n != selected]
        return selected

    def read_member(self, name: str) -> bytes:
        with self.open_member(name) as stream:
            return stream.read()

    def _get_spellings(self, name: str) -> set[str]:
        return {name, self.members[name].utf8_name or name}

    @contextmanager
    def open_member(self, name: str) -> Iterator[IO[bytes]]:
        corrupt_error = UnreadableFile(f"{quote_text(name)} is corrupt or truncated; create the ZIP again.")
        try:
            stream = self.members[name].open()
        except _HEADER_ERRORS as error:
            raise corrupt_error from error
        try:
            with stream:
                yield stream
        except _CORRUPTION_ERRORS as error:
            raise corrupt_error from error


def is_table(name: str, stem: str) -> bool:
    # Windows hides extensions, which leads to names such as labels.csv.csv.
    return bool(re.search(rf"(?i)(?:^|/){stem}(?:\.csv)?\.(?:csv|tsv|txt|xlsx|ods)(?:\.gz)?$", name))


def open_directory_archive(directory: Path) -> Archive:
    paths = (path for path in directory.rglob("*") if path.is_file())
    return Archive(
        {_normalize_path(path.relative_to(directory).as_posix()): _build_file_member(path) for path in paths}
    )


def open_upload_archive(files: Iterable[tuple[str, Path]]) -> Archive:
    """Return an archive of separately uploaded `files`, each given as its dataset path and local path."""
    members: dict[str, ArchiveMember] = {}
    for raw_path, path in files:
        # Multipart forms percent-encode these two characters in file names.
        name = _normalize_path(raw_path.replace("%22", '"').replace("%5C", "/"))
        if name in members:
            raise InvalidInput(
                f"Two files are named {quote_text(name)}; send each with its path in the dataset."
            )
        members[name] = _build_file_member(path)
    return Archive(members)


def _build_file_member(path: Path) -> ArchiveMember:
    return ArchiveMember(path.stat().st_size, lambda: path.open("rb"), path=path)


@contextmanager
def open_zip_archive(file: IO[bytes], *, max_unpacked_bytes: int = MAX_UNPACKED_BYTES) -> Iterator[Archive]:
    packed_bytes = file.seek(0, io.SEEK_END)
    try:
        _check_central_directory(file, packed_bytes)
        archive = zipfile.ZipFile(file)
    except _HEADER_ERRORS as error:
        raise UnreadableFile("The ZIP is corrupt or truncated; create the ZIP again.") from error
    with archive:
        entries = archive.infolist()
        _check_file_count(len(entries))
        check_unpacked_size("The ZIP", sum(e.file_size for e in entries), packed_bytes, max_unpacked_bytes)
        members: dict[str, ArchiveMember] = {}
        for entry in entries:
            if entry.filename.endswith(("/", "\\")):
                continue
            name = _validate_entry(entry)
            if name in members:
                raise InvalidInput(f"The ZIP contains two files named {quote_text(name)}; keep one.")
            members[name] = ArchiveMember(
                entry.file_size, partial(_open_entry, archive, entry), _decode_utf8_name(entry)
            )
        yield Archive(members)


def _open_entry(archive: zipfile.ZipFile, entry: zipfile.ZipInfo) -> IO[bytes]:
    if entry.compress_type != _DEFLATE64:
        return archive.open(entry)
    # zipfile lacks Deflate64, so it reads the entry as stored, without a checksum.
    raw_entry, inflater, checksum = copy.copy(entry), inflate64.Inflater(), 0
    raw_entry.compress_type, raw_entry.file_size = zipfile.ZIP_STORED, entry.compress_size
    del raw_entry.CRC
    with archive.open(raw_entry) as source, ExitStack() as stack:
        output = stack.enter_context(tempfile.TemporaryFile())
        while output.tell() <= entry.file_size and (block := source.read(_INFLATE_BLOCK_BYTES)):
            output.write(content := inflater.inflate(block))
            checksum = zlib.crc32(content, checksum)
        if (output.tell(), checksum) != (entry.file_size, entry.CRC):
            raise zipfile.BadZipFile
        stack.pop_all()
    output.seek(0)
    return output


def check_unpacked_size(name: str, unpacked_bytes: int, packed_bytes: int, limit_bytes: int) -> None:
    if unpacked_bytes > limit_bytes:
        raise LimitExceeded(f"{name} unpacks to more than {limit_bytes // 2**20:,} MiB; split the dataset.")
    if unpacked_bytes > max(_MIN_CHECKED_BYTES, MAX_COMPRESSION_RATIO * packed_bytes):
        raise LimitExceeded(
            f"{name} unpacks to more than {MAX_COMPRESSION_RATIO} times its size; send it uncompressed."
        )


def _check_central_directory(file: IO[bytes], size: int) -> None:
    """Count the entries from the end of `file`, because zipfile takes seconds to parse millions."""
    entries = 0
    for end in range(size, 0, -_SCAN_BLOCK_BYTES):
        start = file.seek(max(0, end - _SCAN_BLOCK_BYTES))
        if not (found := file.read(end - start).count(_DIRECTORY_ENTRY)):
            return
        entries += found
        _check_file_count(entries)


def _check_file_count(count: int) -> None:
    if count > MAX_FILES:
        raise LimitExceeded(f"The ZIP contains more than {MAX_FILES:,} files; split the dataset.")


def _decode_utf8_name(entry: zipfile.ZipInfo) -> str:
    raw_name = entry.orig_filename.encode("utf-8" if entry.flag_bits & _UTF8_FLAG else "cp437")
    return _normalize_path(raw_name.decode(errors="replace"))


def _validate_entry(entry: zipfile.ZipInfo) -> str:
    name = _normalize_path(entry.filename)
    if _is_outside_root(name):
        raise InvalidInput(
            f"The ZIP's entry {quote_text(name)} points outside it; compress the directory itself."
        )
    if entry.flag_bits & _ENCRYPTED_FLAG:
        raise UnreadableFile("The ZIP is encrypted; create it again without a password.")
    if entry.compress_type not in (zipfile.ZIP_STORED, zipfile.ZIP_DEFLATED, _DEFLATE64):
        raise UnsupportedFormat(
            f"{quote_text(name)} is compressed with an unsupported method; create the ZIP with Deflate, "
            "or upload the directory with `samplewise datasets upload`."
        )
    return name


def _normalize_path(path: str) -> str:
    return posixpath.normpath(unicodedata.normalize("NFC", path).replace("\\", "/"))


def _is_outside_root(name: str) -> bool:
    return name.partition("/")[0] == ".." or bool(_ABSOLUTE.match(name))


def _is_metadata_file(name: str) -> bool:
    """Return whether `name` is a macOS resource fork or an Office lock file."""
    return "__MACOSX/" in name or posixpath.basename(name).startswith(("._", "~$"))
