// The API key: requested after an authentication error, and kept in the tab's session storage.

import { getElement } from "./dom.js";

const STORAGE_KEY = "samplewise-key";
let pendingPrompt = null;

export const getStoredKey = () => sessionStorage.getItem(STORAGE_KEY);

/** Resolves to whether a key was entered. Concurrent requests share one dialog. */
export function promptForKey(reason) {
  pendingPrompt ??= new Promise((resolve) => {
    const dialog = getElement("key-dialog");
    const form = dialog.querySelector("form");
    getElement("key-reason").textContent = reason;
    dialog.returnValue = "";
    dialog.onclose = () => {
      const isSubmitted = dialog.returnValue === "use";
      if (isSubmitted) sessionStorage.setItem(STORAGE_KEY, form.elements.key.value.trim());
      form.reset();
      updateForgetKeyButton();
      pendingPrompt = null;
      resolve(isSubmitted);
    };
    getElement("key-cancel").onclick = () => dialog.close();
    dialog.showModal();
  });
  return pendingPrompt;
}

export function updateForgetKeyButton() {
  const button = getElement("forget-key");
  button.hidden = !getStoredKey();
  button.onclick = () => {
    sessionStorage.removeItem(STORAGE_KEY);
    location.reload();
  };
}
