"""Remove identifying slices from model cards and job results, and row counters from dataset summaries.

Revision 0001 stored no group counts for slices, so they are computed from each dataset's file.
"""

from collections import Counter
from typing import Any

import numpy as np
import sqlalchemy as sa
from alembic import context, op

from app.core.errors import Unavailable
from app.core.privacy import MIN_SLICE_GROUPS, OTHER_SLICE_VALUE, anonymize_slices, is_person_column
from app.core.records import Labels
from app.datasets.job_redaction import redact_jobs
from app.datasets.row_counters import ROW_COUNTER_NOTE, is_row_counter
from app.formats.tables.row_errors import quote_text
from app.storage.serialization import read_arrays
from app.storage.tables import datasets, jobs, model_versions

revision = "0002"
down_revision = "0001"


def upgrade() -> None:
    connection = op.get_bind()
    if connection.dialect.name == "postgresql":
        connection.exec_driver_sql("SET LOCAL idle_in_transaction_session_timeout = 0")
    deleted = set(map(tuple, connection.execute(sa.select(jobs.c.dataset, jobs.c.dataset_version))))
    columns = datasets.c["id", "name", "version", "sha256", "summary"]
    for dataset in connection.execute(sa.select(columns)).all():
        deleted.discard((dataset.name, dataset.version))
        _upgrade_dataset(connection, dataset)
    for name, version in deleted:
        redact_jobs(connection, name, version)


def _upgrade_dataset(connection: sa.Connection, dataset: sa.Row[Any]) -> None:
    labels, counters = _read_dataset(dataset.sha256)
    summary = dataset.summary
    people = list(filter(is_person_column, summary["slices"]))
    summary["slices"] = [name for name in summary["slices"] if name not in people]
    summary["features"] = [name for name in summary["features"] if name not in counters]
    outdated_notes = tuple(f"column {quote_text(name)} is a slice" for name in people)
    summary["notes"] = [note for note in summary["notes"] if not note.casefold().startswith(outdated_notes)]
    summary["notes"] += [ROW_COUNTER_NOTE.format(quote_text(name)) for name in counters]
    connection.execute(datasets.update().filter_by(id=dataset.id).values(summary=summary))

    query = sa.select(model_versions.c["id", "card", "summary"]).filter_by(dataset_id=dataset.id)
    for row_id, card, card_summary in connection.execute(query).all():
        _anonymize_evaluation(card["evaluation"], labels)
        counts = card["reference"]["slices"]
        card["reference"]["slices"] = {
            name: {part["name"]: counts[name][part["name"]] for part in parts}
            for name, parts in card["evaluation"]["slices"].items()
        }
        card_summary["warnings"] = card["warnings"] = card["warnings"] + [
            f"The feature {quote_text(name)} counts the rows, so the scores may be inflated. Train again."
            for name in counters
        ]
        update = model_versions.update().filter_by(id=row_id)
        connection.execute(update.values(card=card, summary=card_summary))

    query = sa.select(jobs.c["id", "result"]).filter_by(dataset=dataset.name, dataset_version=dataset.version)
    for row_id, result in connection.execute(query.filter_by(type="evaluate", state="succeeded")).all():
        _anonymize_evaluation(result["evaluation"], labels)
        connection.execute(jobs.update().filter_by(id=row_id).values(result=result))


def _read_dataset(sha256: str) -> tuple[Labels | None, list[str]]:
    """Return the labels, or None if the file is damaged, and the names of the features that count rows."""
    try:
        with context.config.attributes["files"].fetch_blob(sha256) as path, path.open("rb") as file:
            header, arrays = read_arrays(file)
    except Unavailable as error:
        if error.code != "damaged_store":
            raise
        return None, []
    names = header["feature_names"]
    counters = [name for index, name in enumerate(names) if is_row_counter(arrays["features"][:, index])]
    return Labels(**header["labels"], numeric_targets=arrays.get("numeric_targets")), counters


def _anonymize_evaluation(evaluation: dict[str, Any], labels: Labels | None) -> None:
    """Remove the parts that a new evaluation would pool. The target bands are the column with no name."""
    evaluation["points"].sort(key=lambda point: (point["true"], point["predicted"]))
    stored = {"": evaluation["bands"], **evaluation["slices"]}
    evaluation.update(bands=[], slices={})
    if labels is None:
        return
    columns = dict(labels.slices)
    if (bands := stored[""]) and labels.numeric_targets is not None:
        indices = np.searchsorted([band["low"] for band in bands[1:]], labels.numeric_targets, side="right")
        columns = {"": [bands[index]["name"] for index in indices], **columns}
    groups = labels.groups or labels.ids
    # Which rows a partial evaluation covered is unknown, so assume that they were in the largest groups.
    is_partial = evaluation["records"] < len(groups)
    max_unsafe_records = sum(size for _, size in Counter(groups).most_common(MIN_SLICE_GROUPS - 1))
    for name, values in anonymize_slices(columns, groups, len(columns)).items():
        allowed = set(values) - {OTHER_SLICE_VALUE}
        parts = [part for part in stored.get(name, ()) if part["name"] in allowed]
        sizes = [part["records"] for part in parts]
        sizes.append(evaluation["records"] - sum(sizes))
        if parts and not (is_partial and any(0 < size <= max_unsafe_records for size in sizes)):
            evaluation["slices"][name] = parts
    evaluation["bands"] = evaluation["slices"].pop("", [])
