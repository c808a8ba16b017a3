"""Predictions for a file in the dataset's own format. These functions run in a process pool."""

from collections.abc import Iterator, Sequence
from functools import partial
from pathlib import Path

from pydantic import BaseModel, Field

from app.core.errors import LimitExceeded
from app.core.process_pool import ProgressCallback
from app.formats.tables.row_errors import quote_text
from app.ml.model.model import Model, Prediction
from app.prediction.batches import CsvWriter, JsonWriter, predict_batch
from app.prediction.schemas import MAX_JSON_RECORDS
from app.registry.model_cache import ModelReference, load_cached_model
from app.storage.blob_store import hash_file, translate_storage_errors

# The name that each file was uploaded under, and its local path.
type NamedFiles = Sequence[tuple[str, Path]]


class CsvSummary(BaseModel):
    records: int
    records_with_warnings: int
    sha256: str = Field(description="The hash of the CSV.")


def _predict_batches(
    model: Model, files: NamedFiles, level: float | None
) -> Iterator[tuple[Sequence[str], list[Prediction]]]:
    # A deferred import keeps Polars out of the API process.
    from app.datasets.parsing.unlabeled import read_record_batches

    for batch in read_record_batches(files, model.card):
        yield batch.ids, predict_batch(model, batch.records, level, partial(_name_record, batch.ids))


def _name_record(ids: Sequence[str], index: int) -> str:
    return f"record {quote_text(ids[index])}"


def write_csv(
    report: ProgressCallback | None,
    model_path: Path,
    files: NamedFiles,
    level: float | None,
    output_path: Path,
) -> CsvSummary:
    model, warning_count = load_cached_model(model_path), 0
    with translate_storage_errors(), output_path.open("w", encoding="utf-8", newline="") as file:
        writer = CsvWriter(file, model.card)
        for ids, predictions in _predict_batches(model, files, level):
            writer.write_predictions(ids, predictions)
            warning_count += sum(bool(prediction.warnings) for prediction in predictions)
            if report:
                report("predicting", writer.record_count, 0)
    return CsvSummary(
        records=writer.record_count, records_with_warnings=warning_count, sha256=hash_file(output_path)
    )


def write_json(
    model_path: Path, reference: ModelReference, files: NamedFiles, level: float | None, output_path: Path
) -> int:
    """Write a `PredictResponse`, and return the number of records."""
    model = load_cached_model(model_path)
    with translate_storage_errors(), output_path.open("w", encoding="utf-8") as file:
        writer = JsonWriter(file, reference)
        for ids, predictions in _predict_batches(model, files, level):
            writer.write_predictions(ids, predictions)
            if writer.record_count > MAX_JSON_RECORDS:
                raise LimitExceeded(
                    f"The file has more than {MAX_JSON_RECORDS:,} records. Send `Accept: text/csv`."
                )
        writer.finish_response()
    return writer.record_count
