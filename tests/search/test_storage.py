"""Collections on each backend: scopes, other processes, deletion, backups and re-indexing."""

import hashlib
from contextlib import closing

import pytest
import sqlalchemy as sa

from app.audit.repository import Caller
from app.repositories import Repositories
from app.search.catalog import CatalogCache
from app.search.descriptors import extract_features
from app.search.repository import CollectionRepository
from app.storage.backup import create_backup, restore_backup
from app.storage.tables import document_pages, documents
from samplewise import Client, SamplewiseError
from tests.support.fillings import draw_filling, photograph_filling, scan_filling
from tests.support.servers import wait_until
from tests.support.stores import create_empty_store


@pytest.fixture
def admin(keyed_server, api_keys):
    with Client(keyed_server.url, api_keys["admin"]) as session:
        session.add_document("mail", "first", scan_filling(0))
        yield session
        session.delete_collection("mail")


def count_indexed_pages(catalogs):
    """Count the pages in this process's index that resemble the form."""
    with catalogs.open_catalog("mail") as catalog:
        return len(set(catalog.find_hits(extract_features(draw_filling(0), [1.5], 300), 24).pages))


@pytest.mark.parametrize(
    ("method", "path", "lower_scope"),
    [
        ("GET", "/documents", "predict"),
        ("GET", "/documents/first", "predict"),
        ("GET", "/files/first", "predict"),
        ("GET", "/thumbnails/first", "predict"),
        ("POST", "/search?evidence=true", "predict"),
        ("POST", "/documents", "review"),
        ("POST", "/imports", "review"),
        ("POST", "/documents?replace=true", "train"),
        ("POST", "/imports?replace=true", "train"),
        ("DELETE", "/documents/first", "train"),
        ("DELETE", "", "train"),
    ],
)
def test_route_rejects_a_lower_scope(clients, method, path, lower_scope):
    assert clients[lower_scope].request(method, f"/v1/collections/mail{path}").status_code == 403


def test_search_needs_only_predict_and_is_audited_and_counted(admin, keyed_server, api_keys, clients):
    with Client(keyed_server.url, api_keys["predict"]) as pipeline:
        assert pipeline.search("mail", photograph_filling(0)).decision == "match"
    filters = {"sha256": hashlib.sha256(scan_filling(0)).hexdigest(), "decision": "match", "key": "predict"}
    (entry,) = clients["admin"].get("/v1/audit", params=filters).json()["items"]
    assert (entry["action"], entry["answer"]["document"]) == ("search", "first")
    assert 'samplewise_search_decisions_total{decision="match"' in clients["admin"].get("/metrics").text


def test_adding_is_idempotent_and_replaces_only_on_request(admin):
    assert admin.add_document("mail", "first", scan_filling(0)) == admin.get_document("mail", "first")
    with pytest.raises(SamplewiseError) as raised:
        admin.add_document("mail", "first", scan_filling(1))
    assert raised.value.code == "document_exists"
    job = admin.wait_for_job(admin.import_documents("mail", [("first", scan_filling(1))]).id)
    assert [failure.code for failure in job.result.failed] == ["document_exists"]
    assert admin.get_document_file("mail", "first") == scan_filling(0)
    admin.add_document("mail", "first", scan_filling(1), replace=True)
    assert admin.search("mail", photograph_filling(1)).decision == "match"
    assert admin.get_collection("mail").pages == 1


def test_each_process_sees_the_changes_of_the_other(admin, keyed_registry):
    catalogs = CatalogCache(keyed_registry)
    assert count_indexed_pages(catalogs) == 1
    admin.add_document("mail", "second", scan_filling(1))
    assert count_indexed_pages(catalogs) == 2
    assert admin.search("mail", photograph_filling(1)).decision == "match"
    CollectionRepository(keyed_registry).delete_document(Caller(), "mail", "second")
    assert count_indexed_pages(catalogs) == 1
    # It must not get the row id of the deleted page.
    admin.add_document("mail", "third", scan_filling(2))
    assert count_indexed_pages(catalogs) == 2
    assert "second" not in [result.document for result in admin.search("mail", photograph_filling(1)).results]


def test_deletion_removes_file_thumbnail_and_descriptors(admin, keyed_registry, keyed_store):
    admin.wait_for_job(admin.import_documents("mail", [("a", scan_filling(5)), ("b", scan_filling(5))]).id)
    sha256, thumbnail = admin.get_document("mail", "a").sha256, admin.get_document_thumbnail("mail", "a")
    admin.delete_document("mail", "a")
    assert admin.get_document_file("mail", "b") == scan_filling(5)
    admin.delete_document("mail", "b")
    assert sha256 not in keyed_store.stored_hashes()
    with keyed_registry.database.begin_snapshot() as connection:
        assert connection.scalar(sa.select(sa.func.count(document_pages.c.id))) == 1
    if keyed_store.settings.store_is_local:
        assert not any(
            thumbnail[20_000:20_100] in path.read_bytes() for path in keyed_store.directory.glob("*.db*")
        )


def test_restored_backup_has_the_collection(admin, keyed_store, keyed_backend, tmp_path):
    create_backup(keyed_store.settings, tmp_path / "backup")
    with create_empty_store(keyed_backend, tmp_path / "restored") as target:
        restore_backup(target.settings, tmp_path / "backup")
        with closing(Repositories(target.settings)) as restored:
            assert count_indexed_pages(CatalogCache(restored)) == 1
            assert (
                CollectionRepository(restored).get_document("mail", "first").sha256 in target.stored_hashes()
            )


def test_outdated_descriptors_are_replaced_before_a_search_responds(admin, keyed_registry, clients):
    with keyed_registry.database.begin_serialized_transaction() as connection:
        connection.execute(documents.update().values(descriptor_version=0))
        connection.execute(document_pages.update().values(descriptors=b"obsolete"))
    response = clients["predict"].post("/v1/collections/mail/search", files={"file": photograph_filling(0)})
    assert (response.status_code, response.json()["code"]) == (503, "collection_reindexing")
    wait_until(lambda: list(admin.list_jobs(type="reindex", state="succeeded")))
    assert admin.search("mail", photograph_filling(0)).decision == "match"
    assert admin.get_collection("mail").documents == 1
