// The densities that the ensemble is sampled from: its two parameters, and the noise of each value.

import { createChart, createChartGrid } from "../lib/chart.js";
import { createElement, setChildren } from "../lib/dom.js";
import { appendUnit } from "../lib/labels.js";
import * as ui from "../lib/widgets.js";
import { createTimeAxis } from "./forecast-time.js";

const HEIGHT = 230;
const MIN_CELL_OPACITY = 0.01;

const sumValues = (values) => values.reduce((total, value) => total + value, 0);
const getGridSpacing = (values) => values[1] - values[0];

/** Returns the range from the lower edge of grid cell `first` to the upper edge of cell `last`. */
function getCellEdges(centers, first, last = first) {
  const halfWidth = getGridSpacing(centers) / 2;
  return [centers.at(first) - halfWidth, centers.at(last) + halfWidth];
}

const createDensityChart = (title, label, values, density, mean) =>
  createChart({
    title,
    height: HEIGHT,
    x: { label, values, tight: true },
    y: { label: "Density", values: [0, ...density] },
    drawMarks: ({ drawBand, drawLine, yRange }) => [
      drawBand(values, Array(values.length).fill(0), density, "shade"),
      drawLine(values, density, "density"),
      drawLine([mean, mean], yRange, "guide"),
    ],
    legendEntries: [["line", "guide", "Mean"]],
  });

function createJointDensityChart({ rate, drift, density }, labels) {
  const maxDensity = Math.max(...density.flat());
  return createChart({
    title: "Rate and drift together",
    height: HEIGHT,
    x: { label: labels.rate, values: getCellEdges(rate, 0, -1), tight: true },
    y: { label: "Drift per step", values: getCellEdges(drift, 0, -1), tight: true },
    drawMarks: ({ drawBox }) =>
      density.map((cells, row) =>
        cells.map(
          (value, column) =>
            value > MIN_CELL_OPACITY * maxDensity &&
            drawBox(getCellEdges(rate, column), getCellEdges(drift, row), "cell", {
              "fill-opacity": value / maxDensity,
            }),
        ),
      ),
    legendEntries: [["area", "cell", "Darker is more likely"]],
  });
}

function createNoiseViewer(noiseDensities, timeAxis, unit) {
  const container = createElement("div");
  const formatStepName = ({ index }) => `${timeAxis.name} ${timeAxis.formatTime(timeAxis.getTime(index))}`;
  const options = noiseDensities.map((noise) => [noise.index, formatStepName(noise)]);
  const select = ui.createSelect(options, showSelectedNoise);
  function showSelectedNoise() {
    const noise = noiseDensities[select.selectedIndex];
    const { lower, upper, density, mean } = noise;
    const values = density.map((_, index) => lower + ((upper - lower) * index) / (density.length - 1));
    const title = `Noise in ${formatStepName(noise).toLowerCase()}`;
    const label = appendUnit("Value minus curve", unit);
    setChildren(container, createDensityChart(title, label, values, density, mean));
  }
  select.selectedIndex = noiseDensities.length - 1;
  showSelectedNoise();
  return createElement("div.stack", container, ui.createField("Noise of", select));
}

export function renderForecastDensities(response, unit) {
  const { densities, settings } = response;
  const timeAxis = createTimeAxis(response);
  const { rate, drift, density } = densities.parameters;
  const labels = {
    rate: `Rate per ${{ Time: "unit of time", Year: "year" }[timeAxis.name] ?? "step"}`,
    drift: "Change of the rate per step",
  };
  const rateDensity = rate.map(
    (_, column) => sumValues(density.map((cells) => cells[column])) * getGridSpacing(drift),
  );
  const driftDensity = density.map((cells) => sumValues(cells) * getGridSpacing(rate));
  return ui.createCard(
    "Parameter densities",
    ui.createNote(
      "Each member of the ensemble is a growth curve with its own rate and drift within your bounds, plus noise.",
    ),
    createChartGrid(
      "large",
      createDensityChart("Growth rate", labels.rate, rate, rateDensity, settings.mean_rate),
      createDensityChart("Drift", labels.drift, drift, driftDensity, settings.mean_drift),
      createJointDensityChart(densities.parameters, labels),
      densities.noise.length > 0 && createNoiseViewer(densities.noise, timeAxis, unit),
    ),
  );
}
