"""Checks that moving an alias does not break the programs that call it."""

import sqlalchemy as sa

from app.core.errors import Conflict, SamplewiseError
from app.core.extractor import Extractors
from app.core.text import format_names, normalize_text
from app.ml.model.card import ModelCard
from app.ml.model.file import load_model
from app.registry.versions import find_version
from app.storage.blob_store import BlobStore
from app.storage.tables import model_versions


def check_servable(
    connection: sa.Connection, blobs: BlobStore, extractors: Extractors, reference: str
) -> None:
    """Raise `Conflict` if the version's file is missing or damaged, or its measuring version is outdated."""
    try:
        with blobs.fetch_blob(find_version(connection, reference).sha256) as path:
            card = load_model(path.read_bytes()).card
        if card.kind in extractors:
            card.get_extraction_settings(extractors[card.kind].version)
    except SamplewiseError as error:
        if error.code not in ("damaged_store", "damaged_model", "outdated_model"):
            raise
        raise Conflict(
            f"{reference} cannot serve predictions: {error.detail} Set `force` to move the alias anyway.",
            code="unservable_version",
        ) from error


def check_compatible(connection: sa.Connection, name: str, current: int, target: int) -> None:
    """Raise `Conflict` if the versions `current` and `target` differ in their task or named inputs."""
    query = sa.select(model_versions.c.card).where(model_versions.c.name == name)
    old, new = (
        ModelCard.model_validate(connection.scalar(query.where(model_versions.c.version == version)))
        for version in (current, target)
    )
    old_inputs, new_inputs = _get_input_names(old), _get_input_names(new)
    differences = [
        f"{verb} the inputs {format_names(names)}"
        for verb, names in (
            ("adds", sorted(new_inputs - old_inputs)),
            ("lacks", sorted(old_inputs - new_inputs)),
        )
        if names
    ]
    if old_inputs == new_inputs and old.feature_names != new.feature_names:
        differences.append("takes the features in another order")
    for sample in sorted(old.sample_columns.keys() & new.sample_columns.keys()):
        old_columns, new_columns = (list(map(normalize_text, c.sample_columns[sample])) for c in (old, new))
        if old_columns != new_columns:
            differences.append(
                f"takes the vectors of {sample} as ({format_names(new_columns)}) instead of "
                f"({format_names(old_columns)})"
            )
    if new.task != old.task:
        differences.append(f"has the task {new.task} instead of {old.task}")
    if differences:
        raise Conflict(
            f"Compared with {name}@{current}, {name}@{target} {' and '.join(differences)}. "
            "Update the programs that call it, then set `force` to move the alias.",
            code="incompatible_version",
        )


def _get_input_names(card: ModelCard) -> set[str]:
    """Return the names that a request depends on. Samples that are measured from files are internal."""
    samples = card.samples if card.kind == "sample" else []
    return {*samples, *(normalize_text(spec.name) for spec in card.inputs)}
