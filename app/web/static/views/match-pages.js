// Views of one photo page against its scan page.

import { createElement } from "../lib/dom.js";
import { formatCount } from "../lib/format.js";
import * as ui from "../lib/widgets.js";

const MAX_CROP_ROWS = 3;
// A crop shows at least this fraction of the page's width, at about this width-to-height ratio.
const MIN_CROP_WIDTH = 0.35;
const CROP_ASPECT_RATIO = 7;
// The caption and alternative text of each evidence image.
const IMAGE_LABELS = {
  mobile: ["Photo", "The photo"],
  standard: ["Scan", "The scan"],
  aligned: ["Photo, aligned", "The aligned photo"],
  overlay: ["Ink on both is black, on the scan alone red, on the photo alone blue", "The overlaid pages"],
  points: ["The best point correspondences", "The photo beside the scan, joined by lines"],
};
const DIFFERENCE_TYPES = {
  changed: "Changed",
  only_in_standard: "Only on the scan",
  only_in_mobile: "Only in the photo",
  stamp: "Stamp or label",
};

const formatCssPercent = (fraction) => `${100 * fraction}%`;

/** The outline has no label, which would cover the neighboring entries. */
function createBoxOverlay({ box: [left, top, right, bottom], type }) {
  const severity = type === "stamp" ? "stamp" : type ? "error" : "warning";
  const node = createElement(`span.mark.${severity}`, { title: DIFFERENCE_TYPES[type] ?? "Not verified" });
  const geometry = { left, top, width: right - left, height: bottom - top };
  for (const [side, fraction] of Object.entries(geometry)) node.style[side] = formatCssPercent(fraction);
  return node;
}

const createImage = (src, alt) => createElement("img", { src, alt });
const createLayerStack = (...layers) => createElement("div.layers", layers);
const createFigure = (caption, layers, size) =>
  createElement("figure", { class: size }, createElement("figcaption", caption), layers);
const createColumns = (...figures) => createElement("div.columns", figures);

/**
 * Puts each [caption, layers] of `entries` in a scrollable pane. The panes zoom and scroll together.
 * Returns their `nodes`, and `zoomTo(x, y)`, which centers on a position given as fractions of the page.
 */
function createZoomablePages(...entries) {
  const toggle = createElement("input", {
    type: "checkbox",
    onchange: () => setZoom(toggle.checked, 0.5, 0.2),
  });
  const panes = entries.map(([, layers]) =>
    createElement("div.pane", { onclick: toggleAtPointer, onscroll: synchronizeScroll }, layers),
  );

  function setZoom(isZoomed, x, y) {
    toggle.checked = isZoomed;
    for (const pane of panes) {
      const fullWidth = Math.max(pane.querySelector("img").naturalWidth, 2 * pane.offsetWidth);
      pane.classList.toggle("zoomed", isZoomed);
      pane.firstChild.style.width = isZoomed ? `${fullWidth}px` : "";
      pane.scrollTo(
        x * pane.scrollWidth - pane.clientWidth / 2,
        y * pane.scrollHeight - pane.clientHeight / 2,
      );
    }
  }

  function zoomTo(x, y, pane = panes[0]) {
    setZoom(true, x, y);
    pane.scrollIntoView({ block: "center" });
  }

  function toggleAtPointer({ currentTarget: pane, clientX, clientY }) {
    const { left, top, width, height } = pane.getBoundingClientRect();
    if (toggle.checked) setZoom(false, 0, 0);
    else zoomTo((clientX - left) / width, (clientY - top) / height, pane);
  }

  let leadingPane = null;
  function synchronizeScroll({ currentTarget: source }) {
    // A shorter pane clamps the copied position, and must not copy that back.
    if (leadingPane && leadingPane !== source) return;
    leadingPane = source;
    for (const pane of panes) if (pane !== source) pane.scrollTo(source.scrollLeft, source.scrollTop);
    requestAnimationFrame(() =>
      requestAnimationFrame(() => {
        leadingPane = null;
      }),
    );
  }

  const size = entries.length === 1 ? "single" : null;
  const figures = entries.map(([caption], index) => createFigure(caption, panes[index], size));
  const control = createElement("label.inline", toggle, "Zoom to full resolution (or click the page)");
  return { nodes: [control, size ? figures : createColumns(figures)], zoomTo };
}

function createCrop(src, alt, difference) {
  const [left, top, right, bottom] = difference.box;
  const visibleWidth = Math.min(
    1,
    Math.max(MIN_CROP_WIDTH, 1.3 * (right - left), 1.3 * CROP_ASPECT_RATIO * (bottom - top)),
  );
  const center = Math.min(Math.max((left + right) / 2, visibleWidth / 2), 1 - visibleWidth / 2);
  const page = createLayerStack(createImage(src, alt), createBoxOverlay(difference));
  page.style.width = formatCssPercent(1 / visibleWidth);
  page.style.translate = `${formatCssPercent(-center)} ${formatCssPercent(-(top + bottom) / 2)}`;
  return createElement("div.crop", page);
}

function renderCrops({ aligned, standard }, differences, zoomTo) {
  function createCropRow(difference) {
    const [left, top, right, bottom] = difference.box;
    const number = differences.indexOf(difference) + 1;
    const showOnPage = () => zoomTo((left + right) / 2, (top + bottom) / 2);
    const createCropFigure = (src, source) =>
      createFigure(
        source,
        createCrop(src, `Difference ${number} in the ${source.toLowerCase()}`, difference),
      );
    return [
      createElement(
        "div.crop-heading",
        createElement("h3", `${number}. ${DIFFERENCE_TYPES[difference.type]}`),
        ui.createButton("Show on the page", showOnPage, { class: "link" }),
      ),
      createColumns(createCropFigure(aligned, "Photo"), createCropFigure(standard, "Scan")),
    ];
  }
  const remaining = differences.slice(MAX_CROP_ROWS);
  return [
    differences.slice(0, MAX_CROP_ROWS).map(createCropRow),
    remaining.length > 0 &&
      ui.createLazyDetails({}, formatCount(remaining.length, "more difference"), () =>
        createElement("div.viewer", remaining.map(createCropRow)),
      ),
  ];
}

function createFadeView({ aligned, standard }, overlays) {
  const photo = createImage(aligned, "The aligned photo, over the scan");
  const slider = createElement("input", {
    type: "range",
    min: 0,
    max: 1,
    step: 0.05,
    value: 0.5,
    oninput: updateOpacity,
  });
  function updateOpacity() {
    photo.style.opacity = slider.value;
  }
  updateOpacity();
  const sliderLabel = createElement("label.inline", "Scan", slider, "Photo");
  const layers = createLayerStack(createImage(standard, "The scan"), photo, overlays);
  return createZoomablePages([sliderLabel, layers]).nodes;
}

function buildViews(images, { differences, unverified }) {
  const createOverlays = () => [...unverified, ...differences].map(createBoxOverlay);
  function describePage(name, overlays) {
    const [caption, alt] = IMAGE_LABELS[name];
    return [caption, createLayerStack(createImage(images[name], alt), overlays)];
  }
  function renderSideBySide() {
    const pages = createZoomablePages(
      ...["aligned", "standard"].map((name) => describePage(name, createOverlays())),
    );
    // A large stamp must not push a changed entry out of the first rows.
    const stampsLast = differences.toSorted((a, b) => (a.type === "stamp") - (b.type === "stamp"));
    return [
      renderCrops(images, stampsLast, pages.zoomTo),
      unverified.length > 0 &&
        ui.createNote("Dashed orange boxes mark what is illegible, covered or outside the photo."),
      pages.nodes,
    ];
  }
  const renderOriginals = () => createZoomablePages(describePage("mobile"), describePage("standard")).nodes;
  if (!images.aligned) return { "As sent": renderOriginals };
  return {
    "Side by side": renderSideBySide,
    Overlay: () => createZoomablePages(describePage("overlay", createOverlays())).nodes,
    Fade: () => createFadeView(images, createOverlays()),
    "Matched points": () => createFigure(...describePage("points")),
    "As sent": renderOriginals,
  };
}

/** `images` is an item of a response's `evidence`, and `result` the corresponding item of its `pages`. */
export const createPageViewer = (images, result) => ui.createViewSwitcher("View", buildViews(images, result));

export function createUnpairedPageViewer({ image, mobile_page, standard_page }) {
  const [caption, explanation] = standard_page
    ? [`Scan page ${standard_page}`, "No photo shows this page. Photograph it, and compare again."]
    : [`Photo page ${mobile_page}`, "The scan does not have this page."];
  return createElement(
    "div.viewer",
    ui.createNotice("warning", "Missing page", explanation),
    createZoomablePages([caption, createLayerStack(createImage(image, caption))]).nodes,
  );
}
