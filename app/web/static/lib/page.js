// Page initialization and error display.

import { ApiError } from "./api.js";
import { getElement, setChildren } from "./dom.js";
import { updateForgetKeyButton } from "./keys.js";
import { createButton, createErrorNotice } from "./widgets.js";

export function renderError(error, title) {
  if (!(error instanceof ApiError)) {
    reportError(error);
    return createErrorNotice("The page could not render the response", String(error));
  }
  if (error.status === 401)
    return createErrorNotice(title, "This service needs an API key. Try again to enter one.");
  return createErrorNotice(title, error.message, error.problems);
}

/** Runs `action` outside a form. An error is shown under `title` at the top of the page. */
export async function runAction(title, action) {
  const alerts = setChildren(getElement("page-alerts"));
  try {
    await action();
  } catch (error) {
    setChildren(alerts, renderError(error, title)).scrollIntoView({ block: "nearest" });
  }
}

export async function startPage(loadPage) {
  updateForgetKeyButton();
  await runAction("This page could not be loaded", loadPage);
  getElement("page-alerts").firstChild?.append(createButton("Try again", () => location.reload()));
  getElement("main").removeAttribute("aria-busy");
}
