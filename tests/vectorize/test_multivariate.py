import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy.spatial.distance import cdist
from sklearn.base import clone
from sklearn.linear_model import LogisticRegression
from sklearn.model_selection import cross_val_score
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

from app.core.errors import InvalidInput
from app.core.records import Sample, validate_sample
from app.vectorize.vectorizers import (
    ColumnQuantilesVectorizer,
    CorrelationsVectorizer,
    KernelMeanVectorizer,
    SlicedWassersteinVectorizer,
    StatsVectorizer,
)
from tests.support.datasets import generate_correlated_samples

SAMPLES, TARGETS = generate_correlated_samples(60, 60, 3)
JOINT = [KernelMeanVectorizer(), SlicedWassersteinVectorizer(), CorrelationsVectorizer()]
each_vectorizer = pytest.mark.parametrize(
    "vectorizer", [each.fit(SAMPLES) for each in (*JOINT, ColumnQuantilesVectorizer())], ids=repr
)


def standardize_vectors(vectors):
    pooled = np.vstack(SAMPLES)
    return (vectors - pooled.mean(axis=0)) / pooled.std(axis=0)


def test_column_quantiles_match_numpy():
    vectors, vectorizer = SAMPLES[0], ColumnQuantilesVectorizer().fit(SAMPLES)
    quantiles = np.quantile(vectors, [0, 0.1, 0.25, 0.5, 0.75, 0.9, 1], axis=0)
    expected = np.vstack([vectors.mean(axis=0), vectors.std(axis=0), quantiles]).T.ravel()
    assert_allclose(vectorizer.transform([vectors.tolist()])[0], expected)
    assert vectorizer.get_feature_names_out(["a", "b", "c"])[[0, -1]].tolist() == ["a.mean", "c.max"]


def test_kernel_mean_dot_product_approximates_mean_rbf_kernel():
    first, second = SAMPLES[0], SAMPLES[1] + 0.5
    features = KernelMeanVectorizer(frequencies=2048, bandwidth=1.5).fit(SAMPLES).transform([first, second])
    expected = np.exp(
        -cdist(standardize_vectors(first), standardize_vectors(second), "sqeuclidean") / (1.5**2 * 3)
    ).mean()
    assert features[0] @ features[1] / 2048 == pytest.approx(expected, abs=0.02)


def test_sliced_wasserstein_distance_of_translation_equals_its_length():
    vectorizer = SlicedWassersteinVectorizer(projections=60).fit(SAMPLES)
    first, second = vectorizer.transform([SAMPLES[0], SAMPLES[0] + [1, -2, 0.5]])
    offset = standardize_vectors(np.array([1, -2, 0.5])) - standardize_vectors(np.zeros(3))
    assert 3 * np.mean((first - second) ** 2) == pytest.approx(offset @ offset)


def test_correlations_select_pair_that_varies_between_samples():
    vectorizer = CorrelationsVectorizer(pairs=1).fit(SAMPLES)
    assert vectorizer.get_feature_names_out().tolist() == ["x0~x1.correlation"]
    assert_allclose(vectorizer.transform(SAMPLES[:1]), np.corrcoef(SAMPLES[0].T)[0, 1])


@pytest.mark.parametrize("vectorizer", JOINT, ids=repr)
def test_joint_vectorizer_separates_classes_with_equal_marginals(vectorizer):
    pipeline = make_pipeline(clone(vectorizer), StandardScaler(), LogisticRegression())
    assert cross_val_score(pipeline, list(SAMPLES), TARGETS, cv=2).mean() > 0.95


@each_vectorizer
def test_integer_weights_equal_shuffled_repeats(vectorizer):
    rng = np.random.default_rng(0)
    weights = rng.integers(4, size=60)
    repeated = rng.permutation(SAMPLES[0].repeat(weights, axis=0))
    absent, actual, expected = vectorizer.transform([None, Sample(SAMPLES[0], 1.0 * weights), repeated])
    # Quantiles interpolate only without weights.
    columns = [".q" not in name for name in vectorizer.get_feature_names_out()]
    assert_allclose(actual[columns], expected[columns], atol=1e-6)
    assert np.isnan(absent).all()


@pytest.mark.filterwarnings("error")
@each_vectorizer
def test_degenerate_vectors_give_finite_features(vectorizer):
    samples = [[[1e50, 0, 5e-324], [-1e50, 0, 0]], [[0.1, 0, 0]]]
    assert np.isfinite(vectorizer.transform(samples)).all()
    assert np.isfinite(clone(vectorizer).fit_transform(samples)).all()


def test_vectorizers_reject_wrong_dimension():
    with pytest.raises(InvalidInput, match=r"same dimension.*\[2, 3\]"):
        JOINT[0].transform([[[1, 2]]])
    with pytest.raises(InvalidInput, match="not of vectors"):
        StatsVectorizer().fit(SAMPLES)


@pytest.mark.parametrize(
    ("values", "cause"),
    [
        ([[1, 2], [3]], "equal length"),
        ([[1, 2], [3, np.nan]], r"values\[1\]\[1\] is nan"),
        ([[0] * 4097], "limit is 4,096"),
        ([[]], "at least one number"),
    ],
)
def test_validate_sample_rejects_invalid_vectors(values, cause):
    with pytest.raises(InvalidInput, match=cause):
        validate_sample(values)
