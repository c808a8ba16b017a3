"""Pages of HEIC files, through the optional `heic` extra."""

from collections.abc import Iterator
from contextlib import contextmanager
from functools import partial
from pathlib import Path
from typing import Any

import cv2
import numpy as np

from app.core.errors import UnsupportedFormat
from app.formats.images.grayscale import Pixels, composite_on_white, convert_to_uint8, should_keep_color
from app.formats.images.source import PageSource, check_page_count, check_pixels, translate_decoder_errors


@contextmanager
def open_heic_pages(path: Path) -> Iterator[list[PageSource]]:
    with translate_decoder_errors("HEIC"):
        sizes = [image.size for image in _open_heif(path)]
    check_page_count(len(sizes))
    for size in sizes:
        check_pixels(size)
    yield [PageSource(size, partial(_decode_page, path, index)) for index, size in enumerate(sizes)]


def _open_heif(path: Path) -> Any:
    try:
        import pillow_heif
    except ImportError as error:
        raise UnsupportedFormat(
            "this service was installed without HEIC support; send a JPEG, or install `samplewise[heic]`",
            code="heic_not_installed",
        ) from error
    return pillow_heif.open_heif(path, convert_hdr_to_8bit=True)


def _decode_page(path: Path, index: int, _long_side: int) -> Pixels:
    """Reopen the file, since an open one retains its color pixels. libheif applies the orientation."""
    image = _open_heif(path)[index]
    pixels = np.asarray(image)[: image.size[1], : image.size[0]]
    if pixels.dtype != np.uint8:  # Monochrome images keep their bit depth.
        pixels = convert_to_uint8(pixels)
    if pixels.ndim == 2:
        return pixels.copy()
    if pixels.shape[2] < 3:
        opaque = pixels[..., 0].copy()
    elif should_keep_color(image.size):
        opaque = pixels[..., :3].copy()
    else:
        opaque = np.asarray(cv2.cvtColor(pixels, cv2.COLOR_RGB2GRAY))
    return composite_on_white(opaque, np.ascontiguousarray(pixels[..., -1])) if image.has_alpha else opaque
