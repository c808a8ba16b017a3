import os
from contextlib import ExitStack
from pathlib import Path

import pytest
from hypothesis import settings

from app.core.thread_limits import limit_native_threads
from tests.support.forking import enable_forking
from tests.support.servers import run_server

pytest_plugins = ["tests.support.registry_fixtures", "tests.support.keyed_fixtures"]

limit_native_threads()
enable_forking()
settings.register_profile("seeded", derandomize=True, deadline=None, database=None, max_examples=50)
settings.load_profile("seeded")


@pytest.fixture(scope="session")
def reference_data():
    directory = os.environ.get("SAMPLEWISE_REFERENCE_DATA")
    if not directory or not Path(directory).is_dir():
        pytest.skip("needs the public reference data: set SAMPLEWISE_REFERENCE_DATA to its directory")
    return Path(directory)


@pytest.fixture(scope="session")
def server(tmp_path_factory):
    """Shared by all tests: give datasets and models names of their own, and make no API key on it."""
    with run_server(tmp_path_factory.mktemp("server") / "store") as running:
        yield running


@pytest.fixture(scope="session")
def client(server):
    with server.client() as session:
        yield session


@pytest.fixture
def start_server(tmp_path):
    """Starts a server of the test's own; takes `run_server`'s options."""
    with ExitStack() as stack:
        yield lambda *arguments, store=tmp_path / "store", **options: stack.enter_context(
            run_server(store, *arguments, **options)
        )
