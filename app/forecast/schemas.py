"""Schemas that the entropy-randomized routes share."""

from typing import Annotated, Self

import numpy as np
from pydantic import AfterValidator, BaseModel, ConfigDict, Field, JsonValue, model_validator

from app.core.errors import InvalidInput
from app.core.records import Float64Array
from app.erml.solver.noise import IntervalNoise
from app.erml.solver.solve import Quadrature, Solution, Solver

# The response body as JSON, and the payload of its audit entry.
AuditedResponse = tuple[str, JsonValue]

_FAN_LEVELS = (0.5, 0.8, 0.95)

Coefficient = Annotated[float, Field(ge=-1e12, le=1e12)]
Quantity = Annotated[float, Field(ge=-1e100, le=1e100)]


def _validate_bounds(bounds: tuple[float, float]) -> tuple[float, float]:
    lower, upper = bounds
    if upper <= lower:
        raise ValueError("give [lower, upper], with lower below upper")
    if upper - lower < max(1e-9 * max(abs(lower), abs(upper)), 1e-40):
        raise ValueError("lower and upper are too close together to integrate between; move them apart")
    return bounds


def _validate_noise_bounds(bounds: tuple[float, float]) -> tuple[float, float]:
    if bounds[1] < bounds[0]:
        raise ValueError("give [lower, upper], with lower not above upper")
    return bounds


Bounds = Annotated[tuple[Coefficient, Coefficient], AfterValidator(_validate_bounds)]
_NoiseBounds = Annotated[tuple[Quantity, Quantity], AfterValidator(_validate_noise_bounds)]


class StrictInput(BaseModel):
    model_config = ConfigDict(extra="forbid", strict=True, allow_inf_nan=False)


class NormalPriorInput(StrictInput):
    """Independent normal parameters, truncated to `bounds`."""

    mean: Coefficient = 0
    deviation: float = Field(ge=1e-9, le=1e12)


class NoiseOptions(StrictInput):
    noise_bound: Annotated[Quantity, Field(ge=0)] | None = Field(
        None, description="Each observation's noise lies within plus and minus this."
    )
    noise_bounds: Annotated[list[_NoiseBounds], Field(max_length=1000, fail_fast=True)] | None = Field(
        None, description="Instead of `noise_bound`: `[lower, upper]` for each observation."
    )
    seed: int = Field(
        0, ge=0, lt=2**32, description="Seeds the sampling. Identical requests get identical responses."
    )

    @model_validator(mode="after")
    def _validate_noise_fields(self) -> Self:
        if self.noise_bound is not None and self.noise_bounds is not None:
            raise ValueError("give noise_bound or noise_bounds, not both")
        return self

    def build_noise(self, observation_count: int) -> IntervalNoise | None:
        if self.noise_bound is not None:
            return IntervalNoise.from_half_widths(np.full(observation_count, self.noise_bound))
        if self.noise_bounds is None:
            return None
        if len(self.noise_bounds) != observation_count:
            raise InvalidInput(
                f"noise_bounds: {len(self.noise_bounds)} intervals for {observation_count} observations; "
                "give one for each."
            )
        return IntervalNoise(*np.array(self.noise_bounds).T)


class SolverOptions(NoiseOptions):
    solver: Solver = Field(
        "newton", description="`monte_carlo` is the paper's random search: much slower and less accurate."
    )


class SolverDiagnostics(BaseModel):
    theta: list[float] = Field(description="The Lagrange multipliers, one for each balance.")
    entropy: float = Field(description="The maximized entropy of parameters and noises, in nats.")
    residual: float = Field(description="The largest balance residual, measured on validation nodes.")
    effective_sample_size: float = Field(description="The effective sample size of the weighted nodes.")
    quadrature: Quadrature
    nodes: int

    @classmethod
    def from_solution(cls, solution: Solution) -> SolverDiagnostics:
        return SolverDiagnostics(
            theta=solution.theta.tolist(),
            entropy=solution.entropy,
            residual=solution.residual * solution.model.unit,
            effective_sample_size=solution.density.effective_sample_size,
            quadrature=solution.rule.quadrature,
            nodes=len(solution.nodes.points),
        )


class BandOptions(StrictInput):
    level: float = Field(0.9, ge=0.01, le=0.999, description="The probability between `low` and `high`.")
    trajectories: int = Field(20, ge=0, le=1000, description="The number of sample trajectories to return.")


class ForecastStep(BaseModel):
    time: float
    date: str | None = Field(None, description="In ISO 8601, if the series has dates.")
    mean: float
    median: float
    low: float
    high: float


class ForecastBand(BaseModel):
    level: float
    low: list[float]
    high: list[float]


class EnsembleSummary(BaseModel):
    forecast: list[ForecastStep]
    level: float
    bands: list[ForecastBand] = Field(description="The 50%, 80% and 95% bands, for a fan chart.")
    band_meaning: str = Field(description="What the bands of this model express.")
    trajectories: list[list[float]] = Field(description="Random members of the ensemble, with their noise.")
    warnings: list[str]

    @classmethod
    def from_paths(
        cls,
        paths: Float64Array,
        means: Float64Array,
        times: Float64Array,
        options: BandOptions,
        band_meaning: str,
        rng: np.random.Generator,
    ) -> EnsembleSummary:
        """Summarize `paths` (paths, steps). `means` and `times` have one value for each step."""
        levels = np.array([options.level, *_FAN_LEVELS])
        lows, highs = np.quantile(paths, [(1 - levels) / 2, (1 + levels) / 2], axis=0).tolist()
        steps = zip(times, means, np.median(paths, axis=0), lows[0], highs[0], strict=True)
        return EnsembleSummary(
            forecast=[
                ForecastStep(time=time, mean=mean, median=median, low=low, high=high)
                for time, mean, median, low, high in steps
            ],
            level=options.level,
            bands=[
                ForecastBand(level=level, low=low, high=high)
                for level, low, high in zip(_FAN_LEVELS, lows[1:], highs[1:], strict=True)
            ],
            band_meaning=band_meaning,
            trajectories=rng.choice(paths, options.trajectories, replace=False).tolist(),
            warnings=[],
        )
