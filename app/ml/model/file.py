"""The model file: a ZIP archive of JSON and .npy arrays. Loading it neither executes nor unpickles anything.

    manifest.json   the format version, and the SHA-256 of the other members
    model.json      the model and its probes; each array is represented by the index of an .npy member
    0.npy, ...

To change the format, increment FORMAT_VERSION and keep `load_model` reading every released version.
Version 2 added fields, whose defaults reproduce version 1.
"""

import hashlib
import io
import zipfile
import zlib
from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray
from pydantic import BaseModel, Field

from app.core.errors import DamagedModel
from app.core.records import Float64Array, Record, Sample, name_features
from app.ml.model.model import Model
from app.ml.model.reference import LEVELS
from app.ml.serialization import Array, SerializableModel

FORMAT_VERSION = 2
# Relative to the largest output. It allows for another CPU's rounding, also in single precision.
PROBE_TOLERANCE = 1e-5


class FormatHeader(BaseModel):
    format: int


class ModelManifest(FormatHeader):
    arrays: int
    sha256: str


class Probe(SerializableModel):
    """A synthetic input for the self-test at load time. The file holds no training record."""

    values: dict[str, Array] = Field(default_factory=dict)
    weights: Array | None = None
    named_features: dict[str, float | str] = Field(default_factory=dict)
    # The positional features of format 1.
    features: Array | None = None

    def to_record(self, feature_names: Sequence[str]) -> Record:
        samples = {name: Sample(values, self.weights) for name, values in self.values.items()}
        if self.features is None:
            return Record(samples, self.named_features)
        return Record(samples, name_features(self.features.tolist(), feature_names))


class ModelFileContents(SerializableModel):
    model: Model
    probes: list[Probe]
    answers: Array


def dump_model(model: Model) -> bytes:
    """Serialize `model`. Equal models give identical bytes."""
    probes = build_probes(model)
    arrays: list[NDArray[Any]] = []
    contents = ModelFileContents(model=model, probes=probes, answers=_predict_probes(model, probes))
    members = [contents.model_dump_json(context=arrays).encode()]
    for array in arrays:
        np.save(buffer := io.BytesIO(), array, allow_pickle=False)
        members.append(buffer.getvalue())
    manifest = ModelManifest(format=FORMAT_VERSION, arrays=len(arrays), sha256=_compute_checksum(members))
    with zipfile.ZipFile(file := io.BytesIO(), "w") as archive:
        archive.writestr(zipfile.ZipInfo("manifest.json"), manifest.model_dump_json())
        for name, member in zip(_list_member_names(manifest), members, strict=True):
            archive.writestr(zipfile.ZipInfo(name), member, zipfile.ZIP_DEFLATED, compresslevel=3)
    return file.getvalue()


def load_model(data: bytes) -> Model:
    try:
        contents = _parse_archive(data)
        outputs = _predict_probes(contents.model, contents.probes)
    except (zipfile.BadZipFile, zlib.error, EOFError, LookupError, ValueError, RuntimeError) as error:
        raise DamagedModel("The model file is damaged. Restore it from a backup, or train again.") from error
    scale = np.abs(contents.answers).max()
    if not np.allclose(outputs, contents.answers, rtol=0, atol=PROBE_TOLERANCE * scale):
        versions = ", ".join(f"{name} {number}" for name, number in contents.model.card.libraries.items())
        raise DamagedModel(
            f"The model no longer gives the predictions that it gave when it was saved with {versions}. "
            "Install those versions, or train again."
        )
    return contents.model


def _parse_archive(data: bytes) -> ModelFileContents:
    with zipfile.ZipFile(io.BytesIO(data)) as archive:
        # A damaged header can name any decompressor, and each raises different exceptions.
        if {entry.compress_type for entry in archive.infolist()} - {zipfile.ZIP_STORED, zipfile.ZIP_DEFLATED}:
            raise zipfile.BadZipFile("unknown compression")
        text = archive.read("manifest.json")
        if (version := FormatHeader.model_validate_json(text).format) > FORMAT_VERSION:
            raise DamagedModel(
                f"The model file has format {version}; this release reads up to {FORMAT_VERSION}. "
                "Upgrade Samplewise."
            )
        manifest = ModelManifest.model_validate_json(text)
        members = [archive.read(name) for name in _list_member_names(manifest)]
    if _compute_checksum(members) != manifest.sha256:
        raise DamagedModel("The model file fails its checksum. Restore it from a backup, or train again.")
    arrays = [np.load(io.BytesIO(member), allow_pickle=False) for member in members[1:]]
    return ModelFileContents.model_validate_json(members[0], context=arrays)


def _list_member_names(manifest: ModelManifest) -> list[str]:
    return ["model.json", *(f"{number}.npy" for number in range(manifest.arrays))]


def _compute_checksum(members: Sequence[bytes]) -> str:
    return hashlib.sha256(b"".join(hashlib.sha256(member).digest() for member in members)).hexdigest()


def build_probes(model: Model) -> list[Probe]:
    """Return low, typical and high inputs, derived from the summary of the training data."""
    card, probes = model.card, []
    means = dict(zip(model.ranges.names, zip(model.ranges.mean, model.ranges.std, strict=True), strict=True))
    for index, percentile in enumerate(("low", "median", "high")):
        values = {name: np.array(getattr(band, percentile)) for name, band in card.reference.samples.items()}
        for name, columns in card.sample_columns.items():
            mean, std = np.array([means.get(f"{name}.{column}.mean", (0, 1)) for column in columns]).T
            values[name] = mean + std * np.cos(np.arange(len(LEVELS))[:, None] * np.arange(len(mean)) + index)
        features: dict[str, float | str] = {}
        for spec in card.inputs:
            if spec.categories:
                features[spec.name] = spec.categories[index % len(spec.categories)]
            elif spec.name in means:
                features[spec.name] = means[spec.name][0] + (0.8 * index - 0.7) * means[spec.name][1]
        probes.append(Probe(values=values, named_features=features))
    if model.missing_value_calibration:
        features = dict(list(features.items())[1::2])
    return [
        *probes,
        Probe(values=probes[1].values, weights=np.linspace(1, 2, len(LEVELS)), named_features=features),
    ]


def _predict_probes(model: Model, probes: Sequence[Probe]) -> Float64Array:
    """Return the outputs for `probes` and, for a regressor, the ends of their intervals."""
    table = model.build_table([probe.to_record(model.card.feature_names) for probe in probes])
    outputs, _ = model.compute_outputs(table)
    if model.conformal is None:
        return outputs
    return np.column_stack([outputs, *model.compute_intervals(table, outputs[:, 0], 0.8)[:2]])
