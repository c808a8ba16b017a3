"""The audit log. Database triggers reject updates and deletions of its entries."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from datetime import UTC, datetime
from typing import Annotated, Literal

import sqlalchemy as sa
from pydantic import AwareDatetime, BaseModel, BeforeValidator, Field, JsonValue

from app.audit.truncation import truncate_result
from app.storage.database import Database
from app.storage.names import Name, Version
from app.storage.pagination import PaginationQuery, ResultPage, build_equality_filters, read_page
from app.storage.tables import audit_hashes, audit_log

_Identifier = Annotated[str, Field(pattern=r"^[A-Za-z0-9_.:/-]{1,100}$")]
_Timestamp = Annotated[
    AwareDatetime,
    Field(ge=datetime(1970, 1, 1, tzinfo=UTC), le=datetime(9000, 1, 1, tzinfo=UTC)),
    # Pydantic would parse `since=2026` as a Unix timestamp.
    BeforeValidator(lambda text: datetime.fromisoformat(str(text))),
]
_INSERT = audit_log.insert().returning(audit_log.c.id, sort_by_parameter_order=True)
_INSERT_HASHES = audit_hashes.insert()


@dataclass(frozen=True)
class Caller:
    """The API key name and request id of a caller. Both are None for CLI and internal actions."""

    key: str | None = None
    request_id: str | None = None


@dataclass(frozen=True)
class AuditEntry:
    action: str
    key: str | None = None
    request_id: str | None = None
    model: str | None = None
    version: int | None = None
    inputs: Mapping[str, str] = field(default_factory=dict)
    answer: JsonValue = None


class StoredAuditEntry(BaseModel):
    id: int
    time: datetime
    action: str
    key: str | None = Field(description="The name of the caller's API key.")
    request_id: str | None
    model: str | None
    version: int | None
    inputs: dict[str, str] = Field(description="The SHA-256 of each input.")
    answer: JsonValue


class AuditQuery(PaginationQuery):
    sha256: str | None = Field(None, pattern="^[0-9a-fA-F]{64}$", description="The hash of any input.")
    action: _Identifier | None = None
    key: Name | None = None
    request_id: _Identifier | None = None
    model: Name | None = None
    version: Version | None = Field(None, description="The version of `model`.")
    decision: Literal["match", "no_match", "review"] | None = None
    reason_code: str | None = Field(None, pattern="^[a-z_]{1,50}$", description="One of a match's codes.")
    since: _Timestamp | None = None
    until: _Timestamp | None = None


def _insert_entries(connection: sa.Connection, entries: Sequence[AuditEntry]) -> None:
    rows = [
        vars(entry) | {"inputs": dict(entry.inputs), "answer": truncate_result(entry.answer)}
        for entry in entries
    ]
    ids = connection.scalars(_INSERT, rows)
    hashes = [
        {"sha256": sha256, "entry": entry_id}
        for entry_id, entry in zip(ids, entries, strict=True)
        for sha256 in set(entry.inputs.values())
    ]
    if hashes:
        connection.execute(_INSERT_HASHES, hashes)


def record_change(
    connection: sa.Connection,
    caller: Caller,
    action: str,
    answer: JsonValue = None,
    *,
    model: str | None = None,
    version: int | None = None,
    inputs: Mapping[str, str] = {},
) -> None:
    """Write an audit entry in the transaction of the change, so that both commit or neither does."""
    _insert_entries(
        connection, [AuditEntry(action, caller.key, caller.request_id, model, version, inputs, answer)]
    )


class AuditRepository:
    def __init__(self, database: Database) -> None:
        self._database = database

    def append_entries(self, entries: Sequence[AuditEntry]) -> None:
        with self._database.begin_transaction() as connection:
            _insert_entries(connection, entries)

    def list_entries(self, filters: AuditQuery) -> ResultPage[StoredAuditEntry]:
        exact = filters.model_dump(include={"action", "key", "request_id", "model", "version"})
        query = audit_log.select().where(*build_equality_filters(audit_log, **exact))
        if filters.sha256:
            query = query.join(audit_hashes).where(audit_hashes.c.sha256 == filters.sha256.lower())
        # The column holds compact JSON as text.
        answer = sa.type_coerce(audit_log.c.answer, sa.Text)
        if filters.decision:
            query = query.where(answer.contains(f'"decision":"{filters.decision}"', autoescape=True))
        if filters.reason_code:
            query = query.where(answer.regexp_match(rf'"reason_codes":\[[a-z_",]*"{filters.reason_code}"'))
        if filters.since:
            query = query.where(audit_log.c.time >= filters.since)
        if filters.until:
            query = query.where(audit_log.c.time < filters.until)
        with self._database.begin_snapshot() as connection:
            rows, cursor = read_page(connection, query, audit_log.c.id, filters)
        return ResultPage(items=[StoredAuditEntry.model_validate(row) for row in rows], next=cursor)


def name_file_hashes(hashes: Mapping[str, Sequence[str]]) -> dict[str, str]:
    """Return the `inputs` of an audit entry. A field's files are named `mobile`, `mobile.2` and so on."""
    return {
        field if number == 1 else f"{field}.{number}": sha256
        for field, field_hashes in hashes.items()
        for number, sha256 in enumerate(field_hashes, 1)
    }
