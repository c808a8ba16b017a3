"""Resolves and loads the dataset of a job, with the cached features of its files."""

import hashlib
import json
from collections.abc import Iterator, Mapping
from contextlib import closing, contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Annotated, Any

import sqlalchemy as sa
from pydantic import BaseModel, Field, JsonValue, ValidationError

from app.core.errors import InvalidInput, Unavailable
from app.core.extractor import Extractors, Measurement, get_learning_rules
from app.core.records import Kind, LabeledRecords, LearningRules
from app.datasets.contents import DatasetContents, read_contents
from app.datasets.repository import find_dataset
from app.jobs.context import JobContext
from app.storage.database import Database, split_batches
from app.storage.names import VERSIONED_PATTERN
from app.storage.serialization import deserialize_measurement
from app.storage.tables import measurements

DatasetName = Annotated[
    str, Field(pattern=VERSIONED_PATTERN, description="`name@3`, or `name` for its newest version.")
]
MeasuringSettings = Annotated[
    dict[str, JsonValue],
    Field(
        max_length=50, description='Feature extraction settings, such as `{"samples": ["d1"]}` for meshes.'
    ),
]


def parse_options[Options: BaseModel](schema: type[Options], request: Mapping[str, Any]) -> Options:
    return schema.model_validate({name: request[name] for name in request if name in schema.model_fields})


def _resolve_measuring(
    extractors: Extractors, kind: Kind, settings: Mapping[str, Any]
) -> dict[str, Any] | None:
    """Return the extractor's version and `settings` with their defaults, or None if `kind` has no files."""
    if not (extractor := extractors.get(kind)):
        if settings:
            raise InvalidInput(f"measuring: a {kind} dataset has no files to measure. Omit the field.")
        return None
    if unknown := sorted(set(settings) - set(known := extractor.settings.model_fields)):
        raise InvalidInput(f"measuring: {unknown[0][:100]!r} is not one of {', '.join(known)}.")
    try:
        complete = extractor.settings.model_validate(settings).model_dump(mode="json")
    except ValidationError as error:
        first = error.errors()[0]
        raise InvalidInput(f"{'.'.join(map(str, ['measuring', *first['loc']]))}: {first['msg']}") from None
    return {"version": extractor.version, "settings": complete}


def resolve_dataset(connection: sa.Connection, request: Any, extractors: Extractors) -> dict[str, Any]:
    """Return the `jobs` columns for `request.dataset` and `request.measuring`."""
    dataset = find_dataset(connection, request.dataset)
    measuring = _resolve_measuring(extractors, dataset["kind"], request.measuring)
    return {"dataset": dataset["name"], "dataset_version": dataset["version"], "measuring": measuring}


@dataclass(frozen=True)
class DatasetSource:
    """What a child process needs to read a job's dataset."""

    id: int
    kind: Kind
    rules: LearningRules
    path: Path
    measuring: dict[str, Any] | None
    database_url: str

    def compute_cache_keys(self, contents: DatasetContents) -> list[str]:
        inputs = (
            [self.kind, self.measuring, *row] for row in zip(contents.files, contents.options, strict=True)
        )
        return [hashlib.sha256(json.dumps(row, sort_keys=True).encode()).hexdigest() for row in inputs]

    def load_records(self) -> tuple[LabeledRecords, DatasetContents, list[Measurement]]:
        contents = read_contents(self.path)
        measured = self._read_cache(self.compute_cache_keys(contents)) if self.measuring else []
        records = [measurement.record for measurement in measured] or contents.records
        data = LabeledRecords(
            self.kind,
            records,
            contents.labels,
            contents.feature_names,
            contents.generated,
            contents.files,
            self.rules,
            contents.sample_columns,
        )
        return data, contents, measured

    def _read_cache(self, keys: list[str]) -> list[Measurement]:
        with closing(Database(self.database_url)) as database, database.begin_snapshot() as connection:
            cached = {
                row.key: deserialize_measurement(row.content)
                for batch in split_batches(keys, 50)
                for row in connection.execute(measurements.select().where(measurements.c.key.in_(batch)))
            }
        if len(cached) < len(set(keys)):
            raise Unavailable("Extracted features are missing from the cache. Submit the job again.")
        return [cached[key] for key in keys]


@contextmanager
def fetch_dataset(context: JobContext) -> Iterator[DatasetSource]:
    job = context.job
    with context.store.database.begin_snapshot() as connection:
        dataset = find_dataset(connection, f"{job.dataset}@{job.dataset_version}")
    rules = get_learning_rules(context.extractors, dataset["kind"])
    with context.store.blobs.fetch_blob(dataset["sha256"]) as path:
        yield DatasetSource(
            dataset["id"], dataset["kind"], rules, path, job.measuring, context.settings.database_url
        )
