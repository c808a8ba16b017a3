"""Requests and responses of the forecast routes."""

from typing import Annotated, Any, Literal, Self

from pydantic import BaseModel, ConfigDict, Field, model_validator

from app.api.errors import ProblemDetails
from app.forecast.backtest import ForecastBacktest
from app.forecast.schemas import (
    BandOptions,
    Bounds,
    EnsembleSummary,
    Quantity,
    SolverDiagnostics,
    SolverOptions,
)
from app.forecast.seasonality import MAX_PERIOD
from app.forecast.series.model import MAX_SERIES_CHARS, MAX_SERIES_COUNT, MAX_VALUE_COUNT

MIN_STEP, MAX_STEP = 1e-9, 1e12

_Values = Annotated[list[Quantity | None], Field(max_length=MAX_VALUE_COUNT, fail_fast=True)]
_Text = Annotated[str, Field(max_length=MAX_SERIES_CHARS)]
_WORLD_POPULATION: dict[str, Any] = {
    "values": [3.026, 3.358, 3.691, 4.07, 4.449, 4.884, 5.32, 5.724],
    "step": 5,
    "horizon": 4,
}
_PAPER_BOUNDS: dict[str, Any] = {
    "rate_bounds": [-0.025, 0.075],
    "drift_bounds": [-0.002, 0.001],
    "noise_bound": 0.5,
}


class ForecastOptions(SolverOptions, BandOptions):
    horizon: int = Field(ge=1, le=200, description="The number of steps to forecast after the last value.")
    step: Annotated[float, Field(ge=MIN_STEP, le=MAX_STEP)] | None = Field(
        None, description="The time between values. The default is that of the series' times, or 1."
    )
    season: Annotated[int, Field(ge=1, le=MAX_PERIOD)] | None = Field(
        None, description="The steps in a seasonal cycle; 1 for none. It is detected by default."
    )
    floor: Quantity | None = Field(
        None, description="The lowest possible value. The default model uses 0 if no value is negative."
    )
    cap: Quantity | None = Field(None, description="The highest possible value.")
    decimal_mark: Literal[".", ","] | None = Field(
        None, description="For text in which a number such as `1,234` is ambiguous."
    )
    timezone: Annotated[str, Field(max_length=64)] | None = Field(
        None, description="An IANA name such as `Europe/Berlin`, for times of day across clock changes."
    )
    column: Annotated[str, Field(max_length=200)] | None = Field(
        None, description="The header of the column to forecast, in a table with several."
    )
    rate_bounds: Bounds | None = Field(None, description="The range of r, the growth per unit of time.")
    drift_bounds: Bounds | None = Field(None, description="The range of u, which is added to r at each step.")
    start: Literal["first", "last"] | None = Field(
        None,
        description="`first` continues the paper's curve from the first value. `last` starts from the last "
        "value, not from a smoothed level, and is the default if a bound is given.",
    )
    densities: bool = Field(True, description="Whether to return the densities of the paper's model.")

    @property
    def selects_paper_model(self) -> bool:
        bounds = (self.noise_bound, self.noise_bounds, self.rate_bounds, self.drift_bounds)
        return self.start == "first" or any(bound is not None for bound in bounds)

    @model_validator(mode="after")
    def _validate_model_options(self) -> Self:
        if self.floor is not None and self.cap is not None and self.floor >= self.cap:
            raise ValueError("floor must be below cap")
        if self.selects_paper_model and (self.season or 1) > 1:
            raise ValueError("bounds select the paper's model, which has no season; omit either")
        return self


class ForecastRequest(ForecastOptions):
    """Any of the bounds selects the paper's growth model instead of the default ensemble."""

    model_config = ConfigDict(
        json_schema_extra={
            "examples": [
                _WORLD_POPULATION,
                _WORLD_POPULATION | _PAPER_BOUNDS,
                {"series": "month;claims\n2023-01;410\n2023-02;436\n2023-04;471\n2023-05;489", "horizon": 3},
            ]
        }
    )

    values: _Values | None = Field(None, description="Evenly spaced, oldest first; `null` for a gap.")
    series: _Text | None = Field(
        None, description="Instead of `values`: text with one column, one row, or times and values."
    )


class ForecastBatchRequest(ForecastOptions):
    """The options apply to every series."""

    model_config = ConfigDict(
        json_schema_extra={
            "examples": [
                {"values": {"north": [410, 436, 471, 489], "south": [52, 50, None, 47]}, "horizon": 2}
            ]
        }
    )

    values: Annotated[dict[str, _Values], Field(min_length=1, max_length=MAX_SERIES_COUNT)] | None = Field(
        None, description="The values of each series, by its name."
    )
    series: _Text | None = Field(
        None,
        description="Instead of `values`: a table with a column or a row for each series, or in long form.",
    )
    trajectories: int = Field(
        0, ge=0, le=20, description="The number of sample trajectories for each series."
    )
    densities: bool = Field(False, description="Whether to return the densities of the paper's model.")


class ForecastHistory(BaseModel):
    """The series as it was read. Unless it has numeric times, the first value is at time 0."""

    values: list[float | None]
    step: float
    first_time: float
    dates: list[str] | None = Field(None, description="In ISO 8601, one for each of `values`.")


class ForecastSettings(BaseModel):
    """The model that was solved. The fields from `start_value` on belong to the paper's model."""

    model: Literal["paper", "chosen"] = Field(description="`chosen` is the default ensemble.")
    start: Literal["first", "last", "fitted"]
    season: int = Field(1, description="The steps in a seasonal cycle; 1 if there is none.")
    outer_season: int | None = Field(None, description="A longer cycle, such as the week of hourly values.")
    floor: float | None = None
    cap: float | None = None
    start_value: float | None = None
    rate_bounds: tuple[float, float] | None = None
    drift_bounds: tuple[float, float] | None = None
    mean_rate: float | None = None
    mean_drift: float | None = None


class ParameterDensity(BaseModel):
    rate: list[float]
    drift: list[float]
    density: list[list[float]] = Field(description="Means over the grid's cells, indexed `[drift][rate]`.")


class NoiseDensity(BaseModel):
    index: int = Field(description="The value's index in the history.")
    lower: float
    upper: float
    mean: float
    density: list[float] = Field(description="At evenly spaced points from `lower` to `upper`.")


class ForecastDensities(BaseModel):
    parameters: ParameterDensity
    noise: list[NoiseDensity] = Field(description="One for each value whose noise interval has a width.")


class ForecastResponse(SolverDiagnostics, EnsembleSummary):
    history: ForecastHistory
    settings: ForecastSettings
    backtest: ForecastBacktest | None = Field(None, description="For the default model, from 4 values on.")
    densities: ForecastDensities | None = Field(None, description="For the paper's model.")


class ForecastBatchItem(BaseModel):
    """Either `result` or `error` is set."""

    name: str
    result: ForecastResponse | None = None
    error: ProblemDetails | None = None


class ForecastBatchResponse(BaseModel):
    results: list[ForecastBatchItem] = Field(description="In the order of the series.")
