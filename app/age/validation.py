"""A model's calibrated estimate, and how such estimates fare on the people held out from its training."""

from dataclasses import dataclass
from functools import lru_cache
from pathlib import Path

import numpy as np

from app.age.density import AgePosterior, Calibration, Prior
from app.age.schemas import AgeBandError, ValidatedError
from app.core.privacy import merge_small_bands
from app.core.records import Float64Array
from app.ml.evaluation.reports import Coverage
from app.ml.model.model import Model
from app.registry.model_cache import load_cached_model

_FOLD_COUNT = 5
_MAX_VALIDATED_RECORDS = 1000


@dataclass(frozen=True)
class CalibratedAge:
    age_years: float
    posterior: AgePosterior

    def compute_interval(self, level: float) -> tuple[float, float]:
        low, high = self.posterior.compute_interval(level)
        return min(low, self.age_years), max(high, self.age_years)


def calibrate_output(
    calibration: Calibration, output: float, prior: Prior, information: float = 1.0
) -> CalibratedAge:
    """The model's own output is already the estimate for the reference prior; others take the median."""
    posterior = calibration.compute_posterior(output, prior, information)
    if prior == "reference":
        return CalibratedAge(float(np.clip(output, *calibration.ages[[0, -1]])), posterior)
    return CalibratedAge(posterior.compute_median(), posterior)


@lru_cache(maxsize=16)
def load_calibration(model_path: Path) -> Calibration:
    return _fit_calibration(load_cached_model(model_path), slice(None))


@lru_cache(maxsize=64)
def compute_validated_error(model_path: Path, prior: Prior | None, level: float) -> ValidatedError:
    """Score the estimates under `prior`; None scores the model's own outputs and conformal intervals."""
    model = load_cached_model(model_path)
    evaluation, reference = model.card.evaluation, model.card.reference
    span = reference.target
    assert span is not None and model.conformal is not None
    rows = np.argsort(model.held_out.targets, kind="stable")
    rows = rows[:: (len(rows) - 1) // _MAX_VALIDATED_RECORDS + 1]
    outputs, targets = model.held_out.outputs[rows, 0], model.held_out.targets[rows]
    levels = [
        min(each, model.conformal.widest_level) for each in (level, *(c.level for c in evaluation.coverage))
    ]
    if prior is None:
        ages = outputs
        intervals = np.array([model.conformal.compute_intervals(outputs, each)[:2] for each in levels])
    else:
        # Equal ages stay in one fold, so a person's two sides do not calibrate each other's intervals.
        folds = np.unique(model.held_out.targets, return_inverse=True)[1] % _FOLD_COUNT
        calibrations = {fold: _fit_calibration(model, folds != fold) for fold in set(folds.tolist())}
        estimates = [
            calibrate_output(calibrations[folds[row]], out, prior)
            for row, out in zip(rows, outputs, strict=True)
        ]
        ages = np.array([estimate.age_years for estimate in estimates])
        intervals = np.array(
            [[estimate.compute_interval(each) for estimate in estimates] for each in levels]
        ).swapaxes(1, 2)
    errors = ages - targets
    is_covered = (intervals[:, 0] <= targets + 1e-9) & (targets - 1e-9 <= intervals[:, 1])
    coverage = [
        Coverage(
            level=reported.level,
            supported_level=levels[index],
            coverage=is_covered[index].mean(),
            mean_width=np.diff(intervals[index], axis=0).mean(),
        )
        for index, reported in enumerate(evaluation.coverage, start=1)
    ]
    # A model file has no groups. Rows are sorted by age, so one person's records are adjacent.
    people = np.arange(len(rows)) * reference.groups // reference.records
    edges = merge_small_bands(np.linspace(span.low, span.high, 4), targets, people)
    return ValidatedError(
        method=evaluation.method,
        mae_years=np.abs(errors).mean() if prior else evaluation.scores.mae,
        rmse_years=np.sqrt(np.square(errors).mean()) if prior else evaluation.scores.rmse,
        bias_years=errors.mean() if prior else evaluation.scores.bias,
        trivial_mae_years=evaluation.trivial.mae,
        better_than_trivial=evaluation.skill.clear,
        coverage=coverage if prior else evaluation.coverage,
        by_age=_summarize_bands(edges, targets, errors, is_covered[0]),
    )


def _fit_calibration(model: Model, rows: slice | np.ndarray) -> Calibration:
    reference, held_out = model.card.reference, model.held_out
    assert reference.target is not None
    targets = held_out.targets[rows]
    people = round(reference.groups * len(targets) / reference.records)
    return Calibration.fit(
        held_out.outputs[rows, 0], targets, people, (reference.target.low, reference.target.high)
    )


def _summarize_bands(
    edges: Float64Array, targets: Float64Array, errors: Float64Array, is_covered: np.ndarray
) -> list[AgeBandError]:
    bands = np.digitize(targets, edges[1:-1])
    return [
        AgeBandError(
            low_years=edges[band],
            high_years=edges[band + 1],
            records=int(mask.sum()),
            mae_years=np.abs(errors[mask]).mean(),
            bias_years=errors[mask].mean(),
            coverage=is_covered[mask].mean(),
        )
        for band in range(len(edges) - 1)
        if (mask := bands == band).any()
    ]
