import contextlib
import subprocess
import sys

import cv2
import numpy as np
import pytest

from app.core.errors import LimitExceeded, SamplewiseError, UnreadableFile, UnsupportedFormat
from app.formats.images.pages import open_document
from app.formats.images.source import MAX_FILE_BYTES, MAX_PAGES
from app.synthetic.pages.sheets import Design, Sheet
from tests.support.page_files import (
    READER_VARIANTS,
    build_encrypted_pdf,
    build_pdf,
    build_png_with_declared_size,
    encode_image,
    encode_pages,
)

ONE_OF_EACH_FORMAT = [
    "jpeg",
    "colour png",
    "16-bit png",
    "fax",
    "cmyk tiff",
    "webp",
    "bmp",
    "gif",
    "heic",
    "avif",
    "jpeg 2000",
    "ppm",
    "pdf",
]


@pytest.fixture(scope="module")
def page():
    return Sheet.fill_randomly(Design("form", 1), np.random.default_rng(0)).draw()[100:700, 120:560].copy()


@pytest.fixture
def write_file(tmp_path):
    def write_content(content):
        path = tmp_path / "misnamed.txt"
        path.write_bytes(content)
        return path

    return write_content


def render_pages(path, long_side=600):
    with open_document(path) as pages:
        return [page.render(long_side) for page in pages]


def compute_mean_error(first, second):
    """Return the mean absolute error in gray levels, after a blur that hides compression artifacts."""
    first, second = (cv2.GaussianBlur(pixels, (0, 0), 1.5).astype(float) for pixels in (first, second))
    return np.abs(first - second).mean()


@pytest.mark.parametrize("variant", READER_VARIANTS)
def test_every_encoding_renders_the_same_image(page, write_file, variant):
    (gray,) = render_pages(write_file(READER_VARIANTS[variant](page)))
    assert gray.dtype == np.uint8
    assert gray.shape == page.shape
    assert compute_mean_error(gray, page) < (8 if "fax" in variant else 1.5)
    assert compute_mean_error(gray, page[::-1]) > 12


@pytest.mark.parametrize("variant", ["jpeg", "jpeg turned 6", "colour png", "coarse fax", "pdf"])
def test_page_renders_at_any_size_in_any_order(page, write_file, variant):
    with open_document(write_file(READER_VARIANTS[variant](page))) as (opened_page,):
        for long_side in (75, 301, 150, 600, 1):
            assert max(opened_page.render_at_least(long_side).shape) >= long_side
            assert opened_page.render(long_side).shape == (long_side, max(1, round(long_side * 440 / 600)))
        assert opened_page.render(10**6).shape == opened_page.size[::-1]


@pytest.mark.parametrize("file_format", ["TIFF", "PDF", "GIF", "PNG"])
def test_multipage_file_preserves_page_order(page, write_file, file_format):
    pages = [page, page[::-1].copy(), page[:, ::-1].copy()]
    images = render_pages(write_file(encode_pages(pages, file_format)))
    assert all(compute_mean_error(gray, original) < 2 for gray, original in zip(images, pages, strict=True))


def test_pdf_renders_form_fields_and_annotations(write_file):
    entry = (
        "<</Type/Annot/Subtype/Widget/FT/Tx/T(a)/V(Filled in)/DA(/Helv 14 Tf 0 g)/Rect[10 60 190 90]/F 4>>"
    )
    ink = "<</Type/Annot/Subtype/Ink/InkList[[20 10 180 40]]/C[0 0 0]/Rect[10 5 190 45]/F 4>>"
    pdf = build_pdf(entry, ink, page="/Annots[4 0 R 5 0 R]", catalog="/AcroForm<</Fields[4 0 R]>>")
    (gray,) = render_pages(write_file(pdf))
    assert (gray[:150] < 128).sum() > 500
    assert (gray[150:] < 128).sum() > 500
    assert np.median(gray[35:115, 35:565]) == 255, "form fields must not be highlighted"


@pytest.mark.parametrize("variant", ONE_OF_EACH_FORMAT)
@pytest.mark.parametrize("fraction", [0.02, 0.6, 0.9])
def test_truncated_file_is_rejected(page, write_file, variant, fraction):
    content = READER_VARIANTS[variant](page)
    with pytest.raises(UnreadableFile, match="cut off"):
        render_pages(write_file(content[: int(fraction * len(content))]))


@pytest.mark.parametrize(
    ("file_format", "options"),
    [("TIFF", {"compression": "group4"}), ("TIFF", {}), ("PDF", {}), ("PNG", {})],
)
def test_truncation_at_any_offset_never_drops_a_page_silently(write_file, file_format, options):
    content = encode_pages(list(np.random.default_rng(0).random((3, 8, 8)) > 0.5), file_format, **options)
    expected = render_pages(write_file(content), 8)
    for length in range(20, len(content), 5):
        with contextlib.suppress(UnreadableFile):
            assert np.array_equal(render_pages(write_file(content[:length]), 8), expected), length


def test_jpeg_truncated_at_restart_marker_is_rejected(page, write_file):
    content = encode_image(page, "JPEG", restart_marker_rows=1)
    with (
        pytest.raises(UnreadableFile, match="cut off"),
        open_document(write_file(content[: content.rindex(b"\xff\xd0")])) as pages,
    ):
        pages[0].render(100)


def test_pdf_with_truncated_incremental_update_is_rejected(write_file):
    with pytest.raises(UnreadableFile, match="cut off"):
        render_pages(write_file(build_pdf() + b"3 0 obj\n<</Type/Page/Annots["))


@pytest.mark.parametrize(
    ("content", "error", "cause"),
    [
        (b"", UnreadableFile, "empty"),
        (b"\xff\x0a" + bytes(50), UnsupportedFormat, "JPEG XL"),
        (bytes(128) + b"DICM" + build_pdf(), UnsupportedFormat, "DICOM"),
        (b"P5 2 2 255\n\0\0\0\0" * 2, UnsupportedFormat, "several images"),
        (b"BMW parts list, and some more words", UnsupportedFormat, "not an image"),
        (b"<svg xmlns='http://www.w3.org/2000/svg'/>", UnsupportedFormat, "not an image"),
        (build_encrypted_pdf(), UnreadableFile, "password"),
        (build_pdf(catalog="/NeedsRendering true/AcroForm<</XFA[]>>"), UnsupportedFormat, "dynamic"),
        (build_png_with_declared_size(17_000, 17_000), LimitExceeded, "megapixels"),
        (build_png_with_declared_size(60_000, 60_000), LimitExceeded, "megapixels"),
        (build_png_with_declared_size(1, 10**7), LimitExceeded, "a side"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_open_document_rejects_invalid_file_with_cause(write_file, content, error, cause):
    with pytest.raises(error, match=cause), open_document(write_file(content)):
        pass


@pytest.mark.parametrize("file_format", ["TIFF", "PDF"])
def test_page_count_above_limit_is_rejected(write_file, file_format):
    tiny_pages = [np.zeros((2, 2), np.uint8)] * (MAX_PAGES + 1)
    with open_document(write_file(encode_pages(tiny_pages[1:], file_format))) as pages:
        assert len(pages) == MAX_PAGES
    with (
        pytest.raises(LimitExceeded, match="pages"),
        open_document(write_file(encode_pages(tiny_pages, file_format))),
    ):
        pass


def test_file_size_above_limit_is_rejected(page, write_file):
    path = write_file(encode_image(page, "JPEG"))
    with path.open("r+b") as file:
        file.truncate(MAX_FILE_BYTES + 1)
    with pytest.raises(LimitExceeded, match="MiB"):
        render_pages(path)


def test_oversized_pdf_image_is_rejected_before_decoding(write_file):
    image = "<</Subtype/Image/Width 40000/Height 40000/BitsPerComponent 8/ColorSpace/DeviceGray/Length 1>>"
    content_stream = "<</Length 26>>stream\n200 0 0 100 0 0 cm /I Do  \nendstream"
    page = "/Resources<</XObject<</I 4 0 R>>>>/Contents 5 0 R"
    with pytest.raises(LimitExceeded, match="40000 by 40000"):
        render_pages(write_file(build_pdf(image + "stream\n0\nendstream", content_stream, page=page)))


@pytest.mark.skipif(sys.platform != "linux", reason="reads the peak memory from /proc")
def test_200_megapixel_photo_stays_within_memory_limit(write_file):
    path = write_file(cv2.imencode(".jpg", np.zeros((12_240, 16_320), np.uint8))[1].tobytes())
    script = (
        "import sys, pathlib; from app.formats.images.pages import open_document\n"
        "with open_document(pathlib.Path(sys.argv[1])) as pages: print(pages[0].render(3000).shape[1])\n"
        "print(open('/proc/self/status').read().split('VmHWM:')[1].split()[0])"
    )
    width, peak_kib = map(int, subprocess.check_output([sys.executable, "-c", script, path]).split())
    assert width == 3000
    assert peak_kib < 180 * 1024


def test_heic_without_extra_is_rejected_with_install_hint(page, write_file, monkeypatch):
    path = write_file(READER_VARIANTS["heic"](page))
    monkeypatch.setitem(sys.modules, "pillow_heif", None)
    with pytest.raises(UnsupportedFormat, match=r"samplewise\[heic\]"):
        render_pages(path)


@pytest.mark.parametrize("variant", ONE_OF_EACH_FORMAT)
def test_corrupted_file_renders_or_raises_service_error(page, write_file, variant):
    rng = np.random.default_rng(0)
    content = np.frombuffer(READER_VARIANTS[variant](page[:96, :128].copy()), np.uint8)
    for _ in range(25):
        damaged = content.copy()
        damaged[rng.integers(-200, 300, 3) % len(content)] = rng.integers(0, 256, 3)
        with contextlib.suppress(SamplewiseError):
            assert all(
                0 < max(gray.shape) <= 100 for gray in render_pages(write_file(damaged.tobytes()), 100)
            )


def test_every_reference_file_opens(reference_data):
    paths = sorted((reference_data / "image-formats").glob("*/*"))
    first_pages = {path.name: render_pages(path, 400)[0] for path in paths}
    assert len(first_pages) > 60
    for orientation in range(2, 9):
        for name in ("Portrait_{}.jpg", "g4_orientation_{}.tif"):
            assert compute_mean_error(first_pages[name.format(orientation)], first_pages[name.format(1)]) < 2
    for name in ("linn.pdf", "ccitt.pdf", "jbig2.pdf"):
        assert compute_mean_error(first_pages[name], first_pages["linn.png"]) < 3
    for name in ("baiona_alpha.png", "baiona_cmyk.jpg", "baiona_colormapped.png"):
        assert compute_mean_error(first_pages[name], first_pages["baiona_gray.png"]) < 5
