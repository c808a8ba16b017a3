// The preview of a selected scan, where the examiner confirms or moves the face and excludes damage.

import { sendRequest } from "../lib/api.js";
import { createElement, setChildren } from "../lib/dom.js";
import * as ui from "../lib/widgets.js";

const MM_PER_UNIT = { mm: 1, cm: 10, m: 1000, inches: 25.4 };
const FACE_RADIUS_MM = 17;

const formatNumbers = (numbers) => numbers.map((value) => Number(value.toPrecision(7))).join(", ");

const parseNumbers = (text) =>
  text
    .split(/[\s,]+/)
    .filter(Boolean)
    .map(Number);

const isValidTuple = (numbers, length) => numbers.length === length && numbers.every(Number.isFinite);

/** Shows the file of `input` in `container`. `unitsSelect` gives the file's units. */
export function createScanEditor(input, container, unitsSelect) {
  const createTextInput = (placeholder) => createElement("input", { placeholder, autocomplete: "off" });
  const [faceInput, excludeInput, cropInput] = ["x, y, z", "x, y, z, radius; …", "x, y, z, radius"].map(
    createTextInput,
  );
  const toolSelect = ui.createSelect([
    ["none", "Do nothing"],
    ["face", "Move the face there"],
    ...[3, 5, 8].map((radius) => [radius, `Exclude ${radius} mm around it`]),
  ]);
  const toolRow = createElement("div.fields", ui.createField("A click on the bone will", toolSelect));
  const status = createElement("p", { role: "status" });
  const stage = createElement("div");
  const confirmButton = ui.createButton("Confirm the face", () =>
    setMark(faceInput, formatNumbers(face.center)),
  );
  let [face, viewer, controller] = [null, null, null];

  const getExclusions = () => excludeInput.value.split(";").filter((text) => text.trim());
  // A GLB or 3MF file may declare its own units, which the radius of a located face reflects.
  const getUnitsPerMm = () => (face ? face.radius / FACE_RADIUS_MM : 1 / MM_PER_UNIT[unitsSelect.value]);

  function setMark(target, text) {
    target.value = text;
    target.dispatchEvent(new Event("input", { bubbles: true }));
  }

  function showMarks() {
    const center = parseNumbers(faceInput.value);
    const isMarked = isValidTuple(center, 3);
    const isConfirmed = face && faceInput.value === formatNumbers(face.center);
    const markedFace = isMarked && !isConfirmed ? { center, radius: FACE_RADIUS_MM * getUnitsPerMm() } : face;
    const exclusions = getExclusions().map(parseNumbers);
    viewer?.showMarks(
      markedFace,
      exclusions.filter((sphere) => isValidTuple(sphere, 4)),
    );
    toolRow.hidden = !viewer;
    confirmButton.hidden = !viewer || !face || isMarked;
    const [bone, color] = [face?.side ? ` on a ${face.side} bone` : "", viewer ? " It is blue." : ""];
    if (isMarked) status.textContent = isConfirmed ? "You confirmed the face." : "You marked the face.";
    else if (face) status.textContent = `The face was found${bone}.${color}`;
  }

  function applyTool(point) {
    if (toolSelect.value === "face") setMark(faceInput, formatNumbers(point));
    else if (toolSelect.value !== "none") {
      const sphere = formatNumbers([...point, toolSelect.value * getUnitsPerMm()]);
      setMark(excludeInput, [...getExclusions(), sphere].join(";"));
    }
  }

  async function loadPreview() {
    controller?.abort();
    viewer?.disposeViewer();
    [face, viewer, controller] = [null, null, new AbortController()];
    const { signal } = controller;
    setChildren(stage);
    container.hidden = !input.files.length;
    if (container.hidden) return;
    showMarks();
    status.textContent = "Looking for the face…";
    const body = new FormData();
    body.append("mesh", input.files[0]);
    try {
      const query = { units: unitsSelect.value, crop: cropInput.value };
      const [preview, { createBoneViewer }] = await Promise.all([
        sendRequest("POST", "/v1/age/preview", { query, body, signal }),
        import("./bone-viewer.js"),
      ]);
      if (signal.aborted) return;
      face = preview.face;
      status.textContent = preview.message;
      viewer = createBoneViewer(preview, applyTool);
      setChildren(
        stage,
        viewer.canvas,
        ui.createNote("Drag to rotate, scroll to zoom, and drag with the right button to pan."),
      );
    } catch (error) {
      if (signal.aborted) return;
      setChildren(stage, ui.createNote(`The scan cannot be shown: ${error.message}`));
      status.textContent = "";
    }
    showMarks();
  }

  function clearMarks() {
    for (const target of [faceInput, excludeInput]) setMark(target, "");
  }

  setChildren(
    container,
    stage,
    status,
    toolRow,
    ui.createActionRow(confirmButton, ui.createButton("Clear my marks", clearMarks)),
    createElement(
      "details",
      createElement("summary", "Coordinates, in the file’s own units"),
      createElement(
        "div.fields",
        ui.createField("Centre of the face", faceInput),
        ui.createField("Excluded areas", excludeInput),
        ui.createField("Use only this sphere", cropInput),
      ),
    ),
  );
  // Choosing a tool changes no input of the estimate, so it must not clear the result.
  toolSelect.addEventListener("input", (event) => event.stopPropagation());
  for (const target of [faceInput, excludeInput]) target.addEventListener("input", showMarks);
  for (const target of [cropInput, unitsSelect]) target.addEventListener("change", loadPreview);
  input.addEventListener("input", () => {
    for (const target of [faceInput, excludeInput, cropInput]) target.value = "";
    loadPreview();
  });

  return {
    getFile: () => input.files[0],
    getDetectedSide: () => face?.side,
    /** Returns the scan's query parameters, each named with `prefix`. */
    buildQuery: (prefix) => ({
      [`${prefix}face`]: faceInput.value,
      [`${prefix}exclude`]: getExclusions(),
      [`${prefix}crop`]: cropInput.value,
    }),
  };
}
