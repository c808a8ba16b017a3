"""The names of tasks, learners, vectorizers and metrics, and the settings of feature computation."""

from fnmatch import fnmatchcase
from typing import Annotated, Literal

from pydantic import BaseModel, ConfigDict, Field

Task = Literal["classification", "regression"]
LearnerName = Literal["linear", "trees", "erml", "auto"]
VectorizerName = Literal[
    "mean",
    "stats",
    "bins",
    "lik",
    "quantiles",
    "column_quantiles",
    "kernel_mean",
    "sliced_wasserstein",
    "correlations",
]
Metric = Literal["accuracy", "log_loss", "auc", "mae", "rmse", "mape"]
Pattern = Annotated[str, Field(min_length=1, max_length=200)]

# The vectorizers that `auto` and a comparison try by default, for samples of numbers and of vectors.
SCALAR_VECTORIZERS: tuple[VectorizerName, ...] = ("mean", "stats", "bins", "lik", "quantiles")
VECTOR_VECTORIZERS: tuple[VectorizerName, ...] = (
    "mean",
    "column_quantiles",
    "kernel_mean",
    "sliced_wasserstein",
    "correlations",
)

METRICS: dict[Task, tuple[Metric, ...]] = {
    "classification": ("log_loss", "accuracy", "auc"),
    "regression": ("mae", "rmse", "mape"),
}


class FeatureSettings(BaseModel):
    model_config = ConfigDict(extra="forbid", frozen=True, allow_inf_nan=False)

    bins: int = Field(10, ge=2, le=100, description="`bins`: the bin count, before equal edges are merged.")
    counts: bool = Field(False, description="`bins`: output counts instead of fractions.")
    references: int = Field(25, ge=1, le=100, description="`lik`: the maximum number of reference records.")
    summed: bool = Field(False, description="`lik`: output the sum instead of the mean per value.")
    slices: int = Field(20, ge=2, le=100, description="`quantiles`: the number of quantile intervals.")
    frequencies: int = Field(1024, ge=8, le=2048, description="`kernel_mean`: the random frequency count.")
    bandwidth: float = Field(0.7, ge=0.01, le=100, description="`kernel_mean`: the relative kernel width.")
    projections: int = Field(64, ge=1, le=256, description="`sliced_wasserstein`: the projection count.")
    intervals: int = Field(8, ge=1, le=32, description="`sliced_wasserstein`: intervals per projection.")
    pairs: int = Field(64, ge=1, le=2048, description="`correlations`: the maximum number of column pairs.")
    features: list[Pattern] = Field(
        default=[], max_length=1000, description="Use only features that match, such as `d1.*` or `*.q50`."
    )
    exclude_features: list[Pattern] = Field(
        default=[], max_length=1000, description="Exclude features that match, such as `*.sum`."
    )

    def includes_feature(self, feature: str) -> bool:
        if not (self.features or self.exclude_features):
            return True

        def matches_any_pattern(patterns: list[str]) -> bool:
            return any(feature == pattern or fnmatchcase(feature, pattern) for pattern in patterns)

        return (not self.features or matches_any_pattern(self.features)) and not matches_any_pattern(
            self.exclude_features
        )
