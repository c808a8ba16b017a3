"""Recognizes camera raw files, of which a TIFF decoder would read only the embedded preview."""

import re
from pathlib import Path
from typing import BinaryIO

from PIL import ExifTags
from PIL.TiffImagePlugin import ImageFileDirectory_v2

from app.core.errors import UnsupportedFormat

Tag = ExifTags.Base

_RAW_SIGNATURES = {
    "CR2": rb"II\*\0....CR\x02",
    "CR3": rb"....ftypcrx ",
    "CRW": rb"II....HEAPCCDR",
    "IIQ": rb"(II\*\0....IIII|MM\0\*....MMMM).?(waR|Raw)",
    "ORF": rb"IIR[OS]|MMOR",
    "RAF": rb"FUJIFILMCCD-RAW",
    "RW2": rb"IIU\0",
}
# The photometric interpretations "color filter array" and "linear raw".
_SENSOR_PHOTOMETRICS = (32803, 34892)
_THUMBNAIL_OR_MASK_FLAGS = 0b101
_MAX_SUB_DIRECTORY_COUNT = 64
_BIGTIFF_VERSION = b"+"


def check_raw_signature(header: bytes) -> None:
    for format_name, signature in _RAW_SIGNATURES.items():
        if re.match(signature, header, re.DOTALL):
            raise _build_raw_error(format_name)


def check_tiff_not_raw(path: Path) -> None:
    """Reject a TIFF that holds sensor data, or whose main image is in a SubIFD, which is not decoded."""
    with path.open("rb") as file:
        header = file.read(16)
        header = header if _BIGTIFF_VERSION in header[2:4] else header[:8]
        first = _read_directory(file, header, ImageFileDirectory_v2(header).next)
        if Tag.DNGVersion in first:
            raise _build_raw_error("DNG")
        offsets = first.get(Tag.SubIFDs, ())
        offsets = offsets[:_MAX_SUB_DIRECTORY_COUNT] if isinstance(offsets, tuple) else (offsets,)
        children = [_read_directory(file, header, offset) for offset in offsets]
    has_sensor_data = any(
        tags.get(Tag.PhotometricInterpretation) in _SENSOR_PHOTOMETRICS for tags in (first, *children)
    )
    has_larger_child = any(tags.get(Tag.ImageWidth, 0) > first.get(Tag.ImageWidth, 0) for tags in children)
    if has_sensor_data or has_larger_child or (children and is_thumbnail_or_mask(first)):
        raise _build_raw_error("NEF, ARW, PEF or a similar TIFF container")


def is_thumbnail_or_mask(tags: ImageFileDirectory_v2) -> bool:
    return bool(tags.get(Tag.NewSubfileType, 0) & _THUMBNAIL_OR_MASK_FLAGS)


def _read_directory(file: BinaryIO, header: bytes, offset: int) -> ImageFileDirectory_v2:
    directory = ImageFileDirectory_v2(header)
    file.seek(offset)
    directory.load(file)
    return directory


def _build_raw_error(format_name: str) -> UnsupportedFormat:
    return UnsupportedFormat(
        f"the file is a raw photo ({format_name}), of which only a preview could be read; export it as a JPEG"
    )
