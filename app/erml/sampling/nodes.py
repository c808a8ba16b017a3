"""Quadrature nodes for integration over a box of parameters."""

from dataclasses import dataclass

import numpy as np
from scipy.special import roots_legendre
from scipy.stats import qmc

from app.core.records import Float64Array
from app.erml.solver.intervals import Intervals


@dataclass(frozen=True)
class QuadratureNodes:
    """`points` has shape (nodes, parameters). `log_volume` is the log of each node's volume element."""

    points: Float64Array
    log_volume: Float64Array
    # The multipliers of the density that the nodes were sampled from. The nodes are valid only near them.
    sampling_theta: Float64Array | None = None


class Box(Intervals):
    @property
    def log_volume(self) -> float:
        return float(np.log(2 * self.half_width).sum())

    def build_gauss_legendre_nodes(self, order: int) -> QuadratureNodes:
        """Return the product rule with `order` nodes along each axis; the last axis varies fastest."""
        roots, weights = roots_legendre(order)
        axes = self.lower[:, None] + self.half_width[:, None] * (roots + 1)
        points = np.stack(np.meshgrid(*axes, indexing="ij", copy=False)).reshape(len(axes), -1).T
        log_volume = np.zeros(1)
        for half_width in self.half_width:
            log_volume = np.add.outer(log_volume, np.log(weights * half_width)).ravel()
        return QuadratureNodes(points, log_volume)


def draw_sobol_points(count: int, dimensions: int, rng: np.random.Generator) -> Float64Array:
    """Return `count` scrambled Sobol points strictly inside the unit cube; `count` must be a power of two."""
    points: Float64Array = qmc.Sobol(dimensions, bits=30, rng=rng).random(count)
    points += 2.0**-31
    return points
