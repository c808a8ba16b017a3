"""How often drift is flagged in 500 generated records, without and with a shift of one input.

uv run python -m benchmarks.drift [RUNS]
"""

import sys

import numpy as np

from app.core.records import LabeledRecords, Labels, Record, build_feature_rows
from app.ml.features.input_summary import summarize_inputs
from app.ml.features.ranges import fit_ranges
from app.ml.model.inputs import build_training_table
from app.ml.settings import FeatureSettings
from app.prediction.drift.statistics import DriftReference, compare_inputs

RECORD_COUNT = 500
SHIFT = 0.5
# Each generator returns values with a standard deviation of 1.
GENERATORS = {
    "normal": lambda rng, shape: rng.normal(size=shape),
    "log-normal": lambda rng, shape: rng.lognormal(size=shape) / np.sqrt(np.e * (np.e - 1)),
    "binary, 5% ones": lambda rng, shape: (rng.random(shape) < 0.05) / np.sqrt(0.05 * 0.95),
}
# Distribution, training records, inputs, records per group, and the correlation within a group.
CASES = (
    ("normal", 50, 10, 1, 0),
    ("normal", 100, 10, 1, 0),
    ("normal", 200, 10, 1, 0),
    ("normal", 1000, 10, 1, 0),
    ("normal", 1000, 100, 1, 0),
    ("log-normal", 200, 10, 1, 0),
    ("log-normal", 1000, 10, 1, 0),
    ("binary, 5% ones", 200, 10, 1, 0),
    ("normal", 400, 10, 10, 0),
    ("normal", 400, 10, 10, 0.5),
)


def generate_inputs(rng, distribution, record_count, input_count, group_size, correlation):
    generate_values = GENERATORS[distribution]
    shared = generate_values(rng, (record_count // group_size, input_count)).repeat(group_size, axis=0)
    individual = generate_values(rng, (record_count, input_count))
    return np.sqrt(correlation) * shared + np.sqrt(1 - correlation) * individual


def fit_reference(inputs, group_size):
    names = [f"f{index}" for index in range(inputs.shape[1])]
    records = [Record(features=row) for row in build_feature_rows(dict(zip(names, inputs.T, strict=True)))]
    ids, groups = list(map(str, range(len(inputs)))), np.arange(len(inputs)) // group_size
    data = LabeledRecords(
        "vector", records, Labels(ids=ids, targets=ids, groups=None, slices={}, numeric_targets=None), names
    )
    ranges = fit_ranges(build_training_table(data, [], groups), [], groups, FeatureSettings())
    return DriftReference(ranges, len(inputs), groups[-1] + 1, np.zeros(len(ranges.names)))


def measure_flag_rates(case, run_count):
    """Return the fraction of runs that flag any unshifted input, and that flag the shifted input."""
    distribution, training_count, input_count, group_size, correlation = case
    rng, outcomes = np.random.default_rng(0), []
    for _ in range(run_count):
        training, received = (
            generate_inputs(rng, distribution, count, input_count, group_size, correlation)
            for count in (training_count, RECORD_COUNT)
        )
        reference = fit_reference(training, group_size)
        unshifted, shifted = (
            {
                entry.name
                for entry in compare_inputs(
                    reference, summarize_inputs(reference.ranges, inputs[:, reference.ranges.kept])
                )
                if entry.drifted
            }
            for inputs in (received, received + SHIFT * np.eye(input_count)[0])
        )
        outcomes.append((bool(unshifted), "f0" in shifted))
    return np.mean(outcomes, axis=0)


if __name__ == "__main__":
    for case in CASES:
        rates = measure_flag_rates(case, int(sys.argv[1]) if len(sys.argv) > 1 else 400)
        print("|", " | ".join([*map(str, case), *(f"{rate:.1%}" for rate in rates)]), "|")
