"""Group commit of audit entries. A response is sent only after its entry is committed."""

import asyncio
from collections.abc import Callable, Sequence

from prometheus_client import Histogram

from app.audit.repository import AuditEntry

WAIT_SECONDS = Histogram("samplewise_audit_wait_seconds", "Time a response waits for its audit entry")


class AuditWriter:
    def __init__(self, append_entries: Callable[[Sequence[AuditEntry]], None]) -> None:
        self._append_entries = append_entries
        self._commit_lock = asyncio.Lock()
        self._open_batch: tuple[list[AuditEntry], asyncio.Task[None]] | None = None

    async def write_entry(self, entry: AuditEntry) -> None:
        with WAIT_SECONDS.time():
            if self._open_batch is None:
                batch: list[AuditEntry] = []
                self._open_batch = (batch, asyncio.create_task(self._commit_batch(batch)))
            batch, committed = self._open_batch
            batch.append(entry)
            await asyncio.shield(committed)

    async def _commit_batch(self, batch: list[AuditEntry]) -> None:
        async with self._commit_lock:
            self._open_batch = None
            await asyncio.to_thread(self._append_entries, batch)
