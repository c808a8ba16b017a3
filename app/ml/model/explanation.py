"""The components, feature importances and coefficients of a fitted pipeline."""

from collections import defaultdict
from collections.abc import Sequence

import numpy as np

from app.ml.estimators.pipeline import Pipeline
from app.ml.estimators.predictors import ErmlPredictor, LinearPredictor
from app.ml.features.featurizer import Featurizer
from app.ml.features.table import RecordTable
from app.ml.model.card import Coefficients, Component, Importance
from app.ml.selection.problem import LearningProblem

PERMUTED_ROW_COUNT = 128
MAX_IMPORTANCES = 30
MAX_PERMUTED_DIMENSIONS = 256


def describe_components(pipeline: Pipeline) -> list[Component]:
    return [
        Component(
            estimator=member.estimator,
            vectorizer=member.featurizer.vectorizer,
            log_target=member.target is not None and member.target.log,
            parameters={
                **member.parameters,
                **(member.predictor.diagnostics if isinstance(member.predictor, ErmlPredictor) else {}),
            },
            weight=weight,
        )
        for member, weight in zip(pipeline.members, pipeline.weights, strict=True)
    ]


def compute_importances(pipeline: Pipeline, problem: LearningProblem) -> list[Importance]:
    """Return the mean output change when each feature is permuted, normalized to a sum of 1."""
    rows = np.random.default_rng(problem.seed).permutation(problem.rows)[:PERMUTED_ROW_COUNT]
    changes: dict[str, float] = defaultdict(float)
    matrices = pipeline.compute_features(problem.table, rows)
    for member, weight, features in zip(pipeline.members, pipeline.weights, matrices, strict=True):
        outputs = member.predict(features)
        for name, columns in _group_columns(member.featurizer, problem.table).items():
            permuted = features.copy()
            permuted[:, columns] = np.roll(features[:, columns], 1, axis=0)
            changes[name] += weight * float(np.abs(member.predict(permuted) - outputs).mean())
    total = sum(changes.values())
    ranked = sorted(changes, key=lambda name: -changes[name])[:MAX_IMPORTANCES]
    return [Importance(feature=name, share=changes[name] / total) for name in ranked if changes[name]]


def _group_columns(featurizer: Featurizer, table: RecordTable) -> dict[str, list[int]]:
    """Return the column indices of each named feature, sample statistic, or dimension of a vector sample.

    Features that mix the dimensions, or describe too many of them, are attributed to the whole sample.
    """
    sources = [source for _, source, _ in featurizer.encoder.columns] if featurizer.encoder else []
    for name in featurizer.names[len(sources) :]:
        sample = next((each for each in table.sample_columns if name.startswith(f"{each}.")), None)
        if sample is None:
            sources.append(name)
        else:
            is_wide = len(table.sample_columns[sample]) > MAX_PERMUTED_DIMENSIONS
            sources.append(sample if is_wide else name.rpartition(".")[0])
    groups = defaultdict(list)
    for column, source in enumerate(sources):
        groups[source].append(column)
    return groups


def extract_coefficients(pipeline: Pipeline, classes: Sequence[str]) -> list[Coefficients]:
    """Return the coefficients, or an empty list unless the pipeline is one linear model."""
    member = pipeline.members[0]
    if len(pipeline.members) > 1 or not isinstance(member.predictor, LinearPredictor) or member.scaling.soft:
        return []
    weights = member.predictor.weights * member.scaling.factor[:, None]
    intercepts = member.predictor.intercept - member.scaling.centre @ weights
    labels: Sequence[str | None] = classes
    if member.target is not None:
        weights, intercepts = weights * member.target.spread, intercepts * member.target.spread
        intercepts, labels = intercepts + member.target.centre, [None]
    elif len(classes) == 2:
        weights, intercepts, labels = np.diff(weights), np.diff(intercepts), classes[1:]
    return [
        Coefficients(
            label=label,
            intercept=intercept,
            by_feature=dict(zip(member.featurizer.names, column, strict=True)),
        )
        for label, intercept, column in zip(labels, intercepts.tolist(), weights.T.tolist(), strict=True)
    ]
