import { buildPath, sendRequest } from "../lib/api.js";
import { getElement, navigateTo } from "../lib/dom.js";
import { chooseDirectory, enableFileDrop, readCurrentFiles } from "../lib/files.js";
import { formatFixed } from "../lib/format.js";
import { connectForm } from "../lib/forms.js";
import { startPage } from "../lib/page.js";
import * as ui from "../lib/widgets.js";
import { createCollectionLink } from "../views/collections.js";
import { mountListingTable } from "../views/listing.js";

const form = getElement("upload");
const fields = form.elements;

async function uploadScans(requestOptions) {
  const body = new FormData();
  for (const file of await readCurrentFiles(fields.file)) body.append("file", file);
  const url = buildPath`/v1/collections/${fields.name.value}/imports`;
  const job = await sendRequest("POST", url, { body, ...requestOptions });
  navigateTo(buildPath`/jobs/${job.id}`);
}

connectForm(form, {
  loadingText: "Storing the scans…",
  errorTitle: "The scans were not added",
  submitForm: uploadScans,
});
enableFileDrop(form);
getElement("choose-directory").onclick = () => chooseDirectory(fields.file);
fields.name.value = new URLSearchParams(location.search).get("collection") ?? "";

startPage(() =>
  mountListingTable(getElement("collections"), {
    url: "/v1/collections",
    label: "Collections",
    headings: ["Name", "Documents", "Pages", "Created"],
    emptyText: "No scan has been added yet.",
    getKey: ({ name }) => name,
    renderCells: ({ name, documents, pages, created_at }) => [
      createCollectionLink(name),
      formatFixed(documents),
      formatFixed(pages),
      ui.createTimestamp(created_at),
    ],
  }),
);
