"""Upgrades the database schema to this release's revision."""

from pathlib import Path

import sqlalchemy as sa

from app.core.errors import Unavailable
from app.storage import postgres
from app.storage.blob_store import BlobStore
from app.storage.database import Database

# The latest revision. Comparing against it avoids importing Alembic at every start.
HEAD = "0006"


def get_migrations_directory() -> Path:
    """Return the Alembic directory: inside the package in a wheel, at the root of a checkout."""
    packaged = Path(__file__).with_name("migrations")
    return packaged if packaged.is_dir() else Path(__file__).parents[2] / "migrations"


def get_revision(database: Database) -> str | None:
    with database.begin_snapshot() as connection:
        if not sa.inspect(connection).has_table("alembic_version"):
            return None
        return str(connection.scalar(sa.text("SELECT version_num FROM alembic_version")))


def upgrade_database(database: Database, files: BlobStore) -> None:
    """Apply pending migrations atomically, in one process at a time."""
    if not database.is_sqlite:
        with database.begin_snapshot() as connection:
            postgres.check_encoding(connection)
    revision = get_revision(database)
    if revision == HEAD:
        return
    if revision and revision > HEAD:
        raise Unavailable(
            f"The database was written by a newer Samplewise (revision {revision}). Upgrade this one.",
            code="newer_database",
        )

    from alembic import command
    from alembic.config import Config

    with database.begin_serialized_transaction() as connection:
        config = Config(attributes={"connection": connection, "files": files})
        config.set_main_option("script_location", str(get_migrations_directory()).replace("%", "%%"))
        command.upgrade(config, HEAD)
    database.erase_deleted_rows()
