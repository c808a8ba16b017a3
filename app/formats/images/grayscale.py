"""Converts any pixel format to 8-bit grayscale or RGB, applies EXIF orientation and resizes images."""

from typing import Any

import cv2
import numpy as np
from numpy.typing import NDArray
from PIL import Image

GrayImage = NDArray[np.uint8]
Pixels = NDArray[np.uint8]  # (height, width) for grayscale, or (height, width, 3) for RGB
Size = tuple[int, int]  # width, height

_STRIP_PIXEL_COUNT = 2**22
# A4 at 600 dpi has 35 megapixels.
_MAX_COLOR_PIXEL_COUNT = 36_000_000

# EXIF orientation -> (whether to transpose first, the `cv2.flip` code)
_ORIENTATION_TRANSFORMS = {
    2: (False, 1),
    3: (False, -1),
    4: (False, 0),
    5: (True, None),
    6: (True, 1),
    7: (True, -1),
    8: (True, 0),
}


def fit_size(size: Size, long_side: int) -> Size:
    """Return `size` scaled so that its longer side is `long_side`."""
    scale = long_side / max(size)
    return max(1, round(size[0] * scale)), max(1, round(size[1] * scale))


def resize_image(pixels: Pixels, size: Size) -> Pixels:
    """Resize by halving and then interpolating, which approximates `INTER_AREA` at a tenth of its cost."""
    result: NDArray[Any] = pixels
    while result.shape[1] >= 2 * size[0] and result.shape[0] >= 2 * size[1]:
        height, width = result.shape[0] // 2, result.shape[1] // 2
        result = cv2.resize(result[: 2 * height, : 2 * width], (width, height), interpolation=cv2.INTER_AREA)
    if (result.shape[1], result.shape[0]) != size:
        result = cv2.resize(result, size)
    return result


def swaps_axes(orientation: int) -> bool:
    return orientation in _ORIENTATION_TRANSFORMS and _ORIENTATION_TRANSFORMS[orientation][0]


def apply_orientation(pixels: Pixels, orientation: int) -> Pixels:
    transpose, flip = _ORIENTATION_TRANSFORMS.get(orientation, (False, None))
    transposed: NDArray[Any] = cv2.transpose(pixels) if transpose else pixels
    return transposed if flip is None else np.asarray(cv2.flip(transposed, flip))


def composite_on_white(pixels: Pixels, alpha: GrayImage) -> Pixels:
    opacity = alpha if pixels.ndim == 2 else cv2.merge([alpha] * 3)
    return ~np.asarray(cv2.multiply(~pixels, opacity, scale=1 / 255), np.uint8)


def convert_to_uint8(samples: NDArray[Any]) -> Pixels:
    """Convert to uint8. The white level follows the bits in use, since scanners store 10 to 14 unscaled."""
    if samples.dtype.kind == "f":
        samples = np.nan_to_num(samples, posinf=0, neginf=0)
    max_value = float(samples.max())
    is_unit_range = samples.dtype.kind == "f" and max_value < 2
    white_level = 1 if is_unit_range else 2 ** max(8, int(max_value).bit_length()) - 1
    native_samples = samples.astype(samples.dtype.newbyteorder("="), copy=False)
    return np.asarray(
        cv2.convertScaleAbs(
            native_samples if samples.dtype.kind == "u" else native_samples.clip(0), alpha=255 / white_level
        )
    )


def should_keep_color(size: Size) -> bool:
    """Return whether an image that is decoded at `size` is small enough to hold in three channels."""
    return size[0] * size[1] <= _MAX_COLOR_PIXEL_COUNT


def convert_to_array(image: Image.Image) -> Pixels:
    """Return `image`, in any Pillow mode, composited over white."""
    if image.mode.startswith(("I", "F")):
        samples = np.asarray(image)
        gray = convert_to_uint8(samples)
        if "transparency" in image.info:
            gray[samples == image.info["transparency"]] = 255
        return gray
    image.load()
    mode = "RGB" if image.mode not in ("1", "L", "LA", "LAB") and should_keep_color(image.size) else "L"
    if image.width * image.height <= _STRIP_PIXEL_COUNT:
        return _convert_mode(image, mode)
    # Convert in strips, since Pillow's conversions would allocate several copies of a large image.
    pixels = np.empty((image.height, image.width, 3)[: 2 if mode == "L" else 3], np.uint8)
    strip_height = max(1, _STRIP_PIXEL_COUNT // image.width)
    for top in range(0, image.height, strip_height):
        bottom = min(top + strip_height, image.height)
        pixels[top:bottom] = _convert_mode(image.crop((0, top, image.width, bottom)), mode)
    return pixels


def _convert_mode(image: Image.Image, mode: str) -> Pixels:
    if image.has_transparency_data:
        color = image if image.mode in ("RGBA", "LA") else image.convert("RGBA")
        return composite_on_white(np.asarray(color.convert(mode)), np.asarray(color.getchannel("A")))
    if image.mode == "LAB":
        return np.asarray(image.getchannel("L"))
    return np.asarray(image if image.mode == mode else image.convert(mode))
