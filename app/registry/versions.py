"""Lookup and registration of model versions in the caller's transaction."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import sqlalchemy as sa

from app.audit.repository import Caller, record_change
from app.core.errors import Conflict, NotFound
from app.core.records import Kind
from app.core.text import normalize_text
from app.storage.blob_references import Lease, release_references
from app.storage.names import allocate_version, parse_reference
from app.storage.pagination import build_equality_filters
from app.storage.tables import INSTALL_ACTION, aliases, get_utc_now, holds, model_versions, models

CHAMPION = "champion"


@dataclass(frozen=True)
class ModelVersion:
    name: str
    version: int
    kind: Kind
    sha256: str
    # The order of a request's `features`. The model file has the order of the training columns.
    feature_names: list[str]


@dataclass(frozen=True)
class ModelFile:
    """A model that is ready to be registered. `card` is its `ModelCard` as JSON."""

    sha256: str
    card: Mapping[str, Any]


def format_blob_owner(name: str, version: int) -> str:
    return f"model:{name}@{version}"


def _get_model_kind(connection: sa.Connection, name: str) -> Kind | None:
    kind: Kind | None = connection.scalar(sa.select(models.c.kind).where(models.c.name == name))
    return kind


def require_model(connection: sa.Connection, name: str) -> Kind:
    if not (kind := _get_model_kind(connection, name)):
        raise NotFound(f"There is no model '{name}'. GET /v1/models lists them.", code="model_not_found")
    return kind


def check_kind(connection: sa.Connection, name: str, kind: Kind) -> None:
    """Raise `Conflict` unless `kind` is the input kind of the model `name`, which all versions share."""
    if (existing := _get_model_kind(connection, name)) not in (None, kind):
        raise Conflict(
            f"model: '{name}' is a {existing} model, but this input is of kind {kind}.",
            code="wrong_model_kind",
        )


def find_version(connection: sa.Connection, reference: str) -> ModelVersion:
    name, selector = parse_reference(reference)
    kind = require_model(connection, name)
    query = sa.select(*model_versions.c["version", "sha256", "card"]).where(model_versions.c.name == name)
    if isinstance(selector, int):
        query, missing = query.where(model_versions.c.version == selector), f"version {selector}"
    else:
        alias = selector or CHAMPION
        query, missing = query.join(aliases).where(aliases.c.alias == alias), f"alias '{alias}'"
    if not (row := connection.execute(query).first()):
        raise NotFound(
            f"The model '{name}' has no {missing}. GET /v1/models/{name}/versions shows what it has.",
            code="model_not_found",
        )
    return ModelVersion(name, row.version, kind, row.sha256, row.card["feature_names"])


def is_champion(connection: sa.Connection, name: str, version: int) -> bool:
    filters = build_equality_filters(aliases, name=name, alias=CHAMPION, version=version)
    return bool(connection.scalar(sa.select(sa.exists().where(*filters))))


def summarize_card(card: Mapping[str, Any]) -> dict[str, Any]:
    """Return the fields of `card` that listings show, which are stored apart from the large card."""
    summary = {
        name: card[name] for name in ("task", "learner", "vectorizer", "metric", "generated", "warnings")
    }
    return summary | {name: card["evaluation"][name] for name in ("scores", "trivial", "skill")}


def _align_feature_names(connection: sa.Connection, name: str, feature_names: list[str]) -> list[str]:
    """Return `feature_names` as spelled by a version with the same features, preferring the champion."""
    expected = sorted(map(normalize_text, feature_names))
    query = sa.select(model_versions.c.card).where(model_versions.c.name == name)
    queries = (query.join(aliases).where(aliases.c.alias == CHAMPION), query)
    existing = (card["feature_names"] for each in queries for card in connection.scalars(each))
    return next(
        (names for names in existing if sorted(map(normalize_text, names)) == expected), feature_names
    )


def register_version(
    connection: sa.Connection,
    caller: Caller,
    name: str,
    file: ModelFile,
    lease: Lease,
    *,
    dataset_id: int | None = None,
    job: str | None = None,
    built_in: bool = False,
    imported_from: Mapping[str, Any] | None = None,
) -> int:
    """Return the new version's number. A model's first version becomes its champion."""
    check_kind(connection, name, file.card["kind"])
    is_first = not _get_model_kind(connection, name)
    if is_first:
        connection.execute(models.insert().values(name=name, kind=file.card["kind"]))
    feature_names = _align_feature_names(connection, name, file.card["feature_names"])
    version = allocate_version(connection, f"model:{name}")
    connection.execute(
        model_versions.insert().values(
            name=name,
            version=version,
            sha256=file.sha256,
            built_in=built_in,
            imported_from=imported_from,
            dataset_id=dataset_id,
            job=job,
            created_by=caller.key,
            summary=summarize_card(file.card),
            card={**file.card, "feature_names": feature_names},
        )
    )
    if is_first:
        connection.execute(aliases.insert().values(name=name, alias=CHAMPION, version=version, earlier=[]))
    lease.transfer_to(connection, format_blob_owner(name, version))
    record_change(
        connection,
        caller,
        INSTALL_ACTION if built_in else "model.import" if imported_from else "model.register",
        {"job": job, CHAMPION: is_first},
        model=name,
        version=version,
        inputs={"model": file.sha256},
    )
    return version


def replace_version_file(
    connection: sa.Connection, name: str, version: int, file: ModelFile, *, job: str | None = None
) -> None:
    """Make `name@version` serve `file`, whose blob must be referenced. Its number and aliases are kept."""
    is_version = build_equality_filters(model_versions, name=name, version=version)
    previous = connection.execute(sa.select(*model_versions.c["sha256", "card"]).where(*is_version)).one()
    refit = {
        "job": job,
        "previous_sha256": previous.sha256,
        "previous_measuring_version": previous.card["measuring"]["version"],
    }
    refits = [*previous.card.get("refits", []), refit | {"refitted_at": get_utc_now().isoformat()}]
    connection.execute(
        model_versions.update()
        .where(*is_version)
        .values(sha256=file.sha256, summary=summarize_card(file.card), card={**file.card, "refits": refits})
    )
    owner = format_blob_owner(name, version)
    release_references(connection, owner)
    connection.execute(holds.insert().values(owner=owner, sha256=file.sha256))
    inputs = {"model": file.sha256, "previous_model": previous.sha256}
    record_change(connection, Caller(), "model.refit", refit, model=name, version=version, inputs=inputs)
