"""Schemas and the request handler of randomized regression with lagged inputs."""

from typing import Annotated, Self

import numpy as np
from pydantic import BaseModel, ConfigDict, Field, JsonValue, model_validator

from app.core.errors import InvalidInput
from app.core.records import Float64Array
from app.core.validation import parse_json
from app.erml.regression import Moments, RandomizedRegression, RegressionPriors
from app.erml.sampling.nodes import Box
from app.erml.sampling.priors import NormalPrior
from app.forecast.schemas import (
    AuditedResponse,
    BandOptions,
    Bounds,
    Coefficient,
    EnsembleSummary,
    NoiseOptions,
    NormalPriorInput,
    SolverDiagnostics,
)

_MAX_OBSERVATIONS, _MAX_RMS_OBSERVATIONS = 1000, 50
_MAX_PARAMETERS = 32
_MAX_OUTPUTS = 8
_MAX_STEPS = 1000
_PREDICTIVE_BAND_MEANING = (
    "The bands are prediction intervals: they combine the parameters' uncertainty with the noise's prior, "
    "and hold their level if that prior fits the residuals, as the default one does."
)
_PRIOR_BAND_MEANING = (
    "The bands show the spread that the bounds and priors allow, not the forecast's error. "
    "Set moments to 2 for prediction intervals."
)

_Row = Annotated[list[Coefficient], Field(min_length=1, max_length=_MAX_PARAMETERS, fail_fast=True)]
_Rows = Annotated[list[_Row | Coefficient], Field(min_length=1, max_length=_MAX_STEPS, fail_fast=True)]


class RegressRequest(NoiseOptions, BandOptions):
    """Each output is a linear function of the inputs at the same step and at `lags` earlier ones, plus noise.

    In `inputs`, `outputs` and `future_inputs`, a row with one column may be a plain number.
    """

    model_config = ConfigDict(
        json_schema_extra={
            "examples": [
                {
                    "inputs": [1.0, 3.0, 2.0, 5.0, 4.0, 1.0, 0.0, 2.0, 6.0, 3.0],
                    "outputs": [0.9, 2.6, 2.6, 4.5, 4.8, 1.9, 0.4, 1.5, 5.5, 4.1],
                    "lags": 1,
                    "future_inputs": [2.0, 4.0],
                }
            ]
        }
    )

    inputs: _Rows = Field(description="One row for each step, oldest first.")
    outputs: _Rows = Field(description="One row for each row of `inputs`. The first `lags` are not fitted.")
    future_inputs: _Rows = Field(description="The rows that follow `inputs`: one for each step to forecast.")
    lags: int = Field(0, ge=0, lt=_MAX_PARAMETERS, description="The number of earlier steps that act.")
    intercept: bool = Field(False, description="Whether to add a constant term as the last parameter.")
    bounds: Bounds | Annotated[list[Bounds], Field(max_length=_MAX_PARAMETERS)] | None = Field(
        None,
        description="`[lower, upper]` for all parameters, or a list with one for each. The default is eight "
        "standard errors around the least-squares estimate.",
    )
    prior: NormalPriorInput | None = Field(None, description="The parameters' prior; uniform by default.")
    noise_deviation: Annotated[float, Field(ge=1e-12, le=1e12)] | None = Field(
        None,
        description="Gives the noise a normal prior, truncated to its bounds if there are any. With neither, "
        "the prior is normal with the deviation of the least-squares residuals.",
    )
    moments: Moments = Field(
        2,
        description="1 balances each observation's mean. 2 also balances the residuals' second moment. "
        "`rms` balances each observation's root mean square instead.",
    )

    @model_validator(mode="after")
    def _validate_shapes(self) -> Self:
        for name, first in (("inputs", "inputs"), ("outputs", "outputs"), ("future_inputs", "inputs")):
            width = np.size(getattr(self, first)[0])
            for index, row in enumerate(getattr(self, name)):
                if np.size(row) != width:
                    raise ValueError(
                        f"{name}[{index}] has {np.size(row)} numbers, but {first}[0] has {width}"
                    )
        if len(self.outputs) != len(self.inputs) or len(self.inputs) <= self.lags:
            raise ValueError(
                f"inputs has {len(self.inputs)} rows and outputs {len(self.outputs)}; "
                "they must be equally many, and more than lags"
            )
        parameter_count = np.size(self.inputs[0]) * (self.lags + 1) + self.intercept
        if parameter_count > _MAX_PARAMETERS or np.size(self.outputs[0]) > _MAX_OUTPUTS:
            raise ValueError(f"the limits are {_MAX_OUTPUTS} outputs, each with {_MAX_PARAMETERS} parameters")
        if isinstance(self.bounds, list) and len(self.bounds) != parameter_count:
            raise ValueError(f"bounds has {len(self.bounds)} intervals for {parameter_count} parameters")
        if self.moments == "rms" and len(self.inputs) - self.lags > _MAX_RMS_OBSERVATIONS:
            raise ValueError(f"moments `rms` takes at most {_MAX_RMS_OBSERVATIONS} observations")
        return self


class RegressionOutput(SolverDiagnostics, EnsembleSummary):
    """Parameters are ordered by lag and then by input; the intercept is last."""

    mean_parameters: list[float]
    parameter_deviations: list[float] = Field(description="The ensemble's standard deviations.")
    bounds: list[tuple[float, float]]
    noise_deviation: float | None = Field(None, description="The deviation of the noise's prior, if normal.")


class RegressResponse(BaseModel):
    outputs: list[RegressionOutput] = Field(description="One for each column of the request's `outputs`.")


def handle_regress_request(body: bytes) -> AuditedResponse:
    request = parse_json(RegressRequest, body)
    inputs, outputs = np.vstack([*request.inputs, *request.future_inputs]), np.vstack(request.outputs)
    columns = [inputs[request.lags - lag : len(inputs) - lag] for lag in range(request.lags + 1)]
    rows = np.hstack([*columns, np.ones((len(columns[0]), int(request.intercept)))])
    if request.moments == "rms" and outputs[request.lags :].min() <= 0:
        raise InvalidInput(
            "outputs: a root mean square can match only positive values.", code="values_not_positive"
        )
    rng = np.random.default_rng(request.seed)
    results = [_regress_output(rows, targets[request.lags :], request, rng) for targets in outputs.T]
    means: list[JsonValue] = [[step.mean for step in result.forecast] for result in results]
    return RegressResponse(outputs=results).model_dump_json(exclude_none=True), {"forecasts": means}


def _regress_output(
    rows: Float64Array, targets: Float64Array, request: RegressRequest, rng: np.random.Generator
) -> RegressionOutput:
    """`rows` has one row for each of `targets`, followed by the future ones."""
    priors = RegressionPriors(
        box=Box(*np.broadcast_to(np.array(request.bounds, float), (rows.shape[1], 2)).T)
        if request.bounds
        else None,
        parameters=NormalPrior(request.prior.mean, request.prior.deviation) if request.prior else None,
        noise=request.build_noise(len(targets)),
        noise_deviation=request.noise_deviation,
    )
    model = RandomizedRegression(rows[: len(targets)], targets, priors, request.moments)
    solution = model.solve_balances(rng)
    means, paths = model.simulate_outputs(solution, rows[len(targets) :], rng)
    times = len(request.inputs) + np.arange(float(len(means)))
    band_meaning = _PREDICTIVE_BAND_MEANING if request.moments == 2 else _PRIOR_BAND_MEANING
    summary = EnsembleSummary.from_paths(paths, means, times, request, band_meaning, rng)
    if np.isclose(np.abs(model.estimate - model.box.midpoint), model.box.half_width, 1e-6, 0).any():
        summary.warnings.append(
            "The best-fitting parameters lie on the bounds. Widen the bounds unless they are certain."
        )
    if request.moments == 2 and len(targets) < rows.shape[1] + 10:
        summary.warnings.append("There are few observations for the parameters, so the bands are too narrow.")
    weights = solution.density.weights
    mean_parameters = weights @ solution.points
    return RegressionOutput(
        **dict(summary),
        theta=solution.theta.tolist(),
        entropy=solution.entropy,
        residual=solution.residual,
        effective_sample_size=solution.density.effective_sample_size,
        quadrature="sobol",
        nodes=len(weights),
        mean_parameters=mean_parameters.tolist(),
        parameter_deviations=np.sqrt(weights @ (solution.points - mean_parameters) ** 2).tolist(),
        bounds=list(zip(model.box.lower, model.box.upper, strict=True)),
        noise_deviation=model.noise_deviation,
    )
