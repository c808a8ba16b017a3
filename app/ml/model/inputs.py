"""The inputs of a model: covariates, the training table, and the validation of new records."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from app.core.errors import InvalidInput
from app.core.records import (
    BLANK_SLICE,
    DEFAULT_SAMPLE,
    FeatureColumn,
    IndexArray,
    LabeledRecords,
    Labels,
    Record,
    build_feature_rows,
)
from app.core.text import format_names, normalize_text
from app.ml.features.schema import infer_feature_spec
from app.ml.features.table import RecordTable, collect_columns
from app.ml.model.card import ModelCard, UnusedColumn
from app.ml.settings import FeatureSettings


def find_label_columns(labels: Labels, names: Sequence[str]) -> dict[str, FeatureColumn]:
    """Return those of the columns `names` that `labels` has, ignoring case. Numeric text becomes numbers."""
    columns = {**labels.slices, **labels.columns}
    spellings = {normalize_text(name): name for name in columns}
    found = (spellings[key] for key in map(normalize_text, names) if key in spellings)
    return {
        name: columns[name] if name in labels.columns else _parse_numbers(columns[name]) for name in found
    }


def _parse_numbers(cells: FeatureColumn) -> FeatureColumn:
    column = ["" if text == BLANK_SLICE else str(text) for text in cells]
    try:
        return np.array([float(text or "nan") for text in column])
    except ValueError:
        return column


def _list_further_columns(labels: Labels) -> list[str]:
    return list({normalize_text(name): name for name in [*labels.slices, *labels.columns]}.values())


def check_covariates(labels: Labels, feature_names: Sequence[str], covariates: Sequence[str]) -> None:
    available = _list_further_columns(labels)
    keys = set(map(normalize_text, [*available, *feature_names]))
    if unknown := [name for name in covariates if normalize_text(name) not in keys]:
        raise InvalidInput(
            f"`covariates` names {format_names(unknown)}, but the further columns of labels.csv are: "
            f"{format_names(available) or 'none'}. Ids, groups, persons and the target cannot be covariates."
        )


def select_features(data: LabeledRecords, names: Sequence[str]) -> LabeledRecords:
    """Return `data` with the features `names`, taken from its records or its labels. Others are dropped."""
    own = collect_columns(data.records)
    columns = {name: own[key] for name in names if (key := normalize_text(name)) in own}
    columns |= find_label_columns(data.labels, [name for name in names if name not in columns])
    rows = build_feature_rows(columns) or [{}] * len(data.records)
    records = [Record(record.samples, row) for record, row in zip(data.records, rows, strict=True)]
    return replace(data, records=records, feature_names=list(columns))


def build_training_table(data: LabeledRecords, covariates: Sequence[str], groups: IndexArray) -> RecordTable:
    """Infer the input schema of `data` with `covariates`, and return its records as a table."""
    check_covariates(data.labels, data.feature_names, covariates)
    own_keys = set(map(normalize_text, data.feature_names))
    if added := [name for name in covariates if normalize_text(name) not in own_keys]:
        data = select_features(data, [*data.feature_names, *added])
    columns = collect_columns(data.records)
    schema = [infer_feature_spec(name, columns[normalize_text(name)], groups) for name in data.feature_names]
    shapes = {
        (name, sample.values.shape[1:]) for record in data.records for name, sample in record.samples.items()
    }
    if len(shapes) > len(dict(shapes)):
        raise InvalidInput("The vectors of a sample must have the same dimension in every record.")
    sample_columns = {
        name: list(data.sample_columns.get(name) or map(str, range(shape[0])))
        for name, shape in sorted(shapes)
        if shape
    }
    return RecordTable(data.records, schema, sample_columns)


def list_unused_columns(table: RecordTable, labels: Labels, settings: FeatureSettings) -> list[UnusedColumn]:
    reasons = {
        spec.name: reason
        for index, spec in enumerate(table.schema)
        if (reason := table.explain_unused_feature(index, settings))
    }
    used = {normalize_text(spec.name) for spec in table.schema}
    for name in _list_further_columns(labels):
        if normalize_text(name) not in used:
            reasons[name] = "It is not named in `covariates`."
    return [
        UnusedColumn(name=name, reason=reason)
        for name, reason in {**reasons, **labels.unused_columns}.items()
    ]


def build_request_table(card: ModelCard, records: Sequence[Record]) -> RecordTable:
    """Return `records` as a table, or raise `InvalidInput` if one does not fit the inputs of `card`."""
    known, valid_names, validated = {normalize_text(spec.name) for spec in card.inputs}, set(), []
    for row, record in enumerate(records):
        try:
            if (names := tuple(record.features)) not in valid_names:
                _check_feature_names(card, names, known)
                valid_names.add(names)
            validated.append(_validate_samples(card, record))
        except InvalidInput as error:
            raise InvalidInput(f"records[{row}]: {error.detail}") from None
    return RecordTable(validated, card.inputs, card.sample_columns)


def _check_feature_names(card: ModelCard, names: Sequence[str], known: set[str]) -> None:
    if names and not known:
        raise InvalidInput(f"this model takes samples ({format_names(card.samples)}), not `features`.")
    if unknown := [name[:100] for name in names if normalize_text(name) not in known]:
        expected = format_names([spec.name for spec in card.inputs])
        raise InvalidInput(f"this model takes the `features` {expected}, not {format_names(unknown)}.")
    if len(set(map(normalize_text, names))) < len(names):
        raise InvalidInput("two of the `features` have names that differ only in case or spaces.")


def _validate_samples(card: ModelCard, record: Record) -> Record:
    if not card.samples and card.inputs:
        if record.samples:
            names = format_names([spec.name for spec in card.inputs])
            raise InvalidInput(f"this model takes {len(card.inputs)} `features` ({names}), but got samples.")
        return record
    if card.measuring is None and not record.samples:
        raise InvalidInput(f"it has no sample; this model takes the samples {format_names(card.samples)}.")
    if len(card.samples) == 1 and record.samples.keys() == {DEFAULT_SAMPLE}:
        record = Record({card.samples[0]: record.samples[DEFAULT_SAMPLE]}, record.features)
    unknown = sorted(record.samples.keys() - set(card.samples))
    # Extraction can produce samples that training lacked. From a caller, an unknown name is an error.
    if unknown and (card.measuring is None or len(unknown) == len(record.samples)):
        raise InvalidInput(
            f"this model takes the `samples` {format_names(card.samples)}, not {format_names(unknown)}."
        )
    for name, sample in record.samples.items():
        columns = card.sample_columns.get(name, [])
        if name not in unknown and (shape := sample.values.shape[1:]) != ((len(columns),) if columns else ()):
            expected = (
                f"vectors of {len(columns)} numbers ({format_names(columns)})" if columns else "numbers"
            )
            actual = f"vectors of {shape[0]} numbers" if shape else "single numbers"
            raise InvalidInput(f"the sample {name} must be a list of {expected}, but it has {actual}.")
    return record
