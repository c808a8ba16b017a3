"""Newton's method on Example 1 beside its peers, and the learner's time at size. CPU seconds on one core.

uv run --with entropy-pooling python -m benchmarks.erml_speed
"""

import time
from functools import partial

import numpy as np
from entropy_pooling import ep
from scipy.special import expit, softmax
from threadpoolctl import threadpool_limits

from app.erml.classifier.ensemble import compute_votes
from app.erml.classifier.estimator import ErmlClassifier
from app.erml.classifier.soft_binary import Sigmoid, build_soft_binary_model
from app.erml.sampling.nodes import Box
from app.erml.solver.dual import Balances, solve_newton
from app.erml.solver.monte_carlo import run_search_passes
from app.erml.solver.noise import IntervalNoise
from benchmarks.learn_sets import print_table
from tests.support.erml_examples import EXAMPLE_1, EXAMPLE_2, run_classify, run_forecast

TARGETS = np.array(EXAMPLE_1["targets"])


def measure_cpu_time(function, repeats=7):
    """Return the median CPU time in seconds, and the result of `function`."""
    seconds = []
    for _ in range(repeats):
        started = time.process_time()
        result = function()
        seconds.append(time.process_time() - started)
    return float(np.median(seconds)), result


def build_example_problem(order):
    balances = Balances(TARGETS, IntervalNoise.from_half_widths(np.zeros(3)))
    box = Box(np.full(4, -10.0), np.full(4, 10.0))
    model = build_soft_binary_model(np.array(EXAMPLE_1["features"]), balances, box, Sigmoid())
    return model.build_problem(box.build_gauss_legendre_nodes(order))


def compare_entropy_pooling():
    """Newton is stopped once its residual is no larger than the package's, whose default is TNC."""
    for order in (16, 20, 28):
        problem = build_example_problem(order)
        constraints = np.vstack([np.ones(order**4), problem.outputs]), np.append(1, TARGETS)[:, None]
        for method in ("TNC", "L-BFGS-B"):
            prior = softmax(problem.log_prior)[:, None]
            peer_seconds, weights = measure_cpu_time(
                partial(ep, prior, *constraints, method=method), repeats=5
            )
            residual = np.abs(problem.outputs @ weights[:, 0] - TARGETS).max()
            newton_seconds, _ = measure_cpu_time(partial(solve_newton, problem, tolerance=residual))
            times = f"{1000 * peer_seconds:.1f} ms", f"{1000 * newton_seconds:.1f} ms"
            yield f"{order}^4", method, f"{residual:.0e}", *times, f"{peer_seconds / newton_seconds:.1f}"


def compare_monte_carlo():
    """Newton is stopped at the residual that the search reached; medians over five seeds."""
    problem = build_example_problem(16)

    def run_search(seed, stops):
        return next(filter(stops, run_search_passes(problem, np.random.default_rng(seed))))

    stops = {
        "one pass, as published": lambda best: True,
        "passes down to 2e-4, as served": lambda best: best.residual <= 2e-4,
    }
    for name, stop in stops.items():
        runs = []
        for seed in range(5):
            peer_seconds, best = measure_cpu_time(partial(run_search, seed, stop), repeats=1)
            newton_seconds, _ = measure_cpu_time(partial(solve_newton, problem, tolerance=best.residual))
            runs.append((best.residual, peer_seconds, newton_seconds, peer_seconds / newton_seconds))
        residual, peer_seconds, newton_seconds, ratio = np.median(runs, axis=0)
        yield (
            name,
            f"{residual:.1e}",
            f"{1000 * peer_seconds:.0f} ms",
            f"{1000 * newton_seconds:.1f} ms",
            f"{ratio:.0f}",
        )


def measure_learner():
    rng = np.random.default_rng(0)
    for rows, width in ((1000, 30), (10_000, 30), (10_000, 60), (100_000, 60)):
        features = rng.normal(size=(rows, width)) + rng.normal(size=(rows, 1))
        labels = rng.random(rows) < expit(features @ rng.normal(size=width) * 2 / np.sqrt(width))
        seconds, model = measure_cpu_time(
            partial(ErmlClassifier().fit, features, labels), 3 if rows < 50_000 else 1
        )
        one, _ = measure_cpu_time(partial(compute_votes, model.ensembles_[0], features[:1]), repeats=1001)
        size = sum(array.nbytes for array in model.ensembles_[0])
        yield f"{rows:,} x {width}", f"{seconds:.2f} s", f"{1e6 * one:.0f} µs", f"{size / 1000:.0f} kB"


def measure_requests():
    rng = np.random.default_rng(0)
    wide = {"features": rng.random((8, 20)), "targets": rng.uniform(0.2, 0.8, 8)}
    requests = {
        "classify: Example 1, 5 documents": partial(run_classify, **EXAMPLE_1, documents=rng.random((5, 4))),
        "the same, 500 documents": partial(run_classify, **EXAMPLE_1, documents=rng.random((500, 4))),
        "the same, 5,000 documents": partial(run_classify, **EXAMPLE_1, documents=rng.random((5000, 4))),
        "classify: 8 training documents of 20 features": partial(run_classify, **wide),
        "forecast: Example 2": partial(run_forecast, **EXAMPLE_2),
    }
    return [(name, f"{1000 * measure_cpu_time(request, 3)[0]:,.0f} ms") for name, request in requests.items()]


def main():
    threadpool_limits(1)
    print_table(
        ["nodes", "method", "residual", "`entropy-pooling`", "Newton", "ratio"], compare_entropy_pooling()
    )
    print_table(["Monte Carlo search", "residual", "search", "Newton", "ratio"], compare_monte_carlo())
    print_table(["rows x features", "fit", "one record", "ensemble"], measure_learner())
    print_table(["request", "time"], measure_requests())


if __name__ == "__main__":
    main()
