"""Request and response schemas of stored matches."""

from datetime import datetime
from typing import Annotated, Literal

from pydantic import BaseModel, ConfigDict, Field, JsonValue, StrictBool

from app.datasets.schemas import DatasetDetail
from app.matching.archive import Reference, StorageOptions
from app.matching.decision import Decision
from app.matching.service import MatchResponse
from app.registry.model_cache import ModelReference
from app.storage.names import Name
from app.storage.pagination import PaginationQuery

MatchState = Literal["open", "decided"]
FileField = Literal["mobile", "standard"]


class StoredFile(BaseModel):
    sha256: str
    suffix: str = Field(description="Such as `.jpg`. The rest of the file name is not stored.")


class MatchInputs(StorageOptions):
    """What is needed to repeat a match. It is the `request` of a `match` job."""

    model: str
    files: dict[str, list[StoredFile]]
    options: dict[str, JsonValue]


class VerdictRequest(BaseModel):
    model_config = ConfigDict(extra="forbid")

    same: StrictBool = Field(description="Whether the photo and the scan show the same document.")
    note: str | None = Field(None, max_length=2000, description="It is not written to the audit log.")
    replace: StrictBool = Field(False, description="Replace an earlier verdict instead of responding 409.")


class OperatorVerdict(BaseModel):
    same: bool
    note: str | None
    created_at: datetime
    created_by: str | None


class MatchEntry(BaseModel):
    id: str
    reference: str | None
    state: MatchState
    decision: Decision
    model: ModelReference
    verdict: OperatorVerdict | None
    created_at: datetime
    created_by: str | None
    expires_at: datetime = Field(description="When the match and its files are deleted.")


class StoredMatch(MatchEntry):
    files: dict[str, list[StoredFile]] = Field(description="The `mobile` and `standard` files, in order.")
    options: dict[str, JsonValue] = Field(description="The request's options that affect the result.")
    result: MatchResponse


class MatchListQuery(PaginationQuery):
    state: MatchState | None = None
    decision: Decision | None = None
    reference: Reference | None = None
    model: Name | None = None


class ClaimRequest(BaseModel):
    model_config = ConfigDict(extra="forbid")

    operator: Name = Field(description="Identifies one operator's session, such as a random id.")
    skip: list[Annotated[str, Field(pattern="^[0-9a-f]{32}$")]] = Field(
        default=[], max_length=500, description="The ids of matches that this operator does not want."
    )


class Claim(BaseModel):
    match: StoredMatch | None = Field(description="Null if every open match is claimed or skipped.")
    open_count: int = Field(description="The number of open matches, including claimed ones.")


class VerdictDatasetRequest(BaseModel):
    model_config = ConfigDict(extra="forbid")

    name: Name = Field(description="The `scan_pair` dataset that gets a new version.")


class VerdictDataset(DatasetDetail):
    skipped: list[str] = Field(
        description="The ids of decided matches that were omitted for having several files on one side."
    )
