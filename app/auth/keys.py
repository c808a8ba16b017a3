"""API keys, of which only hashes are stored."""

import hashlib
import secrets
from dataclasses import dataclass
from datetime import datetime

import sqlalchemy as sa

from app.audit.repository import Caller, record_change
from app.core.errors import Conflict, NotFound
from app.storage.database import Database
from app.storage.names import validate_name
from app.storage.tables import api_keys, get_utc_now


@dataclass(frozen=True)
class ApiKey:
    name: str
    scope: str
    created_at: datetime
    revoked_at: datetime | None


def hash_secret(secret: str) -> str:
    """Return the SHA-256 of `secret`. A fast hash is sufficient for 256 random bits."""
    return hashlib.sha256(secret.encode(errors="replace")).hexdigest()


def _select_keys(connection: sa.Connection, *conditions: sa.ColumnElement[bool]) -> dict[str, ApiKey]:
    rows = connection.execute(api_keys.select().where(*conditions).order_by(api_keys.c.created_at))
    return {row.secret_hash: ApiKey(row.name, row.scope, row.created_at, row.revoked_at) for row in rows}


class KeyRepository:
    def __init__(self, database: Database) -> None:
        self._database = database

    def create_key(self, name: str, scope: str) -> str:
        """Create a key and return its secret, which cannot be retrieved later."""
        secret = f"sw_{secrets.token_urlsafe(32)}"
        with self._database.begin_serialized_transaction() as connection:
            if _select_keys(connection, api_keys.c.name == validate_name(name)):
                raise Conflict(
                    f"The name '{name}' is taken. Even a revoked key keeps its name, for the audit log; "
                    "choose another."
                )
            row = {"name": name, "scope": scope, "secret_hash": hash_secret(secret)}
            connection.execute(api_keys.insert(), row)
            record_change(connection, Caller(), "key.create", {"name": name, "scope": scope})
        return secret

    def revoke_key(self, name: str) -> None:
        name_filter = api_keys.c.name == validate_name(name)
        with self._database.begin_serialized_transaction() as connection:
            if not _select_keys(connection, name_filter):
                raise NotFound(f"There is no key '{name}'. See `samplewise keys list`.")
            revocation = api_keys.update().where(name_filter, api_keys.c.revoked_at.is_(None))
            if connection.execute(revocation.values(revoked_at=get_utc_now())).rowcount:
                record_change(connection, Caller(), "key.revoke", {"name": name})

    def load_active_keys(self) -> dict[str, ApiKey]:
        """Return the unrevoked keys by the hash of their secret."""
        with self._database.begin_snapshot() as connection:
            return _select_keys(connection, api_keys.c.revoked_at.is_(None))

    def has_keys(self) -> bool:
        """Return whether any key exists, including revoked ones."""
        with self._database.begin_snapshot() as connection:
            return connection.scalar(sa.select(api_keys.c.name).limit(1)) is not None

    def list_keys(self) -> list[ApiKey]:
        with self._database.begin_snapshot() as connection:
            return list(_select_keys(connection).values())
