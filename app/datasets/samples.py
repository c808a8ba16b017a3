"""The samples of many records, packed into shared arrays."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from app.core.records import Float64Array, Record, Sample, build_feature_rows


@dataclass(frozen=True)
class PackedSamples:
    """Sample `s` of a record is `values[offsets[i]:offsets[i + 1]]`, where `i = index * len(names) + s`."""

    names: Sequence[str]
    offsets: NDArray[np.int64]
    # Shape (observations,), or (observations, len(columns)) for vectors.
    values: Float64Array
    # NaN throughout a sample that has no weights.
    weights: Float64Array | None
    columns: Sequence[str] = ()

    def get_samples(self, index: int) -> dict[str, Sample]:
        offsets = self.offsets[index * len(self.names) : (index + 1) * len(self.names) + 1].tolist()
        return {
            name: self._slice_sample(start, end)
            for name, start, end in zip(self.names, offsets, offsets[1:], strict=False)
            if end > start
        }

    def _slice_sample(self, start: int, end: int) -> Sample:
        if self.weights is None or np.isnan(self.weights[start]):
            return Sample(self.values[start:end])
        return Sample(self.values[start:end], self.weights[start:end])


def build_records(
    samples: PackedSamples | None, names: Sequence[str], features: Float64Array | None
) -> list[Record]:
    """Return the records of a `sample` dataset, or of a `vector` one with (records, names) `features`."""
    if samples:
        record_count = (len(samples.offsets) - 1) // len(samples.names)
        return [Record(samples.get_samples(index)) for index in range(record_count)]
    if features is None:
        return []
    rows = build_feature_rows(dict(zip(names, features.T, strict=True))) if names else [{}] * len(features)
    return [Record(features=row) for row in rows]
