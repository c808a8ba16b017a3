"""Revision 0002, on stores that are written with its checks disabled and then marked as revision 0001."""

import json
import sqlite3
from contextlib import closing

import pytest
import sqlalchemy as sa

from app.age.dataset_rules import DATASET_RULES
from app.core.errors import InvalidInput
from app.core.records import LabeledRecords
from app.core.settings import Settings
from app.datasets.contents import check_stored_labels, read_contents
from app.ml.model.options import TrainOptions
from app.ml.model.training import train_model
from app.repositories import Repositories
from app.storage import tables
from app.storage.backup import create_backup, restore_backup
from app.storage.blob_store import hash_file
from app.storage.database import Database
from app.storage.migrate import upgrade_database
from tests.support.datasets import build_labels


def build_table():
    """20 donors with 5 records each. The site `remote` has 5 records but one donor."""
    sites = ["remote"] + ["north"] * 8 + ["south"] * 11
    rows = [
        f"{row},Name-{donor},{sites[donor]},{'fm'[donor % 2]},{row % 7}.{row},{20 + donor * 7 % 20}"
        for row, donor in enumerate(sorted([*range(20)] * 5))
    ]
    return "\n".join(["line,donor name,site,sex,x,target", *rows]).encode()


def read_stored_contents(registry):
    with registry.blobs.fetch_blob(registry.datasets.get_version("d").sha256) as path:
        return read_contents(path)


@pytest.fixture
def mark_as_revision_0001(monkeypatch):
    def mark_database(database):
        with database.begin_serialized_transaction() as connection:
            connection.exec_driver_sql("UPDATE alembic_version SET version_num = '0001'")
        # The tables already have the changes of later revisions.
        monkeypatch.setattr("app.storage.migrate.HEAD", "0002")

    return mark_database


@pytest.fixture
def old_card(registry, add_dataset, add_version, monkeypatch):
    with monkeypatch.context() as patch:
        patch.setattr("app.datasets.row_counters.is_row_counter", lambda values: False)
        take_slices = "app.datasets.parsing.labels.LabelTable._pop_further_columns"
        patch.setattr(
            take_slices, lambda self, *_: ({key: self.pop_column(key) for key in list(self._columns)}, {})
        )
        patch.setattr("app.datasets.contents.is_row_counter", lambda values: False)
        patch.setattr("app.core.privacy.is_person_column", lambda header: False)
        patch.setattr("app.core.privacy.MIN_SLICE_GROUPS", 1)
        add_dataset("d", "vector", build_table())
        contents = read_stored_contents(registry)
        data = LabeledRecords("vector", contents.records, contents.labels, contents.feature_names)
        card = train_model(data, TrainOptions(learner="linear")).card.model_dump(mode="json")
    assert "Name-0" in card["reference"]["slices"]["donor name"]
    add_version("m", "d")
    job = {"type": "evaluate", "state": "succeeded", "stage": "done", "dataset_version": 1, "request": {}}
    job["result"] = {"evaluation": card["evaluation"]}
    with registry.database.begin_serialized_transaction() as connection:
        connection.execute(tables.model_versions.update().filter_by(name="m").values(card=card))
        for dataset in ("d", "deleted"):
            connection.execute(tables.jobs.insert(), {**job, "public_id": dataset, "dataset": dataset})
    return card


def assert_migrated(settings, old_card):
    with closing(Repositories(settings)) as registry:
        card = registry.models.get_version("m").card.model_dump(mode="json")
        with registry.database.begin_snapshot() as connection:
            results = dict(connection.execute(sa.select(tables.jobs.c["dataset", "result"])).all())
        summary = registry.datasets.get_version("d").summary
        contents = read_stored_contents(registry)
    assert "Name-" not in json.dumps([card, results])
    assert card["reference"]["slices"] == {"site": {"south": 55}, "sex": {"f": 50, "m": 50}}
    assert card["evaluation"]["slices"]["sex"] == old_card["evaluation"]["slices"]["sex"]
    assert "'line' counts the rows" in card["warnings"][-1]
    assert results["d"]["evaluation"] == card["evaluation"]
    assert results["deleted"]["evaluation"]["points"] == []
    assert (summary.features, summary.slices) == (["x"], ["site", "sex"])
    assert (contents.feature_names, len(contents.records[0].features)) == (["x"], 1)


def test_migration_anonymizes_cards_and_job_results(store, registry, old_card, mark_as_revision_0001):
    mark_as_revision_0001(registry.database)
    assert_migrated(store.settings, old_card)


def convert_to_revision_0001(path, blobs, monkeypatch):
    """Replace the SQLite file at `path` with one that has the same rows in the tables of revision 0001."""
    source = path.rename(path.with_name("source.db"))
    with monkeypatch.context() as patch, closing(Database(f"sqlite:///{path}")) as database:
        patch.setattr("app.storage.migrate.HEAD", "0001")
        upgrade_database(database, blobs)
    with closing(sqlite3.connect(path)) as connection, connection:
        connection.execute("ATTACH ? AS source", [str(source)])
        for table in tables.metadata.tables:
            if columns := ", ".join(
                f'"{row[1]}"' for row in connection.execute(f"PRAGMA main.table_info({table})")
            ):
                connection.execute(
                    f"INSERT INTO main.{table} ({columns}) SELECT {columns} FROM source.{table}"
                )
    source.unlink()


def test_restore_anonymizes_a_backup_of_revision_0001(store, registry, old_card, tmp_path, monkeypatch):
    backup = tmp_path / "backup"
    manifest = create_backup(store.settings, backup)
    convert_to_revision_0001(backup / "samplewise.db", registry.blobs, monkeypatch)
    manifest.database_sha256 = hash_file(backup / "samplewise.db")
    (backup / "backup.json").write_text(manifest.model_dump_json())
    restore_backup(settings := Settings(store=str(tmp_path / "restored"), database_url=""), backup)
    assert_migrated(settings, old_card)


def test_stored_mesh_labels_with_invalid_ages_are_rejected():
    with pytest.raises(InvalidInput, match="two ages") as caught:
        check_stored_labels(build_labels([30.0, 31.0, 470.0], ["a", "a", "b"]), DATASET_RULES)
    assert len(caught.value.problems) == 2
