"""Connections and transactions with the same semantics on SQLite and PostgreSQL."""

import logging
import sqlite3
import threading
from collections.abc import Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager, nullcontext, suppress
from pathlib import Path

import sqlalchemy as sa

from app.core.errors import InvalidInput, NotFound, Unavailable
from app.core.settings import Settings
from app.storage import postgres, sqlite

_log = logging.getLogger("samplewise.storage")


def split_batches[Item](items: Sequence[Item], size: int = 500) -> Iterator[Sequence[Item]]:
    """Yield consecutive slices of `items`. The default `size` fits one statement's parameter limit."""
    return (items[start : start + size] for start in range(0, len(items), size))


def _describe_outage(error: sa.exc.SQLAlchemyError) -> Unavailable | None:
    """Return the error to report if the database's state caused `error`, and None if the statement did."""
    cause = getattr(error, "orig", error)
    result_code, sqlstate = sqlite.get_result_code(cause), postgres.get_sqlstate(cause)
    if result_code == sqlite3.SQLITE_FULL or sqlstate == postgres.DISK_FULL:
        return Unavailable("The database's disk is full. Free some space and retry.", code="storage_full")
    if result_code == sqlite3.SQLITE_READONLY or sqlstate == postgres.READ_ONLY:
        detail = "The database is read-only. Retry later."
    elif sqlstate == postgres.INSUFFICIENT_PRIVILEGE:
        detail = "The database role lacks a privilege, which the log names. Grant it and retry."
    elif isinstance(error, sa.exc.OperationalError | sa.exc.InterfaceError | sa.exc.TimeoutError):
        detail = "The database is unavailable; the log has the cause. Retry later."
    else:
        return None
    return Unavailable(detail, code="database_unavailable")


@contextmanager
def translate_database_errors() -> Iterator[None]:
    try:
        yield
    except sa.exc.SQLAlchemyError as error:
        if not (outage := _describe_outage(error)):
            raise
        # The cause names hosts and users, so it goes only to the log.
        _log.warning("database.unavailable: %s", str(getattr(error, "orig", error)).partition("\n")[0])
        raise outage from error


def _parse_url(url: str) -> sa.URL:
    try:
        parsed = sa.make_url(url)
    except sa.exc.ArgumentError, ValueError:
        parsed = None
    if not parsed or not parsed.database or not parsed.drivername.startswith(("sqlite", "postgres")):
        raise InvalidInput(
            "SAMPLEWISE_DATABASE_URL: give postgresql://USER:PASSWORD@HOST/DATABASE or sqlite:///FILE.",
            code="invalid_settings",
        )
    return parsed


def check_store_exists(settings: Settings, *, allow_new_absolute: bool = False) -> None:
    """Raise `NotFound` if opening the store would create a local one.

    With `allow_new_absolute`, only paths that depend on the working directory must exist.
    """
    url = _parse_url(settings.database_url)
    paths = [Path(settings.store).expanduser() / "files"] if settings.store_is_local else []
    if url.drivername.startswith("sqlite"):
        paths.append(Path(url.database or ""))
    for path in paths:
        if not path.exists() and not (allow_new_absolute and path.is_absolute()):
            raise NotFound(
                f"There is no store at {path.absolute().parent}. Run this command in the directory where "
                "`samplewise serve` has been started, or set SAMPLEWISE_STORE to the absolute path of the "
                "service's store, and SAMPLEWISE_DATABASE_URL if the service uses it.",
                code="store_not_found",
            )


class Database:
    def __init__(self, url: str) -> None:
        parsed = _parse_url(url)
        self.is_sqlite = parsed.drivername.startswith("sqlite")
        with translate_database_errors():
            self.engine = sqlite.create_engine(parsed) if self.is_sqlite else postgres.create_engine(parsed)
        # For libraries that create an engine of their own.
        self.connect_arguments = (
            sqlite.get_connect_arguments() if self.is_sqlite else postgres.get_connect_arguments(parsed)
        )
        # SQLite's busy handler polls; a lock passes between threads without that delay.
        self._write_lock: AbstractContextManager[object] = (
            threading.Lock() if self.is_sqlite else nullcontext()
        )

    @property
    def clock(self) -> sa.ColumnElement[float]:
        """The database's Unix time in seconds, which is consistent across machines."""
        postgres = "extract(epoch from clock_timestamp())"
        return sa.literal_column("strftime('%s', 'now') + 0" if self.is_sqlite else postgres, sa.Float)

    @contextmanager
    def begin_snapshot(self) -> Iterator[sa.Connection]:
        """Begin a read transaction in which every statement sees the same snapshot."""
        with translate_database_errors(), self.engine.connect() as connection:
            if self.is_sqlite:
                connection.exec_driver_sql("BEGIN")
            else:
                connection.execution_options(isolation_level="REPEATABLE READ")
            yield connection

    @contextmanager
    def begin_transaction(self) -> Iterator[sa.Connection]:
        """Begin a transaction whose writes do not depend on its reads."""
        with self._write_lock, translate_database_errors(), self.engine.begin() as connection:
            if self.is_sqlite:
                connection.exec_driver_sql("BEGIN IMMEDIATE")
            yield connection

    @contextmanager
    def begin_serialized_transaction(self) -> Iterator[sa.Connection]:
        """Begin a transaction that holds a global lock, so that its checks remain valid until commit."""
        with self.begin_transaction() as connection:
            if not self.is_sqlite:
                connection.execute(postgres.TAKE_GLOBAL_LOCK)
            yield connection

    def check_ready(self) -> None:
        with self.begin_snapshot() as connection:
            if self.is_sqlite:
                connection.execute(sa.select(1))
            else:
                postgres.check_writable(connection)

    def erase_deleted_rows(self) -> None:
        """Truncate SQLite's WAL unless it is in use: `secure_delete` does not erase deleted rows there."""
        if self.is_sqlite:
            with self._write_lock, suppress(sa.exc.OperationalError), self.engine.connect() as connection:
                connection.detach()
                connection.exec_driver_sql("PRAGMA busy_timeout=200")
                connection.exec_driver_sql("PRAGMA wal_checkpoint(TRUNCATE)")

    def close(self) -> None:
        self.engine.dispose()
