"""JPEG files that are complete but that libjpeg rejects: no end marker, or the height in a DNL segment."""

import io
import os
import re
from pathlib import Path

from PIL import Image, JpegImagePlugin

from app.formats.images.source import check_pixels

END_OF_IMAGE = b"\xff\xd9"
_START_OF_SCAN = b"\xff\xda"
_FRAME_MARKERS = (0xC0, 0xC1, 0xC2)
# A sheet feeder knows the height only after the scan, and writes it in a "define number of lines" segment.
_TRAILING_HEIGHT = re.compile(rb"\xff\xdc\x00\x04(..)\xff\xd9", re.DOTALL)
_TAIL_BYTES = 1024
# libjpeg gives this level to blocks that have no data.
_MISSING_BLOCK_LEVEL = 128


def apply_trailing_height(path: Path) -> bytes | None:
    """Return the file with its DNL segment's height moved to the frame header, or None if it has none."""
    with path.open("rb") as file:
        file.seek(max(0, file.seek(0, os.SEEK_END) - _TAIL_BYTES))
        if not (segment := _TRAILING_HEIGHT.search(file.read())):
            return None
    content, offset = path.read_bytes(), 2
    while content[offset + 1] not in _FRAME_MARKERS:
        offset += 2 + int.from_bytes(content[offset + 2 : offset + 4])
    scans = content[offset + 7 : content.rindex(segment[0])]
    return content[: offset + 5] + segment[1] + scans + END_OF_IMAGE


def has_end_marker(encoded: bytes) -> bool:
    return encoded.rfind(END_OF_IMAGE) > encoded.rfind(_START_OF_SCAN) >= 0


def has_all_blocks(encoded: bytes) -> bool:
    """Return whether the pixels of data without an end marker are independent of the bytes that follow it."""
    first, second = (_decode_gray(encoded + padding + END_OF_IMAGE) for padding in (b"", b"\x55" * 256))
    # Data that ends at a restart marker passes that comparison.
    last_row = first.crop((0, first.height - 1, first.width, first.height))
    return first == second and last_row.getextrema() != (_MISSING_BLOCK_LEVEL,) * 2


def _decode_gray(encoded: bytes) -> Image.Image:
    image = JpegImagePlugin.JpegImageFile(io.BytesIO(encoded))
    check_pixels(image.size)
    image.draft("L", image.size)
    return image.convert("L")
