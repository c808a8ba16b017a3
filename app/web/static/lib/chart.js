// SVG charts. They are rendered at their pixel size, so that text stays readable on any screen.

import { computeAxis, createScale } from "./axis.js";
import { createElement, createSvg, setChildren } from "./dom.js";

const CHARACTER_WIDTH = 7;
const DEFAULT_HEIGHT = 320;
const LINE_HEIGHT = 18;

function createMarkFactories(x, y) {
  const formatPoints = (xs, ys) => xs.map((value, index) => `${x(value)},${y(ys[index])}`);
  const createTooltip = (text) => text && createSvg("title", text);
  return {
    drawLine: (xs, ys, className) =>
      createSvg(`polyline.line.${className}`, { points: formatPoints(xs, ys).join(" ") }),
    drawBand: (xs, lows, highs, className) =>
      createSvg(`polygon.area.${className}`, {
        points: [...formatPoints(xs, lows), ...formatPoints(xs, highs).reverse()].join(" "),
      }),
    drawDot: (xValue, yValue, className, text, radius = 3.5) =>
      createSvg(`circle.dot.${className}`, { cx: x(xValue), cy: y(yValue), r: radius }, createTooltip(text)),
    drawText: (xValue, yValue, text) => createSvg("text.start", { x: x(xValue), y: y(yValue) + 4 }, text),
    drawBox: ([left, right], [bottom, top], className, attributes = {}) =>
      createSvg(`rect.area.${className}`, {
        x: x(left),
        y: y(top),
        width: x(right) - x(left),
        height: y(bottom) - y(top),
        ...attributes,
      }),
  };
}

const estimateLabelWidth = ({ ticks }) =>
  CHARACTER_WIDTH * Math.max(0, ...ticks.map((tick) => tick.text.length));

/** Returns the axis with the most ticks whose labels do not overlap. */
function computeHorizontalAxis(spec, availableWidth) {
  for (let stepCount = Math.min(10, Math.floor(availableWidth / 45)); ; stepCount -= 1) {
    const candidate = computeAxis(spec, stepCount);
    const labelsWidth = (estimateLabelWidth(candidate) + 10) * (candidate.ticks.length - 1);
    if (stepCount <= 2 || labelsWidth <= availableWidth) return candidate;
  }
}

function renderPlot({ title, x: xSpec, y: ySpec, height = DEFAULT_HEIGHT, drawMarks }, width) {
  const [top, bottom] = [10, height - 2 * LINE_HEIGHT - 6];
  const vertical = computeAxis(ySpec, Math.round((bottom - top) / (ySpec.tight ? 25 : 36)));
  const left = estimateLabelWidth(vertical) + 10 + (ySpec.label ? LINE_HEIGHT + 2 : 0);
  const horizontal = computeHorizontalAxis(xSpec, width - left - 20);
  const right = width - Math.max(10, xSpec.names ? 0 : estimateLabelWidth(horizontal) / 2 + 2);
  const [x, y] = [createScale(horizontal, left, right), createScale(vertical, bottom, top)];
  const middle = (top + bottom) / 2;
  return createSvg(
    "svg",
    { width, height, role: "img", "aria-label": title },
    horizontal.ticks.map(({ value, text }) => [
      createSvg("line.grid", { x1: x(value), x2: x(value), y1: top, y2: bottom + 4 }),
      createSvg("text", { x: x(value), y: bottom + LINE_HEIGHT }, text),
    ]),
    vertical.ticks.map(({ value, text }) => [
      createSvg("line.grid", { x1: left - 4, x2: right, y1: y(value), y2: y(value) }),
      createSvg("text.end", { x: left - 8, y: y(value) + 4 }, text),
    ]),
    createSvg("line.axis", { x1: left, x2: right, y1: bottom, y2: bottom }),
    createSvg("text.title", { x: (left + right) / 2, y: height - 5 }, xSpec.label),
    createSvg("text.title", { x: 12, y: middle, transform: `rotate(-90 12 ${middle})` }, ySpec.label),
    drawMarks({
      ...createMarkFactories(x, y),
      xRange: [horizontal.low, horizontal.high],
      yRange: [vertical.low, vertical.high],
    }),
  );
}

const LEGEND_SYMBOLS = {
  line: ["line", { x2: 20, y1: 6, y2: 6 }],
  area: ["rect", { width: 20, height: 12 }],
  dot: ["circle", { cx: 10, cy: 6, r: 3.5 }],
};

function createLegendItem([shape, className, text]) {
  const [tag, geometry] = LEGEND_SYMBOLS[shape];
  const symbol = createSvg(tag, { class: `${shape} ${className}`, ...geometry });
  return createElement(
    "li",
    createSvg("svg", { width: 20, height: 12, "aria-hidden": "true" }, symbol),
    text,
  );
}

/** Each entry is [shape, CSS class, text], where shape is `line`, `area` or `dot`. */
export const createLegend = (entries) =>
  createElement("ul.legend", entries.filter(Boolean).map(createLegendItem));

/**
 * `spec.x` and `spec.y` are arguments of `computeAxis`, plus a `label`. `spec.drawMarks` receives the mark
 * factories, which take data coordinates, and the axis ranges `xRange` and `yRange`.
 */
export function createChart(spec) {
  const { title, note, legendEntries, height = DEFAULT_HEIGHT } = spec;
  const plot = createElement("div.plot");
  plot.style.height = `${height}px`;
  new ResizeObserver(([{ contentRect }]) => {
    if (contentRect.width) setChildren(plot, renderPlot(spec, Math.floor(contentRect.width)));
  }).observe(plot);
  const caption = createElement(
    "figcaption",
    createElement("h3", title),
    note && createElement("p.muted", note),
  );
  return createElement("figure.chart", caption, plot, legendEntries && createLegend(legendEntries));
}

export const createChartGrid = (size, ...content) => createElement(`div.charts.${size}`, content);
