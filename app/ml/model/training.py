"""Training: labeled records to an evaluated model."""

from collections.abc import Mapping, Sequence
from importlib.metadata import version

import numpy as np
from numpy.typing import NDArray
from pydantic import JsonValue

from app.core.process_pool import ProgressCallback
from app.core.records import IndexArray, LabeledRecords, Labels, LearningRules
from app.ml.evaluation.cross_validation import cross_validate
from app.ml.evaluation.holdout import fit_problem_conformal, ignore_progress
from app.ml.evaluation.metrics import compute_baseline_outputs
from app.ml.evaluation.missing_values import fit_missing_value_calibration
from app.ml.evaluation.reports import Skill
from app.ml.evaluation.summary import build_evaluation
from app.ml.features.ranges import count_observations, fit_ranges
from app.ml.model.card import Measuring, ModelCard
from app.ml.model.explanation import compute_importances, describe_components, extract_coefficients
from app.ml.model.inputs import check_covariates, list_unused_columns
from app.ml.model.model import HoldoutOutputs, Model
from app.ml.model.options import LearningOptions, TrainOptions
from app.ml.model.reference import describe_reference
from app.ml.model.targets import build_learning_problem, describe_leaks, read_targets
from app.ml.selection.learners import fit_learner

LIBRARIES = ("samplewise", "numpy", "scipy", "scikit-learn")
GENERATED_WARNING = "This model learned from generated data. It is a demonstration, and not for casework."


def check_trainable(
    labels: Labels, options: LearningOptions, rules: LearningRules, feature_names: Sequence[str] = ()
) -> None:
    """Raise `InvalidInput` if training would reject `labels` or `options`. No file is needed."""
    read_targets(labels, options, rules)
    check_covariates(labels, feature_names, options.covariates)


def train_model(
    data: LabeledRecords,
    options: TrainOptions,
    *,
    measuring: Measuring | None = None,
    facts: Sequence[Mapping[str, JsonValue]] = (),
    progress: ProgressCallback = ignore_progress,
) -> Model:
    targets = read_targets(data.labels, options, data.rules)
    problem = build_learning_problem(data, targets, options)
    holdout, skill, method = cross_validate(options.learner, problem, progress)
    evaluation = build_evaluation(
        holdout,
        metric=targets.metric,
        classes=targets.classes,
        slices=data.labels.slices,
        method=method,
        seed=options.seed,
    )
    evaluation.skill = skill

    progress("fitting", 0, 1)
    pipeline = fit_learner(options.learner, problem, problem.rows).pipeline
    calibration, is_unadjusted = None, np.ones(len(holdout.rows), dtype=bool)
    if encoder := pipeline.members[0].featurizer.encoder:
        calibration = fit_missing_value_calibration(
            problem, encoder.indices, holdout.rows, holdout.outputs, holdout.masks, holdout.masked_outputs
        )
        is_unadjusted = calibration.assign_bins(problem.table.feature_matrix[holdout.rows]) < 0
    conformal = fit_problem_conformal(problem, holdout.rows[is_unadjusted], holdout.outputs[is_unadjusted])
    used_samples = sorted(
        {sample.name for member in pipeline.members for sample in member.featurizer.samples}
    )
    low, high = (bound if np.isfinite(bound) else None for bound in targets.bounds)
    card = ModelCard(
        kind=data.kind,
        task=targets.task,
        learner=options.learner,
        vectorizer=pipeline.members[0].featurizer.vectorizer,
        metric=targets.metric,
        options=TrainOptions(**problem.settings.model_dump(include=set(TrainOptions.model_fields))),
        classes=targets.classes,
        positive_class=targets.classes[1] if len(targets.classes) == 2 else None,
        target_min=low,
        target_max=high,
        widest_level=None if conformal is None else conformal.widest_level,
        samples=problem.table.sample_names,
        sample_columns={name: list(columns) for name, columns in problem.table.sample_columns.items()},
        feature_names=[
            spec.name
            for spec in problem.table.schema
            if spec.name in data.feature_names
            or isinstance(problem.table.records[0].features[spec.name], float)
        ],
        inputs=list(problem.table.schema),
        unused_columns=list_unused_columns(problem.table, data.labels, problem.settings),
        measuring=measuring,
        generated=data.generated,
        warnings=[GENERATED_WARNING] * data.generated
        + _build_skill_warnings(skill)
        + describe_leaks(problem),
        reference=describe_reference(problem, data.labels, facts),
        evaluation=evaluation,
        components=describe_components(pipeline),
        importances=compute_importances(pipeline, problem),
        coefficients=extract_coefficients(pipeline, targets.classes),
        libraries={name: version(name) for name in LIBRARIES},
    )
    model = Model(
        card=card,
        pipeline=pipeline,
        conformal=conformal,
        missing_value_calibration=calibration,
        ranges=fit_ranges(problem.table, used_samples, problem.groups, problem.settings),
        held_out=HoldoutOutputs(
            rows=holdout.rows,
            outputs=holdout.outputs,
            targets=holdout.targets,
            flags=_collect_flags(facts, holdout.rows),
        ),
        trivial=compute_baseline_outputs(targets.metric, problem.class_count, problem.targets),
        always_present=[name for name in used_samples if all(problem.table.get_samples(name))],
        min_sample_sizes={
            name: min(map(count_observations, filter(None, problem.table.get_samples(name))))
            for name in used_samples
            if measuring is None
        },
    )
    progress("fitting", 1, 1)
    return model


def _collect_flags(
    facts: Sequence[Mapping[str, JsonValue]], rows: IndexArray
) -> dict[str, NDArray[np.bool_]]:
    return {
        name: np.array([facts[row][name] for row in rows], dtype=bool)
        for name in (facts[0] if facts else ())
        if all(isinstance(each.get(name), bool) for each in facts)
    }


def _build_skill_warnings(skill: Skill) -> list[str]:
    if skill.clear:
        return []
    return [
        "This model shows no skill: on records that it did not learn from, it was not clearly better than a "
        f"baseline that ignores the input (gain in {skill.metric} {skill.gain:.3g}, "
        f"95% interval {skill.low:.3g} to {skill.high:.3g}). Do not rely on it."
    ]
