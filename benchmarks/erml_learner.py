"""The learner `erml` beside cross-validated logistic regression, on the same features and ten splits."""

from collections import defaultdict

import numpy as np
from scipy.special import expit
from sklearn.linear_model import LogisticRegression
from sklearn.model_selection import GridSearchCV, StratifiedGroupKFold
from sklearn.preprocessing import StandardScaler
from threadpoolctl import threadpool_limits

from app.erml.classifier.estimator import ErmlClassifier
from app.ml.evaluation.metrics import compute_scores
from app.vectorize.stack import STATS, SampleStack
from benchmarks.learn_sets import get_reference_directory, load_dataset, print_table
from tools.matcher_training.rebuild import OPTIONS, measure_pair
from tools.matcher_training.reference_pairs import read_pairs

# The margin by which `erml` may be worse than the peer.
TOLERANCES = {"accuracy": 0.005, "log_loss": 0.01, "brier": 0.003, "calibration_error": 0.015}


def generate_dataset(rows, width, *, signal=2.0, intercept=0.0, shared=0.0, tails=100):
    rng = np.random.default_rng(rows + width)
    features = rng.standard_t(tails, (rows, width)) + shared * rng.normal(size=(rows, 1))
    logits = features @ rng.normal(size=width)
    return features, rng.random(rows) < expit(intercept + signal * logits / logits.std()), np.arange(rows)


def compute_statistics(records, names):
    """Return the named statistics. A missing sample is imputed with the mean and flagged in an
    extra column.
    """
    columns = []
    for sample in sorted({name for record in records for name in record.samples}):
        present = np.array([sample in record.samples for record in records])
        values = SampleStack(
            [record.samples[sample] for record in records if sample in record.samples]
        ).compute_stats()
        selected = [names is None or f"{sample}.{stat}" in names for stat in STATS]
        filled = np.tile(values.mean(axis=0), (len(records), 1))
        filled[present] = values
        columns += [filled[:, selected], present[:, None]] if any(selected) else []
    return np.hstack(columns)


def load_datasets():
    yield "generated, 2,000 x 10", *generate_dataset(2000, 10)
    yield "generated, noisy, 5,000 x 30", *generate_dataset(5000, 30, signal=0.7)
    yield "generated, correlated, 3,000 x 60", *generate_dataset(3000, 60, shared=2)
    yield "generated, separable, 2,000 x 10", *generate_dataset(2000, 10, signal=1e6)
    yield "generated, 3% positive, 5,000 x 20", *generate_dataset(5000, 20, intercept=-5)
    yield "generated, heavy tails, 3,000 x 15", *generate_dataset(3000, 15, tails=2)
    yield "generated, wide, 300 x 400", *generate_dataset(300, 400, signal=6, shared=0.5)
    for name in ("rr_chf", "school_math"):
        data = load_dataset(name)
        labels = data.labels
        yield f"`{name}`", compute_statistics(data.records, None), labels.targets, labels.groups or labels.ids
    pairs = read_pairs(get_reference_directory() / "scan-pairs/labels.csv")
    records = [measure_pair(pair).record for pair in pairs]
    outcome = [str(int(pair.is_true)) for pair in pairs], [pair.group for pair in pairs]
    yield "`scan-pairs`, all statistics", compute_statistics(records, None), *outcome
    yield "`scan-pairs`, the built-in matcher's", compute_statistics(records, OPTIONS.features), *outcome


def fit_logistic_regression(features, targets, groups):
    search = GridSearchCV(
        LogisticRegression(max_iter=1000),
        {"alpha": np.logspace(4, -4, 10)},
        scoring="neg_log_loss",
        cv=StratifiedGroupKFold(5) if len(set(groups)) < len(groups) else 5,
    )
    return search.fit(features, targets, groups=groups if len(set(groups)) < len(groups) else None)


def generate_splits(targets, groups):
    """Yield two repeats of grouped five-fold cross-validation."""
    for seed in range(2):
        yield from StratifiedGroupKFold(5, shuffle=True, random_state=seed).split(targets, targets, groups)


def compare_learners(features, targets, groups):
    targets, groups = np.unique(targets, return_inverse=True)[1], np.asarray(groups)
    scores, fits = defaultdict(list), []
    for train, test in generate_splits(targets, groups):
        scaled = StandardScaler().fit(features[train]).transform(features)
        ours = ErmlClassifier().fit(features[train], targets[train], groups[train])
        votes = ours.predict_votes(features[test])
        probabilities = {
            "erml": votes.probability[:, 1],
            "agreement": votes.agreement[:, 1],
            "logistic": fit_logistic_regression(scaled[train], targets[train], groups[train]).predict_proba(
                scaled[test]
            )[:, 1],
        }
        for name, positive in probabilities.items():
            scored = compute_scores(np.column_stack([1 - positive, positive]), targets[test])
            scores[name].append([getattr(scored, metric) for metric in TOLERANCES])
        fits += ours.diagnostics_
    return {name: np.mean(rows, axis=0) for name, rows in scores.items()}, fits


def main():
    threadpool_limits(1)
    rows, fits = [], []
    for name, *data in load_datasets():
        scores, diagnostics = compare_learners(*data)
        worse = (scores["erml"] - scores["logistic"]) * [-1, 1, 1, 1]
        cells = [
            f"{ours:.4f} / {peer:.4f}" for ours, peer in zip(scores["erml"], scores["logistic"], strict=True)
        ]
        missed = [
            metric for (metric, limit), gap in zip(TOLERANCES.items(), worse, strict=True) if gap > limit
        ]
        rows.append([name, *cells, ", ".join(missed) or "none", f"{scores['agreement'][-1]:.3f}"])
        fits += diagnostics
    print_table(
        ["`erml` / logistic", "accuracy", "log-loss", "Brier", "ECE", "missed", "ECE of agreement"], rows
    )
    worst = {"kappa": max, "effective_share": min, "residual": max, "fresh_residual": max}
    print_table(
        [f"worst of {len(fits)} fits", "value"],
        [(name, f"{pick(getattr(fit, name) for fit in fits):.3g}") for name, pick in worst.items()],
    )


if __name__ == "__main__":
    main()
