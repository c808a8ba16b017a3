from fractions import Fraction

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal
from scipy import stats
from sklearn.base import clone
from sklearn.linear_model import LogisticRegression
from sklearn.model_selection import cross_val_score
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import MinMaxScaler

from app.core.errors import InvalidInput
from app.core.records import Record, Sample, validate_sample
from app.vectorize.summary import summarize_samples
from app.vectorize.vectorizers import (
    BinsVectorizer,
    LikelihoodVectorizer,
    MeanVectorizer,
    QuantilesVectorizer,
    StatsVectorizer,
)
from tests.support.datasets import build_spread_data

LEVELS = [0.1, 0.25, 0.5, 0.75, 0.9]
TRAINING = [Sample(np.random.default_rng(seed).normal(seed, 20, 30)) for seed in range(4)]
FITTED = [
    vectorizer.fit(TRAINING)
    for vectorizer in (
        MeanVectorizer(),
        StatsVectorizer(),
        BinsVectorizer(),
        BinsVectorizer(counts=True),
        LikelihoodVectorizer(),
        LikelihoodVectorizer(summed=True),
        QuantilesVectorizer(),
    )
]
each_vectorizer = pytest.mark.parametrize("vectorizer", FITTED, ids=repr)
numbers = st.integers(-400, 400).map(lambda integer: integer / 8)
weighted = st.lists(st.tuples(numbers, st.integers(0, 5)), min_size=1, max_size=20).filter(
    lambda pairs: any(weight for _, weight in pairs)
)


def transform_sample(vectorizer, values, weights=None):
    return vectorizer.transform([validate_sample(values, weights)])[0]


@given(st.lists(numbers, min_size=2, max_size=30).filter(lambda values: len(set(values)) > 1))
def test_mean_and_stats_equal_numpy_and_scipy(values):
    expected = [np.mean(values), np.std(values), np.var(values), min(values), max(values), sum(values)]
    expected += [stats.kurtosis(values), stats.skew(values), *np.quantile(values, LEVELS)]
    assert_allclose(transform_sample(StatsVectorizer(), values), expected, atol=1e-9)
    assert_allclose(transform_sample(MeanVectorizer(), values), expected[:1], atol=1e-9)


@given(weighted)
def test_weighted_quantiles_invert_the_distribution_function(pairs):
    total = sum(weight for _, weight in pairs)
    expected = [
        min(
            x for x, _ in pairs if Fraction(sum(w for v, w in pairs if v <= x), total) >= Fraction(str(level))
        )
        for level in LEVELS
    ]
    assert_array_equal(transform_sample(StatsVectorizer(), *zip(*pairs, strict=True))[-5:], expected)


@given(st.lists(numbers, min_size=1, max_size=30), st.integers(2, 9))
def test_slices_are_means_of_the_quantile_function(values, slices):
    # Repeated once for each slice, the sorted values divide evenly.
    expected = np.repeat(sorted(values), slices).reshape(slices, -1).mean(axis=1)
    assert_allclose(transform_sample(QuantilesVectorizer(slices), values)[13:], expected, atol=1e-9)


@given(st.lists(st.lists(st.integers(0, 6), min_size=1, max_size=15), min_size=1, max_size=5))
def test_bins_count_between_pooled_quantiles(samples):
    inner = np.unique(np.quantile(np.concatenate(samples), [0.25, 0.5, 0.75]))
    edges = [-np.inf, *inner, np.inf]
    expected = [
        [sum(edges[k] <= x < edges[k + 1] for x in values) for k in range(len(edges) - 1)]
        for values in samples
    ]
    given_samples = [validate_sample(values) for values in samples]
    assert_allclose(BinsVectorizer(4, counts=True).fit_transform(given_samples), expected)
    assert_allclose(BinsVectorizer(4).fit_transform(given_samples).sum(axis=1), 1)


@each_vectorizer
def test_vectorizer_accepts_plain_lists_and_arrays(vectorizer):
    arrays = [TRAINING[0].values.tolist(), *(sample.values for sample in TRAINING[1:])]
    assert_array_equal(clone(vectorizer).fit_transform(arrays), vectorizer.transform(TRAINING))


def test_bin_edges_use_weights():
    sample = validate_sample([1, 2, 3, 4], [1, 1, 1, 97])
    assert_array_equal(BinsVectorizer(4).fit([sample]).state_, [4])


def test_likelihoods_equal_the_literal_product():
    values = [3.0, -7.5, 12.0, 0.25]
    expected = [
        np.log(np.prod(stats.norm.pdf(values, center, width)))
        for mu, sigma in sorted((each.values.mean(), each.values.std()) for each in TRAINING)
        for center, width in [
            (mu, sigma),
            (mu, sigma / 2),
            (mu - sigma / 2, sigma / 2),
            (mu + sigma / 2, sigma / 2),
        ]
    ]
    assert_allclose(transform_sample(LikelihoodVectorizer(summed=True).fit(TRAINING), values), expected)
    assert_allclose(transform_sample(LikelihoodVectorizer().fit(TRAINING), values), np.divide(expected, 4))


def test_likelihood_references_are_capped_and_never_constant():
    samples = [*TRAINING, validate_sample([5, 5])]
    assert LikelihoodVectorizer(references=2).fit_transform(samples).shape == (5, 8)
    assert LikelihoodVectorizer().fit_transform(samples).shape == (5, 16)
    assert np.isfinite(LikelihoodVectorizer().fit_transform([validate_sample([5, 5])])).all()


@each_vectorizer
@given(weighted, st.randoms(use_true_random=False))
def test_features_are_permutation_invariant(vectorizer, pairs, random):
    values, weights = zip(*pairs, strict=True)
    shuffled_values, shuffled_weights = zip(*random.sample(pairs, len(pairs)), strict=True)
    assert_array_equal(transform_sample(vectorizer, values), transform_sample(vectorizer, shuffled_values))
    assert_allclose(
        transform_sample(vectorizer, values, weights),
        transform_sample(vectorizer, shuffled_values, shuffled_weights),
        atol=1e-9,
    )


@each_vectorizer
@given(weighted)
def test_integer_weight_equals_repeated_value(vectorizer, pairs):
    values, weights = zip(*pairs, strict=True)
    # Without weights the five quantiles interpolate; with them they do not.
    same = [not name.startswith("q") for name in vectorizer.get_feature_names_out()]
    repeated = transform_sample(vectorizer, np.repeat(values, weights))
    assert_allclose(transform_sample(vectorizer, values, weights)[same], repeated[same], atol=1e-9)


@each_vectorizer
def test_batch_transform_equals_individual_transforms(vectorizer):
    rng = np.random.default_rng(0)
    lengths = [*rng.integers(1, 6, 40), *[50_000] * 3]
    samples = [Sample(rng.normal(size=n), rng.random(n) if rng.random() < 0.5 else None) for n in lengths]
    table = vectorizer.transform([None, *samples])
    assert table.shape == (44, len(vectorizer.get_feature_names_out()))
    assert np.isnan(table[0]).all()
    assert_allclose(table[1:], [vectorizer.transform([sample])[0] for sample in samples])


@each_vectorizer
@pytest.mark.parametrize("weights", [None, [1e50, 5e-324, 1e-9], [5e-324] * 3])
@pytest.mark.parametrize("values", [[1e50, -1e50, 0], [5e-324, 0, 1e-200], [0.1] * 3])
def test_extreme_samples_give_finite_features(vectorizer, values, weights):
    assert np.isfinite(transform_sample(vectorizer, values, weights)).all()


@pytest.mark.parametrize("values", [[7.0], [0.1] * 7, [1e9, np.nextafter(1e9, 2e9), 1e9]])
def test_constant_sample_has_zero_skewness_and_kurtosis(values):
    summary = summarize_samples(Record({"a": validate_sample(values)}))["a"]
    assert (summary.count, summary.stats["skewness"], summary.stats["kurtosis"]) == (len(values), 0, 0)


def test_standard_deviation_is_accurate_at_large_offset():
    assert_allclose(transform_sample(StatsVectorizer(), np.array([1.0, 2, 6]) + 1e12)[1], np.std([1, 2, 6]))


def test_vectorizers_work_in_scikit_learn_pipelines():
    data = build_spread_data()
    samples = [record.samples["values"] for record in data.records]
    mean, by_stats, by_bins = (
        cross_val_score(
            make_pipeline(clone(vectorizer), MinMaxScaler(), LogisticRegression()),
            samples,
            data.labels.targets,
        ).mean()
        for vectorizer in FITTED[:3]
    )
    assert mean < 0.7
    assert min(by_stats, by_bins) > 0.9


@pytest.mark.parametrize(
    ("values", "weights", "cause"),
    [
        ([], None, "at least one number"),
        ([1, np.nan], None, r"values\[1\] is nan"),
        ([1e308], None, "magnitude at most"),
        ([1, 2], [1], "2 values but 1 weights"),
        ([1, 2], [1, -1], "negative"),
        ([1, 2], [np.inf, 1], r"weights\[0\] is inf"),
        ([1, 2], [0, 0], "All weights are zero"),
    ],
)
def test_validate_sample_rejects_invalid_input(values, weights, cause):
    with pytest.raises(InvalidInput, match=cause):
        validate_sample(values, weights)
