"""The response of the `/v1/features` routes."""

from pathlib import Path

from pydantic import BaseModel, Field

from app.core.records import Record
from app.registry.model_cache import ModelReference, load_cached_model
from app.vectorize.summary import SampleSummary, summarize_samples


class FeaturesResponse(BaseModel):
    samples: dict[str, SampleSummary]
    model: ModelReference | None = None
    features: dict[str, float] | None = Field(None, description="The input features of `?model=`.")


def describe_record(record: Record, model: tuple[Path, ModelReference] | None) -> FeaturesResponse:
    if model is None:
        return FeaturesResponse(samples=summarize_samples(record))
    path, reference = model
    return FeaturesResponse(
        samples=summarize_samples(record),
        model=reference,
        features=load_cached_model(path).compute_features(record),
    )
