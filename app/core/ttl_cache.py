"""A short-lived cache for database lookups that every request needs."""

import asyncio
import time
from collections.abc import Callable, Hashable

# The maximum delay before a promotion or a key revocation reaches another process.
TTL_SECONDS = 0.5
_MAX_ENTRIES = 256


class AsyncTTLCache[Key: Hashable, Value]:
    """Runs the blocking `load_value` in a thread, once for all concurrent requests for the same key."""

    def __init__(self, load_value: Callable[[Key], Value]) -> None:
        self._load_value = load_value
        self._entries: dict[Key, tuple[float, asyncio.Future[Value]]] = {}

    async def get(self, key: Key, *, max_age_seconds: float = TTL_SECONDS) -> Value:
        now = time.monotonic()
        if entry := self._entries.get(key):
            loaded_at, future = entry
            if not future.done():
                return await asyncio.shield(future)
            if now - loaded_at < max_age_seconds and not future.exception():
                return future.result()
        if len(self._entries) >= _MAX_ENTRIES:
            self.clear()
        future = asyncio.get_running_loop().run_in_executor(None, self._load_value, key)
        self._entries[key] = (now, future)
        return await asyncio.shield(future)

    def clear(self) -> None:
        self._entries.clear()
