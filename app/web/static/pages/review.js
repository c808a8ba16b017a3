import { buildPath, getResource, sendRequest } from "../lib/api.js";
import { createElement, getElement, setChildren } from "../lib/dom.js";
import { formatCount } from "../lib/format.js";
import { connectForm } from "../lib/forms.js";
import { renderError, runAction, startPage } from "../lib/page.js";
import * as ui from "../lib/widgets.js";
import { renderMatchResult } from "../views/match-result.js";

// A claim lasts five minutes.
const RENEWAL_INTERVAL_MS = 60_000;
const EMPTY_POLL_INTERVAL_MS = 5000;
const MAX_SKIPPED = 500;
const FIELD_LABELS = { mobile: "photo", standard: "scan" };

// It is kept for the tab, so that a reload returns to the claimed pair.
sessionStorage.operator ??= crypto.getRandomValues(new Uint32Array(4)).join("-");
const [output, note] = [getElement("result"), getElement("note")];
const buttons = Object.fromEntries(["same", "different", "skip", "back"].map((id) => [id, getElement(id)]));
let [current, previous, skippedIds, isBusy, timer] = [null, null, [], false, null];

async function downloadFile(match, field, number, suffix) {
  const url = buildPath`/v1/matches/${match.id}/files/${field}/${number}`;
  const content = await getResource(url, {}, { type: "blob" });
  const link = ui.createDownloadLink("", `${field}-${number}${suffix}`, content, content.type);
  link.click();
  URL.revokeObjectURL(link.href);
}

const createDownloadButtons = (match, field) =>
  match.files[field].map(({ suffix }, index) =>
    ui.createButton(
      `Download ${FIELD_LABELS[field]} ${index + 1}`,
      () => runAction("The file was not downloaded", () => downloadFile(match, field, index + 1, suffix)),
      { class: "link" },
    ),
  );

async function renderMatch(match) {
  const fetchEvidence = (query) => getResource(buildPath`/v1/matches/${match.id}/evidence`, query);
  const names = {
    photo: createDownloadButtons(match, "mobile"),
    scan: createDownloadButtons(match, "standard"),
  };
  const { decision, reasons } = match.result;
  try {
    const response = { ...(await fetchEvidence({ evidence_pages: 1 })), decision, reasons };
    return renderMatchResult(response, names, async () => (await fetchEvidence()).evidence);
  } catch (error) {
    const stored = renderMatchResult({ ...match.result, evidence: [] }, names);
    return [renderError(error, "The page images could not be loaded"), stored];
  }
}

async function showMatch(match, statusText) {
  const reference = match?.reference && [" Reference: ", createElement("strong", match.reference)];
  setChildren(getElement("queue-status"), statusText, reference || null);
  if (match && match.id === current?.id) return;
  current = match;
  note.value = match?.verdict?.note ?? "";
  setChildren(output, match && createElement("div.loading", ui.createProgressBar(), "Loading the pair…"));
  if (match) setChildren(output, await renderMatch(match));
}

async function claimMatch() {
  const body = { operator: sessionStorage.operator, skip: skippedIds };
  const { match, open_count } = await sendRequest("POST", "/v1/reviews/claim", { body });
  const emptyText = open_count ? " You skipped them, or other operators have them." : "";
  await showMatch(match, `${formatCount(open_count, "open pair")}.${match ? "" : emptyText}`);
}

async function recordVerdict(same) {
  const body = { same, note: note.value || null, replace: current.verdict !== null };
  previous = await sendRequest("POST", buildPath`/v1/matches/${current.id}/verdict`, { body });
  await showMatch(null, "Saved.");
  await claimMatch();
}

/** Disables the buttons during `action`, so that no verdict applies to a pair that is not shown yet. */
async function runExclusively(action) {
  if (isBusy) return;
  isBusy = true;
  clearTimeout(timer);
  for (const button of Object.values(buttons)) button.disabled = true;
  try {
    await action();
  } finally {
    isBusy = false;
    for (const id of ["same", "different", "skip"]) buttons[id].disabled = !current;
    buttons.back.disabled = !previous || previous.id === current?.id;
    scheduleRenewal();
  }
}

function scheduleRenewal() {
  timer = setTimeout(
    // A hidden tab lets its claim expire, and a pair under correction needs none.
    () => (document.hidden || current?.verdict ? scheduleRenewal() : renewClaim()),
    current ? RENEWAL_INTERVAL_MS : EMPTY_POLL_INTERVAL_MS,
  );
}

const renewClaim = () => runAction("The queue could not be updated", () => runExclusively(claimMatch));

const ACTIONS = {
  same: ["The verdict was not saved", () => recordVerdict(true)],
  different: ["The verdict was not saved", () => recordVerdict(false)],
  skip: [
    "The next pair could not be loaded",
    () => {
      skippedIds = [...skippedIds, current.id].slice(-MAX_SKIPPED);
      return claimMatch();
    },
  ],
  back: [
    "The previous pair could not be loaded",
    () => showMatch(previous, `Your verdict was “${previous.verdict.same ? "same" : "different"}”.`),
  ],
};
for (const [id, [errorTitle, action]] of Object.entries(ACTIONS))
  buttons[id].onclick = () => runAction(errorTitle, () => runExclusively(action));

addEventListener("keydown", (event) => {
  if (event.target === note && event.key === "Enter") note.blur();
  const isTyping = event.target.closest("dialog, select, input:not([type=radio], [type=range])");
  if (isTyping || event.repeat || event.ctrlKey || event.metaKey || event.altKey) return;
  Object.values(buttons)
    .find((button) => button.ariaKeyShortcuts === event.key.toUpperCase())
    ?.click();
});

const datasetForm = getElement("dataset");
connectForm(datasetForm, {
  loadingText: "Copying the pairs…",
  errorTitle: "The dataset was not created",
  output: getElement("dataset-result"),
  async submitForm({ signal }) {
    const body = { name: datasetForm.elements.name.value };
    const dataset = await sendRequest("POST", "/v1/reviews/dataset", { body, signal });
    const { length: skippedCount } = dataset.skipped;
    return ui.createNote(
      ui.createDatasetLink(dataset),
      ` has ${formatCount(dataset.records, "pair")}.`,
      skippedCount > 0 && ` Omitted: ${formatCount(skippedCount, "pair")} with several files on one side.`,
    );
  },
});

startPage(() => runExclusively(claimMatch));
