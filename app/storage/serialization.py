"""The storage format of datasets and measurements: one JSON line, then .npy arrays, without pickle."""

import io
import json
from collections.abc import Mapping
from typing import IO, Any

import numpy as np
from numpy.typing import NDArray

from app.core.errors import Unavailable
from app.core.extractor import Measurement
from app.core.records import Record, Sample

# Increment it with any format change, and keep reading older versions.
FORMAT = 1


def write_arrays(
    file: IO[bytes], header: Mapping[str, Any], arrays: Mapping[str, NDArray[Any] | None]
) -> None:
    """Write `header` and the `arrays` that are not None. Equal content gives identical bytes."""
    present = {name: array for name, array in arrays.items() if array is not None}
    file.write(json.dumps({"format": FORMAT, "arrays": list(present), **header}).encode() + b"\n")
    for array in present.values():
        np.save(file, np.ascontiguousarray(array), allow_pickle=False)


def read_arrays(file: IO[bytes]) -> tuple[dict[str, Any], dict[str, NDArray[Any]]]:
    header = json.loads(file.readline())
    if header["format"] > FORMAT:
        raise Unavailable("These data were stored by a newer Samplewise. Upgrade this one.")
    return header, {name: np.load(file, allow_pickle=False) for name in header["arrays"]}


def serialize_measurement(measurement: Measurement) -> bytes:
    samples = measurement.record.samples
    arrays: dict[str, NDArray[Any] | None] = {}
    for name, sample in samples.items():
        arrays |= {f"values/{name}": sample.values, f"weights/{name}": sample.weights}
    file = io.BytesIO()
    write_arrays(file, {"samples": list(samples), "facts": dict(measurement.facts)}, arrays)
    return file.getvalue()


def deserialize_measurement(content: bytes) -> Measurement:
    header, arrays = read_arrays(io.BytesIO(content))
    samples = {
        name: Sample(arrays[f"values/{name}"], arrays.get(f"weights/{name}")) for name in header["samples"]
    }
    return Measurement(Record(samples), header["facts"])
