"""The paper's growth model (equations 16 to 22): uniform priors, and a balance for every value."""

from dataclasses import dataclass
from typing import Literal

import numpy as np

from app.core.errors import InvalidInput
from app.core.records import Float64Array
from app.erml.sampling.nodes import Box, draw_sobol_points
from app.erml.solver.box_model import BoxModel
from app.erml.solver.dual import Balances
from app.erml.solver.members import WeightedPoints
from app.erml.solver.noise import IntervalNoise
from app.erml.solver.solve import Solution

MAX_VALUE_COUNT = 250
MEMBER_COUNT = 2**14

_MIN_VALUE = 1e-100
_MIN_EXPONENT, _MAX_EXPONENT = -700, 40
_PATH_COUNT = 2**13
_SUBCELL_COUNT = 3


@dataclass(frozen=True)
class GrowthCurve:
    """Equation 17, `start_value * exp((rate + drift * i) * i * step)`, at each i in `indices`."""

    start_value: float
    indices: Float64Array
    step: float

    def compute_exponents(self, parameters: Float64Array) -> Float64Array:
        """Return (indices, points) for `parameters` (points, 2), which holds the rate and the drift."""
        return np.asarray(self.step * np.column_stack([self.indices, self.indices**2]) @ parameters.T)

    def compute_values(self, parameters: Float64Array) -> Float64Array:
        return self.start_value * np.exp(self.compute_exponents(parameters))

    def check_exponents(self, box: Box, remedy: str) -> None:
        exponents = self.compute_exponents(np.array([box.lower, box.upper]))
        excessive = exponents[(exponents < _MIN_EXPONENT) | (exponents > _MAX_EXPONENT)]
        if len(excessive):
            raise InvalidInput(
                f"Within its bounds the model changes by a factor of exp({excessive[-1]:.3g}); "
                f"the limits are exp({_MIN_EXPONENT}) and exp({_MAX_EXPONENT}). {remedy}",
                code="growth_too_steep",
            )


@dataclass(frozen=True)
class GrowthModel:
    """`box` bounds the rate and the drift; `noise` has an interval for each of `values`."""

    values: Float64Array
    past: GrowthCurve
    future: GrowthCurve
    box: Box
    noise: IntervalNoise

    def build_box_model(self) -> BoxModel:
        """Return the balances relative to the first value, in units of a typical step."""
        values, noise, start = self.values, self.noise, self.past.start_value
        typical_step = np.abs(np.diff(values)).sum() / len(values)
        unit = float(max(typical_step, noise.half_width.min(), 1e-7 * values.max()))
        log_volume = self.box.log_volume
        return BoxModel(
            box=self.box,
            outputs=lambda points: np.expm1(self.past.compute_exponents(points)) * (start / unit),
            log_prior_density=lambda points: np.full(len(points), -log_volume),
            balances=Balances((values - start) / unit, IntervalNoise(noise.lower / unit, noise.upper / unit)),
            get_balance_name=lambda index: f"values[{index}]",
            bounds_name="rate_bounds and drift_bounds",
            unit=unit,
        )

    def compute_means(self, solution: Solution) -> Float64Array:
        points, weights = solution.nodes.points, solution.density.weights
        chunks = [slice(start, start + _PATH_COUNT) for start in range(0, len(points), _PATH_COUNT)]
        means = sum(self.future.compute_values(points[chunk]) @ weights[chunk] for chunk in chunks)
        return np.asarray(means + self.noise.midpoint[-1])

    def simulate_paths(self, members: WeightedPoints, rng: np.random.Generator) -> Float64Array:
        """Return equation 16 over the horizon, (paths, horizon).

        No balance constrains a future noise term, so it follows the prior of the last value's.
        """
        indices = self.future.indices
        uniform = draw_sobol_points(_PATH_COUNT, 1 + len(indices), rng)
        # Sorted by outcome, evenly spread quantiles give evenly spread paths.
        order = np.argsort(members.points @ [1, indices[len(indices) // 2]])
        selected = order[np.cumsum(members.weights[order])[:-1].searchsorted(uniform[:, 0])]
        noise = self.noise.lower[-1] + 2 * self.noise.half_width[-1] * uniform[:, 1:]
        return np.asarray(self.future.compute_values(members.points[selected]).T + noise)


def build_growth_model(
    values: Float64Array,
    step: float,
    horizon: int,
    *,
    start: Literal["first", "last"],
    rate_bounds: tuple[float, float] | None,
    drift_bounds: tuple[float, float] | None,
    noise: IntervalNoise | None,
) -> GrowthModel:
    """`first` continues the fitted curve; `last` restarts it from the last value, as the authors do.

    Omitted bounds are set wide around a least-squares fit to all values.
    """
    _check_values(values)
    past = GrowthCurve(float(values[0]), np.arange(len(values), dtype=float), step)
    leads = np.arange(1.0, horizon + 1)
    if start == "first":
        future = GrowthCurve(float(values[0]), leads + past.indices[-1], step)
    else:
        future = GrowthCurve(float(values[-1]), leads, step)

    logs, terms = np.log(values / values[0]), past.compute_exponents(np.eye(2))
    estimate = np.linalg.lstsq(terms, logs)[0]
    margins = (4 * np.abs(logs - terms @ estimate).max() + 0.01) / terms[-1]
    rates, drifts = np.column_stack([estimate - margins, estimate + margins])
    box = Box(*np.column_stack([rate_bounds or rates, drift_bounds or drifts]))
    past.check_exponents(box, "Narrow rate_bounds and drift_bounds: they are per unit of step.")
    future.check_exponents(box, "Shorten the horizon, or narrow rate_bounds and drift_bounds.")
    if noise is None:
        residuals = values - past.compute_values(np.clip(estimate, box.lower, box.upper)[None])[:, 0]
        half_width = 3 * np.abs(residuals).max() + 0.01 * values.mean()
        noise = IntervalNoise.from_half_widths(np.full(len(values), half_width))
    return GrowthModel(values, past, future, box, noise)


def compute_parameter_grid(
    solution: Solution, members: WeightedPoints, size: int
) -> tuple[Float64Array, Float64Array, Float64Array]:
    """Return equation 19 where its mass lies: cell centers of rate and drift, and densities [drift][rate]."""
    limits = np.quantile(members.points, [1e-4, 1 - 1e-4], 0, weights=members.weights, method="inverted_cdf")
    # Averaging within each cell keeps a thin ridge from falling between the cells' centers.
    count = size * _SUBCELL_COUNT
    rates, drifts = (low + (high - low) * (np.arange(count) + 0.5) / count for low, high in limits.T)
    points = np.column_stack([np.tile(rates, count), np.repeat(drifts, count)])
    density = solution.compute_parameter_density(points).reshape(size, _SUBCELL_COUNT, size, _SUBCELL_COUNT)
    centers = slice(_SUBCELL_COUNT // 2, None, _SUBCELL_COUNT)
    return rates[centers], drifts[centers], density.mean(axis=(1, 3))


def _check_values(values: Float64Array) -> None:
    if len(values) < 2:
        raise InvalidInput("values: a forecast takes at least 2 values.", code="too_few_values")
    remedy = "Omit the bounds and start to use the default model, which has no such limit."
    if len(values) > MAX_VALUE_COUNT:
        raise InvalidInput(
            f"values: the paper's model takes at most {MAX_VALUE_COUNT} values. {remedy}",
            code="too_many_values",
        )
    if np.isnan(values).any():
        raise InvalidInput(
            f"values[{np.isnan(values).argmax()}] is missing, but the paper's model takes no gaps. {remedy}"
        )
    if values.min() < _MIN_VALUE:
        index = int(np.argmax(values < _MIN_VALUE))
        raise InvalidInput(
            f"values[{index}] is {values[index]:g}, but the paper's model needs positive values. {remedy}",
            code="values_not_positive",
        )
