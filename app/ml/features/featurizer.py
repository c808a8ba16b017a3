"""Conversion of records to a matrix of named columns without missing values."""

from dataclasses import fields

import numpy as np

from app.core.errors import InvalidInput
from app.core.records import Float64Array, IndexArray
from app.ml.features.encoder import FeatureEncoder
from app.ml.features.table import RecordTable
from app.ml.serialization import Array, SerializableModel
from app.ml.settings import FeatureSettings, VectorizerName
from app.vectorize.methods import METHODS, Method
from app.vectorize.multivariate import VECTOR_METHODS

type Rows = IndexArray | slice
ALL_ROWS = slice(None)
MAX_MEDIAN_ROWS = 1000


class NoFeatures(InvalidInput):
    code = "no_features"

    def __init__(
        self,
        detail: str = "No feature is left to learn from. Check `features` and `exclude_features`, "
        "and that the records could be measured.",
    ) -> None:
        super().__init__(detail)


def estimate_collision_probability(matrix: Float64Array) -> float:
    """Return the probability that two rows of `matrix` would be equal if its columns were independent."""
    counts = (np.unique(column, return_counts=True)[1] for column in matrix.T)
    return float(np.prod([each @ (each - 1) / (len(matrix) * (len(matrix) - 1)) for each in counts]))


class SampleEncoder(SerializableModel):
    name: str
    # The fitted state of the vectorization method.
    landmarks: Array
    # Whether a presence indicator follows the features, because a training record lacked this sample.
    flagged: bool


class Featurizer(SerializableModel):
    """Outputs the columns of `encoder`, then those of each sample. An absent sample gives `medians`."""

    vectorizer: VectorizerName | None
    settings: FeatureSettings
    samples: list[SampleEncoder]
    # The indices of the sample columns that `settings` selects.
    kept: Array
    names: list[str]
    medians: Array
    encoder: FeatureEncoder | None = None

    @property
    def feature_indices(self) -> IndexArray:
        """The indices of the named features in use. Without an encoder (format 1), `kept` holds them."""
        return self.encoder.indices if self.encoder else self.kept[: 0 if self.samples else None]

    def transform(self, table: RecordTable, rows: Rows = ALL_ROWS) -> Float64Array:
        values = table.feature_matrix[rows]
        named = self.encoder.transform(values) if self.encoder else values[:, self.feature_indices]
        return np.hstack([named, self.transform_samples(table, rows)]) if self.samples else named

    def transform_samples(self, table: RecordTable, rows: Rows) -> Float64Array:
        parts = []
        for sample in self.samples:
            method = _build_method(str(self.vectorizer), self.settings, sample.name in table.sample_columns)
            parts.append(method.compute_features(table.get_stack(sample.name), sample.landmarks)[rows])
            if sample.flagged:
                parts.append(1.0 - np.isnan(parts[-1][:, :1]))
        matrix = np.hstack(parts).take(self.kept, axis=1)
        np.copyto(matrix, self.medians, where=np.isnan(matrix))
        return matrix


def _build_method(vectorizer: str, settings: FeatureSettings, is_vector_valued: bool) -> Method:
    if is_vector_valued and vectorizer not in VECTOR_METHODS:
        raise NoFeatures(
            f"The vectorizer {vectorizer} is for samples of numbers, and these are samples of vectors. "
            f"Choose from {', '.join(VECTOR_METHODS)}."
        )
    method = (
        VECTOR_METHODS[vectorizer] if is_vector_valued or vectorizer not in METHODS else METHODS[vectorizer]
    )
    return method(**{field.name: getattr(settings, field.name) for field in fields(method)})


def fit_featurizer(
    table: RecordTable,
    rows: IndexArray,
    vectorizer: VectorizerName,
    settings: FeatureSettings,
    encoder: FeatureEncoder | None,
    shared_rows: IndexArray,
) -> Featurizer:
    """Fit `vectorizer` on `rows`, or on their superset `shared_rows` for vector-valued samples.

    The folds of one search then share one vectorization of those samples, which dominates its cost.
    """
    encoders, names, mask, has_absent_sample = [], [], [], False
    for sample_name in table.sample_names:
        samples, column_names = table.get_stack(sample_name).samples, table.sample_columns.get(sample_name)
        present_count = sum(samples[row] is not None for row in rows.tolist())
        if not present_count:
            continue
        method = _build_method(vectorizer, settings, column_names is not None)
        fitted_rows = shared_rows if column_names else rows
        state = table.fit_state(sample_name, method, fitted_rows)
        columns = [f"{sample_name}.{name}" for name in method.get_names(state, column_names or ["0"])]
        if any(included := [settings.includes_feature(column) for column in columns]):
            is_optional = present_count < len(rows)
            encoders.append(SampleEncoder(name=sample_name, landmarks=state, flagged=is_optional))
            names += columns + [f"{sample_name}.present"] * is_optional
            mask += included + [True] * is_optional
            has_absent_sample |= is_optional
    if not (encoders or encoder):
        raise NoFeatures
    indices = np.flatnonzero(mask)
    featurizer = Featurizer(
        vectorizer=vectorizer if encoders else None,
        settings=FeatureSettings(**settings.model_dump(include=set(FeatureSettings.model_fields))),
        samples=encoders,
        kept=indices,
        names=[name for name, *_ in (encoder.columns if encoder else ())] + [names[i] for i in indices],
        medians=np.full(len(indices), np.nan),
        encoder=encoder,
    )
    if not encoders:
        return featurizer
    sampled_rows = rows if has_absent_sample else rows[:: -(-len(rows) // MAX_MEDIAN_ROWS)]
    matrix = featurizer.transform_samples(table, sampled_rows)
    medians = (np.nanmedian if has_absent_sample else np.median)(matrix, axis=0)
    return featurizer.model_copy(update={"medians": medians})
