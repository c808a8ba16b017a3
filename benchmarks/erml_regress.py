"""The regress route beside an independent quadrature, and its bands' coverage on generated lagged systems."""

import numpy as np
from threadpoolctl import threadpool_limits

from benchmarks.learn_sets import print_table
from tests.support.erml_examples import generate_lagged_system, run_regress
from tests.support.regress_reference import SMALL_REGRESSION, solve_small_regression

SYSTEM_COUNT = 10


def measure_agreement(moments):
    (output,) = run_regress(**SMALL_REGRESSION, moments=moments)["outputs"]
    fields = ("theta", "mean_parameters", "parameter_deviations")
    pairs = zip(fields, solve_small_regression(moments), strict=True)
    return f"`{moments}`", *(f"{np.abs(output[field] - expected).max():.0e}" for field, expected in pairs)


def measure_coverage(name, priors):
    covered = []
    for seed in range(SYSTEM_COUNT):
        request, future = generate_lagged_system(seed, steps=100, uniform=bool(priors))
        for output, actual in zip(run_regress(**request, **priors)["outputs"], future.T, strict=True):
            covered.append([(band["low"] <= actual) & (actual <= band["high"]) for band in output["bands"]])
    return name, *(f"{coverage:.1%}" for coverage in np.mean(covered, axis=(0, 2)))


def main():
    threadpool_limits(1)
    header = ["`moments`", "multipliers", "parameters' means", "their deviations"]
    print_table(header, map(measure_agreement, (1, 2, "rms")))
    settings = {
        "normal noise, default priors": {},
        "uniform noise with its bound given": {"noise_bound": 0.5, "bounds": [-2, 2]},
    }
    print_table(
        ["system", "50% band", "80% band", "95% band"], [measure_coverage(*item) for item in settings.items()]
    )


if __name__ == "__main__":
    main()
