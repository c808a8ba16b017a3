import re

import numpy as np
import pytest
from scipy.integrate import quad
from scipy.special import expit, ndtr, ndtri, softmax
from scipy.stats import truncnorm

from app.core.errors import InvalidInput
from app.erml.solver.members import WeightedPoints
from tests.support.erml_examples import EXAMPLE_1, generate_logistic_problem, get_column, run_classify

# From a 48^4 product rule, with vote shares integrated exactly up to the decision boundary.
THETA = [6.709857, -9.003031, 6.013199]
DOCUMENTS = [[0.5, 0.5, 0.5, 0.5], [0.1, 0.9, 0.1, 0.1], [0.8, 0.3, 0.2, 0.7]]
MEAN_OUTPUTS, VOTE_FRACTIONS = [0.35323, 0.18855, 0.79307], [0.31588, 0.13225, 0.89018]

SMALL = {"features": [[1, 0.2], [0.3, 1]], "targets": [0.7, 0.4], "bounds": [-5, 5]}


@pytest.fixture(scope="module")
def example():
    section = {"axes": [0, 1], "through": [0, 0, 0.5, 0.5], "size": 5}
    return run_classify(**EXAMPLE_1, documents=DOCUMENTS, section=section)


def test_example_1_matches_reference(example):
    assert example["theta"] == pytest.approx(THETA, abs=1e-5)
    assert example["entropy"] == pytest.approx(9.520792, abs=1e-5)
    assert example["residual"] < 1e-6
    assert get_column(example["predictions"], "probability") == pytest.approx(MEAN_OUTPUTS, abs=1e-3)
    assert get_column(example["predictions"], "agreement") == pytest.approx(VOTE_FRACTIONS, abs=2e-3)


def test_density_section_equals_equation_13(example):
    section = example["section"]
    point = [section["x"][3], section["y"][1], 0.5, 0.5]
    assert point[:2] == [5, -5]
    expected = np.exp(-np.dot(THETA, expit(np.dot(EXAMPLE_1["features"], point))) - 13.019797)
    assert section["density"][1][3] == pytest.approx(expected, rel=1e-4)


def test_draws_are_seeded_and_determine_predictions():
    first, repeated, other = (
        run_classify(**SMALL, documents=[[1, 0.2]], draws=1000, seed=seed) for seed in (1, 1, 2)
    )
    assert first == repeated and first["draws"] != other["draws"]
    outputs = expit(np.dot(first["draws"], [1, 0.2]))
    assert outputs.mean() == pytest.approx(0.7, abs=0.04)
    expected = {"probability": outputs.mean(), "agreement": np.mean(outputs >= 0.5)}
    assert first["predictions"][0] == pytest.approx(expected, abs=1e-5)


def test_prior_sigmoid_and_asymmetric_noise_match_direct_integration():
    response = run_classify(
        features=[[1.5]],
        targets=[0.8],
        bounds=[-2, 3],
        alpha=2,
        delta=0.5,
        prior={"mean": -1, "deviation": 2},
        noise_bounds=[[-0.05, 0.2]],
    )
    (theta,) = response["theta"]

    def integrate_tilted_density(output, prior, lower, upper):
        total = quad(lambda x: prior(x) * np.exp(-theta * output(x)), lower, upper)[0]
        mean = quad(lambda x: output(x) * prior(x) * np.exp(-theta * output(x)), lower, upper)[0] / total
        return np.array([mean, np.log(total) + theta * mean])

    model = integrate_tilted_density(
        lambda a: expit(2 * (1.5 * a - 0.5)), truncnorm(-0.5, 2, -1, 2).pdf, -2, 3
    )
    noise = integrate_tilted_density(lambda x: x, lambda x: 4, -0.05, 0.2)
    assert model + noise == pytest.approx([0.8, response["entropy"]], abs=1e-6)


def test_sobol_quadrature_agrees_with_plain_monte_carlo():
    rng = np.random.default_rng(0)
    features, targets, documents = rng.normal(size=(3, 7)), [0.3, 0.6, 0.7], rng.normal(size=(2, 7))
    response = run_classify(features=features, targets=targets, bounds=[-2, 2], documents=documents)
    points = rng.uniform(-2, 2, (7, 400_000))
    weights = softmax(-np.dot(response["theta"], expit(features @ points)))
    assert response["quadrature"] == "sobol"
    assert expit(features @ points) @ weights == pytest.approx(targets, abs=4e-3)
    expected = expit(documents @ points) @ weights
    assert get_column(response["predictions"], "probability") == pytest.approx(expected, abs=4e-3)


@pytest.mark.parametrize("prior", [None, {"mean": 0.5, "deviation": 2}], ids=["uniform", "normal"])
def test_markov_chains_agree_with_plain_monte_carlo(prior, monkeypatch):
    # Plain draws can check only a problem so mild that Sobol points would otherwise solve it.
    monkeypatch.setattr("app.erml.solver.solve._generate_sobol_rules", lambda *_, **__: [])
    request = generate_logistic_problem(8, 6, seed=7)
    response = run_classify(**request, bounds=[-4, 6], delta=0.5, prior=prior)
    draws = np.random.default_rng(0).uniform(size=(6, 1_000_000))
    points = 0.5 + 2 * ndtri(ndtr(-2.25) + draws * (ndtr(2.75) - ndtr(-2.25))) if prior else 10 * draws - 4
    outputs = expit(request["features"] @ points - 0.5)
    exponents = -np.dot(response["theta"], outputs)
    weights = softmax(exponents)
    tolerance = 5e-3 + 1.5 * np.sqrt(weights @ weights)
    assert response["quadrature"] == "markov_chains" and tolerance < 0.012
    assert outputs @ weights == pytest.approx(request["targets"], abs=tolerance)
    expected = expit(request["documents"] @ points - 0.5) @ weights
    assert get_column(response["predictions"], "probability") == pytest.approx(expected, abs=tolerance)
    log_partition = np.log(np.exp(exponents).mean()) + (0 if prior else 6 * np.log(10))
    assert response["entropy"] == pytest.approx(
        log_partition + response["theta"] @ request["targets"], abs=0.05
    )


def test_classify_meets_balances_of_twenty_documents_with_ten_features():
    request = generate_logistic_problem(20, 10, seed=7)
    response = run_classify(**request | {"documents": request["features"]})
    assert get_column(response["predictions"], "probability") == pytest.approx(request["targets"], abs=3e-3)


def test_classify_rejects_inseparable_hard_labels_in_six_dimensions():
    request = generate_logistic_problem(30, 6, seed=0, noise_bound=0.05)
    with pytest.raises(InvalidInput, match="noise_bound well above") as error:
        run_classify(**request)
    assert error.value.code == "infeasible_balances"


@pytest.mark.parametrize("width", [2, 12])
def test_thinning_preserves_mean_outputs(width):
    rng = np.random.default_rng(0)
    points, documents = rng.normal(0, 5, (2**17, width)), rng.normal(size=(20, width))
    members = WeightedPoints(points, softmax(points[:, 0] / 5))
    thinned = members.thin_points(2**15, rng)
    assert len(thinned.weights) <= 2**15
    expected = expit(documents @ points.T) @ members.weights
    assert expit(documents @ thinned.points.T) @ thinned.weights == pytest.approx(expected, abs=3e-3)


def test_quadrature_is_refined_for_steep_sigmoid():
    # Nearly a step at 0.3 of the box: the density has two levels, whose ratio gives theta.
    response = run_classify(features=[[1]], targets=[0.2], bounds=[-3, 7], alpha=2000)
    assert response["theta"][0] == pytest.approx(np.log(0.7 / 0.3 * 0.8 / 0.2), abs=3e-3)


def test_monte_carlo_solver_matches_newton_multipliers():
    searched = run_classify(**SMALL, solver="monte_carlo")
    assert searched["theta"] == pytest.approx(run_classify(**SMALL)["theta"], abs=0.01)
    assert 1e-9 < searched["residual"] < 5e-4


def test_monte_carlo_solver_raises_when_budget_is_exhausted(monkeypatch):
    monkeypatch.setattr("app.erml.solver.monte_carlo._MAX_NODE_VISITS", 1e5)
    with pytest.raises(InvalidInput, match="use the solver `newton`") as error:
        run_classify(**SMALL, solver="monte_carlo")
    assert error.value.code == "search_stalled"


@pytest.mark.parametrize("solver", ["newton", "monte_carlo"])
def test_infeasibility_error_names_targets_and_sufficient_noise_bound(solver):
    request = {"features": [[1, 0], [0, 1], [1, 0]], "targets": [0.2, 0.5, 0.6], "solver": solver}
    with pytest.raises(InvalidInput, match=r"of targets\[0\], targets\[2\]:") as error:
        run_classify(**request)
    assert error.value.code == "infeasible_balances"
    assert error.value.problems[0] == "targets[0]: below what the model can reach"
    min_noise_bound = float(re.search(r"noise_bound well above ([\d.]+)", error.value.detail)[1])
    assert min_noise_bound == 0.2
    assert run_classify(**request, noise_bound=1.5 * min_noise_bound)["residual"] < 1e-3


def test_classify_rejects_density_too_concentrated_to_integrate():
    # Only parameters very close to one line give these targets.
    features = np.random.default_rng(0).normal(size=(40, 5))
    with pytest.raises(InvalidInput, match="larger noise_bound") as error:
        run_classify(features=features, targets=expit(features.sum(axis=1)), bounds=[-1e4, 1e4])
    assert error.value.code == "density_too_concentrated"


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"targets": [0.5]}, "1 targets for 2 rows"),
        ({"targets": [0.5, 1.2]}, "targets.1"),
        ({"documents": [[1, 2, 3]]}, r"documents\[0\] has 3 numbers"),
        ({"bounds": [5, -5]}, "lower below upper"),
        ({"alpha": float("nan")}, "alpha"),
        ({"noise_bounds": [[0, 1]]}, "1 intervals for 2"),
        ({"noise_bounds": [[0, 1]] * 2, "noise_bound": 1}, "not both"),
        ({"section": {"axes": [0, 2]}}, "section.axes"),
        ({"section": {"through": [0, 9]}}, "within the bounds"),
        ({"features": [[1, 2]] * 201}, "at most 200"),
    ],
)
def test_classify_rejects_invalid_request_with_field_name(change, message):
    with pytest.raises(InvalidInput, match=message):
        run_classify(**SMALL | change)
