"""Feature scaling, applied before every estimator."""

from collections.abc import Sequence, Set
from typing import Literal

import numpy as np

from app.core.records import Float64Array
from app.ml.features.featurizer import Featurizer
from app.ml.serialization import Array, SerializableModel
from app.vectorize.stack import ZERO_SPREAD_TOLERANCE

ScalingName = Literal["minmax", "standard", "soft", "wasserstein", "pooled"]

# Scaled features are clipped to this magnitude, so that an extreme input has a finite prediction.
MAX_SCALED_VALUE = 1e6
MIN_SPREAD = 1e-100
INDICATOR_SPREAD = 0.6


class Scaling(SerializableModel):
    centre: Array
    factor: Array
    # Whether to apply arcsinh, which is linear near the center and logarithmic in the tails.
    soft: bool

    def transform(self, features: Float64Array) -> Float64Array:
        scaled: Float64Array = (features - self.centre) * self.factor
        if self.soft:
            return np.arcsinh(scaled, out=scaled)
        return scaled.clip(-MAX_SCALED_VALUE, MAX_SCALED_VALUE, out=scaled)


def fit_scaling(
    name: ScalingName, features: Float64Array, featurizer: Featurizer, ignored: Set[str]
) -> Scaling:
    """Fit the scaling `name`. Every scaling also centers, which speeds up the solvers."""
    center, spread, names = features.mean(axis=0), features.std(axis=0), featurizer.names
    is_indicator = [column[2] for column in featurizer.encoder.columns] if featurizer.encoder else []
    named, sampled = slice(len(is_indicator)), slice(len(is_indicator), None)
    is_varying = spread > np.maximum(ZERO_SPREAD_TOLERANCE * np.abs(center), MIN_SPREAD)
    is_varying &= [feature not in ignored for feature in names]
    if name == "minmax":
        spread = np.ptp(features, axis=0)
    elif name == "soft":
        low, center, high = np.quantile(features, (0.25, 0.5, 0.75), axis=0)
        spread = np.where(high - low > 1e-3 * spread, (high - low) / 1.35, spread)
    elif name == "wasserstein":
        spread[sampled] = _pool_slice_spreads(spread[sampled], names[sampled])
    elif name == "pooled" and featurizer.samples:
        spread[sampled] = np.sqrt(np.mean(spread[sampled] ** 2))
    if name != "minmax" and is_indicator:
        # Standardizing the indicator of a rare category would make its records outliers.
        spread[named] = np.where(is_indicator, INDICATOR_SPREAD, spread[named])
        # Many sample columns must not outweigh a few named features in a distance or a penalty.
        spread[named] /= max(1, (len(names[sampled]) / len(is_indicator)) ** 0.5 / 2)
    factor = np.divide(1.0, spread, out=np.zeros_like(spread), where=is_varying)
    return Scaling(centre=center, factor=factor, soft=name == "soft")


def _pool_slice_spreads(spread: Float64Array, names: Sequence[str]) -> Float64Array:
    """Give each sample's slices one scale and other features weight 0, for Wasserstein distances."""
    sample_names = np.array([name.rpartition(".slice")[0] for name in names])
    if not any(sample_names):
        return spread
    pooled = np.full_like(spread, np.inf)
    for sample_name in set(sample_names) - {""}:
        pooled[sample_names == sample_name] = np.sqrt(np.mean(spread[sample_names == sample_name] ** 2))
    return pooled
