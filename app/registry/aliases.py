"""Aliases of model versions: promotion and rollback."""

from contextlib import suppress

import sqlalchemy as sa
from pydantic import BaseModel, Field

from app.audit.repository import Caller, record_change
from app.core.errors import Conflict, NotFound
from app.core.extractor import Extractors
from app.registry.compatibility import check_compatible, check_servable
from app.registry.versions import find_version, require_model
from app.storage.blob_store import BlobStore
from app.storage.database import Database
from app.storage.tables import aliases, model_versions

_MAX_ALIAS_HISTORY = 100


class Alias(BaseModel):
    name: str = Field(description="The model's name.")
    alias: str
    version: int
    previous: int | None = Field(description="The alias's version before this request.")


class AliasDetail(BaseModel):
    name: str = Field(description="The model's name.")
    alias: str
    version: int
    rollback_version: int | None = Field(
        description="The version that a rollback restores. Null if there is none, or if it cannot serve."
    )


def _build_alias_filter(name: str, alias: str) -> sa.ColumnElement[bool]:
    return (aliases.c.name == name) & (aliases.c.alias == alias)


def _require_alias(connection: sa.Connection, name: str, alias: str) -> sa.RowMapping:
    require_model(connection, name)
    if not (
        row := connection.execute(aliases.select().where(_build_alias_filter(name, alias))).mappings().first()
    ):
        raise NotFound(f"The model '{name}' has no alias '{alias}'.", code="alias_not_found")
    return row


def _list_rollback_versions(connection: sa.Connection, alias_row: sa.RowMapping) -> list[int]:
    """Return the alias's earlier versions that still exist. The last one is the target of a rollback."""
    existing = set(connection.scalars(sa.select(model_versions.c.version).filter_by(name=alias_row["name"])))
    earlier = [version for version in alias_row["earlier"] if version in existing]
    while earlier and earlier[-1] == alias_row["version"]:
        earlier.pop()
    return earlier


def _move_alias(
    connection: sa.Connection, caller: Caller, action: str, move: Alias, earlier: list[int]
) -> None:
    connection.execute(aliases.delete().where(_build_alias_filter(move.name, move.alias)))
    row = move.model_dump(exclude={"previous"}) | {"earlier": earlier[-_MAX_ALIAS_HISTORY:]}
    connection.execute(aliases.insert(), row)
    details = move.model_dump(include={"alias", "previous"})
    record_change(connection, caller, action, details, model=move.name, version=move.version)


def promote_version(connection: sa.Connection, caller: Caller, name: str, alias: str, version: int) -> Alias:
    find_version(connection, f"{name}@{version}")
    current = connection.execute(aliases.select().where(_build_alias_filter(name, alias))).first()
    move = Alias(name=name, alias=alias, version=version, previous=current.version if current else None)
    if move.previous != version:
        earlier = [*current.earlier, current.version] if current else []
        _move_alias(connection, caller, "alias.promote", move, earlier)
    return move


class AliasRepository:
    def __init__(self, database: Database, blobs: BlobStore, extractors: Extractors) -> None:
        self._database = database
        self._blobs = blobs
        self._extractors = extractors

    def _check_move(self, connection: sa.Connection, move: Alias) -> None:
        """Raise `Conflict`, which aborts the transaction, if `move` would break the alias's callers."""
        check_servable(connection, self._blobs, self._extractors, f"{move.name}@{move.version}")
        if move.previous is not None:
            check_compatible(connection, move.name, move.previous, move.version)

    def get_alias(self, name: str, alias: str) -> AliasDetail:
        with self._database.begin_snapshot() as connection:
            row = _require_alias(connection, name, alias)
            detail = AliasDetail(name=name, alias=alias, version=row["version"], rollback_version=None)
            if earlier := _list_rollback_versions(connection, row):
                with suppress(Conflict):
                    check_servable(connection, self._blobs, self._extractors, f"{name}@{earlier[-1]}")
                    detail.rollback_version = earlier[-1]
        return detail

    def promote_version(
        self, caller: Caller, name: str, alias: str, version: int, *, force: bool = False
    ) -> Alias:
        with self._database.begin_serialized_transaction() as connection:
            move = promote_version(connection, caller, name, alias, version)
            if not force:
                self._check_move(connection, move)
            return move

    def roll_back_alias(
        self, caller: Caller, name: str, alias: str, *, from_version: int | None = None, force: bool = False
    ) -> Alias:
        """Undo the last promotion. With `from_version`, a repeated call cannot undo a second one."""
        with self._database.begin_serialized_transaction() as connection:
            current = _require_alias(connection, name, alias)
            if from_version not in (None, current["version"]):
                raise Conflict(
                    f"{name}@{alias} is version {current['version']}, not {from_version}; it stays there.",
                    code="alias_moved",
                )
            if not (earlier := _list_rollback_versions(connection, current)):
                raise Conflict(
                    f"{name}@{alias} has no earlier version to go back to. Promote one by its number.",
                    code="nothing_to_roll_back",
                )
            move = Alias(name=name, alias=alias, version=earlier.pop(), previous=current["version"])
            if not force:
                self._check_move(connection, move)
            _move_alias(connection, caller, "alias.roll_back", move, earlier)
            return move

    def remove_alias(self, caller: Caller, name: str, alias: str) -> None:
        with self._database.begin_serialized_transaction() as connection:
            version = _require_alias(connection, name, alias)["version"]
            connection.execute(aliases.delete().where(_build_alias_filter(name, alias)))
            record_change(connection, caller, "alias.remove", {"alias": alias}, model=name, version=version)
