"""Reads `values.csv`, the observations of a `sample` dataset, block by block into arrays."""

from collections.abc import Collection, Iterable, Sequence
from contextlib import AbstractContextManager
from itertools import chain

import numpy as np
import polars as pl
from numpy.typing import NDArray

from app.core.errors import InvalidInput, LimitExceeded
from app.core.records import DEFAULT_SAMPLE, MAX_DIMENSIONS, Float64Array, IndexArray
from app.core.text import normalize_label
from app.datasets.parsing.column_types import is_feature_column
from app.datasets.parsing.labels import LabelTable
from app.datasets.row_counters import is_row_counter
from app.datasets.samples import PackedSamples
from app.formats.tables.archives import Archive
from app.formats.tables.delimited import ROW
from app.formats.tables.numbers import NumberColumn, finish_columns
from app.formats.tables.reader import MAX_CELLS, Table, normalize_header, open_table
from app.formats.tables.row_errors import RowErrors, quote_text

MAX_SAMPLE_NAMES = 64
_ROLE_KEYS = ("record", "weight", "sample")
# Copies of these columns of labels.csv would leak the target.
_LABEL_KEYS = ("target", "label", "class", "group", "id", "unnamed: 0")
_POSITION_BITS = MAX_CELLS.bit_length()
_COUNTER_PROBE_ROWS = 1000


def open_values_table(
    archive: Archive, member: str, errors: RowErrors, required: Sequence[str] = ()
) -> AbstractContextManager[Table]:
    return open_table(archive, member, ["record", *required], errors, _ROLE_KEYS, preferred=["value"])


def read_labeled_values(
    table: Table, ids: Sequence[str], labels: LabelTable, errors: RowErrors
) -> PackedSamples:
    """Return the samples of the records `ids`. The result is undefined if an error was added to `errors`."""
    first_block = next(blocks := table.read_blocks())
    keys = ["value"] if "value" in table.headers else _find_vector_keys(table, first_block, labels.keys)
    reader = ValuesReader(table, keys, chain([first_block], blocks), errors)
    samples = reader.build_samples(ids, labels.name, drop_counters=True)
    is_empty = np.diff(samples.offsets[:: len(samples.names)]) == 0
    errors.add_errors(
        labels.name,
        np.flatnonzero(is_empty & _find_first_ids(pl.Series(ids))),
        lambda index: (labels.rows[index], f"record {quote_text(ids[index])} has no values in {table.name}"),
    )
    used = {"value", *_ROLE_KEYS, *map(normalize_header, samples.columns)}
    for key, header in table.headers.items():
        if header and key not in used:
            labels.record_unused_column(header, f"of {table.name} is not used")
    if samples.columns and samples.weights is not None:
        labels.notes.append(
            f"Column 'weight' of {table.name} weights the vectors; rename it if it is a measurement."
        )
    return samples


def _find_vector_keys(table: Table, block: pl.DataFrame, label_keys: Collection[str]) -> list[str]:
    """Return the keys of the numeric columns that hold the components of each row's vector."""
    excluded = {*_ROLE_KEYS, *_LABEL_KEYS, *label_keys, *table.hidden_keys}
    keys = [key for key, header in table.headers.items() if header and key not in excluded]
    keys = [key for key in keys if is_feature_column(block[key], table.headers[key])]
    if len(keys) < 2:
        raise InvalidInput(
            f"{table.name} needs a header row that names the columns record, value; or, for vectors, "
            "record and at least two numeric columns other than weight. "
            f"It has {quote_text(', '.join(table.headers.values()))}."
        )
    if len(keys) > MAX_DIMENSIONS:
        raise LimitExceeded(
            f"{table.name} has {len(keys):,} numeric columns; the limit is {MAX_DIMENSIONS:,}."
        )
    return keys


def _find_first_ids(ids: pl.Series) -> NDArray[np.bool_]:
    return (ids.is_first_distinct() & (ids != "")).to_numpy()


class ValuesReader:
    """Reads the columns `keys` of `blocks` as one number or vector per row.

    The rows of a sample are usually contiguous, so names are resolved once per run of rows.
    """

    def __init__(
        self, table: Table, keys: Sequence[str], blocks: Iterable[pl.DataFrame], errors: RowErrors
    ) -> None:
        self._table, self._keys, self._errors = table, keys, errors
        self._sample_names: dict[str, int] = {}
        self._headers = [table.headers[key] for key in keys]
        self._values = NumberColumn(table.name, self._headers, errors)
        self._weights = NumberColumn(table.name, table.headers.get("weight", ""), errors)
        self._rows = pl.Series(dtype=pl.UInt32)
        self._run_records = pl.Series(dtype=pl.Categorical(pl.Categories.random()))
        self._run_samples = [np.empty(0, np.int8)]
        self._run_lengths = [np.empty(0, np.int32)]
        for block in blocks:
            self._add_block(block)

    def list_ids(self) -> list[str]:
        """Return the distinct record ids in order of appearance."""
        ids = self._run_records.unique(maintain_order=True).cast(pl.String).str.normalize("NFC")
        return ids.unique(maintain_order=True).to_list()

    def _add_block(self, block: pl.DataFrame) -> None:
        rows = block[ROW]
        self._rows.append(rows)
        names: list[str] = [key for key in ("record", "sample") if key in block.columns]
        is_start = np.zeros(block.height, bool)
        for key in names:
            lengths = block[key].rle().struct.field("len").to_numpy()
            is_start[np.cumsum(lengths) - lengths] = True
            if block[key].has_nulls():
                self._report_rows(
                    block[key].is_null(), rows, f"{quote_text(self._table.headers[key])} is empty"
                )
        runs = block[[*names, ROW]].filter(is_start).fill_null("")
        self._run_lengths.append(np.diff(np.flatnonzero(is_start), append=block.height).astype(np.int32))
        self._run_records.append(runs["record"].cast(self._run_records.dtype))
        if "sample" in names:
            self._run_samples.append(self._encode_samples(runs["sample"], runs[ROW]))
        self._values.add_block(pl.concat(block[list(self._keys)].get_columns()), rows)
        if "weight" in self._table.headers:
            self._weights.add_block(block["weight"], rows, allow_empty=True)
        # A first column without a header contains the row numbers of R or pandas.
        for key, header in list(self._table.headers.items())[1:]:
            if not header:
                self._report_rows(block[key].is_not_null(), rows, "a cell is in a column without a header")

    def build_samples(
        self, ids: Sequence[str], labels_name: str, *, drop_counters: bool = False
    ) -> PackedSamples:
        """Return the samples in the order of `ids`, which come from the table `labels_name`."""
        names = sorted(self._sample_names) or [DEFAULT_SAMPLE]
        lengths = np.concatenate(self._run_lengths)
        self._run_lengths.clear()
        slots = self._find_record_indices(lengths, pl.Series(ids, dtype=pl.String), labels_name)
        if len(names) > 1:
            rank = np.array([names.index(name) for name in self._sample_names], np.uint32)
            slots = slots * np.uint32(len(names)) + rank[np.concatenate(self._run_samples)]
        counts = np.zeros(1 + (len(ids) + 1) * len(names), np.int32)
        np.add.at(counts[1:], slots, lengths)
        offsets = np.cumsum(counts[: -len(names)], dtype=np.int64)
        order = (
            _compute_stable_order(slots.repeat(lengths)) if (slots[1:] < slots[:-1]).any() else slice(None)
        )
        del slots, lengths
        columns = [self._values, self._weights]
        values, weights = finish_columns(columns, comma_separated=self._table.delimiter == ",")
        headers = self._headers if len(self._keys) > 1 else []
        values = values.reshape(-1, len(headers)) if headers else values
        # Only the counters among the first rows are examined in full, because reading a column is slow.
        if drop_counters and headers:
            counters = [
                index
                for index, head in enumerate(values[:_COUNTER_PROBE_ROWS].T)
                if is_row_counter(head) and is_row_counter(values[:, index])
            ]
            if counters:
                headers, values = np.delete(headers, counters).tolist(), np.delete(values, counters, axis=1)
            if len(headers) < 2:
                self._errors.add_error(
                    self._table.name, None, "a vector needs two columns that do not count the rows"
                )
        if np.isnan(weights).all():
            return PackedSamples(names, offsets, values[order], None, headers)
        weights = weights[order]
        self._check_weights(weights[: offsets[-1]], offsets, self._rows.to_numpy()[order])
        return PackedSamples(names, offsets, values[order], weights, headers)

    def _report_rows(self, mask: pl.Series, rows: pl.Series, cause: str) -> None:
        self._errors.add_errors(self._table.name, np.flatnonzero(mask), lambda index: (rows[index], cause))

    def _find_record_indices(
        self, run_lengths: NDArray[np.int32], ids: pl.Series, labels_name: str
    ) -> NDArray[np.uint32]:
        """Return each run's index in `ids`, or `len(ids)` for an unknown record."""
        distinct, unknown_index = self._run_records.unique(maintain_order=True), len(ids)
        names = distinct.cast(pl.String).str.normalize("NFC")
        known = np.flatnonzero(_find_first_ids(ids))
        row_indices = names.replace_strict(ids[known], known, default=unknown_index, return_dtype=pl.UInt32)

        def normalize_ids(texts: pl.Series) -> pl.Series:
            return texts.str.to_lowercase().str.strip_chars_start("0")

        def describe_error(index: int) -> tuple[int, str]:
            row = self._rows[int(run_lengths[: self._run_records.index_of(distinct[index])].sum())]
            similar = ids.filter(normalize_ids(ids) == normalize_ids(names[index : index + 1]).item())
            hint = f", which has {quote_text(similar[0])}; use one spelling" if len(similar) else ""
            return row, f"record {quote_text(names[index])} is not in {labels_name}{hint}"

        self._errors.add_errors(
            self._table.name, np.flatnonzero((row_indices == unknown_index) & (names != "")), describe_error
        )
        codes = distinct.to_physical().to_numpy()
        index_of_code = np.empty(codes.max(initial=0) + 1, np.uint32)
        index_of_code[codes] = row_indices
        indices: NDArray[np.uint32] = index_of_code.take(self._run_records.to_physical().to_numpy())
        return indices

    def _encode_samples(self, cells: pl.Series, rows: pl.Series) -> NDArray[np.int8]:
        names = cells.unique(maintain_order=True)
        codes = [
            self._encode_sample(composed, rows, cells == name) if name else 0
            for name, composed in zip(names, names.str.normalize("NFC"), strict=True)
        ]
        return cells.replace_strict(names, codes, return_dtype=pl.Int8).to_numpy()

    def _encode_sample(self, name: str, rows: pl.Series, mask: pl.Series) -> int:
        canonical = next(
            (known for known in self._sample_names if normalize_label(known) == normalize_label(name)), name
        )
        if canonical != name:
            self._report_rows(
                mask,
                rows,
                f"the sample {quote_text(name)} is elsewhere {quote_text(canonical)}; use one spelling",
            )
        code = self._sample_names.setdefault(canonical, len(self._sample_names))
        if code >= MAX_SAMPLE_NAMES:
            raise LimitExceeded(
                f"{self._table.name} names more than {MAX_SAMPLE_NAMES} samples. The column 'sample' says "
                "what was measured, such as 'height'; the id belongs in 'record'."
            )
        return code

    def _check_weights(
        self, weights: Float64Array, offsets: NDArray[np.int64], rows: NDArray[np.uint32]
    ) -> None:
        def report_indices(indices: IndexArray, cause: str) -> None:
            self._errors.add_errors(self._table.name, indices, lambda index: (int(rows[index]), cause))

        if not len(weights):
            return
        has_values = np.diff(offsets) > 0
        starts, lengths = offsets[:-1][has_values], np.diff(offsets)[has_values]
        largest = np.fmax.reduceat(weights, starts)
        report_indices(np.flatnonzero(weights < 0), "the weight is negative")
        report_indices(starts[largest == 0], "all weights of this record's sample are zero")
        is_missing = np.isnan(weights) & np.repeat(~np.isnan(largest), lengths)
        report_indices(np.flatnonzero(is_missing), "no weight, though other values of this sample have one")


def _compute_stable_order(keys: NDArray[np.uint32]) -> NDArray[np.int64]:
    """Return a stable `argsort`. Sorting `keys` with the position in the low bits is several times faster."""
    packed = keys.astype(np.int64)
    packed <<= _POSITION_BITS
    packed |= np.arange(len(keys), dtype=np.uint32)
    packed.sort()
    packed &= 2**_POSITION_BITS - 1
    return packed
