"""Finds damaged and missing PDF streams, which pdfium renders as empty space."""

import io
import math
import zlib
from typing import Any

import pikepdf
from pikepdf import Array, Dictionary, Name, Stream
from PIL import Jpeg2KImagePlugin

from app.core.errors import UnreadableFile
from app.formats.images.jpeg import END_OF_IMAGE, has_all_blocks, has_end_marker
from app.formats.images.source import check_pixels

# The keys that lead to other pages or to data that is not drawn. Fonts are checked by their glyphs.
_SKIPPED_KEYS = {
    "/Parent",
    "/P",
    "/Metadata",
    "/PieceInfo",
    "/OC",
    "/Properties",
    "/Font",
    "/ColorSpace",
    "/AF",
}
_CODEC_FILTERS = {"/DCTDecode", "/JPXDecode", "/JBIG2Decode", "/CCITTFaxDecode", "/DCT", "/CCF"}
_COMPONENT_COUNTS = {"/DeviceRGB": 3, "/CalRGB": 3, "/Lab": 3, "/DeviceCMYK": 4}
_DEFLATE_SYNC_FLUSH = b"\0\0\xff\xff"


def build_damaged_content_error(subject: str, page_number: int) -> UnreadableFile:
    return UnreadableFile(
        f"{subject} on page {page_number} of the PDF is damaged, cut off or missing and cannot be decoded; "
        "scan or export the document again"
    )


def check_page_streams(page: pikepdf.Page, page_number: int, visited: set[tuple[int, int]]) -> None:
    """Check each stream that `page` can draw. `visited` collects object ids, so shared ones are read once."""
    annotations: Any = page.obj.get("/Annots", [])
    pending: list[Any] = [page.obj.get("/Contents"), page.obj.get("/Resources")]
    pending += [annotation.get("/AP") for annotation in annotations if isinstance(annotation, Dictionary)]
    while pending:
        item = pending.pop()
        if not isinstance(item, Array | Dictionary | Stream) or item.objgen in visited:
            continue
        if item.is_indirect:
            visited.add(item.objgen)
        if isinstance(item, Array):
            pending.extend(item)
            continue
        pending += [value for key, value in item.items() if key not in _SKIPPED_KEYS]
        if isinstance(item, Stream):
            is_image = item.get("/Subtype") == Name.Image
            try:
                is_intact = _is_image_intact(item) if is_image else _is_content_intact(item, page)
            except pikepdf.PdfError, pikepdf.DataDecodingError, zlib.error, OSError, SyntaxError:
                is_intact = False
            if not is_intact:
                raise build_damaged_content_error("an image" if is_image else "the content", page_number)
    # A reference to a missing object reads as None, but `items` still lists its key.
    entries = dict(page.obj.items())
    parts = entries.get("/Contents", Array())
    if not all(isinstance(part, Stream) for part in (parts if isinstance(parts, Array) else [parts])):
        raise build_damaged_content_error("the content", page_number)
    if not _has_all_xobjects(page.obj, page):
        raise build_damaged_content_error("an image", page_number)


def _to_list(value: Any) -> list[Any]:
    return [] if value is None else list(value) if isinstance(value, Array) else [value]


def _decode_stream(stream: Stream) -> bytes:
    return stream.read_bytes(pikepdf.StreamDecodeLevel.specialized)


def _is_content_intact(stream: Stream, page: pikepdf.Page) -> bool:
    encoded = stream.read_raw_bytes()
    if encoded.strip() and _to_list(stream.get("/Filter")) == [Name.FlateDecode]:
        # Some writers omit the checksum or the final block, so only the deflate data is required.
        decompressor = zlib.decompressobj(-zlib.MAX_WBITS)
        decompressor.decompress(encoded[2:])
        if not decompressor.eof and _DEFLATE_SYNC_FLUSH not in encoded[-10:]:
            return False
    _decode_stream(stream)
    return stream.get("/Subtype") != Name.Form or _has_all_xobjects(stream, page)


def _has_all_xobjects(owner: Any, page: pikepdf.Page) -> bool:
    """Return whether each XObject that the page or form `owner` draws is in its resources or the page's."""
    owners: list[Any] = [owner, page.obj]
    dictionaries = [item.get("/Resources", {}).get("/XObject", {}) for item in owners]
    return all(
        any(isinstance(xobjects.get(str(name)), Stream) for xobjects in dictionaries)
        for instruction in pikepdf.parse_content_stream(owner, "Do")
        for name in instruction.operands[-1:]
    )


def _is_image_intact(image: Any) -> bool:
    width, height = int(image.get("/Width", 0)), int(image.get("/Height", 0))
    check_pixels((width, height))
    filters = [str(name) for name in _to_list(image.get("/Filter"))]
    if _CODEC_FILTERS.isdisjoint(filters):
        row_bits = width * _count_components(image) * int(image.get("/BitsPerComponent", 1))
        return len(_decode_stream(image)) >= math.ceil(row_bits / 8) * height
    encoded = image.read_raw_bytes()
    if len(filters) > 1:
        with pikepdf.new() as document:
            encoded = _decode_stream(Stream(document, encoded, Filter=[Name(name) for name in filters[:-1]]))
    if filters[-1] == "/DCTDecode":
        return has_end_marker(encoded) or has_all_blocks(encoded)
    if filters[-1] == "/JPXDecode":
        Jpeg2KImagePlugin.Jpeg2KImageFile(io.BytesIO(encoded))
        return END_OF_IMAGE in encoded[encoded.rfind(b"\xff\x90\0\x0a") :]
    return bool(encoded)


def _count_components(image: Any) -> int:
    """Return a lower bound of the number of color components of `image`."""
    family, *parameters = _to_list(image.get("/ColorSpace")) or [None]
    return int(parameters[0].N) if family == Name.ICCBased else _COMPONENT_COUNTS.get(str(family), 1)
