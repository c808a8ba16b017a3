"""A process pool in which a crash or a timeout fails only the affected call.

`concurrent.futures.ProcessPoolExecutor` fails every pending call when one worker dies, and cannot stop a
running call.
"""

import gc
import logging
import math
import multiprocessing
import os
import signal
import sys
import threading
import time
import traceback
from collections.abc import Callable
from contextlib import suppress
from multiprocessing.connection import Connection
from multiprocessing.context import ForkServerContext, SpawnContext
from types import ModuleType
from typing import Any, cast

from app.core.errors import SamplewiseError
from app.core.parent_objects import PARENT_CONNECTION, dispatch_call
from app.core.thread_limits import limit_native_threads

# (stage, done, total)
ProgressCallback = Callable[[str, int, int], None]

# An idle process is kept for this long, so that the next call need not load its modules and models again.
IDLE_TIMEOUT_SECONDS = 60
_POLL_SECONDS = 0.1
# These stop glibc from returning image buffers to the kernel, which costs page faults in the next request.
_MALLOC_SETTINGS = {"MALLOC_MMAP_THRESHOLD_": str(32 * 2**20), "MALLOC_TRIM_THRESHOLD_": str(128 * 2**20)}

_PIPE_BYTES, _LOGGED_BYTES = 2**16, 2000
_log = logging.getLogger("samplewise.child")


class ProcessCrashed(Exception):
    """The worker process crashed or was killed, for example by the out-of-memory killer."""


def _get_context() -> ForkServerContext | SpawnContext:
    """Return the multiprocessing context. On Linux, workers fork from a server with preloaded modules."""
    limit_native_threads()
    for name, value in _MALLOC_SETTINGS.items():
        os.environ.setdefault(name, value)
    return (
        multiprocessing.get_context("forkserver")
        if sys.platform == "linux"
        else multiprocessing.get_context("spawn")
    )


def preload_modules(*modules: ModuleType) -> None:
    """Import `modules` once in the fork server. Call it before any pool starts a process."""
    multiprocessing.set_forkserver_preload([module.__name__ for module in modules])


def _exit_with_parent() -> None:
    if parent := multiprocessing.parent_process():
        parent.join()
        os._exit(1)


def _serve_calls(connection: Connection, errors: Connection, niceness: int) -> None:
    # Native decoders write to standard error. Output beyond the pipe's capacity is dropped instead of
    # blocking.
    os.set_blocking(errors.fileno(), False)
    os.dup2(errors.fileno(), 2)
    # Terminals and supervisors signal the whole process group; only the parent handles shutdown.
    for signal_number in (signal.SIGINT, signal.SIGTERM):
        signal.signal(signal_number, signal.SIG_IGN)
    threading.Thread(target=_exit_with_parent, daemon=True).start()
    os.nice(niceness)
    # Exclude imported modules from garbage collection, which would also copy their shared pages.
    gc.freeze()
    PARENT_CONNECTION.set(connection)

    def report_progress(stage: str, done: int, total: int) -> None:
        connection.send(("progress", (stage, done, total)))

    def execute_call(
        function: Callable[..., Any], arguments: tuple[Any, ...], reports_progress: bool
    ) -> tuple[str, Any]:
        if reports_progress:
            arguments = (report_progress, *arguments)
        try:
            return "result", function(*arguments)
        except SamplewiseError as error:
            return "error", error
        except Exception:
            return "error", RuntimeError(traceback.format_exc())

    with suppress(EOFError, ConnectionError):
        while True:
            connection.send(execute_call(*connection.recv()))


class _WorkerProcess:
    def __init__(self, niceness: int) -> None:
        context = _get_context()
        self._connection, child_end = context.Pipe()
        self._stderr, stderr_end = context.Pipe(duplex=False)
        os.set_blocking(self._stderr.fileno(), False)
        arguments = child_end, stderr_end, niceness
        self.process = context.Process(target=_serve_calls, args=arguments, daemon=True)
        try:
            self.process.start()
        except FileNotFoundError:
            # The fork server's socket is in the temporary directory, which has been emptied.
            context = multiprocessing.get_context("spawn")
            self.process = context.Process(target=_serve_calls, args=arguments, daemon=True)
            self.process.start()
        child_end.close()
        stderr_end.close()
        self.idle_since = time.monotonic()

    def stop(self, grace_seconds: float = 0) -> None:
        """Close the connection, on which an idle worker exits, and kill it after `grace_seconds`."""
        self._connection.close()
        self._stderr.close()
        self.process.join(grace_seconds)
        self.process.kill()
        self.process.join()

    def call_function(
        self,
        message: object,
        report: ProgressCallback | None,
        tick: Callable[[], None],
        timeout_seconds: float,
    ) -> tuple[str, Any]:
        deadline = time.monotonic() + timeout_seconds
        try:
            self._connection.send(message)
            while time.monotonic() < deadline:
                tick()
                if self._connection.poll(_POLL_SECONDS):
                    kind, value = self._connection.recv()
                    if kind == "progress" and report:
                        report(*value)
                    elif kind == "call":
                        self._connection.send(dispatch_call(*value))
                    else:
                        return kind, value
        except EOFError, OSError:
            raise ProcessCrashed from None
        finally:
            self._log_stderr()
        raise TimeoutError

    def _log_stderr(self) -> None:
        with suppress(BlockingIOError):
            if output := os.read(self._stderr.fileno(), _PIPE_BYTES):
                text = output[:_LOGGED_BYTES].decode(errors="replace")
                _log.warning("child.printed", extra={"fields": {"text": text}})


class ProcessPool:
    """A thread-safe pool of at most `size` worker processes, started on demand."""

    def __init__(self, size: int, *, niceness: int = 0) -> None:
        self.size = size
        self._niceness = niceness
        self._slots = threading.Semaphore(size)
        self._lock = threading.Lock()
        # A LIFO stack: the most recently used process has warm caches, and the others can time out.
        self._idle: list[_WorkerProcess] = []

    def run[Result](
        self,
        function: Callable[..., Result],
        arguments: tuple[Any, ...],
        *,
        report: ProgressCallback | None = None,
        tick: Callable[[], None] = lambda: None,
        timeout_seconds: float = math.inf,
    ) -> Result:
        """Call the module-level `function` in a worker.

        With `report`, its first argument is a progress callback.
        `tick` is called ten times a second. The worker is killed if `tick` raises or the call times out.
        """
        while not self._slots.acquire(timeout=_POLL_SECONDS):
            tick()
        try:
            worker = self._acquire_process()
            try:
                kind, value = worker.call_function(
                    (function, arguments, bool(report)), report, tick, timeout_seconds
                )
            except BaseException:
                worker.stop()
                raise
            worker.idle_since = time.monotonic()
            with self._lock:
                self._idle.append(worker)
        finally:
            self._slots.release()
        if kind == "error":
            raise value
        return cast(Result, value)

    def _acquire_process(self) -> _WorkerProcess:
        with self._lock:
            while self._idle:
                if (worker := self._idle.pop()).process.is_alive():
                    return worker
                worker.stop()
        return _WorkerProcess(self._niceness)

    def stop_idle_processes(self, after_seconds: float = 0, keep_count: int = 0) -> None:
        with self._lock:
            while (
                len(self._idle) > keep_count and time.monotonic() - self._idle[0].idle_since >= after_seconds
            ):
                self._idle.pop(0).stop(grace_seconds=2)
