import numpy as np
import pytest
from scipy import stats

from app.age.density import Calibration


def simulate_outputs_and_ages(rng, count, ages=None):
    """Return outputs that are drawn towards the mean age, with errors that grow with age, and the ages."""
    ages = rng.triangular(18, 40, 90, count) if ages is None else ages
    return 20 + 0.6 * ages + rng.normal(0, 2 + 0.05 * ages), ages


def fit_calibration(rng, count):
    return Calibration.fit(*simulate_outputs_and_ages(rng, count), count, (18, 90))


def test_posterior_matches_bayes_rule_for_known_likelihood():
    posterior = fit_calibration(np.random.default_rng(0), 5000).compute_posterior(50, "uniform")
    expected = stats.norm.pdf(50, 20 + 0.6 * posterior.ages, 2 + 0.05 * posterior.ages)
    expected /= np.trapezoid(expected, posterior.ages)
    assert np.trapezoid(np.abs(posterior.density - expected), posterior.ages) < 0.08


@pytest.mark.parametrize("count", [20, 400])
def test_uniform_prior_covers_each_third_of_the_ages(count):
    rng, covered = np.random.default_rng(0), []
    ages = np.linspace(18, 90, 30)
    for _ in range(30):
        calibration = fit_calibration(rng, count)
        intervals = [
            calibration.compute_posterior(output, "uniform").compute_interval(0.9)
            for output in simulate_outputs_and_ages(rng, 0, ages)[0]
        ]
        covered.append([low <= age <= high for age, (low, high) in zip(ages, intervals, strict=True)])
    by_third = np.reshape(covered, (30, 3, 10)).mean(axis=(0, 2))
    assert by_third.min() > 0.8 and 0.85 < by_third.mean() < 0.95


def test_priors_order_the_estimate_of_an_old_case():
    calibration = fit_calibration(np.random.default_rng(0), 400)
    reference, uniform, gompertz = (
        calibration.compute_posterior(58, prior).compute_median()
        for prior in ("reference", "uniform", "gompertz")
    )
    assert reference < uniform < gompertz


def test_output_without_signal_gives_the_prior():
    rng = np.random.default_rng(0)
    calibration = Calibration.fit(rng.normal(50, 3, 400), rng.uniform(18, 90, 400), 400, (18, 90))
    low, high = calibration.compute_posterior(52, "uniform").compute_interval(0.9)
    assert high - low == pytest.approx(0.9 * 72, rel=0.05)
