"""The age estimation and mesh feature services."""

import asyncio
import math
from dataclasses import dataclass
from functools import lru_cache
from pathlib import Path
from typing import Annotated

from pydantic import ValidationError

from app.age.case import AgeCase
from app.age.dataset_rules import MAX_AGE_YEARS
from app.age.estimate import estimate_age
from app.age.geometry.settings import REGION_SAMPLES, MeshSettings
from app.age.phases import PHASE_LEVEL, PhaseRange
from app.age.scans import get_mesh_settings, measure_scan
from app.age.schemas import (
    AgeEstimate,
    AgeQuery,
    AgeResponse,
    AgeSummary,
    MeshFeatures,
    MeshFeaturesQuery,
)
from app.api.dependencies import inject_service
from app.audit.repository import Caller
from app.core.errors import Conflict, InvalidInput, error_field_context
from app.core.text import format_names
from app.core.validation import convert_validation_errors
from app.datasets.contents import read_contents
from app.formats.meshes.options import ScanOptions
from app.formats.meshes.sites import PUBIC_SYMPHYSIS
from app.ml.model.card import ModelCard
from app.ml.model.model import Interval
from app.prediction.features import describe_record
from app.prediction.service import PredictionService
from app.registry.model_cache import ModelReference, ServedModel, load_cached_model
from app.storage.blob_store import BlobStore

_MAX_SEARCHED_MODELS = 50
_AUDITED_FIELDS = {
    "age_years", "interval", "warnings", "settings", "face", "probability_over", "features", "suchey_brooks"
}  # fmt: skip


@dataclass(frozen=True)
class AgeService:
    predictor: PredictionService
    blobs: BlobStore

    async def resolve_model(self, reference: str) -> ServedModel:
        served = await self.predictor.resolve_model(reference)
        if not _estimates_age(served.model.card):
            raise InvalidInput(
                f"model: '{served.name}' does not estimate ages. This route needs a mesh or vector model "
                f"whose targets are numbers from 0 to {MAX_AGE_YEARS}.",
                code="wrong_model_kind",
            )
        return served

    async def estimate(
        self, caller: Caller, served: ServedModel | None, case: AgeCase, query: AgeQuery, *, evidence: bool
    ) -> AgeResponse:
        """Estimate with `served`, or else with the only model that fits the case, or else from its phase."""
        if not served and (case.scans or case.trait_names or not case.phase):
            served = await self._find_model(case)
        in_training_data = None
        if served:
            _check_inputs(served, case)
            estimate = await self.predictor.run_prediction(
                served, estimate_age, served.path, case, query, evidence
            )
            if in_training_data := await asyncio.to_thread(
                self._is_in_training_data, served, case, query.case
            ):
                estimate.warnings.append(
                    "This case is in the model's training data. The model was given its age, so the "
                    "estimate is not an independent result."
                )
            if case.phase and not _overlaps_phase_range(estimate.interval, case.phase):
                estimate.warnings.append(
                    "The interval does not overlap the range of the Suchey-Brooks phase."
                )
        else:
            estimate = _estimate_from_phase(case, query)
        response = AgeResponse(
            **dict(estimate),
            model=served.reference if served else None,
            sex=case.sex,
            population=case.population,
            suchey_brooks=case.phase,
            in_training_data=in_training_data,
            summary=_summarize_estimate(estimate),
        )
        await self.predictor.write_audit_entry(
            caller,
            "age",
            model=served,
            inputs={scan.field: scan.upload.sha256 for scan in case.scans},
            answer=response.model_dump(mode="json", include=_AUDITED_FIELDS) | {"prior": query.prior},
        )
        return response

    async def _find_model(self, case: AgeCase) -> ServedModel | None:
        """Return the only model that fits, or None if a phase can stand in. No age model is built in."""
        list_names = self.predictor.models.list_names
        if case.trait_names and not case.scans:
            names = []
            for name in (await asyncio.to_thread(list_names, kind="vector"))[:_MAX_SEARCHED_MODELS]:
                card = (await self.predictor.resolve_model(name)).model.card
                if _estimates_age(card) and case.trait_names <= {spec.name.lower() for spec in card.inputs}:
                    names.append(name)
        else:
            names = await asyncio.to_thread(list_names, kind="mesh")
        if len(names) > 1:
            choices = format_names(names)
            raise Conflict(
                f"model: there are several age models ({choices}). Name one.", code="model_required"
            )
        if not names and not case.phase:
            raise Conflict(
                "There is no age model for this input: Samplewise ships none. Train one on your reference "
                "collection: upload it with `samplewise datasets upload NAME DIRECTORY --kind mesh` (POST "
                "/v1/datasets), then run `samplewise train NAME MODEL` (POST /v1/jobs). To try it out, "
                "`samplewise example bones DIRECTORY` generates a dataset. A Suchey-Brooks `phase` needs "
                "no model.",
                code="no_model",
            )
        return await self.resolve_model(names[0]) if names else None

    def _is_in_training_data(self, served: ServedModel, case: AgeCase, case_reference: str) -> bool | None:
        dataset = self.predictor.models.get_version(f"{served.name}@{served.version}").dataset
        if dataset is None:
            return None
        identifiers = _load_identifiers(self.blobs.get_local_path(dataset.sha256))
        return not identifiers.isdisjoint(
            [case_reference.strip().casefold(), *(s.upload.sha256 for s in case.scans)]
        )


AgeServiceDep = Annotated[AgeService, inject_service(AgeService)]


@lru_cache(maxsize=16)
def _load_identifiers(contents_path: Path) -> frozenset[str]:
    """Return a dataset's file hashes, and its record and group names except plain numbers."""
    contents = read_contents(contents_path)
    names = (*contents.labels.ids, *(contents.labels.groups or ()))
    hashes = (sha256 for files in contents.files for sha256 in files.values())
    return frozenset([*hashes, *(name.casefold() for name in names if name and not name.isdigit())])


def _estimates_age(card: ModelCard) -> bool:
    ages = card.reference.target
    return ages is not None and (
        card.kind == "mesh" or (card.kind == "vector" and ages.low >= 0 and ages.high <= MAX_AGE_YEARS)
    )


def _check_inputs(served: ServedModel, case: AgeCase) -> None:
    if served.model.card.kind == "mesh" and not case.scans:
        raise InvalidInput(
            "mesh: missing. Send a scan as the multipart field `mesh`, or as `left` and `right`."
        )
    if served.model.card.kind == "vector" and case.scans:
        raise InvalidInput(
            f"model: '{served.name}' takes scored traits in `features`, and no scan.", code="wrong_model_kind"
        )


def _overlaps_phase_range(interval: Interval, phase: PhaseRange) -> bool:
    return interval.low <= phase.high_years and phase.low_years <= interval.high


def _estimate_from_phase(case: AgeCase, query: AgeQuery) -> AgeEstimate:
    assert case.phase is not None
    warnings = []
    if case.scans or case.trait_names:
        warnings.append(
            "No model exists for the scan or traits, so they were not used. The result is the phase's."
        )
    if query.prior or query.over or query.level != PHASE_LEVEL:
        warnings.append("A phase has only its published 95% range: prior, over and level need a model.")
    if case.sex is None:
        warnings.append("The sex is not given, so the range spans the published ranges of both sexes.")
    return AgeEstimate(
        age_years=case.phase.mean_years,
        interval=Interval(low=case.phase.low_years, high=case.phase.high_years, level=PHASE_LEVEL),
        interval_method="suchey_brooks",
        warnings=warnings,
        site=PUBIC_SYMPHYSIS,
    )


def _summarize_estimate(estimate: AgeEstimate) -> AgeSummary:
    interval, error = estimate.interval, estimate.validated_error
    return AgeSummary(
        age=f"{math.floor(estimate.age_years + 0.5)} years",
        interval=f"{math.floor(interval.low + 1e-9)} to {math.ceil(interval.high - 1e-9)} years",
        level=f"{math.floor(1000 * interval.level + 1e-6) / 10:g}%",
        mean_error=f"{error.mae_years:.1f} years" if error else None,
        probability_over={
            age: "below 1%"
            if probability < 0.01
            else "above 99%"
            if probability > 0.99
            else f"{probability:.0%}"
            for age, probability in estimate.probability_over.items()
        },
    )


def resolve_feature_settings(served: ServedModel | None, query: MeshFeaturesQuery) -> MeshSettings:
    """Return the requested samples (default: all). A model adds its own samples and fixes the rest."""
    align, region = query.align, query.region
    samples = ",".join(query.samples).lower().replace(",", " ").split()
    if served:
        own = get_mesh_settings(served.model.card)
        for name, requested, used in (("align", align, own.align), ("region", region, own.region)):
            if requested not in (None, used):
                raise InvalidInput(f"{name}: the model uses {name}={used}. Omit this parameter.")
        align, region, samples = own.align, own.region, [*samples, *own.samples]
    elif not samples and align != "none":
        samples = list(REGION_SAMPLES[region or "scan"])
    try:
        return MeshSettings(
            align=align or "auto", region=region or "scan", samples=list(dict.fromkeys(samples))
        )
    except ValidationError as error:
        raise convert_validation_errors(
            [{**detail, "loc": ["samples"]} for detail in error.errors()]
        ) from None


def extract_mesh_features(
    model: tuple[Path, ModelReference] | None, mesh: Path, options: ScanOptions, settings: MeshSettings
) -> MeshFeatures:
    with error_field_context("mesh"):
        scan = measure_scan(mesh, options, settings, load_cached_model(model[0]).card if model else None)
    facts = dict(scan.measurement.facts)
    features = describe_record(scan.measurement.record, model)
    return MeshFeatures(**dict(features), triangles=facts.pop("triangles"), scan=facts, face=scan.face)
