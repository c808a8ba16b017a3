"""Private temporary directories."""

import fcntl
import os
import shutil
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

_DIRECTORY_PREFIX = "samplewise-scratch-"


@contextmanager
def _lock_directory(directory: Path) -> Iterator[None]:
    descriptor = os.open(directory, os.O_RDONLY)
    try:
        fcntl.flock(descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)
        yield
    finally:
        os.close(descriptor)


@contextmanager
def create_temp_directory() -> Iterator[Path]:
    """Yield a private directory for uploads, after deleting those left by killed processes."""
    parent_directory = Path(tempfile.gettempdir())
    parent_directory.mkdir(parents=True, exist_ok=True)
    for stale_directory in parent_directory.glob(f"{_DIRECTORY_PREFIX}*"):
        with suppress(OSError), _lock_directory(stale_directory):
            shutil.rmtree(stale_directory)
    initial_directory = Path(tempfile.mkdtemp())
    with _lock_directory(initial_directory):
        # Rename it only after locking it, or a concurrently starting process could delete it as stale.
        directory = initial_directory.rename(
            initial_directory.with_name(_DIRECTORY_PREFIX + initial_directory.name)
        )
        try:
            yield directory
        finally:
            shutil.rmtree(directory, ignore_errors=True)
