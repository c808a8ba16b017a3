import { fetchChampionModels, fetchExampleFile, sendRequest } from "../lib/api.js";
import { getElement } from "../lib/dom.js";
import { enableFileDrop, setFiles } from "../lib/files.js";
import { formatReference } from "../lib/format.js";
import { buildMultipartBody, connectForm } from "../lib/forms.js";
import { startPage } from "../lib/page.js";
import * as ui from "../lib/widgets.js";
import { renderMatchResult } from "../views/match-result.js";

const form = getElement("match");
const { mobile, standard, model, allow } = form.elements;

async function compareFiles(requestOptions) {
  const body = buildMultipartBody(form, "mobile", "standard");
  const sharedQuery = { evidence: true, allow: allow.checked ? allow.value : null };
  const requestMatch = (query, options) =>
    sendRequest("POST", "/v1/match", { query: { ...query, ...sharedQuery }, body, ...options });
  // Images for every page would delay the decision by nearly half, so other pages are loaded on demand.
  const response = await requestMatch({ model: model.value, evidence_pages: 1 }, requestOptions);
  const listNames = (field) =>
    body
      .getAll(field)
      .map(({ name }) => name)
      .join(", ");
  const names = { photo: listNames("mobile"), scan: listNames("standard") };
  return renderMatchResult(
    response,
    names,
    async () => (await requestMatch({ model: formatReference(response.model) })).evidence,
  );
}

function setDocuments(photos, scans) {
  setFiles(mobile, photos);
  setFiles(standard, scans);
}

const runFormAction = connectForm(form, {
  loadingText: "Comparing…",
  errorTitle: "The files were not compared",
  output: getElement("result"),
  submitForm: compareFiles,
});
enableFileDrop(form);
getElement("swap").onclick = () => setDocuments([...standard.files], [...mobile.files]);
for (const exampleButton of form.querySelectorAll("[data-scan]")) {
  exampleButton.onclick = () =>
    runFormAction("Fetching the example…", async ({ signal }) => {
      const names = ["example-photo.jpg", exampleButton.dataset.scan];
      const [photo, scan] = await Promise.all(names.map((name) => fetchExampleFile(name, signal)));
      setDocuments([photo], [scan]);
      form.requestSubmit();
    });
}

startPage(async () => {
  // Oldest first, so that the built-in model is the default.
  const models = (await fetchChampionModels("scan_pair")).reverse();
  model.append(...models.map(({ name }) => ui.createOption(name)));
  getElement("model-choice").hidden = models.length < 2;
});
