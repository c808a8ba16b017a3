"""Records in columnar form."""

from collections.abc import Mapping, Sequence
from functools import cached_property

import numpy as np

from app.core.records import FeatureColumn, FeatureRow, FeatureValue, Float64Array, IndexArray, Record, Sample
from app.core.text import normalize_text
from app.ml.features.schema import (
    FeatureSpec,
    encode_feature,
    expand_categories,
)
from app.ml.settings import FeatureSettings
from app.vectorize.methods import Method
from app.vectorize.multivariate import ColumnMeans
from app.vectorize.stack import STATS, SampleStack

# Sample sizes within this ratio count as equal, because rounded weights sum to 1 only approximately.
MIN_EQUAL_SIZE_RATIO = 0.99


def collect_columns(records: Sequence[Record]) -> dict[str, FeatureColumn]:
    """Return the values of each feature of `records`, by normalized name."""
    rows = [record.features for record in records]
    views = [row for row in rows if isinstance(row, FeatureRow)]
    if len(views) == len(rows) and len({id(view.columns) for view in views}) == 1:
        indices = np.array([view.index for view in views])
        return {
            normalize_text(name): column[indices]
            if isinstance(column, np.ndarray)
            else [column[index] for index in indices.tolist()]
            for name, column in views[0].columns.items()
        }
    keys = {name: normalize_text(name) for name in dict.fromkeys(name for row in rows for name in row)}
    columns: dict[str, list[FeatureValue]] = {key: [None] * len(rows) for key in keys.values()}
    for index, row in enumerate(rows):
        for name, value in row.items():
            columns[keys[name]][index] = value
    return dict(columns)


class RecordTable:
    """Records, with a cache of the per-record statistics that all folds and vectorizers share.

    `feature_matrix` has one column per element of `schema`, as `encode_feature` returns it. `sample_columns`
    has the column names of each vector-valued sample.
    """

    def __init__(
        self,
        records: Sequence[Record],
        schema: Sequence[FeatureSpec] = (),
        sample_columns: Mapping[str, Sequence[str]] | None = None,
    ) -> None:
        self.records = records
        self.schema = schema
        self.sample_columns = sample_columns or {}
        self.feature_matrix = np.full((len(records), len(schema)), np.nan)
        self.is_unknown_category = np.zeros(self.feature_matrix.shape, dtype=bool)
        columns = collect_columns(records) if schema else {}
        for index, spec in enumerate(schema):
            if (values := columns.get(normalize_text(spec.name))) is not None:
                self.feature_matrix[:, index], self.is_unknown_category[:, index] = encode_feature(
                    spec, values
                )
        self._stacks: dict[str, SampleStack] = {}
        self._states: dict[tuple[str, type], tuple[object, Float64Array]] = {}

    @cached_property
    def sample_names(self) -> list[str]:
        return sorted({name for record in self.records for name in record.samples})

    @cached_property
    def value_count(self) -> int:
        return sum(sample.values.size for record in self.records for sample in record.samples.values())

    @cached_property
    def redundant_features(self) -> frozenset[str]:
        """The sums of samples of constant size, which duplicate the mean and mislead at other sizes."""
        names = set(self.sample_names) - self.sample_columns.keys()
        totals = {name: self.get_stack(name).compute_totals() for name in names}
        return frozenset(
            f"{name}.sum"
            for name, sizes in totals.items()
            if np.nanmin(sizes) > MIN_EQUAL_SIZE_RATIO * np.nanmax(sizes)
        )

    def explain_unused_feature(self, index: int, settings: FeatureSettings) -> str | None:
        """Return why the feature `schema[index]` is not learned from, or None if it is."""
        spec = self.schema[index]
        if not settings.includes_feature(spec.name):
            return "`features` or `exclude_features` excludes it."
        if spec.missing_fraction == 1:
            return "It has no values."
        if spec.type == "category" and not spec.categories:
            return "None of its values occurs in more than one group."
        column = self.feature_matrix[:, index]
        return "It has the same value in every record." if (column == column[0]).all() else None

    def get_samples(self, name: str) -> list[Sample | None]:
        return [record.samples.get(name) for record in self.records]

    def get_stack(self, name: str) -> SampleStack:
        if name not in self._stacks:
            self._stacks[name] = SampleStack(self.get_samples(name))
        return self._stacks[name]

    def fit_state(self, name: str, method: Method, rows: IndexArray) -> Float64Array:
        """Fit `method` to the samples `name` of `rows`. The latest result of each method is cached."""
        key = vars(method), rows.tobytes()
        if self._states.get((name, type(method)), [None])[0] != key:
            samples = self.get_stack(name).samples
            state = method.fit_state([sample for row in rows.tolist() if (sample := samples[row])])
            self._states[name, type(method)] = key, state
        return self._states[name, type(method)][1]

    def summarize_sample(self, name: str) -> Float64Array:
        """Return the `stats` of the sample `name` or, if it is vector-valued, its column means."""
        if columns := self.sample_columns.get(name):
            return ColumnMeans().compute_features(self.get_stack(name), np.zeros(len(columns)))
        return self.get_stack(name).compute_stats()

    def stack_inputs(self, samples: Sequence[str]) -> Float64Array:
        """Return the named features, with category indicators, and the summaries of `samples`."""
        features = expand_categories(np.where(self.is_unknown_category, -1, self.feature_matrix), self.schema)
        return np.hstack([features, *map(self.summarize_sample, samples)])

    def list_input_names(self, samples: Sequence[str]) -> list[str]:
        """Return the column names of `stack_inputs`."""
        names = [name for spec in self.schema for name in spec.column_names]
        for sample in samples:
            stats = [f"{column}.mean" for column in self.sample_columns.get(sample, ())] or STATS
            names += [f"{sample}.{stat}" for stat in stats]
        return names
