"""Run `samplewise` commands in processes forked from one that has already imported the application.

Importing is most of the cost of a command, and a server pays it twice: once more in its pool's fork server.
"""

import multiprocessing
import os
import subprocess
import sys
import tempfile
from itertools import pairwise
from multiprocessing import forkserver, util
from pathlib import Path
from unittest import mock

_PRELOADED_MODULES = [
    "__main__",
    __name__,
    "app.cli.main",
    "app.main",
    "app.jobs.workflows",
    "app.ml.selection.learners",
    "alembic.command",
    "uvicorn",
]
is_enabled = False


def enable_forking():
    """Call this before anything starts the fork server. Benchmarks, which measure memory, do not."""
    global is_enabled
    is_enabled = True
    multiprocessing.set_forkserver_preload(_PRELOADED_MODULES)


def _fork_interpreter(_executable, arguments, descriptors):
    """Do as `util.spawnv_passfds` does for `python -c`, but keep this process's modules."""
    if pid := os.fork():
        return pid
    try:
        bounds = [2, *sorted(descriptors), os.sysconf("SC_OPEN_MAX")]
        for low, high in pairwise(bounds):
            os.closerange(low + 1, high)
        exec(arguments[arguments.index("-c") + 1], {})
    finally:
        os._exit(0)


def _run_cli(arguments, env, cwd, stream_paths):
    from app.cli.main import cli

    os.environ.clear()
    os.environ.update(env)
    os.chdir(cwd)
    for descriptor, path in enumerate(stream_paths):
        flags = os.O_WRONLY | os.O_CREAT | os.O_APPEND if descriptor else os.O_RDONLY
        os.dup2(os.open(path, flags | os.O_NOCTTY, 0o600), descriptor)
    sys.stdin, sys.stdout, sys.stderr = (
        os.fdopen(descriptor, mode, closefd=False, buffering=1) for descriptor, mode in enumerate("rww")
    )
    sys.argv = ["samplewise", *arguments]
    if arguments[0] in ("serve", "worker"):
        # No thread has started yet, so forking is safe.
        with mock.patch.object(util, "spawnv_passfds", _fork_interpreter):
            forkserver.ensure_running()
    cli()


class ForkedCommand:
    """A running `samplewise` command, with the part of the interface of `Popen` that tests use."""

    def __init__(self, arguments, *, env, stdout, stderr, stdin=os.devnull, cwd=None):
        """`stdin`, `stdout` and `stderr` are paths."""
        self.args = [*map(str, arguments)]
        self._process = multiprocessing.get_context("forkserver").Process(
            target=_run_cli, args=(self.args, dict(env), cwd or Path.cwd(), (stdin, stdout, stderr))
        )
        self._process.start()
        self.pid, self.terminate, self.kill = self._process.pid, self._process.terminate, self._process.kill

    def poll(self):
        return self._process.exitcode

    def wait(self, timeout=None):
        self._process.join(timeout)
        if self.poll() is None:
            raise subprocess.TimeoutExpired(self.args, timeout)
        return self.poll()

    def send_signal(self, signal_number):
        os.kill(self.pid, signal_number)


def run_command(*arguments, env=os.environ, check=False, timeout=None, **options):
    """Run `samplewise` to completion and return its exit code and output, as `subprocess.run` does."""
    with tempfile.TemporaryDirectory() as directory:
        stdout, stderr = Path(directory, "stdout"), Path(directory, "stderr")
        process = ForkedCommand(arguments, env=env, stdout=stdout, stderr=stderr, **options)
        try:
            exit_code = process.wait(timeout)
        finally:
            process.kill()
        result = subprocess.CompletedProcess(process.args, exit_code, stdout.read_text(), stderr.read_text())
    if check:
        result.check_returncode()
    return result
