import { buildPath, sendRequest } from "../lib/api.js";
import { createElement, getElement, navigateTo } from "../lib/dom.js";
import { enableFileDrop } from "../lib/files.js";
import { formatFixed, formatReference } from "../lib/format.js";
import { buildMultipartBody, connectForm } from "../lib/forms.js";
import { KINDS } from "../lib/labels.js";
import { startPage } from "../lib/page.js";
import * as ui from "../lib/widgets.js";
import { mountListingTable } from "../views/listing.js";
import { createWarningBadges, renderPrimaryScore } from "../views/versions.js";

const form = getElement("import");

async function importVersion(requestOptions) {
  const url = buildPath`/v1/models/${form.elements.name.value}/import`;
  const version = await sendRequest("POST", url, {
    body: buildMultipartBody(form, "file"),
    ...requestOptions,
  });
  navigateTo(buildPath`/models/${formatReference(version)}`);
}

connectForm(form, {
  loadingText: "Checking the model…",
  errorTitle: "The model was not imported",
  submitForm: importVersion,
});
enableFileDrop(form);

startPage(() =>
  mountListingTable(getElement("models"), {
    url: "/v1/models",
    label: "Models",
    headings: ["Model", "Input kind", "In service", "Score", "Versions"],
    emptyText: "There is no model yet.",
    getKey: ({ name }) => name,
    renderCells: ({ name, kind, description, champion, versions, latest_version }) => [
      [
        ui.createModelLink(
          champion ? { name } : { name, version: latest_version },
          createElement("strong", name),
        ),
        ui.createNote(description),
      ],
      KINDS[kind],
      champion ? [`Version ${champion.version} `, createWarningBadges(champion)] : "None",
      champion && renderPrimaryScore(champion, kind),
      formatFixed(versions),
    ],
  }),
);
