"""Input summaries in the database: a bounded number of consecutive time buckets per model version."""

from collections.abc import Sequence
from dataclasses import dataclass
from datetime import datetime
from typing import Any

import numpy as np
import sqlalchemy as sa

from app.ml.features.input_summary import InputSummary
from app.registry.model_cache import ModelReference
from app.storage.tables import drift_buckets, model_versions

MIN_BUCKET_RECORDS = 50
MAX_BUCKETS = 64
WINDOW_RECORDS = 500


@dataclass(frozen=True)
class Bucket:
    started_at: datetime
    ended_at: datetime
    summary: InputSummary


def merge_buckets(buckets: Sequence[Bucket]) -> Bucket:
    first, *others = (bucket.summary for bucket in buckets)
    started_at = min(bucket.started_at for bucket in buckets)
    return Bucket(started_at, max(bucket.ended_at for bucket in buckets), sum(others, first))


def find_merge_index(record_counts: Sequence[int], max_buckets: int) -> int | None:
    """Return the index of the bucket to merge with its successor, if any. The oldest bucket is first.

    Buckets grow in proportion to the number of records after them, so recent ones keep their resolution.
    """
    counts = np.array(record_counts)
    if len(counts) > 1 and counts[-2] < MIN_BUCKET_RECORDS:
        return len(counts) - 2
    if len(counts) <= max_buckets:
        return None
    later_counts = counts.sum() - counts.cumsum()[1:]
    return int(np.argmin((counts[:-1] + counts[1:]) / (later_counts + WINDOW_RECORDS)))


def _serialize_bucket(bucket: Bucket) -> dict[str, Any]:
    return {
        "started_at": bucket.started_at,
        "ended_at": bucket.ended_at,
        "records": bucket.summary.record_count,
        "sums": bucket.summary.sums.astype("<f8").tobytes(),
    }


def _read_merged_bucket(connection: sa.Connection, ids: Sequence[int]) -> Bucket:
    rows = connection.execute(drift_buckets.select().where(drift_buckets.c.id.in_(ids)))
    return merge_buckets(
        [
            Bucket(
                row.started_at,
                row.ended_at,
                InputSummary(row.records, np.frombuffer(row.sums, "<f8").reshape(4, -1)),
            )
            for row in rows
        ]
    )


def _list_buckets(connection: sa.Connection, model: ModelReference) -> Sequence[sa.Row[Any]]:
    query = sa.select(*drift_buckets.c["id", "records", "ended_at"]).filter_by(**model.model_dump())
    return connection.execute(query.order_by("id")).all()


def append_bucket(connection: sa.Connection, model: ModelReference, bucket: Bucket) -> None:
    """Store `bucket`, unless the version was deleted. `connection` must be in a serialized transaction."""
    if not connection.scalar(sa.select(model_versions.c.id).filter_by(**model.model_dump())):
        return
    connection.execute(drift_buckets.insert(), model.model_dump() | _serialize_bucket(bucket))
    rows = _list_buckets(connection, model)
    if (index := find_merge_index([row.records for row in rows], MAX_BUCKETS)) is not None:
        first, second = rows[index].id, rows[index + 1].id
        merged = _read_merged_bucket(connection, [first, second])
        connection.execute(drift_buckets.update().filter_by(id=first), _serialize_bucket(merged))
        connection.execute(drift_buckets.delete().filter_by(id=second))


def read_window(
    connection: sa.Connection, model: ModelReference, since: datetime | None
) -> tuple[Bucket | None, int]:
    """Return the buckets that end at or after `since`, merged, and the record count of all buckets.

    Without `since`, the window is the fewest recent buckets that hold `WINDOW_RECORDS` records.
    """
    ids, total_count = [], 0
    for row in reversed(_list_buckets(connection, model)):
        if row.ended_at >= since if since else total_count < WINDOW_RECORDS:
            ids.append(row.id)
        total_count += row.records
    return _read_merged_bucket(connection, ids) if ids else None, total_count


def list_recent_versions(connection: sa.Connection, limit: int) -> list[ModelReference]:
    """Return the `limit` versions that received records most recently."""
    columns = drift_buckets.c["name", "version"]
    query = sa.select(*columns).group_by(*columns).order_by(sa.func.max(drift_buckets.c.ended_at).desc())
    return [
        ModelReference(name=name, version=version) for name, version in connection.execute(query.limit(limit))
    ]
