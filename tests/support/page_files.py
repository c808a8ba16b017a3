"""Encodes a grayscale page in the formats that scanners, phones and converters produce."""

import io
import struct
import zlib

import cv2
import numpy as np
import pillow_heif
from PIL import Image, PngImagePlugin, TiffImagePlugin

# How a file with each EXIF orientation stores an upright image.
_INVERSE_ORIENTATIONS = {
    2: np.fliplr,
    3: lambda page: np.rot90(page, 2),
    4: np.flipud,
    5: np.transpose,
    6: np.rot90,
    7: lambda page: np.rot90(page, 2).T,
    8: lambda page: np.rot90(page, -1),
}


def encode_image(pixels, file_format, mode=None, **options):
    image = Image.fromarray(np.ascontiguousarray(pixels))
    file = io.BytesIO()
    (image.convert(mode) if mode else image).save(file, file_format, **options)
    return file.getvalue()


def encode_pages(pages, file_format, **options):
    remaining_images = [Image.fromarray(page) for page in pages[1:]]
    return encode_image(pages[0], file_format, save_all=True, append_images=remaining_images, **options)


def encode_with_orientation(page, file_format, orientation, **options):
    exif = Image.Exif()
    exif[274] = orientation
    return encode_image(_INVERSE_ORIENTATIONS[orientation](page), file_format, exif=exif, **options)


def _encode_16_bit_color(page, suffix, factor):
    return cv2.imencode(suffix, np.dstack([page.astype(np.uint16) * factor] * 3))[1].tobytes()


def _convert_ink_to_alpha(page):
    return np.dstack([np.zeros_like(page)] * 3 + [255 - page])


def _encode_transparent_palette(page):
    """Encode the background as a transparent black palette entry."""
    image = Image.fromarray(np.where(page > 230, 255, page).astype(np.uint8))
    image.putpalette([level for level in (*range(255), 0) for _ in range(3)])
    file = io.BytesIO()
    image.save(file, "PNG", transparency=255, compress_level=1)
    return file.getvalue()


def _encode_low_resolution_fax(page, orientation=1):
    rows = cv2.resize(page, (page.shape[1], page.shape[0] // 2), interpolation=cv2.INTER_AREA) > 140
    if orientation == 1:
        return encode_image(rows, "TIFF", compression="group3", dpi=(200, 100))
    return encode_with_orientation(rows, "TIFF", orientation, compression="group3", dpi=(100, 200))


def _encode_tiff_with_thumbnail(page):
    file = io.BytesIO()
    with TiffImagePlugin.AppendingTiffWriter(file) as tiff:
        for pixels, subfile_type in ((page[::16, ::16].copy(), 1), (page, 0)):
            Image.fromarray(pixels).save(tiff, "TIFF", tiffinfo={254: subfile_type})
            tiff.newFrame()
    return file.getvalue()


def _encode_white_is_zero(page):
    black_is_zero, white_is_zero = (struct.pack("<HHIH", 262, 3, 1, value) for value in (1, 0))
    return encode_image((255 - page).astype(np.uint16) * 257, "TIFF").replace(black_is_zero, white_is_zero, 1)


def _encode_trailing_height(page):
    content = encode_image(page, "JPEG", quality=90)
    offset = content.index(b"\xff\xc0") + 5
    segment = b"\xff\xdc\x00\x04" + content[offset : offset + 2]
    return content[:offset] + b"\0\0" + content[offset + 2 : -2] + segment + content[-2:]


def _encode_large_metadata(page):
    metadata = PngImagePlugin.PngInfo()
    metadata.add_text("compressed", "x" * 2_000_000, zip=True)
    metadata.add_text("plain", "x" * 9_000_000)
    return encode_image(page, "PNG", "RGB", compress_level=1, pnginfo=metadata)


def _encode_heic(page):
    file = io.BytesIO()
    image = pillow_heif.from_pillow(Image.fromarray(page).convert("RGB"))
    image.save(file, quality=60, enc_params={"preset": "ultrafast"})
    return file.getvalue()


VARIANTS = {
    "jpeg": lambda page: encode_image(page, "JPEG", "RGB", quality=90),
    "progressive jpeg": lambda page: encode_image(page, "JPEG", quality=90, progressive=True),
    "cmyk jpeg": lambda page: encode_image(page, "JPEG", "CMYK", quality=90),
    "jpeg with broken exif": lambda page: encode_image(page, "JPEG", quality=90, exif=b"Exif\0\0nonsense"),
    "mpo": lambda page: encode_pages([page, 255 - page], "MPO", quality=90),
    **{
        f"jpeg turned {n}": lambda page, n=n: encode_with_orientation(page, "JPEG", n, quality=90)
        for n in _INVERSE_ORIENTATIONS
    },
    "colour png": lambda page: encode_image(page, "PNG", "RGB", compress_level=1),
    "png turned": lambda page: encode_with_orientation(np.dstack([page] * 3), "PNG", 6, compress_level=1),
    "png with alpha": lambda page: encode_image(_convert_ink_to_alpha(page), "PNG", compress_level=1),
    "grey png with alpha": lambda page: encode_image(
        _convert_ink_to_alpha(page), "PNG", "LA", compress_level=1
    ),
    "png with a transparent palette": _encode_transparent_palette,
    "16-bit png": lambda page: encode_image(page.astype(np.uint16) * 257, "PNG", compress_level=1),
    "10 bits in a colour png": lambda page: _encode_16_bit_color(page, ".png", 4),
    "12 bits in a tiff": lambda page: encode_image(page.astype(np.uint16) * 16, "TIFF"),
    "12 bits in a colour tiff": lambda page: _encode_16_bit_color(page, ".tif", 16),
    "16-bit tiff where white is zero": _encode_white_is_zero,
    "float tiff": lambda page: encode_image(page.astype(np.float32) / 255, "TIFF"),
    "cmyk tiff": lambda page: encode_image(page, "TIFF", "CMYK"),
    "tiff turned": lambda page: encode_with_orientation(page, "TIFF", 6),
    "compressed tiff turned": lambda page: encode_with_orientation(page, "TIFF", 5, compression="tiff_lzw"),
    "tiff with a thumbnail": _encode_tiff_with_thumbnail,
    "fax": lambda page: encode_image(page > 170, "TIFF", compression="group4", dpi=(200, 200)),
    "coarse fax": _encode_low_resolution_fax,
    "coarse fax turned": lambda page: _encode_low_resolution_fax(page, 6),
    "webp": lambda page: encode_image(page, "WEBP", quality=90, method=0),
    "bmp": lambda page: encode_image(page, "BMP", "RGB"),
    "gif": lambda page: encode_image(page, "GIF"),
    "heic": _encode_heic,
    "pdf": lambda page: encode_image(page, "PDF", resolution=200, quality=90),
    "pdf after stray bytes": lambda page: (
        b"\xef\xbb\xbf\r\n" + encode_image(page, "PDF", resolution=72, quality=90)
    ),
}
# Only the readers' tests use these, since matching each one would repeat the same comparison.
READER_VARIANTS = VARIANTS | {
    "avif": lambda page: encode_image(page, "AVIF", "RGB", quality=90, speed=10),
    "avif turned": lambda page: encode_with_orientation(page, "AVIF", 6, quality=90, speed=10),
    "jpeg 2000": lambda page: encode_image(page, "JPEG2000"),
    "fax as pbm": lambda page: encode_image(page > 170, "PPM"),
    "ppm": lambda page: encode_image(page, "PPM", "RGB"),
    "12 bits in a ppm": lambda page: _encode_16_bit_color(page, ".ppm", 16),
    "jpeg without end marker": lambda page: encode_image(page, "JPEG", "RGB", quality=90)[:-2],
    "jpeg with trailing height": _encode_trailing_height,
    "png with large metadata": _encode_large_metadata,
    "pdf without end marker": lambda page: encode_image(page, "PDF", quality=90).rpartition(b"OF")[0],
    "pdf before stray bytes": lambda page: encode_image(page, "PDF", quality=90) + b"<p>No object found</p>",
}


def build_pdf(*objects, page="", catalog="", trailer=""):
    """Return a PDF with one page of 200 by 100 points; `objects` are numbered from 4."""
    bodies = [
        f"<</Type/Catalog/Pages 2 0 R{catalog}>>",
        "<</Type/Pages/Kids[3 0 R]/Count 1>>",
        f"<</Type/Page/Parent 2 0 R/MediaBox[0 0 200 100]{page}>>",
        *objects,
    ]
    text, xref_table = "%PDF-1.7\n", "0000000000 65535 f \n"
    for number, body in enumerate(bodies, 1):
        xref_table += f"{len(text):010} 00000 n \n"
        text += f"{number} 0 obj\n{body}\nendobj\n"
    size = len(bodies) + 1
    trailer_section = f"trailer<</Size {size}/Root 1 0 R{trailer}>>\nstartxref\n{len(text)}\n%%EOF\n"
    return f"{text}xref\n0 {size}\n{xref_table}{trailer_section}".encode("latin-1")


def build_encrypted_pdf():
    key = "<" + "5a" * 32 + ">"
    encryption = f"<</Filter/Standard/V 1/R 2/P -4/O{key}/U{key}>>"
    return build_pdf(encryption, trailer="/Encrypt 4 0 R/ID[<01><01>]")


def build_png_with_declared_size(width, height):
    small = encode_image(np.zeros((8, 8), np.uint8), "PNG")
    header = b"IHDR" + struct.pack(">II", width, height) + small[24:29]
    return small[:12] + header + struct.pack(">I", zlib.crc32(header)) + small[33:]
