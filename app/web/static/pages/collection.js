import { buildPath, getResource, sendRequest } from "../lib/api.js";
import {
  createElement,
  getElement,
  getPathParameter,
  navigateTo,
  setChildren,
  setHeading,
} from "../lib/dom.js";
import { formatFixed } from "../lib/format.js";
import { runAction, startPage } from "../lib/page.js";
import * as ui from "../lib/widgets.js";
import { buildDocumentPath, createDocumentPreview } from "../views/collections.js";
import { mountListingTable } from "../views/listing.js";

const name = getPathParameter();
const url = buildPath`/v1/collections/${name}`;

async function showCounts() {
  const { documents, pages } = await getResource(url);
  setChildren(getElement("lead"), `Documents: ${formatFixed(documents)}. Pages: ${formatFixed(pages)}.`);
}

async function findDuplicates() {
  const job = await sendRequest("POST", "/v1/jobs", { body: { type: "duplicates", collection: name } });
  navigateTo(buildPath`/jobs/${job.id}`);
}

async function deleteCollection() {
  if (!(await ui.confirmAction(`Delete ${name}?`, "All its documents are deleted for good.", "Delete")))
    return;
  await sendRequest("DELETE", url);
  navigateTo("/collections");
}

startPage(async () => {
  async function deleteDocument(id) {
    if (!(await ui.confirmAction(`Delete ${id}?`, "Its file is deleted for good.", "Delete"))) return;
    await sendRequest("DELETE", buildDocumentPath(name, "documents", id));
    await Promise.all([showCounts(), listing.refreshItems()]);
  }

  setHeading(name);
  await showCounts();
  setChildren(
    getElement("actions"),
    ui.createActionRow(
      createElement("a.button.primary", { href: buildPath`/search?collection=${name}` }, "Search it"),
      createElement("a.button", { href: buildPath`/collections?collection=${name}` }, "Add scans"),
      ui.createButton("Find duplicates", () => runAction("The job was not started", findDuplicates)),
      ui.createButton("Delete the collection", () =>
        runAction("The collection was not deleted", deleteCollection),
      ),
    ),
  );
  const listing = await mountListingTable(getElement("documents"), {
    url: `${url}/documents`,
    label: "Documents",
    headings: ["Id", "Pages", "Added", "Action"],
    emptyText: "The collection is empty.",
    getKey: ({ id }) => id,
    renderCells: (entry) => [
      createDocumentPreview(name, entry.id),
      formatFixed(entry.pages),
      ui.renderCreation(entry),
      ui.createButton(
        "Delete",
        () => runAction("The document was not deleted", () => deleteDocument(entry.id)),
        {
          "aria-label": `Delete ${entry.id}`,
        },
      ),
    ],
  });
});
