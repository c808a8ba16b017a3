// Display labels for API values, and formatting of scores.

import { formatFixed, formatNumber, formatPercent } from "./format.js";

export const KINDS = {
  mesh: "Bone scans",
  scan_pair: "Photo and scan pairs",
  sample: "Samples of numbers",
  vector: "Table of features",
};

// The URL and link text of the page that uses each kind of model, if it is not the model's own.
export const KIND_PAGES = { mesh: ["/age", "Estimate an age"], scan_pair: ["/", "Match a pair"] };

export const LEARNERS = { auto: "Best of a search", linear: "Linear", trees: "Trees", erml: "ERML ensemble" };

export const VECTORIZERS = {
  mean: "Mean",
  stats: "Statistics",
  bins: "Bins",
  lik: "Likelihoods",
  quantiles: "Quantiles",
  column_quantiles: "Quantiles of each column",
  kernel_mean: "Kernel mean embedding",
  sliced_wasserstein: "Sliced Wasserstein",
  correlations: "Correlations",
};

export const JOB_TYPES = {
  train: "Training",
  compare: "Comparison",
  evaluate: "Evaluation",
  match: "Match",
  predict: "Prediction",
  refit: "Refit",
  import: "Import",
  duplicates: "Duplicate search",
  reindex: "Re-indexing",
};

export const METRICS = {
  accuracy: { title: "Accuracy", isFraction: true, higherIsBetter: true },
  auc: { title: "Area under the ROC curve", higherIsBetter: true },
  log_loss: { title: "Log loss" },
  brier: { title: "Brier score" },
  calibration_error: { title: "Calibration error", isFraction: true },
  mae: { title: "Mean absolute error", hasUnit: true },
  rmse: { title: "Root mean square error", hasUnit: true },
  mape: { title: "Mean percentage error", isFraction: true },
  bias: { title: "Bias", hasUnit: true },
};

/** Returns the metric that summarizes a model in listings. */
export const getPrimaryMetric = (task) => (task === "regression" ? "mae" : "accuracy");

/** The meaning and unit of a numeric target are known only for meshes. */
export const describeTarget = (kind) =>
  kind === "mesh" ? { noun: "age", unit: "years" } : { noun: "value" };

export const appendUnit = (title, unit) => (unit ? `${title} (${unit})` : title);

const getMetricUnit = (metric, kind) => METRICS[metric].hasUnit && describeTarget(kind).unit;

export const formatMetricTitle = (metric, kind) =>
  appendUnit(METRICS[metric].title, getMetricUnit(metric, kind));

/** Formats a value in the target's unit. Without a known unit, its magnitude is unknown too. */
export const formatTargetValue = (value, kind) =>
  describeTarget(kind).unit ? formatFixed(value, 1) : formatNumber(value);

export function formatScore(metric, value, kind) {
  const { isFraction, hasUnit } = METRICS[metric];
  return isFraction
    ? formatPercent(value, 1)
    : hasUnit
      ? formatTargetValue(value, kind)
      : formatFixed(value, 3);
}

export const formatScoreWithUnit = (metric, value, kind) =>
  [formatScore(metric, value, kind), getMetricUnit(metric, kind)].filter(Boolean).join(" ");

export const formatClassLabel = (label, kind) =>
  kind === "scan_pair" ? (label === "1" ? "Same sheet" : "Different sheets") : label;
