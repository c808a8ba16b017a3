// Job state, progress, polling and cancellation.

import { buildPath, sendRequest } from "../lib/api.js";
import { createElement, getElement, setChildren } from "../lib/dom.js";
import { capitalizeText, formatFixed } from "../lib/format.js";
import { JOB_TYPES } from "../lib/labels.js";
import { runAction } from "../lib/page.js";
import * as ui from "../lib/widgets.js";
import { mountListingTable } from "./listing.js";

const BUSY_POLL_MS = 700;
const IDLE_POLL_MS = 5000;
const STATES = {
  queued: ["Waiting", "neutral"],
  running: ["Running", "info"],
  succeeded: ["Finished", "success"],
  failed: ["Failed", "error"],
  cancelled: ["Cancelled", "neutral"],
};

export const isUnfinished = ({ state }) => state === "queued" || state === "running";

export const createStateBadge = ({ state }) => ui.createBadge(...STATES[state]);

export function renderProgress({ progress: { stage, done, total } }) {
  const bar = ui.createProgressBar();
  const hasStepCount = total > 1;
  ui.setProgress(bar, done, hasStepCount ? total : 0);
  return [
    bar,
    createElement(
      "span.muted",
      capitalizeText(stage),
      hasStepCount && `: ${formatFixed(done)} of ${formatFixed(total)}`,
    ),
  ];
}

export const renderJobModel = ({ model }) =>
  model && (model.version ? ui.createModelLink(model) : model.name);

export const createCancelButton = (job, onCancelled) =>
  ui.createButton("Cancel", () =>
    runAction("The job was not cancelled", async () => {
      await sendRequest("POST", buildPath`/v1/jobs/${job.id}/cancel`);
      await onCancelled();
    }),
  );

/** Calls `pollOnce` for as long as it returns an interval in milliseconds. Transient errors are retried. */
export async function pollUntilDone(pollOnce, initialIntervalMs) {
  const offlineNotice = ui.createNotice(
    "warning",
    "No connection to the service",
    "What you see may be out of date. Trying again…",
  );
  for (let intervalMs = initialIntervalMs; intervalMs;) {
    await new Promise((resolve) => setTimeout(resolve, document.hidden ? IDLE_POLL_MS : intervalMs));
    try {
      intervalMs = await pollOnce();
      offlineNotice.remove();
    } catch (error) {
      if (![0, 429, 502, 503, 504].includes(error.status)) throw error;
      if (!offlineNotice.isConnected) setChildren(getElement("page-alerts"), offlineNotice);
    }
  }
}

export const getPollInterval = (jobs) => (jobs.some(isUnfinished) ? BUSY_POLL_MS : IDLE_POLL_MS);

export async function mountJobTable(container, query) {
  const { items, refreshItems } = await mountListingTable(container, {
    url: "/v1/jobs",
    query,
    label: "Jobs",
    headings: ["Job", "State", "Dataset", "Model", "Submitted", "Action"],
    emptyText: "No job has been started yet.",
    getKey: (job) => job.id,
    renderCells: (job) => [
      ui.createJobLink(job, JOB_TYPES[job.type]),
      createElement("div.job-state", job.state === "running" ? renderProgress(job) : createStateBadge(job)),
      ui.createDatasetLink(job.dataset),
      renderJobModel(job),
      ui.createTimestamp(job.created_at),
      isUnfinished(job) && createCancelButton(job, () => refreshItems()),
    ],
  });
  runAction("The job list could not be updated", () =>
    pollUntilDone(async () => getPollInterval(await refreshItems()), getPollInterval(items)),
  );
}
