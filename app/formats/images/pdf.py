"""Pages of PDF files, as a viewer shows them: with their form entries and annotations."""

import logging
import math
import mmap
import re
from collections.abc import Iterator
from contextlib import closing, contextmanager
from functools import partial
from pathlib import Path

import cv2
import numpy as np
import pypdfium2 as pdfium

from app.core.errors import UnreadableFile
from app.formats.images.grayscale import Pixels, fit_size
from app.formats.images.pdf_objects import check_images, check_rendered_page
from app.formats.images.pdf_structure import prepare_pdf
from app.formats.images.source import (
    PageSource,
    build_truncation_error,
    check_page_count,
    translate_decoder_errors,
)

_TRAILER_END = re.compile(rb"startxref\s+\d+\s")
_OBJECT_START = re.compile(rb"\d\s+obj\b")
_POINTS_PER_INCH = 72
_DPI = 300
# Converters give a photo an arbitrary page size, so the long side in pixels is clamped to this range.
_LONG_SIDE_RANGE = (2400, 4400)


@contextmanager
def open_pdf_pages(path: Path) -> Iterator[list[PageSource]]:
    _check_complete(path)
    # pdfium opens the file first, since it distinguishes a password from damage.
    with closing(_open_pdf(path)) as document:
        check_page_count(len(document))
    with translate_decoder_errors("PDF"):
        content, field_values = prepare_pdf(path)
    with closing(_open_pdf(content)) as document:
        with translate_decoder_errors("PDF"):
            # pypdfium2 would log a warning for each XFA form, although its AcroForm copy is rendered.
            logging.getLogger("pypdfium2").setLevel(logging.ERROR)
            document.init_forms()
            sources = [
                _create_page_source(document, index, field_values[index]) for index in range(len(document))
            ]
        yield sources


def _check_complete(path: Path) -> None:
    """Reject a truncated file, which pdfium would repair by discarding its last incremental update."""
    with path.open("rb") as file, mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ) as content:
        # The `%%EOF` after the trailer carries no data, and some writers omit or shorten it.
        trailer = _TRAILER_END.match(content, max(0, content.rfind(b"startxref")))
        end_offset = max(content.rfind(b"%%EOF"), trailer.end() if trailer else -1)
        del trailer  # A match object would prevent closing the map.
        if end_offset < 0 or bool(_OBJECT_START.search(content, end_offset)):
            raise build_truncation_error("PDF")


def _open_pdf(content: Path | bytes) -> pdfium.PdfDocument:
    try:
        return pdfium.PdfDocument(content)
    except pdfium.PdfiumError as error:
        if error.err_code in (pdfium.raw.FPDF_ERR_PASSWORD, pdfium.raw.FPDF_ERR_SECURITY):
            raise UnreadableFile(
                "the PDF is protected by a password; send a copy without one", code="password_protected"
            ) from error
        raise build_truncation_error("PDF") from error


def _create_page_source(document: pdfium.PdfDocument, index: int, field_values: str) -> PageSource:
    size_in_points = document.get_page_size(index)
    inches = max(size_in_points) / _POINTS_PER_INCH
    long_side = int(np.clip(round(inches * _DPI), *_LONG_SIDE_RANGE))
    return PageSource(
        fit_size(size_in_points, long_side), partial(_decode_page, document, index, field_values)
    )


def _decode_page(document: pdfium.PdfDocument, index: int, field_values: str, long_side: int) -> Pixels:
    with closing(document[index]) as page:
        image_sizes = check_images(page, index + 1)
        if len(image_sizes) == 1:
            long_side = _choose_render_side(max(image_sizes[0]), long_side)
        # pypdfium2 rounds the size up.
        scale = (long_side - 0.01) / max(page.get_size())
        pixels = np.asarray(cv2.cvtColor(page.render(scale=scale).to_numpy(), cv2.COLOR_BGR2RGB))
        check_rendered_page(page, index + 1, field_values)
        return pixels


def _choose_render_side(scan_side: int, long_side: int) -> int:
    """Prefer `scan_side` divided by 1, 2 or 4, at which pdfium renders a scan almost twice as fast."""
    sides = (math.ceil(scan_side / reduction) for reduction in (1, 2, 4))
    return next((side for side in sides if long_side <= side < 1.5 * long_side), long_side)
