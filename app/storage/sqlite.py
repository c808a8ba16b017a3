"""The engine of a SQLite database, configured so that a commit survives a power loss."""

import sqlite3
import time
from contextlib import suppress
from pathlib import Path
from typing import Any

import sqlalchemy as sa

from app.core.errors import Unavailable

_BUSY_TIMEOUT_SECONDS = 30


class _Connection(sqlite3.Connection):
    def __init__(self, *arguments: Any, **options: Any) -> None:
        super().__init__(*arguments, **options)
        # On macOS a plain fsync leaves the data in the drive's cache. Other systems ignore `fullfsync`.
        self.executescript(
            "PRAGMA synchronous=EXTRA; PRAGMA fullfsync=ON; PRAGMA foreign_keys=ON; PRAGMA secure_delete=ON"
        )


def get_connect_arguments() -> dict[str, Any]:
    return {"timeout": _BUSY_TIMEOUT_SECONDS, "factory": _Connection}


def get_result_code(error: object) -> int:
    """Return the primary SQLite result code of `error`, without the extended bits."""
    return getattr(error, "sqlite_errorcode", 0) & 0xFF


def has_wal_reset_bug() -> bool:
    """Return whether a checkpoint concurrent with a commit can corrupt a database in WAL mode."""
    version = sqlite3.sqlite_version_info
    has_backport = (3, 44, 6) <= version < (3, 45) or (3, 50, 7) <= version < (3, 51)
    return version < (3, 51, 3) and not has_backport


def create_engine(url: sa.URL) -> sa.Engine:
    file = Path(url.database or "")
    directory = file.parent
    try:
        directory.mkdir(mode=0o700, parents=True, exist_ok=True)
        # An existing directory may be world-readable. SQLite gives its journal the mode of this file.
        with suppress(FileExistsError):
            file.touch(mode=0o600, exist_ok=False)
    except OSError as error:
        raise Unavailable(f"The directory {directory} cannot hold the database: {error.strerror}.") from error
    engine = sa.create_engine(url, connect_args=get_connect_arguments(), max_overflow=-1)
    journal_mode = "DELETE" if has_wal_reset_bug() else "WAL"
    deadline = time.monotonic() + _BUSY_TIMEOUT_SECONDS
    while True:
        try:
            with engine.connect() as connection:
                connection.exec_driver_sql(f"PRAGMA journal_mode={journal_mode}")
            return engine
        except sa.exc.OperationalError as error:
            # This pragma fails instead of blocking when another process runs it concurrently.
            if get_result_code(error.orig) != sqlite3.SQLITE_BUSY or time.monotonic() > deadline:
                raise
            time.sleep(0.02)
