// The forms that start training, comparison and evaluation jobs. They offer only options that apply.

import { buildPath, fetchListing, sendRequest } from "../lib/api.js";
import { createElement, getElement, navigateTo, setChildren } from "../lib/dom.js";
import { formatReference } from "../lib/format.js";
import { connectForm } from "../lib/forms.js";
import { LEARNERS, METRICS, VECTORIZERS } from "../lib/labels.js";
import * as ui from "../lib/widgets.js";

const MAX_CLASSES = 100;
const MAX_AMBIGUOUS_VALUES = 10;
const MAX_VERSIONS_PER_MODEL = 20;
const TASKS = { classification: "Classification", regression: "Regression" };
const TASK_METRICS = { classification: ["log_loss", "accuracy", "auc"], regression: ["mae", "rmse", "mape"] };
const SCALAR_VECTORIZERS = ["mean", "stats", "bins", "lik", "quantiles"];
const VECTOR_VECTORIZERS = ["mean", "column_quantiles", "kernel_mean", "sliced_wasserstein", "correlations"];

/** Submits a job. Repeated submissions share an idempotency key until the form is edited or shown again. */
export function connectJobForm(form, buildRequest) {
  let idempotencyKey;
  function renewKey() {
    idempotencyKey = crypto.getRandomValues(new Uint32Array(4)).join("-");
  }
  async function submitForm({ signal }) {
    const [body, headers] = [buildRequest(new FormData(form)), { "Idempotency-Key": idempotencyKey }];
    const job = await sendRequest("POST", "/v1/jobs", { body, headers, signal });
    navigateTo(buildPath`/jobs/${job.id}`);
  }
  renewKey();
  form.addEventListener("input", renewKey);
  addEventListener("pageshow", renewKey);
  connectForm(form, { loadingText: "Starting…", errorTitle: "The job was not started", submitForm });
}

/** Returns the tasks that the dataset's targets allow, the usual one first. */
function listTasks({ kind, summary: { target_range, target_values, target_counts } }) {
  if (!target_range || kind === "scan_pair") return ["classification"];
  if (target_values <= 2) return ["classification", "regression"];
  const hasSingleton = Object.values(target_counts).includes(1);
  return target_values > MAX_CLASSES || hasSingleton ? ["regression"] : ["regression", "classification"];
}

const listLearners = ({ summary: { target_values, target_range } }, task) => {
  const isUnitRange = target_range?.[0] >= 0 && target_range?.[1] <= 1;
  const hasClasses =
    task === "classification" || (task !== "regression" && (target_values === 2 || !target_range));
  return Object.keys(LEARNERS).filter((name) => name !== "erml" || hasClasses || isUnitRange);
};

const listMetrics = ({ summary }, task) =>
  (TASK_METRICS[task] ?? []).filter((name) => name !== "mape" || summary.target_range[0] > 0);

/** Sets the options of `select` to [value, text] pairs, keeping its value. A single option is hidden. */
function setSelectOptions(select, entries) {
  const { value } = select;
  setChildren(
    select,
    entries.map((entry) => ui.createOption(...entry)),
  );
  if (entries.some(([candidate]) => candidate === value)) select.value = value;
  select.closest("label").hidden = entries.length < 2;
}

function initializeTaskSelect(select, dataset) {
  const tasks = listTasks(dataset);
  const { target_values } = dataset.summary;
  // A few distinct numbers can be class codes or quantities, so there is no default.
  const isAmbiguous = tasks.length > 1 && target_values > 2 && target_values <= MAX_AMBIGUOUS_VALUES;
  setSelectOptions(select, [
    ...(isAmbiguous ? [["", "Choose…"]] : []),
    ...tasks.map((task) => [task, TASKS[task]]),
  ]);
  select.required = true;
}

const createCheckbox = (name, value, text, checked) =>
  createElement("label.inline", createElement("input", { type: "checkbox", name, value, checked }), text);

function initializeCovariates(form, { summary }) {
  const names = new Map([...summary.slices, ...summary.covariates].map((name) => [name.toLowerCase(), name]));
  const fieldset = form.querySelector(".covariates");
  fieldset.append(...names.values().map((name) => createCheckbox("covariates", name, name)));
  fieldset.hidden = names.size === 0;
}

export function initializeTrainForm(dataset) {
  const form = getElement("train");
  const fields = form.elements;
  const vectorizers = dataset.summary.sample_columns.length ? VECTOR_VECTORIZERS : SCALAR_VECTORIZERS;
  const automaticEntry = ["", "Automatic"];
  function updateOptions() {
    const task = fields.task.value;
    setSelectOptions(
      fields.learner,
      listLearners(dataset, task).map((name) => [name, LEARNERS[name]]),
    );
    const metricEntries = listMetrics(dataset, task).map((name) => [name, METRICS[name].title]);
    setSelectOptions(fields.metric, [automaticEntry, ...metricEntries]);
  }
  const vectorizerEntries =
    dataset.kind === "vector" ? [] : vectorizers.map((name) => [name, VECTORIZERS[name]]);
  setSelectOptions(fields.vectorizer, [automaticEntry, ...vectorizerEntries]);
  initializeTaskSelect(fields.task, dataset);
  initializeCovariates(form, dataset);
  fields.model.value = dataset.name;
  fields.task.onchange = updateOptions;
  updateOptions();
  connectJobForm(form, (data) => ({
    ...Object.fromEntries([...data].filter(([, value]) => value !== "")),
    type: "train",
    dataset: formatReference(dataset),
    covariates: data.getAll("covariates"),
    seed: Number(data.get("seed")),
  }));
}

export function initializeCompareForm(dataset) {
  const form = getElement("compare");
  const defaultLearners = dataset.kind === "vector" ? ["linear", "trees"] : ["linear"];
  const labels = listLearners(dataset).map((name) =>
    createCheckbox("learners", name, LEARNERS[name], defaultLearners.includes(name)),
  );
  getElement("learners").append(...labels);
  form.oninput = () => {
    const learners = listLearners(dataset, form.elements.task.value);
    for (const label of labels) {
      label.hidden = !learners.includes(label.control.value);
      label.control.disabled = label.hidden;
    }
    labels[0].control.setCustomValidity(
      new FormData(form).has("learners") ? "" : "Choose at least one learner.",
    );
  };
  initializeTaskSelect(form.elements.task, dataset);
  initializeCovariates(form, dataset);
  connectJobForm(form, (data) => ({
    type: "compare",
    dataset: formatReference(dataset),
    task: data.get("task"),
    learners: data.getAll("learners"),
    covariates: data.getAll("covariates"),
  }));
}

/** Scores on a version's own training data are optimistic, so such an evaluation is not offered. */
export const isTrainedOn = (version, { sha256 }) =>
  (version.imported_from ?? version).dataset?.sha256 === sha256;

async function fetchRecentVersions({ name, champion, versions }) {
  if (champion && versions === 1) return [champion];
  return (await fetchListing(buildPath`/v1/models/${name}/versions`, {}, { count: MAX_VERSIONS_PER_MODEL }))
    .items;
}

export async function initializeEvaluateForm(dataset) {
  const form = getElement("evaluate");
  const { items: models } = await fetchListing("/v1/models", { kind: dataset.kind });
  const options = (await Promise.all(models.map(fetchRecentVersions)))
    .flat()
    .filter(
      (version) =>
        !isTrainedOn(version, dataset) && (dataset.summary.target_range || version.task !== "regression"),
    )
    .map((version) => {
      const reference = formatReference(version);
      return ui.createOption(
        reference,
        version.aliases.includes("champion") ? `${reference} (in service)` : reference,
      );
    });
  setChildren(
    form.elements.model,
    options.length ? options : ui.createOption("", "No model trained on other data"),
  );
  form.elements.model.disabled = form.querySelector("[type=submit]").disabled = options.length === 0;
  connectJobForm(form, (data) => ({
    type: "evaluate",
    dataset: formatReference(dataset),
    model: data.get("model"),
  }));
}
