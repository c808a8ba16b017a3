"""The engine of a PostgreSQL database. Its connections keep no session state, as PgBouncer requires."""

import time
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import sqlalchemy as sa

from app.core.errors import InvalidInput, Unavailable

# SQLSTATE codes.
DISK_FULL, READ_ONLY, INSUFFICIENT_PRIVILEGE = "53100", "25006", "42501"

# A process that hangs while holding the lock loses its session, which releases the lock.
TAKE_GLOBAL_LOCK = sa.text(
    "SELECT set_config('lock_timeout', '30s', true), "
    "set_config('idle_in_transaction_session_timeout', '60s', true), "
    "pg_advisory_xact_lock(hashtext('samplewise'))"
)
_CONNECT_ARGUMENTS = {
    "connect_timeout": 3,
    "keepalives_idle": 10,
    "keepalives_interval": 5,
    "tcp_user_timeout": 20_000,
    "client_encoding": "utf8",
    "prepare_threshold": None,
}


def get_connect_arguments(url: sa.URL) -> dict[str, Any]:
    return {name: value for name, value in _CONNECT_ARGUMENTS.items() if name not in url.query}


def get_sqlstate(error: object) -> str | None:
    return getattr(error, "sqlstate", None)


def create_engine(url: sa.URL) -> sa.Engine:
    engine = sa.create_engine(
        url.set(drivername="postgresql+psycopg"),
        connect_args=get_connect_arguments(url),
        pool_pre_ping=True,
        pool_timeout=10,
    )

    @sa.event.listens_for(engine, "handle_error")
    def discard_read_only_connections(context: sa.engine.ExceptionContext) -> None:
        # They would stay read-only after a failover or a change of `default_transaction_read_only`.
        if get_sqlstate(context.original_exception) == READ_ONLY:
            context.is_disconnect = True

    return engine


def check_encoding(connection: sa.Connection) -> None:
    if (encoding := connection.exec_driver_sql("SHOW server_encoding").scalar()) != "UTF8":
        raise InvalidInput(
            f"SAMPLEWISE_DATABASE_URL: the database's encoding is {encoding}, but it must be UTF8. "
            "Create one with `createdb --encoding UTF8 --locale C --template template0 NAME`, "
            "and move any data into it with pg_dump.",
            code="invalid_settings",
        )


def check_writable(connection: sa.Connection) -> None:
    """Raise unless the role can write to the tables, and DBOS's tables exist or can be created."""
    connection.exec_driver_sql("DELETE FROM holds WHERE false")
    has_job_tables = sa.func.to_regclass("dbos_migrations").is_not(None)
    can_create_tables = sa.func.has_schema_privilege(sa.func.current_schema(), "CREATE")
    if not connection.scalar(sa.select(has_job_tables | can_create_tables)):
        raise Unavailable(
            "The database role cannot create the job tables. Grant it CREATE on its schema.",
            code="database_unavailable",
        )


@contextmanager
def hold_migration_lock(engine: sa.Engine) -> Iterator[None]:
    """Exclude other processes by a transaction's lock, since a session's lock fails behind PgBouncer.

    It polls, because `CREATE INDEX CONCURRENTLY` would wait for a statement that blocks on the lock.
    """
    with engine.begin() as connection:
        while not connection.scalar(sa.text("SELECT pg_try_advisory_xact_lock(hashtext('samplewise.jobs'))")):
            time.sleep(0.2)
        yield
