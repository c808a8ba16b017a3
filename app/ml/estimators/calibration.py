"""The last step of a pipeline, which is fitted on out-of-fold outputs."""

from typing import Annotated, Literal

import numpy as np
from pydantic import Field
from scipy.optimize import minimize

from app.core.records import Float64Array, IndexArray
from app.ml.estimators.predictors import apply_softmax
from app.ml.serialization import Array, SerializableModel

# Added before the logarithm, because a forest can output a probability of exactly zero.
PROBABILITY_OFFSET = 1e-4
# L2 penalties toward the identity. They are multiplied by the mean group size, because the records of a
# group are not independent. The estimators have already fitted the class priors, so offsets get more.
SCALE_L2_PENALTY = 2.0
OFFSET_L2_PENALTY = 20.0
MAX_LOGIT_SCALE = 10.0


class IdentityCalibration(SerializableModel):
    form: Literal["unchanged"] = "unchanged"

    def transform(self, outputs: Float64Array) -> Float64Array:
        return outputs


class PlattScaling(SerializableModel):
    """softmax(`sharpness` * log p + `offsets`), mixed with the class priors `shares` at the weight `doubt`.

    The mixture absorbs rare confident errors, which would otherwise shrink every probability.
    """

    form: Literal["tempered"] = "tempered"
    sharpness: float
    offsets: Array
    doubt: float
    shares: Array

    def transform(self, outputs: Float64Array) -> Float64Array:
        scaled = apply_softmax(self.sharpness * np.log(outputs + PROBABILITY_OFFSET) + self.offsets)
        return np.asarray((1 - self.doubt) * scaled + self.doubt * self.shares)


class ValueCalibration(SerializableModel):
    """Multiplies a regression output by `factor`, and clips it to [`low`, `high`]."""

    form: Literal["bounded"] = "bounded"
    low: float
    high: float
    factor: float = 1.0

    def transform(self, outputs: Float64Array) -> Float64Array:
        return (outputs * self.factor).clip(self.low, self.high)


Calibration = Annotated[IdentityCalibration | PlattScaling | ValueCalibration, Field(discriminator="form")]


def fit_platt_scaling(probabilities: Float64Array, targets: IndexArray, groups: IndexArray) -> PlattScaling:
    """Maximize the likelihood of Platt's smoothed targets, so that separable classes give no certainty."""
    class_count = probabilities.shape[1]
    counts = np.bincount(targets, minlength=class_count)
    priors = (counts + PROBABILITY_OFFSET) / (counts + PROBABILITY_OFFSET).sum()
    smoothing, one_hot = (1 / (counts + 2))[targets, None], np.eye(class_count)[targets]
    soft_targets = one_hot * (1 - smoothing) + (1 - one_hot) * smoothing / (class_count - 1)
    logits = np.log(probabilities + PROBABILITY_OFFSET)
    # The parameters are the logit scale, the weight of the priors, and the offsets.
    initial = np.r_[1.0, 0.05, np.zeros(class_count)]
    group_size = len(groups) / len(np.unique(groups))
    penalties = np.r_[SCALE_L2_PENALTY, 0.0, [OFFSET_L2_PENALTY] * class_count] * group_size

    def compute_loss_and_gradient(parameters: Float64Array) -> tuple[float, Float64Array]:
        prior_weight, deltas = parameters[1], parameters - initial
        scaled = apply_softmax(parameters[0] * logits + parameters[2:])
        fitted = (1 - prior_weight) * scaled + prior_weight * priors
        d_fitted = -soft_targets / fitted
        d_logits = (1 - prior_weight) * scaled * (d_fitted - (d_fitted * scaled).sum(axis=1, keepdims=True))
        gradient = np.r_[(d_logits * logits).sum(), (d_fitted * (priors - scaled)).sum(), d_logits.sum(0)]
        loss = -(soft_targets * np.log(fitted)).sum() + penalties @ deltas**2 / 2
        return float(loss), gradient + penalties * deltas

    # Without signal, out-of-fold outputs favor a negative scale, which would invert the model.
    bounds = [(0.0, MAX_LOGIT_SCALE), (PROBABILITY_OFFSET, 1.0), *[(-50.0, 50.0)] * class_count]
    best = minimize(compute_loss_and_gradient, initial, jac=True, method="L-BFGS-B", bounds=bounds).x
    return PlattScaling(sharpness=best[0], doubt=best[1], offsets=best[2:], shares=priors)
