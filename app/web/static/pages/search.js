import { buildPath, fetchListing, sendRequest } from "../lib/api.js";
import { getElement, setChildren } from "../lib/dom.js";
import { enableFileDrop } from "../lib/files.js";
import { formatProbability } from "../lib/format.js";
import { buildMultipartBody, connectForm } from "../lib/forms.js";
import { startPage } from "../lib/page.js";
import * as ui from "../lib/widgets.js";
import { createDocumentPreview } from "../views/collections.js";
import { createPageViewer } from "../views/match-pages.js";
import { createDecisionBadge, renderDecision } from "../views/match-result.js";

const form = getElement("search");
const { collection, allow } = form.elements;

function renderBestPage(best) {
  const [evidence] = best.evidence;
  const selectPage = (regions) => regions.filter(({ page }) => page === evidence.standard_page);
  const result = {
    ...best,
    differences: selectPage(best.differences),
    unverified: selectPage(best.unverified),
  };
  return ui.createCard(
    `${best.document}, page ${evidence.standard_page}`,
    createPageViewer(evidence, result),
  );
}

function renderSearchResult(response, name) {
  const [best] = response.results;
  const rows = response.results.map((result) => [
    createDocumentPreview(name, result.document, result.page),
    result.page,
    result.decision ? createDecisionBadge(result) : "Ranked lower, not compared",
    result.probability !== null && formatProbability(result.probability),
  ]);
  return [
    renderDecision({ ...response, differences: best?.differences }),
    best &&
      ui.createCard(
        "Results",
        ui.createTable("Results", ["Document", "Page", "Decision", "Match probability"], rows),
      ),
    best?.evidence?.length > 0 && renderBestPage(best),
    ui.renderWarnings(response.warnings),
  ];
}

async function searchPhoto(requestOptions) {
  const [name, body] = [collection.value, buildMultipartBody(form, "file")];
  const requestSearch = (evidence) =>
    sendRequest("POST", buildPath`/v1/collections/${name}/search`, {
      query: { evidence, evidence_pages: 1, allow: allow.checked ? allow.value : null },
      body,
      skipKeyPrompt: evidence,
      ...requestOptions,
    });
  // A key with the scope `predict` may search, but not see the stored scans.
  const response = await requestSearch(true).catch((error) => {
    if (!error.needsKey) throw error;
    return requestSearch(false);
  });
  return renderSearchResult(response, name);
}

connectForm(form, {
  loadingText: "Searching…",
  errorTitle: "The collection was not searched",
  output: getElement("result"),
  submitForm: searchPhoto,
});
enableFileDrop(form);

startPage(async () => {
  const { items } = await fetchListing("/v1/collections");
  collection.append(...items.map(({ name }) => ui.createOption(name)));
  const requested = new URLSearchParams(location.search).get("collection");
  if (items.some(({ name }) => name === requested)) collection.value = requested;
  if (!items.length)
    setChildren(
      getElement("no-collections"),
      ui.createNotice("warning", "There is no collection yet", ui.createLink("/collections", "Add scans")),
    );
});
