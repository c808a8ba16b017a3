"""The trained model and its predictions."""

from collections.abc import Sequence

import numpy as np
from pydantic import BaseModel, Field

from app.core.errors import InvalidInput
from app.core.records import Float64Array, Record
from app.core.text import format_names, normalize_text
from app.ml.estimators.pipeline import Pipeline
from app.ml.evaluation.intervals import Conformal
from app.ml.evaluation.missing_values import MissingValueCalibration
from app.ml.features.input_summary import observe_inputs
from app.ml.features.ranges import InputRanges, count_observations
from app.ml.features.table import RecordTable
from app.ml.model.card import ModelCard
from app.ml.model.inputs import build_request_table
from app.ml.serialization import Array, SerializableModel

DEFAULT_LEVEL = 0.95
MAX_INPUTS_PER_WARNING = 3
# A sample below this fraction of the smallest training sample's size gets a warning.
MIN_SIZE_FRACTION = 0.5


class EnsembleVote(BaseModel):
    probability: float = Field(
        description="The ensemble's mean output for the positive class or, with more than two "
        "classes, for the predicted one."
    )
    agreement: float = Field(description="The fraction of members that vote for it. Not a probability.")


class Interval(BaseModel):
    low: float
    high: float
    level: float


class Prediction(BaseModel):
    label: str | None = None
    probabilities: dict[str, float] | None = None
    ensemble: EnsembleVote | None = None
    value: float | None = None
    interval: Interval | None = None
    warnings: list[str]


class HoldoutOutputs(SerializableModel):
    """The predictions of the evaluation. `rows` indexes the training records."""

    rows: Array
    outputs: Array
    targets: Array
    # The extraction facts that are boolean for every record.
    flags: dict[str, Array] = Field(default_factory=dict)


class Model(SerializableModel):
    card: ModelCard
    pipeline: Pipeline
    conformal: Conformal | None
    ranges: InputRanges
    held_out: HoldoutOutputs
    # The output of the baseline.
    trivial: Array
    # The samples that no training record lacked.
    always_present: list[str]
    # The size of the smallest training sample of each name. Empty if samples are extracted from files.
    min_sample_sizes: dict[str, float] = Field(default_factory=dict)
    # Set if the model has named features, except in format 1.
    missing_value_calibration: MissingValueCalibration | None = None

    def predict(self, records: Sequence[Record], level: float | None = None) -> list[Prediction]:
        level = DEFAULT_LEVEL if level is None else level
        if not 0 < level < 1:
            raise InvalidInput(f"level is {level}; give a fraction between 0 and 1, such as 0.95.")
        if not records:
            return []
        table = self.build_table(records)
        outputs, agreement = self.compute_outputs(table)
        inputs = self.ranges.compute_inputs(table)
        observe_inputs(self.ranges, inputs)
        warnings = self._collect_warnings(table, inputs)
        if self.conformal is None:
            predictions = self._build_class_predictions(outputs, warnings)
        else:
            intervals = self.compute_intervals(table, outputs[:, 0], level)
            predictions = _build_value_predictions(outputs[:, 0], intervals, level, warnings)
        if agreement is not None:
            for prediction, means, fractions in zip(predictions, outputs, agreement, strict=True):
                column = means.argmax() if len(means) > 2 else -1
                prediction.ensemble = EnsembleVote(probability=means[column], agreement=fractions[column])
        return predictions

    def compute_outputs(self, table: RecordTable) -> tuple[Float64Array, Float64Array | None]:
        """Return the result of `Pipeline.predict_with_agreement`, calibrated for missing features."""
        outputs, agreement = self.pipeline.predict_with_agreement(table)
        if calibration := self.missing_value_calibration:
            bins = calibration.assign_bins(table.feature_matrix)
            for index, scaling in enumerate(calibration.scalings):
                if (mask := bins == index).any():
                    outputs[mask] = scaling.transform(outputs[mask])
        return outputs, agreement

    def compute_intervals(
        self, table: RecordTable, values: Float64Array, level: float
    ) -> tuple[Float64Array, Float64Array, Float64Array]:
        """Return the low end, high end and supported level of the interval around each of `values`."""
        assert self.conformal is not None
        lows, highs, supported_level = self.conformal.compute_intervals(values, level)
        levels = np.full(len(values), supported_level)
        if calibration := self.missing_value_calibration:
            bins = calibration.assign_bins(table.feature_matrix)
            for index, conformal in enumerate(calibration.conformals):
                if (mask := bins == index).any():
                    low, high, levels[mask] = conformal.compute_intervals(values[mask], supported_level)
                    # Missing features never narrow an interval.
                    lows[mask], highs[mask] = np.minimum(low, lows[mask]), np.maximum(high, highs[mask])
        return lows, highs, levels

    def compute_features(self, record: Record) -> dict[str, float]:
        """Return the unscaled inputs of the estimators, by name."""
        matrices = self.pipeline.compute_features(self.build_table([record]))
        return {
            name: value
            for member, matrix in zip(self.pipeline.members, matrices, strict=True)
            for name, value in zip(member.featurizer.names, matrix[0].tolist(), strict=True)
        }

    def build_table(self, records: Sequence[Record]) -> RecordTable:
        """Return `records` as a table, or raise `InvalidInput` if one does not fit the model's inputs."""
        table = build_request_table(self.card, records)
        if self.missing_value_calibration is None:
            indices = self.pipeline.members[0].featurizer.feature_indices
            for row, column in np.argwhere(np.isnan(table.feature_matrix[:, indices]))[:1]:
                raise InvalidInput(
                    f"records[{row}]: the feature {table.schema[indices[column]].name} is missing, and this "
                    "model predates support for missing values. Give the value, or train the model again."
                )
        return table

    def _add_feature_warnings(self, table: RecordTable, warnings: list[list[str]]) -> None:
        indices = self.pipeline.members[0].featurizer.feature_indices
        specs = [table.schema[index] for index in indices]
        is_unknown = table.is_unknown_category[:, indices]
        is_missing = np.isnan(table.feature_matrix[:, indices]) & ~is_unknown
        for row, column in np.argwhere(is_unknown).tolist():
            spec = specs[column]
            value = next(
                v
                for name, v in table.records[row].features.items()
                if normalize_text(name) == normalize_text(spec.name)
            )
            warnings[row].append(
                f"The feature {spec.name} has the unseen category {str(value)[:50]!r}, which counts as "
                f"missing. The known categories are {format_names(spec.categories)}."
            )
        is_unexpected = is_missing & np.array([not spec.missing_fraction for spec in specs], dtype=bool)
        is_empty = is_missing.all(axis=1) & (not self.card.samples)
        for row in np.flatnonzero(is_unexpected.any(axis=1) | is_empty).tolist():
            names = format_names([specs[column].name for column in np.flatnonzero(is_missing[row])])
            warnings[row].append(
                f"These features are missing: {names}. Their values are imputed, so the prediction is less "
                "accurate than the evaluation reports."
            )

    def _collect_warnings(self, table: RecordTable, inputs: Float64Array) -> list[list[str]]:
        warnings = [list(self.card.warnings) for _ in table.records]
        is_outlier = self.ranges.find_outliers(inputs)
        for row in np.flatnonzero(is_outlier.any(axis=1)):
            warnings[row].append(
                self._describe_outliers(inputs[row], np.flatnonzero(is_outlier[row]).tolist())
            )
        self._add_feature_warnings(table, warnings)
        for name in self.always_present:
            for record, record_warnings in zip(table.records, warnings, strict=True):
                if name not in record.samples:
                    record_warnings.append(
                        f"The sample {name} is absent, which is outside the training data's range: "
                        "its features are imputed, so the prediction may be wrong."
                    )
        for name, min_size in self.min_sample_sizes.items():
            for sample, record_warnings in zip(table.get_stack(name).samples, warnings, strict=True):
                if sample and (size := count_observations(sample)) < MIN_SIZE_FRACTION * min_size:
                    record_warnings.append(
                        f"The sample {name} has size {size:,}, far smaller than any in training (at least "
                        f"{min_size:,.0f}), so the prediction is less reliable than the evaluation reports."
                    )
        return warnings

    def _describe_outliers(self, inputs: Float64Array, columns: list[int]) -> str:
        ranges = self.ranges
        descriptions = [
            f"{ranges.names[column]} is {inputs[column]:.4g} "
            f"(seen: {ranges.smallest[column]:.4g} to {ranges.largest[column]:.4g})"
            for column in columns[:MAX_INPUTS_PER_WARNING]
        ]
        suffix = f", and {len(columns) - len(descriptions)} more" if len(columns) > len(descriptions) else ""
        return (
            "The input is outside the training data's range, so the prediction may be wrong: "
            f"{', '.join(descriptions)}{suffix}."
        )

    def _build_class_predictions(self, outputs: Float64Array, warnings: list[list[str]]) -> list[Prediction]:
        classes = self.card.classes
        return [
            Prediction(
                label=classes[probabilities.index(max(probabilities))],
                probabilities=dict(zip(classes, probabilities, strict=True)),
                warnings=record_warnings,
            )
            for probabilities, record_warnings in zip(outputs.tolist(), warnings, strict=True)
        ]


def _build_value_predictions(
    values: Float64Array,
    intervals: tuple[Float64Array, ...],
    requested_level: float,
    warnings: list[list[str]],
) -> list[Prediction]:
    predictions = []
    for (value, low, high, level), record_warnings in zip(
        np.column_stack([values, *intervals]).tolist(), warnings, strict=True
    ):
        if level < requested_level:
            record_warnings.append(
                f"The model learned from too few independent records for a {100 * requested_level:.10g}% "
                f"interval. This is the widest that they support, and its level is {100 * level:.4g}%."
            )
        interval = Interval(low=low, high=high, level=level)
        predictions.append(Prediction(value=value, interval=interval, warnings=record_warnings))
    return predictions
