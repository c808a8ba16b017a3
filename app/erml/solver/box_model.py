"""A randomized model whose parameters lie in a box, with the balances that it must meet."""

from collections.abc import Callable
from dataclasses import dataclass

from app.core.records import Float64Array
from app.erml.sampling.nodes import Box, QuadratureNodes
from app.erml.sampling.potential import PotentialEnergy
from app.erml.solver.dual import Balances, DualProblem


@dataclass(frozen=True)
class BoxModel:
    """`outputs` maps points (nodes, parameters) to (balances, nodes), and `log_prior_density` to (nodes,).

    Outputs, targets and noise are in multiples of `unit`, chosen so that a residual of 1 is large.
    `get_balance_name` and `bounds_name` give the request's names for a balance and the box in error messages.
    """

    box: Box
    outputs: Callable[[Float64Array], Float64Array]
    log_prior_density: Callable[[Float64Array], Float64Array]
    balances: Balances
    get_balance_name: Callable[[int], str]
    bounds_name: str
    unit: float = 1.0
    # Enables Markov chain sampling, for models with too many parameters for the other quadratures.
    potential: PotentialEnergy | None = None

    def build_problem(self, nodes: QuadratureNodes) -> DualProblem:
        log_prior = nodes.log_volume + self.log_prior_density(nodes.points)
        return DualProblem(self.outputs(nodes.points), log_prior, self.balances)
