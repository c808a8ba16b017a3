// A model's versions, and which of them is in service.

import { buildPath, getResource, sendRequest } from "../lib/api.js";
import { createElement, navigateTo } from "../lib/dom.js";
import { formatReference } from "../lib/format.js";
import { formatScoreWithUnit, getPrimaryMetric, LEARNERS, METRICS, VECTORIZERS } from "../lib/labels.js";
import { runAction } from "../lib/page.js";
import * as ui from "../lib/widgets.js";
import { mountListingTable } from "./listing.js";

const CHAMPION = "champion";
const FORCEABLE_CODES = ["incompatible_version", "unservable_version"];

const isChampion = ({ aliases }) => aliases.includes(CHAMPION);

export const createAliasBadges = ({ aliases }) =>
  aliases.map((alias) =>
    alias === CHAMPION ? ui.createBadge("In service", "success") : ui.createBadge(alias),
  );

export const createWarningBadges = ({ generated, skill }) => [
  generated && ui.createBadge("Generated data", "warning"),
  !skill.clear && ui.createBadge("No proven skill", "error"),
];

export function renderPrimaryScore({ task, scores }, kind) {
  const metric = getPrimaryMetric(task);
  return [
    formatScoreWithUnit(metric, scores[metric], kind),
    " ",
    createElement("span.muted", METRICS[metric].title.toLowerCase()),
  ];
}

/** Calls `sendMove(force)`. If the version is rejected, shows the cause and offers to force the move. */
async function moveAlias(name, sendMove) {
  try {
    await sendMove(false);
  } catch (error) {
    if (!FORCEABLE_CODES.includes(error.code)) throw error;
    if (!(await ui.confirmAction("This can break programs that call the model", error.message, "Force")))
      return;
    await sendMove(true);
  }
  navigateTo(buildPath`/models/${name}`);
}

async function promoteVersion(entry) {
  const consequence = `Every request for ${entry.name} will be served by this version. You can roll this back.`;
  const skillWarning = entry.skill.clear ? "" : " It has not been shown to be better than the baseline.";
  const question = `Put ${formatReference(entry)} into service?`;
  if (!(await ui.confirmAction(question, consequence + skillWarning, "Promote"))) return;
  await moveAlias(entry.name, (force) =>
    sendRequest("PUT", buildPath`/v1/models/${entry.name}/aliases/${CHAMPION}`, {
      body: { version: entry.version, force },
    }),
  );
}

async function rollBackVersion(entry, targetVersion) {
  const consequence = `Version ${targetVersion} will serve requests instead of version ${entry.version}.`;
  if (!(await ui.confirmAction(`Roll back to ${entry.name}@${targetVersion}?`, consequence, "Roll back")))
    return;
  await moveAlias(entry.name, (force) =>
    sendRequest("POST", buildPath`/v1/models/${entry.name}/aliases/${CHAMPION}/rollback`, {
      query: { from_version: entry.version, force },
    }),
  );
}

async function withdrawModel(entry) {
  const consequence = `Requests for ${entry.name} will be rejected until you promote a version.`;
  if (!(await ui.confirmAction(`Withdraw ${entry.name}?`, consequence, "Withdraw"))) return;
  await sendRequest("DELETE", buildPath`/v1/models/${entry.name}/aliases/${CHAMPION}`);
  navigateTo(buildPath`/models/${formatReference(entry)}`);
}

async function deleteVersion(entry) {
  const consequence = "Its predictions can then never be reproduced.";
  if (!(await ui.confirmAction(`Delete ${formatReference(entry)} permanently?`, consequence, "Delete")))
    return;
  await sendRequest("DELETE", buildPath`/v1/models/${formatReference(entry)}`);
  navigateTo("/models");
}

/** A version in service must be withdrawn before it can be deleted. */
export const createRetireButton = (entry) =>
  isChampion(entry)
    ? ui.createButton("Withdraw from service", () =>
        runAction("The model was not withdrawn", () => withdrawModel(entry)),
      )
    : ui.createButton("Delete this version", () =>
        runAction("The version was not deleted", () => deleteVersion(entry)),
      );

export const renderTrainingData = ({ dataset, imported_from }) =>
  ui.createDatasetLink(dataset) ??
  (imported_from ? `Imported from ${formatReference(imported_from)}` : "Built in");

async function createRollbackButton(entry) {
  const { rollback_version: target } = await getResource(
    buildPath`/v1/models/${entry.name}/aliases/${CHAMPION}`,
  );
  const rollBackChampion = () =>
    runAction("The model was not rolled back", () => rollBackVersion(entry, target));
  return target && ui.createButton(`Roll back to version ${target}`, rollBackChampion);
}

function createPromoteButton(entry) {
  const promoteEntry = () => runAction("The version was not promoted", () => promoteVersion(entry));
  return ui.createButton("Promote", promoteEntry, { "aria-label": `Promote version ${entry.version}` });
}

export async function createVersionsCard(currentVersion) {
  const container = createElement("div.stack");
  const hasSamples = currentVersion.kind !== "vector";
  const { items } = await mountListingTable(container, {
    url: buildPath`/v1/models/${currentVersion.name}/versions`,
    label: "Versions",
    headings: [
      "Version",
      "Score",
      "Learner",
      ...(hasSamples ? ["Vectorizer"] : []),
      "Dataset",
      "Added",
      "Action",
    ],
    getKey: ({ version }) => version,
    renderCells: (entry) => [
      [
        entry.version === currentVersion.version
          ? createElement("strong", `Version ${entry.version}`)
          : ui.createModelLink(entry, `Version ${entry.version}`),
        " ",
        createAliasBadges(entry),
      ],
      renderPrimaryScore(entry, currentVersion.kind),
      LEARNERS[entry.learner],
      ...(hasSamples ? [VECTORIZERS[entry.vectorizer]] : []),
      [renderTrainingData(entry), " ", createWarningBadges(entry)],
      ui.createTimestamp(entry.created_at),
      !isChampion(entry) && createPromoteButton(entry),
    ],
  });
  const champion = [currentVersion, ...items].find(isChampion);
  return ui.createCard(
    "Versions",
    container,
    champion && ui.createActionRow(await createRollbackButton(champion)),
  );
}
