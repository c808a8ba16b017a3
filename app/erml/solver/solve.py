"""Solves a box model on successively finer nodes, until its multipliers also hold on validation nodes."""

from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from functools import partial
from typing import Literal

import numpy as np

from app.core.errors import InvalidInput
from app.core.records import Float64Array
from app.erml.sampling.chains import FINAL_MOVE_COUNT, sample_annealed_nodes
from app.erml.sampling.nodes import QuadratureNodes
from app.erml.sampling.potential import PotentialEnergy
from app.erml.sampling.proposal import ImportanceProposal, adapt_proposal
from app.erml.solver.box_model import BoxModel
from app.erml.solver.dual import DiscreteDensity, compute_density, solve_newton
from app.erml.solver.feasibility import raise_if_infeasible
from app.erml.solver.members import WeightedPoints
from app.erml.solver.monte_carlo import solve_monte_carlo

Solver = Literal["newton", "monte_carlo"]
Quadrature = Literal["gauss_legendre", "sobol", "markov_chains"]

# A solution whose residual on the validation nodes exceeds this is rejected.
MAX_RESIDUAL = 5e-3

_CONVERGENCE_TOLERANCE = 1e-8
_TARGET_RESIDUAL: dict[Quadrature, float] = {
    "gauss_legendre": 1e-6,
    "sobol": 5e-4,
    "markov_chains": MAX_RESIDUAL,
}
_MONTE_CARLO_RESIDUAL = 2e-4
_MIN_EFFECTIVE_POINTS = 2000
_GAUSS_ORDERS = {1: (64, 512, 4096), 2: (48, 128, 320), 3: (16, 40, 96), 4: (12, 20, 28)}
_MAX_SOBOL_POINTS = 2**20
_MAX_VALUES = 2**24  # in one array of points or outputs: 128 MiB
_PILOT_CHAIN_COUNT, _MAX_CHAIN_NODES = 2048, 2**19
# The chain count times the cost of a leapfrog step, about documents * features + 40 (documents + features).
_MAX_CHAIN_WORK = 4e8


@dataclass(frozen=True)
class _QuadratureRule:
    quadrature: Quadrature
    build_nodes: Callable[[], QuadratureNodes]
    build_validation_nodes: Callable[[], QuadratureNodes]
    # Above this residual, even the finest rule of the same quadrature would miss its target.
    max_refinable_residual: float = np.inf


@dataclass(frozen=True)
class Solution:
    """`density` is defined on `nodes`; `residual` is measured on validation nodes, in the model's unit."""

    model: BoxModel
    rule: _QuadratureRule
    nodes: QuadratureNodes
    density: DiscreteDensity
    residual: float

    @property
    def theta(self) -> Float64Array:
        """The multipliers per unit of the caller's values."""
        return self.density.theta / self.model.unit

    @property
    def mean_parameters(self) -> Float64Array:
        mean: Float64Array = self.density.weights @ self.nodes.points
        return mean

    @property
    def entropy(self) -> float:
        """The entropy of the parameters and the noise terms (equation 3)."""
        return self.density.entropy + self.model.balances.noise.compute_entropy(self.density.theta)

    def compute_parameter_density(self, points: Float64Array) -> Float64Array:
        """Return the parameters' density (equation 6) at `points` (points, parameters)."""
        exponents = self.model.log_prior_density(points) - self.density.theta @ self.model.outputs(points)
        density: Float64Array = np.exp(np.minimum(exponents - self.density.log_partition, 700))
        return density

    def sample_members(self, count: int, rng: np.random.Generator) -> WeightedPoints:
        """Return the density on at least `count` Sobol points, for quantiles and vote fractions.

        A product rule estimates those poorly, because whole rows of its nodes fall on one side of a
        threshold.
        """
        if self.rule.quadrature == "markov_chains":
            return WeightedPoints(self.nodes.points, self.density.weights)
        proposal = ImportanceProposal.fit_points(self.model.box, self.nodes.points, self.density.weights)
        for size in _list_sobol_counts(self.model, count):
            nodes = proposal.sample_nodes(size, rng)
            density = compute_density(self.model.build_problem(nodes), self.density.theta)
            if density.effective_sample_size >= count / 8 and density.residual <= MAX_RESIDUAL / 2:
                break
        # These points add a sampling error of their own to the solution's.
        if density.effective_sample_size < _MIN_EFFECTIVE_POINTS / 2 or density.residual > 2 * MAX_RESIDUAL:
            raise _build_concentration_error(self.model)
        kept = density.weights > 1e-4 / size
        return WeightedPoints(nodes.points[kept], density.weights[kept] / density.weights[kept].sum())


def solve_box_model(model: BoxModel, solver: Solver, rng: np.random.Generator) -> Solution:
    """Solve `model`. Raise InvalidInput if it is infeasible or its density cannot be integrated."""
    if solver == "newton":
        return _solve_with_refinement(model, rng, tolerance=0.0)
    # A random search detects neither infeasible balances nor coarse nodes, so Newton's method checks both.
    newton_solution = _solve_with_refinement(model, rng, tolerance=_MONTE_CARLO_RESIDUAL)
    density = solve_monte_carlo(
        model.build_problem(newton_solution.nodes), rng, tolerance=_MONTE_CARLO_RESIDUAL
    )
    solution = _validate_solution(model, newton_solution.rule, newton_solution.nodes, density)
    if solution.residual > MAX_RESIDUAL:
        raise InvalidInput(
            f"solver: the Monte Carlo search stalled at a residual of {solution.residual * model.unit:.2g}. "
            "The balances can be met: use the solver `newton`.",
            code="search_stalled",
        )
    return solution


class _QuadratureRefiner:
    """Tracks the best solution over a sequence of quadrature rules."""

    def __init__(self, model: BoxModel, rng: np.random.Generator, tolerance: float) -> None:
        self._model, self._rng, self._tolerance = model, rng, tolerance
        self.best: Solution | None = None
        self._start: Float64Array | None = None
        self._needs_feasibility_check = True

    def has_converged(self, quadrature: Quadrature) -> bool:
        """Return whether the best residual already meets the target of `quadrature`."""
        target = max(_TARGET_RESIDUAL[quadrature], self._tolerance)
        return self.best is not None and self.best.residual <= target

    def _solve_on_nodes(self, nodes: QuadratureNodes) -> DiscreteDensity | None:
        start = self._start if nodes.sampling_theta is None else nodes.sampling_theta
        density = solve_newton(self._model.build_problem(nodes), start=start)
        converged = density.residual <= _CONVERGENCE_TOLERANCE
        if not converged and self._needs_feasibility_check:
            raise_if_infeasible(self._model, nodes.points, density.weights, self._rng)
        self._start, self._needs_feasibility_check = density.theta if converged else None, False
        return density if converged else None

    def refine_quadrature(self, rules: Iterable[_QuadratureRule]) -> None:
        for rule in rules:
            is_sampled = rule.quadrature != "gauss_legendre"
            if (density := self._solve_on_nodes(nodes := rule.build_nodes())) is None:
                if is_sampled:  # sampled nodes already follow the density, so more would not help
                    return
                continue
            solution = _validate_solution(self._model, rule, nodes, density)
            # Multipliers that overfit their nodes are a poor initial value for the next solve.
            if solution.residual >= 0.05:
                self._start = None
            has_enough_samples = not is_sampled or density.effective_sample_size >= _MIN_EFFECTIVE_POINTS
            if has_enough_samples and (self.best is None or solution.residual < self.best.residual):
                self.best = solution
            if self.has_converged(rule.quadrature) or solution.residual > rule.max_refinable_residual:
                return

    def refine_by_sampling(self) -> None:
        model, potential, rng = self._model, self._model.potential, self._rng
        if potential is None:
            self.refine_quadrature(
                _generate_sobol_rules(model, adapt_proposal(model, rng), rng, residual_to_beat=np.inf)
            )
            return
        nodes = sample_annealed_nodes(model, potential, _PILOT_CHAIN_COUNT, FINAL_MOVE_COUNT // 2, rng)
        if pilot_density := self._solve_on_nodes(nodes):
            proposal = ImportanceProposal.fit_points(model.box, nodes.points, pilot_density.weights)
            self.refine_quadrature(
                _generate_sobol_rules(model, proposal, rng, residual_to_beat=MAX_RESIDUAL / 2)
            )
            if not self.has_converged("markov_chains"):
                self.refine_quadrature(_generate_chain_rules(model, potential, rng))


def _solve_with_refinement(model: BoxModel, rng: np.random.Generator, *, tolerance: float) -> Solution:
    """Try the quadratures in order of decreasing accuracy and increasing generality."""
    refiner = _QuadratureRefiner(model, rng, tolerance)
    refiner.refine_quadrature(_generate_gauss_rules(model))
    if not refiner.has_converged("sobol"):
        refiner.refine_by_sampling()
    if refiner.best is None or refiner.best.residual > MAX_RESIDUAL:
        raise _build_concentration_error(model)
    return refiner.best


def _generate_gauss_rules(model: BoxModel) -> Iterator[_QuadratureRule]:
    product, dimensions = model.box.build_gauss_legendre_nodes, len(model.box.lower)
    for order in _GAUSS_ORDERS.get(dimensions, ()):
        if order**dimensions <= _compute_max_node_count(model):
            # An odd order shares no node with an even one, and has one at the center.
            yield _QuadratureRule(
                "gauss_legendre", partial(product, order), partial(product, (order * 9 // 8) | 1)
            )


def _generate_sobol_rules(
    model: BoxModel, proposal: ImportanceProposal, rng: np.random.Generator, *, residual_to_beat: float
) -> Iterator[_QuadratureRule]:
    """Yield rules of increasing size, while the finest can still reach `residual_to_beat`."""
    counts = _list_sobol_counts(model, 2**16)
    for count in counts:
        draw = partial(proposal.sample_nodes, count, rng)
        yield _QuadratureRule("sobol", draw, draw, residual_to_beat * (counts[-1] / count) ** 0.5)


def _generate_chain_rules(
    model: BoxModel, potential: PotentialEnergy, rng: np.random.Generator
) -> Iterator[_QuadratureRule]:
    """Yield rules with validation nodes from an independent population, to expose misweighted modes."""
    balances, parameters = potential.slopes.shape
    chain_budget = int(_MAX_CHAIN_WORK / (balances * parameters + 40 * (balances + parameters)))
    max_nodes = min(_MAX_CHAIN_NODES, 1 << _compute_max_node_count(model).bit_length())
    max_count = min(max_nodes, 1 << chain_budget.bit_length())
    for chains in sorted({min(2**14 * 4**power, max_count) for power in range(3)}):
        draw = partial(
            sample_annealed_nodes, model, potential, chains, min(FINAL_MOVE_COUNT, max_nodes // chains), rng
        )
        yield _QuadratureRule("markov_chains", draw, draw, 1.6 * MAX_RESIDUAL * (max_count / chains) ** 0.5)


def _compute_max_node_count(model: BoxModel) -> int:
    return _MAX_VALUES // max(len(model.box.lower), len(model.balances.targets))


def _list_sobol_counts(model: BoxModel, min_count: int) -> list[int]:
    """Return powers of two from `min_count` up to the memory limit."""
    max_count = min(_MAX_SOBOL_POINTS, 1 << (_compute_max_node_count(model).bit_length() - 1))
    return sorted({min(min_count * 4**power, max_count) for power in range(5)})


def _validate_solution(
    model: BoxModel, rule: _QuadratureRule, nodes: QuadratureNodes, density: DiscreteDensity
) -> Solution:
    validation = compute_density(model.build_problem(rule.build_validation_nodes()), density.theta)
    return Solution(model, rule, nodes, density, validation.residual)


def _build_concentration_error(model: BoxModel) -> InvalidInput:
    return InvalidInput(
        f"The solution's density is too concentrated within {model.bounds_name} to be integrated "
        f"reliably. Set a larger noise_bound, narrow {model.bounds_name}, or give fewer observations.",
        code="density_too_concentrated",
    )
