"""Converts an upload to its stored files and reads them back. Both are CPU-bound."""

import hashlib
from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.typing import NDArray

from app.core import privacy
from app.core.errors import InvalidInput
from app.core.extractor import DatasetRules
from app.core.records import Float64Array, Kind, Labels, Record
from app.core.settings import MEBIBYTE
from app.datasets.repository import StagedDataset
from app.datasets.row_counters import ROW_COUNTER_NOTE, drop_row_counters, is_row_counter
from app.datasets.samples import PackedSamples, build_records
from app.datasets.schemas import DatasetSummary
from app.formats.tables.row_errors import MAX_LISTED, quote_text
from app.storage.blob_store import hash_file, translate_storage_errors
from app.storage.serialization import read_arrays, write_arrays

if TYPE_CHECKING:
    from app.datasets.parsing.reader import Dataset, Source

_MAX_COUNTED_TARGETS = 50


@dataclass(frozen=True)
class DatasetContents:
    kind: Kind
    labels: Labels
    generated: bool
    feature_names: Sequence[str]
    # Shape (records, feature_names). None unless the kind is `vector`.
    features: Float64Array | None
    # Empty for kinds with files, which instead have each row's file hashes and options.
    records: Sequence[Record]
    files: Sequence[Mapping[str, str]]
    options: Sequence[Mapping[str, str]]
    # The component names of each vector-valued sample.
    sample_columns: Mapping[str, Sequence[str]]


def stage_dataset(
    upload: Source, kind: Kind, directory: Path, rules: DatasetRules | None = None
) -> StagedDataset:
    """Validate `upload` and write the files to be stored into `directory`, which is created."""
    # A deferred import keeps Polars out of the API process, which only references this function.
    from app.datasets.parsing.reader import open_dataset

    with open_dataset(upload, kind, rules) as dataset, translate_storage_errors():
        directory.mkdir(exist_ok=True)
        members = dict.fromkeys(member for row in dataset.files for member in row.values())
        hashes = {member: _extract_member(dataset, member, directory) for member in members}
        contents = directory / "contents"
        _write_contents(dataset, hashes, contents)
        sha256 = hash_file(contents)
        files = {digest: directory / digest for digest in hashes.values()}
        summary = _build_summary(dataset, len(files))
        return StagedDataset(
            kind, len(dataset), dataset.generated, summary, sha256, {**files, sha256: contents}
        )


def _extract_member(dataset: Dataset, member: str, directory: Path) -> str:
    digest = hashlib.sha256()
    temporary_path = directory / "member"
    with dataset.archive.open_member(member) as source, temporary_path.open("wb") as copy:
        while block := source.read(MEBIBYTE):
            digest.update(block)
            copy.write(block)
    return temporary_path.rename(directory / digest.hexdigest()).name


def _write_contents(dataset: Dataset, hashes: Mapping[str, str], path: Path) -> None:
    labels, samples = dataset.labels, dataset.samples
    header = {
        "kind": dataset.kind,
        "generated": dataset.generated,
        "labels": {
            "ids": list(labels.ids),
            "targets": list(labels.targets),
            "groups": labels.groups and list(labels.groups),
            "slices": {name: list(values) for name, values in labels.slices.items()},
        },
        "feature_names": list(dataset.feature_names),
        "sample_names": list(samples.names) if samples else [],
        "files": [{column: hashes[member] for column, member in row.items()} for row in dataset.files],
        "options": list(dataset.options),
    }
    # The arrays `columns/NAME` hold the numeric columns, which are null here.
    texts = {
        name: None if isinstance(cells, np.ndarray) else list(cells) for name, cells in labels.columns.items()
    }
    optional: dict[str, Any] = {
        "columns": texts,
        "unused_columns": dict(labels.unused_columns),
        "sample_columns": samples and samples.columns,
    }
    header |= {key: value for key, value in optional.items() if value}
    arrays: dict[str, NDArray[Any] | None] = {
        "numeric_targets": labels.numeric_targets,
        "features": dataset.features,
    }
    if samples:
        arrays |= {"offsets": samples.offsets, "values": samples.values, "weights": samples.weights}
    arrays |= {
        f"columns/{name}": cells for name, cells in labels.columns.items() if isinstance(cells, np.ndarray)
    }
    with path.open("wb") as file:
        write_arrays(file, header, arrays)


def _build_summary(dataset: Dataset, files: int) -> DatasetSummary:
    labels, numbers = dataset.labels, dataset.labels.numeric_targets
    counts = Counter(labels.targets)
    return DatasetSummary(
        groups=len(set(labels.groups or labels.ids)),
        target_values=len(counts),
        target_counts=dict(counts.most_common()) if len(counts) <= _MAX_COUNTED_TARGETS else {},
        target_range=None if numbers is None else (numbers.min(), numbers.max()),
        slices=list(labels.slices),
        samples=list(dataset.samples.names) if dataset.samples else [],
        features=list(dataset.feature_names),
        sample_columns=list(dataset.samples.columns) if dataset.samples else [],
        covariates=list(labels.columns),
        unused_columns=list(labels.unused_columns),
        files=files,
        notes=list(dataset.notes),
    )


def check_stored_labels(labels: Labels, rules: DatasetRules) -> None:
    """Reject stored `labels` that an upload would reject. An earlier release may have accepted them."""
    if rules.find_label_errors and (errors := list(rules.find_label_errors(labels))):
        problems = [f"{labels.ids[index]}: {cause}" for index, cause in errors[:MAX_LISTED]]
        raise InvalidInput(f"{problems[0]}. Upload the corrected dataset.", problems=problems)


def read_contents(path: Path) -> DatasetContents:
    with path.open("rb") as file:
        header, arrays = read_arrays(file)
    names, features = header["feature_names"], arrays.get("features")
    columns = {name: cells or arrays[f"columns/{name}"] for name, cells in header.get("columns", {}).items()}
    unused = header.get("unused_columns", {})
    # Datasets stored by version 0.1.0 can have row counters as features, and those or people as slices.
    if features is not None and names:
        names, features = drop_row_counters(names, features)
        if not names:
            raise InvalidInput("Every numeric column counts the rows. Upload a dataset with a feature.")
    slices = header["labels"].pop("slices")
    people = set(filter(privacy.is_person_column, slices))
    counters = {
        key
        for key, cells in slices.items()
        if all(map(str.isdecimal, cells)) and is_row_counter(np.array(cells, float))
    }
    counters |= set(header["feature_names"]) - set(names)
    unused |= {name: ROW_COUNTER_NOTE.format(quote_text(name)) for name in sorted(counters)}
    unused |= {name: f"Column {quote_text(name)} identifies people." for name in sorted(people)}
    slices = {key: cells for key, cells in slices.items() if key not in people | counters}
    samples, sample_columns = None, header.get("sample_columns", [])
    if header["sample_names"]:
        samples = PackedSamples(
            header["sample_names"], arrays["offsets"], arrays["values"], arrays.get("weights")
        )
    return DatasetContents(
        kind=header["kind"],
        labels=Labels(
            **header["labels"],
            slices=slices,
            numeric_targets=arrays.get("numeric_targets"),
            columns=columns,
            unused_columns=unused,
        ),
        generated=header["generated"],
        feature_names=names,
        features=features,
        records=build_records(samples, names, features),
        files=header["files"],
        options=header["options"],
        sample_columns={name: sample_columns for name in header["sample_names"] if sample_columns},
    )
