"""The SQL tables. A change here needs a revision in migrations/."""

import json
from datetime import UTC, datetime
from typing import Any

import sqlalchemy as sa


class Json(sa.TypeDecorator[Any]):
    """JSON stored as text, because PostgreSQL's JSON types reject some characters in users' labels."""

    impl = sa.Text
    cache_ok = True

    def process_bind_param(self, value: Any, dialect: sa.Dialect) -> str | None:
        if value is None:
            return None
        # A stored lone surrogate would break every listing that includes it.
        return json.dumps(value, separators=(",", ":"), ensure_ascii=False).encode(errors="replace").decode()

    def process_result_value(self, value: str | None, dialect: sa.Dialect) -> Any:
        return None if value is None else json.loads(value)


class UtcDateTime(sa.TypeDecorator[datetime]):
    """A timestamp stored in UTC, because SQLite has no time zones."""

    impl = sa.DateTime
    cache_ok = True

    def process_bind_param(self, value: datetime | None, dialect: sa.Dialect) -> datetime | None:
        return value and value.astimezone(UTC).replace(tzinfo=None)

    def process_result_value(self, value: datetime | None, dialect: sa.Dialect) -> datetime | None:
        return value and value.replace(tzinfo=UTC)


def get_utc_now() -> datetime:
    return datetime.now(UTC)


# SQLite auto-increments a primary key only if its type is INTEGER.
_Id = sa.BigInteger().with_variant(sa.Integer, "sqlite")


def _make_required_column(name: str, *arguments: Any, **options: Any) -> sa.Column[Any]:
    return sa.Column(name, *arguments, nullable=False, **options)


def _make_id_column() -> sa.Column[Any]:
    return sa.Column("id", _Id, primary_key=True)


def _make_created_at_column() -> sa.Column[Any]:
    return _make_required_column("created_at", UtcDateTime, default=get_utc_now)


metadata = sa.MetaData(
    naming_convention={
        "pk": "pk_%(table_name)s",
        "ix": "ix_%(table_name)s_%(column_0_N_name)s",
        "uq": "uq_%(table_name)s_%(column_0_N_name)s",
        "fk": "fk_%(table_name)s_%(column_0_N_name)s",
    }
)

# Counters survive deletion, so that a name and version in the audit log are never reused.
version_counters = sa.Table(
    "version_counters",
    metadata,
    sa.Column("subject", sa.Text, primary_key=True),
    _make_required_column("last", sa.Integer),
)

holds = sa.Table(
    "holds",
    metadata,
    sa.Column("owner", sa.Text, primary_key=True),
    sa.Column("sha256", sa.Text, primary_key=True, index=True),
    sa.Column("expires_at", sa.Double, index=True),
)

datasets = sa.Table(
    "datasets",
    metadata,
    _make_id_column(),
    _make_required_column("name", sa.Text),
    _make_required_column("version", sa.Integer),
    _make_required_column("kind", sa.Text),
    _make_required_column("records", sa.Integer),
    _make_required_column("generated", sa.Boolean),
    _make_required_column("sha256", sa.Text),
    _make_required_column("size_bytes", sa.BigInteger),
    _make_required_column("summary", Json),
    _make_created_at_column(),
    sa.Column("created_by", sa.Text),
    sa.UniqueConstraint("name", "version"),
)

measurements = sa.Table(
    "measurements",
    metadata,
    sa.Column("key", sa.Text, primary_key=True),
    _make_required_column("content", sa.LargeBinary),
)

measurement_inputs = sa.Table(
    "measurement_inputs",
    metadata,
    sa.Column("key", sa.ForeignKey("measurements.key", ondelete="CASCADE"), primary_key=True),
    sa.Column("sha256", sa.Text, primary_key=True, index=True),
)

models = sa.Table(
    "models",
    metadata,
    _make_id_column(),
    _make_required_column("name", sa.Text, unique=True),
    _make_required_column("kind", sa.Text),
    _make_required_column("description", sa.Text, default=""),
    _make_created_at_column(),
)

model_tags = sa.Table(
    "model_tags",
    metadata,
    sa.Column("name", sa.ForeignKey("models.name", ondelete="CASCADE"), primary_key=True),
    sa.Column("tag", sa.Text, primary_key=True, index=True),
)

model_versions = sa.Table(
    "model_versions",
    metadata,
    _make_id_column(),
    _make_required_column("name", sa.ForeignKey("models.name")),
    _make_required_column("version", sa.Integer),
    _make_required_column("sha256", sa.Text),
    _make_required_column("built_in", sa.Boolean),
    sa.Column("dataset_id", sa.ForeignKey("datasets.id"), index=True),
    sa.Column("job", sa.Text, unique=True),
    _make_created_at_column(),
    sa.Column("created_by", sa.Text),
    _make_required_column("summary", Json),
    _make_required_column("card", Json),
    sa.Column("imported_from", Json),
    sa.UniqueConstraint("name", "version"),
)

drift_buckets = sa.Table(
    "drift_buckets",
    metadata,
    _make_id_column(),
    _make_required_column("name", sa.Text),
    _make_required_column("version", sa.Integer),
    _make_required_column("started_at", UtcDateTime),
    _make_required_column("ended_at", UtcDateTime),
    _make_required_column("records", sa.BigInteger),
    # `InputSummary.sums` as little-endian float64.
    _make_required_column("sums", sa.LargeBinary),
    sa.ForeignKeyConstraint(
        ["name", "version"], ["model_versions.name", "model_versions.version"], ondelete="CASCADE"
    ),
    sa.Index(None, "name", "version"),
)

aliases = sa.Table(
    "aliases",
    metadata,
    sa.Column("name", sa.Text, primary_key=True),
    sa.Column("alias", sa.Text, primary_key=True),
    _make_required_column("version", sa.Integer),
    # The alias's previous versions, oldest first. A rollback restores the last one.
    _make_required_column("earlier", Json),
    sa.ForeignKeyConstraint(["name", "version"], ["model_versions.name", "model_versions.version"]),
)

api_keys = sa.Table(
    "api_keys",
    metadata,
    sa.Column("name", sa.Text, primary_key=True),
    _make_required_column("scope", sa.Text),
    _make_required_column("secret_hash", sa.Text, unique=True),
    _make_created_at_column(),
    sa.Column("revoked_at", UtcDateTime),
)

# The only audit entry of a store that was started but never used.
INSTALL_ACTION = "model.install"

audit_log = sa.Table(
    "audit_log",
    metadata,
    _make_id_column(),
    _make_required_column("time", UtcDateTime, default=get_utc_now, index=True),
    _make_required_column("action", sa.Text),
    sa.Column("key", sa.Text),
    sa.Column("request_id", sa.Text, index=True),
    sa.Column("model", sa.Text),
    sa.Column("version", sa.Integer),
    _make_required_column("inputs", Json),
    sa.Column("answer", Json),
    sa.Index(None, "model", "id"),
    sa.Index(None, "action", "id"),
)

audit_hashes = sa.Table(
    "audit_hashes",
    metadata,
    sa.Column("sha256", sa.Text, primary_key=True),
    sa.Column("entry", sa.ForeignKey("audit_log.id"), primary_key=True),
)

jobs = sa.Table(
    "jobs",
    metadata,
    _make_id_column(),
    _make_required_column("public_id", sa.Text, unique=True),
    sa.Column("idempotency_key", sa.Text, unique=True),
    _make_required_column("type", sa.Text),
    _make_required_column("state", sa.Text),
    sa.Column("dataset", sa.Text),
    sa.Column("dataset_version", sa.Integer),
    sa.Column("model", sa.Text),
    sa.Column("model_version", sa.Integer),
    _make_required_column("stage", sa.Text),
    _make_required_column("done", sa.Integer, default=0),
    _make_required_column("total", sa.Integer, default=0),
    _make_required_column("measured", sa.Integer, default=0),
    _make_created_at_column(),
    sa.Column("started_at", UtcDateTime),
    sa.Column("finished_at", UtcDateTime),
    sa.Column("created_by", sa.Text),
    sa.Column("request_id", sa.Text),
    _make_required_column("request", Json),
    sa.Column("measuring", Json),
    sa.Column("error", Json),
    sa.Column("problems", Json),
    sa.Column("result", Json),
    sa.Index(None, "state", "id"),
)

matches = sa.Table(
    "matches",
    metadata,
    _make_id_column(),
    _make_required_column("public_id", sa.Text, unique=True),
    sa.Column("reference", sa.Text, index=True),
    _make_required_column("state", sa.Text),
    _make_required_column("decision", sa.Text),
    _make_required_column("model", sa.Text),
    _make_required_column("model_version", sa.Integer),
    _make_required_column("files", Json),
    _make_required_column("options", Json),
    _make_required_column("result", Json),
    _make_created_at_column(),
    sa.Column("created_by", sa.Text),
    _make_required_column("expires_at", UtcDateTime, index=True),
    sa.Column("claimed_by", sa.Text),
    # The database's Unix time.
    _make_required_column("claimed_until", sa.Double, default=0),
    sa.Column("verdict", Json),
    sa.Index(None, "state", "id"),
)

webhooks = sa.Table(
    "webhooks",
    metadata,
    _make_id_column(),
    _make_required_column("public_id", sa.Text, unique=True),
    _make_required_column("url", sa.Text),
    _make_required_column("events", Json),
    _make_required_column("secret", sa.Text),
    _make_created_at_column(),
    sa.Column("created_by", sa.Text),
)

webhook_deliveries = sa.Table(
    "webhook_deliveries",
    metadata,
    _make_id_column(),
    _make_required_column("public_id", sa.Text),
    _make_required_column("webhook_id", sa.ForeignKey("webhooks.id", ondelete="CASCADE")),
    _make_required_column("event", sa.Text),
    _make_required_column("data", Json),
    _make_required_column("state", sa.Text, default="pending"),
    _make_required_column("attempts", sa.Integer, default=0),
    sa.Column("last_error", sa.Text),
    # The database's Unix time of the next attempt.
    _make_required_column("due_at", sa.Double, default=0),
    _make_required_column("created_at", UtcDateTime, default=get_utc_now, index=True),
    sa.Index(None, "webhook_id", "state", "due_at"),
)

# Each process follows these tables by id to update its search index, so SQLite must not reuse ids.
collections = sa.Table(
    "collections",
    metadata,
    _make_id_column(),
    _make_required_column("name", sa.Text, unique=True),
    _make_required_column("documents", sa.BigInteger, default=0),
    _make_required_column("pages", sa.BigInteger, default=0),
    _make_created_at_column(),
    sqlite_autoincrement=True,
)

documents = sa.Table(
    "documents",
    metadata,
    _make_id_column(),
    _make_required_column("collection_id", sa.ForeignKey("collections.id", ondelete="CASCADE")),
    _make_required_column("public_id", sa.Text),
    _make_required_column("sha256", sa.Text),
    _make_required_column("suffix", sa.Text),
    _make_required_column("pages", sa.Integer),
    _make_required_column("descriptor_version", sa.Integer),
    _make_created_at_column(),
    sa.Column("created_by", sa.Text),
    sa.UniqueConstraint("collection_id", "public_id"),
    sa.Index(None, "collection_id", "id"),
    sa.Index(None, "collection_id", "descriptor_version"),
)

document_pages = sa.Table(
    "document_pages",
    metadata,
    _make_id_column(),
    _make_required_column("collection_id", sa.ForeignKey("collections.id", ondelete="CASCADE")),
    _make_required_column("document_id", sa.ForeignKey("documents.id", ondelete="CASCADE"), index=True),
    _make_required_column("number", sa.Integer),
    _make_required_column("descriptors", sa.LargeBinary),
    # It comes last, so that SQLite reads `descriptors` without it.
    _make_required_column("thumbnail", sa.LargeBinary),
    sa.Index(None, "collection_id", "id"),
    sqlite_autoincrement=True,
)

deleted_pages = sa.Table(
    "deleted_pages",
    metadata,
    _make_id_column(),
    _make_required_column("collection_id", sa.ForeignKey("collections.id", ondelete="CASCADE")),
    _make_required_column("page_id", sa.BigInteger),
    sa.Index(None, "collection_id", "id"),
    sqlite_autoincrement=True,
)
