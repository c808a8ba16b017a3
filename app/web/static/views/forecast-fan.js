// The forecast as a fan chart and a table.

import { createChart } from "../lib/chart.js";
import { countSignificantDigits, formatCount, formatLevel, formatNumber } from "../lib/format.js";
import { appendUnit } from "../lib/labels.js";
import * as ui from "../lib/widgets.js";
import { createTimeAxis } from "./forecast-time.js";

// Only the end of a long history is drawn, so that the forecast stays wide enough to read.
const MIN_HISTORY_LENGTH = 60;
const HISTORY_PER_FORECAST_STEP = 5;

const listObservations = ({ values }, timeAxis) =>
  values
    .map((value, index) => ({ time: timeAxis.getTime(index), value }))
    .filter(({ value }) => value !== null);

function createFanChart({ history, forecast, bands, trajectories }, timeAxis, unit) {
  const points = listObservations(history, timeAxis);
  const shown = points.slice(-Math.max(MIN_HISTORY_LENGTH, HISTORY_PER_FORECAST_STEP * forecast.length));
  const [pastTimes, past] = [shown.map(({ time }) => time), shown.map(({ value }) => value)];
  const times = [
    pastTimes.at(-1),
    ...forecast.map((_, index) => timeAxis.getTime(history.values.length + index)),
  ];
  const prependLastValue = (values) => [past.at(-1), ...values];
  const means = forecast.map(({ mean }) => mean);
  const widest = bands.at(-1);
  return createChart({
    title: "The series and the ensemble’s fan",
    note: past.length < points.length && `The last ${past.length} values are drawn.`,
    height: 380,
    x: {
      label: timeAxis.name,
      values: [pastTimes[0], times.at(-1)],
      formatTick: timeAxis.formatTime,
      tight: true,
      minStep: timeAxis.step,
    },
    y: { label: appendUnit("Value", unit), values: [...past, ...means, ...widest.low, ...widest.high] },
    drawMarks: ({ drawBand, drawLine, drawDot }) => [
      bands
        .map(({ low, high }, index) =>
          drawBand(times, prependLastValue(low), prependLastValue(high), `fan-${index}`),
        )
        .reverse(),
      trajectories.map((values) => drawLine(times, prependLastValue(values), "member")),
      drawLine(times, prependLastValue(means), "mean"),
      drawLine(pastTimes, past, "observed"),
      past.length <= MIN_HISTORY_LENGTH &&
        past.map((value, index) =>
          drawDot(
            pastTimes[index],
            value,
            "observed",
            `${timeAxis.formatTime(pastTimes[index])}: ${value}`,
            3,
          ),
        ),
    ],
    legendEntries: [
      ["line", "observed", "Your series"],
      ["line", "mean", "Ensemble mean"],
      ...bands.map((band, index) => ["area", `fan-${index}`, `${formatLevel(band.level)} interval`]),
      ["line", "member", `${trajectories.length} sampled trajectories`],
    ],
  });
}

/** Returns a formatter whose precision is a tenth of the interval's width. */
function createStepFormatter({ mean, low, high }) {
  const digits = high > low ? Math.max(3, countSignificantDigits(Math.abs(mean), (high - low) / 10)) : 6;
  return (value) => formatNumber(value, digits);
}

function renderBacktest({ held_out, origins, horizon, mae, seasonal_naive_mae }, season, unit) {
  const formatError = (error) => `${formatNumber(error)} ${unit}`;
  return ui.createCard(
    "Backtest",
    ui.createNote(
      `The ensemble was fitted again without the last ${formatCount(held_out, "step")}, and made `,
      `${formatCount(origins, "forecast")} of ${formatCount(horizon, "step")} within them. Lower is better.`,
    ),
    ui.createStatisticList(
      ["Mean error of the forecast", formatError(mae)],
      [
        `Mean error of repeating the last ${season > 1 ? "season" : "value"}`,
        formatError(seasonal_naive_mae),
      ],
    ),
  );
}

export function renderForecast(response, unit) {
  const { history, forecast, settings, backtest } = response;
  const timeAxis = createTimeAxis(response);
  const formatStepTime = (index) => timeAxis.formatTime(timeAxis.getTime(index));
  const count = history.values.length;
  const [last, interval] = [forecast.at(-1), `${formatLevel(response.level)} interval`];
  const buildRows = (createFormatter) =>
    forecast.map((step, index) => [
      formatStepTime(count + index),
      ...[step.mean, step.low, step.high].map(createFormatter(step)),
    ]);
  const headings = [timeAxis.name, "Mean", `${interval} from`, `${interval} to`];
  const csv = [headings, ...buildRows(() => String)].map((row) => `${row.join()}\r\n`).join("");
  const formatValue = createStepFormatter(last);
  const points = listObservations(history, timeAxis);
  const timePrefix = history.dates ? "" : `${timeAxis.name.toLowerCase()} `;
  const formatPoint = ({ time, value }) =>
    `${formatNumber(value, 15)} (${timePrefix}${timeAxis.formatTime(time)})`;
  return [
    ui.createCard(
      "Forecast",
      ui.createNote(
        `Read as ${formatCount(points.length, "value")}, from ${formatPoint(points[0])} to ${formatPoint(points.at(-1))}.`,
        settings.season > 1 && ` The season repeats every ${settings.season} steps.`,
      ),
      ui.createStatisticList(
        [
          `${timeAxis.name} ${formatStepTime(count + forecast.length - 1)}`,
          `${formatValue(last.mean)} ${unit}`,
        ],
        [interval, `${formatValue(last.low)} to ${formatValue(last.high)}`],
      ),
      ui.renderWarnings(response.warnings),
      createFanChart(response, timeAxis, unit),
      ui.createNote(response.band_meaning),
    ),
    backtest && renderBacktest(backtest, settings.season, unit),
    ui.createCard(
      "Step by step",
      ui.createTable("The forecast for each step", headings, buildRows(createStepFormatter), {
        numeric: true,
      }),
      ui.createActionRow(ui.createDownloadLink("Save as CSV", "forecast.csv", csv, "text/csv")),
    ),
  ];
}
