import { buildPath, fetchListing, getResource } from "../lib/api.js";
import { createElement, getElement, getPathParameter, setChildren, setHeading } from "../lib/dom.js";
import { formatPercent, formatReference } from "../lib/format.js";
import { KINDS, LEARNERS, METRICS, VECTORIZERS } from "../lib/labels.js";
import { renderError, runAction, startPage } from "../lib/page.js";
import * as ui from "../lib/widgets.js";
import { renderComparison } from "../views/comparison.js";
import { renderDrift } from "../views/drift.js";
import { renderEvaluation } from "../views/evaluation.js";
import { connectJobForm, isTrainedOn } from "../views/job-forms.js";
import { renderPrediction } from "../views/prediction.js";
import {
  createAliasBadges,
  createRetireButton,
  createVersionsCard,
  renderPrimaryScore,
  renderTrainingData,
} from "../views/versions.js";

const MAX_FEATURES = 12;
const MAX_EVALUATIONS = 20;
const MAX_DATASETS = 100;
const MAX_SEARCHED_JOBS = 1000;
// Jobs need the `train` scope. The rest of the page works with a `predict` key.
const NO_KEY_PROMPT = { skipKeyPrompt: true };

function renderImportances({ importances }) {
  const rows = importances.slice(0, MAX_FEATURES).map(({ feature, share: fraction }) => {
    const bar = createElement("span.bar");
    bar.style.width = `${(100 * fraction) / importances[0].share}%`;
    return createElement(
      "div",
      createElement("dt", feature),
      createElement("dd", { "aria-hidden": "true" }, bar),
      createElement("dd", formatPercent(fraction, 1)),
    );
  });
  return (
    rows.length > 0 &&
    ui.createCard(
      "Feature importance",
      ui.createNote(
        "Each feature’s fraction of the change in predictions when its values are permuted. ",
        "Correlated features split their importance.",
      ),
      createElement("dl.bars", rows),
    )
  );
}

const listImportProperties = ({ imported_from: { dataset, created_at }, ...entry }) => [
  dataset && ["Original dataset", [formatReference(dataset), ", ", createElement("code", dataset.sha256)]],
  ["Trained", ui.createTimestamp(created_at)],
  ["Imported", ui.renderCreation(entry)],
];

const renderLineage = ({ card: modelCard, dataset, job, sha256, ...entry }) =>
  ui.createCard(
    "Lineage",
    ui.createPropertyList(
      ["Dataset", renderTrainingData({ dataset, ...entry })],
      ...(entry.imported_from ? listImportProperties(entry) : []),
      job && ["Trained", ui.createJobLink({ id: job }, ui.renderCreation(entry))],
      [
        "Learner",
        `${LEARNERS[modelCard.learner]} (${[...new Set(modelCard.components.map(({ estimator }) => estimator))].join(", ")})`,
      ],
      modelCard.vectorizer && ["Vectorizer", VECTORIZERS[modelCard.vectorizer]],
      ["Optimised for", METRICS[modelCard.metric].title],
      ["Random seed", modelCard.options.seed],
      [
        "Libraries",
        Object.entries(modelCard.libraries)
          .map((library) => library.join(" "))
          .join(", "),
      ],
      ["SHA-256", createElement("code", sha256)],
    ),
  );

/** Fetches the newest `maxCount` succeeded jobs that satisfy `predicate`, with their results. */
async function fetchSucceededJobs(query, predicate, maxCount) {
  const { items } = await fetchListing(
    "/v1/jobs",
    { ...query, state: "succeeded" },
    { count: MAX_SEARCHED_JOBS, ...NO_KEY_PROMPT },
  );
  return Promise.all(
    items
      .filter(predicate)
      .slice(0, maxCount)
      .map(({ id }) => getResource(buildPath`/v1/jobs/${id}`, {}, NO_KEY_PROMPT)),
  );
}

async function renderEvaluations({ name, version, kind }) {
  const jobs = await fetchSucceededJobs(
    { type: "evaluate", model: name },
    (job) => job.model.version === version,
    MAX_EVALUATIONS,
  );
  if (!jobs.length) {
    return ui.createNote(
      "None yet. Before you trust this version on another population or scanner, upload a labelled ",
      createElement("a", { href: "/datasets" }, "dataset"),
      " from there and evaluate the model on it.",
    );
  }
  return ui.createTable(
    "Evaluations",
    ["Dataset", "Records", "Score", "Warnings", "Evaluated", "Details"],
    jobs.map(({ id, dataset, result, finished_at }) => [
      ui.createDatasetLink(dataset),
      result.evaluation.records,
      renderPrimaryScore(result.evaluation, kind),
      result.warnings.length,
      ui.createTimestamp(finished_at),
      ui.createJobLink({ id }, "Plots and warnings"),
    ]),
  );
}

async function renderEvaluateForm(model) {
  const { items } = await fetchListing(
    "/v1/datasets",
    { kind: model.kind },
    { count: MAX_DATASETS, ...NO_KEY_PROMPT },
  );
  const references = items.filter((dataset) => !isTrainedOn(model, dataset)).map(formatReference);
  const form = getElement("evaluate");
  form.elements.dataset.append(...references.map((reference) => ui.createOption(reference)));
  connectJobForm(form, (data) => ({
    type: "evaluate",
    dataset: data.get("dataset"),
    model: formatReference(model),
  }));
  return references.length > 0 && form;
}

async function exportVersion(model) {
  const file = await getResource(
    buildPath`/v1/models/${formatReference(model)}/export`,
    {},
    { type: "blob" },
  );
  ui.createDownloadLink("", `${model.name}-${model.version}.model`, file).click();
}

async function renderLatestComparison({ dataset, kind }) {
  const [job] = await fetchSucceededJobs(
    { type: "compare", dataset: dataset.name },
    (candidate) => candidate.dataset.version === dataset.version,
    1,
  );
  return job
    ? renderComparison(job.result, kind)
    : ui.createNote("None yet. Start one on the page of ", ui.createDatasetLink(dataset), ".");
}

function handleScopeError(error) {
  if (!error.needsKey) throw error;
  return ui.createNote("To see these you need a key with the train scope.");
}

startPage(async () => {
  const model = await getResource(buildPath`/v1/models/${getPathParameter()}`);
  setHeading(`Model ${model.name}`);
  setChildren(
    getElement("lead"),
    `Version ${model.version} · ${KINDS[model.kind]} `,
    createAliasBadges(model),
  );
  const [versions, drift, evaluations, methods] = await Promise.all([
    createVersionsCard(model),
    // A version whose file is damaged has no drift report, but its page must still offer a rollback.
    getResource(buildPath`/v1/models/${formatReference(model)}/drift`).then(renderDrift, (error) =>
      renderError(error, "The drift could not be computed"),
    ),
    Promise.all([renderEvaluations(model), renderEvaluateForm(model)]).catch(handleScopeError),
    model.dataset && renderLatestComparison(model).catch(handleScopeError),
  ]);
  setChildren(
    getElement("model"),
    createElement("p.text", model.description),
    ui.renderWarnings(model.warnings),
    versions,
    renderPrediction(model),
    renderEvaluation(model.card.evaluation, model.kind),
    renderImportances(model.card),
    drift,
    ui.createCard("On other datasets", evaluations),
    methods && ui.createCard("Methods compared on its dataset", methods),
    renderLineage(model),
    ui.createActionRow(
      ui.createButton("Export this version", () =>
        runAction("The version was not exported", () => exportVersion(model)),
      ),
      !model.built_in && createRetireButton(model),
    ),
  );
});
