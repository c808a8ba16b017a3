// A table of the newest items of a listing, with a button that loads more.

import { fetchListing } from "../lib/api.js";
import { createElement, setChildren } from "../lib/dom.js";
import { runAction } from "../lib/page.js";
import * as ui from "../lib/widgets.js";

const INITIAL_ROW_COUNT = 20;

/**
 * Resolves to `items` and `refreshItems`, which reloads them. Unchanged cells keep their DOM nodes, so that
 * keyboard focus is preserved.
 */
export async function mountListingTable(
  container,
  { url, query, label, headings, renderCells, getKey, emptyText },
) {
  const body = createElement("tbody");
  const tableElement = ui.createTable(label, headings, body);
  const emptyNote = ui.createNote(emptyText);
  const moreRow = createElement(
    "div",
    ui.createButton("Show more", () => runAction("More rows could not be loaded", showMoreRows)),
  );
  let count = INITIAL_ROW_COUNT;
  let rows = new Map();

  function updateRow(item) {
    const newRow = ui.createTableRow(headings, renderCells(item));
    const row = rows.get(getKey(item));
    if (!row) return newRow;
    for (const [index, cell] of [...newRow.cells].entries())
      if (!cell.isEqualNode(row.cells[index])) row.cells[index].replaceWith(cell);
    return row;
  }

  async function refreshItems() {
    const { items, hasMore } = await fetchListing(url, query, { count });
    rows = new Map(items.map((item) => [getKey(item), updateRow(item)]));
    for (const [index, row] of [...rows.values()].entries())
      if (body.rows[index] !== row) body.insertBefore(row, body.rows[index] ?? null);
    while (body.rows.length > rows.size) body.lastChild.remove();
    [tableElement.hidden, emptyNote.hidden, moreRow.hidden] = [!items.length, items.length > 0, !hasMore];
    return items;
  }

  async function showMoreRows() {
    count *= 3;
    await refreshItems();
  }

  // The back/forward cache restores the page with stale rows.
  addEventListener(
    "pageshow",
    ({ persisted }) => persisted && runAction("The list may be out of date", refreshItems),
  );
  const items = await refreshItems();
  setChildren(container, tableElement, emptyNote, moreRow);
  return { items, refreshItems };
}
