import asyncio
import multiprocessing
import os
import signal
import subprocess
import sys
import time
from contextlib import closing

import pytest

from app.core.errors import InvalidInput
from app.core.records import validate_sample
from app.core.request_pool import RequestPool
from app.core.temp_directory import create_temp_directory
from tests.support.servers import wait_until


@pytest.fixture(scope="module")
def pool():
    with closing(RequestPool(2, time_limit_seconds=60)) as running:
        yield running


def run_concurrently(*calls):
    async def gather():
        return await asyncio.gather(*calls, return_exceptions=True)

    return asyncio.run(gather())


def test_crash_fails_only_its_own_call(pool):
    beside, crashed, after = run_concurrently(
        pool.run(time.sleep, 0.3), pool.run(signal.raise_signal, signal.SIGKILL), pool.run(abs, -3)
    )
    assert (beside, crashed.code, after) == (None, "processing_crashed", 3)


def test_hanging_call_times_out(pool):
    hangs = [pool.run(time.sleep, 600, time_limit_seconds=0.2) for _ in range(2)]
    *stopped, after = run_concurrently(*hangs, pool.run(abs, -3))
    assert ([error.code for error in stopped], after) == (["time_limit"] * 2, 3)


def test_pool_replaces_killed_idle_process(pool):
    (pid,) = run_concurrently(pool.run(os.getpid))
    os.kill(pid, signal.SIGKILL)
    wait_until(lambda: pid not in [child.pid for child in multiprocessing.active_children()])
    assert run_concurrently(pool.run(abs, -3)) == [3]


def test_pool_propagates_errors_and_tracebacks(pool):
    ours, other = run_concurrently(pool.run(validate_sample, [1.0], [-1.0]), pool.run(int, "x"))
    assert isinstance(ours, InvalidInput)
    assert "negative" in ours.detail
    assert "invalid literal" in str(other)


def test_worker_stderr_is_logged_without_blocking(pool, caplog):
    run_concurrently(pool.run(os.write, 2, b"libpng error: \xff" * 10_000))
    (entry,) = caplog.records
    assert entry.fields["text"].startswith("libpng error") and len(entry.fields["text"]) <= 2000


def test_only_stale_temp_directories_are_deleted(tmp_path, monkeypatch):
    script = (
        "import os; from app.core.temp_directory import create_temp_directory\n"
        "with create_temp_directory() as directory: (directory / 'scan').touch(); os._exit(0)"
    )
    monkeypatch.setattr("tempfile.tempdir", str(tmp_path))
    with create_temp_directory() as live:
        subprocess.run([sys.executable, "-c", script], env=os.environ | {"TMPDIR": str(tmp_path)}, check=True)
        assert list(tmp_path.glob("*/scan"))
        with create_temp_directory():
            assert not list(tmp_path.glob("*/scan"))
            assert live.exists()
    assert not list(tmp_path.iterdir())
