"""Assigns each column of `labels.csv` its role: id, target, group, feature, covariate or slice."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from itertools import filterfalse

import numpy as np
import polars as pl

from app.core.errors import InvalidInput, LimitExceeded
from app.core.privacy import MAX_SLICE_COLUMNS, MAX_SLICE_VALUES, is_person_column
from app.core.records import BLANK_SLICE, BOOLEAN_LABELS, FeatureColumn, Float64Array, Labels
from app.core.text import normalize_label
from app.datasets.parsing import column_types
from app.datasets.parsing.column_types import unify_spellings
from app.datasets.row_counters import ROW_COUNTER_REASON, drop_row_counters, is_row_counter
from app.formats.tables.delimited import ROW
from app.formats.tables.numbers import NumberColumn, finish_columns, has_totals_row
from app.formats.tables.numerals import MISSING, SUMMARY_WORDS
from app.formats.tables.reader import Table
from app.formats.tables.row_errors import RowErrors, quote_text

MAX_RECORDS = 5_000_000
ID_COLUMNS = ("record", "id")


class LabelTable:
    """Each `pop_` method consumes columns. The remaining ones become features, covariates or slices."""

    def __init__(self, table: Table, errors: RowErrors, notes: list[str]) -> None:
        blocks, record_count = [], 0
        for block in table.read_blocks():
            blocks.append(block)
            if (record_count := record_count + block.height) > MAX_RECORDS:
                raise LimitExceeded(f"{table.name} has more than {MAX_RECORDS:,} records; split the dataset.")
        self._columns = pl.concat(blocks).to_dict()
        self.keys = table.headers.keys()
        # The note for each column, by header, that no model can learn from.
        self.unused_columns: dict[str, str] = {}
        self.name, self.rows, self.notes = table.name, self._columns.pop(ROW), notes
        self._table, self._errors = table, errors

    def report_error(self, index: int | None, cause: str) -> None:
        self._errors.add_error(self.name, None if index is None else self.rows[index], cause)

    @contextmanager
    def capture_error(self, index: int) -> Iterator[None]:
        """Report an `InvalidInput` from the block as an error of the row at `index`."""
        try:
            yield
        except InvalidInput as error:
            self.report_error(index, error.detail)

    def report_duplicates(self, subject: str, keys: Sequence[str]) -> None:
        def describe_duplicate(index: int) -> str:
            first_row = self.rows[keys.index(keys[index])]
            return f"duplicate {subject} {quote_text(keys[index])}, already in row {first_row}"

        cells = pl.Series(keys, dtype=pl.String)
        self._report_rows(~cells.is_first_distinct() & (cells != ""), describe_duplicate)

    def record_unused_column(self, header: str, reason: str) -> None:
        self.notes.append(self.unused_columns.setdefault(header, f"Column {quote_text(header)} {reason}."))

    def has_values(self, key: str) -> bool:
        return key in self._columns and self._columns[key].count() > 0

    def get_column(self, key: str) -> list[str]:
        return self._columns[key].fill_null("").to_list()

    def pop_column(self, key: str, *, allow_empty: bool = False) -> list[str]:
        """Return the column as NFC text, with "" for an empty cell."""
        cells = self._columns.pop(key)
        if not allow_empty:
            self._report_rows(cells.is_null(), lambda _: f"{self._quote_header(key)} is empty")
        return cells.str.normalize("NFC").fill_null("").to_list()

    def pop_ids(self, *, require_record: bool) -> list[str] | None:
        if not (key := "record" if require_record else next(filter(self.has_values, ID_COLUMNS), None)):
            return None
        self.report_duplicates(key, ids := self.pop_column(key))
        return ids

    def pop_labels(
        self, ids: Sequence[str], has_features: bool, has_boolean_target: bool
    ) -> tuple[Labels, list[str], Float64Array | None]:
        """Return the labels and, if `has_features`, the feature names and the (records, features) matrix."""
        all_columns = dict(self._columns)
        groups = self._pop_groups()
        is_numeric = not has_boolean_target and column_types.is_numeric_target(all_columns["target"])
        targets = self.pop_column("target", allow_empty=is_numeric)
        person_keys = [key for key, cells in self._columns.items() if column_types.is_person_id_column(cells)]
        self._drop_unusable_columns(person_keys)
        feature_keys = [key for key in self._columns if has_features and self._is_feature(key)]
        names = [self._table.headers[key] for key in feature_keys]
        target_cells = [all_columns["target"]] * is_numeric
        series = [*map(self._columns.pop, feature_keys), *target_cells]
        numbers = self._parse_numbers(series, [self._errors] * len(series))
        numeric_targets = numbers.pop() if is_numeric else None
        if has_boolean_target:
            targets = self._parse_boolean_targets(targets)
            numeric_targets = np.array([target == "1" for target in targets], float)
        elif numeric_targets is not None:
            targets = unify_spellings(targets, dict(zip(targets, numeric_targets.tolist(), strict=True)).get)
        else:
            targets = self._parse_classes(targets)
        if len(set(targets)) == 1 and targets[0]:
            cause = f"every target is {quote_text(targets[0])}: a single class, and at least two are needed"
            self.report_error(None, cause)
        features = np.reshape(numbers, (len(names), len(ids))).T if has_features else None
        # In the other kinds, a row of totals is rejected for its missing files or values.
        if features is not None:
            texts = [pl.Series(ids), *(all_columns[key] for key in all_columns.keys() - feature_keys)]
            cause = "this looks like a row of totals, not a record; delete it"
            self._report_rows(_find_summary_rows(texts, features), lambda _: cause)
            names, features = self._drop_row_counters(names, features)
        groups = groups or self._derive_groups(person_keys)
        slices, covariates = self._pop_further_columns(person_keys, target_cells)
        if has_features and not names:
            if not covariates:
                self.report_error(
                    None, " ".join(["no column to learn from beside the target.", *self.notes]).rstrip(".")
                )
            self.notes.append("No column is numeric, so name the text columns to learn from in `covariates`.")
        labels = Labels(
            ids,
            targets,
            groups,
            slices,
            numeric_targets,
            columns=covariates,
            unused_columns=self.unused_columns,
        )
        return labels, names, features

    def _quote_header(self, key: str) -> str:
        return quote_text(self._table.headers[key])

    def _report_rows(self, mask: pl.Series, describe: Callable[[int], str]) -> None:
        indices = np.flatnonzero(mask.fill_null(False).to_numpy())
        self._errors.add_errors(self.name, indices, lambda index: (self.rows[index], describe(index)))

    def _drop_row_counters(self, names: list[str], features: Float64Array) -> tuple[list[str], Float64Array]:
        kept, features = drop_row_counters(names, features)
        for name in filterfalse(set(kept).__contains__, names):
            self.record_unused_column(name, ROW_COUNTER_REASON)
        for name, count in zip(kept, np.isnan(features).sum(axis=0).tolist(), strict=True):
            if count:
                self.notes.append(
                    f"Column {quote_text(name)} is missing in {count:,} of {len(features):,} rows."
                )
        return kept, features

    def _is_feature(self, key: str) -> bool:
        return key not in ID_COLUMNS and column_types.is_feature_column(
            self._columns[key], self._table.headers[key]
        )

    def _parse_numbers(self, series: Sequence[pl.Series], errors: Sequence[RowErrors]) -> list[Float64Array]:
        """Parse each of `series`, and add its errors to the corresponding item of `errors`."""
        columns = []
        for cells, column_errors in zip(series, errors, strict=True):
            columns.append(NumberColumn(self.name, self._table.headers[cells.name], column_errors))
            columns[-1].add_block(cells, self.rows, allow_empty=cells.name != "target")
        return finish_columns(columns, comma_separated=self._table.delimiter == ",")

    def _pop_groups(self) -> list[str] | None:
        if not self.has_values("group"):
            return None
        # Merging two groups costs a little data; splitting one leaks it across folds.
        groups = unify_spellings(self.pop_column("group"))
        if len(set(groups)) == 1:
            cause = f"too few groups: all records are in {quote_text(groups[0])}, so none can be held out"
            self.report_error(None, cause)
        return groups

    def _derive_groups(self, person_keys: Sequence[str]) -> list[str] | None:
        """Return a person column with repeated values, so that no person is split across folds."""
        people = {key: unify_spellings(self._columns[key].fill_null("").to_list()) for key in person_keys}
        # A name that appears only in a person's first row leaves empty cells, which count as repeats.
        if not (repeating := [key for key, names in people.items() if len(set(names) - {""}) < len(names)]):
            return None
        key = min(repeating, key=lambda key: self._columns[key].null_count())
        cause = f"{self._quote_header(key)} is empty; fill it in, or add a column 'group'"
        self._report_rows(self._columns[key].is_null(), lambda _: cause)
        self.notes.append(f"Column {self._quote_header(key)} gives the groups.")
        return people[key]

    def _parse_boolean_targets(self, targets: Sequence[str]) -> list[str]:
        digits = {label: str(int(value)) for label, value in BOOLEAN_LABELS.items()}
        parsed = [digits.get(normalize_label(target), target) for target in targets]
        self._report_rows(
            ~pl.Series(parsed).is_in(["1", "0", ""]),
            lambda i: f"the target is {quote_text(parsed[i])}; write 1, true or yes, or else 0, false or no",
        )
        return parsed

    def _parse_classes(self, targets: Sequence[str]) -> list[str]:
        self._report_rows(
            pl.Series(targets).str.contains(MISSING),
            lambda i: f"the target {quote_text(targets[i])} marks a missing value; fill it in or delete it",
        )
        if all(normalize_label(target) in BOOLEAN_LABELS for target in set(targets)):
            return unify_spellings(targets, lambda target: BOOLEAN_LABELS[normalize_label(target)])
        canonical = unify_spellings(targets)
        self._report_rows(
            pl.Series(targets) != pl.Series(canonical),
            lambda index: (
                f"the target {quote_text(targets[index])} is elsewhere {quote_text(canonical[index])}; "
                "use one spelling for each class, and clearly distinct names for different classes"
            ),
        )
        return canonical

    def _drop_unusable_columns(self, person_keys: Sequence[str]) -> None:
        """Drop the columns that are hidden or have no header."""
        for position, (key, header) in enumerate(self._table.headers.items(), 1):
            if key in self._table.hidden_keys and key not in person_keys:
                del self._columns[key]
                self.record_unused_column(header, "is hidden, so it is not used")
            elif not header or key == "unnamed: 0":
                cells = self._columns.pop(key)
                # R and pandas write row names in the first column, under an empty header.
                if position == 1 and cells.n_unique() == len(cells) and not column_types.has_fractions(cells):
                    self.notes.append("The first column has no header and is treated as row names.")
                else:
                    self._report_rows(cells.is_not_null(), lambda _: "a cell is in a column without a header")

    def _pop_further_columns(
        self, person_keys: Sequence[str], target_cells: Sequence[pl.Series]
    ) -> tuple[dict[str, list[str]], dict[str, FeatureColumn]]:
        """Return the slices by key and the covariates by header. `target_cells` hint at the decimal mark."""
        errors = {key: RowErrors() for key in self._columns if self._is_feature(key)}
        series = [*(self._columns[key] for key in errors), *target_cells]
        parsed = self._parse_numbers(series, [*errors.values(), *[RowErrors()] * len(target_cells)])
        numbers = {key: values for key, values in zip(errors, parsed, strict=False) if not errors[key].count}
        slices, covariates = dict[str, list[str]](), dict[str, FeatureColumn]()
        for key, cells in list(self._columns.items()):
            header = self._table.headers[key]
            values = unify_spellings([cell or BLANK_SLICE for cell in self.pop_column(key, allow_empty=True)])
            is_slice = len(set(values)) <= MAX_SLICE_VALUES
            is_id = key in ID_COLUMNS or column_types.is_id_column(cells, header)
            is_mostly_distinct = 2 * cells.drop_nulls().n_unique() > cells.count()
            invalid_note = (
                f"; it is not numeric ({errors[key].list_errors()[0]})"
                if key in errors and key not in numbers
                else ""
            )
            if not cells.count():
                self.record_unused_column(header, "is empty")
            elif key in person_keys or is_person_column(key):
                self.record_unused_column(header, "identifies people, so it is neither a feature nor a slice")
            elif key in numbers and is_row_counter(numbers[key]):
                self.record_unused_column(header, ROW_COUNTER_REASON)
            elif is_id and (is_mostly_distinct or not is_slice):
                self.record_unused_column(header, "is an identifier, so it is neither a feature nor a slice")
            elif not is_slice and key not in numbers and (is_mostly_distinct or invalid_note):
                self.record_unused_column(
                    header, f"has over {MAX_SLICE_VALUES} distinct texts, so it is not used{invalid_note}"
                )
            else:
                covariates[header] = (
                    numbers[key] if key in numbers else unify_spellings(column_types.parse_categories(cells))
                )
                slices |= {key: values} if is_slice else {}
                role = "is a slice for evaluation, and" if is_slice else "is"
                self.notes.append(
                    f"Column {quote_text(header)} {role} "
                    f"a feature only if `covariates` names it{invalid_note}."
                )
        if len(slices) > MAX_SLICE_COLUMNS:
            self.notes.append(f"Evaluations report at most {MAX_SLICE_COLUMNS} slices: the leftmost ones.")
        return slices, covariates


def _find_summary_rows(texts: Sequence[pl.Series], features: Float64Array) -> pl.Series:
    """Return a mask. A word such as `Mean` counts in any row of an id column, else only if new and last."""
    mask = np.zeros(len(features), bool)
    mask[-1] = has_totals_row(features)
    for cells in texts:
        words = cells.str.contains(SUMMARY_WORDS).fill_null(False)
        if words.any() and cells.filter(~words).is_unique().all():
            mask |= words.to_numpy()
        mask[-1] |= words[-1] and cells.is_first_distinct()[-1]
    return pl.Series(mask)
