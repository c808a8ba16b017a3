// The age result: interval, warnings, aligned bone and comparison with the reference collection.

import { createChart, createChartGrid, createLegend } from "../lib/chart.js";
import { createElement } from "../lib/dom.js";
import { formatFixed, formatNumber, formatPercent } from "../lib/format.js";
import { appendUnit } from "../lib/labels.js";
import * as ui from "../lib/widgets.js";

const IMAGE_SIZE_PX = 480;
const RULER_MM = 10;
const VIEWS = { face: "The face", side: "Turned 60° about the long axis" };

function createReportLinks(html, filename) {
  // A blob tab inherits this page's content security policy, which allows inline styles only by nonce.
  const htmlWithNonce = html.replace("<style>", `<style nonce="${document.querySelector("script").nonce}">`);
  const href = URL.createObjectURL(new Blob([htmlWithNonce], { type: "text/html" }));
  return ui.createActionRow(
    createElement("a.button.primary", { href, target: "_blank" }, "Open the report to print"),
    ui.createDownloadLink("Save the report", filename, html, "text/html"),
  );
}

function createDensityChart({ age_years, interval, density: { ages, values }, summary }) {
  const inside = [...ages.keys()].filter(
    (index) => ages[index] >= interval.low && ages[index] <= interval.high,
  );
  const selectValuesInInterval = (array) => inside.map((index) => array[index]);
  return createChart({
    title: "The probability of each age",
    height: 220,
    x: { label: "Age at death (years)", values: ages },
    y: { label: "Per year", values: [0, ...values], formatTick: formatPercent },
    legendEntries: [
      ["area", "fan-0", `${summary.level} interval`],
      ["dot", "estimate", "Point estimate"],
    ],
    drawMarks: ({ drawBand, drawLine, drawDot }) => [
      drawBand(
        selectValuesInInterval(ages),
        inside.map(() => 0),
        selectValuesInInterval(values),
        "fan-0",
      ),
      drawLine(ages, values, "case"),
      drawDot(age_years, 0, "estimate", summary.age, 6),
    ],
  });
}

function renderEstimate(response) {
  const { summary, validated_error: error, suchey_brooks: phase, model } = response;
  return ui.createCard(
    "Estimate",
    ui.createStatisticList(
      [`${summary.level} ${model ? "prediction interval" : "published range"}`, summary.interval],
      [model ? "Point estimate" : "Published mean", summary.age, "Quote it only with the interval"],
      error && [
        "Validated mean error",
        summary.mean_error,
        `${formatFixed(error.trivial_mae_years, 1)} for the constant baseline`,
      ],
      ...Object.entries(summary.probability_over).map(([age, text]) => [`Older than ${age} years`, text]),
      model &&
        phase && [
          `Suchey-Brooks phase ${phase.phase}`,
          `${phase.low_years} to ${phase.high_years} years`,
          "Published 95% range",
        ],
    ),
    ui.renderWarnings(response.warnings),
    response.density && createDensityChart(response),
    createReportLinks(response.report_html, response.report_filename),
  );
}

const describeBone = (field) => (field === "mesh" ? "The bone" : `The ${field} bone`);

function createBoneFigure({ view, image, width_mm }, pixelsPerMm) {
  const ruler = createElement("div.ruler", `${RULER_MM} mm`);
  ruler.style.width = `${(100 * RULER_MM) / width_mm}%`;
  const imageElement = createElement("img", { src: image, alt: `${VIEWS[view]}, coloured by relief` });
  const node = createElement("figure", imageElement, ruler, createElement("figcaption.muted", VIEWS[view]));
  node.style.width = `${width_mm * pixelsPerMm}px`;
  return node;
}

function renderBone({ field, evidence, settings: { side } }, site) {
  const { pictures: images, relief_colours, relief_limit_mm } = evidence;
  const pixelsPerMm =
    IMAGE_SIZE_PX / Math.max(...images.flatMap(({ width_mm, height_mm }) => [width_mm, height_mm]));
  const colorBar = createElement("span.color-bar");
  colorBar.style.background = `linear-gradient(to right, ${relief_colours.join()})`;
  const limit = `${formatNumber(relief_limit_mm)} mm`;
  return ui.createCard(
    `${describeBone(field)}, aligned`,
    ui.createNote(
      site === "pubic symphysis" && "Check that the coloured area is the symphyseal face.",
      side === "left" && " A left bone is shown mirrored.",
    ),
    createElement(
      "div.bone",
      images.map((image) => createBoneFigure(image, pixelsPerMm)),
    ),
    createElement(
      "div.relief",
      colorBar,
      ui.createNote(
        [`${limit} below`, "Relief", `${limit} above`].map((text) => createElement("span", text)),
      ),
    ),
  );
}

function createDistributionChart({ title, unit, case: quantiles, reference }, isFromMedian) {
  const { levels } = reference;
  const subtractMedian = (values) =>
    values.map((value, index) => (isFromMedian ? value - reference.median[index] : value));
  const [caseValues, low, median, high] = [quantiles, reference.low, reference.median, reference.high].map(
    subtractMedian,
  );
  return createChart({
    title,
    height: 180,
    x: { label: "Percentile of the surface", values: [0, 1], formatTick: formatPercent },
    y: {
      label: appendUnit(isFromMedian ? "Difference" : "Value", unit),
      values: [...caseValues, ...low, ...high],
    },
    drawMarks: ({ drawBand, drawLine }) => [
      drawBand(levels, low, high, "reference"),
      drawLine(levels, median, "guide"),
      drawLine(levels, caseValues, "case"),
    ],
  });
}

const renderDistributionCharts = (measures, isFromMedian) => [
  createLegend([
    ["line", "case", "This bone"],
    ["line", "guide", "Median of the collection"],
    ["area", "reference", "Middle 90% of the collection"],
  ]),
  createChartGrid(
    "small",
    measures.map((measure) => createDistributionChart(measure, isFromMedian)),
  ),
];

const renderDistributions = ({ field, evidence: { distributions: measures } }) =>
  ui.createCard(
    `${describeBone(field)} against the reference collection`,
    ui.createNote(
      "Each measure is sorted from its lowest value on the surface to its highest. ",
      "Where this bone leaves the grey band, it is unlike most of the collection.",
    ),
    ui.createViewSwitcher(field === "mesh" ? "Scale" : `Scale, ${field} bone`, {
      "As measured": () => renderDistributionCharts(measures, false),
      "From the median": () => renderDistributionCharts(measures, true),
    }),
  );

const listScanDetails = ({ filename, sha256, settings, face }) => [
  ["File", filename],
  ["SHA-256", createElement("code", sha256)],
  [
    "Read as",
    [
      (settings.side ?? face?.side) && `${settings.side ?? face.side} side`,
      `units ${settings.units}`,
      settings.crop && `cropped to ${settings.crop}`,
      face?.located_by === "examiner" && "face set by the examiner",
    ]
      .filter(Boolean)
      .join(", "),
  ],
];

const renderDetails = ({ scans, model, site, reference, validated_error }) =>
  ui.createCard(
    "Details",
    ui.createPropertyList(
      ...scans.flatMap(listScanDetails),
      ["Model", ui.createModelLink(model)],
      site && ["Anatomical site", site],
      [
        "Reference collection",
        `${formatFixed(reference.scans)} records of ${formatFixed(reference.people)} people aged ` +
          `${formatNumber(reference.youngest_years)} to ${formatNumber(reference.oldest_years)}`,
      ],
      ["Validation", validated_error.method],
    ),
  );

export const renderAgeResult = (response) => [
  renderEstimate(response),
  response.scans.map((scan) => [
    scan.evidence.pictures.length > 0 && renderBone(scan, response.site),
    scan.evidence.distributions.length > 0 && renderDistributions(scan),
  ]),
  response.model && renderDetails(response),
];
