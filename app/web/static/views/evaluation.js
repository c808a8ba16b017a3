// Held-out evaluation results as statistics and tables.

import { createElement } from "../lib/dom.js";
import { capitalizeText, formatCount, formatFixed, formatLevel, formatPercent } from "../lib/format.js";
import {
  appendUnit,
  describeTarget,
  formatClassLabel,
  formatMetricTitle,
  formatScore,
  formatScoreWithUnit,
  formatTargetValue,
  getPrimaryMetric,
  METRICS,
} from "../lib/labels.js";
import * as ui from "../lib/widgets.js";
import {
  getDefaultCoverage,
  renderClassificationCharts,
  renderRegressionCharts,
} from "./evaluation-charts.js";

const NUMERIC = { numeric: true, captioned: true };
const SLICE_METRICS = {
  classification: ["accuracy", "auc", "log_loss"],
  regression: ["mae", "rmse", "bias"],
};

export function renderPrimaryScores({ task, scores, trivial, skill }, kind) {
  const metrics = task === "regression" ? ["mae", "rmse"] : ["accuracy", "auc"];
  const [gain, low, high] = [skill.gain, skill.low, skill.high].map((value) =>
    formatScore(skill.metric, value, kind),
  );
  return ui.createStatisticList(
    ...metrics.map((metric) => [
      METRICS[metric].title,
      formatScoreWithUnit(metric, scores[metric], kind),
      `Baseline: ${formatScoreWithUnit(metric, trivial[metric], kind)}`,
    ]),
    [
      "Better than the baseline",
      skill.clear ? "Yes" : "Not shown",
      `${METRICS[skill.metric].title} better by ${gain} (95%: ${low} to ${high})`,
    ],
  );
}

/** `columns` maps a heading to the scores under it. */
function createScoreTable(columns, kind) {
  const entries = Object.values(columns);
  const metrics = Object.keys(METRICS).filter((metric) => entries[0][metric] !== null);
  return ui.createTable(
    "All scores",
    ["Score", ...Object.keys(columns)],
    metrics.map((metric) => [
      formatMetricTitle(metric, kind),
      ...entries.map((scores) => formatScore(metric, scores[metric], kind)),
    ]),
    NUMERIC,
  );
}

const createCoverageTable = ({ coverage }, kind) =>
  ui.createTable(
    "Prediction intervals",
    ["Interval", "Coverage", appendUnit("Mean width", describeTarget(kind).unit)],
    coverage.map((row) => [
      [
        formatLevel(row.level),
        row.supported_level < row.level && ` (the data support ${formatLevel(row.supported_level)})`,
      ],
      formatPercent(row.coverage, 1),
      formatTargetValue(row.mean_width, kind),
    ]),
    NUMERIC,
  );

function createConfusionTable({ confusion: { labels, counts } }, kind) {
  const names = labels.map((label) => formatClassLabel(label, kind));
  const renderCount = (count, isCorrect) =>
    isCorrect ? createElement("strong", formatFixed(count)) : formatFixed(count);
  return ui.createTable(
    "True against predicted classes",
    ["True class", ...names.map((name) => `Predicted: ${name}`)],
    counts.map((row, index) => [
      names[index],
      ...row.map((count, column) => renderCount(count, column === index)),
    ]),
    NUMERIC,
  );
}

function createSliceTable(heading, sliceList, evaluation, kind) {
  const metrics = SLICE_METRICS[evaluation.task];
  const primaryMetric = getPrimaryMetric(evaluation.task);
  const interval = getDefaultCoverage(evaluation);
  return ui.createTable(
    `By ${heading.toLowerCase()}`,
    [
      heading,
      "Records",
      ...metrics.map((metric) => formatMetricTitle(metric, kind)),
      `${METRICS[primaryMetric].title} of the baseline`,
      ...(interval ? [`Within the ${formatLevel(interval.supported_level)} interval`] : []),
    ],
    sliceList.map((slice) => [
      slice.name,
      formatFixed(slice.records),
      ...metrics.map((metric) => formatScore(metric, slice.scores[metric], kind)),
      formatScore(primaryMetric, slice.trivial[primaryMetric], kind),
      ...(interval ? [formatPercent(getDefaultCoverage(slice)?.coverage, 0)] : []),
    ]),
    NUMERIC,
  );
}

function renderSlices(evaluation, kind) {
  const entries = Object.entries(evaluation.slices);
  if (evaluation.bands.length)
    entries.unshift([
      appendUnit(`True ${describeTarget(kind).noun}`, describeTarget(kind).unit),
      evaluation.bands,
    ]);
  return (
    entries.length > 0 &&
    ui.createCard(
      "Slices",
      ui.createNote(
        "A model can be good overall and poor on a slice. Scores from few records are imprecise.",
      ),
      entries.map(([name, sliceList]) => createSliceTable(capitalizeText(name), sliceList, evaluation, kind)),
    )
  );
}

/** `extraColumns` maps headings to further columns of scores. */
export function renderEvaluation(evaluation, kind, extraColumns = {}) {
  const isRegression = evaluation.task === "regression";
  return [
    ui.createCard(
      "Evaluation",
      ui.createNote(
        `${formatCount(evaluation.records, "record")} in ${formatCount(evaluation.groups, "group")}. ${evaluation.method} `,
        "The baseline predicts a constant.",
      ),
      renderPrimaryScores(evaluation, kind),
      (isRegression ? renderRegressionCharts : renderClassificationCharts)(evaluation, kind),
      createElement(
        "div.charts.large",
        createScoreTable({ Model: evaluation.scores, ...extraColumns, Baseline: evaluation.trivial }, kind),
        isRegression
          ? createCoverageTable(evaluation, kind)
          : evaluation.confusion && createConfusionTable(evaluation, kind),
      ),
    ),
    renderSlices(evaluation, kind),
  ];
}
