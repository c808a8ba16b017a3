"""One service with API keys per test module and backend, and direct access to its store."""

from contextlib import ExitStack, closing

import pytest

from app.repositories import Repositories
from tests.support.stores import BACKENDS, create_empty_store

_SCOPES_BY_KEY_NAME = {scope: scope for scope in ("predict", "review", "train", "admin")} | {
    "other": "predict"
}


@pytest.fixture(scope="module", params=BACKENDS)
def keyed_backend(request):
    return request.param


@pytest.fixture(scope="module")
def keyed_store(keyed_backend, tmp_path_factory):
    with create_empty_store(keyed_backend, tmp_path_factory.mktemp("keyed") / "store") as empty:
        yield empty


@pytest.fixture(scope="module")
def keyed_registry(keyed_store):
    with closing(Repositories(keyed_store.settings)) as opened:
        yield opened


@pytest.fixture(scope="module")
def api_keys(keyed_registry):
    return {name: keyed_registry.keys.create_key(name, scope) for name, scope in _SCOPES_BY_KEY_NAME.items()}


@pytest.fixture(scope="module")
def keyed_server(keyed_store, api_keys):
    with keyed_store.server(SAMPLEWISE_PROCESSES=1, SAMPLEWISE_MATCH_RETENTION_DAYS=7) as running:
        yield running


@pytest.fixture(scope="module")
def clients(keyed_server, api_keys):
    """An HTTP client for each key name."""
    with ExitStack() as stack:
        yield {
            name: stack.enter_context(keyed_server.client(headers={"Authorization": f"Bearer {key}"}))
            for name, key in api_keys.items()
        }
