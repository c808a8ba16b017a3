"""Export and import of model versions between stores."""

from pathlib import Path

import sqlalchemy as sa

from app.audit.repository import Caller, record_change
from app.core.extractor import Extractors
from app.ml.model.card import ModelCard
from app.registry.schemas import Lineage, VersionDetail
from app.registry.versions import ModelFile, register_version
from app.storage.store import Store
from app.storage.tables import model_versions


def build_lineage(version: VersionDetail) -> Lineage:
    """Return where `version` was trained, which a further export and import do not change."""
    return version.imported_from or Lineage.model_validate(version, from_attributes=True)


class ModelTransfer:
    def __init__(self, store: Store, extractors: Extractors) -> None:
        self._store = store
        self._extractors = extractors

    def get_model_path(self, version: VersionDetail) -> Path:
        return self._store.blobs.get_local_path(version.sha256)

    def record_export(self, caller: Caller, version: VersionDetail) -> None:
        with self._store.database.begin_serialized_transaction() as connection:
            inputs = {"model": version.sha256}
            record_change(
                connection, caller, "model.export", model=version.name, version=version.version, inputs=inputs
            )

    def import_version(self, caller: Caller, name: str, path: Path, file: ModelFile, lineage: Lineage) -> int:
        """Register the model at `path` and return its version. An equal newest version is reused."""
        card = ModelCard.model_validate(file.card)
        if card.kind in self._extractors:
            card.get_extraction_settings(self._extractors[card.kind].version)
        newest_query = sa.select(*model_versions.c["version", "sha256", "imported_from"]).filter_by(name=name)
        with (
            self._store.references.store_blobs({file.sha256: path}) as lease,
            self._store.database.begin_serialized_transaction() as connection,
        ):
            newest = connection.execute(newest_query.order_by(sa.desc("version")).limit(1)).first()
            if newest and newest.imported_from and newest.sha256 == file.sha256:
                return int(newest.version)
            imported_from = lineage.model_dump(mode="json")
            return register_version(connection, caller, name, file, lease, imported_from=imported_from)
