"""The summary of the training data that a model card holds."""

from collections import Counter, defaultdict
from collections.abc import Iterable, Mapping, Sequence

import numpy as np
from numpy.typing import ArrayLike
from pydantic import JsonValue

from app.core.privacy import MAX_SLICE_VALUES, anonymize_slices
from app.core.records import Labels
from app.ml.model.card import ReferenceData, SampleReference, Span
from app.ml.selection.problem import LearningProblem
from app.vectorize.stack import SampleStack

LEVELS = (0.01, *(step / 20 for step in range(1, 20)), 0.99)


def describe_reference(
    problem: LearningProblem, labels: Labels, facts: Sequence[Mapping[str, JsonValue]]
) -> ReferenceData:
    numbers: dict[str, list[float]] = defaultdict(list)
    texts: dict[str, list[str]] = defaultdict(list)
    for record_facts in facts:
        for name, value in record_facts.items():
            if isinstance(value, bool | str):
                texts[name].append(value if isinstance(value, str) else str(value).lower())
            elif isinstance(value, int | float) and np.isfinite(value):
                numbers[name].append(value)
    table = problem.table
    slices = anonymize_slices(labels.slices, problem.groups.tolist())
    return ReferenceData(
        records=len(problem.targets),
        groups=len(np.unique(problem.groups)),
        target=None if problem.class_count else _compute_span(problem.targets),
        class_counts=dict(sorted(Counter(labels.targets).items())) if problem.class_count else {},
        slices={name: _count_frequent_values(values) for name, values in slices.items()},
        numeric_facts={name: _compute_span(values) for name, values in numbers.items()},
        text_facts={name: _count_frequent_values(values) for name, values in texts.items()},
        samples={
            name: _compute_quantile_band(table.get_stack(name))
            for name in table.sample_names
            if name not in table.sample_columns
        },
    )


def _compute_span(values: ArrayLike) -> Span:
    low, median, high = np.quantile(np.asarray(values, dtype=np.float64), (0, 0.5, 1))
    return Span(low=low, median=median, high=high)


def _count_frequent_values(values: Iterable[str]) -> dict[str, int]:
    return dict(sorted(Counter(values).most_common(MAX_SLICE_VALUES)))


def _compute_quantile_band(stack: SampleStack) -> SampleReference:
    low, median, high = np.nanquantile(stack.compute_quantiles(LEVELS), (0.05, 0.5, 0.95), axis=0).tolist()
    return SampleReference(levels=list(LEVELS), low=low, median=median, high=high)
