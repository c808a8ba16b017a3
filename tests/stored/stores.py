"""The stores that releases wrote. The newest is also a fixture with a model of every kind."""

import sqlite3
import tarfile
from contextlib import closing, contextmanager
from pathlib import Path

from tests.support.servers import run_server

ARCHIVES = sorted(
    Path(__file__).parent.glob("*.tar.xz"), key=lambda path: [*map(int, path.name.split(".")[:3])]
)


def extract_archive(archive, directory):
    """Write `store`, `expected.json` and the input files `mobile`, `standard` and `mesh` to `directory`."""
    with tarfile.open(archive) as files:
        files.extractall(directory, filter="data")


def execute_sql(store, statement, *parameters):
    with closing(sqlite3.connect(store / "samplewise.db", timeout=60)) as connection, connection:
        connection.execute(statement, parameters)


@contextmanager
def serve_stored_release(directory, *arguments, **options):
    """Serve the newest archive from `directory`, without its API keys and webhooks."""
    extract_archive(ARCHIVES[-1], directory)
    for table in ("api_keys", "webhook_deliveries", "webhooks"):
        execute_sql(directory / "store", f"DELETE FROM {table}")
    with run_server(directory / "store", *arguments, **options) as server:
        yield server


def send_request(client, directory, request):
    """Send an entry of `predictions` in `expected.json`, whose `files` are in `directory`."""
    parts = {name: (directory / name).read_bytes() for name in request.get("files", ())}
    parts |= {name: (None, text) for name, text in request.get("data", {}).items()}
    return client.post(request["url"], json=request.get("json"), files=parts).raise_for_status().json()
