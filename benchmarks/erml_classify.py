"""Classification of generated problems with many documents, checked by an independent sampler.

uv run python -m benchmarks.erml_classify
"""

import time

import numpy as np
from scipy.special import expit
from threadpoolctl import threadpool_limits

from app.core.errors import InvalidInput
from benchmarks.learn_sets import print_table
from tests.support.erml_examples import generate_logistic_problem, get_column, run_classify

# Training documents, features, and the noise bound of hard labels.
PROBLEMS = [
    (20, 10, None),
    (30, 20, None),
    (50, 10, None),
    (60, 40, None),
    (20, 10, 0.4),
    (30, 15, 0.4),
    (100, 20, 0.5),
]
BOUND = 10
LEVELS, CHAINS, SWEEPS = 6, 256, 3000


def estimate_means_by_tempering(features, theta, documents, rng):
    """Return each document's mean output and its standard error, by parallel-tempered Metropolis sampling."""
    inverse_temperatures = np.linspace(0, 1, LEVELS)[:, None] ** 0.7
    points = rng.uniform(-BOUND, BOUND, (features.shape[1], LEVELS, CHAINS))
    sums = np.zeros((len(documents), CHAINS))

    def compute_energy(logits):
        return np.tensordot(theta / 2, np.tanh(logits / 2), 1)

    for sweep in range(SWEEPS + SWEEPS // 4):
        logits = np.tensordot(features, points, 1)
        energy = compute_energy(logits)
        for axis, values in enumerate(points):
            step = rng.uniform(-1, 1, values.shape) * BOUND * 10 ** rng.uniform(-1, 0.2)
            proposed = logits + features[:, axis, None, None] * step
            proposed_energy = compute_energy(proposed)
            accepted = (np.abs(values + step) < BOUND) & (
                rng.exponential(size=step.shape) > inverse_temperatures * (proposed_energy - energy)
            )
            values += step * accepted
            logits, energy = np.where(accepted, proposed, logits), np.where(accepted, proposed_energy, energy)
        for level in range(sweep % 2, LEVELS - 1, 2):
            gain = (inverse_temperatures[level + 1] - inverse_temperatures[level]) * (
                energy[level + 1] - energy[level]
            )
            swapped = rng.exponential(size=CHAINS) > -gain
            points[:, level : level + 2, swapped] = points[:, level : level + 2, swapped][:, ::-1]
        if sweep >= SWEEPS // 4:
            sums += expit(documents @ points[:, -1]) / SWEEPS
    return sums.mean(axis=1), sums.std(axis=1) / CHAINS**0.5


def measure_problem(count, width, noise_bound):
    request = generate_logistic_problem(count, width, seed=7, noise_bound=noise_bound)
    title = f"{count} x {width}, " + (f"hard labels, noise {noise_bound}" if noise_bound else "soft labels")
    started = time.process_time()
    try:
        response = run_classify(**request)
    except InvalidInput as error:
        return title, f"{time.process_time() - started:.1f} s", f"`{error.code}`", "", "", ""
    seconds = time.process_time() - started
    means, errors = estimate_means_by_tempering(
        request["features"], np.array(response["theta"]), request["documents"], np.random.default_rng(0)
    )
    gaps = np.abs(get_column(response["predictions"], "probability") - means)
    figures = (f"{figure:.4f}" for figure in (response["residual"], gaps.max(), errors.max()))
    return title, f"{seconds:.1f} s", response["quadrature"], *figures


if __name__ == "__main__":
    threadpool_limits(1)
    header = [
        "documents x features",
        "time",
        "nodes",
        "residual",
        "largest gap",
        "the check's standard error",
    ]
    print_table(header, (measure_problem(*problem) for problem in PROBLEMS))
