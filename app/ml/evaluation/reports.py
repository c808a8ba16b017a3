"""The schemas of an evaluation, as stored and served."""

from pydantic import BaseModel, Field

from app.ml.settings import Metric, Task


class Scores(BaseModel):
    """The metrics of the other task are null. Accuracy and MAPE are fractions: 0.25 is 25%."""

    accuracy: float | None = None
    auc: float | None = Field(None, description="For more than two classes, the one-vs-rest mean.")
    log_loss: float | None = None
    brier: float | None = None
    calibration_error: float | None = Field(None, description="Expected calibration error, in ten bins.")
    mae: float | None = None
    rmse: float | None = None
    mape: float | None = Field(None, description="Null unless every target is positive.")
    bias: float | None = Field(None, description="The mean of predicted minus true.")


class Coverage(BaseModel):
    level: float = Field(description="The requested level.")
    supported_level: float = Field(description="The actual level, which few groups can make lower.")
    coverage: float = Field(description="The fraction of true values inside their interval.")
    mean_width: float


class SubsetScores(BaseModel):
    """The scores of the records with one value of a slice, or in one band of the target."""

    name: str
    records: int
    scores: Scores
    trivial: Scores
    coverage: list[Coverage] = []


class TargetBand(SubsetScores):
    low: float
    high: float


class Skill(BaseModel):
    """The gain over the baseline, with a 95% confidence interval from a bootstrap by group."""

    metric: Metric
    gain: float
    low: float
    high: float
    clear: bool = Field(description="Whether the gain is significantly greater than zero.")


class RocCurve(BaseModel):
    label: str
    false_positive_rate: list[float]
    true_positive_rate: list[float]


class CalibrationBin(BaseModel):
    """The probability of the positive class or, for more than two classes, of the predicted class."""

    predicted: float
    observed: float
    records: int


class Confusion(BaseModel):
    labels: list[str]
    counts: list[list[int]] = Field(description="A row for each true label, a column for each predicted.")


class PredictionPoint(BaseModel):
    true: float
    predicted: float


class Evaluation(BaseModel):
    task: Task
    method: str = Field(description="How the records were held out from training.")
    records: int
    groups: int
    scores: Scores
    trivial: Scores = Field(description="The scores of the baseline: the class priors, or the best constant.")
    skill: Skill
    slices: dict[str, list[SubsetScores]] = {}
    roc: list[RocCurve] = []
    calibration: list[CalibrationBin] = []
    confusion: Confusion | None = None
    coverage: list[Coverage] = []
    bands: list[TargetBand] = []
    points: list[PredictionPoint] = Field(
        default=[], description="The predicted and true values of at most 1,000 records."
    )
