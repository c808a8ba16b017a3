import { buildPath, getResource, sendRequest } from "../lib/api.js";
import {
  createElement,
  getElement,
  getPathParameter,
  navigateTo,
  setChildren,
  setHeading,
} from "../lib/dom.js";
import { formatBytes, formatCount, formatFixed, formatNumber, formatReference } from "../lib/format.js";
import { describeTarget, formatClassLabel, KINDS } from "../lib/labels.js";
import { runAction, startPage } from "../lib/page.js";
import * as ui from "../lib/widgets.js";
import { initializeCompareForm, initializeEvaluateForm, initializeTrainForm } from "../views/job-forms.js";
import { mountJobTable } from "../views/jobs.js";

const MAX_LISTED_NAMES = 20;

const joinWithCommas = (items) => items.flatMap((item, index) => (index ? [", ", item] : [item]));

const buildListProperty = (title, items) =>
  items.length > 0 && [
    title,
    [
      joinWithCommas(items.slice(0, MAX_LISTED_NAMES)),
      items.length > MAX_LISTED_NAMES && ` and ${formatFixed(items.length - MAX_LISTED_NAMES)} more`,
    ],
  ];

function buildTargetProperty({ kind, summary: { target_range, target_counts, target_values } }) {
  if (target_range && target_values > 2) {
    return [
      "Targets",
      `${target_range.map((end) => formatNumber(end, 6)).join(" to ")} ${describeTarget(kind).unit ?? ""}`,
    ];
  }
  const classes = Object.entries(target_counts).map(
    ([label, count]) => `${formatClassLabel(label, kind)} (${formatFixed(count)})`,
  );
  return buildListProperty("Classes", classes) || ["Classes", formatFixed(target_values)];
}

async function deleteDataset(dataset) {
  const name = formatReference(dataset);
  if (!(await ui.confirmAction(`Delete ${name}?`, "Its files are deleted permanently.", "Delete"))) return;
  await sendRequest("DELETE", buildPath`/v1/datasets/${name}`);
  navigateTo("/datasets");
}

function renderSummary(dataset) {
  const { groups, slices, samples, features, covariates, unused_columns, notes } = dataset.summary;
  return [
    createElement("h2", "Contents"),
    ui.createPropertyList(
      [
        "Records",
        `${formatFixed(dataset.records)} in ${formatCount(groups, "group")}, ${formatBytes(dataset.size_bytes)}`,
      ],
      buildTargetProperty(dataset),
      buildListProperty("Reported separately by", slices),
      buildListProperty("Samples", samples),
      buildListProperty("Features", features),
      buildListProperty("Possible covariates", covariates),
      buildListProperty("Unused columns", unused_columns),
      notes.length > 0 && ["How it was read", ui.createList(notes.map(ui.renderInlineCode))],
      buildListProperty(
        "Models trained on it",
        dataset.models.map((name) => ui.createModelLink({ name })),
      ),
      ["Uploaded", ui.renderCreation(dataset)],
      ["SHA-256", createElement("code", dataset.sha256)],
    ),
    dataset.models.length === 0 &&
      createElement(
        "div",
        ui.createButton("Delete this version", () =>
          runAction("The dataset was not deleted", () => deleteDataset(dataset)),
        ),
      ),
  ];
}

startPage(async () => {
  const dataset = await getResource(buildPath`/v1/datasets/${getPathParameter()}`);
  setHeading(`Dataset ${dataset.name}`);
  setChildren(
    getElement("lead"),
    `Version ${dataset.version} · ${KINDS[dataset.kind]} `,
    ui.createGeneratedBadge(dataset),
  );
  setChildren(getElement("summary"), renderSummary(dataset));
  initializeTrainForm(dataset);
  initializeCompareForm(dataset);
  await initializeEvaluateForm(dataset);
  getElement("dataset").hidden = false;
  await mountJobTable(getElement("jobs"), { dataset: dataset.name });
});
