"""The feature extraction settings of a mesh model."""

from collections.abc import Mapping
from typing import Literal, Self, get_args

from pydantic import BaseModel, ConfigDict, Field, JsonValue, model_validator

Align = Literal["auto", "none"]
Region = Literal["face", "scan"]
SampleName = Literal[
    "d1",
    "d2",
    "relief",
    "roughness",
    "curvature_fine",
    "curvature_medium",
    "curvature_coarse",
    "curvedness_fine",
    "curvedness_medium",
    "curvedness_coarse",
    "billowing",
]
SAMPLE_NAMES: tuple[SampleName, ...] = get_args(SampleName)
# `d1` and `d2` describe the outline of the scan, and `billowing` needs the axes of a located face.
REGION_SAMPLES = {"scan": SAMPLE_NAMES[:-1], "face": SAMPLE_NAMES[2:]}


class MeshSettings(BaseModel):
    model_config = ConfigDict(extra="forbid")

    align: Align = "auto"
    region: Region | None = Field(
        None,
        description="`face` locates the symphyseal face and measures it with a fixed margin. `scan` measures "
        "the whole scan, as `d1`, `d2`, `align=none` and other anatomical sites do. The default is `face`.",
    )
    samples: list[SampleName] = Field(
        default=[],
        max_length=len(SAMPLE_NAMES),
        description="The samples to extract. The default is all except `d1`, which is weighted by vertex "
        "and so depends on the scanner. With `align=none` the default is `d1`.",
    )

    @model_validator(mode="after")
    def _choose_samples(self) -> Self:
        if self.align == "none" and set(self.samples) - {"d1"}:
            raise ValueError("align=none supports only the sample d1; the others require align=auto")
        needs_scan = self.align == "none" or not {"d1", "d2"}.isdisjoint(self.samples)
        if needs_scan and self.region == "face":
            raise ValueError("d1, d2 and align=none describe the whole scan, so they require region=scan")
        self.region = self.region or ("scan" if needs_scan else "face")
        available = REGION_SAMPLES[self.region]
        if not set(self.samples) <= set(available):
            raise ValueError("billowing is measured on the symphyseal face, so it requires region=face")
        defaults = ["d1"] if self.align == "none" else set(available) - {"d1"}
        self.samples = [name for name in available if name in (self.samples or defaults)]
        return self

    @classmethod
    def from_stored(cls, settings: Mapping[str, JsonValue]) -> Self:
        """Read the settings of a model or job. Those of release 0.1.0 have no region: it measured scans."""
        return cls.model_validate({"region": "scan", **settings})
