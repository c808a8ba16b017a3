import {
  ApiError,
  buildPath,
  fetchChampionModels,
  fetchExampleFile,
  getResource,
  sendRequest,
} from "../lib/api.js";
import { createElement, getElement, setChildren } from "../lib/dom.js";
import { enableFileDrop, setFile } from "../lib/files.js";
import { formatNumber } from "../lib/format.js";
import { buildMultipartBody, connectForm } from "../lib/forms.js";
import { runAction, startPage } from "../lib/page.js";
import * as ui from "../lib/widgets.js";
import { renderAgeResult } from "../views/age-result.js";
import { createScanEditor } from "../views/scan-editor.js";

// No model name starts with a dash.
const PHASE_ONLY = "-";
const CASE_FIELDS = ["case", "side", "sex", "population", "phase", "condition", "notes"];
const OTHER_SIDES = { left: "right", right: "left" };

const form = getElement("age");
const fields = form.elements;
const scans = getElement("scans");
const editors = ["mesh", "other"].map((name) =>
  createScanEditor(fields[name], getElement(`${name}-editor`), fields.units),
);
const getTraitInputs = () => [...getElement("traits").querySelectorAll("[data-name]")];

/** Adds the scans to `body`, and returns their query parameters. */
function attachScans(body) {
  const [first, second] = editors;
  if (!second.getFile()) {
    body.append("mesh", first.getFile());
    return { side: fields.side.value, ...first.buildQuery("") };
  }
  const side = fields.side.value || first.getDetectedSide() || OTHER_SIDES[second.getDetectedSide()];
  if (!side) throw new ApiError({ detail: "Choose the side of the first scan." });
  body.append(side, first.getFile());
  body.append(OTHER_SIDES[side], second.getFile());
  return { ...first.buildQuery(`${side}_`), ...second.buildQuery(`${OTHER_SIDES[side]}_`) };
}

async function estimateAge(requestOptions) {
  const readFields = (...names) => Object.fromEntries(names.map((name) => [name, fields[name].value]));
  const body = buildMultipartBody(form, "condition", "notes");
  const traits = getTraitInputs().map((input) => [input.dataset.name, input.value || null]);
  body.append("features", JSON.stringify({ ...readFields("population"), ...Object.fromEntries(traits) }));
  const query = readFields("case", "sex", "phase");
  if (fields.model.value !== PHASE_ONLY)
    Object.assign(query, readFields("model", "level", "prior"), { over: fields.over.value.split(/[\s,]+/) });
  if (!scans.disabled) Object.assign(query, readFields("units"), attachScans(body));
  return renderAgeResult(await sendRequest("POST", "/v1/age/report", { query, body, ...requestOptions }));
}

function createTraitField({ name, type, categories, low, high }) {
  const choices = type === "boolean" ? ["yes", "no"] : categories;
  const placeholder = Number.isFinite(low) && `${formatNumber(low)} to ${formatNumber(high)}`;
  const input = choices.length
    ? ui.createSelect([["", "Not scored"], ...choices.map((choice) => [choice, choice])])
    : createElement("input", { type: "number", step: "any", placeholder, autocomplete: "off" });
  input.dataset.name = name;
  return ui.createField(name, input);
}

async function showModelInputs() {
  const name = fields.model.value;
  const isPhaseOnly = name === PHASE_ONLY;
  setChildren(getElement("traits"));
  const card = name && !isPhaseOnly ? (await getResource(buildPath`/v1/models/${name}`)).card : null;
  if (name !== fields.model.value) return;
  scans.hidden = scans.disabled = isPhaseOnly || card?.kind === "vector";
  getElement("interval-options").hidden = fields.phase.required = isPhaseOnly;
  getElement("example").hidden = !(card?.generated && card.kind === "mesh");
  const traits = (card?.inputs ?? []).filter(
    (input) => !["sex", "population", "phase"].includes(input.name.toLowerCase()),
  );
  setChildren(getElement("traits"), traits.map(createTraitField));
}

const runFormAction = connectForm(form, {
  loadingText: "Estimating…",
  errorTitle: "No age was estimated",
  output: getElement("result"),
  submitForm: estimateAge,
});
fields.other.required = false;
enableFileDrop(form);

// A new scan is a new person, whose report must not carry the last one's details.
let hadScan = false;
fields.mesh.addEventListener("input", () => {
  if (hadScan) {
    for (const input of [...CASE_FIELDS.map((name) => fields[name]), ...getTraitInputs()]) input.value = "";
    setFile(fields.other, null);
  }
  hadScan ||= fields.mesh.files.length > 0;
});

getElement("example").onclick = () =>
  runFormAction("Fetching the example…", async ({ signal }) => {
    const file = await fetchExampleFile("example-bone.stl", signal);
    fields.units.value = "mm";
    setFile(fields.mesh, file);
    fields.side.value = "right";
    form.requestSubmit();
  });

startPage(async () => {
  const [scanModels, traitModels] = (await Promise.all(["mesh", "vector"].map(fetchChampionModels))).map(
    (models) => models.filter(({ champion }) => champion.task === "regression"),
  );
  const createGroup = (label, models) =>
    models.length > 0 &&
    createElement(
      "optgroup",
      { label },
      models.map(({ name, champion }) =>
        ui.createOption(name, champion.generated ? `${name} (practice)` : name),
      ),
    );
  // Several models have no default, because the wrong reference population gives a wrong age.
  const hasDefault = scanModels.length === 1 || scanModels.length + traitModels.length === 0;
  setChildren(
    fields.model,
    !hasDefault && ui.createOption("", "Choose…"),
    createGroup("From a scan", scanModels),
    createGroup("From scored traits", traitModels),
    ui.createOption(PHASE_ONLY, "None: Suchey-Brooks phase only"),
  );
  getElement("no-model").hidden = scanModels.length > 0;
  fields.model.onchange = () => runAction("The model could not be loaded", showModelInputs);
  await showModelInputs();
  form.hidden = false;
});
