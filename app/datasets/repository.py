"""Stores datasets as immutable, numbered versions."""

from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path

import sqlalchemy as sa

from app.audit.repository import Caller, record_change
from app.core.errors import Conflict, NotFound
from app.core.extractor import DatasetRules, Extractors
from app.core.records import Kind
from app.datasets.job_redaction import redact_jobs
from app.datasets.schemas import MAX_LISTED_MODELS, DatasetDetail, DatasetEntry, DatasetQuery, DatasetSummary
from app.storage.blob_references import BlobReferenceTracker, release_references
from app.storage.database import Database
from app.storage.dependents import check_no_unfinished_jobs
from app.storage.names import allocate_version, parse_reference
from app.storage.pagination import ResultPage, build_equality_filters, read_page
from app.storage.tables import datasets, model_versions


@dataclass(frozen=True)
class StagedDataset:
    """A validated dataset as local files by hash. `sha256` is the hash of the contents file."""

    kind: Kind
    records: int
    generated: bool
    summary: DatasetSummary
    sha256: str
    files: Mapping[str, Path]


def _format_blob_owner(name: str, version: int) -> str:
    return f"dataset:{name}@{version}"


def _find_latest_version(
    connection: sa.Connection, name: str, version: object = None
) -> sa.RowMapping | None:
    query = datasets.select().where(*build_equality_filters(datasets, name=name, version=version))
    return connection.execute(query.order_by(datasets.c.version.desc()).limit(1)).mappings().first()


def find_dataset(connection: sa.Connection, reference: str) -> sa.RowMapping:
    """Return the row of `name@3`, or of the latest version of `name`."""
    name, version = parse_reference(reference)
    if isinstance(version, str) or not (row := _find_latest_version(connection, name, version)):
        raise NotFound(
            f"There is no dataset '{reference}'. GET /v1/datasets lists them.", code="dataset_not_found"
        )
    return row


def _list_trained_models(connection: sa.Connection, name: str, version: object) -> list[str]:
    query = sa.select(model_versions.c.name, model_versions.c.version).join(datasets)
    query = query.where(*build_equality_filters(datasets, name=name, version=version)).order_by(
        model_versions.c.id.desc()
    )
    return [f"{model}@{number}" for model, number in connection.execute(query.limit(MAX_LISTED_MODELS))]


def _read_detail(connection: sa.Connection, reference: str) -> DatasetDetail:
    row = find_dataset(connection, reference)
    return DatasetDetail.model_validate(
        {**row, "models": _list_trained_models(connection, row["name"], row["version"])}
    )


class DatasetRepository:
    def __init__(self, database: Database, references: BlobReferenceTracker, extractors: Extractors) -> None:
        self._database = database
        self._references = references
        self._extractors = extractors

    def get_rules(self, kind: Kind) -> DatasetRules | None:
        return self._extractors[kind].dataset_rules if kind in self._extractors else None

    def add_version(
        self, caller: Caller, name: str, staged: StagedDataset, upload_sha256: str | None
    ) -> DatasetDetail:
        """Store `staged` as a new version, unless the latest version has the same content."""
        size_bytes = sum(path.stat().st_size for path in staged.files.values())
        with (
            self._references.store_blobs(staged.files) as lease,
            self._database.begin_serialized_transaction() as connection,
        ):
            latest = _find_latest_version(connection, name)
            if latest and latest["kind"] != staged.kind:
                raise Conflict(
                    f"name: '{name}' is a {latest['kind']} dataset. Choose another name for this one.",
                    code="wrong_dataset_kind",
                )
            if not latest or latest["sha256"] != staged.sha256:
                version = allocate_version(connection, f"dataset:{name}")
                connection.execute(
                    datasets.insert().values(
                        name=name,
                        version=version,
                        kind=staged.kind,
                        records=staged.records,
                        generated=staged.generated,
                        sha256=staged.sha256,
                        size_bytes=size_bytes,
                        summary=staged.summary.model_dump(mode="json"),
                        created_by=caller.key,
                    )
                )
                lease.transfer_to(connection, _format_blob_owner(name, version))
                record_change(
                    connection,
                    caller,
                    "dataset.upload",
                    {"name": name, "version": version, "records": staged.records},
                    inputs=({"file": upload_sha256} if upload_sha256 else {}) | {"dataset": staged.sha256},
                )
            return _read_detail(connection, name)

    def get_version(self, reference: str) -> DatasetDetail:
        with self._database.begin_snapshot() as connection:
            return _read_detail(connection, reference)

    def list_versions(self, filters: DatasetQuery) -> ResultPage[DatasetEntry]:
        query = sa.select(datasets.c.id, *(datasets.c[name] for name in DatasetEntry.model_fields))
        query = query.where(*build_equality_filters(datasets, name=filters.name, kind=filters.kind))
        with self._database.begin_snapshot() as connection:
            rows, cursor = read_page(connection, query, datasets.c.id, filters)
        return ResultPage(items=[DatasetEntry.model_validate(row) for row in rows], next=cursor)

    def delete_versions(self, caller: Caller, reference: str) -> None:
        """Delete one version, or all versions of a name. Blobs that another dataset references are kept."""
        name, version = parse_reference(reference)
        with self._database.begin_serialized_transaction() as connection:
            find_dataset(connection, reference)
            if trained := _list_trained_models(connection, name, version):
                raise Conflict(
                    f"{trained[0]} was trained on {reference}. Delete such models first.",
                    code="in_use",
                    problems=trained,
                )
            check_no_unfinished_jobs(connection, reference, dataset=name, dataset_version=version)
            deletion = datasets.delete().where(*build_equality_filters(datasets, name=name, version=version))
            for number, sha256 in connection.execute(
                deletion.returning(datasets.c.version, datasets.c.sha256)
            ).all():
                release_references(connection, _format_blob_owner(name, number))
                redact_jobs(connection, name, number)
                answer = {"name": name, "version": number}
                record_change(connection, caller, "dataset.delete", answer, inputs={"dataset": sha256})
        self._references.collect_garbage()
