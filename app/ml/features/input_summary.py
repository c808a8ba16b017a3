"""Additive summaries of the inputs that a model receives, for drift detection."""

from collections.abc import Callable
from contextvars import ContextVar
from dataclasses import dataclass

import numpy as np

from app.core.records import Float64Array
from app.ml.features.ranges import InputRanges

# In training standard deviations. Values are rounded at random to this step, which leaves means unbiased and
# prevents the sum of a single record from being its value.
QUANTIZATION_STEP = 0.25
MAX_Z_SCORE = 100


@dataclass(frozen=True)
class InputSummary:
    record_count: int
    # Shape (4, inputs). The rows are the count of present values, the sum of their z-scores, the sum of the
    # squared z-scores, and the count of values outside the training range.
    sums: Float64Array

    def __add__(self, other: InputSummary) -> InputSummary:
        return InputSummary(self.record_count + other.record_count, self.sums + other.sums)


_summaries: ContextVar[list[InputSummary] | None] = ContextVar("input_summaries", default=None)


def summarize_inputs(ranges: InputRanges, inputs: Float64Array) -> InputSummary:
    """`inputs` has the shape (records, `ranges.names`), with NaN for a missing value."""
    z_scores = (inputs - ranges.mean) / np.where(ranges.is_constant, 1, ranges.std)
    noise = np.random.default_rng().random(inputs.shape)
    steps = np.floor(z_scores.clip(-MAX_Z_SCORE, MAX_Z_SCORE) / QUANTIZATION_STEP + noise)
    is_present = ~np.isnan(inputs)
    rounded = np.where(is_present, steps * QUANTIZATION_STEP, 0)
    terms = (is_present, rounded, rounded**2, ranges.find_outliers(inputs))
    return InputSummary(len(inputs), np.array([term.sum(axis=0) for term in terms], dtype=np.float64))


def observe_inputs(ranges: InputRanges, inputs: Float64Array) -> None:
    """Add `inputs` to the summary of the enclosing `collect_input_summary` call, if there is one."""
    if (summaries := _summaries.get()) is not None:
        summary = summarize_inputs(ranges, inputs)
        summaries[:] = [sum(summaries, summary)]


def collect_input_summary[*Arguments, Result](
    function: Callable[[*Arguments], Result], *arguments: *Arguments
) -> tuple[Result, InputSummary | None]:
    """Call `function`, and also return the summary of the records that it passes to `Model.predict`."""
    summaries: list[InputSummary] = []
    with _summaries.set(summaries):
        return function(*arguments), next(iter(summaries), None)
