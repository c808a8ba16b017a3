"""The model card: a model's inputs, training data, evaluation and components."""

from typing import Self

from pydantic import BaseModel, Field, JsonValue, model_validator

from app.core.errors import Conflict
from app.core.records import Kind
from app.ml.evaluation.reports import Evaluation
from app.ml.features.schema import FeatureSpec
from app.ml.model.options import TrainOptions
from app.ml.settings import LearnerName, Metric, Task


class Measuring(BaseModel):
    """The version and settings of the feature extraction, which serving must repeat."""

    version: int
    settings: dict[str, JsonValue]


class Refit(BaseModel):
    """A replacement of a version's model file, after an upgrade changed the feature extraction."""

    refitted_at: str = Field(description="An ISO 8601 timestamp.")
    job: str | None = Field(description="Null for a built-in version, which gets the release's own file.")
    previous_sha256: str
    previous_measuring_version: int


class Span(BaseModel):
    low: float
    median: float
    high: float


class SampleReference(BaseModel):
    """The 5th, 50th and 95th percentile of the training records' quantiles at each level."""

    levels: list[float]
    low: list[float]
    median: list[float]
    high: list[float]


class ReferenceData(BaseModel):
    """A summary of the training data."""

    records: int
    groups: int
    target: Span | None = None
    class_counts: dict[str, int] = {}
    slices: dict[str, dict[str, int]] = {}
    numeric_facts: dict[str, Span] = {}
    text_facts: dict[str, dict[str, int]] = Field(default={}, description="The count of each value.")
    samples: dict[str, SampleReference] = {}


class Component(BaseModel):
    """One of the estimators whose outputs are averaged."""

    estimator: str
    vectorizer: str | None
    log_target: bool
    parameters: dict[str, JsonValue]
    weight: float


class Importance(BaseModel):
    feature: str
    share: float


class Coefficients(BaseModel):
    """An uncalibrated linear model, in feature units, of the log-odds of `label` or of the target."""

    label: str | None
    intercept: float
    by_feature: dict[str, float]


class UnusedColumn(BaseModel):
    name: str
    reason: str


class ModelCard(BaseModel):
    kind: Kind
    task: Task
    learner: LearnerName
    vectorizer: str | None = Field(description="The vectorizer of the first component; null without samples.")
    metric: Metric
    options: TrainOptions
    classes: list[str] = []
    positive_class: str | None = None
    target_min: float | None = None
    target_max: float | None = None
    widest_level: float | None = Field(None, description="The highest interval level that the data support.")
    samples: list[str] = Field(default=[], description="The samples that a record should have.")
    sample_columns: dict[str, list[str]] = Field(
        default={}, description="The column names of each vector-valued sample, in order."
    )
    feature_names: list[str] = Field(default=[], description="The features of a positional list, in order.")
    inputs: list[FeatureSpec] = Field(default=[], description="Every named feature that a record can have.")
    unused_columns: list[UnusedColumn] = Field(
        default=[], description="The columns of `labels.csv` that the model did not learn from."
    )
    measuring: Measuring | None = None
    refits: list[Refit] = Field(default=[], description="Oldest first.")
    generated: bool
    warnings: list[str] = Field(description="Repeated in every prediction.")
    reference: ReferenceData
    evaluation: Evaluation
    components: list[Component]
    importances: list[Importance] = Field(description="In descending order of importance.")
    coefficients: list[Coefficients] = []
    libraries: dict[str, str]

    @model_validator(mode="after")
    def _fill_inputs(self) -> Self:
        """Derive `inputs` for a card of format 1, whose features were all numeric."""
        self.inputs = self.inputs or [FeatureSpec(name=name) for name in self.feature_names]
        return self

    def get_extraction_settings(self, version: int) -> dict[str, JsonValue]:
        """Return the extraction settings, or raise `Conflict` if the model used another `version`."""
        if self.measuring is None or self.measuring.version != version:
            raise Conflict(
                "model: it learned from files that another release measured differently. Train it again.",
                code="outdated_model",
            )
        return self.measuring.settings
