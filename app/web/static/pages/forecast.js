import { sendRequest } from "../lib/api.js";
import { getElement } from "../lib/dom.js";
import { enableFileDrop, setFile } from "../lib/files.js";
import { buildMultipartBody, connectForm } from "../lib/forms.js";
import { startPage } from "../lib/page.js";
import { renderForecastDensities } from "../views/forecast-densities.js";
import { renderForecast } from "../views/forecast-fan.js";

// Made-up monthly data with a trend and a season.
const EXAMPLE = {
  firstYear: 2022,
  unit: "claims",
  years: [
    [512, 468, 455, 410, 398, 381, 402, 395, 431, 470, 519, 574],
    [548, 511, 480, 452, 421, 419, 428, 440, 462, 515, 549, 620],
    [597, 541, 528, 479, 466, 445, 473, 468, 509, 547, 602, 661],
  ],
};
const RANGES = ["rate", "drift"];
// Error messages name the API's fields, which this page shows under these labels.
const LABELS_BY_FIELD = {
  decimal_mark: "Decimal mark",
  timezone: "Time zone",
  rate_bounds: "the growth rate’s range",
  drift_bounds: "the drift’s range",
  noise_bound: "Noise bound",
  "Set column": "Set Column",
  "floor must be below cap": "The lowest possible value must be below the highest",
  "Omit the bounds and start": "Clear the bounds and Start from",
};
const API_ONLY_TEXT = /^(?:body|values): |, or forecast them all with \S+(?=\.$)/g;

const form = getElement("forecast");
const fields = form.elements;

const readNumber = (name) => (fields[name].value === "" ? undefined : Number(fields[name].value));
const readText = (name) => fields[name].value.trim() || undefined;
const getBoundNames = (range) => [`${range}_low`, `${range}_high`];
const isRangeSet = (range) => getBoundNames(range).some((name) => fields[name].value !== "");
const readBounds = (range) => (isRangeSet(range) ? getBoundNames(range).map(readNumber) : undefined);

function readOptions() {
  return {
    horizon: readNumber("horizon"),
    level: readNumber("level"),
    season: readNumber("season"),
    floor: readNumber("floor"),
    cap: readNumber("cap"),
    column: readText("column"),
    timezone: readText("timezone"),
    decimal_mark: readText("decimal_mark"),
    rate_bounds: readBounds("rate"),
    drift_bounds: readBounds("drift"),
    noise_bound: readNumber("noise_bound"),
    start: readText("start"),
  };
}

function buildRequestBody() {
  if (!fields.file.files.length) return { series: fields.series.value, ...readOptions() };
  const body = buildMultipartBody(form, "file");
  for (const [name, value] of Object.entries(readOptions()))
    if (value !== undefined) body.append(name, Array.isArray(value) ? JSON.stringify(value) : value);
  return body;
}

function translateError(error) {
  if (["several_series", "repeated_time"].includes(error.code)) getElement("options").open = true;
  error.message = error.message
    .replace(API_ONLY_TEXT, "")
    .replace(/values\[(\d+)\]/g, (_, index) => `value ${Number(index) + 1}`)
    .replace(/^file: the series/, "The file")
    .replace(/^series: the series/, "The series")
    .replace(/to "([.,])"/g, (_, mark) => (mark === "." ? "to Point" : "to Comma"));
  for (const [field, label] of Object.entries(LABELS_BY_FIELD))
    error.message = error.message.replaceAll(field, label);
  if (error.code === "infeasible_balances") error.problems = [];
  throw error;
}

async function requestForecast({ signal }) {
  const body = buildRequestBody();
  const response = await sendRequest("POST", "/v1/erml/forecast", { body, signal }).catch(translateError);
  const unit = fields.unit.value.trim();
  return [renderForecast(response, unit), response.densities && renderForecastDensities(response, unit)];
}

connectForm(form, {
  loadingText: "Forecasting…",
  errorTitle: "No forecast was made",
  output: getElement("result"),
  submitForm: requestForecast,
});
enableFileDrop(form);
fields.file.required = false;
// The text and the file replace each other.
fields.series.addEventListener("input", () => setFile(fields.file, null));
fields.file.addEventListener("input", () => {
  if (fields.file.files.length) fields.series.value = "";
  fields.series.required = !fields.file.files.length;
});
form.addEventListener("input", () => {
  for (const range of RANGES)
    for (const name of getBoundNames(range)) fields[name].required = isRangeSet(range);
});
getElement("example").onclick = () => {
  form.reset();
  setFile(fields.file, null);
  fields.series.value = EXAMPLE.years
    .flatMap((values, year) =>
      values.map(
        (value, month) => `${EXAMPLE.firstYear + year}-${String(month + 1).padStart(2, "0")}\t${value}`,
      ),
    )
    .join("\n");
  fields.horizon.value = 12;
  fields.unit.value = EXAMPLE.unit;
  form.dispatchEvent(new Event("input"));
  form.requestSubmit();
};

startPage(() => {});
