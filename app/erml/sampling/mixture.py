"""A Gaussian mixture with one component per cluster of chains: the proposal for jumps between modes."""

from dataclasses import dataclass
from typing import Self

import numpy as np

from app.core.records import Float32Array, Float64Array

_COMPONENT_COUNT = 24
_CLUSTERING_ROUNDS = 4
_SCALE_INFLATION = 1.05


def compute_covariance(rows: Float32Array) -> Float64Array:
    """Return the covariance between `rows`, with a small ridge that keeps it positive definite."""
    return np.asarray(np.cov(rows) + 1e-12 * np.eye(len(rows)))


@dataclass(frozen=True)
class GaussianMixture:
    """Each component maps a standard normal vector x to mean + cholesky_factor x."""

    weights: Float64Array
    means: Float32Array
    cholesky_factors: Float32Array
    # (components * size, size + 1): maps a position in homogeneous coordinates to every component's x.
    whitening: Float32Array
    log_normalizers: Float32Array

    @classmethod
    def fit_points(cls, positions: Float32Array, features: Float32Array) -> Self:
        """Cluster the chains (columns, in random order) by k-means on `features`; fit `positions`."""
        centers = features[:, :_COMPONENT_COUNT].T
        for _ in range(_CLUSTERING_ROUNDS):
            nearest = ((centers * centers).sum(axis=1) - features.T @ (2 * centers.T)).argmin(axis=1)
            membership = (nearest == np.unique(nearest)[:, None]).astype(np.float32)
            centers = membership @ features.T / membership.sum(axis=1, keepdims=True)
        components = [positions[:, mask > 0].astype(np.float64) for mask in membership]
        means = np.array([component.mean(axis=1, keepdims=True) for component in components])
        scatters = np.array(
            [
                (component - mean) @ (component - mean).T
                for component, mean in zip(components, means, strict=True)
            ]
        )
        counts = membership.sum(axis=1, dtype=np.float64)
        # Shrinkage towards the population's covariance keeps a small cluster's covariance non-singular.
        cholesky_factors = _SCALE_INFLATION * np.linalg.cholesky(
            (scatters + 2 * compute_covariance(positions)) / (counts[:, None, None] + 1)
        )
        weights, inverses = counts / counts.sum(), np.linalg.inv(cholesky_factors)
        whitening = np.concatenate([inverses, -inverses @ means], axis=2).reshape(-1, len(positions) + 1)
        log_normalizers = np.log(weights) - np.log(cholesky_factors.diagonal(axis1=1, axis2=2)).sum(axis=1)
        return cls(
            weights,
            *(
                array.astype(np.float32)
                for array in (means, cholesky_factors, whitening, log_normalizers[:, None])
            ),
        )

    def draw_positions(self, count: int, rng: np.random.Generator) -> Float32Array:
        normals = rng.standard_normal((self.means.shape[1], count), dtype=np.float32)
        components = np.split(normals, rng.multinomial(count, self.weights).cumsum()[:-1], axis=1)
        draws = [
            mean + root @ component
            for mean, root, component in zip(self.means, self.cholesky_factors, components, strict=True)
        ]
        return np.asarray(np.concatenate(draws, axis=1).take(rng.permutation(count), axis=1))

    def compute_log_density(self, positions: Float32Array) -> Float32Array:
        """Return the log density of `positions`, up to a constant."""
        whitened = self.whitening @ np.vstack([positions, np.ones_like(positions[:1])])
        whitened = whitened.reshape(len(self.weights), *positions.shape)
        logs = self.log_normalizers - np.einsum("kij,kij->kj", whitened, whitened) / 2
        max_log = logs.max(axis=0)
        return np.asarray(max_log + np.log(np.exp(np.maximum(logs - max_log, -50)).sum(axis=0)))
