"""An asyncio interface to the process pool that runs CPU-bound work for requests."""

import asyncio
import os
import sys
import threading
import time
from collections.abc import Callable, Hashable
from concurrent.futures import ThreadPoolExecutor
from contextvars import ContextVar
from dataclasses import dataclass
from typing import Any

from prometheus_client import Counter

from app.core.errors import InvalidInput, Unavailable
from app.core.process_pool import IDLE_TIMEOUT_SECONDS, ProcessCrashed, ProcessPool
from app.core.scheduler import FairScheduler

LOST_PROCESSES = Counter("samplewise_pool_lost_processes", "Pool processes lost in mid-request", ["cause"])
# An abandoned call may run this long in all, because replacing its process costs about as much.
_MIN_SECONDS_BEFORE_KILL = 1
# A second crash shows that the input is the cause, and not a signal from outside.
_MAX_ATTEMPTS = 2


class CallerDisconnected(Exception):
    """The client closed its connection, so its call was stopped."""


@dataclass(frozen=True)
class Requester:
    """The request on whose behalf the pool is called."""

    # Requests with equal workloads share one fraction of the pool.
    workload: Hashable = None
    # Returns a future that completes when the client disconnects.
    watch_disconnect: Callable[[], asyncio.Future[None]] = asyncio.Future


CURRENT_REQUESTER: ContextVar[Requester] = ContextVar("requester")


def _call_in_worker[Result](function: Callable[..., Result], arguments: tuple[Any, ...]) -> Result:
    try:
        return function(*arguments)
    except FileNotFoundError as error:
        print(error, file=sys.stderr, flush=True)
        raise Unavailable("A file was deleted while the request was using it. Retry.") from error


class RequestPool:
    def __init__(self, size: int, time_limit_seconds: float) -> None:
        self.size = size
        self._timeout_seconds = time_limit_seconds
        self._scheduler = FairScheduler(size)
        self._processes = ProcessPool(self._scheduler.max_slots)
        self._threads = ThreadPoolExecutor(self._scheduler.max_slots, thread_name_prefix="pool")
        self._closed = threading.Event()
        # Starting the first worker takes a second, so overlap it with the service's start-up.
        self._threads.submit(self._processes.run, os.getpid, ())
        threading.Thread(target=self._stop_surplus_processes, name="pool", daemon=True).start()

    async def run[*Arguments, Result](
        self,
        function: Callable[[*Arguments], Result],
        *arguments: *Arguments,
        time_limit_seconds: float | None = None,
    ) -> Result:
        """Call the module-level `function` in a worker process, and once more if that process crashes.

        If the task is cancelled or `CURRENT_REQUESTER` disconnects, the call is stopped before this returns.
        """
        requester = CURRENT_REQUESTER.get(Requester())
        disconnect, abandoned = requester.watch_disconnect(), threading.Event()
        timeout = time_limit_seconds or self._timeout_seconds
        with self._scheduler.request_slot(requester.workload) as grant:
            await asyncio.wait([grant, disconnect], return_when=asyncio.FIRST_COMPLETED)
            if disconnect.done():
                raise CallerDisconnected
            call = asyncio.wrap_future(
                self._threads.submit(self._call_with_retry, function, arguments, timeout, abandoned)
            )
            try:
                awaited: list[asyncio.Future[Any]] = [call, disconnect]
                await asyncio.wait(awaited, return_when=asyncio.FIRST_COMPLETED)
            finally:
                abandoned.set()
                # The caller deletes the call's files next, so the process must have stopped writing.
                await asyncio.gather(call, return_exceptions=True)
        return call.result()

    def _call_with_retry[Result](
        self,
        function: Callable[..., Result],
        arguments: tuple[Any, ...],
        timeout: float,
        abandoned: threading.Event,
    ) -> Result:
        started_at = time.monotonic()

        def check_abandoned() -> None:
            if abandoned.is_set() and time.monotonic() - started_at > _MIN_SECONDS_BEFORE_KILL:
                raise CallerDisconnected

        for _ in range(_MAX_ATTEMPTS):
            try:
                result: Result = self._processes.run(
                    _call_in_worker, (function, arguments), tick=check_abandoned, timeout_seconds=timeout
                )
                return result
            except TimeoutError:
                LOST_PROCESSES.labels("time_limit").inc()
                detail = f"The input took longer than the limit of {timeout:g} s. Send a smaller one."
                raise InvalidInput(detail, code="time_limit") from None
            except ProcessCrashed:
                LOST_PROCESSES.labels("processing_crashed").inc()
        raise InvalidInput(
            "Reading this input crashed or ran out of memory. Save the file again and resend it.",
            code="processing_crashed",
        )

    def _stop_surplus_processes(self) -> None:
        while not self._closed.wait(IDLE_TIMEOUT_SECONDS / 4):
            self._processes.stop_idle_processes(IDLE_TIMEOUT_SECONDS, keep_count=self.size)

    def close(self) -> None:
        self._closed.set()
        self._threads.shutdown()
        self._processes.stop_idle_processes()
