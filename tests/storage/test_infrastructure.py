"""Databases and stores as they are really deployed: pooled, restricted, read-only, slow or outdated."""

import os
import shutil
import sqlite3
import subprocess
import threading
import time
from contextlib import closing, contextmanager, nullcontext
from datetime import timedelta
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import pytest
import sqlalchemy as sa

from app.core.errors import InvalidInput, Unavailable
from app.core.settings import Settings
from app.storage import blob_store
from app.storage.database import Database
from app.storage.store import Store
from tests.support.calls import run_training, upload_dataset
from tests.support.servers import accepts_connections, find_free_port, run_server, wait_until
from tests.support.stores import BACKENDS, build_vector_table, create_empty_store

needs_postgres = pytest.mark.skipif(
    "postgres" not in BACKENDS, reason="needs PostgreSQL: source .ci/services"
)
PGBOUNCER_CONFIG = """
[databases]
{url.database} = host={url.host} port={url.port} user={url.username} password={url.password}
[pgbouncer]
listen_addr = 127.0.0.1
listen_port = {port}
unix_socket_dir =
auth_type = any
pool_mode = transaction
server_round_robin = 1
"""


def execute_as_owner(url, *statements):
    url = sa.make_url(url).set(drivername="postgresql+psycopg")
    with sa.create_engine(url, isolation_level="AUTOCOMMIT", poolclass=sa.NullPool).connect() as connection:
        for statement in statements:
            connection.exec_driver_sql(statement)


@pytest.fixture
def restricted_url(tmp_path):
    """The URL of a new database, for a role that may create tables but no schema."""
    with create_empty_store("postgres", tmp_path) as store:
        owner_url = sa.make_url(store.settings.database_url)
        role = owner_url.database
        execute_as_owner(
            owner_url,
            f"CREATE ROLE {role} LOGIN PASSWORD '{owner_url.password}'",
            f"GRANT CREATE ON SCHEMA public TO {role}",
        )
        yield owner_url.set(username=role)
    execute_as_owner(os.environ["SAMPLEWISE_TEST_DATABASE_URL"], f"DROP ROLE {role}")


@contextmanager
def run_pgbouncer(url, directory):
    port, config = find_free_port(), directory / "pgbouncer.ini"
    config.write_text(PGBOUNCER_CONFIG.format(url=url, port=port))
    user = ["--user", "nobody"] if os.geteuid() == 0 else []
    with subprocess.Popen(["pgbouncer", "--quiet", *user, config]) as process:
        try:
            wait_until(lambda: accepts_connections(port), 20, "PgBouncer to start")
            yield url.set(port=port).render_as_string(hide_password=False)
        finally:
            process.kill()


@needs_postgres
@pytest.mark.skipif(not shutil.which("pgbouncer"), reason="needs PgBouncer")
def test_restricted_role_trains_and_predicts_behind_pgbouncer(restricted_url, tmp_path):
    with (
        run_pgbouncer(restricted_url, tmp_path) as url,
        run_server(tmp_path / "store", SAMPLEWISE_DATABASE_URL=url) as server,
        server.client() as client,
    ):
        upload_dataset(client, "table", "vector", {"labels.csv": build_vector_table()})
        run_training(client, "table", "model", learner="linear")
        for _ in range(20):
            client.post(
                "/v1/models/model/predict", json={"records": [{"features": [1, 2]}]}
            ).raise_for_status()
            client.get("/health/ready").raise_for_status()
    assert '"level": "info"' in (log := server.log.read_text()) and "prepared statement" not in log


@needs_postgres
def test_readiness_and_writes_report_read_only_database_and_missing_privilege(restricted_url, tmp_path):
    url, name = restricted_url.render_as_string(hide_password=False), restricted_url.database
    server_url = sa.make_url(os.environ["SAMPLEWISE_TEST_DATABASE_URL"])
    with closing(Store(Settings(store=str(tmp_path), database_url=url))) as store:
        execute_as_owner(server_url, f"ALTER DATABASE {name} SET default_transaction_read_only = on")
        store.database.engine.dispose()
        with pytest.raises(Unavailable, match="read-only"):
            store.check_ready()
        with pytest.raises(Unavailable, match="read-only"), store.references.acquire_lease(["a"]):
            pass
        execute_as_owner(server_url, f"ALTER DATABASE {name} RESET default_transaction_read_only")
        store.check_ready()

        execute_as_owner(server_url.set(database=name), f"REVOKE CREATE ON SCHEMA public FROM {name}, PUBLIC")
        with pytest.raises(Unavailable, match="Grant it CREATE"):
            store.check_ready()


@needs_postgres
@pytest.mark.parametrize("encoding", ["SQL_ASCII", "LATIN1"])
def test_database_that_is_not_utf8_is_rejected_at_start(tmp_path, encoding):
    with create_empty_store("postgres", tmp_path) as store:
        name = sa.make_url(store.settings.database_url).database
        execute_as_owner(
            os.environ["SAMPLEWISE_TEST_DATABASE_URL"],
            f"DROP DATABASE {name}",
            f"CREATE DATABASE {name} ENCODING '{encoding}' LOCALE 'C' TEMPLATE template0",
        )
        with pytest.raises(InvalidInput, match=f"encoding is {encoding}"):
            Store(store.settings)


@pytest.mark.parametrize(
    ("version", "journal_mode"),
    [((3, 46, 1), "delete"), ((3, 51, 2), "delete"), ((3, 50, 7), "wal"), ((3, 51, 3), "wal")],
)
def test_sqlite_uses_wal_only_without_the_reset_bug(tmp_path, monkeypatch, version, journal_mode):
    monkeypatch.setattr(sqlite3, "sqlite_version_info", version)
    with closing(Database(f"sqlite:///{tmp_path}/db")) as database, database.begin_snapshot() as connection:
        assert connection.exec_driver_sql("PRAGMA journal_mode").scalar() == journal_mode
        assert connection.exec_driver_sql("PRAGMA fullfsync").scalar() == 1


@pytest.mark.parametrize("name", ["a%20b", "why?", "100%", "a#b@c:d é"])
def test_sqlite_database_is_created_inside_store_with_special_characters(tmp_path, name):
    with closing(Database(Settings(store=str(tmp_path / name)).database_url)) as database:
        # DBOS receives the URL as text.
        assert sa.make_url(database.engine.url.render_as_string()).database == database.engine.url.database
    assert [*tmp_path.rglob("*.db")] == [tmp_path / name / "samplewise.db"]


@pytest.mark.parametrize("name", ["a%20b", "why?"])
def test_database_that_version_0_1_0_displaced_is_still_used(tmp_path, name):
    (tmp_path / name / "files").mkdir(parents=True)
    with closing(Database(f"sqlite:///{tmp_path / name}/samplewise.db")) as displaced:
        url = Settings(store=str(tmp_path / name)).database_url
        assert sa.make_url(url).database == displaced.engine.url.database


@pytest.mark.parametrize("answers_probes", [True, False], ids=["slow link", "hung store"])
def test_s3_upload_outlasts_read_timeout_unless_store_hangs(tmp_path, monkeypatch, answers_probes):
    received = []

    class SlowBucket(BaseHTTPRequestHandler):
        def send_body(self, body):
            self.wfile.write(
                b'HTTP/1.0 200 OK\r\nETag: "1"\r\nContent-Length: %d\r\n\r\n%s' % (len(body), body)
            )

        def do_PUT(self):
            time.sleep(5 if answers_probes else 30)
            received.append(self.rfile.read(int(self.headers["Content-Length"])))
            self.send_body(b"")

        def do_GET(self):
            time.sleep(0 if answers_probes else 30)
            self.send_body(b"<ListBucketResult></ListBucketResult>")

    monkeypatch.setattr(blob_store, "_READ_TIMEOUT", timedelta(seconds=2))
    monkeypatch.setattr(blob_store, "_PROBE_INTERVAL_SECONDS", 0.5)
    (tmp_path / "blob").write_bytes(b"content")
    with ThreadingHTTPServer(("127.0.0.1", 0), SlowBucket) as bucket:
        threading.Thread(target=bucket.serve_forever, args=(0.01,), daemon=True).start()
        for name in [
            name for name in os.environ if name.startswith("AWS_") or name.lower().endswith("_proxy")
        ]:
            monkeypatch.delenv(name)
        variables = {"ACCESS_KEY_ID": "a", "SECRET_ACCESS_KEY": "b", "ALLOW_HTTP": "true"}
        for name, value in (variables | {"ENDPOINT": f"http://127.0.0.1:{bucket.server_port}"}).items():
            monkeypatch.setenv(f"AWS_{name}", value)
        blobs = blob_store.BlobStore(Settings(store="s3://bucket", database_url="sqlite:///unused"))
        with nullcontext() if answers_probes else pytest.raises(Unavailable):
            blobs.put_blobs(["abcd"], lambda _: nullcontext(tmp_path / "blob"))
        bucket.shutdown()
    assert received == [b"content"] * answers_probes
