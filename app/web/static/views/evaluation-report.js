// The evaluation of a model on a dataset other than its training data.

import { formatFixed, formatPercent } from "../lib/format.js";
import * as ui from "../lib/widgets.js";
import { renderEvaluation } from "./evaluation.js";

const MAX_SHIFT_ROWS = 10;

const renderShifts = (report) =>
  ui.createCard(
    "How this dataset differs from the training data",
    ui.createNote(
      `${formatPercent(report.outside, 0)} of its records have an input outside the range that the model learned from. `,
      "These inputs shifted most.",
    ),
    ui.createTable(
      "Input shifts",
      ["Input", "Mean shift (standard deviations)", "Standard deviation ratio", "Records out of range"],
      report.shifts
        .slice(0, MAX_SHIFT_ROWS)
        .map(({ feature, shift, spread_ratio, outside }) => [
          feature,
          formatFixed(shift, 2),
          formatFixed(spread_ratio, 2),
          formatPercent(outside, 0),
        ]),
      { numeric: true },
    ),
  );

export const renderEvaluationReport = (report, kind) => [
  ui.renderWarnings(report.warnings),
  renderEvaluation(report.evaluation, kind, { "On its own data": report.validated }),
  report.shifts.length > 0 && renderShifts(report),
];
