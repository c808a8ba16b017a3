"""Runs matches in the process pool and writes their audit entries."""

import asyncio
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Literal

from prometheus_client import Counter
from pydantic import Field, JsonValue

from app.api.multipart import Upload
from app.audit.repository import Caller, name_file_hashes
from app.core.errors import InvalidInput, LimitExceeded, SamplewiseError, UnsupportedFormat
from app.matching.decision import MatchResult, get_extraction_settings, match_with_evidence
from app.matching.evidence import PageEvidence, UnpairedPage, render_evidence, render_unpaired_pages
from app.matching.parameters import MatchParameters
from app.matching.vision.documents import ScanPairSettings, compare_documents
from app.prediction.features import FeaturesResponse, describe_record
from app.prediction.service import PredictionService
from app.registry.model_cache import ModelReference, ServedModel, load_cached_model

# The files of the fields `mobile` and `standard`, each in page order.
type Uploads = Mapping[str, Sequence[Upload]]
type FilePaths = Mapping[str, Sequence[Path]]

_AUDITED_FIELDS = {"decision", "probability", "reason_codes", "differences", "unverified", "thresholds"}
_DECISIONS = Counter("samplewise_match_decisions", "Completed matches", ["decision", "model", "version"])
_REASONS = Counter(
    "samplewise_match_reasons", "Matches with a reason code", ["reason_code", "model", "version"]
)


class MatchResponse(MatchResult):
    """The document is a match only if every page is; its probability is that of its least likely page."""

    id: str | None = Field(
        None, description="Present if `keep` stored the match.", exclude_if=lambda value: value is None
    )
    model: ModelReference
    evidence: list[PageEvidence] | None = Field(
        None, description="With `evidence=true`: images of each pair of pages."
    )
    unpaired_pages: list[UnpairedPage] | None = Field(
        None, description="With `evidence=true`: images of the pages that have no partner."
    )


def match_files(
    model_path: Path,
    reference: ModelReference,
    paths: FilePaths,
    parameters: MatchParameters,
    evidence_pages: int = 0,
) -> MatchResponse:
    """Match `paths` with the model file at `model_path`. Call it in a worker process."""
    options = parameters.build_comparison_options(with_evidence=evidence_pages > 0)
    model = load_cached_model(model_path)
    result, pairs = match_with_evidence(model, paths["mobile"], paths["standard"], parameters, options)
    response = MatchResponse(**dict(result), model=reference)
    if evidence_pages:
        response.evidence = render_evidence(pairs, result, evidence_pages)
        response.unpaired_pages = render_unpaired_pages(paths, result)
    return response


def summarize_for_audit(response: MatchResponse, parameters: MatchParameters) -> dict[str, JsonValue]:
    """Return the `answer` of an audit entry, with the parameters that exempted marks from the decision."""
    exemptions = parameters.model_dump(mode="json", include={"allow", "ignore"}, exclude_defaults=True)
    return response.model_dump(mode="json", include=_AUDITED_FIELDS) | exemptions


def count_decision(response: MatchResponse) -> None:
    model = response.model
    _DECISIONS.labels(response.decision, model.name, model.version).inc()
    for reason_code in set(response.reason_codes):
        _REASONS.labels(reason_code, model.name, model.version).inc()


def _get_paths(uploads: Uploads) -> FilePaths:
    return {field: [file.path for file in files] for field, files in uploads.items()}


class MatchRunner:
    """Runs the matches of one request, which share a caller, a model and parameters."""

    def __init__(
        self, service: PredictionService, caller: Caller, served: ServedModel, parameters: MatchParameters
    ) -> None:
        self.service, self._caller, self._served, self._parameters = service, caller, served, parameters

    async def compute_match(self, uploads: Uploads, evidence_pages: int = 0) -> MatchResponse:
        path, reference = self._served.path, self._served.reference
        return await self.service.run_prediction(
            self._served, match_files, path, reference, _get_paths(uploads), self._parameters, evidence_pages
        )

    async def audit_match(self, uploads: Uploads, response: MatchResponse) -> None:
        await self.service.write_audit_entry(
            self._caller,
            "match",
            model=self._served,
            inputs=name_file_hashes({field: [file.sha256 for file in uploads[field]] for field in uploads}),
            answer=summarize_for_audit(response, self._parameters),
        )
        count_decision(response)

    async def run_match(self, uploads: Uploads, evidence_pages: int = 0) -> MatchResponse:
        response = await self.compute_match(uploads, evidence_pages)
        await self.audit_match(uploads, response)
        return response


class MatchBatch:
    """Matches pairs as they are added. Audit entries are written only by `collect_results`."""

    def __init__(self, runner: MatchRunner) -> None:
        self._runner = runner
        # Limit concurrency to the pool size, so that single requests are not starved.
        self._semaphore = asyncio.Semaphore(runner.service.pool.size)
        self._tasks: list[tuple[Uploads, asyncio.Task[MatchResponse]]] = []

    def __len__(self) -> int:
        return len(self._tasks)

    def add_pair(self, uploads: Uploads) -> None:
        self._tasks.append((uploads, asyncio.create_task(self._match_pair(uploads))))

    async def _match_pair(self, uploads: Uploads) -> MatchResponse:
        async with self._semaphore:
            return await self._runner.compute_match(uploads)

    async def collect_results(self) -> list[MatchResponse | SamplewiseError]:
        """Return one item per pair, in order. Input errors are returned; other errors are raised."""
        results: list[MatchResponse | SamplewiseError] = []
        for uploads, task in self._tasks:
            try:
                response = await task
            except (InvalidInput, UnsupportedFormat, LimitExceeded) as error:
                results.append(error)
            else:
                await self._runner.audit_match(uploads, response)
                results.append(response)
        return results

    async def aclose(self) -> None:
        for _, task in self._tasks:
            task.cancel()
        await asyncio.gather(*(task for _, task in self._tasks), return_exceptions=True)


def _describe_in_worker(
    paths: FilePaths, settings: ScanPairSettings, model: tuple[Path, ModelReference] | None
) -> FeaturesResponse:
    return describe_record(compare_documents(paths["mobile"], paths["standard"], settings).record, model)


def resolve_extraction_settings(
    served: ServedModel | None, orb: Literal["ink", "paper"] | None
) -> ScanPairSettings:
    if served is None:
        return ScanPairSettings(orb=orb) if orb else ScanPairSettings()
    settings = get_extraction_settings(served.model.card)
    if orb not in (None, settings.orb):
        raise InvalidInput(
            f"orb: '{served.name}' was trained with orb={settings.orb}. Omit `orb` or `model`."
        )
    return settings


async def describe_pair(
    service: PredictionService, served: ServedModel | None, uploads: Uploads, settings: ScanPairSettings
) -> FeaturesResponse:
    model = (served.path, served.reference) if served else None
    return await service.pool.run(_describe_in_worker, _get_paths(uploads), settings, model)
