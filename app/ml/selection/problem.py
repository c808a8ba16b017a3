"""The learning problem and its cross-validation splits."""

from dataclasses import dataclass, field
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from app.core.folds import assign_folds
from app.core.records import IndexArray
from app.ml.features.table import RecordTable
from app.ml.settings import SCALAR_VECTORIZERS, VECTOR_VECTORIZERS, FeatureSettings, Metric, VectorizerName


class Split(NamedTuple):
    train: IndexArray
    test: IndexArray


@dataclass(frozen=True)
class LearningProblem:
    table: RecordTable
    # Class indices or regression values.
    targets: NDArray[Any]
    groups: IndexArray
    # Zero for regression.
    class_count: int
    metric: Metric
    settings: FeatureSettings
    # If None, the learner chooses.
    vectorizer: VectorizerName | None = None
    log_target: bool | None = None
    bounds: tuple[float, float] = (-np.inf, np.inf)
    # Whether predictions must be continuous in the input.
    smooth: bool = False
    # The `alpha` and `delta` that were set for the learner `erml`.
    sigmoid: dict[str, float] = field(default_factory=dict)
    seed: int = 0
    budget: float = 1.0
    # Rows that are identical to, or share a file with, a row of another group.
    leaking_row_count: int = 0

    @property
    def rows(self) -> IndexArray:
        return np.arange(len(self.targets))

    @property
    def vectorizers(self) -> tuple[VectorizerName, ...]:
        """The vectorizers that apply to the samples by default."""
        return VECTOR_VECTORIZERS if self.table.sample_columns else SCALAR_VECTORIZERS

    def make_splits(self, rows: IndexArray, fold_count: int, repeat: int = 0) -> list[Split]:
        """Split `rows` into stratified folds of whole groups: `fold_count`, or one per group if fewer."""
        rng = np.random.default_rng([self.seed, repeat, len(rows)])
        folds = assign_folds(
            self.groups[rows], self.targets[rows] if self.class_count else None, fold_count, rng
        )
        return [Split(rows[folds != fold], rows[folds == fold]) for fold in range(folds.max() + 1)]
