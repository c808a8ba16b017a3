import hashlib
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

from app.audit.repository import Caller
from app.core.errors import Conflict, NotFound, Unavailable
from app.core.extractor import Measurement
from app.core.records import Record, Sample
from app.datasets.contents import read_contents
from app.datasets.parsing.reader import open_dataset
from app.datasets.schemas import DatasetQuery
from app.storage.blob_references import ALL_BLOBS
from app.storage.serialization import deserialize_measurement, serialize_measurement
from app.storage.tables import holds, measurement_inputs, measurements
from tests.support.calls import build_zip
from tests.support.stores import build_vector_table


def build_mesh_dataset(*contents):
    labels = "mesh,target\n" + "".join(f"{n}.stl,{20 + n}\n" for n in range(len(contents)))
    return build_zip({"labels.csv": labels} | {f"{n}.stl": content for n, content in enumerate(contents)})


def hash_text(text):
    return hashlib.sha256(text.encode()).hexdigest()


def test_upload_increments_version_and_retry_is_idempotent(registry, add_dataset):
    table = build_vector_table(seed=1)
    uploads = [table, build_zip({"top/labels.csv": table}), build_vector_table(seed=2), table]
    assert [add_dataset("d", "vector", content).version for content in uploads] == [1, 1, 2, 3]
    assert registry.datasets.get_version("d").version == 3
    assert registry.datasets.get_version("d@1").sha256 == registry.datasets.get_version("d@3").sha256
    with pytest.raises(Conflict, match="is a vector dataset"):
        add_dataset("d", "mesh", build_mesh_dataset("a", "b"))


def test_deleted_version_number_is_not_reused(registry, add_dataset):
    add_dataset("d", "vector", build_vector_table())
    registry.datasets.delete_versions(Caller(), "d")
    with pytest.raises(NotFound):
        registry.datasets.get_version("d")
    assert add_dataset("d", "vector", build_vector_table()).version == 2


def test_stored_samples_and_labels_round_trip(registry, add_dataset, tmp_path):
    labels = "record,target,group,sex\n007,né,g1,f\nb,mort,g2,m\n"
    values = "record,sample,value,weight\n007,x,1.5,2\n007,y,3,1\nb,x,-2,0.5\n007,x,4,1\n"
    (path := tmp_path / "data.zip").write_bytes(build_zip({"labels.csv": labels, "values.csv": values}))
    added = add_dataset("d", "sample", path.read_bytes())
    with open_dataset(path, "sample") as original, registry.blobs.fetch_blob(added.sha256) as stored:
        contents = read_contents(stored)
        assert contents.labels == original.labels
        assert repr(contents.records) == repr(original.build_records())
    assert added.summary.samples == ["x", "y"]
    assert added.summary.target_counts == {"né": 1, "mort": 1}


def test_measurement_serialization_round_trips():
    samples = {"a/b": Sample(np.array([1.0, 2.0]), np.array([3.0, 4.0])), "c": Sample(np.array([5.0]))}
    measurement = Measurement(Record(samples), {"side": None, "area": 1.5})
    assert repr(deserialize_measurement(serialize_measurement(measurement))) == repr(measurement)


def test_delete_removes_unshared_blobs_and_measurements(store, registry, add_dataset):
    initial_hashes = store.stored_hashes()
    add_dataset("first", "mesh", build_mesh_dataset("private", "shared"))
    second = add_dataset("second", "mesh", build_mesh_dataset("shared", "other"))
    with registry.database.begin_serialized_transaction() as connection:
        for name in ("private", "shared"):
            connection.execute(measurements.insert(), {"key": name, "content": f"{name} numbers".encode()})
            connection.execute(measurement_inputs.insert(), {"key": name, "sha256": hash_text(name)})

    registry.datasets.delete_versions(Caller(), "first")
    assert store.stored_hashes() - initial_hashes == {hash_text("shared"), hash_text("other"), second.sha256}
    with registry.database.begin_snapshot() as connection:
        assert [row.key for row in connection.execute(measurements.select())] == ["shared"]
    assert not any(b"private numbers" in path.read_bytes() for path in store.directory.glob("*.db*"))

    registry.datasets.delete_versions(Caller(), "second@1")
    assert store.stored_hashes() == initial_hashes


def test_delete_rejects_training_dataset_of_model(registry, add_dataset, add_version):
    add_dataset("d", "vector", build_vector_table(seed=1))
    add_dataset("d", "vector", build_vector_table(seed=2))
    add_version("m", "d@1")
    for reference in ("d", "d@1"):
        with pytest.raises(Conflict, match="m@1 was trained on"):
            registry.datasets.delete_versions(Caller(), reference)
    registry.datasets.delete_versions(Caller(), "d@2")
    assert registry.datasets.get_version("d").models == ["m@1"]


def test_delete_keeps_blobs_leased_by_upload(store, registry, add_dataset, stage):
    add_dataset("old", "mesh", build_mesh_dataset("a", "b"))
    with registry.references.store_blobs(stage("mesh", build_mesh_dataset("a", "c")).files):
        registry.datasets.delete_versions(Caller(), "old")
        assert hash_text("a") in store.stored_hashes()
        assert hash_text("b") not in store.stored_hashes()
    assert not {hash_text("a"), hash_text("c")} & store.stored_hashes()


def test_backup_lease_defers_blob_removal(store, registry, add_dataset):
    add_dataset("d", "mesh", build_mesh_dataset("a", "b"))
    with registry.references.acquire_lease([ALL_BLOBS]):
        registry.datasets.delete_versions(Caller(), "d")
        assert hash_text("a") in store.stored_hashes()
    assert hash_text("a") not in store.stored_hashes()


def test_expired_lease_cannot_be_transferred(store, registry, stage):
    with registry.references.store_blobs(stage("mesh", build_mesh_dataset("a", "b")).files) as lease:
        with registry.database.begin_serialized_transaction() as connection:
            connection.execute(holds.update().where(holds.c.owner == lease.owner).values(expires_at=1))
        registry.references.collect_garbage()
        assert hash_text("a") not in store.stored_hashes()
        with pytest.raises(Unavailable), registry.database.begin_serialized_transaction() as connection:
            lease.transfer_to(connection, "dataset:late@1")


def test_concurrent_uploads_get_distinct_versions_and_paginate(registry, add_dataset):
    with ThreadPoolExecutor(6) as threads:
        list(threads.map(lambda seed: add_dataset("d", "vector", build_vector_table(seed=seed)), range(12)))
    pages = [registry.datasets.list_versions(DatasetQuery(limit=5))]
    while pages[-1].next:
        pages.append(registry.datasets.list_versions(DatasetQuery(limit=5, cursor=pages[-1].next)))
    assert [entry.version for page in pages for entry in page.items] == list(range(12, 0, -1))


def test_fetch_rejects_corrupt_blob(store, registry, add_dataset):
    sha256 = add_dataset("d", "vector", build_vector_table()).sha256
    store.open_object_store().put(f"{sha256[:2]}/{sha256}", b"rot")
    with pytest.raises(Unavailable, match="missing or damaged"), registry.blobs.fetch_blob(sha256):
        pass
