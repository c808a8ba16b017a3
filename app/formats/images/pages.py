"""Opens a document of any supported format as a sequence of upright pages.

with open_document(path) as pages:
    overview = pages[0].render(1000)
"""

import re
from collections.abc import Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager
from pathlib import Path

import cv2
import numpy as np

from app.core.errors import LimitExceeded, UnreadableFile, UnsupportedFormat
from app.formats.images.camera_raw import check_raw_signature
from app.formats.images.grayscale import GrayImage, Pixels, Size, fit_size, resize_image
from app.formats.images.heic import open_heic_pages
from app.formats.images.pdf import open_pdf_pages
from app.formats.images.raster import open_raster_pages
from app.formats.images.source import (
    MAX_DOCUMENT_PIXELS,
    MAX_FILE_BYTES,
    PageSource,
    translate_decoder_errors,
)

_SIGNATURES = {
    "JPEG": rb"\xff\xd8\xff",
    "PNG": rb"\x89PNG",
    "TIFF": rb"II[*+]\0|MM\0[*+]",
    "WebP": rb"RIFF....WEBP",
    "BMP": rb"BM.{12}[\x0c-\x7c]\0\0\0",
    "GIF": rb"GIF8[79]a",
    "AVIF": rb"....ftyp(.{4}){0,6}?avi[fs]",
    "JPEG 2000": rb"\0\0\0\x0cjP  |\xff\x4f\xff\x51",
    "PNM": rb"P[456]\s+[#\d]",
    "HEIC": rb"....ftyp(hei[cxms]|hev[cxms]|mif1|msf1)",
    "PDF": rb".*%PDF-",  # PDF readers accept leading bytes before the header.
}
# These take precedence, because a container may have a PDF's signature in its first bytes.
_UNSUPPORTED_SIGNATURES = {
    "JPEG XL": rb"\xff\x0a|\0\0\0\x0cJXL ",
    "DICOM": rb".{128}DICM",
    "Photoshop": rb"8BPS",
    "DjVu": rb"AT&TFORM",
    "plain-text PNM": rb"P[123]\s+[#\d]",
    "ZIP or Office": rb"PK\x03\x04",
}
_HEADER_BYTES = 1024
_MAX_CACHED_BYTES = 48_000_000
_MAX_CACHED_LONG_SIDE = 5000


class DocumentPage:
    """A page that is decoded on first use. Returned images are cached, so copy one before modifying it."""

    def __init__(self, source: PageSource, format_name: str, cache: dict[DocumentPage, Pixels]) -> None:
        self._source = source
        self._format_name = format_name
        self._cache = cache

    @property
    def size(self) -> Size:
        """The upright width and height in square pixels, at the file's native resolution."""
        return self._source.size

    def render(self, long_side: int) -> GrayImage:
        """Render in grayscale with `long_side` pixels on the longer side, or the native size if smaller."""
        long_side = min(long_side, max(self.size))
        pixels = self._get_pixels(long_side)
        gray = pixels if pixels.ndim == 2 else np.asarray(cv2.cvtColor(pixels, cv2.COLOR_RGB2GRAY), np.uint8)
        return resize_image(gray, fit_size(self.size, long_side))

    def render_at_least(self, long_side: int) -> Pixels:
        """Render in RGB at the cheapest size of at least `long_side`. A larger request decodes again."""
        pixels = self._get_pixels(long_side)
        return pixels if pixels.ndim == 3 else np.asarray(cv2.cvtColor(pixels, cv2.COLOR_GRAY2RGB))

    def _get_pixels(self, long_side: int) -> Pixels:
        long_side = min(long_side, max(self.size))
        pixels = self._cache.pop(self, None)
        if pixels is None or max(pixels.shape[:2]) < long_side:
            pixels = self._decode(long_side)
        while self._cache and sum(image.size for image in self._cache.values()) > _MAX_CACHED_BYTES:
            del self._cache[next(iter(self._cache))]
        self._cache[self] = pixels
        return pixels

    def _decode(self, long_side: int) -> Pixels:
        with translate_decoder_errors(self._format_name):
            pixels = self._source.decode(long_side)
        cached_side = max(long_side, min(max(pixels.shape[:2]), max(self.size), _MAX_CACHED_LONG_SIDE))
        width, height = fit_size(self.size, cached_side)
        is_off_by_rounding = abs(pixels.shape[1] - width) <= 1 and abs(pixels.shape[0] - height) <= 1
        if not (is_off_by_rounding and max(pixels.shape[:2]) >= long_side):
            pixels = resize_image(pixels, (width, height))
        pixels.flags.writeable = False
        return pixels


@contextmanager
def open_document(path: Path) -> Iterator[Sequence[DocumentPage]]:
    """Yield at least one page. Limits are checked on opening; rendering a damaged page may still raise."""
    format_name = _detect_format(path)
    with _open_page_sources(path, format_name) as sources:
        if not sources:
            raise UnreadableFile("the file has no page, or only a thumbnail; send the full-resolution image")
        if sum(source.size[0] * source.size[1] for source in sources) > MAX_DOCUMENT_PIXELS:
            raise LimitExceeded(
                f"the pages have more than {MAX_DOCUMENT_PIXELS // 10**6} megapixels together; "
                "split the file or save it at a lower resolution",
                code="too_many_pixels",
            )
        cache: dict[DocumentPage, Pixels] = {}
        try:
            yield [DocumentPage(source, format_name, cache) for source in sources]
        finally:
            cache.clear()  # Break the reference cycle between the pages and their cache.


def _detect_format(path: Path) -> str:
    if path.stat().st_size > MAX_FILE_BYTES:
        raise LimitExceeded(
            f"the file is larger than {MAX_FILE_BYTES // 2**20} MiB; split it or save it compressed",
        )
    with path.open("rb") as file:
        header = file.read(_HEADER_BYTES)
    if not header:
        raise UnreadableFile("the file is empty; send it again")
    check_raw_signature(header)
    remedy = f"send one of {', '.join(_SIGNATURES)}"
    for name, signature in _UNSUPPORTED_SIGNATURES.items():
        if re.match(signature, header, re.DOTALL):
            raise UnsupportedFormat(f"{name} files are not supported; {remedy}")
    for name, signature in _SIGNATURES.items():
        if re.match(signature, header, re.DOTALL):
            return name
    raise UnsupportedFormat(f"the file is not an image or a PDF; {remedy}")


def _open_page_sources(path: Path, format_name: str) -> AbstractContextManager[list[PageSource]]:
    if format_name == "PDF":
        return open_pdf_pages(path)
    return open_heic_pages(path) if format_name == "HEIC" else open_raster_pages(path, format_name)
