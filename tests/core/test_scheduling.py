import asyncio
import os
import signal
import subprocess
import sys
from contextlib import ExitStack, closing

import psutil
import pytest

from app.core.errors import Unavailable
from app.core.request_pool import CURRENT_REQUESTER, CallerDisconnected, Requester, RequestPool
from app.core.scheduler import FairScheduler
from tests.support.servers import wait_until


@pytest.fixture(scope="module")
def pool():
    with closing(RequestPool(1, time_limit_seconds=60)) as running:
        yield running


def count_granted_slots(size, workloads):
    async def request_slots():
        scheduler = FairScheduler(size)
        with ExitStack() as stack:
            grants = [stack.enter_context(scheduler.request_slot(workload)) for workload in workloads]
            return "".join(name for name, grant in zip(workloads, grants, strict=True) if grant.done())

    return asyncio.run(request_slots())


@pytest.mark.parametrize(
    ("size", "workloads", "expected"),
    [(2, "aaaa", "aa"), (4, "aaaaabbb", "aaaabb"), (4, "abbbb", "abbb"), (1, "abcdef", "abcd")],
)
def test_scheduler_grants_each_workload_its_fraction(size, workloads, expected):
    assert count_granted_slots(size, workloads) == expected


def test_released_slot_is_granted_to_workload_with_fewest_slots():
    async def release_slot():
        scheduler = FairScheduler(1)
        with ExitStack() as stack:
            with scheduler.request_slot("a"):
                grants = [stack.enter_context(scheduler.request_slot(workload)) for workload in "bcdbe"]
            return [grant.done() for grant in grants]

    assert asyncio.run(release_slot()) == [True, True, True, False, True]


def block_on_first_call(marker):
    """Create the file `marker` and block, unless it exists."""
    if not marker.exists():
        marker.touch()
        signal.pause()


def test_disconnect_stops_running_and_queued_calls(pool, tmp_path):
    async def disconnect_during_calls():
        pid, marker = await pool.run(os.getpid), tmp_path / "started"
        disconnect = asyncio.create_task(asyncio.to_thread(wait_until, marker.exists))
        with CURRENT_REQUESTER.set(Requester("slow", lambda: disconnect)):
            calls = pool.run(block_on_first_call, marker), pool.run(os.mkdir, tmp_path / "queued")
            return pid, await asyncio.gather(*calls, return_exceptions=True)

    pid, errors = asyncio.run(disconnect_during_calls())
    assert [type(error) for error in errors] == [CallerDisconnected] * 2
    assert not psutil.pid_exists(pid) and not (tmp_path / "queued").exists()


def test_call_succeeds_after_its_process_is_killed_from_outside(pool, tmp_path):
    async def kill_during_call():
        pid, marker = await pool.run(os.getpid), tmp_path / "started"
        call = asyncio.create_task(pool.run(block_on_first_call, marker))
        await asyncio.to_thread(wait_until, marker.exists)
        os.kill(pid, signal.SIGKILL)
        await call
        return pid, await pool.run(os.getpid)

    assert len(set(asyncio.run(kill_during_call()))) == 2


def test_deleted_file_is_a_retryable_error(pool, tmp_path):
    with pytest.raises(Unavailable):
        asyncio.run(pool.run(os.stat, tmp_path / "deleted"))


def test_pool_starts_processes_after_temp_directory_is_emptied(tmp_path):
    script = (
        "import os, shutil; from app.core.process_pool import ProcessPool\n"
        "ProcessPool(1).run(abs, (1,)); shutil.rmtree(os.environ['TMPDIR'])\n"
        "print(ProcessPool(1).run(abs, (-3,)))"
    )
    environment = os.environ | {"TMPDIR": str(tmp_path)}
    assert subprocess.check_output([sys.executable, "-c", script], env=environment) == b"3\n"


def test_polars_obeys_thread_limit():
    script = (
        "from app.core.thread_limits import limit_native_threads; limit_native_threads()\n"
        "import polars; print(polars.thread_pool_size())"
    )
    environment = os.environ | {"POLARS_MAX_THREADS": "8"}
    assert subprocess.check_output([sys.executable, "-c", script], env=environment) == b"1\n"
