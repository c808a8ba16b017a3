"""The results of comparisons and evaluations. The API imports them without importing the learners."""

from pydantic import BaseModel, Field

from app.ml.evaluation.reports import Coverage, Evaluation, Scores
from app.ml.settings import LearnerName, Metric, Task, VectorizerName


class ComparisonColumn(BaseModel):
    name: str
    mean: float
    std: float
    scores: list[float] = Field(description="Both halves of the first repeat, then of the second, and so on.")


class ComparisonTable(BaseModel):
    learner: LearnerName | None = Field(description="Null for `vector` data, whose columns are learners.")
    columns: list[ComparisonColumn]
    p_values: list[list[float | None]] = Field(
        description="The combined 5x2cv F-test of each pair of columns; null on the diagonal."
    )


class Method(BaseModel):
    learner: LearnerName
    vectorizer: VectorizerName | None = Field(description="Null for `vector` data.")
    mean: float


class Margin(BaseModel):
    gain: float = Field(description="The winner's advantage in the metric; negative if the winner is worse.")
    p_value: float
    clear: bool = Field(description="Whether the gain is positive and significant at the 5% level.")


class Winner(Method):
    """The method with the best mean score across all learners and vectorizers."""

    runner_up: Method | None = Field(description="Null if only one method was compared.")
    over_runner_up: Margin | None
    over_baseline: Margin = Field(
        description="Against `best_constant` if present, else `trivial`. The p-value is multiplied by the "
        "number of methods (Bonferroni), because the winner was selected among them."
    )


class MethodComparison(BaseModel):
    task: Task
    metric: Metric
    records: int
    groups: int
    trivial: ComparisonColumn = Field(
        description="The baseline: the class priors, or the median (for RMSE the mean)."
    )
    best_constant: ComparisonColumn | None = Field(
        description="Only for MAPE, whose optimal constant is below the median."
    )
    tables: list[ComparisonTable]
    winner: Winner | None = Field(None, description="Null in results stored by version 0.1.0.")
    warnings: list[str]


class Shift(BaseModel):
    feature: str
    shift: float = Field(description="The change of the mean, in training standard deviations.")
    spread_ratio: float = Field(description="The ratio of the standard deviation to that in training.")
    outside: float = Field(description="The fraction of records outside the training range.")


class EvaluationReport(BaseModel):
    evaluation: Evaluation
    validated: Scores = Field(description="The model's own evaluation, for comparison.")
    validated_coverage: list[Coverage]
    shifts: list[Shift] = Field(description="The inputs with the largest shifts, in descending order.")
    outside: float = Field(description="The fraction of records with any input outside the training range.")
    warnings: list[str]
