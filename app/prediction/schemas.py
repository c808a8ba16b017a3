"""The JSON bodies of the predict route."""

from collections.abc import Mapping, Sequence
from typing import Annotated, Self

from pydantic import BaseModel, ConfigDict, Field, GetPydanticSchema, model_validator

from app.core.errors import error_field_context
from app.core.records import DEFAULT_SAMPLE, FeatureValue, Record, Sample, name_features, validate_sample
from app.ml.model.model import Prediction
from app.registry.model_cache import ModelReference

MAX_JSON_RECORDS = 100_000
MAX_SHARED_WARNINGS = 20


def _set_union_error(expected: str) -> GetPydanticSchema:
    """Report one error at a union's own location, instead of one for each of its members."""
    error = {"custom_error_type": "invalid_type", "custom_error_message": f"Input should be {expected}"}
    return GetPydanticSchema(lambda source, handler: {**handler(source), **error})


Numbers = Annotated[list[float], Field(min_length=1, fail_fast=True)]
Observation = Annotated[float | Numbers, _set_union_error("a number or a list of numbers")]
Observations = Annotated[list[Observation], Field(min_length=1, fail_fast=True)]
Features = Annotated[
    Annotated[list[float | None], Field(min_length=1, fail_fast=True)] | dict[str, float | bool | str | None],
    _set_union_error("a list of numbers, or an object of numbers, texts and booleans; null means missing"),
]
RecordId = Annotated[
    Annotated[str, Field(max_length=200)] | int,
    _set_union_error("an integer, or text of at most 200 characters"),
]


class _StrictModel(BaseModel):
    model_config = ConfigDict(extra="forbid", strict=True)


class SampleInput(_StrictModel):
    model_config = ConfigDict(json_schema_extra={"examples": [{"values": [3, 1, 4, 1, 5, 9, 2, 6]}]})

    values: Observations = Field(description="Numbers, or vectors of equal length.")
    weights: Numbers | None = Field(None, description="One for each value, none negative.")

    def build_sample(self) -> Sample:
        return validate_sample(self.values, self.weights)


class RecordInput(_StrictModel):
    """A record's `features`, its samples (`values` with `weights`, or named `samples`), or both."""

    id: RecordId | None = Field(None, description="Repeated in the record's prediction.")
    values: Observations | None = None
    weights: Numbers | None = None
    samples: Annotated[dict[str, SampleInput], Field(min_length=1, max_length=1000)] | None = None
    features: Features | None = Field(
        None, description="By name, or a list of the numeric features in order."
    )

    @model_validator(mode="after")
    def _check_fields(self) -> Self:
        if self.values and self.samples:
            raise ValueError("give exactly one of values and samples")
        if not (self.values or self.samples or self.features):
            raise ValueError("give values, samples or features")
        if self.weights and not self.values:
            raise ValueError("weights require values")
        return self

    def build_record(self, feature_names: Sequence[str]) -> Record:
        """`feature_names` are the names of a positional `features` list."""
        samples = {DEFAULT_SAMPLE: validate_sample(self.values, self.weights)} if self.values else {}
        for name, sample in (self.samples or {}).items():
            with error_field_context(name):
                samples[name] = sample.build_sample()
        features: Mapping[str, FeatureValue] = (
            name_features(self.features, feature_names)
            if isinstance(self.features, list)
            else self.features or {}
        )
        return Record(samples, features)


class PredictRequest(_StrictModel):
    model_config = ConfigDict(
        json_schema_extra={"examples": [{"records": [{"values": [0.81, 0.79, 0.84, 0.9]}], "level": 0.9}]}
    )

    records: list[RecordInput] = Field(min_length=1, max_length=MAX_JSON_RECORDS, fail_fast=True)
    level: float | None = Field(
        None, gt=0, lt=1, description="The interval level of a regressor; 0.95 by default."
    )


class RecordPrediction(Prediction):
    id: str | int | None = Field(None, description="The record's `id`, if it has one.")


class PredictResponse(BaseModel):
    model: ModelReference
    predictions: list[RecordPrediction] = Field(description="In the order of the records.")
    warnings: list[str] = Field(description=f"The first {MAX_SHARED_WARNINGS} distinct warnings among them.")
