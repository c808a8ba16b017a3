"""The reference datasets of samples, and the options under which their baselines were measured."""

import os
import sys
from itertools import chain
from pathlib import Path

from tests.support.datasets import read_dataset_directory

# The paper's forms, counts and sums; shares and a logarithmic target for the weighted age structures.
OPTIONS = {
    "wpp_gdp": {"metric": "mape", "log_target": True},
    "cwru_bearing": {"metric": "accuracy", "counts": True, "summed": True},
    "rr_chf": {"metric": "accuracy", "counts": True, "summed": True},
    "school_math": {"metric": "accuracy", "counts": True, "summed": True},
    "dti_pasat": {"metric": "mae", "counts": True, "summed": True},
}
# `mean`, `stats`, `bins` and `lik`, measured apart from Samplewise with min-max scaling and an L1 model.
BASELINES = {
    "wpp_gdp": (70, 76, 67, 70),
    "cwru_bearing": (46.0, 66.8, 46.7, 50.4),
    "rr_chf": (69.4, 73.2, 69.2, 69.2),
    "school_math": (73.7, 79.2, 75.4, 77.8),
    "dti_pasat": (9.67, 9.72, 9.57, 9.45),
}
WITH_SIGNAL = list(OPTIONS)[:4]


def get_reference_directory():
    return Path(os.environ.get("SAMPLEWISE_REFERENCE_DATA") or sys.exit("Set SAMPLEWISE_REFERENCE_DATA."))


def load_dataset(name, kind="sample"):
    return read_dataset_directory(
        get_reference_directory() / ("samples" if kind == "sample" else "") / name, kind
    )


def convert_to_error(metric, score):
    """Return `score` as an error: in percent, except for MAE."""
    return score if metric == "mae" else 100 * (1 - score if metric == "accuracy" else score)


def format_comparison_row(name, comparison):
    """Return each column's mean and standard deviation, and its distance from `BASELINES` in deviations."""
    scale, digits = (1, 2) if comparison["metric"] == "mae" else (100, 1)
    columns = [(scale * each["mean"], scale * each["std"]) for each in comparison["tables"][0]["columns"]]
    gaps = [
        f"{(mean - baseline) / std:+.1f}" if std > 1e-9 else f"{mean - baseline:+.1f} points"
        for (mean, std), baseline in zip(columns, BASELINES.get(name, ()), strict=False)
    ]
    return [
        f"{name}, {comparison['metric']}",
        f"{scale * comparison['trivial']['mean']:.{digits}f}",
        *(f"{mean:.{digits}f} ± {std:.{digits}f}" for mean, std in columns),
        ", ".join(gaps),
    ]


def print_table(header, rows):
    for row in chain([header, ["---"] * len(header)], rows):
        print("|", " | ".join(map(str, row)), "|", flush=True)
    print()
