"""`auto` beside TPOT: the same halves of the 5x2 splits by group, CPU seconds on one core.

    uv venv ../tpot
    uv pip install --python ../tpot tpot==0.12.2 'scikit-learn<1.6' 'numpy<2' 'setuptools<81'
    uv run python -m benchmarks.learn_tpot --python ../tpot/bin/python --cache ../tpot/results

TPOT takes minutes for each split, so its results are kept in the cache directory.
"""

import argparse
import hashlib
import json
import subprocess
import time
from pathlib import Path

import numpy as np
from threadpoolctl import threadpool_limits

from app.core.records import LabeledRecords, Labels
from app.core.thread_limits import limit_native_threads
from app.ml.model.comparison import make_5x2_splits, score_split
from app.ml.model.options import TrainOptions
from app.ml.model.targets import build_learning_problem, read_targets
from app.ml.model.training import train_model
from benchmarks.learn_sets import OPTIONS, WITH_SIGNAL, convert_to_error, load_dataset, print_table


def run_tpot(python, cache, problem, split):
    features = problem.table.get_stack("values").compute_stats()
    name = hashlib.sha256(split.train.tobytes() + problem.targets.tobytes()).hexdigest()[:16]
    result = cache / f"{name}.json"
    if not result.exists():
        np.savez(
            arrays := result.with_suffix(".npz"),
            regression=not problem.class_count,
            train_features=features[split.train],
            train_targets=problem.targets[split.train],
            test_features=features[split.test],
            test_targets=problem.targets[split.test],
        )
        command = [python, Path(__file__).with_name("learn_tpot_peer.py"), arrays]
        result.write_text(subprocess.check_output(command, text=True).splitlines()[-1])
    return json.loads(result.read_text())


def select_rows(data, rows):
    labels = data.labels
    selected = Labels(
        ids=[labels.ids[row] for row in rows],
        targets=[labels.targets[row] for row in rows],
        groups=labels.groups and [labels.groups[row] for row in rows],
        numeric_targets=None if labels.numeric_targets is None else labels.numeric_targets[rows],
    )
    return LabeledRecords(data.kind, [data.records[row] for row in rows], selected)


def measure_cpu_time(function, *arguments):
    started = time.process_time()
    return function(*arguments), time.process_time() - started


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--python", required=True)
    parser.add_argument("--cache", type=Path, required=True)
    parser.add_argument("--splits", type=int, default=4)
    arguments = parser.parse_args()
    arguments.cache.mkdir(parents=True, exist_ok=True)
    # For the peer, and for this process.
    limit_native_threads()
    threadpool_limits(1)
    rows = []
    for name in WITH_SIGNAL:
        data, options = load_dataset(name), TrainOptions(metric=OPTIONS[name]["metric"])
        problem = build_learning_problem(data, read_targets(data.labels, options, data.rules), options)
        splits = make_5x2_splits(problem)[: arguments.splits]
        peer = [run_tpot(arguments.python, arguments.cache, problem, split) for split in splits]
        score, seconds = np.mean(
            [measure_cpu_time(score_split, "auto", problem, split) for split in splits], axis=0
        )
        peer_score, peer_seconds = np.mean([(each["score"], each["seconds"]) for each in peer], axis=0)
        _, job_seconds = measure_cpu_time(train_model, select_rows(data, splits[0].train), options)
        rows.append(
            [
                name,
                *(f"{convert_to_error(options.metric, each):.1f}" for each in (peer_score, score)),
                f"{peer_seconds:.0f}",
                *(f"{each:.1f} ({peer_seconds / each:.0f}x)" for each in (seconds, job_seconds)),
            ]
        )
    header = ["dataset", "TPOT error %", "`auto` error %", "TPOT s", "`auto` s", "with its evaluation, s"]
    print_table(header, rows)


if __name__ == "__main__":
    main()
