"""Lookup, listing, editing and deletion of models and their versions."""

from collections import defaultdict
from collections.abc import Collection, Sequence

import sqlalchemy as sa

from app.audit.repository import Caller, record_change
from app.core.errors import Conflict
from app.core.records import Kind
from app.registry.schemas import ModelEdit, ModelEntry, ModelQuery, VersionDetail, VersionEntry
from app.registry.versions import CHAMPION, ModelVersion, find_version, format_blob_owner, require_model
from app.storage.blob_references import BlobReferenceTracker, release_references
from app.storage.database import Database
from app.storage.dependents import check_no_unfinished_jobs
from app.storage.names import parse_reference
from app.storage.pagination import PaginationQuery, ResultPage, build_equality_filters, read_page
from app.storage.tables import aliases, datasets, jobs, model_tags, model_versions, models

_VERSIONS = sa.select(
    *(column for column in model_versions.c if column.name != "card"),
    *(datasets.c[name].label(f"dataset_{name}") for name in ("name", "version", "sha256")),
).select_from(model_versions.outerjoin(datasets))


def _load_aliases(connection: sa.Connection, names: Collection[str]) -> dict[str, dict[str, int]]:
    found: dict[str, dict[str, int]] = defaultdict(dict)
    for row in connection.execute(aliases.select().where(aliases.c.name.in_(names)).order_by("alias")):
        found[row.name][row.alias] = row.version
    return found


def _load_tags(connection: sa.Connection, names: Collection[str]) -> dict[str, list[str]]:
    found: dict[str, list[str]] = defaultdict(list)
    for name, tag in sorted(connection.execute(model_tags.select().where(model_tags.c.name.in_(names)))):
        found[name].append(tag)
    return found


def _build_version_entry(row: sa.RowMapping, targets: dict[str, int]) -> VersionEntry:
    dataset = {name: row[f"dataset_{name}"] for name in ("name", "version", "sha256")}
    alias_names = [alias for alias, version in targets.items() if version == row["version"]]
    return VersionEntry.model_validate(
        {**row, **row["summary"], "aliases": alias_names, "dataset": dataset if row["dataset_id"] else None}
    )


def _build_model_entries(connection: sa.Connection, rows: Sequence[sa.RowMapping]) -> list[ModelEntry]:
    names = [row["name"] for row in rows]
    targets, tags = _load_aliases(connection, names), _load_tags(connection, names)
    count_query = sa.select(model_versions.c.name, sa.func.count(), sa.func.max(model_versions.c.version))
    counts = {
        name: {"versions": count, "latest_version": latest}
        for name, count, latest in connection.execute(
            count_query.where(model_versions.c.name.in_(names)).group_by(model_versions.c.name)
        )
    }
    champion_query = _VERSIONS.join(aliases).where(aliases.c.alias == CHAMPION, aliases.c.name.in_(names))
    champions = {
        row["name"]: _build_version_entry(row, targets[row["name"]])
        for row in connection.execute(champion_query).mappings()
    }
    return [
        ModelEntry.model_validate(
            {
                **row,
                **counts[name],
                "tags": tags[name],
                "aliases": targets[name],
                "champion": champions.get(name),
            }
        )
        for name, row in zip(names, rows, strict=True)
    ]


def _check_deletable(connection: sa.Connection, name: str, version: int | None) -> None:
    subject = name if version is None else f"{name}@{version}"
    filters = build_equality_filters(model_versions, name=name, version=version)
    newest_built_in = connection.scalar(
        sa.select(sa.func.max(model_versions.c.version)).where(filters[0], model_versions.c.built_in)
    )
    if newest_built_in and version in (None, newest_built_in):
        raise Conflict(f"{subject} ships with Samplewise and cannot be deleted.", code="in_use")
    alias_names = [
        alias
        for alias, alias_version in _load_aliases(connection, [name])[name].items()
        if version in (None, alias_version)
    ]
    if alias_names:
        raise Conflict(
            f"{subject} is in service as {', '.join(alias_names)}. Promote another version, or remove the "
            f"alias with DELETE /v1/models/{name}/aliases/{alias_names[0]}.",
            code="in_use",
        )
    check_no_unfinished_jobs(connection, subject, model=name, model_version=version)


class ModelRepository:
    def __init__(self, database: Database, references: BlobReferenceTracker) -> None:
        self._database = database
        self._references = references

    def resolve_version(self, reference: str) -> ModelVersion:
        with self._database.begin_snapshot() as connection:
            return find_version(connection, reference)

    def explain_missing_refit(self, name: str, version: int) -> str | None:
        """Return why no job will refit an outdated version, or None if one is or will be queued."""
        job_query = jobs.select().filter_by(type="refit", model=name, model_version=version)
        with self._database.begin_snapshot() as connection:
            dataset_query = sa.select(model_versions.c.dataset_id).filter_by(name=name, version=version)
            if connection.scalar(dataset_query) is None:
                return "has no dataset to refit it on. Train it again."
            job = connection.execute(job_query.order_by(jobs.c.id.desc()).limit(1)).first()
        if job and job.state in ("failed", "cancelled"):
            return (
                f"its refit job {job.public_id} did not succeed. Restart a worker to retry, or train again."
            )
        return None

    def list_names(self, *, kind: Kind | None = None) -> list[str]:
        """Return the names of the models that have a champion."""
        champion_query = sa.exists().where(aliases.c.name == models.c.name, aliases.c.alias == CHAMPION)
        query = sa.select(models.c.name).where(champion_query, *build_equality_filters(models, kind=kind))
        with self._database.begin_snapshot() as connection:
            return sorted(connection.scalars(query))

    def list_models(self, search: ModelQuery) -> ResultPage[ModelEntry]:
        query = models.select().where(*build_equality_filters(models, kind=search.kind))
        if search.tag:
            query = query.join(model_tags).where(model_tags.c.tag == search.tag)
        with self._database.begin_snapshot() as connection:
            rows, cursor = read_page(connection, query, models.c.id, search)
            return ResultPage(items=_build_model_entries(connection, rows), next=cursor)

    def list_versions(self, name: str, paging: PaginationQuery) -> ResultPage[VersionEntry]:
        query = _VERSIONS.where(model_versions.c.name == name)
        with self._database.begin_snapshot() as connection:
            require_model(connection, name)
            rows, cursor = read_page(connection, query, model_versions.c.version, paging)
            targets = _load_aliases(connection, [name])[name]
        return ResultPage(items=[_build_version_entry(row, targets) for row in rows], next=cursor)

    def get_version(self, reference: str) -> VersionDetail:
        with self._database.begin_snapshot() as connection:
            found = find_version(connection, reference)
            name = found.name
            query = _VERSIONS.add_columns(model_versions.c.card, models.c.description).join(models)
            filters = build_equality_filters(model_versions, name=name, version=found.version)
            row = connection.execute(query.where(*filters)).mappings().one()
            entry = _build_version_entry(row, _load_aliases(connection, [name])[name])
            tags = _load_tags(connection, [name])[name]
        return VersionDetail(
            **dict(entry), kind=found.kind, description=row["description"], tags=tags, card=row["card"]
        )

    def edit_model(self, caller: Caller, name: str, edit: ModelEdit) -> ModelEntry:
        named = models.c.name == name
        with self._database.begin_serialized_transaction() as connection:
            require_model(connection, name)
            if edit.description is not None:
                connection.execute(models.update().where(named).values(description=edit.description))
            if edit.tags is not None:
                connection.execute(model_tags.delete().where(model_tags.c.name == name))
                for tag in set(edit.tags):
                    connection.execute(model_tags.insert(), {"name": name, "tag": tag})
            record_change(connection, caller, "model.edit", edit.model_dump(exclude_none=True), model=name)
            rows = connection.execute(models.select().where(named)).mappings().all()
            return _build_model_entries(connection, rows)[0]

    def delete_model(self, caller: Caller, reference: str) -> None:
        """Delete one version, or all versions if `reference` is a bare name."""
        name, selector = parse_reference(reference)
        with self._database.begin_serialized_transaction() as connection:
            require_model(connection, name)
            version = None if selector is None else find_version(connection, reference).version
            _check_deletable(connection, name, version)
            deletion = model_versions.delete().where(
                *build_equality_filters(model_versions, name=name, version=version)
            )
            deleted = connection.execute(
                deletion.returning(model_versions.c.version, model_versions.c.sha256)
            )
            for deleted_version, sha256 in deleted.all():
                release_references(connection, format_blob_owner(name, deleted_version))
                inputs = {"model": sha256}
                record_change(
                    connection, caller, "model.delete", model=name, version=deleted_version, inputs=inputs
                )
            has_versions = sa.exists().where(model_versions.c.name == name)
            connection.execute(models.delete().where(models.c.name == name, ~has_versions))
        self._references.collect_garbage()
