"""The vectorization methods as scikit-learn transformers.

Each element of the input is an array of numbers or vectors, a `Sample` (which can have weights), or None
for an absent sample, whose features are NaN:

    BinsVectorizer(bins=10).fit_transform([[1.0, 2.5, 4.0], Sample(values, weights), None])
"""

from collections.abc import Iterable, Sequence
from typing import Self

import numpy as np
from numpy.typing import ArrayLike, NDArray
from sklearn.base import BaseEstimator, TransformerMixin

from app.core.errors import InvalidInput
from app.core.records import Float64Array, Sample, validate_sample
from app.vectorize.methods import Bins, Likelihood, Mean, Method, Quantiles, Stats
from app.vectorize.multivariate import (
    ColumnQuantiles,
    Correlations,
    KernelMean,
    SlicedWasserstein,
    VectorMethod,
    get_vectors,
)
from app.vectorize.stack import SampleStack

type SampleInputs = Iterable[Sample | ArrayLike | None]


class Vectorizer(Method, TransformerMixin, BaseEstimator):  # type: ignore[misc]
    def fit(self, samples: SampleInputs, y: object = None) -> Self:
        self.__dict__.pop("dimension_count_", None)
        if not (present := list(filter(None, self._convert_samples(samples)))):
            raise InvalidInput("A vectorizer needs at least one sample to learn from.")
        self.state_ = self.fit_state(present)
        self.dimension_count_ = get_vectors(present[0]).shape[1]
        return self

    def transform(self, samples: SampleInputs) -> Float64Array:
        return self.compute_features(SampleStack(self._convert_samples(samples)), self._get_state())

    def get_feature_names_out(self, input_features: Sequence[str] | None = None) -> NDArray[np.object_]:
        """Return the feature names. `input_features` names the dimensions of the vectors."""
        indices = range(getattr(self, "dimension_count_", 1))
        columns = [f"x{index}" for index in indices] if input_features is None else input_features
        return np.array(self.get_names(self._get_state(), columns), dtype=object)

    def _convert_samples(self, samples: SampleInputs) -> list[Sample | None]:
        converted = [each if isinstance(each, Sample | None) else validate_sample(each) for each in samples]
        counts = {each.values[0].size for each in converted if each}
        if not isinstance(self, VectorMethod) and counts - {1}:
            raise InvalidInput(f"{type(self).__name__} takes samples of numbers, not of vectors.")
        if hasattr(self, "dimension_count_"):
            counts.add(self.dimension_count_)
        if len(counts) > 1:
            raise InvalidInput(f"All vectors must have the same dimension, but they have {sorted(counts)}.")
        return converted

    def _get_state(self) -> Float64Array:
        """Return the fitted state. A method that learns nothing can be used without `fit`."""
        return np.empty(0) if type(self).fit_state is Method.fit_state else self.state_


class MeanVectorizer(Mean, Vectorizer): ...


class StatsVectorizer(Stats, Vectorizer): ...


class QuantilesVectorizer(Quantiles, Vectorizer): ...


class BinsVectorizer(Bins, Vectorizer): ...


class LikelihoodVectorizer(Likelihood, Vectorizer): ...


class ColumnQuantilesVectorizer(ColumnQuantiles, Vectorizer): ...


class KernelMeanVectorizer(KernelMean, Vectorizer): ...


class SlicedWassersteinVectorizer(SlicedWasserstein, Vectorizer): ...


class CorrelationsVectorizer(Correlations, Vectorizer): ...
