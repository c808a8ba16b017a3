"""The search space of `auto`: default candidates, their mutation, and their estimated cost."""

from dataclasses import replace
from math import log2

import numpy as np

from app.ml.features.scaling import ScalingName
from app.ml.selection.candidates import Candidate
from app.ml.selection.problem import LearningProblem
from app.ml.settings import VectorizerName

# The tree count during the search. More trees rarely change the ranking.
SEARCH_TREE_COUNT = 32
INTEGER_PARAMETERS = ("leaf_size", "rounds", "depth", "landmarks")
PARAMETER_BOUNDS = {
    "penalty": (1e-4, 30.0),
    "sharpness": (0.03, 30.0),
    "landmarks": (50, 500),
    "leaf_size": (1, 50),
    "feature_share": (0.1, 1.0),
    "rounds": (20, 300),
    "rate": (0.03, 0.3),
    "depth": (2, 6),
}


def _build_ridge(vectorizer: VectorizerName, penalty: float, scaling: ScalingName = "soft") -> Candidate:
    return Candidate("ridge", vectorizer, scaling, {"penalty": penalty})


def _build_lasso(vectorizer: VectorizerName, penalty: float) -> Candidate:
    return Candidate("lasso", vectorizer, "standard", {"penalty": penalty})


def _build_forest(vectorizer: VectorizerName, leaf_size: int, feature_fraction: float) -> Candidate:
    parameters = {"trees": SEARCH_TREE_COUNT, "leaf_size": leaf_size, "feature_share": feature_fraction}
    return Candidate("extra_trees", vectorizer, "soft", parameters)


def _build_boosting(vectorizer: VectorizerName, rounds: int, rate: float, depth: int) -> Candidate:
    return Candidate("boosting", vectorizer, "soft", {"rounds": rounds, "rate": rate, "depth": depth})


def build_portfolio(problem: LearningProblem, row_count: int) -> list[Candidate]:
    """Return the default candidates in descending priority, because a small budget stops early."""
    landmarks = 500 if problem.table.sample_columns else 150 if row_count < 1500 else 300

    def build_kernel(
        vectorizer: VectorizerName, penalty: float, sharpness: float, scaling: ScalingName = "soft"
    ) -> Candidate:
        parameters = {"penalty": penalty, "sharpness": sharpness, "landmarks": landmarks}
        return Candidate("kernel", vectorizer, scaling, parameters)

    if problem.table.sample_columns:
        candidates = [
            build_kernel("kernel_mean", 0.02, 0.7, "pooled"),
            _build_lasso("correlations", 0.1),
            _build_forest("column_quantiles", 1, 0.05),
            build_kernel("column_quantiles", 0.03, 0.7),
            _build_ridge("kernel_mean", 0.03, "pooled"),
            _build_ridge("column_quantiles", 0.05),
            build_kernel("sliced_wasserstein", 0.03, 1, "pooled"),
            build_kernel("column_quantiles", 0.03, 1.2, "standard"),
            _build_lasso("column_quantiles", 0.1),
            build_kernel("stats", 0.01, 0.3),
            build_kernel("mean", 0.03, 1.5, "standard"),
            _build_ridge("mean", 0.01, "standard"),
            _build_forest("correlations", 2, 0.5),
            _build_ridge("kernel_mean", 0.001, "pooled"),
        ]
    elif problem.table.sample_names:
        candidates = [
            _build_ridge("quantiles", 0.05),
            build_kernel("quantiles", 0.1, 0.3),
            _build_forest("stats", 1, 0.7),
            _build_lasso("stats", 0.03),
            build_kernel("bins", 0.1, 1.5),
            build_kernel("quantiles", 0.1, 2, "wasserstein"),
            _build_boosting("quantiles", 60, 0.12, 3),
            _build_ridge("stats", 0.05),
            build_kernel("stats", 0.1, 1.5),
            _build_forest("quantiles", 4, 0.4),
            _build_ridge("quantiles", 0.003),
            build_kernel("quantiles", 0.01, 0.3),
            _build_ridge("stats", 1),
            _build_lasso("stats", 0.2),
            _build_ridge("quantiles", 0.003, "standard"),
            _build_ridge("bins", 1),
            build_kernel("bins", 0.01, 0.3),
            build_kernel("stats", 0.3, 4),
            _build_ridge("lik", 0.05),
            build_kernel("mean", 0.3, 0.5),
        ]
    else:
        # Without samples, the vectorizer has no effect.
        candidates = [
            _build_ridge("stats", 0.05),
            build_kernel("stats", 0.1, 0.3),
            _build_forest("stats", 1, 0.7),
            _build_boosting("stats", 100, 0.06, 5),
            _build_lasso("stats", 0.03),
            build_kernel("stats", 0.1, 1.5),
            _build_boosting("stats", 60, 0.12, 3),
            _build_forest("stats", 3, 1.0),
            _build_ridge("stats", 0.003, "standard"),
            build_kernel("stats", 1, 0.6),
            _build_forest("stats", 4, 0.4),
            build_kernel("stats", 0.01, 0.3),
            build_kernel("stats", 0.1, 2, "standard"),
            _build_ridge("stats", 1),
            _build_lasso("stats", 0.2),
            build_kernel("stats", 0.3, 4),
        ]
    return [
        replace(each, vectorizer=problem.vectorizer or each.vectorizer)
        for each in candidates
        if not (problem.smooth and each.estimator == "boosting")
    ]


def mutate_candidate(candidate: Candidate, problem: LearningProblem, rng: np.random.Generator) -> Candidate:
    """Multiply each parameter by a random factor, and possibly change one discrete choice."""
    parameters = dict(candidate.parameters)
    for name in sorted(parameters.keys() & PARAMETER_BOUNDS.keys()):
        low, high = PARAMETER_BOUNDS[name]
        value = float(np.clip(parameters[name] * (high / low) ** rng.normal(0, 0.15), low, high))
        parameters[name] = round(value) if name in INTEGER_PARAMETERS else float(f"{value:.2g}")
    candidate = replace(candidate, parameters=parameters)
    match int(rng.integers(6)):
        case 0 if problem.vectorizer is None and problem.table.sample_names:
            names = problem.vectorizers
            return replace(candidate, vectorizer=names[rng.integers(len(names))])
        case 1:
            return replace(candidate, scaling="standard" if candidate.scaling == "soft" else "soft")
        case 2 if problem.log_target is None:
            return replace(candidate, log_target=not candidate.log_target)
    return candidate


def estimate_fit_cost(candidate: Candidate, row_count: int, feature_count: int, class_count: int) -> float:
    """Return approximate CPU milliseconds. An estimate, unlike a timer, is reproducible."""
    parameters, cells = candidate.parameters, row_count * feature_count
    logit_count = class_count if class_count > 2 else 1

    def estimate_linear_cost(width: float) -> float:
        return 1 + row_count * width * (6e-5 * logit_count if class_count else 1e-7 * min(width, row_count))

    match candidate.estimator:
        case "lasso":
            cost = cells * (4e-4 * logit_count if class_count else 1e-4)
        case "kernel":
            landmarks = min(parameters["landmarks"], row_count)
            cost = (
                1e-6 * landmarks**3
                + row_count * landmarks * (1e-5 + 1e-7 * feature_count)
                + estimate_linear_cost(landmarks)
            )
        case "extra_trees":
            cost = parameters["trees"] * (
                0.5 + 3e-6 * (cells * parameters["feature_share"] + 20 * row_count) * log2(row_count + 1)
            )
        case "boosting":
            leaves = 2 ** min(parameters["depth"], 5)
            cost = (
                parameters["rounds"] * logit_count * (leaves * (0.03 + 3e-4 * feature_count) + 3e-6 * cells)
                + 2e-4 * cells
            )
        case _:
            cost = estimate_linear_cost(feature_count)
    return 1 + 5e-5 * cells + cost
