import threading
from contextlib import closing

import pytest

from app.audit.repository import AuditQuery, Caller
from app.core.errors import Conflict, InvalidInput, Unavailable
from app.core.settings import Settings
from app.datasets.schemas import DatasetQuery
from app.registry.schemas import ModelQuery
from app.repositories import Repositories
from app.storage.backup import create_backup, restore_backup
from app.storage.tables import measurements
from tests.support.stores import BACKENDS, build_vector_table, create_empty_store


@pytest.fixture
def local_settings(tmp_path):
    return Settings(store=str(tmp_path / "laptop"), database_url="")


@pytest.mark.parametrize("backend", BACKENDS)
def test_restore_recovers_all_data_on_either_backend(
    store, registry, add_dataset, add_version, stage, backend, tmp_path
):
    dataset = add_dataset("d", "vector", build_vector_table())
    registry.aliases.promote_version(Caller(), "m", "champion", [add_version("m", "d") for _ in range(2)][-1])
    with registry.database.begin_transaction() as connection:
        connection.execute(measurements.insert().values(key="key", content=b"\0numbers"))
    registry.keys.create_key("desk", "predict")
    create_backup(store.settings, tmp_path / "backup")

    with (
        create_empty_store(backend, tmp_path / "other") as target,
        closing(Repositories(target.settings)) as restored,
    ):
        restore_backup(target.settings, tmp_path / "backup")
        assert target.stored_hashes() == store.stored_hashes()
        assert restored.datasets.get_version("d") == registry.datasets.get_version("d")
        assert restored.models.list_models(ModelQuery()) == registry.models.list_models(ModelQuery())
        assert restored.keys.load_active_keys() == registry.keys.load_active_keys()
        with restored.database.begin_snapshot() as connection:
            assert connection.execute(measurements.select()).all() == [("key", b"\0numbers")]
        by_hash = AuditQuery(sha256=dataset.sha256)
        [before], [after] = (side.audit.list_entries(by_hash).items for side in (registry, restored))
        assert after.model_dump(exclude={"id"}) == before.model_dump(exclude={"id"})
        assert restored.aliases.roll_back_alias(Caller(), "m", "champion").version == 1
        assert (
            restored.datasets.add_version(
                Caller(), "d", stage("vector", build_vector_table(seed=1)), "0" * 64
            ).version
            == 2
        )


def test_backup_is_consistent_under_concurrent_writes(store, registry, add_dataset, local_settings, tmp_path):
    add_dataset("d", "vector", build_vector_table())
    done = threading.Event()

    def write_concurrently():
        version = 1
        while not done.is_set():
            add_dataset("d", "vector", build_vector_table(seed=version))
            registry.datasets.delete_versions(Caller(), f"d@{version}")
            version += 1

    (thread := threading.Thread(target=write_concurrently)).start()
    try:
        create_backup(store.settings, tmp_path / "backup")
    finally:
        done.set()
        thread.join()
    restore_backup(local_settings, tmp_path / "backup")
    with closing(Repositories(local_settings)) as restored:
        entries = restored.datasets.list_versions(DatasetQuery()).items
        actions = [entry.action for entry in restored.audit.list_entries(AuditQuery(limit=1000)).items]
        assert len(entries) == actions.count("dataset.upload") - actions.count("dataset.delete") > 0
        assert all(restored.blobs.get_local_path(entry.sha256).is_file() for entry in entries)


def test_backup_and_restore_never_overwrite_data(store, registry, add_dataset, tmp_path):
    create_backup(store.settings, tmp_path / "backup")
    add_dataset("later", "vector", build_vector_table())
    with pytest.raises(Conflict, match="already exists"):
        create_backup(store.settings, tmp_path / "backup")
    with pytest.raises(Conflict, match="never overwrites"):
        restore_backup(store.settings, tmp_path / "backup")
    assert registry.datasets.get_version("later").version == 1


def test_restore_rejects_corrupt_or_incomplete_backup(store, add_dataset, local_settings, tmp_path):
    sha256 = add_dataset("d", "vector", build_vector_table()).sha256
    create_backup(store.settings, backup := tmp_path / "backup")
    (backup / "files" / sha256[:2] / sha256).write_text("rot")
    with pytest.raises(Unavailable, match=sha256):
        restore_backup(local_settings, backup)
    with closing(Repositories(local_settings)) as restored:
        assert not restored.datasets.list_versions(DatasetQuery()).items
    (backup / "samplewise.db").write_text("rot")
    with pytest.raises(InvalidInput, match="has changed"):
        restore_backup(local_settings, backup)
    (backup / "backup.json").unlink()
    with pytest.raises(InvalidInput, match="not a finished backup"):
        restore_backup(local_settings, backup)


def test_backup_rejects_missing_store(local_settings, tmp_path):
    with pytest.raises(InvalidInput, match="no store"):
        create_backup(local_settings, tmp_path / "backup")
