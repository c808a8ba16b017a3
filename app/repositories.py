"""A store with the repository of each resource, and the built-in model installed."""

from app.audit.repository import AuditRepository
from app.auth.keys import KeyRepository
from app.core.settings import Settings
from app.datasets.repository import DatasetRepository
from app.input_kinds import EXTRACTORS
from app.matching.builtin import SCAN_MATCH_PATH
from app.matching.builtin.install import install_builtin_model
from app.registry.aliases import AliasRepository
from app.registry.repository import ModelRepository
from app.storage.store import Store


class Repositories(Store):
    def __init__(self, settings: Settings) -> None:
        super().__init__(settings)
        self.audit = AuditRepository(self.database)
        self.keys = KeyRepository(self.database)
        self.datasets = DatasetRepository(self.database, self.references, EXTRACTORS)
        self.models = ModelRepository(self.database, self.references)
        self.aliases = AliasRepository(self.database, self.blobs, EXTRACTORS)
        install_builtin_model(self.database, self.references, SCAN_MATCH_PATH)
