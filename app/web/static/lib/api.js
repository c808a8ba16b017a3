// API requests. They use XMLHttpRequest because fetch does not report upload progress.

import { addPathPrefix } from "./dom.js";
import { getStoredKey, promptForKey } from "./keys.js";

const MAX_PAGE_SIZE = 1000;
const NETWORK_ERROR_MESSAGE =
  "The service did not respond. Check that it is running and that the selected files still exist, then try again.";

/** An error response, or a network error, which has status 0. */
export class ApiError extends Error {
  constructor({ status, code, detail, field, problems = [] }) {
    super(detail);
    Object.assign(this, { status, code, field, problems });
  }

  get needsKey() {
    return this.status === 401 || this.code === "insufficient_scope";
  }
}

/** Template tag that percent-encodes each value as one path segment. */
export const buildPath = (parts, ...values) =>
  String.raw(parts, ...values.map((value) => encodeURIComponent(value).replaceAll("%40", "@")));

function sendXhr(method, url, key, { query = {}, body, type = "json", headers = {}, onProgress, signal }) {
  const parameters = Object.entries(query)
    .flatMap(([name, values]) => [values].flat().map((value) => [name, value]))
    .filter(([, value]) => (value ?? "") !== "");
  const isJson = body !== undefined && !(body instanceof FormData || body instanceof Blob);
  return new Promise((resolve, reject) => {
    signal?.throwIfAborted();
    const xhr = new XMLHttpRequest();
    xhr.open(method, addPathPrefix(parameters.length ? `${url}?${new URLSearchParams(parameters)}` : url));
    xhr.responseType = type;
    if (type === "json") xhr.setRequestHeader("Accept", "application/json");
    if (isJson) xhr.setRequestHeader("Content-Type", "application/json");
    for (const [name, value] of Object.entries(headers)) xhr.setRequestHeader(name, value);
    if (key) xhr.setRequestHeader("Authorization", `Bearer ${key}`);
    if (onProgress) xhr.upload.onprogress = (event) => onProgress(event.loaded, event.total);
    xhr.onload = () => resolve(xhr);
    xhr.onerror = () => reject(new ApiError({ status: 0, detail: NETWORK_ERROR_MESSAGE }));
    xhr.onabort = () => reject(new DOMException("Cancelled", "AbortError"));
    signal?.addEventListener("abort", () => xhr.abort());
    xhr.send(isJson ? JSON.stringify(body) : body);
  });
}

async function parseError({ status, response }) {
  const isProblemBlob = response?.type === "application/problem+json";
  const body = isProblemBlob ? JSON.parse(await response.text()) : response;
  return new ApiError({ detail: `The service responded with status ${status}. Try again.`, ...body, status });
}

function getKeyPromptMessage(error, key) {
  if (error.status === 403) return `${error.message} Enter another key to continue.`;
  return key ? "That key is unknown or has been revoked." : "This service needs an API key.";
}

/** On an authentication error, prompts for an API key and retries, unless `skipKeyPrompt` is set. */
export async function sendRequest(method, url, options = {}) {
  for (;;) {
    const key = getStoredKey();
    const xhr = await sendXhr(method, url, key, options);
    if (xhr.status < 400) return xhr.response;
    const error = await parseError(xhr);
    if (!error.needsKey || options.skipKeyPrompt) throw error;
    if (key === getStoredKey() && !(await promptForKey(getKeyPromptMessage(error, key)))) throw error;
  }
}

export const getResource = (url, query, options) => sendRequest("GET", url, { query, ...options });

/** Fetches the newest `count` items of a paginated listing. */
export async function fetchListing(url, query, { count = Infinity, ...options } = {}) {
  const items = [];
  let cursor;
  do {
    const limit = Math.min(MAX_PAGE_SIZE, count - items.length);
    const page = await getResource(url, { ...query, limit, cursor }, options);
    items.push(...page.items);
    cursor = page.next;
  } while (cursor && items.length < count);
  return { items, hasMore: Boolean(cursor) };
}

/** Fetches the models of input kind `kind` that have a champion version. */
export async function fetchChampionModels(kind) {
  const { items } = await fetchListing("/v1/models", { kind });
  return items.filter((model) => model.champion);
}

export async function fetchExampleFile(name, signal) {
  return new File([await getResource(buildPath`/v1/examples/${name}`, {}, { type: "blob", signal })], name);
}
