// A model version's inputs, an example request, and prediction from a file.

import { ApiError, buildPath, getResource, sendRequest } from "../lib/api.js";
import { addPathPrefix, createElement, getElement, setChildren } from "../lib/dom.js";
import { enableFileDrop } from "../lib/files.js";
import { formatNumber, formatPercent, formatReference } from "../lib/format.js";
import { buildMultipartBody, connectForm } from "../lib/forms.js";
import { getStoredKey } from "../lib/keys.js";
import { KIND_PAGES } from "../lib/labels.js";
import * as ui from "../lib/widgets.js";
import { getPollInterval, isUnfinished, pollUntilDone } from "./jobs.js";

const MAX_LISTED_INPUTS = 200;
const MAX_LISTED_VALUES = 12;
// Larger files are scored by a job, which has no request timeout.
const MAX_SYNCHRONOUS_BYTES = 16e6;
const PREVIEW_BYTES = 10_000;
const PREVIEW_LINES = 6;
const FILE_HINTS = {
  vector: "A CSV or Excel table with a column for each input",
  sample: "values.csv, and labels.csv if there are further inputs; or a ZIP file of them",
};

const formatValueList = (values) =>
  values.slice(0, MAX_LISTED_VALUES).join(", ") + (values.length > MAX_LISTED_VALUES ? ", …" : "");

function describeValues({ type, categories, low, high }) {
  if (type === "category") return formatValueList(categories);
  if (type === "boolean") return "true, false";
  return low !== null && `${formatNumber(low, 4)} to ${formatNumber(high, 4)}`;
}

function createInputTable({ inputs, samples, sample_columns, measuring }) {
  const sampleRows = (measuring ? [] : samples).map((name) =>
    Object.hasOwn(sample_columns, name)
      ? [
          name,
          `set of vectors of length ${sample_columns[name].length}`,
          formatValueList(sample_columns[name]),
          "",
        ]
      : [name, "set of numbers", "", ""],
  );
  const featureRows = inputs.map((input) => [
    input.name,
    input.type,
    describeValues(input),
    formatPercent(input.missing_fraction, 0),
  ]);
  const rows = [...sampleRows, ...featureRows];
  const headings = ["Input", "Type", "Values in training", "Missing"];
  return [
    rows.length > 0 &&
      createElement(
        "div.scrollable",
        { tabindex: 0 },
        ui.createTable("Inputs", headings, rows.slice(0, MAX_LISTED_INPUTS)),
      ),
    rows.length > MAX_LISTED_INPUTS &&
      ui.createNote(`The first ${MAX_LISTED_INPUTS} of ${rows.length} inputs.`),
  ];
}

export const renderUnusedColumns = ({ unused_columns }) =>
  unused_columns.length > 0 &&
  ui.createNotice(
    "neutral",
    "Columns that the model does not use",
    ui.createList(unused_columns.map(({ name, reason }) => [`${name}: `, ui.renderInlineCode(reason)])),
  );

const roundValue = (value) => Number(value.toPrecision(6));

function getTypicalValue({ type, categories, median }) {
  if (type === "category") return categories[0] ?? null;
  // Cards written by version 0.1.0 have no median.
  return type === "boolean" ? Boolean(median) : roundValue(median ?? 0);
}

function buildExampleRecord({ inputs, samples, sample_columns, reference }) {
  function buildSample(name) {
    if (!Object.hasOwn(sample_columns, name))
      return { values: reference.samples[name].median.map(roundValue) };
    return { values: [0, 1].map((value) => sample_columns[name].map(() => value)) };
  }
  const record = { id: "example" };
  if (samples.length) record.samples = Object.fromEntries(samples.map((name) => [name, buildSample(name)]));
  if (inputs.length)
    record.features = Object.fromEntries(inputs.map((spec) => [spec.name, getTypicalValue(spec)]));
  return record;
}

const quoteForShell = (text) => `'${text.replaceAll("'", "'\\''")}'`;

function formatCurlCommand(url, body) {
  const authorization = getStoredKey() ? ' -H "Authorization: Bearer $SAMPLEWISE_API_KEY"' : "";
  return `curl${authorization} ${quoteForShell(location.origin + addPathPrefix(url))} \\\n  --json ${quoteForShell(body)}`;
}

function initializeRequestForm(url, card) {
  const form = getElement("predict-record");
  const { request } = form.elements;
  request.value = JSON.stringify({ records: [buildExampleRecord(card)] }).replace(
    /("(?:\\.|[^"\\])*")|[:,]/g,
    (match, text) => text ?? `${match} `,
  );
  request.oninput = () => setChildren(getElement("curl"), formatCurlCommand(url, request.value));
  request.oninput();
  async function submitForm({ signal }) {
    const body = new Blob([request.value], { type: "application/json" });
    return createElement("pre", JSON.stringify(await sendRequest("POST", url, { body, signal }), null, 2));
  }
  const output = getElement("record-result");
  connectForm(form, {
    loadingText: "Predicting…",
    errorTitle: "The request was rejected",
    output,
    submitForm,
  });
}

async function predictInJob(url, options) {
  let job = await sendRequest("POST", url, { ...options, headers: { Prefer: "respond-async" } });
  const jobUrl = buildPath`/v1/predictions/${job.id}`;
  options.signal.addEventListener("abort", () => sendRequest("DELETE", jobUrl));
  await pollUntilDone(async () => {
    job = await getResource(jobUrl, {}, { signal: options.signal });
    return isUnfinished(job) && getPollInterval([job]);
  }, 1);
  if (job.state !== "succeeded") throw new ApiError(job.error ?? { detail: "The job was cancelled." });
  return getResource(`${jobUrl}/csv`, {}, { type: "blob", signal: options.signal });
}

function initializeFileForm(url, model) {
  const form = getElement("predict-file");
  form.querySelector(".dropzone .muted").textContent = FILE_HINTS[model.kind];
  form.elements.level.closest(".fields").hidden = model.task !== "regression";
  async function submitForm(requestOptions) {
    const options = {
      ...requestOptions,
      body: buildMultipartBody(form, "file"),
      query: { level: form.elements.level.value },
    };
    const size = options.body.getAll("file").reduce((total, file) => total + file.size, 0);
    const csv = await (size > MAX_SYNCHRONOUS_BYTES
      ? predictInJob(url, options)
      : sendRequest("POST", url, { ...options, type: "blob", headers: { Accept: "text/csv" } }));
    const lines = (await csv.slice(0, PREVIEW_BYTES).text()).split("\n").slice(0, PREVIEW_LINES);
    const link = ui.createDownloadLink("Save as CSV", `${model.name}-predictions.csv`, csv, "text/csv");
    return [
      ui.createNote("The first rows:"),
      createElement("pre", { tabindex: 0 }, lines.join("\n")),
      ui.createActionRow(link),
    ];
  }
  const output = getElement("file-result");
  connectForm(form, {
    loadingText: "Predicting…",
    errorTitle: "No predictions were made",
    output,
    submitForm,
  });
  enableFileDrop(form);
}

/** Returns the prediction card of the page's template, set up for `model`. */
export function renderPrediction(model) {
  const [pageUrl, pageText] = KIND_PAGES[model.kind] ?? [];
  const inputs = [createInputTable(model.card), renderUnusedColumns(model.card)];
  if (pageUrl)
    return ui.createCard(
      "Predict",
      inputs,
      ui.createActionRow(createElement("a.button", { href: pageUrl }, pageText)),
    );
  const url = buildPath`/v1/models/${formatReference(model)}/predict`;
  initializeRequestForm(url, model.card);
  initializeFileForm(url, model);
  return ui.createCard("Predict", inputs, getElement("predict-forms"));
}
