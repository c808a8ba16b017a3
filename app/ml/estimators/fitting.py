"""Fitting of each estimator family with given hyperparameters."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import asdict, dataclass, replace
from typing import Any, Literal

import numpy as np
from scipy.linalg.blas import dtrmm
from scipy.linalg.lapack import dpotrf, dtrtri
from sklearn.ensemble import HistGradientBoostingClassifier, HistGradientBoostingRegressor
from sklearn.linear_model import Lasso, Ridge
from sklearn.tree import ExtraTreeClassifier, ExtraTreeRegressor
from sklearn.utils import resample

from app.core.records import Float64Array, IndexArray
from app.erml.classifier.estimator import encode_targets, fit_ensembles
from app.erml.classifier.soft_binary import Sigmoid
from app.ml.estimators.export import export_boosting, export_forest, export_linear
from app.ml.estimators.predictors import (
    ErmlPredictor,
    KernelPredictor,
    LinearPredictor,
    LinkFunction,
    Predictor,
    TreeEnsemble,
    compute_rbf_kernel,
    round_to_float32,
)
from app.ml.estimators.ridge_logistic import fit_ridge_logistic
from app.ml.estimators.sparse_logistic import fit_logistic_paths

EstimatorName = Literal["lasso", "ridge", "kernel", "extra_trees", "boosting", "erml"]
Parameters = Mapping[str, float]

# These limits bound the model size and the prediction time.
MAX_DEPTH = 16
MAX_LEAF_VALUES = 8192
MAX_ROWS_PER_TREE = 20_000
MAX_KERNEL_ROWS = 20_000
MAX_LANDMARK_VALUES = 2_000_000
# Added to the diagonal of the landmarks' kernel matrix, which is singular if landmarks coincide.
JITTER = 1e-8


@dataclass(frozen=True)
class TrainingSet:
    """Scaled features with standardized values or class indices. A row subset may lack a class."""

    features: Float64Array
    targets: Any
    groups: IndexArray
    # Zero for regression.
    class_count: int
    seed: int

    def select_rows(self, rows: IndexArray) -> TrainingSet:
        return replace(
            self, features=self.features[rows], targets=self.targets[rows], groups=self.groups[rows]
        )


def fit_estimator(name: EstimatorName, parameters: Parameters, examples: TrainingSet) -> Predictor:
    if examples.class_count == 1 or (examples.features == examples.features[0]).all():
        return _fit_constant(examples)
    return FITTERS[name](examples, **parameters)


def _fit_constant(examples: TrainingSet) -> LinearPredictor:
    value = (
        np.maximum(np.bincount(examples.targets, minlength=examples.class_count), 1e-12)
        / len(examples.targets)
        if examples.class_count
        else examples.targets.mean(keepdims=True)
    )
    weights = np.zeros((examples.features.shape[1], len(value)))
    if examples.class_count:
        return LinearPredictor(weights=weights, intercept=np.log(value), link="softmax")
    return LinearPredictor(weights=weights, intercept=value, link="identity")


def _build_logistic_predictor(coefficients: Float64Array, link: LinkFunction) -> LinearPredictor:
    """Convert `coefficients` (1 + features, logits). A single logit is that of class 1."""
    if coefficients.shape[1] == 1:
        coefficients, link = coefficients * [0, 1], "softmax"
    return LinearPredictor(weights=coefficients[1:], intercept=coefficients[0], link=link)


def fit_lasso_path(examples: TrainingSet, penalties: Sequence[float]) -> Iterator[LinearPredictor]:
    """Fit L1 logistic regression or the lasso for decreasing `penalties`, where 1 zeroes all weights."""
    features, class_count = examples.features, examples.class_count
    outputs = np.eye(class_count)[examples.targets] if class_count else examples.targets[:, None]
    max_penalty = np.abs(features.T @ (outputs - outputs.mean(axis=0))).max()
    absolute_penalties = [
        penalty * max_penalty for penalty in penalties if penalty < 1 and max_penalty > 1e-9
    ]
    yield from [_fit_constant(examples)] * (len(penalties) - len(absolute_penalties))
    if class_count:
        for fit in fit_logistic_paths(
            features, outputs[:, 1:] if class_count == 2 else outputs, absolute_penalties
        ):
            yield _build_logistic_predictor(fit, "one_against_rest")
    else:
        use_gram = len(features) > features.shape[1]
        for penalty in absolute_penalties:
            lasso = Lasso(alpha=penalty / len(features), precompute=use_gram, max_iter=2000)
            yield export_linear(lasso.fit(features, examples.targets))


def _fit_lasso(examples: TrainingSet, penalty: float) -> Predictor:
    return next(fit_lasso_path(examples, [penalty]))


def _solve_ridge(features: Float64Array, targets: Any, class_count: int, penalty: float) -> LinearPredictor:
    if not class_count:
        return export_linear(Ridge(alpha=penalty).fit(features, targets))
    return _build_logistic_predictor(fit_ridge_logistic(features, targets, class_count, penalty), "softmax")


def _fit_ridge(examples: TrainingSet, penalty: float) -> Predictor:
    """Fit a ridge model. `penalty` is per feature, so that one value suits any feature count."""
    features = examples.features
    return _solve_ridge(features, examples.targets, examples.class_count, penalty * features.shape[1])


def _fit_kernel(examples: TrainingSet, penalty: float, sharpness: float, landmarks: float) -> Predictor:
    """Fit an RBF model by Nyström's method. `sharpness` is gamma times the mean squared distance.

    Whitening uses a Cholesky factor; scikit-learn's `Nystroem` needs an SVD, which is far slower.
    """
    gamma = float(sharpness / (2 * examples.features.var(axis=0).sum()))
    if len(examples.targets) > MAX_KERNEL_ROWS:
        sampled_rows = np.random.default_rng(examples.seed).permutation(len(examples.targets))[
            :MAX_KERNEL_ROWS
        ]
        class_representatives = np.unique(examples.targets, return_index=True)[1][: examples.class_count]
        examples = examples.select_rows(np.union1d(sampled_rows, class_representatives))
    count = min(int(landmarks), len(examples.targets), MAX_LANDMARK_VALUES // examples.features.shape[1] + 1)
    landmark_rows = resample(
        np.arange(len(examples.targets)), replace=False, n_samples=count, random_state=examples.seed
    )
    centers = examples.features[landmark_rows]
    kernel = compute_rbf_kernel(examples.features, centers, gamma)
    whitening = dtrtri(dpotrf(kernel[landmark_rows] + JITTER * np.eye(count))[0])[0]
    whitened = dtrmm(1.0, whitening, kernel.T, trans_a=1, overwrite_b=1).T
    head = _solve_ridge(whitened, examples.targets, examples.class_count, penalty)
    return KernelPredictor(
        landmarks=centers, gamma=gamma, head=head.model_copy(update={"weights": whitening @ head.weights})
    )


def fit_extra_trees(
    examples: TrainingSet, trees: float, leaf_size: float, feature_share: float
) -> TreeEnsemble:
    """Fit trees one by one: scikit-learn's forest takes longer to clone a small tree than to fit it."""
    count, rng = len(examples.targets), np.random.RandomState(examples.seed)
    max_leaves = max(256, MAX_LEAF_VALUES // max(2, examples.class_count))
    features = np.asfortranarray(examples.features, dtype=np.float32)

    def fit_tree() -> Any:
        rows = rng.permutation(count)[:MAX_ROWS_PER_TREE] if count > MAX_ROWS_PER_TREE else slice(None)
        # For two classes, squared error gives the same splits as Gini impurity, and is faster.
        return (ExtraTreeClassifier if examples.class_count > 2 else ExtraTreeRegressor)(
            min_samples_leaf=int(leaf_size),
            max_features=float(feature_share),
            max_depth=MAX_DEPTH,
            max_leaf_nodes=max_leaves if count > max_leaves else None,
            random_state=rng,
        ).fit(features[rows], examples.targets[rows], check_input=False)

    return export_forest([fit_tree() for _ in range(int(trees))], examples.class_count)


def _fit_boosting(examples: TrainingSet, rounds: float, rate: float, depth: float) -> Predictor:
    boosting = (HistGradientBoostingClassifier if examples.class_count else HistGradientBoostingRegressor)(
        max_iter=int(rounds),
        learning_rate=rate,
        max_depth=int(depth),
        min_samples_leaf=int(np.clip(len(examples.targets) // 20, 2, 20)),
        l2_regularization=1.0,
        max_features=0.5,
        max_bins=63,
        early_stopping=False,
        random_state=examples.seed,
    )
    return export_boosting(boosting.fit(round_to_float32(examples.features), examples.targets))


def _fit_erml(examples: TrainingSet, **sigmoid: float) -> Predictor:
    """Without classes, the targets are soft labels, which are not standardized."""
    class_count = examples.class_count
    targets = encode_targets(examples.targets, class_count) if class_count else examples.targets[:, None]
    fits = fit_ensembles(examples.features, targets, examples.groups, Sigmoid(**sigmoid), examples.seed)
    first, *further = (ensemble._asdict() for ensemble, _ in fits)
    worst = max((diagnostics for _, diagnostics in fits), key=lambda diagnostics: diagnostics.fresh_residual)
    return ErmlPredictor(
        arrays=first, further_arrays=further, diagnostics=asdict(worst), has_soft_labels=not class_count
    )


FITTERS: dict[EstimatorName, Callable[..., Predictor]] = {
    "lasso": _fit_lasso,
    "ridge": _fit_ridge,
    "kernel": _fit_kernel,
    "extra_trees": fit_extra_trees,
    "boosting": _fit_boosting,
    "erml": _fit_erml,
}
