"""Reference tracking and garbage collection of blobs.

Two datasets may share a blob, and one may be uploaded while the other is deleted. A blob is therefore
referenced in the `holds` table before it is written, and deleted only in a serialized transaction that finds
no reference to it. A writer's references are a lease that expires if the writer dies.
"""

import threading
import uuid
from collections.abc import Collection, Iterator, Mapping
from contextlib import contextmanager, nullcontext, suppress
from dataclasses import dataclass
from pathlib import Path

import sqlalchemy as sa

from app.core.errors import Unavailable
from app.storage.blob_store import BlobStore
from app.storage.database import Database, split_batches
from app.storage.tables import holds, measurement_inputs, measurements

# A lease on this key suspends garbage collection, as a backup requires.
ALL_BLOBS = "*"
_LEASE_SECONDS = 300


@dataclass(frozen=True)
class Lease:
    owner: str
    blob_count: int

    def transfer_to(self, connection: sa.Connection, owner: str) -> None:
        """Make the references permanent under `owner`, in the transaction that registers the owner."""
        update = holds.update().where(holds.c.owner == self.owner).values(owner=owner, expires_at=None)
        if connection.execute(update).rowcount != self.blob_count:
            raise Unavailable("Storing the files was interrupted for too long. Retry.")


def release_references(connection: sa.Connection, owner: str) -> None:
    released_owner = f"released:{uuid.uuid4().hex}"
    connection.execute(
        holds.update().where(holds.c.owner == owner).values(owner=released_owner, expires_at=0)
    )


class BlobReferenceTracker:
    def __init__(self, database: Database, blobs: BlobStore) -> None:
        self._database = database
        self._blobs = blobs

    @contextmanager
    def acquire_lease(self, hashes: Collection[str]) -> Iterator[Lease]:
        """Reference `hashes` during the block. Blobs not transferred to an owner are deleted afterwards."""
        owner = f"lease:{uuid.uuid4().hex}"
        expiry = self._database.clock + _LEASE_SECONDS
        stopped = threading.Event()

        def renew_lease() -> None:
            while not stopped.wait(_LEASE_SECONDS / 5):
                with suppress(Unavailable), self._database.begin_serialized_transaction() as connection:
                    connection.execute(holds.update().where(holds.c.owner == owner).values(expires_at=expiry))

        with self._database.begin_serialized_transaction() as connection:
            rows = [{"sha256": sha256} for sha256 in hashes]
            connection.execute(holds.insert().values(owner=owner, expires_at=expiry), rows)
        threading.Thread(target=renew_lease, daemon=True).start()
        store_failed = False
        try:
            yield Lease(owner, len(hashes))
        except Unavailable as error:
            store_failed = error.code == "store_unavailable"
            raise
        finally:
            stopped.set()
            with suppress(Unavailable), self._database.begin_serialized_transaction() as connection:
                release_references(connection, owner)
            if not store_failed:
                self.collect_garbage()

    @contextmanager
    def store_blobs(self, sources: Mapping[str, Path]) -> Iterator[Lease]:
        """Store `sources` (paths by SHA-256) under a lease."""
        with self.acquire_lease(sources) as lease:
            missing = set(sources)
            with self._database.begin_snapshot() as connection:
                for batch in split_batches(list(sources)):
                    is_permanent = holds.c.sha256.in_(batch) & holds.c.expires_at.is_(None)
                    missing -= set(connection.scalars(sa.select(holds.c.sha256).where(is_permanent)))
            self._blobs.put_blobs(missing, lambda sha256: nullcontext(sources[sha256]))
            yield lease

    def collect_garbage(self) -> None:
        """Delete unreferenced blobs. If the store is unavailable, the next call deletes them."""
        with suppress(Unavailable):
            with self._database.begin_snapshot() as connection:
                if not (expired := self._find_expired_references(connection)):
                    return
            # Detect an unavailable store before taking the write lock.
            self._blobs.check_reachable()
            while expired:
                # Use short transactions, because each one blocks all other writers.
                with self._database.begin_serialized_transaction() as connection:
                    self._delete_unreferenced_blobs(
                        connection, expired := self._find_expired_references(connection)
                    )
                self._blobs.purge_deleted_blobs()
            self._database.erase_deleted_rows()

    def _find_expired_references(self, connection: sa.Connection) -> list[tuple[str, str]]:
        expired = holds.c.expires_at < connection.scalar(sa.select(self._database.clock))
        if connection.scalar(sa.select(holds.c.owner).where(holds.c.sha256 == ALL_BLOBS, ~expired).limit(1)):
            return []
        found = connection.execute(sa.select(holds.c.owner, holds.c.sha256).where(expired).limit(200))
        return [(owner, sha256) for owner, sha256 in found]

    def _delete_unreferenced_blobs(self, connection: sa.Connection, expired: list[tuple[str, str]]) -> None:
        hashes = {sha256 for _, sha256 in expired}
        is_expired = sa.tuple_(holds.c.owner, holds.c.sha256).in_(expired)
        connection.execute(holds.delete().where(holds.c.sha256.in_(hashes), is_expired))
        referenced = connection.scalars(sa.select(holds.c.sha256).where(holds.c.sha256.in_(hashes)))
        unused = sorted(hashes - {ALL_BLOBS, *referenced})
        derived = sa.select(measurement_inputs.c.key).where(measurement_inputs.c.sha256.in_(unused))
        connection.execute(measurements.delete().where(measurements.c.key.in_(derived)))
        self._blobs.discard_blobs(unused)
