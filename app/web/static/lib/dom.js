// Element creation for all pages. A string always becomes a text node, never markup.

const SVG_NAMESPACE = "http://www.w3.org/2000/svg";

// This module's URL is PREFIX/static/HASH/lib/dom.js.
const PATH_PREFIX = new URL("../../..", import.meta.url).pathname.slice(0, -1);

/** Returns `url`, with the service's path prefix if it is an absolute path. */
export const addPathPrefix = (url) => (url.startsWith("/") ? PATH_PREFIX + url : url);

export const navigateTo = (path) => location.assign(addPathPrefix(path));

const isPresent = (value) => value !== null && value !== undefined && value !== false;

function buildElement(createNode, selector, content) {
  const [tag, ...classNames] = selector.split(".");
  const node = createNode(tag);
  if (classNames.length) node.classList.add(...classNames);
  const attributes = content[0]?.constructor === Object ? content.shift() : {};
  for (const [name, value] of Object.entries(attributes)) {
    if (typeof value === "function") node.addEventListener(name.replace(/^on/, ""), value);
    else if (name === "href" && value) node.setAttribute(name, addPathPrefix(value));
    else if (isPresent(value)) node.setAttribute(name, value === true ? "" : value);
  }
  return setChildren(node, content);
}

/** Replaces the children of `node`. Arrays are flattened; null, undefined and false are skipped. */
export function setChildren(node, ...children) {
  node.replaceChildren(...children.flat(Infinity).filter(isPresent));
  return node;
}

/** `selector` is a tag with optional classes, such as `p.muted`. `content` is optional attributes, then children. */
export const createElement = (selector, ...content) =>
  buildElement((tag) => document.createElement(tag), selector, content);

export const createSvg = (selector, ...content) =>
  buildElement((tag) => document.createElementNS(SVG_NAMESPACE, tag), selector, content);

export const getElement = (id) => document.getElementById(id);

/** Returns the last segment of the page's path, such as `bones@2` in `/models/bones@2`. */
export const getPathParameter = () => decodeURIComponent(location.pathname.split("/").pop());

export function setHeading(text) {
  document.querySelector("h1").textContent = text;
  document.title = `${text} · Samplewise`;
}
