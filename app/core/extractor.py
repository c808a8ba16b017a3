"""The interface through which training and serving extract features from any kind of file."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path

from pydantic import BaseModel, JsonValue

from app.core.records import Kind, Labels, LearningRules, Record


@dataclass(frozen=True)
class Measurement:
    record: Record
    # Metadata about the input (size, resolution, side, defects), cached with the record.
    facts: Mapping[str, JsonValue]


@dataclass(frozen=True)
class DatasetRules:
    """The columns and validation rules that an input kind adds to `labels.csv`."""

    file_columns: Sequence[str] = ()
    option_columns: Sequence[str] = ()
    # (name, cells) -> whether a column with an option's name holds that option, and not the user's own data
    is_option_column: Callable[[str, Sequence[str]], bool] | None = None
    # Validates a row's non-empty options and returns their canonical spelling, which is the cache key.
    normalize_options: Callable[[Mapping[str, str]], dict[str, str]] = dict
    # Rows with the same files are distinct records if they differ in one of these options.
    identifying_options: Sequence[str] = ()
    has_boolean_target: bool = False
    # Without a group column: (each row's files, options and `target`) -> each row's group
    infer_people: Callable[[Sequence[Mapping[str, str]]], list[str]] | None = None
    # Yields the row index and cause of each invalid label.
    find_label_errors: Callable[[Labels], Iterable[tuple[int, str]]] | None = None


@dataclass(frozen=True)
class FeatureExtractor:
    # Increment it whenever the same files would give different values. It is part of the cache key and of
    # each model.
    version: int
    # The settings that a training job may choose. Every field has a default, and the model stores the values.
    settings: type[BaseModel]
    # (files by column, the row's options such as `side`, settings as a dumped `settings`) -> measurement
    measure: Callable[[Mapping[str, Path], Mapping[str, str], Mapping[str, JsonValue]], Measurement]
    rules: LearningRules = field(default_factory=LearningRules)
    dataset_rules: DatasetRules = field(default_factory=DatasetRules)


type Extractors = Mapping[Kind, FeatureExtractor]


def get_learning_rules(extractors: Extractors, kind: Kind) -> LearningRules:
    return extractors[kind].rules if kind in extractors else LearningRules()
