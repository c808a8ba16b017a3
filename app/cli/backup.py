"""`samplewise backup` and `samplewise restore`, which access the store directly."""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

if TYPE_CHECKING:
    from app.storage.backup import BackupManifest


def _format_manifest(manifest: BackupManifest) -> str:
    return (
        f"{manifest.datasets} dataset versions, {manifest.model_versions} model versions, "
        f"{manifest.audit_entries} audit entries and {manifest.files} files, "
        f"as of {manifest.taken_at:%Y-%m-%d %H:%M:%S} UTC"
    )


def back_up_store(directory: Annotated[Path, typer.Argument(help="A new or empty directory.")]) -> None:
    """Write a consistent snapshot of the database and the files, even while the service is running."""
    from app.core.settings import load_settings
    from app.storage.backup import create_backup
    from app.storage.database import check_store_exists

    settings = load_settings()
    check_store_exists(settings)
    manifest = create_backup(settings, directory)
    print(f"Backed up {_format_manifest(manifest)}, from {settings.store_location}.")


def restore_store(directory: Annotated[Path, typer.Argument(help="Created by `samplewise backup`.")]) -> None:
    """Restore a backup into an empty store: SQLite or PostgreSQL, with a directory or S3."""
    from app.core.settings import load_settings
    from app.storage.backup import restore_backup

    settings = load_settings()
    manifest = restore_backup(settings, directory)
    print(f"Restored {_format_manifest(manifest)}, into {settings.store_location}.")
