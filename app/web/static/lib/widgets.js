// Shared UI components.

import { buildPath } from "./api.js";
import { createElement, getElement, setChildren } from "./dom.js";
import { formatReference, formatTimestamp } from "./format.js";

export const createCard = (title, ...content) =>
  createElement("section.card", createElement("h2", title), content);

export const createNote = (...content) => createElement("p.muted", content);

export const createBadge = (text, severity = "neutral") => createElement(`span.badge.${severity}`, text);

export const createGeneratedBadge = ({ generated }) => generated && createBadge("Generated", "warning");

export const createTimestamp = (timestamp) => createElement("time", formatTimestamp(timestamp));

/** Renders the creation time and author of a stored entry. */
export const renderCreation = ({ created_at, created_by }) => [
  createTimestamp(created_at),
  created_by && ` by ${created_by}`,
];

export const createLink = (href, text) => createElement("a", { href }, text);

export const createActionRow = (...content) => createElement("div.actions", content);

export const createProgressBar = () => createElement("progress", { "aria-label": "Progress" });

export const createButton = (text, onclick, attributes = {}) =>
  createElement("button", { type: "button", onclick, ...attributes }, text);

export const createModelLink = (model, text = formatReference(model)) =>
  createLink(buildPath`/models/${formatReference(model)}`, text);

export const createDatasetLink = (dataset) =>
  dataset && createLink(buildPath`/datasets/${formatReference(dataset)}`, formatReference(dataset));

export const createJobLink = ({ id }, text) => createLink(buildPath`/jobs/${id}`, text);

export const createOption = (value, text = value) => createElement("option", { value }, text);

export const createOptions = (textByValue) =>
  Object.entries(textByValue).map(([value, text]) => createOption(value, text));

/** Renders the parts of `text` between backticks as code. */
export const renderInlineCode = (text) =>
  text.split(/`([^`]+)`/).map((part, index) => (index % 2 ? createElement("code", part) : part));

export const createField = (label, input) =>
  createElement("label", createElement("span.label", label), input);

const createListItem = (content) => createElement("li", content);

/** Creates a select from [value, text] pairs. */
export function createSelect(entries, onchange) {
  const options = entries.map(([value, text]) => createOption(value, text));
  return createElement("select", { onchange }, options);
}

export const createList = (items) => createElement("ul", items.map(createListItem));

export const createNotice = (severity, title, ...content) =>
  createElement(`div.notice.${severity}`, createElement("strong", title), content);

export const renderWarnings = (lines) =>
  lines.length > 0 &&
  createNotice("warning", lines.length > 1 ? "Warnings" : "Warning", createList(lines.map(renderInlineCode)));

/** Renders a rejected request or a failed job, with one list item per entry of `problems`. */
export function createErrorNotice(title, detail, problems = []) {
  // `detail` often repeats the first few problems.
  const isRepeated = problems.length > 0 && detail.includes(problems[0]);
  const isListed = problems.length > (isRepeated ? 1 : 0);
  return createNotice(
    "error",
    title,
    createElement("p", isRepeated && isListed ? "Correct these, then try again:" : renderInlineCode(detail)),
    isListed && createElement("div.problems", { tabindex: 0 }, createList(problems)),
  );
}

const createDescriptionItem = ([name, value, note]) =>
  createElement(
    "div",
    createElement("dt", name),
    createElement("dd", value),
    note && createElement("dd.muted", note),
  );

const createDescriptionList = (cssClass, entries) =>
  createElement("dl", { class: cssClass }, entries.filter(Boolean).map(createDescriptionItem));

/** Renders [name, value] pairs in two columns. */
export const createPropertyList = (...entries) => createDescriptionList("properties", entries);

/** Renders [name, value, note] entries in a large font. */
export const createStatisticList = (...entries) => createDescriptionList("statistics", entries);

export const createTableRow = (headings, [first, ...dataCells]) =>
  createElement(
    "tr",
    createElement("th", { scope: "row" }, first),
    dataCells.map((cell, index) => createElement("td", { "data-heading": headings[index + 1] }, cell)),
  );

/**
 * `rows` is an array of cell arrays, or a <tbody>. With `numeric`, all columns but the first are right-aligned
 * and the table scrolls on a narrow screen; otherwise each row becomes a block there.
 */
export function createTable(label, headings, rows, { numeric = false, captioned = false } = {}) {
  const headerCells = headings.map((text) => createElement("th", { scope: "col" }, text));
  const createRow = (cells) => createTableRow(headings, cells);
  const body = rows instanceof Node ? rows : createElement("tbody", rows.map(createRow));
  const content = [
    captioned && createElement("caption", label),
    createElement("thead", createElement("tr", headerCells)),
    body,
  ];
  const attributes = { class: "table", role: "group", "aria-label": label, tabindex: numeric && 0 };
  return createElement(
    "div",
    attributes,
    createElement("table", { class: numeric ? "numeric" : "listing" }, content),
  );
}

/** Creates a <details> element that calls `renderContent` when it is first opened. */
export function createLazyDetails(attributes, summary, renderContent) {
  const node = createElement("details", attributes, createElement("summary", summary));
  node.addEventListener("toggle", () => node.append(renderContent()), { once: true });
  return node;
}

/** Shows one view at a time. `views` maps each view's label to its render function. */
export function createViewSwitcher(name, views) {
  const entries = Object.entries(views);
  const viewer = createElement("div.viewer", entries[0][1]());
  const radioButtons = entries.map(([text, renderView], index) => {
    const attributes = {
      type: "radio",
      name,
      checked: index === 0,
      onchange: () => setChildren(viewer, renderView()),
    };
    return createElement("label", createElement("input", attributes), text);
  });
  const radioGroup = createElement("div.choices", { role: "radiogroup", "aria-label": name }, radioButtons);
  return [entries.length > 1 && radioGroup, viewer];
}

/** Sets the value of a progress bar. A `total` of 0 makes it indeterminate. */
export function setProgress(bar, done, total) {
  if (total) bar.value = done / total;
  else bar.removeAttribute("value");
}

export function createDownloadLink(text, filename, content, type) {
  const href = URL.createObjectURL(new Blob([content], { type }));
  return createElement("a.button", { href, download: filename }, text);
}

/** Shows the confirmation dialog, and resolves to whether the user confirmed. */
export function confirmAction(question, consequence, action) {
  const dialog = getElement("confirm-dialog");
  getElement("confirm-question").textContent = question;
  getElement("confirm-consequence").textContent = consequence;
  getElement("confirm-action").textContent = action;
  dialog.returnValue = "";
  dialog.showModal();
  return new Promise((resolve) => {
    dialog.onclose = () => resolve(dialog.returnValue === "yes");
  });
}
