"""Registers the built-in matcher as an ordinary model version."""

from pathlib import Path

import sqlalchemy as sa

from app.audit.repository import Caller
from app.registry.aliases import promote_version
from app.registry.versions import CHAMPION, ModelFile, register_version, replace_version_file
from app.storage.blob_references import BlobReferenceTracker
from app.storage.blob_store import hash_file
from app.storage.database import Database
from app.storage.pagination import build_equality_filters
from app.storage.tables import aliases, model_versions, models

SCAN_MATCH = "scan-match"
_DESCRIPTION = (
    "Built in: tells whether a mobile scan and a standard scan show the same sheet. It learned from "
    "generated pairs and from real ones (slug183/phone-scan, FelixHertlein/inv3d-model); its scores mix the "
    "two, and the slice `source` has them apart."
)


def _is_installed(connection: sa.Connection, sha256: str) -> bool:
    same = build_equality_filters(model_versions, name=SCAN_MATCH, sha256=sha256, built_in=True)
    return bool(connection.scalar(sa.select(sa.exists().where(*same))))


def _list_outdated_versions(connection: sa.Connection, file: ModelFile) -> list[int]:
    query = sa.select(*model_versions.c["version", "card"]).filter_by(name=SCAN_MATCH, built_in=True)
    current = file.card["measuring"]["version"]
    return [version for version, card in connection.execute(query) if card["measuring"]["version"] < current]


def _is_champion_outdated(connection: sa.Connection, file: ModelFile) -> bool:
    """Return whether the built-in champion has a different extraction version than `file`."""
    champion_query = sa.select(model_versions.c.card).join(aliases).where(model_versions.c.built_in)
    card = connection.scalar(
        champion_query.where(*build_equality_filters(aliases, name=SCAN_MATCH, alias=CHAMPION))
    )
    return bool(card and card["measuring"]["version"] != file.card["measuring"]["version"])


def install_builtin_model(database: Database, references: BlobReferenceTracker, path: Path) -> None:
    """Register the file at `path` as a new version unless it is already installed."""
    sha256 = hash_file(path)
    with database.begin_snapshot() as connection:
        if _is_installed(connection, sha256):
            return

    from app.ml.model.file import load_model

    file = ModelFile(sha256, load_model(path.read_bytes()).card.model_dump(mode="json"))
    with (
        references.store_blobs({sha256: path}) as lease,
        database.begin_serialized_transaction() as connection,
    ):
        if _is_installed(connection, sha256):
            return
        version = register_version(connection, Caller(), SCAN_MATCH, file, lease, built_in=True)
        filters = build_equality_filters(models, name=SCAN_MATCH, description="")
        connection.execute(models.update().where(*filters).values(description=_DESCRIPTION))
        if _is_champion_outdated(connection, file):
            promote_version(connection, Caller(), SCAN_MATCH, CHAMPION, version)
        # They have no dataset to refit on, and callers may have pinned them.
        for outdated_version in _list_outdated_versions(connection, file):
            replace_version_file(connection, SCAN_MATCH, outdated_version, file)
