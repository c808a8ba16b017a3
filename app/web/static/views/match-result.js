// The match result: decision, page evidence and details.

import { createElement, createSvg, setChildren } from "../lib/dom.js";
import { formatPercent, formatProbability } from "../lib/format.js";
import { renderError } from "../lib/page.js";
import * as ui from "../lib/widgets.js";
import { createPageViewer, createUnpairedPageViewer } from "./match-pages.js";

const DECISIONS = {
  match: {
    title: "Match",
    description: "The photo and the scan show the same sheet with the same entries.",
    severity: "success",
    icon: "M7 12.5l3.5 3.5L17 9",
  },
  review: {
    title: "Needs review",
    description: "A person should look at this pair before it is filed.",
    severity: "warning",
    icon: "M12 6.5v7M12 17.2v.1",
  },
  no_match: {
    title: "No match",
    description: "The photo and the scan do not show the same sheet with the same entries.",
    severity: "error",
    icon: "M8 8l8 8M16 8l-8 8",
  },
};

// Reasons use the API's terms, which this page replaces with its own.
const TERM_REPLACEMENTS = [
  [/\bStandard page/g, "Scan page"],
  [/\bstandard (page|file)/g, (_, noun) => (noun === "page" ? "scan page" : "scan")],
  [/\bmobile (page|file)/g, (_, noun) => (noun === "page" ? "photo page" : "photo")],
  [" Send `allow=stamps` to accept mailroom marks.", ""],
];

/** A reason has the form "Cause: explanation". */
function renderReason(apiReason) {
  const reason = TERM_REPLACEMENTS.reduce((text, terms) => text.replace(...terms), apiReason);
  const end = reason.indexOf(":") + 1;
  return [createElement("strong", reason.slice(0, end)), ui.renderInlineCode(reason.slice(end))];
}

export const createDecisionBadge = ({ decision }) =>
  ui.createBadge(DECISIONS[decision].title, DECISIONS[decision].severity);

export function renderDecision({ decision, reasons, differences }) {
  const { title, description, severity, icon } = DECISIONS[decision];
  return createElement(
    `section.verdict.${severity}`,
    createSvg(
      "svg",
      { viewBox: "0 0 24 24", width: 36, height: 36, "aria-hidden": "true" },
      createSvg("circle", { cx: 12, cy: 12, r: 12 }),
      createSvg("path", { d: icon }),
    ),
    createElement(
      "div.stack",
      createElement("h2", title),
      createElement("p", description),
      decision === "match" &&
        differences?.length > 0 &&
        createElement("p", "The scan's stamps and labels were accepted, and are marked below."),
      reasons.length > 0 && ui.createList(reasons.map(renderReason)),
    ),
  );
}

function formatPageLabel({ standard_page, mobile_page, decision }) {
  if (!mobile_page) return `Scan page ${standard_page}: no photo`;
  if (!standard_page) return `Photo page ${mobile_page}: not in the scan`;
  return `Scan page ${standard_page}, photo page ${mobile_page}: ${DECISIONS[decision].title.toLowerCase()}`;
}

const SEVERITY_ORDER = ["no_match", "review", "match"];
const getPageKey = ({ standard_page, mobile_page }) => String(standard_page ?? `photo-${mobile_page}`);
const comparePageOrder = (a, b) => (a.standard_page ?? Infinity) - (b.standard_page ?? Infinity) || 0;
const compareAgreement = (a, b) =>
  SEVERITY_ORDER.indexOf(a.decision) - SEVERITY_ORDER.indexOf(b.decision) ||
  (a.probability ?? -1) - (b.probability ?? -1);

function renderPages(response, fetchAllEvidence) {
  const results = response.pages.filter((page) => !page.blank && !page.retake).sort(comparePageOrder);
  const viewer = createElement("div.stack");
  const options = results.map((result) => [getPageKey(result), formatPageLabel(result)]);
  const select = ui.createSelect(options, showSelectedPage);
  const findSelectedPage = (entries) => entries.find((page) => getPageKey(page) === select.value);
  let evidence = [...response.evidence, ...response.unpaired_pages];
  let allEvidence = null;

  async function showSelectedPage() {
    try {
      if (!findSelectedPage(evidence)) {
        setChildren(
          viewer,
          createElement("div.loading", ui.createProgressBar(), "Fetching the other pages…"),
        );
        allEvidence ??= fetchAllEvidence();
        evidence = [...new Set([...evidence, ...(await allEvidence)])];
      }
      const images = findSelectedPage(evidence);
      if (!images) setChildren(viewer, ui.createNote("The document is too long to show this page too."));
      else if (images.image) setChildren(viewer, createUnpairedPageViewer(images));
      else setChildren(viewer, createPageViewer(images, findSelectedPage(results)));
    } catch (error) {
      allEvidence = null;
      setChildren(viewer, renderError(error, "The page could not be fetched"));
    }
  }

  select.value = getPageKey(results.toSorted(compareAgreement)[0]);
  showSelectedPage();
  return ui.createCard(
    "The pages",
    results.length > 1 && createElement("div.fields", ui.createField("Page", select)),
    viewer,
  );
}

function formatMatchProbability({ probability, decision, thresholds }) {
  if (probability === null) return "Not known: a page is unusable";
  const isOverruled = decision !== "match" && probability >= thresholds.match;
  return [formatProbability(probability), isOverruled && ", overruled by what was found above"];
}

const formatBlankPage = ({ mobile_page, standard_page }) =>
  mobile_page ? `photo page ${mobile_page}` : `scan page ${standard_page}`;

function renderDetails(response, names) {
  const blankPages = response.pages.filter((page) => page.blank).map(formatBlankPage);
  const retakes = response.pages
    .filter((page) => page.retake)
    .map((page) => `photo page ${page.mobile_page} (of scan page ${page.standard_page})`);
  const { thresholds, ensemble, model } = response;
  return ui.createCard(
    "Details",
    ui.createPropertyList(
      ["Photo", names.photo],
      ["Scan", names.scan],
      blankPages.length > 0 && ["Skipped as blank", blankPages.join(", ")],
      retakes.length > 0 && ["Skipped as retakes", retakes.join(", ")],
      ["Match probability", formatMatchProbability(response)],
      ensemble && ["Votes for the same sheet", `${formatPercent(ensemble.agreement, 0)} of the ensemble`],
      ["Model", ui.createModelLink(model)],
    ),
    ui.createNote(
      `A match needs a probability of at least ${formatPercent(thresholds.match)} and no difference found. `,
      `Below ${formatPercent(thresholds.no_match)} a legible pair is no match; anything else goes to review.`,
    ),
  );
}

export const renderMatchResult = (response, names, fetchAllEvidence) => [
  renderDecision(response),
  response.evidence.length > 0 && renderPages(response, fetchAllEvidence),
  ui.renderWarnings(response.warnings),
  renderDetails(response, names),
];
