"""The `compare` job."""

from typing import Literal

from pydantic import Field

from app.core.process_pool import ProgressCallback
from app.jobs.context import JobContext, JobHandler
from app.jobs.handlers.dataset import (
    DatasetName,
    DatasetSource,
    MeasuringSettings,
    fetch_dataset,
    parse_options,
    resolve_dataset,
)
from app.ml.model.options import CompareOptions
from app.ml.model.results import MethodComparison


class CompareRequest(CompareOptions):
    type: Literal["compare"]
    dataset: DatasetName
    measuring: MeasuringSettings = Field(default={})


def _compare_methods(
    report: ProgressCallback, source: DatasetSource, options: CompareOptions
) -> MethodComparison:
    from app.ml.model.comparison import compare_methods

    return compare_methods(source.load_records()[0], options, progress=report)


def run_comparison(context: JobContext) -> None:
    with fetch_dataset(context) as source:
        result = context.run_in_process(
            _compare_methods, source, parse_options(CompareOptions, context.job.request)
        )
    context.complete_job(lambda _: result)


HANDLER = JobHandler(
    "compare", MethodComparison, run_comparison, CompareRequest, resolve_dataset, CompareOptions
)
