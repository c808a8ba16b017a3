"""The fitted mapping from records to outputs: features, scaling, estimators, blending and calibration."""

import numpy as np

from app.core.records import MAX_MAGNITUDE, Float64Array
from app.ml.estimators.calibration import Calibration
from app.ml.estimators.predictors import ErmlPredictor, Predictor
from app.ml.features.featurizer import ALL_ROWS, Featurizer, Rows
from app.ml.features.scaling import Scaling
from app.ml.features.table import RecordTable
from app.ml.serialization import Array, SerializableModel

MAX_EXPONENT = float(np.log(MAX_MAGNITUDE))


class TargetScale(SerializableModel):
    """The standardization of the target, or of its logarithm, on which an estimator is fitted."""

    log: bool
    centre: float
    spread: float


def restore_outputs(
    outputs: Float64Array, target: TargetScale | None, class_map: Float64Array | None
) -> Float64Array:
    """Map an estimator's `outputs` to the target's units, or to one column for each class of the problem."""
    if target is None:
        return outputs if class_map is None else outputs @ class_map
    values = outputs * target.spread + target.centre
    return np.exp(np.minimum(values, MAX_EXPONENT)) if target.log else values


class PipelineMember(SerializableModel):
    estimator: str
    parameters: dict[str, float]
    featurizer: Featurizer
    scaling: Scaling
    predictor: Predictor
    target: TargetScale | None = None
    # Shape (fitted classes, all classes). Set only if the training rows of a fold lack a class.
    widening: Array | None = None

    def predict(self, features: Float64Array) -> Float64Array:
        outputs = self.predictor.predict(self.scaling.transform(features))
        return restore_outputs(outputs, self.target, self.widening)


class Pipeline(SerializableModel):
    # In descending order of weight.
    members: list[PipelineMember]
    weights: list[float]
    calibration: Calibration

    def predict(self, table: RecordTable) -> Float64Array:
        """Return probabilities of shape (records, classes), or values of shape (records, 1)."""
        return self.blend_outputs(self.compute_features(table))

    def compute_features(self, table: RecordTable, rows: Rows = ALL_ROWS) -> list[Float64Array]:
        """Return each member's feature matrix. Members with the same vectorizer share one."""
        featurizers = {member.featurizer.vectorizer: member.featurizer for member in self.members}
        matrices = {name: featurizer.transform(table, rows) for name, featurizer in featurizers.items()}
        return [matrices[member.featurizer.vectorizer] for member in self.members]

    def blend_outputs(self, features: list[Float64Array]) -> Float64Array:
        members = zip(self.weights, self.members, features, strict=True)
        outputs = [weight * member.predict(matrix) for weight, member, matrix in members]
        return self.calibration.transform(np.sum(outputs, axis=0))

    def predict_with_agreement(self, table: RecordTable) -> tuple[Float64Array, Float64Array | None]:
        """Also return the fraction of an ERML ensemble that votes for each output column, if there is one."""
        member = self.members[0]
        if len(self.members) > 1 or not isinstance(member.predictor, ErmlPredictor):
            return self.predict(table), None
        votes = member.predictor.compute_votes(member.scaling.transform(member.featurizer.transform(table)))
        return self.calibration.transform(votes.probability), votes.agreement
