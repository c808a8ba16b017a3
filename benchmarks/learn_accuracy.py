"""Errors on the reference data, always on records that the model did not learn from.

uv run python -m benchmarks.learn_accuracy vectorizers | auto | shuffled | ages
"""

import argparse
from dataclasses import replace

import numpy as np
from threadpoolctl import threadpool_limits

from app.ml.model.comparison import compare_methods, make_5x2_splits, score_split
from app.ml.model.options import CompareOptions, TrainOptions
from app.ml.model.targets import build_learning_problem, encode_groups, read_targets
from app.ml.model.training import train_model
from app.ml.model.validation import evaluate_model
from app.ml.settings import SCALAR_VECTORIZERS
from benchmarks.learn_sets import (
    OPTIONS,
    WITH_SIGNAL,
    convert_to_error,
    format_comparison_row,
    load_dataset,
    print_table,
)

# The search was developed on the splits of seed 0.
SEED = 1


def print_vectorizer_table():
    print_table(
        ["dataset", "baseline", *(f"`{name}`" for name in SCALAR_VECTORIZERS), "deviations"],
        (
            format_comparison_row(
                name, compare_methods(load_dataset(name), CompareOptions(**options)).model_dump()
            )
            for name, options in OPTIONS.items()
        ),
    )


def compute_5x2_error(data, **options):
    options = TrainOptions(seed=SEED, **options)
    problem = build_learning_problem(data, read_targets(data.labels, options, data.rules), options)
    scores = [score_split(options.learner, problem, split) for split in make_5x2_splits(problem)]
    return convert_to_error(options.metric, np.mean(scores))


def print_auto_table():
    rows, ratios = [], []
    for name, options in OPTIONS.items():
        data, metric = load_dataset(name), options["metric"]
        linear = compute_5x2_error(data, learner="linear", **options)
        searched = compute_5x2_error(data, learner="auto", metric=metric)
        rows.append([name, metric, f"{linear:.1f}", f"{searched:.1f}", f"{searched / linear:.2f}"])
        ratios += [searched / linear] * (name in WITH_SIGNAL)
    rows.append(["geometric mean of the first four", "", "", "", f"{np.exp(np.log(ratios).mean()):.2f}"])
    print_table(["dataset", "metric", "`stats` + `linear`", "`auto`", "ratio"], rows)


def shuffle_targets(data, seed):
    """Give each group the targets of another, which preserves the correlation within groups."""
    labels, rng = data.labels, np.random.default_rng(seed)
    groups = encode_groups(labels)
    donors = rng.permutation(groups.max() + 1)[groups]
    rows = [rng.choice(np.flatnonzero(groups == donor)) for donor in donors]
    numbers = None if labels.numeric_targets is None else labels.numeric_targets[rows]
    targets = [labels.targets[row] for row in rows]
    return replace(data, labels=replace(labels, targets=targets, numeric_targets=numbers))


def print_shuffled_table():
    def count_skill_claims(data, learner, shuffles):
        options = TrainOptions(learner=learner)
        models = (train_model(shuffle_targets(data, seed), options) for seed in range(shuffles))
        return f"{sum(model.card.evaluation.skill.clear for model in models)} of {shuffles}"

    print_table(
        ["dataset", "`linear` claims skill", "`auto` claims skill"],
        (
            [
                name,
                count_skill_claims(data := load_dataset(name), "linear", 20),
                count_skill_claims(data, "auto", 2),
            ]
            for name in OPTIONS
        ),
    )


def print_age_table():
    europe, thailand = (load_dataset(f"skeletal-age/{name}", "vector") for name in ("europe", "thailand"))
    rows = []
    for learner in ("linear", "auto"):
        model = train_model(europe, TrainOptions(learner=learner))
        report = evaluate_model(model, thailand)
        for population, each in (
            ("Europe, held out", model.card.evaluation),
            ("Thailand", report.evaluation),
        ):
            errors = (each.scores.mae, each.trivial.mae, each.scores.bias)
            covered = (
                f"{100 * coverage.coverage:.1f}%" for coverage in each.coverage if coverage.level >= 0.9
            )
            rows.append([f"`{learner}`", population, *(f"{error:.2f}" for error in errors), *covered])
    print_table(["learner", "tested on", "MAE", "baseline MAE", "bias", "90% covers", "95% covers"], rows)
    print(*report.warnings, sep="\n")


if __name__ == "__main__":
    tables = {
        "vectorizers": print_vectorizer_table,
        "auto": print_auto_table,
        "shuffled": print_shuffled_table,
        "ages": print_age_table,
    }
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("table", choices=tables)
    threadpool_limits(1)
    tables[parser.parse_args().table]()
