"""The database and the blob store of one installation."""

from app.core.settings import Settings
from app.storage.blob_references import BlobReferenceTracker
from app.storage.blob_store import BlobStore
from app.storage.database import Database
from app.storage.migrate import upgrade_database


class Store:
    """All methods block and are thread-safe. Any number of processes may open a store concurrently."""

    def __init__(self, settings: Settings) -> None:
        self.database = Database(settings.database_url)
        self.blobs = BlobStore(settings)
        self.references = BlobReferenceTracker(self.database, self.blobs)
        upgrade_database(self.database, self.blobs)

    def check_ready(self) -> None:
        self.database.check_ready()
        self.blobs.check_ready()

    def close(self) -> None:
        self.blobs.close()
        self.database.close()
