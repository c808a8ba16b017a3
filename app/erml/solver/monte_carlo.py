"""The paper's solver: generate multipliers at random, filter them by residual, and select the best.

One pass is the authors' search. It stalls at a residual of a few hundredths, so further passes repeat it in
the region spanned by the previous pass's best candidates.
"""

from collections.abc import Iterator

import numpy as np
from scipy.special import logit

from app.core.records import Float64Array
from app.erml.solver.dual import DiscreteDensity, DualProblem, compute_density

_INITIAL_BATCH_SIZE = 64
_STALL_RATIO = 0.8  # of the best residual so far
_MAX_PASSES = 150
_MAX_NODE_VISITS = 8e9
_BLOCK_VALUES = 1 << 18


def solve_monte_carlo(problem: DualProblem, rng: np.random.Generator, *, tolerance: float) -> DiscreteDensity:
    """Return the best candidate. Its residual exceeds `tolerance` if the search exhausted its budget."""
    for best in run_search_passes(problem, rng):
        if best.residual <= tolerance:
            break
    return best


def run_search_passes(problem: DualProblem, rng: np.random.Generator) -> Iterator[DiscreteDensity]:
    """Yield the best density after each pass."""
    count = len(problem.outputs)
    spread = np.sqrt(problem.outputs.var(axis=1) + problem.balances.noise.compute_moments(np.zeros(count))[1])
    axes = np.diag(np.divide(1, spread, out=np.zeros(count), where=spread > 1e-12))
    best, visits = np.zeros((1, count)), 0.0
    for _ in range(_MAX_PASSES):
        candidates, residual_norms = best, _compute_residual_norms(problem, best)
        batch_size, improving = _INITIAL_BATCH_SIZE * count, True
        while improving and visits < _MAX_NODE_VISITS:
            # The logit maps the unit cube onto all multipliers.
            generated = best + logit(rng.uniform(1e-12, 1, (batch_size, count))) @ axes
            generated_norms = _compute_residual_norms(problem, generated)
            improving = bool(generated_norms.min() < _STALL_RATIO * residual_norms.min())
            candidates, residual_norms = (
                np.concatenate([candidates, generated]),
                np.append(residual_norms, generated_norms),
            )
            visits += batch_size * len(problem.log_prior) * max(1, count / 8)
            batch_size *= 2
        elite = candidates[np.argsort(residual_norms)[: 6 * count]]
        axes = np.linalg.qr(elite - best, mode="r") / np.sqrt(2 * len(elite))
        best = elite[:1]
        yield compute_density(problem, best[0])
        if visits >= _MAX_NODE_VISITS:
            return


def _compute_residual_norms(problem: DualProblem, candidates: Float64Array) -> Float64Array:
    """Return the Euclidean norm of each candidate's residuals."""
    means = np.empty_like(candidates)
    block_size = max(1, _BLOCK_VALUES // len(problem.log_prior))
    for start_index in range(0, len(candidates), block_size):
        exponents = -candidates[start_index : start_index + block_size] @ problem.outputs
        exponents += problem.log_prior
        exponents -= exponents.max(axis=1, keepdims=True)
        weights = np.exp(np.maximum(exponents, -300, out=exponents), out=exponents)
        means[start_index : start_index + block_size] = (
            weights @ problem.outputs.T / weights.sum(axis=1, keepdims=True)
        )
    residuals = means + problem.balances.noise.compute_moments(candidates)[0] - problem.balances.targets
    return np.asarray(np.linalg.norm(residuals, axis=1))
