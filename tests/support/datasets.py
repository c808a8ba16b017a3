"""Small generated datasets, in memory, and directories read as a training job reads them."""

import numpy as np

from app.core.records import LabeledRecords, Labels, Record, Sample, build_feature_rows
from app.datasets.parsing import reader
from app.input_kinds import EXTRACTORS


def get_dataset_rules(kind):
    return EXTRACTORS[kind].dataset_rules if kind in EXTRACTORS else None


def open_dataset(source, kind):
    return reader.open_dataset(source, kind, get_dataset_rules(kind))


def read_dataset_directory(directory, kind):
    with open_dataset(directory, kind) as data:
        return LabeledRecords(kind, data.build_records(), data.labels, data.feature_names, data.generated)


def build_labels(targets, groups=None, **slices):
    targets = list(targets)
    numeric = not isinstance(targets[0], str)
    return Labels(
        ids=[f"r{row}" for row in range(len(targets))],
        targets=[str(target) for target in targets],
        groups=None if groups is None else [str(group) for group in groups],
        slices=slices,
        numeric_targets=np.array(targets, dtype=float) if numeric else None,
    )


def build_vector_data(features, targets, groups=None, **slices):
    features = np.asarray(features, dtype=float)
    names = [f"f{column}" for column in range(features.shape[1])]
    records = [Record(features=row) for row in build_feature_rows(dict(zip(names, features.T, strict=True)))]
    return LabeledRecords("vector", records, build_labels(targets, groups, **slices), names)


def build_spread_data(count=80, seed=0, classes=("narrow", "wide")):
    """Samples with equal means, whose spread is the target: its class, or with `classes=()` its value."""
    rng = np.random.default_rng(seed)
    steps = np.arange(count) % len(classes) if classes else rng.uniform(0, 2, count)
    spreads = 2.0**steps
    records = [Record({"values": Sample(rng.normal(10, each, rng.integers(40, 60)))}) for each in spreads]
    targets = [classes[step] for step in steps] if classes else 20 * spreads
    return LabeledRecords("sample", records, build_labels(targets))


def build_linear_data(count=200, seed=0, centre=0.0, noise=1.0, **slices):
    """50 + 10 f0 - 5 f1 + noise; f2 and f3 say nothing."""
    rng = np.random.default_rng(seed)
    features = rng.normal(centre, 1, (count, 4))
    return build_vector_data(features, 50 + features @ [10, -5, 0, 0] + rng.normal(0, noise, count), **slices)


def build_sample_data(samples, targets):
    records = [Record({"values": Sample(values)}) for values in samples]
    return LabeledRecords("sample", records, build_labels([str(target) for target in targets]))


def generate_correlated_samples(count, vector_count, dimension_count, seed=0):
    """Return standard normal samples and their classes. Columns 0 and 1 have the correlation 0.5 or -0.5."""
    samples = np.random.default_rng(seed).standard_normal((count, vector_count, dimension_count))
    targets = np.arange(count) % 2
    samples[:, :, 1] = (targets[:, None] - 0.5) * samples[:, :, 0] + 0.75**0.5 * samples[:, :, 1]
    return samples, targets
