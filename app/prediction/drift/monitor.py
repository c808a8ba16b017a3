"""Buffers input summaries in an API process, and reports the drift that all processes have stored."""

import logging
import threading
from contextlib import suppress
from datetime import datetime
from functools import lru_cache

from prometheus_client import Gauge
from pydantic import BaseModel, Field

from app.core.errors import DamagedModel, NotFound, Unavailable
from app.ml.features.input_summary import InputSummary
from app.ml.model.file import load_model
from app.prediction.drift.buckets import (
    Bucket,
    append_bucket,
    find_merge_index,
    list_recent_versions,
    merge_buckets,
    read_window,
)
from app.prediction.drift.statistics import (
    MIN_RECORDS,
    DriftReference,
    InputDrift,
    build_reference,
    compare_inputs,
)
from app.registry.model_cache import ModelReference
from app.registry.versions import find_version
from app.storage.blob_store import BlobStore
from app.storage.database import Database
from app.storage.tables import get_utc_now

_FLUSH_INTERVAL_SECONDS = 1
_MAX_PENDING_BUCKETS = 8
_MAX_METRIC_VERSIONS = 50
_MAX_METRIC_INPUTS = 10

_LABELS = ["model", "version"]
_RECORDS = Gauge("samplewise_drift_records", "Records in the drift window", _LABELS)
_DRIFTED_INPUTS = Gauge("samplewise_drift_flagged_inputs", "Inputs flagged as drifted", _LABELS)
_SHIFT = Gauge("samplewise_drift_shift", "Mean shift in training standard deviations", [*_LABELS, "input"])
_log = logging.getLogger("samplewise.drift")


class DriftReport(BaseModel):
    model: ModelReference
    drifted: bool = Field(description="Whether any input is flagged.")
    records: int = Field(description="The number of records in the window.")
    total_records: int = Field(description="The number of records that the version has ever received.")
    started_at: datetime | None = Field(description="The time of the window's first record.")
    ended_at: datetime | None = Field(description="The time of the window's last record.")
    inputs: list[InputDrift] = Field(
        description=f"Flagged inputs first, then by absolute shift. Empty below {MIN_RECORDS} records."
    )


class DriftMonitor:
    """All methods are thread-safe, and all but `add_summary` block."""

    def __init__(self, database: Database, blobs: BlobStore) -> None:
        self._database = database
        self._blobs = blobs
        self._get_reference = lru_cache(2 * _MAX_METRIC_VERSIONS)(self._load_reference)
        self._pending: dict[tuple[str, int], list[Bucket]] = {}
        self._pending_lock, self._flush_lock = threading.Lock(), threading.Lock()
        self._closed = threading.Event()
        threading.Thread(target=self._flush_periodically, name="drift", daemon=True).start()

    def add_summary(self, model: ModelReference, summary: InputSummary | None) -> None:
        if summary is None:
            return
        now = get_utc_now()
        with self._pending_lock:
            buckets = self._pending.setdefault((model.name, model.version), [])
            buckets.append(Bucket(now, now, summary))
            record_counts = [bucket.summary.record_count for bucket in buckets]
            if (index := find_merge_index(record_counts, _MAX_PENDING_BUCKETS)) is not None:
                buckets[index : index + 2] = [merge_buckets(buckets[index : index + 2])]

    def flush_summaries(self) -> None:
        """Store the pending summaries. If the database is unavailable, they stay pending."""
        with self._flush_lock:
            if not self._pending:
                return
            with self._database.begin_serialized_transaction() as connection:
                with self._pending_lock:
                    pending, self._pending = self._pending, {}
                for (name, version), buckets in pending.items():
                    for bucket in buckets:
                        append_bucket(connection, ModelReference(name=name, version=version), bucket)

    def _flush_periodically(self) -> None:
        while not self._closed.wait(_FLUSH_INTERVAL_SECONDS):
            try:
                with suppress(Unavailable):
                    self.flush_summaries()
            except Exception:
                _log.exception("drift.flush_failed")

    def _load_reference(self, sha256: str) -> DriftReference:
        with self._blobs.fetch_blob(sha256) as path:
            return build_reference(load_model(path.read_bytes()))

    def build_report(self, reference: str, since: datetime | None = None) -> DriftReport:
        self.flush_summaries()
        with self._database.begin_snapshot() as connection:
            version = find_version(connection, reference)
            model = ModelReference(name=version.name, version=version.version)
            window, total_count = read_window(connection, model, since)
        inputs = compare_inputs(self._get_reference(version.sha256), window.summary) if window else []
        return DriftReport(
            model=model,
            drifted=any(entry.drifted for entry in inputs),
            records=window.summary.record_count if window else 0,
            total_records=total_count,
            started_at=window.started_at if window else None,
            ended_at=window.ended_at if window else None,
            inputs=inputs,
        )

    def update_metrics(self) -> None:
        self.flush_summaries()
        with self._database.begin_snapshot() as connection:
            models = list_recent_versions(connection, _MAX_METRIC_VERSIONS)
        reports = []
        for model in models:
            with suppress(NotFound, DamagedModel, Unavailable):
                reports.append(self.build_report(f"{model.name}@{model.version}"))
        for gauge in (_RECORDS, _DRIFTED_INPUTS, _SHIFT):
            gauge.clear()
        for report in reports:
            labels = report.model.name, report.model.version
            _RECORDS.labels(*labels).set(report.records)
            _DRIFTED_INPUTS.labels(*labels).set(sum(entry.drifted for entry in report.inputs))
            for entry in report.inputs[:_MAX_METRIC_INPUTS]:
                if entry.shift is not None:
                    _SHIFT.labels(*labels, entry.name).set(entry.shift)

    def close(self) -> None:
        self._closed.set()
        with suppress(Unavailable):
            self.flush_summaries()
