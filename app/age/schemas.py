"""The requests and responses of the age routes."""

from typing import Annotated, Literal

from pydantic import BaseModel, Field, JsonValue

from app.age.dataset_rules import MAX_AGE_YEARS
from app.age.density import Prior
from app.age.evidence import AgeEvidence
from app.age.geometry.settings import SAMPLE_NAMES, Align, Region
from app.age.phases import PhaseRange, Sex
from app.core.errors import InvalidInput, error_field_context
from app.formats.meshes.options import ScanOptions, Side
from app.ml.evaluation.reports import Coverage
from app.ml.model.model import DEFAULT_LEVEL, Interval
from app.prediction.features import FeaturesResponse
from app.registry.model_cache import ModelReference

SCAN_FIELDS = ("mesh", "left", "right")
Text = Annotated[str, Field(max_length=200)]
TextList = Annotated[list[Text], Field(max_length=50)]


class ScanQuery(BaseModel):
    side: Text | None = Field(None, description="`left` or `right`. Optional where the anatomy shows it.")
    units: Text = Field("mm", description="`mm`, `cm`, `m` or `inches`.")
    crop: Text | None = Field(
        None, description="The sphere to use, as `x,y,z,radius` in the file's coordinates."
    )
    face: Text | None = Field(None, description="The center of the face as `x,y,z`. It replaces the search.")
    exclude: TextList = Field([], description="A damaged area as `x,y,z,radius`. May be repeated.")

    def parse_options(self, field: str = "mesh") -> ScanOptions:
        """Return the options of the scan sent as `field`: `left` and `right` have parameters of their own."""
        prefix = "" if field == "mesh" else f"{field}_"
        crop, face, exclude = (getattr(self, prefix + name) for name in ("crop", "face", "exclude"))
        if prefix and (self.crop or self.face or self.exclude or self.side):
            with error_field_context(field):
                raise InvalidInput(
                    f"side, crop, face and exclude apply to `mesh`. Use {prefix}crop, {prefix}face and "
                    f"{prefix}exclude."
                )
        side = field if prefix else self.side
        return ScanOptions.parse(
            {"side": side, "units": self.units, "crop": crop, "face": face, "exclude": ";".join(exclude)}
        )


class MeshFeaturesQuery(ScanQuery):
    model: Text | None = None
    align: Align | None = Field(
        None, description="`auto` (the default), or `none` for `d1` in the file's own frame."
    )
    region: Region | None = Field(
        None, description="`scan` (the default), or `face` to locate the symphyseal face."
    )
    samples: TextList = Field(
        [], description=f"Comma-separated; by default all of {', '.join(SAMPLE_NAMES)} that apply."
    )


class AgeQuery(ScanQuery):
    model: Text | None = Field(None, description="Optional if only one model fits the request.")
    level: float = Field(DEFAULT_LEVEL, gt=0, lt=1, description="The coverage level of the interval.")
    prior: Prior | None = Field(None, description="The prior over age. The default is `reference`.")
    over: list[Annotated[float, Field(ge=0, le=MAX_AGE_YEARS)]] = Field(
        [],
        max_length=20,
        description="An age whose probability of being exceeded is returned. May be repeated.",
    )
    sex: Text | None = Field(None, description="`female` or `male`. It may also be given in `features`.")
    phase: Text | None = Field(
        None, description="The examiner's Suchey-Brooks phase, `I` to `VI` or `1` to `6`."
    )
    case: Text = Field("", description="Your reference for the case.")
    left_crop: Text | None = Field(None, description="`crop` for the scan `left`.")
    left_face: Text | None = Field(None, description="`face` for the scan `left`.")
    left_exclude: TextList = Field([], description="`exclude` for the scan `left`.")
    right_crop: Text | None = Field(None, description="`crop` for the scan `right`.")
    right_face: Text | None = Field(None, description="`face` for the scan `right`.")
    right_exclude: TextList = Field([], description="`exclude` for the scan `right`.")


class AgeEvidenceQuery(AgeQuery):
    evidence: bool = Field(False, description="Include images and sample distributions.")


class AgeBandError(BaseModel):
    low_years: float
    high_years: float
    records: int
    mae_years: float
    bias_years: float
    coverage: float = Field(
        description="The fraction of true ages inside their interval, at this request's level."
    )


class ValidatedError(BaseModel):
    """The error under this request's prior, on people held out from model selection and fitting."""

    method: str
    mae_years: float
    rmse_years: float
    bias_years: float = Field(description="The mean of estimated minus true age.")
    trivial_mae_years: float = Field(description="The error of the baseline, which predicts a constant age.")
    better_than_trivial: bool = Field(description="Whether the gain over the baseline is significant.")
    coverage: list[Coverage]
    by_age: list[AgeBandError] = Field(
        description="For each third of the reference ages. One with fewer than 5 people joins a neighbor."
    )


class ReferenceSample(BaseModel):
    scans: int = Field(description="The number of records.")
    people: int = Field(description="The number of groups; without a `group` column, each scan is a group.")
    youngest_years: float
    oldest_years: float
    generated: bool = Field(description="Whether the scans are synthetic, and so unsuitable for casework.")


class ScanSettings(BaseModel):
    side: Side | None
    units: str
    crop: str | None
    align: Align
    samples: list[str]
    region: Region
    exclude: list[str]


class LocatedFace(BaseModel):
    center: list[float] = Field(description="x, y and z in the file's coordinates and units.")
    normal: list[float] = Field(description="The outward unit normal.")
    radius: float = Field(description="The radius of the measured area, in the file's units.")
    length_mm: float
    width_mm: float
    side: Side | None = Field(description="The side that the anatomy shows, or null if it does not.")
    located_by: Literal["search", "examiner"]


class ScanResult(BaseModel):
    field: str = Field(description="The form field: `mesh`, `left` or `right`.")
    filename: str
    sha256: str
    age_years: float = Field(description="The estimate from this scan alone.")
    face: LocatedFace | None
    settings: ScanSettings
    scan: dict[str, JsonValue]
    evidence: AgeEvidence | None


class AgeDensity(BaseModel):
    prior: Prior
    ages: list[float] = Field(description="Evenly spaced over the reference collection's ages.")
    values: list[float] = Field(description="The probability per year at `ages`. It integrates to 1.")


class AgeSummary(BaseModel):
    """The result as the page and the report print it."""

    age: str
    interval: str = Field(description="Rounded outwards to whole years.")
    level: str
    mean_error: str | None
    probability_over: dict[str, str]


class AgeEstimate(BaseModel):
    age_years: float
    interval: Interval
    interval_method: Literal["density", "conformal", "suchey_brooks"]
    warnings: list[str]
    density: AgeDensity | None = None
    probability_over: dict[str, float] = Field({}, description="For each age in `over`.")
    site: str | None = Field(None, description="The anatomical site, if the model's dataset states it.")
    validated_error: ValidatedError | None = None
    reference: ReferenceSample | None = None
    features: dict[str, JsonValue] = Field(
        {}, description="The model's traits and covariates; null if not given."
    )
    scans: list[ScanResult] = []
    face: LocatedFace | None = Field(
        None, description="This and the next four fields describe the first scan."
    )
    sha256: str | None = None
    settings: ScanSettings | None = None
    scan: dict[str, JsonValue] | None = Field(None, description="The triangle count, size and resolution.")
    evidence: AgeEvidence | None = Field(None, description="Present only with `evidence=true`.")


class AgeResponse(AgeEstimate):
    model: ModelReference | None = Field(
        description="Null if the estimate rests on a Suchey-Brooks phase alone."
    )
    sex: Sex | None
    population: str | None
    suchey_brooks: PhaseRange | None
    in_training_data: bool | None = Field(
        description="Whether a scan or the case reference is in the model's dataset; null if unknown."
    )
    summary: AgeSummary


class ReportedAge(AgeResponse):
    report_html: str = Field(description="The case report, as one HTML file.")
    report_filename: str = Field(description="A file name for the report, made from the case reference.")


class MeshFeatures(FeaturesResponse):
    triangles: int = Field(description="The triangle count before cleaning.")
    scan: dict[str, JsonValue] = Field(description="The size, shape and resolution, with `align=auto`.")
    face: LocatedFace | None = Field(None, description="Present with `region=face`.")


class ScanPreview(BaseModel):
    """A scan reduced for display, with the face if one was found."""

    origin: list[float] = Field(description="Add this to `vertices` for the file's coordinates.")
    vertices: str = Field(description="Base64 of little-endian float32 x, y, z for each vertex.")
    triangles: str = Field(description="Base64 of three little-endian uint32 indices for each triangle.")
    face: LocatedFace | None
    message: str | None = Field(description="Why no face was found.")
