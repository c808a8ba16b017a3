// The plots of an evaluation.

import { createChart, createChartGrid } from "../lib/chart.js";
import { formatCount, formatLevel, formatNumber, formatPercent } from "../lib/format.js";
import { appendUnit, describeTarget, formatClassLabel } from "../lib/labels.js";

const MAX_SERIES = 6;

const buildPercentAxis = (label) => ({ label, values: [0, 1], formatTick: formatPercent });

/** Returns the coverage at the highest measured level, which is the default level of a prediction. */
export const getDefaultCoverage = ({ coverage }) => coverage.at(-1);

function createRocChart({ roc: curves }, kind) {
  const visibleCurves = curves.slice(0, MAX_SERIES);
  return createChart({
    title: "ROC curve",
    note:
      visibleCurves.length < curves.length
        ? `The first ${MAX_SERIES} of ${curves.length} classes.`
        : "The nearer the top left corner, the better.",
    x: buildPercentAxis("False positive rate"),
    y: buildPercentAxis("True positive rate"),
    drawMarks: ({ drawLine }) => [
      drawLine([0, 1], [0, 1], "guide"),
      visibleCurves.map((curve, index) =>
        drawLine(curve.false_positive_rate, curve.true_positive_rate, `series-${index}`),
      ),
    ],
    legendEntries: [
      ...visibleCurves.map(({ label }, index) => ["line", `series-${index}`, formatClassLabel(label, kind)]),
      ["line", "guide", "Baseline"],
    ],
  });
}

function createCalibrationChart({ calibration: bins }) {
  const maxRecordCount = Math.max(...bins.map(({ records }) => records));
  return createChart({
    title: "Calibration",
    note: "Predicted probabilities should equal the observed frequencies.",
    x: buildPercentAxis("Predicted probability"),
    y: buildPercentAxis("Observed frequency"),
    drawMarks: ({ drawLine, drawDot }) => [
      drawLine([0, 1], [0, 1], "guide"),
      bins.map(({ predicted, observed, records }) =>
        drawDot(
          predicted,
          observed,
          "bin",
          `${formatCount(records, "record")}: predicted ${formatPercent(predicted)}, observed ${formatPercent(observed)}`,
          2.5 + 6.5 * Math.sqrt(records / maxRecordCount),
        ),
      ),
    ],
    legendEntries: [
      ["dot", "bin", "Larger for more records"],
      ["line", "guide", "Perfect"],
    ],
  });
}

function createScatterChart({ points }, { noun, unit }) {
  const values = points.flatMap((point) => [point.true, point.predicted]);
  const range = [Math.min(...values), Math.max(...values)];
  return createChart({
    title: `Predicted against true ${noun}`,
    note: "The nearer the dashed line, the better.",
    x: { label: appendUnit(`True ${noun}`, unit), values },
    y: { label: appendUnit(`Predicted ${noun}`, unit), values },
    drawMarks: ({ drawLine, drawDot }) => [
      drawLine(range, range, "guide"),
      points.map((point) =>
        drawDot(
          point.true,
          point.predicted,
          "translucent",
          `True ${formatNumber(point.true)}, predicted ${formatNumber(point.predicted)}`,
        ),
      ),
    ],
    legendEntries: [
      ["dot", "translucent", "One record"],
      ["line", "guide", "Perfect"],
    ],
  });
}

function createCoverageChart(evaluation, { noun, unit }) {
  const nominalLevel = getDefaultCoverage(evaluation).supported_level;
  const bands = evaluation.bands.filter(getDefaultCoverage).toReversed();
  return createChart({
    title: `Coverage by ${noun}`,
    note: `How often the ${formatLevel(nominalLevel)} interval contained the true ${noun}.`,
    x: buildPercentAxis("Within the interval"),
    y: { label: appendUnit(`True ${noun}`, unit), names: bands.map(({ name }) => name) },
    drawMarks: ({ drawBox, drawLine, drawText, yRange }) => [
      bands.map((band, index) => {
        const { coverage } = getDefaultCoverage(band);
        return [
          drawBox([0, coverage], [index - 0.33, index + 0.33], "fan-0"),
          drawText(0.02, index, `${formatPercent(coverage, 0)} of ${formatCount(band.records, "record")}`),
        ];
      }),
      drawLine([nominalLevel, nominalLevel], yRange, "guide"),
    ],
    legendEntries: [
      ["area", "fan-0", "Measured"],
      ["line", "guide", "Nominal"],
    ],
  });
}

export const renderClassificationCharts = (evaluation, kind) =>
  createChartGrid(
    "large",
    evaluation.roc.length > 0 && createRocChart(evaluation, kind),
    createCalibrationChart(evaluation),
  );

export const renderRegressionCharts = (evaluation, kind) =>
  createChartGrid(
    "large",
    evaluation.points.length > 0 && createScatterChart(evaluation, describeTarget(kind)),
    evaluation.bands.some(getDefaultCoverage) && createCoverageChart(evaluation, describeTarget(kind)),
  );
