"""The ranges of the training inputs, for detecting out-of-range records."""

import numpy as np
from numpy.typing import NDArray

from app.core.records import Float64Array, IndexArray, Sample
from app.ml.features.table import RecordTable
from app.ml.serialization import Array, SerializableModel
from app.ml.settings import FeatureSettings

# A new record from the same source often exceeds the extremes of a small training set, so the range is
# widened by a fraction of its width that decreases with the group count.
MIN_MARGIN = 0.05
MARGIN_SCALE = 1.5
ROUNDING_TOLERANCE = 1e-9


class InputRanges(SerializableModel):
    """The training distribution of the columns `kept` of `RecordTable.stack_inputs`."""

    samples: list[str]
    kept: Array
    names: list[str]
    smallest: Array
    largest: Array
    low: Array
    high: Array
    mean: Array
    std: Array
    # The variance of each mean divided by its value for independent records. Absent in format 1.
    design_effect: Array | None = None

    @property
    def is_constant(self) -> NDArray[np.bool_]:
        return np.asarray(self.std <= ROUNDING_TOLERANCE * np.abs(self.mean))

    def compute_inputs(self, table: RecordTable) -> Float64Array:
        """Return an array of shape (records, names), with NaN for a missing feature or sample."""
        return table.stack_inputs(self.samples).take(self.kept, axis=1)

    def find_outliers(self, inputs: Float64Array) -> NDArray[np.bool_]:
        return np.asarray((inputs < self.low) | (inputs > self.high))


def fit_ranges(
    table: RecordTable, samples: list[str], groups: IndexArray, settings: FeatureSettings
) -> InputRanges:
    names, inputs = table.list_input_names(samples), table.stack_inputs(samples)
    # The variance duplicates the standard deviation.
    ignored = table.redundant_features | {f"{sample}.variance" for sample in samples}
    is_monitored = np.array([name not in ignored for name in names]) & ~np.isnan(inputs).all(axis=0)
    sources = [spec.name for spec in table.schema for _ in spec.column_names]
    is_selected = is_monitored & list(map(settings.includes_feature, sources + names[len(sources) :]))
    kept = np.flatnonzero(is_selected if is_selected.any() else is_monitored)
    inputs = inputs.take(kept, axis=1)
    smallest, largest = np.nanmin(inputs, axis=0), np.nanmax(inputs, axis=0)
    margin = max(MIN_MARGIN, MARGIN_SCALE / len(np.unique(groups)) ** 0.5) * (largest - smallest)
    # Among many columns, some exceed their extremes by chance.
    dimension_count = sum(map(len, table.sample_columns.values()))
    margin[kept >= len(sources)] *= max(1, np.log2(dimension_count + 1) / 2)
    margin += ROUNDING_TOLERANCE * np.maximum(np.abs(smallest), np.abs(largest))
    return InputRanges(
        samples=samples,
        kept=kept,
        names=[names[column] for column in kept],
        smallest=smallest,
        largest=largest,
        low=smallest - margin,
        high=largest + margin,
        mean=np.nanmean(inputs, axis=0),
        std=np.nanstd(inputs, axis=0),
        design_effect=_compute_design_effect(inputs, groups),
    )


def _compute_design_effect(inputs: Float64Array, groups: IndexArray) -> Float64Array:
    """Return each column's cluster-robust variance of the mean over the ordinary one, and at least 1."""
    effects = np.ones(inputs.shape[1])
    for index, column in enumerate(inputs.T):
        residuals = np.nan_to_num(column - np.nanmean(column))
        if sum_of_squares := residuals @ residuals:
            effects[index] = max(1, (np.bincount(groups, residuals) ** 2).sum() / sum_of_squares)
    return effects


def count_observations(sample: Sample) -> int:
    """Return the sum of the weights if they are integer counts, and otherwise the number of values."""
    if sample.weights is None:
        return len(sample.values)
    return int(np.count_nonzero(sample.weights) if (sample.weights % 1).any() else sample.weights.sum())
