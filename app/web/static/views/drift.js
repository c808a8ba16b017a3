// The drift of a model version's inputs from its training data.

import { createChart } from "../lib/chart.js";
import { formatCount, formatFixed, formatPercent, formatTimestamp } from "../lib/format.js";
import * as ui from "../lib/widgets.js";

const MAX_INPUTS = 12;
const MAX_LABEL_LENGTH = 18;

const truncateLabel = (text) =>
  text.length > MAX_LABEL_LENGTH ? `…${text.slice(1 - MAX_LABEL_LENGTH)}` : text;

function createShiftChart(inputs) {
  const limit = Math.max(1, ...inputs.map(({ shift }) => Math.abs(shift)));
  return createChart({
    title: "Shift of each input’s mean",
    height: 56 + 24 * inputs.length,
    x: { label: "Training standard deviations", values: [-limit, limit] },
    y: { names: inputs.map(({ name }) => truncateLabel(name)) },
    drawMarks: ({ drawBox, drawLine, yRange }) => [
      inputs.map(({ shift, drifted }, row) =>
        drawBox(
          [Math.min(0, shift), Math.max(0, shift)],
          [row - 0.33, row + 0.33],
          drifted ? "series-1" : "fan-0",
        ),
      ),
      drawLine([0, 0], yRange, "guide"),
    ],
    legendEntries: [
      ["area", "series-1", "Flagged"],
      ["area", "fan-0", "Not flagged"],
    ],
  });
}

const buildFlaggedRow = (input) => [
  input.name,
  formatFixed(input.shift, 2),
  formatPercent(input.outside_fraction, 0),
  formatPercent(input.missing_fraction, 0),
  formatPercent(input.training_missing_fraction, 0),
];

export function renderDrift({ records, started_at, ended_at, inputs }) {
  const recordCount = formatCount(records, "record");
  if (!inputs.length)
    return ui.createCard(
      "Drift",
      ui.createNote(`${recordCount} received, too few to compare with the training data.`),
    );
  const flaggedInputs = inputs.filter(({ drifted }) => drifted);
  const headings = ["Input", "Shift", "Outside the training range", "Missing", "Missing in training"];
  const flaggedRows = flaggedInputs.slice(0, MAX_INPUTS).map(buildFlaggedRow);
  return ui.createCard(
    "Drift",
    ui.createNote(
      `The last ${recordCount}, from ${formatTimestamp(started_at)} to ${formatTimestamp(ended_at)}.`,
    ),
    flaggedInputs.length
      ? ui.createNotice(
          "warning",
          `${formatCount(flaggedInputs.length, "input")} of ${inputs.length} drifted`,
          "The evaluation may no longer apply. Evaluate the model on recent labelled data.",
        )
      : ui.createNotice("success", "No drift detected"),
    createShiftChart(inputs.slice(0, MAX_INPUTS).toReversed()),
    flaggedRows.length > 0 && ui.createTable("Flagged inputs", headings, flaggedRows, { numeric: true }),
  );
}
