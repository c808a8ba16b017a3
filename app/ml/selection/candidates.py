"""Estimator configurations, and their cross-validation within the training records."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from functools import cached_property

import numpy as np

from app.core.records import Float64Array, IndexArray
from app.ml.estimators.calibration import Calibration, ValueCalibration, fit_platt_scaling
from app.ml.estimators.fitting import EstimatorName, Parameters, TrainingSet, fit_estimator
from app.ml.estimators.pipeline import PipelineMember, TargetScale, restore_outputs
from app.ml.estimators.predictors import Predictor
from app.ml.evaluation.metrics import compute_search_loss, fit_mape_factor
from app.ml.features.encoder import FeatureEncoder, fit_encoder
from app.ml.features.featurizer import Featurizer, fit_featurizer
from app.ml.features.scaling import Scaling, ScalingName, fit_scaling
from app.ml.selection.problem import LearningProblem, Split
from app.ml.settings import VectorizerName

# Hyperparameters are selected on about this many records at most. The final fit uses all.
MAX_SEARCH_ROWS = 6000
MIN_ROWS_PER_CLASS = 20
MAX_CACHED_CELLS = 1_500_000


@dataclass(frozen=True)
class Candidate:
    estimator: EstimatorName
    vectorizer: VectorizerName
    scaling: ScalingName
    parameters: Parameters = field(default_factory=dict)
    log_target: bool = False


@dataclass(frozen=True)
class Trial:
    candidate: Candidate
    # Out-of-fold outputs for `CrossValidator.rows`.
    outputs: Float64Array
    loss: float


@dataclass(frozen=True)
class PreparedData:
    """Transformed training rows, with the transformations of their features and targets."""

    rows: IndexArray
    examples: TrainingSet
    featurizer: Featurizer
    scaling: Scaling
    target: TargetScale | None
    class_map: Float64Array | None
    # Unscaled.
    test_features: Float64Array

    def select_rows(self, rows: IndexArray) -> TrainingSet:
        return self.examples.select_rows(self.rows.searchsorted(rows))

    def predict_subsets(
        self, predictors: Sequence[Predictor], subsets: Sequence[TrainingSet]
    ) -> Float64Array:
        """Return the concatenated outputs of each predictor on its element of `subsets`."""
        outputs = [each.predict(subset.features) for each, subset in zip(predictors, subsets, strict=True)]
        return restore_outputs(np.concatenate(outputs), self.target, self.class_map)

    def build_member(self, candidate: Candidate, predictor: Predictor) -> PipelineMember:
        return PipelineMember(
            estimator=candidate.estimator,
            parameters=dict(candidate.parameters),
            featurizer=self.featurizer,
            scaling=self.scaling,
            predictor=predictor,
            target=self.target,
            widening=self.class_map,
        )

    def fit(self, candidate: Candidate) -> PipelineMember:
        return self.build_member(
            candidate, fit_estimator(candidate.estimator, candidate.parameters, self.examples)
        )


class CandidateFitter:
    """Fits candidates on one set of training rows, caching the features of each vectorizer."""

    def __init__(
        self,
        problem: LearningProblem,
        train: IndexArray,
        test: IndexArray | None = None,
        shared_rows: IndexArray | None = None,
    ) -> None:
        self.shared_rows = train if shared_rows is None else shared_rows
        self.problem = problem
        self.train = train
        self.test = train[:0] if test is None else test
        self._featurizers: dict[VectorizerName, Featurizer] = {}
        self._matrices: dict[VectorizerName, tuple[Float64Array, Float64Array]] = {}
        self._scalings: dict[tuple[VectorizerName, ScalingName], Scaling] = {}

    @cached_property
    def _encoding(self) -> tuple[FeatureEncoder | None, Float64Array, Float64Array]:
        """The encoder of the named features, and its output for the training and the test rows."""
        problem, table = self.problem, self.problem.table
        specs = {
            i: spec
            for i, spec in enumerate(table.schema)
            if not table.explain_unused_feature(i, problem.settings)
        }
        if not (specs or table.sample_names):
            # Constant features give a constant model, which reports that it has no skill.
            specs = {
                i: spec
                for i, spec in enumerate(table.schema)
                if problem.settings.includes_feature(spec.name) and spec.column_names
            }
        if not specs:
            return None, np.empty((len(self.train), 0)), np.empty((len(self.test), 0))
        targets = problem.targets[self.train]
        outputs = np.eye(problem.class_count)[targets] if problem.class_count > 2 else 1.0 * targets[:, None]
        encoder, matrix = fit_encoder(
            table.feature_matrix[self.train], specs, outputs, problem.groups[self.train]
        )
        return encoder, matrix, encoder.transform(table.feature_matrix[self.test])

    def get_featurizer(self, vectorizer: VectorizerName) -> Featurizer:
        if vectorizer not in self._featurizers:
            problem, encoder = self.problem, self._encoding[0]
            self._featurizers[vectorizer] = fit_featurizer(
                problem.table, self.train, vectorizer, problem.settings, encoder, self.shared_rows
            )
        return self._featurizers[vectorizer]

    def get_matrices(self, vectorizer: VectorizerName) -> tuple[Float64Array, Float64Array]:
        """Return the feature matrices of the training and the test rows. Only small ones are cached."""
        if vectorizer in self._matrices:
            return self._matrices[vectorizer]
        featurizer, (_, train, test) = self.get_featurizer(vectorizer), self._encoding
        if featurizer.samples:
            sampled = featurizer.transform_samples(self.problem.table, np.r_[self.train, self.test])
            train, test = np.hstack([train, sampled[: len(train)]]), np.hstack([test, sampled[len(train) :]])
        if train.size <= MAX_CACHED_CELLS:
            self._matrices[vectorizer] = train, test
        return train, test

    def prepare_data(self, candidate: Candidate) -> PreparedData:
        problem = self.problem
        featurizer = self.get_featurizer(candidate.vectorizer)
        features, test_features = self.get_matrices(candidate.vectorizer)
        if (key := (candidate.vectorizer, candidate.scaling)) not in self._scalings:
            self._scalings[key] = fit_scaling(
                candidate.scaling, features, featurizer, problem.table.redundant_features
            )
        scaling = self._scalings[key]
        targets, class_count, target_scale, class_map = problem.targets[self.train], 0, None, None
        if problem.class_count:
            present_classes, targets = np.unique(targets, return_inverse=True)
            class_count = len(present_classes)
            class_map = (
                np.eye(problem.class_count)[present_classes] if class_count < problem.class_count else None
            )
        elif candidate.estimator != "erml":
            targets = np.log(targets) if candidate.log_target else targets
            target_scale = TargetScale(
                log=candidate.log_target, centre=targets.mean(), spread=targets.std() or 1.0
            )
            targets = (targets - target_scale.centre) / target_scale.spread
        examples = TrainingSet(
            scaling.transform(features), targets, problem.groups[self.train], class_count, problem.seed
        )
        return PreparedData(self.train, examples, featurizer, scaling, target_scale, class_map, test_features)

    def fit(self, candidate: Candidate) -> PipelineMember:
        return self.prepare_data(candidate).fit(candidate)

    def predict_test_rows(self, candidate: Candidate) -> Float64Array:
        data = self.prepare_data(candidate)
        return data.fit(candidate).predict(data.test_features)


class CrossValidator:
    """Grouped cross-validation, with the same folds for every candidate.

    With `rescale_for_mape`, outputs are multiplied by the factor that minimizes MAPE if that is the metric.
    """

    def __init__(
        self,
        problem: LearningProblem,
        splits: Sequence[Split],
        *,
        rescale_for_mape: bool,
        shared_rows: IndexArray | None = None,
    ) -> None:
        self.problem = problem
        self.rescale_for_mape = rescale_for_mape
        self.fitters = [CandidateFitter(problem, *split, shared_rows) for split in splits]
        self.rows = np.concatenate([split.test for split in splits])
        self.targets = problem.targets[self.rows]

    def run_trial(self, candidate: Candidate) -> Trial:
        outputs = np.concatenate([fitter.predict_test_rows(candidate) for fitter in self.fitters])
        return Trial(candidate, outputs, self.compute_loss(outputs))

    def compute_loss(self, outputs: Float64Array) -> float:
        if not self.problem.class_count:
            outputs = self.fit_calibration(outputs).transform(outputs)
        return compute_search_loss(self.problem.metric, outputs, self.targets)

    def fit_calibration(self, outputs: Float64Array) -> Calibration:
        if self.problem.class_count:
            return fit_platt_scaling(outputs, self.targets, self.problem.groups[self.rows])
        low, high = self.problem.bounds
        if self.rescale_for_mape and self.problem.metric == "mape":
            return ValueCalibration(low=low, high=high, factor=fit_mape_factor(outputs[:, 0], self.targets))
        return ValueCalibration(low=low, high=high)


def subsample_rows(problem: LearningProblem, rows: IndexArray) -> IndexArray:
    """Return the subset of `rows` on which hyperparameters are selected."""
    if len(rows) <= MAX_SEARCH_ROWS:
        return rows
    shuffled = np.random.default_rng(problem.seed).permutation(rows)
    # Retain rare classes and at least five groups.
    selected = [
        shuffled[:MAX_SEARCH_ROWS],
        shuffled[np.unique(problem.groups[shuffled], return_index=True)[1][:5]],
    ]
    for label in range(problem.class_count):
        selected.append(shuffled[problem.targets[shuffled] == label][:MIN_ROWS_PER_CLASS])
    return np.unique(np.concatenate(selected))
