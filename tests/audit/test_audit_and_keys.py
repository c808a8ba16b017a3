from datetime import UTC, datetime, timedelta, timezone

import pytest
import sqlalchemy as sa

from app.audit.repository import AuditEntry, AuditQuery, Caller
from app.auth.keys import hash_secret
from app.core.errors import Conflict, NotFound
from app.storage.tables import api_keys, audit_hashes, audit_log
from tests.support.stores import build_vector_table

A, B = "a" * 64, "b" * 64


def find_entries(registry, **search):
    return registry.audit.list_entries(AuditQuery(**search)).items


def test_entries_are_found_by_any_input_hash(registry):
    before = datetime.now(timezone(timedelta(hours=9)))
    registry.audit.append_entries(
        [
            AuditEntry("match", "desk", "r1", "m", 1, {"mobile": A, "standard": A}, {"label": "a\0\ud800"}),
            AuditEntry("match", "desk", "r2", "m", 1, {"mobile": B, "standard": A}),
            AuditEntry("age", "lab", "r3", "n", 2, {"mesh": B}),
        ]
    )
    assert [entry.request_id for entry in find_entries(registry, sha256=A.upper())] == ["r2", "r1"]
    assert [entry.request_id for entry in find_entries(registry, sha256=B, key="lab")] == ["r3"]
    assert len(find_entries(registry, since=before)) == 3
    assert [entry.action for entry in find_entries(registry, until=before)] == ["model.install"]
    assert before < find_entries(registry)[0].time < datetime.now(UTC)
    assert find_entries(registry, request_id="r1")[0].answer == {"label": "a\0?"}


def test_database_rejects_audit_log_changes(registry):
    for statement in (audit_log.update().values(key="x"), audit_hashes.delete(), audit_log.delete()):
        with (
            pytest.raises(sa.exc.DBAPIError, match="append-only"),
            registry.database.begin_serialized_transaction() as connection,
        ):
            connection.execute(statement)


def test_audit_log_records_changes_but_not_rejected_requests(registry, add_dataset, add_version):
    dataset = add_dataset("d", "vector", build_vector_table())
    add_version("m", "d")
    registry.aliases.promote_version(Caller("boss", "r1"), "m", "canary", 1)
    with pytest.raises(Conflict):
        registry.datasets.delete_versions(Caller("boss"), "d")
    assert [(entry.action, entry.key) for entry in find_entries(registry)] == [
        ("alias.promote", "boss"),
        ("model.register", "trainer"),
        ("dataset.upload", "uploader"),
        ("model.install", None),
    ]
    assert find_entries(registry, sha256=dataset.sha256)[0].answer == {
        "name": "d",
        "version": 1,
        "records": 60,
    }


def test_keys_are_hashed_and_remain_listed_after_revocation(registry):
    assert not registry.keys.has_keys()
    secret = registry.keys.create_key("desk", "train")
    assert registry.keys.load_active_keys()[hash_secret(secret)].scope == "train"
    with registry.database.begin_snapshot() as connection:
        assert secret not in str(
            [connection.execute(table.select()).all() for table in (api_keys, audit_log)]
        )
    registry.keys.revoke_key("desk")
    assert registry.keys.has_keys()
    assert not registry.keys.load_active_keys()
    with pytest.raises(Conflict):
        registry.keys.create_key("desk", "admin")
    with pytest.raises(NotFound):
        registry.keys.revoke_key("other")
