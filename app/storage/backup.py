"""Backup and restore. A backup is a directory with the layout of a local store, for any source backend."""

import shutil
import tempfile
from collections.abc import Iterator, Sequence
from contextlib import closing, contextmanager
from datetime import datetime
from pathlib import Path

import sqlalchemy as sa
from pydantic import BaseModel, ValidationError

from app.core.errors import Conflict, InvalidInput
from app.core.settings import Settings, format_sqlite_url
from app.core.temp_directory import create_temp_directory
from app.storage import tables
from app.storage.blob_references import ALL_BLOBS, BlobReferenceTracker, release_references
from app.storage.blob_store import BlobStore, flush_to_disk, hash_file, translate_storage_errors
from app.storage.database import Database
from app.storage.migrate import HEAD, get_revision, upgrade_database

FORMAT = 1
_MANIFEST = "backup.json"
_DATABASE = "samplewise.db"
_IS_PERMANENT = tables.holds.c.expires_at.is_(None)
_AUDIT_IDS = {"audit_log": "id", "audit_hashes": "entry"}


class BackupManifest(BaseModel):
    format: int
    taken_at: datetime
    database_sha256: str
    files: int
    datasets: int
    model_versions: int
    audit_entries: int


@contextmanager
def _open_store(settings: Settings) -> Iterator[tuple[Database, BlobStore]]:
    with closing(Database(settings.database_url)) as database, closing(BlobStore(settings)) as files:
        yield database, files


def _build_local_settings(directory: Path, database: Path) -> Settings:
    return Settings(store=str(directory), database_url=format_sqlite_url(database))


def _count_rows(connection: sa.Connection, table: sa.Table, *conditions: sa.ColumnElement[bool]) -> int:
    return connection.execute(sa.select(sa.func.count()).select_from(table).where(*conditions)).scalar_one()


def _list_referenced_blobs(connection: sa.Connection) -> Sequence[str]:
    return connection.scalars(sa.select(tables.holds.c.sha256).where(_IS_PERMANENT).distinct()).all()


def _copy_rows(source: sa.Connection, target: sa.Connection) -> None:
    # The audit log is append-only, so copied entries get ids after the target's existing ones.
    last_audit_id = target.scalar(sa.select(sa.func.max(tables.audit_log.c.id))) or 0
    for table in tables.metadata.sorted_tables:
        query = table.select().where(_IS_PERMANENT) if table is tables.holds else table.select()
        offset_column = _AUDIT_IDS.get(table.name)
        size = 20 if table in (tables.measurements, tables.model_versions) else 1000
        for rows in source.execute(query.execution_options(yield_per=size)).mappings().partitions():
            copies = [
                {**row, offset_column: row[offset_column] + last_audit_id} if offset_column else dict(row)
                for row in rows
            ]
            target.execute(table.insert(), copies)
        if target.dialect.name == "postgresql" and "id" in table.c:
            sequence = sa.func.pg_get_serial_sequence(table.name, "id")
            target.execute(sa.select(sa.func.setval(sequence, sa.func.max(table.c.id))))


def _write_backup(database: Database, files: BlobStore, directory: Path) -> BackupManifest:
    with _open_store(_build_local_settings(directory, directory / _DATABASE)) as (copy, copied_files):
        upgrade_database(copy, copied_files)
        # Suspend garbage collection until the snapshot's blobs are copied.
        with BlobReferenceTracker(database, files).acquire_lease([ALL_BLOBS]):
            taken_at = tables.get_utc_now()
            with database.begin_snapshot() as snapshot, copy.begin_serialized_transaction() as target:
                _copy_rows(snapshot, target)
                hashes = _list_referenced_blobs(target)
                counted = (tables.datasets, tables.model_versions, tables.audit_log)
                datasets, model_versions, audit_entries = (_count_rows(target, table) for table in counted)
            copied_files.put_blobs(hashes, files.fetch_blob)
    return BackupManifest(
        format=FORMAT,
        taken_at=taken_at,
        database_sha256=hash_file(directory / _DATABASE),
        files=len(hashes),
        datasets=datasets,
        model_versions=model_versions,
        audit_entries=audit_entries,
    )


def create_backup(settings: Settings, destination: Path) -> BackupManifest:
    """Copy a consistent snapshot of a store that may be serving. The manifest is written last."""
    destination = destination.resolve()
    if destination.exists() and (destination.is_file() or any(destination.iterdir())):
        raise Conflict(f"{destination} already exists. Name a new directory.")
    with _open_store(settings) as (database, files), translate_storage_errors():
        if get_revision(database) != HEAD:
            raise InvalidInput(
                "There is no store of this release to back up. Check SAMPLEWISE_STORE and "
                "SAMPLEWISE_DATABASE_URL, and use the release that serves it."
            )
        destination.mkdir(mode=0o700, parents=True, exist_ok=True)
        with tempfile.TemporaryDirectory(prefix="partial-", dir=destination) as partial:
            manifest = _write_backup(database, files, Path(partial))
            for name in ("files", _DATABASE):
                (Path(partial) / name).rename(destination / name)
        (destination / _MANIFEST).write_text(manifest.model_dump_json(indent=2))
        flush_to_disk(destination / _MANIFEST)
        flush_to_disk(destination)
    return manifest


def _read_manifest(backup: Path) -> BackupManifest:
    try:
        manifest = BackupManifest.model_validate_json((backup / _MANIFEST).read_bytes())
        is_intact = hash_file(backup / _DATABASE) == manifest.database_sha256
    except (OSError, ValidationError) as error:
        raise InvalidInput(f"{backup} is not a finished backup made by `samplewise backup`.") from error
    if manifest.format > FORMAT:
        raise InvalidInput(f"{backup} was made by a newer Samplewise. Upgrade this one.")
    if not is_intact:
        raise InvalidInput(f"{backup / _DATABASE} has changed since the backup was made. Use another backup.")
    return manifest


def _check_store_unused(connection: sa.Connection) -> None:
    """Raise `Conflict` if the audit log has any entry other than the built-in model's installation."""
    if connection.scalar(sa.select(sa.exists().where(tables.audit_log.c.action != tables.INSTALL_ACTION))):
        raise Conflict(
            "The store has been used, and a restore never overwrites data. "
            "Point SAMPLEWISE_STORE and SAMPLEWISE_DATABASE_URL at an empty one.",
            code="store_not_empty",
        )


def _remove_builtin_model(connection: sa.Connection) -> None:
    """Delete the built-in model. The backup has its own, and the next start installs a newer one."""
    for owner in connection.scalars(sa.select(tables.holds.c.owner).where(_IS_PERMANENT).distinct()).all():
        release_references(connection, owner)
    for table in (tables.aliases, tables.model_versions, tables.models, tables.version_counters):
        connection.execute(table.delete())


def restore_backup(settings: Settings, backup: Path) -> BackupManifest:
    """Restore `backup` atomically into an unused store on either database."""
    manifest = _read_manifest(backup)
    with create_temp_directory() as temp_directory, translate_storage_errors():
        # Migrate a copy, so that the backup itself is not modified.
        shutil.copyfile(backup / _DATABASE, temp_directory / _DATABASE)
        with (
            _open_store(_build_local_settings(backup, temp_directory / _DATABASE)) as (saved, saved_files),
            _open_store(settings) as (database, files),
        ):
            upgrade_database(saved, saved_files)
            upgrade_database(database, files)
            with database.begin_snapshot() as target:
                _check_store_unused(target)
            with (
                saved.begin_snapshot() as source,
                BlobReferenceTracker(database, files).acquire_lease(
                    hashes := _list_referenced_blobs(source)
                ) as lease,
            ):
                files.put_blobs(hashes, saved_files.fetch_blob)
                with database.begin_serialized_transaction() as target:
                    _check_store_unused(target)
                    lease.transfer_to(target, "restore")
                    _remove_builtin_model(target)
                    _copy_rows(source, target)
                    entry = {
                        "action": "store.restore",
                        "inputs": {},
                        "answer": manifest.model_dump(mode="json"),
                    }
                    target.execute(tables.audit_log.insert(), entry)
    return manifest
