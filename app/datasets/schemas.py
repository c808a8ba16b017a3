"""The queries and responses of the dataset routes."""

from datetime import datetime

from pydantic import BaseModel, Field

from app.core.records import Kind
from app.storage.names import Name
from app.storage.pagination import PaginationQuery

MAX_LISTED_MODELS = 100


class DatasetSummary(BaseModel):
    groups: int = Field(description="The number of groups. A record without a `group` counts as one.")
    target_values: int = Field(description="The number of distinct targets.")
    target_counts: dict[str, int] = Field(description="The record count of each of at most 50 targets.")
    target_range: tuple[float, float] | None = Field(
        description="The minimum and maximum of numeric targets."
    )
    slices: list[str]
    samples: list[str] = Field(description="The sample names of a `sample` dataset.")
    features: list[str] = Field(description="The feature names of a `vector` dataset, in column order.")
    sample_columns: list[str] = Field([], description="The components of vector-valued samples, in order.")
    covariates: list[str] = Field([], description="The further columns that a job's `covariates` may name.")
    unused_columns: list[str] = Field([], description="The columns that no model learns from; see `notes`.")
    files: int = Field(description="The number of distinct files that the rows name.")
    notes: list[str] = Field(description="How the columns were interpreted.")


class DatasetEntry(BaseModel):
    name: str
    version: int
    kind: Kind
    records: int
    generated: bool
    sha256: str = Field(description="The hash of the parsed content, independent of the file format.")
    size_bytes: int
    created_at: datetime
    created_by: str | None


class DatasetDetail(DatasetEntry):
    summary: DatasetSummary
    models: list[str] = Field(description=f"The newest {MAX_LISTED_MODELS} model versions trained on it.")


class DatasetQuery(PaginationQuery):
    name: Name | None = None
    kind: Kind | None = None
