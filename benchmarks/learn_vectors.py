"""Learning from samples of vectors: accuracy beside two peers, a correlation-only task, and peak memory.

uv run python -m benchmarks.learn_vectors peers | correlation | memory
"""

import argparse
import resource
import time

import numpy as np
import polars as pl
from scipy.spatial.distance import pdist
from sklearn.ensemble import ExtraTreesClassifier
from sklearn.kernel_approximation import RBFSampler
from sklearn.metrics import roc_auc_score
from sklearn.model_selection import GridSearchCV
from sklearn.preprocessing import StandardScaler
from sklearn.svm import SVC
from threadpoolctl import threadpool_limits

from app.ml.evaluation.holdout import predict_rows
from app.ml.model.options import TrainOptions
from app.ml.model.targets import build_learning_problem, read_targets
from app.ml.model.training import train_model
from app.ml.selection.learners import fit_learner
from benchmarks.learn_sets import get_reference_directory, print_table
from tests.support.datasets import build_sample_data, generate_correlated_samples


def read_samples(directory):
    labels, values = (
        pl.read_csv(directory / "labels.csv"),
        pl.read_csv(directory / "values.csv.gz", infer_schema_length=None),
    )
    samples = values.partition_by("record", as_dict=True, include_key=False)
    return [samples[record,].to_numpy().astype(float) for record in labels["record"]], labels[
        "target"
    ].to_numpy()


def score_kernel_mean_svm(samples, targets, train, test):
    """Embed with 2,000 random features at the median bandwidth, and fit a linear SVM with a tuned C."""
    pooled = np.vstack([samples[row] for row in train])
    scaler = StandardScaler().fit(pooled)
    gamma = 1 / np.median(pdist(scaler.transform(pooled[:: len(pooled) // 1000 + 1]), "sqeuclidean"))
    sampler = RBFSampler(gamma=gamma, n_components=2000, random_state=0).fit(pooled)
    features = np.array([sampler.transform(scaler.transform(vectors)).mean(axis=0) for vectors in samples])
    kernel = features @ features[train].T
    search = GridSearchCV(SVC(kernel="precomputed"), {"C": [1, 10, 100, 1000]}, scoring="roc_auc")
    return search.fit(kernel[train], targets[train]).decision_function(kernel[test])


def score_quantile_trees(samples, targets, train, test):
    features = np.array([np.quantile(vectors, np.linspace(0, 1, 5), axis=0).ravel() for vectors in samples])
    forest = ExtraTreesClassifier(300, random_state=0).fit(features[train], targets[train])
    return forest.predict_proba(features[test])[:, 1]


def compare_with_peers(directory, seeds):
    samples, targets = read_samples(directory)
    data, scores = build_sample_data(samples, targets), []
    for seed in seeds:
        options = TrainOptions(seed=seed)
        problem = build_learning_problem(data, read_targets(data.labels, options, data.rules), options)
        for train, test in problem.make_splits(problem.rows, 5):
            outputs = [
                peer(samples, problem.targets, train, test)
                for peer in (score_kernel_mean_svm, score_quantile_trees)
            ]
            outputs.append(
                predict_rows(fit_learner("auto", problem, train).pipeline, problem.table, test)[:, 1]
            )
            scores.append([roc_auc_score(problem.targets[test], each) for each in outputs])
    return [directory.name, *(f"{score:.4f}" for score in np.mean(scores, axis=0))]


def print_peer_table(seeds=(11,)):
    directories = sorted((get_reference_directory() / "vector-samples").iterdir())
    header = ["dataset", "kernel mean + SVM", "quantiles + extra trees", "`auto`"]
    print_table(header, (compare_with_peers(directory, seeds) for directory in directories))


def build_correlated_data(*shape, seed=0):
    return build_sample_data(*generate_correlated_samples(*shape, seed))


def print_correlation_table():
    def measure_accuracy(dimension_count):
        model = train_model(build_correlated_data(200, 50, dimension_count), TrainOptions())
        new = build_correlated_data(1000, 50, dimension_count, seed=1)
        labels = [prediction.label for prediction in model.predict(new.records)]
        return f"{np.mean(np.equal(labels, new.labels.targets)):.1%}"

    print_table(["dimensions", "accuracy"], ([count, measure_accuracy(count)] for count in (2, 10, 100)))


def print_memory_table():
    card = train_model(build_correlated_data(10_000, 100, 100), TrainOptions()).card
    peak_gigabytes = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * 1024 / 1e9
    row = [f"{peak_gigabytes:.2f}", f"{time.process_time():.0f}", f"{card.evaluation.scores.accuracy:.1%}"]
    print_table(["peak memory, GB", "CPU time, s", "accuracy"], [row])


if __name__ == "__main__":
    tables = {"peers": print_peer_table, "correlation": print_correlation_table, "memory": print_memory_table}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("table", choices=tables)
    threadpool_limits(1)
    tables[parser.parse_args().table]()
