"""What every prediction route needs: model resolution, the process pool and the audit log."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Annotated

from pydantic import JsonValue

from app.api.dependencies import inject_service
from app.audit.repository import AuditEntry, Caller
from app.audit.writer import AuditWriter
from app.core.errors import InvalidInput
from app.core.records import Kind
from app.core.request_pool import RequestPool
from app.ml.features.input_summary import collect_input_summary
from app.prediction.drift.monitor import DriftMonitor
from app.registry.model_cache import ModelCache, ServedModel
from app.registry.repository import ModelRepository


@dataclass(frozen=True)
class PredictionService:
    models: ModelRepository
    model_cache: ModelCache
    pool: RequestPool
    audit_writer: AuditWriter
    drift: DriftMonitor

    async def resolve_model(self, reference: str, *, kind: Kind | None = None) -> ServedModel:
        served = await self.model_cache.get(reference)
        if kind and served.model.card.kind != kind:
            raise InvalidInput(
                f"model: '{served.name}' was trained on {served.model.card.kind} records; "
                f"this route needs a {kind} model.",
                code="wrong_model_kind",
            )
        return served

    async def run_prediction[*Arguments, Result](
        self,
        served: ServedModel,
        function: Callable[[*Arguments], Result],
        *arguments: *Arguments,
        inline: bool = False,
    ) -> Result:
        """Call `function` in the pool, unless `inline`. The records that it predicts count toward drift."""
        if inline:
            result, summary = collect_input_summary(function, *arguments)
        else:
            result, summary = await self.pool.run(collect_input_summary, function, *arguments)
        self.drift.add_summary(served.reference, summary)
        return result

    async def write_audit_entry(
        self,
        caller: Caller,
        action: str,
        *,
        model: ServedModel | None = None,
        inputs: Mapping[str, str],
        answer: JsonValue,
    ) -> None:
        """`inputs` are SHA-256 hashes by field. `answer` must not contain document content."""
        name, version = (model.name, model.version) if model else (None, None)
        await self.audit_writer.write_entry(
            AuditEntry(action, caller.key, caller.request_id, name, version, inputs, answer)
        )


ServiceDep = Annotated[PredictionService, inject_service(PredictionService)]
