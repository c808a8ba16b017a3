"""Predictions and features for records that arrive as JSON."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import IO

from pydantic import JsonValue

from app.api.bodies import JsonBody, translate_temp_file_errors
from app.audit.truncation import truncate_result
from app.core.errors import error_field_context
from app.core.records import DEFAULT_SAMPLE, Record
from app.core.validation import parse_json
from app.ml.model.model import Model
from app.prediction.batches import CsvWriter, JsonWriter, predict_batch
from app.prediction.features import FeaturesResponse, describe_record
from app.prediction.schemas import PredictRequest, SampleInput
from app.prediction.service import PredictionService
from app.registry.model_cache import ModelReference, load_cached_model

# Up to this many records, dispatching to the pool costs more than predicting.
_MAX_LIGHT_RECORDS = 8
# Predictions are written in batches, because those of a 100-class model take 6 KB each in memory.
_BATCH_SIZE = 5000


@dataclass(frozen=True)
class ResponseOptions:
    reference: ModelReference
    # The names of a positional `features` list.
    feature_names: Sequence[str]
    level: float | None
    as_csv: bool


def parse_light_request(body: JsonBody) -> PredictRequest | None:
    """Return the request if it is small enough to predict on the event loop."""
    if isinstance(body.source, Path):
        return None
    request = parse_json(PredictRequest, body.source)
    return request if len(request.records) <= _MAX_LIGHT_RECORDS else None


def _name_record(offset: int, index: int) -> str:
    return f"records[{offset + index}]"


def write_response(
    model: Model, request: PredictRequest, options: ResponseOptions, output: IO[str]
) -> JsonValue:
    """Write the response as JSON or CSV, and return the answer of its audit entry."""
    records, ids = [], [record.id for record in request.records]
    for index, record in enumerate(request.records):
        with error_field_context(f"records.{index}"):
            records.append(record.build_record(options.feature_names))
    writer = CsvWriter(output, model.card) if options.as_csv else JsonWriter(output, options.reference)
    level = request.level or options.level
    audited: list[JsonValue] = []
    for start in range(0, len(records), _BATCH_SIZE):
        batch = slice(start, start + _BATCH_SIZE)
        predictions = predict_batch(model, records[batch], level, partial(_name_record, start))
        writer.write_predictions(ids[batch], predictions)
        audited += [item.value if item.label is None else item.label for item in predictions]
    if isinstance(writer, JsonWriter):
        writer.finish_response()
    return truncate_result({"predictions": audited})


def write_response_file(
    model_path: Path, body: JsonBody, options: ResponseOptions, output_path: Path
) -> tuple[JsonValue, str]:
    """Return the audit entry's answer and the body's SHA-256. Call it in a worker process."""
    model, request = load_cached_model(model_path), parse_json(PredictRequest, body.read_bytes())
    with translate_temp_file_errors(), output_path.open("w", encoding="utf-8", newline="") as output:
        return write_response(model, request, options, output), body.compute_sha256()


def _describe_sample(body: JsonBody, model: tuple[Path, ModelReference] | None) -> FeaturesResponse:
    sample = parse_json(SampleInput, body.read_bytes()).build_sample()
    return describe_record(Record({DEFAULT_SAMPLE: sample}), model)


async def describe_sample(
    service: PredictionService, reference: str | None, body: JsonBody
) -> FeaturesResponse:
    served = await service.resolve_model(reference, kind="sample") if reference else None
    model = (served.path, served.reference) if served else None
    if isinstance(body.source, bytes):
        return _describe_sample(body, model)
    return await service.pool.run(_describe_sample, body, model)
