"""One age estimate for a person, from a model and the scans and traits that are available."""

from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from app.age.case import DESCRIPTIVE_NAMES, PHASE_NAMES, AgeCase, CaseScan, Trait
from app.age.density import Calibration, Prior
from app.age.evidence import build_evidence
from app.age.phases import PhaseRange, find_phase
from app.age.scans import (
    MeasuredScan,
    check_crop,
    check_side,
    get_mesh_settings,
    get_site,
    is_first_release_model,
    measure_scan,
)
from app.age.schemas import AgeDensity, AgeEstimate, AgeQuery, ReferenceSample, ScanResult, ScanSettings
from app.age.validation import calibrate_output, compute_validated_error, load_calibration
from app.age.warnings import iter_scan_warnings, reword_model_warnings
from app.core.errors import InvalidInput, error_field_context
from app.core.records import Record
from app.ml.features.schema import FeatureSpec
from app.ml.model.card import ModelCard
from app.ml.model.model import Interval, Model, Prediction
from app.registry.model_cache import load_cached_model

# Two sides disagree if their outputs differ by more than this many standard errors of one output.
_MAX_SIDE_DIFFERENCE = 2.0


@dataclass(frozen=True)
class _Observation:
    """One record of the case: a scan with the case's traits, or the traits alone."""

    prediction: Prediction
    warnings: list[str]
    scan: MeasuredScan | None = None


def estimate_age(model_path: Path, case: AgeCase, query: AgeQuery, with_evidence: bool) -> AgeEstimate:
    model, calibration = load_cached_model(model_path), load_calibration(model_path)
    card, features = model.card, _select_features(model.card, case)
    case_scans: list[CaseScan | None] = [*case.scans] or [None]
    observations = [_predict_observation(model, scan, features, query.level) for scan in case_scans]
    outputs = [observation.prediction.value or 0.0 for observation in observations]
    # The errors of a person's two sides are strongly correlated, so their mean is given one side's spread.
    output, intervals = (
        float(np.mean(outputs)),
        [o.prediction.interval for o in observations if o.prediction.interval],
    )
    level = intervals[0].level
    information = _compute_information(model, outputs[0], intervals[0]) if features else 1.0
    prior: Prior = query.prior or "reference"
    calibrated = calibrate_output(calibration, output, prior, information)
    if is_conformal := is_first_release_model(card) and not query.prior:
        age, ages = output, outputs
        low, high = np.mean([(interval.low, interval.high) for interval in intervals], axis=0).tolist()
    else:
        age, (low, high) = calibrated.age_years, calibrated.compute_interval(level)
        ages = [calibrate_output(calibration, each, prior, information).age_years for each in outputs]

    scans = [
        _describe_scan(scan, observation.scan, scan_age, card, with_evidence)
        for scan, observation, scan_age in zip(case.scans, observations, ages, strict=False)
        if observation.scan
    ]
    posterior = calibrated.posterior
    return AgeEstimate(
        age_years=age,
        interval=Interval(low=low, high=high, level=level),
        interval_method="conformal" if is_conformal else "density",
        warnings=[
            *_merge_warnings(case, observations),
            *_iter_side_warnings(case, outputs, ages, calibration),
            *_iter_range_warnings(output, query.over, calibration),
            *_iter_population_warnings(case, card),
        ],
        density=AgeDensity(prior=prior, ages=posterior.ages.tolist(), values=posterior.density.tolist()),
        probability_over={f"{age:g}": posterior.compute_probability_over(age) for age in sorted(query.over)},
        site=get_site(card),
        validated_error=compute_validated_error(model_path, None if is_conformal else prior, level),
        reference=ReferenceSample(
            scans=card.reference.records,
            people=card.reference.groups,
            youngest_years=calibration.ages[0],
            oldest_years=calibration.ages[-1],
            generated=card.generated,
        ),
        features=features,
        scans=scans,
        **{
            name: getattr(scans[0], name)
            for name in ("face", "sha256", "settings", "scan", "evidence")
            if scans
        },
    )


def _select_features(card: ModelCard, case: AgeCase) -> dict[str, Trait]:
    """Return a value, or None, for each of the model's named features."""
    specs = {spec.name.lower(): spec for spec in card.inputs}
    if unknown := sorted(case.trait_names - specs.keys()):
        accepted = ", ".join(dict.fromkeys([*(spec.name for spec in card.inputs), *DESCRIPTIVE_NAMES[:3]]))
        raise InvalidInput(f"features: the model does not use {unknown[0][:100]!r}. It takes {accepted}.")
    given = {name: value for name, value in case.features.items() if value != ""}
    if "sex" in specs:
        # The collection may have written the sex as "F" or as "Female".
        spellings = (
            name for name in specs["sex"].categories if case.sex and name.lower() in (case.sex, case.sex[0])
        )
        given["sex"] = next(spellings, case.sex)
    if case.phase:
        given |= {name: _spell_phase(case.phase, specs[name]) for name in PHASE_NAMES if name in specs}
    if not case.scans and all(given.get(name) is None for name in specs.keys() - {"sex", "population"}):
        raise InvalidInput(f"features: give at least one of {', '.join(spec.name for spec in card.inputs)}.")
    return {spec.name: given.get(name) for name, spec in specs.items()}


def _spell_phase(phase: PhaseRange, spec: FeatureSpec) -> Trait:
    """Return `phase` as the model's training data wrote it: a number, "IV" or "Phase 4"."""
    if spec.type != "category":
        return phase.number
    return next((name for name in spec.categories if find_phase(name) == phase.phase), phase.phase)


def _predict_observation(
    model: Model, scan: CaseScan | None, features: dict[str, Trait], level: float
) -> _Observation:
    card, measured, samples, warnings = model.card, None, {}, []
    if scan:
        with error_field_context(scan.field):
            measured = measure_scan(scan.upload.path, scan.options, get_mesh_settings(card), card)
            check_crop(measured, card)
        check_side(measured, card)
        samples = dict(measured.measurement.record.samples)
        warnings = list(iter_scan_warnings(measured.bone, measured.measurement, card.reference))
    try:
        (prediction,) = model.predict([Record(samples, features)], level)
    except InvalidInput as error:
        raise InvalidInput(f"features: {error.detail.removeprefix('records[0]').lstrip('.: ')}") from error
    return _Observation(prediction, [*reword_model_warnings(prediction.warnings, card), *warnings], measured)


def _compute_information(model: Model, output: float, interval: Interval) -> float:
    """Return the fraction of a complete record's information that a record with gaps has."""
    assert model.conformal is not None
    low, high, _ = model.conformal.compute_intervals(np.array([output]), interval.level)
    return min(float((high[0] - low[0]) / max(interval.high - interval.low, 1e-9)) ** 2, 1.0)


def _describe_scan(
    scan: CaseScan, measured: MeasuredScan, age_years: float, card: ModelCard, with_evidence: bool
) -> ScanResult:
    options, record, settings = measured.bone.options, measured.measurement.record, get_mesh_settings(card)
    return ScanResult(
        field=scan.field,
        filename=scan.upload.filename,
        sha256=scan.upload.sha256,
        age_years=age_years,
        face=measured.face,
        settings=ScanSettings(
            side=options.side,
            units=options.units,
            crop=str(options.crop) if options.crop else None,
            align=settings.align,
            samples=list(record.samples),
            region="face" if measured.face else "scan",
            exclude=[str(sphere) for sphere in options.exclude],
        ),
        scan={
            name: fact
            for name, fact in measured.measurement.facts.items()
            if name not in ("side", "site", "region")
        },
        evidence=build_evidence(measured.bone, record, card.reference) if with_evidence else None,
    )


def _merge_warnings(case: AgeCase, observations: list[_Observation]) -> list[str]:
    """List once what applies to both sides, and name the side for the rest."""
    common = [
        text for text in observations[0].warnings if all(text in other.warnings for other in observations)
    ]
    return common + [
        f"{scan.field.capitalize()} side: {text}"
        for scan, observation in zip(case.scans, observations, strict=False)
        for text in observation.warnings
        if text not in common
    ]


def _iter_side_warnings(
    case: AgeCase, outputs: list[float], ages: list[float], calibration: Calibration
) -> Iterator[str]:
    if len(outputs) < 2:
        return
    if case.scans[0].upload.sha256 == case.scans[1].upload.sha256:
        yield "The left and the right scan are the same file."
    scale = np.interp(np.mean(outputs), calibration.means, calibration.scales)
    if abs(outputs[0] - outputs[1]) > _MAX_SIDE_DIFFERENCE * scale:
        yield (
            f"The left and right sides disagree: alone, they give {ages[0]:.0f} and {ages[1]:.0f} years. "
            "Check that both are from one person and that neither is damaged. The estimate combines them."
        )


def _iter_range_warnings(output: float, thresholds: list[float], calibration: Calibration) -> Iterator[str]:
    youngest, oldest = calibration.ages[[0, -1]]
    ages = f"the reference sample's ages ({youngest:g} to {oldest:g} years)"
    if not youngest <= output <= oldest:
        direction = "younger" if output < youngest else "older"
        yield (
            f"The bone points outside {ages}, where the model was never tested. The person may be "
            f"{direction}."
        )
    for threshold in thresholds:
        if not youngest < threshold < oldest:
            yield (
                f"The threshold of {threshold:g} years is not inside {ages}. Its probability follows from "
                "that range alone and is no evidence about this person."
            )


def _iter_population_warnings(case: AgeCase, card: ModelCard) -> Iterator[str]:
    slices = {
        name.lower(): {value.lower() for value in values} for name, values in card.reference.slices.items()
    }
    if (
        case.sex
        and slices.get("sex")
        and not slices["sex"] & {case.sex, case.sex[0]}
        and slices["sex"] <= {"f", "m", "female", "male"}
    ):
        yield f"The reference sample has no {case.sex} individuals, so the interval may not hold."
    if (
        case.population
        and slices.get("population")
        and case.population.strip().lower() not in slices["population"]
    ):
        yield (
            "The case's population is not in the reference sample, so the estimate may be biased and the "
            "interval too narrow."
        )
