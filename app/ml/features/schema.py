"""The schema of named features: its inference in training, and the conversion of values to numbers."""

from collections import Counter
from collections.abc import Sequence
from functools import cache
from typing import Literal

import numpy as np
from numpy.typing import NDArray
from pydantic import BaseModel, Field

from app.core.errors import InvalidInput
from app.core.records import (
    BOOLEAN_LABELS,
    MAX_MAGNITUDE,
    FeatureColumn,
    FeatureValue,
    Float64Array,
    IndexArray,
)
from app.core.text import normalize_label

MAX_ORDINAL_LEVELS = 10
MAX_CATEGORIES = 1000
# A value that occurs in one group only cannot generalize, and could identify a record.
MIN_CATEGORY_GROUPS = 2
# Only the most frequent categories of a feature get an indicator column.
MAX_INDICATORS = 32


class FeatureSpec(BaseModel):
    """A named input of a model. Any of them may be missing in a request."""

    name: str
    type: Literal["number", "ordinal", "boolean", "category"] = "number"
    categories: list[str] = Field(default=[], description="The known categories, most frequent first.")
    low: float | None = Field(None, description="The minimum in training; null for a category.")
    median: float | None = None
    high: float | None = None
    missing_fraction: float = Field(0.0, description="The fraction of training records without a value.")

    @property
    def column_names(self) -> list[str]:
        """The names of this feature's columns in the result of `expand_categories`."""
        if self.type != "category":
            return [self.name]
        return [f"{self.name}={category}" for category in self.categories[:MAX_INDICATORS]]


def is_missing(value: FeatureValue) -> bool:
    return not value.strip() if isinstance(value, str) else value is None or bool(np.isnan(value))


def _format_category(value: FeatureValue) -> str:
    if isinstance(value, str):
        return value.strip()
    return str(value).lower() if isinstance(value, bool) else f"{value:.15g}"


def infer_feature_spec(name: str, values: FeatureColumn, groups: IndexArray) -> FeatureSpec:
    """Return the schema of a feature with these training `values`. Text is a category or a boolean."""
    if not isinstance(values, np.ndarray) and any(isinstance(each, str) and each.strip() for each in values):
        rows = [row for row, value in enumerate(values) if not is_missing(value)]
        texts = [_format_category(values[row]) for row in rows]
        keys = list(map(cache(normalize_label), texts))
        if not set(keys) <= BOOLEAN_LABELS.keys():
            spellings = dict(zip(keys[::-1], texts[::-1], strict=True))
            group_counts = Counter(key for key, _ in set(zip(keys, groups[rows].tolist(), strict=True)))
            counts = Counter(key for key in keys if group_counts[key] >= MIN_CATEGORY_GROUPS)
            # Sorting makes the order independent of the row order.
            frequent = sorted(counts, key=lambda key: (-counts[key], key))[:MAX_CATEGORIES]
            return FeatureSpec(
                name=name,
                type="category",
                categories=[spellings[key] for key in frequent],
                missing_fraction=1 - len(rows) / len(values),
            )
    numbers = encode_feature(FeatureSpec(name=name, type="boolean"), values)[0]
    if not len(present := numbers[~np.isnan(numbers)]):
        # The type is unknown, and a category accepts any value.
        return FeatureSpec(name=name, type="category", missing_fraction=1)
    levels = np.unique(present)
    is_ordinal = len(levels) <= min(MAX_ORDINAL_LEVELS, len(present) / 2) and not (levels % 1).any()
    return FeatureSpec(
        name=name,
        type="boolean" if np.isin(levels, (0, 1)).all() else "ordinal" if is_ordinal else "number",
        low=levels[0],
        median=np.median(present),
        high=levels[-1],
        missing_fraction=1 - len(present) / len(numbers),
    )


def encode_feature(spec: FeatureSpec, values: FeatureColumn) -> tuple[Float64Array, NDArray[np.bool_]]:
    """Return `values` as numbers or category indices, and which are unknown categories.

    Missing values and unknown categories are NaN. A value of the wrong type raises `InvalidInput`.
    """
    if spec.type == "category":
        indices = {normalize_label(category): index for index, category in enumerate(spec.categories)}
        get_key = cache(normalize_label)
        codes = np.array(
            [
                np.nan if is_missing(value) else indices.get(get_key(_format_category(value)), -1)
                for value in values
            ]
        )
        return np.where(codes < 0, np.nan, codes), codes < 0
    numbers = values if isinstance(values, np.ndarray) else [_parse_number(spec, value) for value in values]
    if (is_invalid := np.abs(numbers) > MAX_MAGNITUDE).any():
        row = int(is_invalid.argmax())
        expected = "true or false" if spec.type == "boolean" else f"a number within ±{MAX_MAGNITUDE:g}"
        raise InvalidInput(
            f"records[{row}]: the feature {spec.name} is {str(values[row])[:50]!r}; "
            f"give {expected}, or null if it is missing."
        )
    return np.asarray(numbers, dtype=np.float64), is_invalid


def _parse_number(spec: FeatureSpec, value: FeatureValue) -> float:
    """Return NaN if `value` is missing, and infinity if it is invalid."""
    if not isinstance(value, str):
        return np.nan if value is None else float(value)
    if spec.type == "boolean" and (key := normalize_label(value)) in BOOLEAN_LABELS:
        return float(BOOLEAN_LABELS[key])
    try:
        return float(value.strip() or "nan")
    except ValueError:
        return np.inf


def expand_categories(matrix: Float64Array, schema: Sequence[FeatureSpec]) -> Float64Array:
    """Replace each column of category indices by its indicator columns. NaN stays NaN."""
    if all(spec.type != "category" for spec in schema):
        return matrix
    return np.hstack(
        [
            np.where(np.isnan(column), np.nan, column == np.arange(len(spec.column_names)))
            if spec.type == "category"
            else column
            for spec, column in zip(schema, matrix.T[:, :, None], strict=True)
        ]
    )
