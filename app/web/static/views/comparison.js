// Methods side by side under 5x2 cross-validation, with the p-value of each difference.

import { createChart } from "../lib/chart.js";
import { createElement } from "../lib/dom.js";
import { formatCount, formatFixed, formatPercent } from "../lib/format.js";
import {
  formatMetricTitle,
  formatScore,
  formatScoreWithUnit,
  LEARNERS,
  METRICS,
  VECTORIZERS,
} from "../lib/labels.js";
import * as ui from "../lib/widgets.js";

const SIGNIFICANCE_LEVEL = 0.05;

function renderPValue(p) {
  if (p === null) return "–";
  const text = p < 0.001 ? "< 0.001" : formatFixed(p, 3);
  return p < SIGNIFICANCE_LEVEL ? createElement("strong", text) : text;
}

const formatMethod = ({ learner, vectorizer }) =>
  LEARNERS[learner] + (vectorizer ? ` with ${VECTORIZERS[vectorizer]}` : "");

function describeMargin({ gain, clear, p_value }, opponent) {
  if (gain < 0) return `It is worse than ${opponent}. `;
  const verdict = clear ? "clearly beats" : "does not clearly beat";
  return `It ${verdict} ${opponent} (p ${p_value < 0.001 ? "< 0.001" : `= ${formatFixed(p_value, 3)}`}). `;
}

function renderWinner({ winner, metric, trivial, best_constant }, kind) {
  const { runner_up, over_runner_up, over_baseline } = winner;
  const baselineScore = formatScoreWithUnit(metric, (best_constant ?? trivial).mean, kind);
  return ui.createNotice(
    over_baseline.clear ? "success" : "warning",
    over_baseline.clear ? `Winner: ${formatMethod(winner)}` : "No method clearly beats the baseline",
    createElement(
      "p",
      `${formatMethod(winner)} ranks first, with ${formatScoreWithUnit(metric, winner.mean, kind)}. `,
      runner_up && describeMargin(over_runner_up, `the runner-up, ${formatMethod(runner_up)}`),
      describeMargin(over_baseline, `the baseline of ${baselineScore}`),
    ),
  );
}

function renderMethodTable({ learner, columns, p_values }, { metric, trivial, best_constant, winner }, kind) {
  const { isFraction, higherIsBetter } = METRICS[metric];
  const names = columns.map(({ name }) => (learner ? VECTORIZERS : LEARNERS)[name]);
  const isWinner = ({ name }) =>
    winner?.over_baseline.clear &&
    winner.learner === (learner ?? name) &&
    (!learner || winner.vectorizer === name);
  const formatMeanAndStd = ({ mean, std }) =>
    [mean, std].map((value) => formatScore(metric, value, kind)).join(" ± ");
  const series = [trivial, ...columns.toReversed()];
  return [
    createElement("h3", learner ? `Vectorizers, with the learner “${LEARNERS[learner]}”` : "Learners"),
    ui.createTable(
      "Scores and p-values",
      ["Method", formatMetricTitle(metric, kind), ...names.map((name) => `p against ${name}`)],
      [
        ...columns.map((column, index) => [
          [names[index], " ", isWinner(column) && ui.createBadge("Best score", "success")],
          formatMeanAndStd(column),
          ...p_values[index].map(renderPValue),
        ]),
        ["Baseline", formatMeanAndStd(trivial), ...names.map(() => "")],
        ...(best_constant
          ? [["Best constant", formatMeanAndStd(best_constant), ...names.map(() => "")]]
          : []),
      ],
      { numeric: true },
    ),
    createChart({
      title: `The score on each split (${higherIsBetter ? "higher" : "lower"} is better)`,
      height: 60 + 30 * series.length,
      x: {
        label: formatMetricTitle(metric, kind),
        values: series.flatMap(({ scores }) => scores),
        formatTick: isFraction && formatPercent,
      },
      y: { names: ["Baseline", ...names.toReversed()] },
      drawMarks: ({ drawDot, drawLine }) =>
        series.map(({ scores, mean }, row) => [
          scores.map((value) => drawDot(value, row, "translucent", formatScoreWithUnit(metric, value, kind))),
          drawLine([mean, mean], [row - 0.35, row + 0.35], "observed"),
        ]),
      legendEntries: [
        ["dot", "translucent", "One split"],
        ["line", "observed", "Mean"],
      ],
    }),
  ];
}

export const renderComparison = (result, kind) => [
  // Stored results of version 0.1.0 have no `winner`.
  result.winner && renderWinner(result, kind),
  ui.createNote(
    `Mean ± standard deviation over ten half splits of ${formatCount(result.records, "record")} in `,
    `${formatCount(result.groups, "group")}. A p-value in bold is below ${SIGNIFICANCE_LEVEL}: that difference is unlikely to be chance `,
    "(combined 5×2cv F-test, not corrected for the number of pairs). The baseline predicts a constant.",
  ),
  ui.renderWarnings(result.warnings),
  result.tables.map((methodTable) => renderMethodTable(methodTable, result, kind)),
];
