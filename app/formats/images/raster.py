"""Pages of the raster formats that Pillow decodes."""

import io
import math
import re
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from functools import partial
from itertools import count
from pathlib import Path

import cv2
import numpy as np
from PIL import ExifTags, Image, ImageFile, JpegImagePlugin, PngImagePlugin, TiffImagePlugin

from app.core.errors import UnsupportedFormat
from app.formats.images.camera_raw import check_tiff_not_raw, is_thumbnail_or_mask
from app.formats.images.grayscale import (
    Pixels,
    Size,
    apply_orientation,
    convert_to_array,
    convert_to_uint8,
    should_keep_color,
    swaps_axes,
)
from app.formats.images.jpeg import END_OF_IMAGE, apply_trailing_height, has_all_blocks, has_end_marker
from app.formats.images.source import (
    MAX_PAGE_PIXELS,
    PageSource,
    build_pixel_limit_error,
    build_truncation_error,
    check_page_count,
    check_pixels,
    translate_decoder_errors,
)

Tag = ExifTags.Base

# Some writers flag a file's only image as reduced; below this size in pixels the flag is trusted.
_MAX_THUMBNAIL_SIDE = 1024
_OLD_STYLE_JPEG = 6
_WHITE_IS_ZERO = 0
# libjpeg takes a slower path near the end of each input buffer.
_JPEG_READ_BYTES = 4 * 2**20
# A fax has 204 x 98 or 204 x 391 dpi; a much larger ratio indicates an invalid header.
_MAX_PIXEL_ASPECT_RATIO = 4.5
# Image editors can accumulate many megabytes of XMP history.
_MAX_PNG_TEXT_BYTES = 128 * 2**20
_PILLOW_FORMATS = {"JPEG 2000": "JPEG2000", "PNM": "PPM"}


@contextmanager
def open_raster_pages(path: Path, format_name: str) -> Iterator[list[PageSource]]:
    with translate_decoder_errors(format_name):
        if format_name == "TIFF":
            check_tiff_not_raw(path)
            # For a truncated directory, Pillow only warns and treats that page as the last one.
            warnings.filterwarnings("error", "Corrupt EXIF data|Truncated File Read")
        with _open_image(path, format_name) as image:
            if format_name == "PNM":
                _check_single_pnm_image(image, path)
            frames = _iterate_tiff_frames(image, path) if format_name == "TIFF" else _list_frames(image)
            sources = [_create_page_source(image, frame, path, format_name) for frame in frames]
    yield sources


@contextmanager
def _open_image(path: Path, format_name: str, content: bytes | None = None) -> Iterator[ImageFile.ImageFile]:
    """Open `content` if it is given, and otherwise `path`."""
    PngImagePlugin.MAX_TEXT_CHUNK = PngImagePlugin.MAX_TEXT_MEMORY = _MAX_PNG_TEXT_BYTES
    if format_name == "JPEG":
        content = content or apply_trailing_height(path)
    Image.MAX_IMAGE_PIXELS = MAX_PAGE_PIXELS  # Pillow's own limit would reject a 200-megapixel photo
    TiffImagePlugin.READ_LIBTIFF = True  # Pillow's own reader scrambles planar 16-bit color
    try:
        # Given a path, Pillow maps uncompressed files into memory and misreads those with an orientation tag.
        with (
            io.BytesIO(content) if content else path.open("rb") as file,
            Image.open(file, formats=[_PILLOW_FORMATS.get(format_name, format_name)]) as image,
        ):
            yield image
    except Image.DecompressionBombError as error:
        raise build_pixel_limit_error("the image") from error


def _check_single_pnm_image(image: ImageFile.ImageFile, path: Path) -> None:
    """Reject concatenated images, of which Pillow would read only the first."""
    pixel_bytes = 1 / 8 if image.mode == "1" else len(image.getbands())
    with path.open("rb") as file:
        for sample_bytes in (1, 2):
            file.seek(
                image.tile[0].offset + sample_bytes * math.ceil(image.width * pixel_bytes) * image.height
            )
            if re.match(rb"\s*P[1-7]\s+[#\d]", file.read(16)):
                raise UnsupportedFormat("the PNM file has several images; send each as a file of its own")


def _list_frames(image: Image.Image) -> range:
    # A phone's MPO is a JPEG whose further frames are previews, depth or gain maps.
    frame_count = 1 if image.format == "MPO" else getattr(image, "n_frames", 1)
    check_page_count(frame_count)
    return range(frame_count)


def _iterate_tiff_frames(image: Image.Image, path: Path) -> Iterator[int]:
    """Yield the index of each frame that is a page, with `image` positioned on that frame."""
    assert isinstance(image, TiffImagePlugin.TiffImageFile)
    file_bytes = path.stat().st_size
    page_count = 0
    for frame in count():
        try:
            image.seek(frame)
        except EOFError:
            return
        tags = image.tag_v2
        # libtiff fills the missing part of a truncated fax with white and only warns.
        strips = zip(tags.get(Tag.StripOffsets, ()), tags.get(Tag.StripByteCounts, ()), strict=False)
        if tags.get(Tag.Compression) != _OLD_STYLE_JPEG and any(sum(strip) > file_bytes for strip in strips):
            raise build_truncation_error("TIFF")
        is_page = not is_thumbnail_or_mask(tags) or (
            not image.is_animated and max(image.size) > _MAX_THUMBNAIL_SIDE
        )
        page_count += is_page
        check_page_count(max(page_count, frame // 3))
        if is_page:
            yield frame


def _create_page_source(image: Image.Image, frame: int, path: Path, format_name: str) -> PageSource:
    check_pixels(image.size)
    orientation = _read_orientation(image)
    x_dpi, y_dpi = _read_resolution(image)
    if swaps_axes(orientation):
        x_dpi, y_dpi = y_dpi, x_dpi
    if format_name == "TIFF":
        orientation = 1  # Both TIFF decoders apply the orientation themselves.
    width, height = image.size[::-1] if swaps_axes(orientation) else image.size
    max_dpi = max(x_dpi, y_dpi)
    size: Size = round(width * max_dpi / x_dpi), round(height * max_dpi / y_dpi)
    return PageSource(size, partial(_decode_page, path, format_name, frame, orientation))


def _read_orientation(image: Image.Image) -> int:
    try:
        # Not `image.getexif()`, which for a PNG decodes the whole image.
        orientation = Image.Image.getexif(image).get(Tag.Orientation)
    except SyntaxError, ValueError:
        return 1  # Editors often leave invalid EXIF data in a valid image.
    return orientation if isinstance(orientation, int) else 1


def _read_resolution(image: Image.Image) -> tuple[float, float]:
    """Return the stored horizontal and vertical dpi, or (1, 1) if they are missing or implausible."""
    x_dpi, y_dpi = map(float, image.info.get("dpi") or image.info.get("resolution") or (1, 1))
    is_plausible = 0 < x_dpi < _MAX_PIXEL_ASPECT_RATIO * y_dpi and 0 < y_dpi < _MAX_PIXEL_ASPECT_RATIO * x_dpi
    return (x_dpi, y_dpi) if is_plausible else (1, 1)


def _decode_page(path: Path, format_name: str, frame: int, orientation: int, long_side: int) -> Pixels:
    with _open_image(path, format_name) as image:
        try:
            return _decode_frame(image, path, frame, orientation, long_side)
        except OSError:
            # A progressive file that ends between two scans cannot be told from a complete one.
            if format_name != "JPEG" or image.info.get("progressive"):
                raise
            if has_end_marker(content := path.read_bytes()) or not has_all_blocks(content):
                raise
    with _open_image(path, format_name, content + END_OF_IMAGE) as image:
        return _decode_frame(image, path, frame, orientation, long_side)


def _decode_frame(
    image: ImageFile.ImageFile, path: Path, frame: int, orientation: int, long_side: int
) -> Pixels:
    image.seek(frame)
    if isinstance(image, JpegImagePlugin.JpegImageFile):
        reduction = max(1, max(image.size) // long_side)
        mode = "RGB" if image.mode == "RGB" else "L"
        image.draft(mode, (max(1, image.width // reduction), max(1, image.height // reduction)))
        image.decodermaxblock = _JPEG_READ_BYTES
    if _should_decode_with_opencv(image):
        pixels = _decode_with_opencv(path, frame, is_color=should_keep_color(image.size))
    else:
        pixels = convert_to_array(image)
    return apply_orientation(~pixels if _needs_inversion(image) else pixels, orientation)


def _should_decode_with_opencv(image: ImageFile.ImageFile) -> bool:
    """Pillow drops the low byte of 16-bit color, and stores a color PNG at four bytes per pixel."""
    if image.format == "PPM":
        # Pillow decodes uncommon bit depths in Python.
        return image.tile[0].codec_name == "ppm"
    if image.mode != "RGB" or image.has_transparency_data:
        return False
    if isinstance(image, TiffImagePlugin.TiffImageFile):
        is_interleaved = image.tag_v2.get(Tag.PlanarConfiguration, 1) == 1
        return is_interleaved and 16 in image.tag_v2.get(Tag.BitsPerSample, ())
    return image.format == "PNG" and getattr(image, "n_frames", 1) == 1


def _decode_with_opencv(path: Path, frame: int, *, is_color: bool) -> Pixels:
    flags = cv2.IMREAD_COLOR_RGB if is_color else cv2.IMREAD_GRAYSCALE
    flags |= cv2.IMREAD_ANYDEPTH | cv2.IMREAD_IGNORE_ORIENTATION
    _, (decoded,) = cv2.imreadmulti(str(path), start=frame, count=1, flags=flags)
    return np.asarray(decoded) if decoded.dtype == np.uint8 else convert_to_uint8(decoded)


def _needs_inversion(image: Image.Image) -> bool:
    """Pillow applies a TIFF's WhiteIsZero interpretation only up to 8 bits per sample."""
    return (
        isinstance(image, TiffImagePlugin.TiffImageFile)
        and image.mode.startswith(("I", "F"))
        and image.tag_v2.get(Tag.PhotometricInterpretation) == _WHITE_IS_ZERO
    )
