"""Inference with the networks that `tools/matcher_training` trains.

`descriptors` and `reader` take one image. The others take the two aligned images after `normalize_lighting`,
and give these log odds for each output cell:

| network | stride | channels |
|---|---|---|
| `screening` | 8 | different; illegible |
| `verifier` | 4 | different; if so, differing ink in the standard image, and in the mobile image; illegible |
| `stamps` | 2 | rubber stamp or imprinter line; barcode label; handwriting that only the standard image has |
"""

import os
from functools import cache
from pathlib import Path
from typing import Any, Literal

import cv2
import numpy as np

from app.matching.vision.images import Array, normalize_lighting, pad_to_multiple

NetworkName = Literal["screening", "verifier", "stamps", "descriptors", "reader"]

# The side of a descriptor's cell in frame pixels, which are half as large as those of its input.
DESCRIPTOR_CELL_PX = 16
# Classes of the reader. Those above `UNKNOWN_CLASS` are Latin and Cyrillic characters, and 0 is blank paper.
UNKNOWN_CLASS, DIGIT_CLASSES = 1, list(range(2, 12))
# 0 shares its class with O, and 3 with the Cyrillic Ze.
LETTER_LIKE_CLASSES = [DIGIT_CLASSES[0], DIGIT_CLASSES[3]]

WEIGHTS_DIRECTORY = Path(__file__).with_name("weights")
# The stride of each network's deepest stage, which must divide the input's sides.
_SIZE_STEPS: dict[NetworkName, int] = {"screening": 8, "verifier": 8, "stamps": 16}


@cache
def _load_session(name: NetworkName) -> Any:
    # Official builds report to Microsoft unless this is set before they load.
    os.environ["ORT_DISABLE_TELEMETRY"] = "1"
    import onnxruntime

    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = 1
    # A memory pattern would be kept for every input size.
    options.enable_mem_pattern = False
    path = WEIGHTS_DIRECTORY / f"{name}.onnx"
    return onnxruntime.InferenceSession(path, options, providers=["CPUExecutionProvider"])


def run_network(name: NetworkName, standard: Array, mobile: Array) -> Array:
    """(channels, rows, columns) float32 from two uint8 RGB images of one size."""
    padded = [pad_to_multiple(image, _SIZE_STEPS[name]) for image in (standard, mobile)]
    planes = np.array([plane for image in padded for plane in cv2.split(image)])
    outputs: Array = _load_session(name).run(None, {"images": planes[None]})[0][0]
    stride = len(padded[0]) // outputs.shape[1]
    return outputs[:, : len(standard) // stride, : standard.shape[1] // stride]


def compute_descriptors(gray: Array) -> Array:
    """(rows, columns, channels) unit vectors for an image at pyramid level 1."""
    planes = normalize_lighting(gray)[None, None]
    outputs = _load_session("descriptors").run(None, {"images": planes})[0][0]
    descriptors: Array = np.ascontiguousarray(np.moveaxis(outputs / np.linalg.norm(outputs, axis=0), 0, 2))
    return descriptors


def run_reader(gray: Array) -> Array:
    """(rows, columns, channels) at stride 4: the logits of a character's center, and then of each class."""
    outputs = _load_session("reader").run(None, {"images": np.ascontiguousarray(gray)[None, None]})[0][0]
    return np.ascontiguousarray(np.moveaxis(outputs, 0, 2))
