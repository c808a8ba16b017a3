"""Request and response schemas of the model registry."""

from datetime import datetime
from typing import Annotated

from pydantic import BaseModel, ConfigDict, Field

from app.core.records import Kind
from app.ml.evaluation.reports import Scores, Skill
from app.ml.model.card import ModelCard
from app.storage.names import Name, Version
from app.storage.pagination import PaginationQuery

Sha256 = Annotated[str, Field(pattern="^[0-9a-f]{64}$")]
Tag = Annotated[str, Field(pattern=r"^[^\x00-\x1f]+$", max_length=100)]


class ModelQuery(PaginationQuery):
    kind: Kind | None = None
    tag: Tag | None = None


class ModelEdit(BaseModel):
    """Omitted fields keep their values."""

    model_config = ConfigDict(extra="forbid")

    description: str | None = Field(None, pattern=r"^[^\x00]*$", max_length=10_000)
    tags: list[Tag] | None = Field(None, max_length=50)


class DatasetReference(BaseModel):
    name: Name
    version: Version
    sha256: Sha256


class Lineage(BaseModel):
    """An imported version in the store that trained it, as the export file states it."""

    name: Name
    version: Version
    sha256: Sha256
    dataset: DatasetReference | None
    job: str | None = Field(max_length=100)
    created_at: datetime


class VersionEntry(BaseModel):
    name: str
    version: int
    aliases: list[str]
    sha256: str = Field(description="The hash of the model file.")
    built_in: bool
    dataset: DatasetReference | None = Field(
        description="The training dataset; null if built in or imported."
    )
    job: str | None
    imported_from: Lineage | None
    created_at: datetime
    created_by: str | None = Field(
        description="The name of the API key that submitted the training job or the import."
    )
    task: str
    learner: str
    vectorizer: str | None
    metric: str
    generated: bool
    warnings: list[str]
    scores: Scores
    trivial: Scores
    skill: Skill


class VersionDetail(VersionEntry):
    kind: Kind
    description: str
    tags: list[str]
    card: ModelCard = Field(description="Settings, seed, library versions and the whole evaluation.")


class ModelEntry(BaseModel):
    name: str
    kind: Kind
    description: str
    tags: list[str]
    aliases: dict[str, int]
    versions: int = Field(description="The number of versions.")
    latest_version: int
    champion: VersionEntry | None
    created_at: datetime
