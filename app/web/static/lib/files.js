// File inputs with drag and drop.

import { ApiError } from "./api.js";
import { createElement, getElement, setChildren } from "./dom.js";
import { formatBytes, formatCount } from "./format.js";
import { runAction } from "./page.js";
import { createNotice } from "./widgets.js";

// The entries of the last drop on each `multiple` input. Unlike files, they can be read after an edit.
const droppedEntries = new WeakMap();

export const setFile = (input, file) => setFiles(input, file ? [file] : []);

export function setFiles(input, files, entries) {
  const dataTransfer = new DataTransfer();
  for (const file of files) dataTransfer.items.add(file);
  input.files = dataTransfer.files;
  input.dispatchEvent(new Event("input", { bubbles: true }));
  droppedEntries.set(input, entries);
}

const isHiddenPath = (path) => /(^|\/)\./.test(path);

/** Reads the files of a dropped entry recursively. Each file is named by its relative path. */
async function readEntryFiles(entry) {
  if (isHiddenPath(entry.name)) return [];
  if (entry.isFile) return [new File([await new Promise(entry.file.bind(entry))], entry.fullPath.slice(1))];
  const reader = entry.createReader();
  const readEntryBatch = () => new Promise(reader.readEntries.bind(reader));
  const entries = [];
  for (let batch = await readEntryBatch(); batch.length; batch = await readEntryBatch())
    entries.push(...batch);
  return (await Promise.all(entries.map(readEntryFiles))).flat();
}

const readAllEntries = async (entries) => (await Promise.all(entries.map(readEntryFiles))).flat();

/**
 * Returns the current contents of the files of `input`. A browser cannot read a file that was edited after it
 * was selected, so dropped files are read again; for others, `input` is cleared and an `ApiError` is thrown.
 */
export async function readCurrentFiles(input) {
  try {
    if (droppedEntries.get(input)?.length) return await readAllEntries(droppedEntries.get(input));
    await Promise.all([...input.files].map((file) => file.slice(0, 1).arrayBuffer()));
    return [...input.files];
  } catch {
    input.value = "";
    droppedEntries.delete(input);
    showSelectedFiles(input);
    throw new ApiError({
      detail: "A file changed or moved after you selected it. Select it again, then retry.",
    });
  }
}

/** Opens a directory picker and sets `input` to the directory's files, named by relative path. */
export function chooseDirectory(input) {
  const picker = createElement("input", { type: "file", webkitdirectory: true });
  picker.onchange = () => {
    const visibleFiles = [...picker.files].filter((file) => !isHiddenPath(file.webkitRelativePath));
    const renamedFiles = visibleFiles.map((file) => new File([file], file.webkitRelativePath));
    setFiles(input, renamedFiles);
  };
  picker.click();
}

function showSelectedFiles(input) {
  const zone = input.closest(".dropzone");
  const files = [...input.files];
  const name = files.length === 1 ? files[0].name : formatCount(files.length, "file");
  const size = files.reduce((total, file) => total + file.size, 0);
  zone.classList.toggle("filled", files.length > 0);
  zone.querySelector(".selection").textContent = files.length ? `${name} (${formatBytes(size)})` : "";
}

function renderDropError(files, hasDirectory, maxFileCount) {
  if (hasDirectory)
    return createNotice("warning", "That is a directory", "Open it, and drop a file from inside.");
  return (
    files.length > maxFileCount &&
    createNotice(
      "warning",
      "Too many files",
      `This page takes ${formatCount(maxFileCount, "file")} at a time.`,
    )
  );
}

/**
 * Several files dropped together fill the inputs of `form` in order; a single file fills the input under the
 * pointer, or else the first empty one. A form's only `multiple` input takes all files, and directories too. Of
 * two such inputs, the one under the pointer takes all files; elsewhere the second takes the last file.
 */
export function enableFileDrop(form) {
  const inputs = [...form.querySelectorAll(".dropzone input")];
  function highlightInput(target) {
    for (const input of inputs) input.classList.toggle("over", input === target);
  }
  for (const input of inputs) {
    input.addEventListener("input", () => showSelectedFiles(input));
    input.addEventListener("input", () => droppedEntries.delete(input));
    // Back navigation restores the inputs without an input event.
    addEventListener("pageshow", () => showSelectedFiles(input));
  }

  document.addEventListener("dragleave", () => highlightInput(null));
  document.addEventListener("dragover", (event) => {
    if (!event.dataTransfer.types.includes("Files")) return;
    event.preventDefault();
    highlightInput(event.target);
  });
  document.addEventListener("drop", (event) => {
    const files = [...event.dataTransfer.files];
    if (!files.length) return;
    event.preventDefault();
    highlightInput(null);
    const entries = [...event.dataTransfer.items].map((item) => item.webkitGetAsEntry()).filter(Boolean);
    const hasDirectory = entries.some((entry) => entry.isDirectory);
    if (inputs.length === 1 && inputs[0].multiple) {
      runAction("The directory could not be read", async () =>
        setFiles(inputs[0], hasDirectory ? await readAllEntries(entries) : files, entries),
      );
      return;
    }
    const dropError = renderDropError(files, hasDirectory, inputs[0].multiple ? Infinity : inputs.length);
    setChildren(getElement("page-alerts"), dropError);
    if (dropError) return;
    const targetInput = inputs.includes(event.target)
      ? event.target
      : inputs.find((input) => !input.files.length);
    if (inputs[0].multiple && files.length > 1) {
      if (inputs.includes(event.target)) return setFiles(event.target, files);
      setFiles(inputs[0], files.slice(0, -1));
      return setFile(inputs[1], files.at(-1));
    }
    const targets = files.length > 1 ? inputs : [targetInput ?? inputs[0]];
    for (const [index, input] of targets.entries()) setFile(input, files[index]);
  });
}
