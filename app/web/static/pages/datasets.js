import { buildPath, fetchExampleFile, sendRequest } from "../lib/api.js";
import { getElement, navigateTo, setChildren } from "../lib/dom.js";
import { chooseDirectory, enableFileDrop, readCurrentFiles, setFile } from "../lib/files.js";
import { formatBytes, formatFixed, formatReference } from "../lib/format.js";
import { buildMultipartBody, connectForm } from "../lib/forms.js";
import { KINDS } from "../lib/labels.js";
import { startPage } from "../lib/page.js";
import * as ui from "../lib/widgets.js";
import { inferDatasetKind } from "../views/dataset-kind.js";
import { mountJobTable } from "../views/jobs.js";
import { mountListingTable } from "../views/listing.js";

const LAYOUTS = {
  mesh: [
    "`labels.csv` has a row for each scan, with the age as `target` and the person as `group`.",
    "mesh,target,group,side,sex\n001_L.stl,47,person-1,left,female",
  ],
  scan_pair: [
    "`labels.csv` has a row for each pair: `target` is yes for the same sheet, and `group` is the type of form.",
    "mobile,standard,target,group\nphoto-1.jpg,scan-1.pdf,yes,claim-form",
  ],
  sample: [
    "`labels.csv` has a row for each record. Beside it, `values.csv` has a `record` and a `value` in each row.",
    "record,target,group\nrun-1,faulty,machine-1",
  ],
  vector: [
    "One table, as CSV or Excel. Columns of numbers beside `target` are the features, and text columns can be added when you train.",
    "target,group,length,width\n47,person-1,38.2,14.1",
  ],
};

const form = getElement("upload");
const fields = form.elements;
let suggestedName = "";
let isKindChosen = false;
let pendingSuggestion = null;

function showLayout() {
  const [help, sample] = LAYOUTS[fields.kind.value];
  setChildren(getElement("layout-help"), ui.renderInlineCode(help));
  setChildren(getElement("layout-sample"), sample);
}

function suggestName() {
  if (fields.name.value !== suggestedName) return;
  // The directory name, or the file name without its extension.
  const stem = (fields.file.files[0]?.name ?? "")
    .replace(/\/.*|\.\w+$/, "")
    .normalize("NFD")
    .replace(/\p{M}/gu, "");
  suggestedName = (stem.match(/[A-Za-z0-9]+/g) ?? []).join("-").slice(0, 100);
  fields.name.value = suggestedName;
}

async function suggestKind() {
  const { files } = fields.file;
  const kind = files.length > 0 && (await inferDatasetKind([...files]));
  if (!kind || isKindChosen || files !== fields.file.files) return;
  fields.kind.value = kind;
  showLayout();
}

const warnBeforeLeaving = (event) => event.preventDefault();

async function uploadDataset(requestOptions) {
  await pendingSuggestion;
  const body = buildMultipartBody(form, "name", "kind");
  for (const file of await readCurrentFiles(fields.file)) body.append("file", file);
  addEventListener("beforeunload", warnBeforeLeaving);
  const pendingUpload = sendRequest("POST", "/v1/datasets", { body, ...requestOptions });
  const dataset = await pendingUpload.finally(() => removeEventListener("beforeunload", warnBeforeLeaving));
  navigateTo(buildPath`/datasets/${formatReference(dataset)}`);
}

const runFormAction = connectForm(form, {
  loadingText: "Checking the dataset…",
  errorTitle: "The dataset was not accepted",
  submitForm: uploadDataset,
});

const loadExample = () =>
  runFormAction("Generating bones…", async ({ signal }) => {
    setFile(fields.file, await fetchExampleFile("example-bones.zip", signal));
    isKindChosen = false;
    form.querySelector("[type=submit]").focus();
  });

enableFileDrop(form);
setChildren(fields.kind, ui.createOptions(KINDS));
showLayout();
fields.kind.onchange = () => {
  isKindChosen = true;
  showLayout();
};
fields.file.addEventListener("input", () => {
  suggestName();
  pendingSuggestion = suggestKind().catch(() => {});
});
getElement("choose-directory").onclick = () => chooseDirectory(fields.file);
getElement("use-example").onclick = loadExample;

startPage(async () => {
  await mountListingTable(getElement("datasets"), {
    url: "/v1/datasets",
    label: "Datasets",
    headings: ["Name and version", "Kind", "Records", "Size", "Uploaded"],
    emptyText: "No dataset has been uploaded yet.",
    getKey: formatReference,
    renderCells: (dataset) => [
      [ui.createDatasetLink(dataset), ui.createGeneratedBadge(dataset)],
      KINDS[dataset.kind],
      formatFixed(dataset.records),
      formatBytes(dataset.size_bytes),
      ui.createTimestamp(dataset.created_at),
    ],
  });
  await mountJobTable(getElement("jobs"));
  if (location.hash === "#example") loadExample();
});
