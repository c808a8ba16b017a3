"""Opens a labeled dataset and validates all of its tables. docs/datasets.md describes the files."""

import posixpath
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace
from pathlib import Path

from app.core.errors import InvalidInput
from app.core.extractor import DatasetRules
from app.core.records import Float64Array, Kind, Labels, Record
from app.datasets.parsing.labels import ID_COLUMNS, LabelTable
from app.datasets.parsing.values import open_values_table, read_labeled_values
from app.datasets.samples import PackedSamples, build_records
from app.formats.tables.archives import (
    ZIP_SIGNATURES,
    Archive,
    is_table,
    open_directory_archive,
    open_upload_archive,
    open_zip_archive,
)
from app.formats.tables.reader import open_table
from app.formats.tables.row_errors import RowErrors
from app.formats.tables.workbook import is_workbook

GENERATED_MARKER = "GENERATED.txt"
SINGLE_TABLE = "the table"

# A ZIP, a directory or a single table; or the file name and path of each file of a multipart form.
type Source = Path | Sequence[tuple[str, Path]]


@dataclass(frozen=True)
class Dataset:
    kind: Kind
    labels: Labels
    generated: bool
    # Tells the uploader how the columns were interpreted.
    notes: Sequence[str]
    feature_names: Sequence[str]
    features: Float64Array | None
    samples: PackedSamples | None
    # For kinds with files, one item per row: the archive member of each file column, and the options.
    files: Sequence[Mapping[str, str]]
    options: Sequence[Mapping[str, str]]
    archive: Archive

    def __len__(self) -> int:
        return len(self.labels.ids)

    def build_records(self) -> list[Record]:
        """Return the records of a `sample` or `vector` dataset."""
        return build_records(self.samples, self.feature_names, self.features)


@contextmanager
def open_dataset(source: Source, kind: Kind, rules: DatasetRules | None = None) -> Iterator[Dataset]:
    """Yield the dataset, or raise one `InvalidInput` whose `problems` list the invalid rows.

    A kind with files requires the `rules` of its feature extractor.
    """
    with open_source(source) as archive:
        if SINGLE_TABLE in archive.members and kind != "vector":
            others = "values.csv" if kind == "sample" else "the files that it names"
            raise InvalidInput(
                f"A {kind} dataset is labels.csv and {others}, in a ZIP or sent together; this is not a ZIP."
            )
        yield _read_dataset(archive, kind, rules or DatasetRules())


@contextmanager
def open_source(source: Source) -> Iterator[Archive]:
    if not isinstance(source, Path):
        (name, path), *others = source
        if others or is_table(name, "labels"):
            yield open_upload_archive(source)
            return
        source = path
    if source.is_dir():
        yield open_directory_archive(source)
        return
    with source.open("rb") as file:
        if file.read(4) in ZIP_SIGNATURES:
            with open_zip_archive(file) as archive:
                if not is_workbook(archive):
                    yield archive
                    return
    yield open_upload_archive([(SINGLE_TABLE, source)])


def _read_dataset(archive: Archive, kind: Kind, rules: DatasetRules) -> Dataset:
    errors = RowErrors()
    notes: list[str] = []
    member = SINGLE_TABLE if SINGLE_TABLE in archive.members else archive.find_table("labels", None, notes)
    directory = posixpath.dirname(member)
    required = [*(["record"] if kind == "sample" else rules.file_columns), "target"]
    with open_table(
        archive, member, required, errors, [*ID_COLUMNS, "group", *rules.option_columns]
    ) as table:
        columns = LabelTable(table, errors, notes)
    ids = columns.pop_ids(require_record=kind == "sample")
    files, options, names = (
        _pop_files(columns, rules, archive, member) if rules.file_columns else ([], [], [])
    )
    ids = ids or names or [str(number) for number in range(1, len(columns.rows) + 1)]
    labels, feature_names, features = columns.pop_labels(ids, kind == "vector", rules.has_boolean_target)
    if rules.infer_people and labels.groups is None:
        rows = zip(files, options, labels.targets, strict=True)
        people = rules.infer_people([{**paths, **values, "target": target} for paths, values, target in rows])
        if len(set(people)) < len(people):
            labels = replace(labels, groups=people)
            notes.append(
                f"There is no column 'group', so the {len(people):,} records are inferred to be "
                f"of {len(set(people)):,} people. Add that column if this is incorrect."
            )
    for index, cause in rules.find_label_errors(labels) if rules.find_label_errors else ():
        columns.report_error(index, cause)
    samples = None
    if kind == "sample":
        values_member = archive.find_table("values", directory, notes)
        with open_values_table(archive, values_member, errors) as table:
            samples = read_labeled_values(table, ids, columns, errors)
    errors.raise_if_any()
    generated = posixpath.join(directory, GENERATED_MARKER) in archive.members
    return Dataset(kind, labels, generated, notes, feature_names, features, samples, files, options, archive)


def _pop_files(
    columns: LabelTable, rules: DatasetRules, archive: Archive, table_member: str
) -> tuple[list[dict[str, str]], list[dict[str, str]], list[str]]:
    """Return each row's archive members, normalized options, and a record name derived from its paths."""
    paths = {key: columns.pop_column(key) for key in rules.file_columns}
    cells = {
        k: columns.pop_column(k, allow_empty=True)
        for k in rules.option_columns
        if columns.has_values(k)
        and (not rules.is_option_column or rules.is_option_column(k, columns.get_column(k)))
    }
    files, options, names, keys = [], [], [], []
    for index in range(len(columns.rows)):
        members, row_options = dict[str, str](), dict[str, str]()
        with columns.capture_error(index):
            row_options = rules.normalize_options(
                {k: each[index] for k, each in cells.items() if each[index]}
            )
        for key, column in paths.items():
            with columns.capture_error(index):
                members |= {key: archive.find_member(column[index], table_member)} if column[index] else {}
        suffixes = [row_options[key] for key in rules.identifying_options if key in row_options]
        files.append(members)
        options.append(row_options)
        names.append(
            " | ".join([*(column[index] for column in paths.values()), *suffixes]).replace("\\", "/")
        )
        keys.append(" | ".join([*members.values(), *suffixes]) if len(members) == len(paths) else "")
    columns.report_duplicates("record", keys)
    return files, options, names
