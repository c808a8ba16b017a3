"""Samples and records: the common representation of every input kind in training and serving."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Literal

import numpy as np
from numpy.typing import ArrayLike, NDArray

from app.core.errors import InvalidInput
from app.core.text import format_names

Float64Array = NDArray[np.float64]
Float32Array = NDArray[np.float32]
IndexArray = NDArray[np.intp]
Kind = Literal["scan_pair", "mesh", "sample", "vector"]
# None, NaN and the empty string mean that the value is missing.
type FeatureValue = float | str | bool | None
type FeatureColumn = Float64Array | Sequence[FeatureValue]

MAX_DIMENSIONS = 4096
# The value of a slice for an empty cell.
BLANK_SLICE = "(blank)"
# The sample name of a record that has a single unnamed sample.
DEFAULT_SAMPLE = "values"
# Scaling squares variances, and the result must stay finite in float64.
MAX_MAGNITUDE = 1e50
# Lowercase labels that denote true or false.
BOOLEAN_LABELS = {
    **dict.fromkeys(("1", "1.0", "true", "yes", "y"), True),
    **dict.fromkeys(("0", "0.0", "false", "no", "n"), False),
}


@dataclass(frozen=True, slots=True)
class Sample:
    """A non-empty unordered set of finite numbers, shape (n,), or vectors, shape (n, dimensions).

    `weights`, if any, are n non-negative numbers. Vectors may be single precision.
    """

    values: Float64Array
    weights: Float64Array | None = None


@dataclass(frozen=True, slots=True)
class Record:
    """Named samples, omitting any that could not be measured, and named features."""

    samples: Mapping[str, Sample] = field(default_factory=dict)
    features: Mapping[str, FeatureValue] = field(default_factory=dict)


class FeatureRow(Mapping[str, FeatureValue]):
    """A view of one row of `columns`, which takes far less memory than a dictionary."""

    __slots__ = ("columns", "index")

    def __init__(self, columns: Mapping[str, FeatureColumn], index: int) -> None:
        self.columns, self.index = columns, index

    def __getitem__(self, name: str) -> FeatureValue:
        value: FeatureValue = self.columns[name][self.index]
        return value

    def __iter__(self) -> Iterator[str]:
        return iter(self.columns)

    def __len__(self) -> int:
        return len(self.columns)


def build_feature_rows(columns: Mapping[str, FeatureColumn]) -> list[Mapping[str, FeatureValue]]:
    return [FeatureRow(columns, index) for index in range(max(map(len, columns.values()), default=0))]


def name_features(values: Sequence[FeatureValue], names: Sequence[str]) -> dict[str, FeatureValue]:
    """Return the positional features `values` by name. `names` are the model's numeric features."""
    if not names:
        raise InvalidInput("This model takes samples or named features, not a list of `features`.")
    if len(values) != len(names):
        listing = format_names(names)
        raise InvalidInput(f"This model takes {len(names)} `features` ({listing}), but got {len(values)}.")
    return dict(zip(names, values, strict=True))


@dataclass(frozen=True)
class Labels:
    """The columns of `labels.csv`, in row order. `targets` holds the original text."""

    ids: Sequence[str]
    targets: Sequence[str]
    groups: Sequence[str] | None = None
    slices: Mapping[str, Sequence[str]] = field(default_factory=dict)
    # The targets as numbers, read in the file's own dialect; None unless every one is a number.
    numeric_targets: Float64Array | None = None
    # Further columns that `covariates` can name. They take precedence over `slices` of the same name.
    columns: Mapping[str, FeatureColumn] = field(default_factory=dict)
    # The reason for each column that no model may learn from, by header.
    unused_columns: Mapping[str, str] = field(default_factory=dict)


@dataclass(frozen=True)
class LearningRules:
    """The rules that an input kind adds to training. The defaults add none."""

    # Whether predictions must be continuous in the input, which excludes gradient boosting.
    smooth: bool = False
    # The default of the option `target_max`, unless a training target exceeds it.
    target_max: float = np.inf
    # Integer targets above this value are quantities, never class codes.
    max_class_code: float = np.inf
    # The default of the option `exclude_features`, unless `features` is set.
    exclude_features: tuple[str, ...] = ()
    # If set, the positive class must be the true label, and this is what that label means.
    positive_class_meaning: str | None = None
    # If set, records are duplicates by their file in this column, and never by equal measurements.
    identity_column: str | None = None


@dataclass(frozen=True)
class LabeledRecords:
    kind: Kind
    records: Sequence[Record]
    labels: Labels
    # The features of the records, in the order of a positional list.
    feature_names: Sequence[str] = ()
    # True for `samplewise example` data. Models trained on it carry a warning.
    generated: bool = False
    # For each record, the SHA-256 of its file in each file column. Empty for kinds without files.
    file_hashes: Sequence[Mapping[str, str]] = ()
    rules: LearningRules = LearningRules()
    # The column names of each vector-valued sample. They default to the column indices.
    sample_columns: Mapping[str, Sequence[str]] = field(default_factory=dict)


def validate_numbers(numbers: ArrayLike, name: str) -> Float64Array:
    """Return `numbers` as a non-empty 1-D array of finite values within `MAX_MAGNITUDE`."""
    array = np.asarray(numbers, dtype=np.float64)
    if array.ndim != 1 or not array.size:
        raise InvalidInput(f"{name} must be a list of at least one number.")
    is_valid = np.abs(array) <= MAX_MAGNITUDE
    if np.count_nonzero(is_valid) < len(array):
        index = is_valid.argmin()
        raise InvalidInput(
            f"{name}[{index}] is {array[index]}; give finite numbers of magnitude at most {MAX_MAGNITUDE:g}."
        )
    return array


def _validate_values(values: ArrayLike) -> Float64Array:
    try:
        array = np.asarray(values, dtype=np.float64)
    except ValueError as error:
        raise InvalidInput("values must be a list of numbers, or of vectors of equal length.") from error
    if array.ndim != 2 or not array.size:
        return validate_numbers(array, "values")
    if array.shape[1] > MAX_DIMENSIONS:
        raise InvalidInput(
            f"The vectors have {array.shape[1]:,} dimensions; the limit is {MAX_DIMENSIONS:,}."
        )
    row = (np.abs(array) <= MAX_MAGNITUDE).all(axis=1).argmin()
    validate_numbers(array[row], f"values[{row}]")
    return array[:, 0] if array.shape[1] == 1 else array


def validate_sample(values: ArrayLike, weights: ArrayLike | None = None) -> Sample:
    """Return a sample of the numbers or vectors `values`. Vectors of one dimension become numbers."""
    numbers = _validate_values(values)
    if weights is None:
        return Sample(numbers)
    weight_array = validate_numbers(weights, "weights")
    if len(weight_array) != len(numbers):
        raise InvalidInput(
            f"There are {len(numbers)} values but {len(weight_array)} weights; give one for each."
        )
    if weight_array.min() < 0:
        raise InvalidInput(
            f"weights[{weight_array.argmin()}] is {weight_array.min()}; a weight cannot be negative."
        )
    if not weight_array.any():
        raise InvalidInput("All weights are zero; at least one must be positive.")
    return Sample(numbers, weight_array)


def is_safe_divisor(numbers: Float64Array) -> bool:
    """Return whether all `numbers` are positive and large enough that division cannot overflow."""
    return bool(numbers.min() >= 1 / MAX_MAGNITUDE)
