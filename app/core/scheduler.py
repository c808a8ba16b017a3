"""Fair scheduling of the request pool's processes among workloads."""

import asyncio
import math
from collections import Counter
from collections.abc import Hashable, Iterator
from contextlib import contextmanager


class FairScheduler:
    """Grants `size` slots, in FIFO order within a workload and first to the workload that holds the fewest.

    A running call cannot be preempted. A workload below its equal fraction of `size` therefore gets an
    additional slot, up to `max_slots` in all, and the operating system divides the cores.
    """

    def __init__(self, size: int) -> None:
        self.max_slots = 2 * size + 2
        self._size = size
        self._running: Counter[Hashable] = Counter()
        self._waiting: dict[asyncio.Future[None], Hashable] = {}

    @contextmanager
    def request_slot(self, workload: Hashable) -> Iterator[asyncio.Future[None]]:
        """Yield a future that completes when the slot is granted. The slot is released on exit."""
        grant: asyncio.Future[None] = asyncio.get_running_loop().create_future()
        self._waiting[grant] = workload
        self._grant_slots()
        try:
            yield grant
        finally:
            if grant in self._waiting:
                del self._waiting[grant]
            else:
                self._running -= Counter([workload])
            self._grant_slots()

    def _grant_slots(self) -> None:
        while self._waiting and self._running.total() < self.max_slots:
            grant, workload = min(self._waiting.items(), key=lambda item: self._running[item[1]])
            quota = math.ceil(self._size / len({*self._running, *self._waiting.values()}))
            if self._running.total() >= self._size and self._running[workload] >= quota:
                return
            del self._waiting[grant]
            self._running[workload] += 1
            grant.set_result(None)
