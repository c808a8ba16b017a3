"""The handlers of the forecast routes, which run in the process pool."""

from pathlib import Path

import numpy as np
from pydantic import JsonValue

from app.api.errors import ProblemDetails
from app.core.errors import InvalidInput, LimitExceeded, error_field_context
from app.core.text import format_names
from app.core.validation import parse_json
from app.forecast.ensemble import MAX_HISTORY_LENGTH
from app.forecast.forecast import compute_forecast
from app.forecast.forecast_schemas import (
    ForecastBatchItem,
    ForecastBatchRequest,
    ForecastBatchResponse,
    ForecastRequest,
    ForecastResponse,
)
from app.forecast.schemas import AuditedResponse
from app.forecast.series.model import Series
from app.formats.tables.row_errors import quote_text

# The time that a batch takes is proportional to its history and horizon steps.
_MAX_BATCH_STEPS = 150_000
_MAX_PAPER_BATCH_SIZE = 20


def handle_forecast_request(body: bytes, file: Path | None = None) -> AuditedResponse:
    request = parse_json(ForecastRequest, body)
    named_series = _load_series(request, file)
    if len(named_series) > 1:
        names = format_names(map(quote_text, named_series))
        raise InvalidInput(
            f"The table has {len(named_series)} series: {names}. Set column to the one to forecast, "
            "or forecast them all with /v1/erml/forecast/batch.",
            code="several_series",
        )
    response = compute_forecast(next(iter(named_series.values())), request)
    return response.model_dump_json(exclude_none=True), {"forecast": _list_means(response)}


def handle_forecast_batch_request(body: bytes, file: Path | None = None) -> AuditedResponse:
    request = parse_json(ForecastBatchRequest, body)
    named_series = _load_series(request, file)
    lengths = [min(len(series.values), MAX_HISTORY_LENGTH) for series in named_series.values()]
    if sum(lengths) + len(lengths) * request.horizon > _MAX_BATCH_STEPS:
        raise LimitExceeded(
            f"The histories and horizons exceed {_MAX_BATCH_STEPS:,} steps in all. Split the batch."
        )
    if request.solver != "newton" or (request.selects_paper_model and len(lengths) > _MAX_PAPER_BATCH_SIZE):
        raise InvalidInput(
            f"A batch takes only the solver `newton`, and with bounds at most {_MAX_PAPER_BATCH_SIZE} series."
        )
    items = []
    for name, series in named_series.items():
        try:
            items.append(ForecastBatchItem(name=name, result=compute_forecast(series, request)))
        except InvalidInput as error:
            items.append(ForecastBatchItem(name=name, error=ProblemDetails.from_error(error)))
    means: list[JsonValue] = [_list_means(item.result) if item.result else None for item in items]
    return ForecastBatchResponse(results=items).model_dump_json(exclude_none=True), {"forecasts": means}


def _load_series(request: ForecastRequest | ForecastBatchRequest, file: Path | None) -> dict[str, Series]:
    if sum(source is not None for source in (request.values, request.series, file)) != 1:
        raise InvalidInput("body: give exactly one of values and series, or upload a file.")
    if request.values is not None:
        named_values = request.values if isinstance(request.values, dict) else {"values": request.values}
        return {name: Series(np.array(values, float)) for name, values in named_values.items()}
    # These modules import pandas and Polars, which only requests with text need.
    from app.forecast.series.cells import read_file_text
    from app.forecast.series.reader import read_series

    with error_field_context("file" if file else "series"):
        text, is_workbook = read_file_text(file.read_bytes()) if file else (request.series or "", False)
        decimal_mark = None if is_workbook else request.decimal_mark
        return read_series(text, decimal_mark=decimal_mark, timezone=request.timezone, column=request.column)


def _list_means(response: ForecastResponse) -> list[JsonValue]:
    return [step.mean for step in response.forecast]
