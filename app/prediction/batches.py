"""Predicts for batches of records and serializes the predictions. All predict routes and jobs use it."""

import csv
import re
from collections.abc import Callable, Sequence
from functools import lru_cache
from typing import IO

from pydantic_core import to_json

from app.core.errors import InvalidInput
from app.core.escaping import escape_csv_cell
from app.core.records import Record
from app.ml.model.card import ModelCard
from app.ml.model.model import Model, Prediction
from app.prediction.schemas import MAX_SHARED_WARNINGS, RecordPrediction
from app.registry.model_cache import ModelReference

type RecordIds = Sequence[str | int | None]


def predict_batch(
    model: Model, records: Sequence[Record], level: float | None, name_record: Callable[[int], str]
) -> list[Prediction]:
    """An error names its record with `name_record(index)`, where `index` counts within `records`."""
    try:
        return model.predict(records, level)
    except InvalidInput as error:
        error.detail = re.sub(r"^records\[(\d+)\]", lambda match: name_record(int(match[1])), error.detail)
        raise


class JsonWriter:
    """Writes a `PredictResponse` one batch at a time. `finish_response` completes it."""

    def __init__(self, file: IO[str], reference: ModelReference) -> None:
        self._file = file
        self._warnings: dict[str, None] = {}
        self.record_count = 0
        file.write(f'{{"model":{reference.model_dump_json()},"predictions":[')

    def write_predictions(self, ids: RecordIds, predictions: Sequence[Prediction]) -> None:
        if len(self._warnings) < MAX_SHARED_WARNINGS:
            self._warnings |= dict.fromkeys(warning for item in predictions for warning in item.warnings)
        # A plain `Prediction` serializes like a `RecordPrediction` without an id, and saves a copy.
        items = [
            prediction if record_id is None else RecordPrediction(id=record_id, **vars(prediction))
            for record_id, prediction in zip(ids, predictions, strict=True)
        ]
        separator = "," if self.record_count and items else ""
        self._file.write(separator + to_json(items, exclude_none=True).decode()[1:-1])
        self.record_count += len(items)

    def finish_response(self) -> None:
        self._file.write(f'],"warnings":{to_json([*self._warnings][:MAX_SHARED_WARNINGS]).decode()}}}')


class CsvWriter:
    """Writes one row per prediction. Text is escaped, so that a spreadsheet does not evaluate it."""

    def __init__(self, file: IO[str], card: ModelCard) -> None:
        self._writer = csv.writer(file, lineterminator="\n")
        self._escape_repeated = lru_cache(1024)(escape_csv_cell)
        self.record_count = 0
        probabilities = [f"probability_{name}" for name in card.classes]
        columns = ["label", *probabilities] if card.classes else ["value", "low", "high", "level"]
        self._writer.writerow(map(escape_csv_cell, ["id", *columns, "warnings"]))

    def write_predictions(self, ids: RecordIds, predictions: Sequence[Prediction]) -> None:
        """A record without an id gets its position, from 1."""
        for record_id, prediction in zip(ids, predictions, strict=True):
            self.record_count += 1
            if interval := prediction.interval:
                cells: Sequence[object] = prediction.value, interval.low, interval.high, interval.level
            else:
                cells = self._escape_repeated(prediction.label), *(prediction.probabilities or {}).values()
            first_cell = self.record_count if record_id is None else escape_csv_cell(record_id)
            self._writer.writerow([first_cell, *cells, self._escape_repeated(" ".join(prediction.warnings))])
