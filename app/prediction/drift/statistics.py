"""Two-sample tests between a summary of received inputs and the training data."""

from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray
from pydantic import BaseModel, Field
from scipy.special import stdtr

from app.core.records import Float64Array
from app.ml.features.input_summary import InputSummary
from app.ml.features.ranges import InputRanges
from app.ml.model.model import Model

MIN_RECORDS = 20
# The probability of flagging any input of unshifted data, for each of the three tests.
SIGNIFICANCE_LEVEL = 0.01
# With enough records any difference is significant, so smaller ones than these are not flagged.
MIN_SHIFT = 0.25
MIN_FRACTION_CHANGE = 0.1


class InputDrift(BaseModel):
    name: str
    shift: float | None = Field(
        description="The change of the mean in training standard deviations, up to ±100. "
        f"Null with fewer than {MIN_RECORDS} values, or if the input was constant in training."
    )
    spread_ratio: float | None = Field(description="The standard deviation divided by that in training.")
    outside_fraction: float = Field(description="The fraction of records outside the training range.")
    missing_fraction: float
    training_missing_fraction: float | None = Field(description="Null if the model does not record it.")
    drifted: bool = Field(description="Whether the mean, `outside_fraction` or `missing_fraction` changed.")


@dataclass(frozen=True)
class DriftReference:
    """The statistics of a model's training inputs. Each array has one entry per input."""

    ranges: InputRanges
    record_count: int
    group_count: int
    # NaN where it is unknown.
    missing_fraction: Float64Array

    @property
    def design_effect(self) -> Float64Array:
        """The factor by which correlation within groups inflates the variance of each input's mean."""
        if self.ranges.design_effect is not None:
            return self.ranges.design_effect
        return np.full(len(self.ranges.names), self.record_count / self.group_count)


def build_reference(model: Model) -> DriftReference:
    card = model.card
    by_column = {name: spec.missing_fraction for spec in card.inputs for name in spec.column_names}
    complete_prefixes = tuple(f"{sample}." for sample in model.always_present)
    missing_fraction = [
        by_column.get(name, 0 if name.startswith(complete_prefixes) else np.nan)
        for name in model.ranges.names
    ]
    return DriftReference(
        model.ranges, card.reference.records, card.reference.groups, np.array(missing_fraction)
    )


def _test_difference(
    reference: DriftReference,
    difference: Float64Array,
    variances: tuple[Float64Array, Float64Array],
    counts: tuple[Float64Array | int, Float64Array | int],
) -> NDArray[np.bool_]:
    """Return where `difference`, between two means, is significant. The pairs are (training, received).

    The larger of the pooled and Welch standard errors is used, because each alone is too small for skewed
    inputs at some ratio of the counts. Received records are assumed to be grouped like the training records.
    """
    (variance_a, variance_b), (count_a, count_b) = variances, counts
    pooled = variance_a / count_b + variance_b / count_a
    welch = variance_a / count_a + variance_b / count_b
    t_values = np.abs(difference) / np.sqrt(reference.design_effect * np.maximum(pooled, welch))
    p_values = 2 * stdtr(reference.group_count - 1, -t_values)
    return np.asarray(p_values < SIGNIFICANCE_LEVEL / len(difference))


def _test_fraction_change(
    reference: DriftReference, expected: Float64Array, actual: Float64Array, record_count: int
) -> NDArray[np.bool_]:
    variances = expected * (1 - expected), actual * (1 - actual)
    counts = reference.record_count, record_count
    is_significant = _test_difference(reference, actual - expected, variances, counts)
    return is_significant & (np.abs(actual - expected) >= MIN_FRACTION_CHANGE)


@np.errstate(divide="ignore", invalid="ignore")
def compare_inputs(reference: DriftReference, summary: InputSummary) -> list[InputDrift]:
    """Return the drift of each input: flagged inputs first, then by descending absolute shift."""
    if summary.record_count < MIN_RECORDS:
        return []
    counts, sums, squares, outside_counts = summary.sums
    shift = np.where((counts >= MIN_RECORDS) & ~reference.ranges.is_constant, sums / counts, np.nan)
    variance = np.maximum(squares / counts - shift**2, 0)
    training_counts = reference.record_count * (1 - np.nan_to_num(reference.missing_fraction))
    variances = np.ones_like(variance), variance
    is_drifted = _test_difference(reference, shift, variances, (training_counts, counts))
    is_drifted &= np.abs(shift) >= MIN_SHIFT

    outside, missing = outside_counts / summary.record_count, 1 - counts / summary.record_count
    # The probability that one more draw is the smallest or the largest.
    expected_outside = np.minimum(2 / (np.minimum(training_counts, reference.group_count) + 1), outside)
    is_drifted |= _test_fraction_change(reference, expected_outside, outside, summary.record_count)
    is_drifted |= _test_fraction_change(reference, reference.missing_fraction, missing, summary.record_count)

    columns = {
        "shift": shift,
        "spread_ratio": np.sqrt(variance),
        "outside_fraction": outside,
        "missing_fraction": missing,
        "training_missing_fraction": reference.missing_fraction,
    }
    return [
        InputDrift(
            name=reference.ranges.names[index],
            drifted=bool(is_drifted[index]),
            **{key: None if np.isnan(values[index]) else values[index] for key, values in columns.items()},
        )
        for index in np.lexsort((-np.abs(np.nan_to_num(shift)), ~is_drifted))
    ]
