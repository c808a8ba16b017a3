"""Reads the records of a file in a dataset's format, without targets, in batches for prediction."""

import posixpath
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass

import polars as pl

from app.core.errors import InvalidInput
from app.core.records import FeatureColumn, FeatureValue, Record, build_feature_rows
from app.core.text import format_names
from app.datasets.parsing.column_types import has_fractions, parse_categories
from app.datasets.parsing.labels import ID_COLUMNS
from app.datasets.parsing.reader import SINGLE_TABLE, Source, open_source
from app.datasets.parsing.values import ValuesReader, open_values_table
from app.datasets.samples import PackedSamples
from app.formats.tables.archives import Archive, is_table
from app.formats.tables.delimited import ROW
from app.formats.tables.numbers import NumberColumn, finish_columns
from app.formats.tables.numerals import SUMMARY_WORDS
from app.formats.tables.reader import Table, normalize_header, open_table
from app.formats.tables.row_errors import RowErrors, quote_text
from app.ml.model.card import ModelCard

_BATCH_SIZE = 5000


@dataclass(frozen=True)
class RecordBatch:
    ids: Sequence[str]
    records: Sequence[Record]


def read_record_batches(source: Source, card: ModelCard) -> Iterator[RecordBatch]:
    """Yield the inputs that `card` lists, in file order. Only the observations of samples stay in memory."""
    with open_source(source) as archive:
        if card.kind == "sample":
            yield from _read_sample_batches(archive, card)
            return
        tables = [name for name in archive.members if name == SINGLE_TABLE or is_table(name, ".*")]
        member = tables[0] if len(tables) == 1 else archive.find_table("labels", None, [])
        for ids, rows in _read_feature_batches(archive, member, card, []):
            yield RecordBatch(ids, [Record(features=row) for row in rows])


def _read_sample_batches(archive: Archive, card: ModelCard) -> Iterator[RecordBatch]:
    member = SINGLE_TABLE if SINGLE_TABLE in archive.members else archive.find_table("values", None, [])
    if card.inputs and not any(is_table(name, "labels") for name in archive.members):
        names = _list_columns(["record", *(spec.name for spec in card.inputs)])
        raise InvalidInput(f"This model also needs labels.csv, with the columns {names}. Send both files.")
    ids, samples = _read_samples(archive, member, card)
    if not card.inputs:
        for start in range(0, len(ids), _BATCH_SIZE):
            indices = range(start, min(start + _BATCH_SIZE, len(ids)))
            yield RecordBatch(ids[start : indices.stop], [Record(samples.get_samples(i)) for i in indices])
        return
    labels_member = archive.find_table("labels", posixpath.dirname(member), [])
    pending = {record_id: index for index, record_id in enumerate(ids)}
    for batch_ids, rows in _read_feature_batches(archive, labels_member, card, ["record"]):
        records = []
        for record_id, row in zip(batch_ids, rows, strict=True):
            if record_id not in pending:
                raise InvalidInput(
                    f"{labels_member}: record {quote_text(record_id)} is repeated or has no values."
                )
            records.append(Record(samples.get_samples(pending.pop(record_id)), row))
        yield RecordBatch(batch_ids, records)
    if pending:
        raise InvalidInput(f"{member}: record {quote_text(next(iter(pending)))} is not in {labels_member}.")


def _read_samples(archive: Archive, member: str, card: ModelCard) -> tuple[list[str], PackedSamples]:
    errors = RowErrors()
    with open_values_table(archive, member, errors) as table:
        keys = _find_keys(table, next(iter(card.sample_columns.values()), ["value"]))
        reader = ValuesReader(table, keys, table.read_blocks(), errors)
    samples = reader.build_samples(ids := reader.list_ids(), member)
    errors.raise_if_any()
    return ids, samples


def _read_feature_batches(
    archive: Archive, member: str, card: ModelCard, required: Sequence[str]
) -> Iterator[tuple[list[str], Sequence[Mapping[str, FeatureValue]]]]:
    errors, names, record_count = RowErrors(), [spec.name for spec in card.inputs], 0
    with open_table(
        archive, member, required, errors, ID_COLUMNS, list(map(normalize_header, names))
    ) as table:
        keys = dict(zip(names, _find_keys(table, names), strict=True))
        numeric_names = [spec.name for spec in card.inputs if spec.type in ("number", "ordinal")]
        parsers = {name: NumberColumn(table.name, name, errors) for name in numeric_names}
        for block in table.read_blocks():
            if not record_count:
                id_key = _find_id_key(table, block, set(keys.values()))
            if id_key:
                _check_ids(table, block[id_key], block[ROW], errors)
            for name, parser in parsers.items():
                parser.add_block(block[keys[name]], block[ROW], allow_empty=True)
            numbers = finish_columns(list(parsers.values()), comma_separated=table.delimiter == ",")
            errors.raise_if_any()
            columns: dict[str, FeatureColumn] = dict(zip(parsers, numbers, strict=True))
            columns |= {
                name: parse_categories(block[key]) for name, key in keys.items() if name not in parsers
            }
            ids = block[id_key] if id_key else pl.int_range(1, block.height + 1, eager=True) + record_count
            ids = ids.cast(pl.String).str.normalize("NFC").fill_null("")
            for start in range(0, block.height, _BATCH_SIZE):
                rows = slice(start, start + _BATCH_SIZE)
                yield (
                    ids[rows].to_list(),
                    build_feature_rows({n: cells[rows] for n, cells in columns.items()}),
                )
            record_count += block.height
    errors.raise_if_any()


def _find_keys(table: Table, names: Sequence[str]) -> list[str]:
    """Return the column key of each of `names`. An absent column is more likely a typo than missing data."""
    if absent := [name for name in names if normalize_header(name) not in table.headers]:
        raise InvalidInput(
            f"{table.name} lacks the model's columns {_list_columns(absent)}; it has "
            f"{_list_columns(list(table.headers.values()))}. Add them; an unknown feature may be empty."
        )
    return list(map(normalize_header, names))


def _find_id_key(table: Table, block: pl.DataFrame, input_keys: set[str]) -> str | None:
    """Return `record` or `id`, else the first column if it is distinct in `block` and is not an input."""
    if key := next((key for key in ID_COLUMNS if key in table.headers and block[key].count()), None):
        return key
    cells = block[key := next(iter(table.headers))]
    if key in {"target", *input_keys, *table.hidden_keys} or not cells.count() or has_fractions(cells):
        return None
    return key if cells.drop_nulls().is_unique().all() and cells.null_count() < 2 else None


def _check_ids(table: Table, ids: pl.Series, rows: pl.Series, errors: RowErrors) -> None:
    """Report rows of units or totals, which would otherwise get a prediction."""
    causes = {
        f"{quote_text(table.headers[ids.name])} is empty": ids.is_null() & (ids.name in ID_COLUMNS),
        "this looks like a row of totals, not a record; delete it": ids.str.contains(SUMMARY_WORDS),
    }
    for cause, mask in causes.items():
        for row in rows.filter(mask):
            errors.add_error(table.name, row, cause)


def _list_columns(names: Sequence[str]) -> str:
    return format_names(map(quote_text, names))
