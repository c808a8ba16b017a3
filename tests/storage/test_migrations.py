import multiprocessing
from contextlib import closing

import pytest
from alembic.autogenerate import compare_metadata
from alembic.migration import MigrationContext
from alembic.script import ScriptDirectory

from app.audit.repository import AuditQuery
from app.core.errors import InvalidInput, Unavailable
from app.core.settings import Settings
from app.repositories import Repositories
from app.storage.migrate import HEAD, get_migrations_directory
from app.storage.tables import metadata
from tests.support.servers import find_free_port


def open_store(settings, barrier):
    barrier.wait()
    assert Repositories(settings).models.resolve_version("scan-match").version == 1


def test_migrations_produce_declared_schema(registry):
    assert ScriptDirectory(str(get_migrations_directory())).get_current_head() == HEAD
    with registry.database.begin_snapshot() as connection:
        assert compare_metadata(MigrationContext.configure(connection), metadata) == []


def test_concurrent_processes_initialize_store_once(store):
    context = multiprocessing.get_context("forkserver")
    arguments = store.settings, context.Barrier(3)
    processes = [context.Process(target=open_store, args=arguments) for _ in range(3)]
    for process in processes:
        process.start()
    for process in processes:
        process.join()
    assert [process.exitcode for process in processes] == [0] * 3
    with closing(Repositories(store.settings)) as registry:
        assert len(registry.audit.list_entries(AuditQuery()).items) == 1


def test_newer_database_revision_is_rejected(store, registry):
    with registry.database.begin_serialized_transaction() as connection:
        connection.exec_driver_sql("UPDATE alembic_version SET version_num = '9999'")
    with pytest.raises(Unavailable, match="newer Samplewise"):
        Repositories(store.settings)


def test_unavailable_database_error_omits_password(tmp_path):
    url = f"postgresql://user:sesame@127.0.0.1:{find_free_port()}/db"
    with pytest.raises(Unavailable, match="database is unavailable") as rejection:
        Repositories(Settings(store=str(tmp_path), database_url=url))
    assert "sesame" not in rejection.value.detail


@pytest.mark.parametrize("url", ["mysql://127.0.0.1/db", "samplewise.db", "sqlite://"])
def test_invalid_database_url_error_names_the_variable(tmp_path, url):
    with pytest.raises(InvalidInput, match="SAMPLEWISE_DATABASE_URL"):
        Repositories(Settings(store=str(tmp_path), database_url=url))


def test_store_with_missing_blob_directory_is_not_ready(tmp_path):
    with closing(Repositories(Settings(store=str(tmp_path), database_url=""))) as registry:
        registry.check_ready()
        (tmp_path / "files").rename(tmp_path / "unmounted")
        with pytest.raises(Unavailable, match="file store"):
            registry.check_ready()


def test_database_file_is_private_in_public_directory(tmp_path):
    tmp_path.chmod(0o755)
    with closing(Repositories(Settings(store=str(tmp_path), database_url=""))):
        assert {path.stat().st_mode & 0o777 for path in tmp_path.glob("samplewise.db*")} == {0o600}
