import { buildPath, fetchListing, getResource } from "../lib/api.js";
import { createElement, getElement, getPathParameter, setChildren, setHeading } from "../lib/dom.js";
import { formatDuration, formatReference } from "../lib/format.js";
import { JOB_TYPES, KIND_PAGES } from "../lib/labels.js";
import { runAction, startPage } from "../lib/page.js";
import * as ui from "../lib/widgets.js";
import { renderDuplicates, renderImportResult } from "../views/collections.js";
import { renderComparison } from "../views/comparison.js";
import { renderPrimaryScores } from "../views/evaluation.js";
import { renderEvaluationReport } from "../views/evaluation-report.js";
import {
  createCancelButton,
  createStateBadge,
  getPollInterval,
  isUnfinished,
  pollUntilDone,
  renderJobModel,
  renderProgress,
} from "../views/jobs.js";
import { renderDecision } from "../views/match-result.js";
import { renderUnusedColumns } from "../views/prediction.js";

/** Shows the version's current state, which can differ from its state when the job finished. */
async function renderTrainingResult(result, kind) {
  const reference = formatReference(result.model);
  const version = await getResource(buildPath`/v1/models/${reference}`).catch((error) => {
    if (error.status !== 404) throw error;
  });
  if (!version) return ui.createCard(`${reference} has been deleted`, renderPrimaryScores(result, kind));
  const isChampion = version.aliases.includes("champion");
  const [url, text] = (isChampion && KIND_PAGES[version.kind]) || [];
  const modelUrl = buildPath`/models/${reference}`;
  return ui.createCard(
    `${reference} is ready`,
    ui.createNote(
      isChampion ? "It is in service." : `${await describeChampion(version)} Promote this one on its page.`,
    ),
    renderPrimaryScores(result, kind),
    ui.renderWarnings(result.warnings),
    renderUnusedColumns(version.card),
    ui.createActionRow(
      createElement("a.button.primary", { href: modelUrl }, "See its evaluation"),
      url && createElement("a.button", { href: url }, text),
    ),
  );
}

async function describeChampion({ name }) {
  const { items } = await fetchListing(buildPath`/v1/models/${name}/versions`);
  const champion = items.find(({ aliases }) => aliases.includes("champion"));
  return champion ? `Version ${champion.version} is in service.` : "No version is in service.";
}

const RESULT_RENDERERS = {
  train: renderTrainingResult,
  refit: renderTrainingResult,
  compare: (result, kind) => ui.createCard("Comparison", renderComparison(result, kind)),
  evaluate: renderEvaluationReport,
  match: renderDecision,
  import: renderImportResult,
  duplicates: renderDuplicates,
};

function renderOutcome(job, kind) {
  if (job.state === "failed")
    return ui.createErrorNotice("The job failed", job.error.detail, job.error.problems);
  return job.result && RESULT_RENDERERS[job.type]?.(job.result, kind);
}

startPage(async () => {
  const url = buildPath`/v1/jobs/${getPathParameter()}`;
  const initialJob = await getResource(url);
  // Uses the listing, because the job's dataset may have been deleted.
  const name = initialJob.dataset?.name;
  const kind = name && (await fetchListing("/v1/datasets", { name }, { count: 1 })).items[0]?.kind;
  const [state, details] = [createElement("span", { role: "status" }), createElement("div")];
  const progress = createElement("div.job-state");
  const cancelRow = ui.createActionRow(
    createCancelButton(initialJob, refreshJob),
    ui.createNote("The job continues if you leave this page."),
  );
  let currentJob = null;

  async function showJob(job) {
    if (currentJob && !isUnfinished(currentJob)) return;
    setChildren(progress, isUnfinished(job) && renderProgress(job));
    if (job.state === currentJob?.state) return;
    currentJob = job;
    cancelRow.hidden = !isUnfinished(job);
    setChildren(state, createStateBadge(job));
    setChildren(
      details,
      ui.createPropertyList(
        job.dataset && ["Dataset", ui.createDatasetLink(job.dataset)],
        job.model && ["Model", renderJobModel(job)],
        ["Submitted", ui.renderCreation(job)],
        job.started_at && job.finished_at && ["Took", formatDuration(job.started_at, job.finished_at)],
      ),
    );
    setChildren(getElement("result"), await renderOutcome(job, kind));
  }

  // Polls quickly at first, so that a short job's result appears without delay.
  const getNextInterval = () =>
    isUnfinished(currentJob) && Math.min(getPollInterval([currentJob]), 50 + performance.now() / 30);

  async function refreshJob() {
    await showJob(await getResource(url));
    return getNextInterval();
  }

  setHeading(`${JOB_TYPES[initialJob.type]} ${name ? `on ${name}` : "job"}`);
  setChildren(getElement("lead"), state);
  setChildren(
    getElement("job"),
    createElement("section.card", { "aria-label": "Job" }, progress, details, cancelRow),
  );
  await showJob(initialJob);
  // The back/forward cache would restore an outdated service state.
  addEventListener("pageshow", ({ persisted }) => persisted && location.reload());
  runAction("The job status could not be updated", () => pollUntilDone(refreshJob, getNextInterval()));
});
