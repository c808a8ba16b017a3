"""The options of a training or comparison. Every field has a default."""

from typing import Annotated

from pydantic import Field

from app.core.records import MAX_MAGNITUDE
from app.core.text import normalize_text
from app.ml.settings import FeatureSettings, LearnerName, Metric, Pattern, Task, VectorizerName

Bound = Annotated[float, Field(ge=-MAX_MAGNITUDE, le=MAX_MAGNITUDE)]


class LearningOptions(FeatureSettings):
    task: Task | None = Field(
        None,
        description="By default, numeric targets with more than two values mean regression. "
        "Required if they are 3 to 10 distinct integers, unless `metric` implies it.",
    )
    metric: Metric | None = Field(
        None,
        description="The metric to optimize. Training defaults to log_loss or mae. A comparison defaults to "
        "accuracy, or to mape where every target is positive and otherwise mae.",
    )
    covariates: list[Pattern] = Field(
        default=[], max_length=1000, description="Further columns of `labels.csv` to learn from, by name."
    )
    seed: int = Field(0, ge=0, le=2**31 - 1)
    budget: float = Field(
        1.0, ge=0.01, le=100, description="The search budget of `auto`, as a multiple of the default."
    )
    alpha: float | None = Field(
        None, ge=0.1, le=5, description="`erml`: the sigmoid's steepness, 1 by default. It spreads the votes."
    )
    delta: float | None = Field(
        None, ge=-10, le=10, description="`erml`: the sigmoid's midpoint, 0 by default."
    )
    log_target: bool | None = Field(
        None, description="Learn the logarithm of the target. By default, only `auto` tries it."
    )
    target_min: Bound | None = Field(
        None, description="The lowest possible target. By default, 0 if no training target is negative."
    )
    target_max: Bound | None = Field(
        None, description="The highest possible target. By default, 125 (years) for meshes, else none."
    )

    def includes_feature(self, feature: str) -> bool:
        """Return whether the patterns select `feature`. They do not apply to covariates."""
        return super().includes_feature(feature) or normalize_text(feature) in map(
            normalize_text, self.covariates
        )


class TrainOptions(LearningOptions):
    learner: LearnerName = "auto"
    vectorizer: VectorizerName | None = Field(
        None, description="By default, `auto` searches, `trees` uses `quantiles` and the others `stats`."
    )
    positive_class: str | None = Field(
        None, max_length=1000, description="For two classes. By default 1, true or yes, else the rarer."
    )


class CompareOptions(LearningOptions):
    learners: list[LearnerName] | None = Field(
        None,
        min_length=1,
        max_length=4,
        description="By default `linear`; for a `vector` dataset, `linear` and `trees`.",
    )
    vectorizers: list[VectorizerName] | None = Field(
        None, min_length=1, max_length=9, description="By default, the five that apply to the samples."
    )
