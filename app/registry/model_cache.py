"""Resolution of model references to loaded models, cached in each process."""

from dataclasses import dataclass
from functools import lru_cache
from pathlib import Path

from pydantic import BaseModel

from app.core.errors import NotFound, Unavailable
from app.core.ttl_cache import AsyncTTLCache
from app.ml.model.file import load_model
from app.ml.model.model import Model
from app.registry.repository import ModelRepository
from app.storage.blob_store import BlobStore


class ModelReference(BaseModel):
    """The model version that produced a result."""

    name: str
    version: int


@dataclass(frozen=True)
class ServedModel:
    name: str
    version: int
    path: Path
    model: Model
    # The order of a request's positional `features`.
    feature_names: list[str]

    @property
    def reference(self) -> ModelReference:
        return ModelReference(name=self.name, version=self.version)


@lru_cache(maxsize=16)
def load_cached_model(path: Path) -> Model:
    """Blobs are named by their hash, so a cache entry never becomes stale."""
    try:
        content = path.read_bytes()
    except FileNotFoundError:
        raise NotFound("The model was deleted during the request.", code="model_not_found") from None
    return load_model(content)


class ModelCache(AsyncTTLCache[str, ServedModel]):
    """Served models by reference. Clear it after a promotion or deletion, for immediate effect."""

    def __init__(self, models: ModelRepository, blobs: BlobStore) -> None:
        def load_served_model(reference: str) -> ServedModel:
            version = models.resolve_version(reference)
            try:
                path = blobs.get_local_path(version.sha256)
            except Unavailable:
                # This raises `NotFound` if the file is missing because the version has just been deleted.
                models.resolve_version(f"{version.name}@{version.version}")
                raise
            return ServedModel(
                version.name, version.version, path, load_cached_model(path), version.feature_names
            )

        super().__init__(load_served_model)
