"""Real `samplewise` processes on loopback, for tests and benchmarks."""

import os
import socket
import subprocess
import sys
import time
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

import httpx

from tests.support import forking

SAMPLEWISE = str(Path(sys.executable).with_name("samplewise"))


@dataclass
class Server:
    url: str
    process: subprocess.Popen | forking.ForkedCommand
    store: Path
    log: Path
    env: dict
    executable: str

    @property
    def port(self):
        return httpx.URL(self.url).port

    def client(self, **options):
        return httpx.Client(**{"base_url": self.url, "timeout": 120, "trust_env": False, **options})

    def run(self, *arguments, **options):
        """Run a `samplewise` command with this server's store and URL."""
        if forking.is_enabled:
            return forking.run_command(*arguments, env=self.env, **options)
        command = [self.executable, *map(str, arguments)]
        return subprocess.run(command, env=self.env, capture_output=True, text=True, **options)


def find_free_port():
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        return probe.getsockname()[1]


def accepts_connections(port):
    with socket.socket() as probe:
        return probe.connect_ex(("127.0.0.1", port)) == 0


def wait_until(condition, seconds=60, what="the condition"):
    started_at = time.monotonic()
    while not (result := condition()):
        if (elapsed := time.monotonic() - started_at) > seconds:
            raise TimeoutError(f"waited {seconds} s for {what}")
        # Frequent polling would take the CPU from the awaited job, which has a low priority.
        time.sleep(min(0.05 + elapsed / 20, 0.5))
    return result


@contextmanager
def run_server(store, *arguments, prefix=(), port=None, executable=None, **variables):
    """Start a server with the environment `variables`. `prefix` wraps the command: ("taskset", "-c", "0").

    In tests the server is forked, unless `prefix` or `executable` is given.
    """
    store = Path(store)
    store.parent.mkdir(parents=True, exist_ok=True)
    port = port or find_free_port()
    url = f"http://127.0.0.1:{port}"
    env = {name: value for name, value in os.environ.items() if not name.startswith("SAMPLEWISE_")}
    env |= {"SAMPLEWISE_STORE": str(store), "SAMPLEWISE_URL": url}
    env |= {name: str(value) for name, value in variables.items()}
    log = store.with_name(f"{store.name}-{port}.log")
    arguments = ["serve", "--port", str(port), *arguments]
    with log.open("ab") as output:
        if forking.is_enabled and not prefix and not executable:
            process = forking.ForkedCommand(arguments, env=env, stdout=log, stderr=log)
        else:
            command = [*prefix, executable or SAMPLEWISE, *arguments]
            process = subprocess.Popen(command, env=env, stdout=output, stderr=output)

    def is_listening():
        if process.poll() is not None:
            raise RuntimeError(f"the server exited:\n{log.read_text()}")
        return accepts_connections(port)

    try:
        wait_until(is_listening, 120, "the server to start")
        yield Server(url, process, store, log, env, executable or SAMPLEWISE)
    finally:
        process.terminate()
        try:
            process.wait(30)
        finally:
            process.kill()
