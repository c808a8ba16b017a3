// Stored documents, and the results of the jobs on a collection.

import { buildPath, getResource } from "../lib/api.js";
import { createElement, setChildren } from "../lib/dom.js";
import { formatFixed } from "../lib/format.js";
import { renderError } from "../lib/page.js";
import * as ui from "../lib/widgets.js";
import { createDecisionBadge } from "./match-result.js";

export const createCollectionLink = (name, text = name) =>
  ui.createLink(buildPath`/collections/${name}`, text);

/** Returns the API path of a document's `resource`. An id may contain slashes, which are separate segments. */
export const buildDocumentPath = (collection, resource, id) =>
  `${buildPath`/v1/collections/${collection}/${resource}`}/${id.split("/").map(encodeURIComponent).join("/")}`;

async function loadThumbnail(container, collection, id, page) {
  try {
    const blob = await getResource(
      buildDocumentPath(collection, "thumbnails", id),
      { page },
      { type: "blob" },
    );
    // The content security policy allows data: images, but not blob: images.
    const reader = new FileReader();
    reader.onload = () =>
      setChildren(
        container,
        createElement(
          "div.layers",
          createElement("img", { src: reader.result, alt: `Page ${page} of ${id}` }),
        ),
      );
    reader.readAsDataURL(blob);
  } catch (error) {
    setChildren(container, renderError(error, "The page could not be fetched"));
  }
}

/** Creates a document's id, which opens to show a page. */
export const createDocumentPreview = (collection, id, page = 1) =>
  ui.createLazyDetails({}, id, () => {
    const container = createElement("div");
    loadThumbnail(container, collection, id, page);
    return container;
  });

export const renderImportResult = ({ collection, added, failed }) =>
  ui.createCard(
    `Added ${formatFixed(added)} of ${formatFixed(added + failed.length)} documents`,
    failed.length > 0 &&
      ui.createNotice(
        "error",
        "These files were not added",
        ui.createList(failed.map(({ id, detail }) => `${id}: ${detail}`)),
      ),
    ui.createActionRow(createCollectionLink(collection, `Open ${collection}`)),
  );

export const renderDuplicates = ({ collection, searched, pairs }) =>
  ui.createCard(
    `Duplicates among ${formatFixed(searched)} documents`,
    pairs.length === 0
      ? ui.createNote("No two documents show the same sheet.")
      : ui.createTable(
          "Duplicates",
          ["Document", "Duplicate", "Page", "Decision"],
          pairs.map((pair) => [
            createDocumentPreview(collection, pair.document),
            createDocumentPreview(collection, pair.duplicate, pair.page),
            pair.page,
            createDecisionBadge(pair),
          ]),
        ),
    ui.createActionRow(createCollectionLink(collection, `Open ${collection}`)),
  );
