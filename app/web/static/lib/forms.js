// Forms that send an API request: progress, cancellation, errors and the result.

import { createElement, setChildren } from "./dom.js";
import { formatBytes } from "./format.js";
import { renderError } from "./page.js";
import { createButton, createProgressBar, setProgress } from "./widgets.js";

/** An error message starts with the field's API name, which users know only by its label. */
function replaceFieldNameWithLabel(error, form) {
  const label = form.elements[error.field]?.labels?.[0]?.querySelector(".label");
  if (label) error.message = error.message.replace(`${error.field}:`, `${label.textContent}:`);
}

/**
 * On submit, shows the nodes that `submitForm({signal, onProgress})` returns in `output`. Editing an input
 * aborts the request and clears the result, so that a result is never shown beside different inputs.
 * Returns `runFormAction(loadingText, action)`, which runs another action likewise, such as loading an example.
 */
export function connectForm(form, { loadingText, errorTitle, output, submitForm }) {
  const alerts = createElement("div", { role: "alert" });
  const status = createElement("div.loading");
  form.append(status, alerts);
  let controller = null;

  function abortRequest() {
    controller?.abort();
    controller = null;
    form.removeAttribute("aria-busy");
    setChildren(status);
  }

  function clearResult() {
    abortRequest();
    setChildren(alerts);
    if (!output) return;
    for (const link of output.querySelectorAll("a[href^='blob:']")) URL.revokeObjectURL(link.href);
    setChildren(output);
  }

  function cancelSubmission() {
    abortRequest();
    form.querySelector("[type=submit]").focus();
  }

  async function runFormAction(text, action) {
    clearResult();
    controller = new AbortController();
    const { signal } = controller;
    const bar = createProgressBar();
    const stage = createElement("span", { role: "status" }, text);
    const uploadedSize = createElement("span.muted");
    setChildren(status, bar, stage, uploadedSize, createButton("Cancel", cancelSubmission));
    form.setAttribute("aria-busy", "true");

    function onProgress(done, total) {
      setProgress(bar, done, done < total ? total : 0);
      stage.textContent = done < total ? "Uploading…" : text;
      uploadedSize.textContent = done < total ? `${formatBytes(done)} of ${formatBytes(total)}` : "";
    }

    try {
      const response = await action({ signal, onProgress });
      if (signal.aborted) return;
      abortRequest();
      if (!output) return;
      setChildren(output, response).focus({ preventScroll: true });
      output.scrollIntoView();
    } catch (error) {
      if (signal.aborted) return;
      abortRequest();
      replaceFieldNameWithLabel(error, form);
      setChildren(alerts, renderError(error, errorTitle)).scrollIntoView({ block: "nearest" });
    }
  }

  form.addEventListener("input", clearResult);
  // The browser cannot show a validation message inside a closed <details>.
  form.addEventListener("invalid", ({ target }) => target.closest("details")?.setAttribute("open", ""), true);
  form.addEventListener("submit", (event) => {
    event.preventDefault();
    if (!controller) runFormAction(loadingText, submitForm);
  });
  return runFormAction;
}

/** Builds a multipart body from the fields `names` of `form`. */
export function buildMultipartBody(form, ...names) {
  const [formData, body] = [new FormData(form), new FormData()];
  for (const [name, value] of formData) if (names.includes(name)) body.append(name, value);
  return body;
}
