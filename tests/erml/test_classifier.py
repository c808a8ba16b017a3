import numpy as np
import pytest
from scipy.special import expit, softmax
from sklearn.linear_model import LogisticRegression
from sklearn.metrics import log_loss
from sklearn.utils.estimator_checks import check_estimator

from app.erml.classifier.ensemble import ClassifierEnsemble, build_design_matrix, compute_votes
from app.erml.classifier.estimator import ErmlClassifier, fit_ensembles
from app.erml.classifier.projected import EnsembleFitter
from app.erml.classifier.soft_binary import Sigmoid


def generate_logistic_data(rows, width, signal=2.0, intercept=0.0):
    rng = np.random.default_rng(rows)
    features = rng.normal(size=(rows, width))
    truth = expit(intercept + signal * features[:, :3].sum(axis=1) / np.sqrt(min(width, 3)))
    return features, rng.random(rows) < truth, truth


@pytest.mark.filterwarnings("ignore::sklearn.exceptions.SkipTestWarning")
def test_classifier_passes_scikit_learn_checks():
    check_estimator(ErmlClassifier())


def test_classifier_matches_logistic_regression_and_agreement_is_overconfident():
    features, labels, truth = generate_logistic_data(5000, 10)
    train, test = slice(2000), slice(2000, None)
    votes = ErmlClassifier().fit(features[train], labels[train]).predict_votes(features[test])
    peer = LogisticRegression().fit(features[train], labels[train]).predict_proba(features[test])
    assert log_loss(labels[test], votes.probability) < log_loss(labels[test], peer) + 0.01
    assert np.abs(votes.probability[:, 1] - truth[test]).mean() < 0.03
    assert np.abs(votes.agreement - 0.5).mean() > np.abs(votes.probability - 0.5).mean() + 0.05


def test_ensemble_matches_directly_integrated_density():
    features, labels, _ = generate_logistic_data(60, 1)
    rows = np.column_stack([np.ones(60), (features - features.mean()) / features.std()])
    fit = EnsembleFitter(rows, labels.astype(float), np.arange(60), Sigmoid(), np.random.default_rng(0))
    approximation = fit.fit_approximation(0.03)
    members, _ = fit.solve_dual(approximation)

    grid = approximation.center + np.mgrid[-5:5:81j, -5:5:81j].reshape(2, -1).T
    outputs, noise = expit(rows @ grid.T), approximation.balances.noise
    log_prior = -np.sum((grid - approximation.prior_mean) ** 2, axis=1) / (2 * fit.prior_variance)
    multipliers = np.zeros(2)
    for _ in range(2000):  # plain gradient steps on the dual
        mean = outputs @ softmax(log_prior - (rows @ multipliers) @ outputs)
        residual = (mean + noise.compute_moments(rows @ multipliers)[0] - labels) @ rows / 60
        multipliers += 0.5 * residual
        if np.abs(residual).max() < 1e-7:
            break
    points = members.center + np.concatenate([members.offsets, -members.offsets])
    assert np.abs(residual).max() < 1e-7
    assert expit(rows @ points.T) @ members.weights == pytest.approx(mean, abs=5e-4)


EDGE_CASES = {
    "separable": lambda: generate_logistic_data(300, 5, signal=1e6),
    "imbalanced": lambda: generate_logistic_data(2000, 8, intercept=-7),
    "wide": lambda: generate_logistic_data(30, 200),
    "no signal": lambda: generate_logistic_data(200, 20, signal=0),
    "two rows": lambda: ([[0.0], [1.0]], [0, 1]),
    "one positive": lambda: (generate_logistic_data(50, 3)[0], np.arange(50) == 0),
    "all constant": lambda: (np.ones((20, 3)), np.arange(20) < 5),
    "wild outliers": lambda: (np.random.default_rng(0).standard_cauchy((200, 6)) ** 3, np.arange(200) % 2),
}


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("case", EDGE_CASES)
def test_classifier_passes_diagnostics_and_keeps_base_rate_on_edge_cases(case):
    features, labels, *_ = EDGE_CASES[case]()
    model = ErmlClassifier().fit(features, labels)
    (diagnostics,) = model.diagnostics_
    assert diagnostics.kappa <= 1 and diagnostics.effective_share >= 0.9
    assert diagnostics.residual <= 1e-8 and diagnostics.fresh_residual <= 1e-3
    assert model.predict_proba(features)[:, 1].mean() == pytest.approx(np.mean(labels), rel=0.05)


def test_classifier_is_insensitive_to_units_and_redundant_columns():
    features, labels, _ = generate_logistic_data(600, 4)
    messy = np.column_stack(
        [
            features * [1e200, 1e-200, 1, 1] + [0, 0, 1e6, 0],
            features[:, 2:] @ [1, 1],
            features[:, 3],
            [0.1] * 600,
        ]
    )
    clean = ErmlClassifier().fit(features, labels).predict_proba(features)
    assert ErmlClassifier().fit(messy, labels).predict_proba(messy) == pytest.approx(clean, abs=0.04)


def test_groups_prevent_overfitting_to_duplicate_records():
    features, labels, _ = generate_logistic_data(40, 30, signal=0)
    groups = np.repeat(np.arange(40), 8)
    unseen = generate_logistic_data(300, 30)[0]
    ungrouped = ErmlClassifier().fit(features[groups], labels[groups]).predict_proba(unseen)[:, 1]
    grouped = ErmlClassifier().fit(features[groups], labels[groups], groups).predict_proba(unseen)[:, 1]
    assert grouped.std() < 0.15 < 0.3 < ungrouped.std()


def test_stored_arrays_reproduce_probability_and_agreement(tmp_path):
    features, labels, _ = generate_logistic_data(100, 4)
    np.savez(tmp_path / "ensemble.npz", **ErmlClassifier().fit(features, labels).ensembles_[0]._asdict())
    with np.load(tmp_path / "ensemble.npz", allow_pickle=False) as arrays:
        ensemble = ClassifierEnsemble(**arrays)
    members = ensemble.centre + np.concatenate([ensemble.offsets, -ensemble.offsets])
    outputs = expit(build_design_matrix(features, *ensemble[:3]) @ members.T)
    votes = compute_votes(ensemble, features)
    assert votes.probability == pytest.approx(outputs @ ensemble.weights, abs=1e-5)
    assert votes.agreement == pytest.approx((outputs >= 0.5) @ ensemble.weights, abs=1e-3)
    extreme = compute_votes(
        ensemble, np.array([[1e308, 1e308, 1e308, 0], [-1e308, -1e308, -1e308, 0]])
    ).probability
    assert 0 < extreme[1] < 0.01 and 0.99 < extreme[0] < 1


def test_classifier_matches_multinomial_regression_on_four_classes():
    rng = np.random.default_rng(0)
    features = rng.normal(size=(2000, 4))
    labels = (features @ rng.normal(0, 0.7, (4, 4)) + rng.gumbel(size=(2000, 4))).argmax(axis=1)
    losses = [
        log_loss(labels[600:], model.fit(features[:600], labels[:600]).predict_proba(features[600:]))
        for model in (ErmlClassifier(), LogisticRegression())
    ]
    assert losses[0] < losses[1] + 0.02


def test_ensemble_fits_soft_labels():
    features, _, probabilities = generate_logistic_data(150, 3)
    ((ensemble, _),) = fit_ensembles(features, probabilities[:, None], np.arange(150), Sigmoid(), seed=0)
    assert np.abs(compute_votes(ensemble, features).probability - probabilities).mean() < 0.03


@pytest.mark.parametrize("alpha", [0.1, 5])
def test_alpha_scales_spread_of_members_and_keeps_probabilities(alpha):
    features, labels, truth = generate_logistic_data(400, 3)
    model = ErmlClassifier(alpha=alpha).fit(features, labels)
    assert np.linalg.norm(model.ensembles_[0].offsets.std(axis=0)) == pytest.approx(alpha, rel=0.1)
    assert np.abs(model.predict_proba(features)[:, 1] - truth).mean() < 0.07


def test_positive_delta_lowers_probabilities():
    features, labels, _ = generate_logistic_data(20, 2)
    plain, shifted = (
        ErmlClassifier(delta=delta).fit(features, labels).predict_proba(features) for delta in (0, 10)
    )
    assert 0.001 < np.mean(plain[:, 1] - shifted[:, 1]) < 0.02
