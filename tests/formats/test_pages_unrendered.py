"""Content that a decoder would omit is either rendered or rejected with its cause."""

import struct
import zlib

import numpy as np
import pytest

from app.core.errors import UnreadableFile, UnsupportedFormat
from app.formats.images.pages import open_document
from tests.support.page_files import build_pdf, encode_image

NOISE = np.random.default_rng(0).integers(0, 256, (64, 64), np.uint8)
JPEG = encode_image(NOISE, "JPEG")
JPEG_2000 = encode_image(NOISE, "JPEG2000")
FLATE = zlib.compress(NOISE.tobytes())
HELVETICA = "<</Type/Font/Subtype/Type1/BaseFont/Helvetica>>"
FORM = "/Subtype/Form/BBox[0 0 200 100]"
DRAW_IMAGE = "200 0 0 100 0 0 cm /I Do"
IMAGE_RESOURCES = "/Resources<</XObject<</I 4 0 R>>>>"
TEXT = "BT /F 20 Tf 10 10 Td (1,284.50) Tj ET"


@pytest.fixture
def render(tmp_path):
    def render_first_page(content):
        (tmp_path / "document").write_bytes(content)
        with open_document(tmp_path / "document") as pages:
            return pages[0].render(400)

    return render_first_page


def count_ink_pixels(gray):
    return np.count_nonzero(gray < 128)


def build_stream(data, entries=""):
    text = data.decode("latin-1") if isinstance(data, bytes) else data
    return f"<<{entries}/Length {len(text)}>>stream\n{text}\nendstream"


def build_image(data, filter_name, entries="/BitsPerComponent 8/ColorSpace/DeviceGray"):
    return build_stream(data, f"/Subtype/Image/Width 64/Height 64{entries}/Filter[{filter_name}]")


def build_image_pdf(image, location="page"):
    """Return a PDF that draws `image` from `location`."""
    form = build_stream(DRAW_IMAGE, FORM + IMAGE_RESOURCES)
    if location == "page":
        return build_pdf(image, build_stream(DRAW_IMAGE), page=f"/Contents 5 0 R{IMAGE_RESOURCES}")
    if location == "annotation":
        return build_pdf(image, form, page="/Annots[<</Subtype/Stamp/Rect[0 0 200 100]/AP<</N 5 0 R>>>>]")
    outer_forms = [
        build_stream("/X Do", f"{FORM}/Resources<</XObject<</X {number} 0 R>>>>") for number in range(5, 25)
    ]
    page = "/Contents 26 0 R/Resources<</XObject<</X 25 0 R>>>>"
    return build_pdf(image, form, *outer_forms, build_stream("/X Do"), page=page)


def build_text_pdf(font, content):
    return build_pdf(build_stream(content), page=f"/Contents 4 0 R/Resources<</Font<</F{font}>>>>")


def build_widget_pdf(entries, appearance=TEXT, catalog=""):
    return build_pdf(
        f"<</Type/Annot/Subtype/Widget/Rect[0 0 200 100]/F 4{entries}>>",
        build_stream(appearance, f"{FORM}/Resources<</Font<</F{HELVETICA}>>>>"),
        page="/Annots[4 0 R]",
        catalog=catalog,
    )


INTACT_IMAGES = {
    "jpeg": build_image(JPEG, "/DCTDecode"),
    "jpeg without end marker": build_image(JPEG[:-2], "/DCTDecode"),
    "deflated jpeg": build_image(zlib.compress(JPEG), "/FlateDecode/DCTDecode"),
    "jpeg 2000": build_image(JPEG_2000, "/JPXDecode"),
    "flate": build_image(FLATE, "/FlateDecode"),
    "flate without checksum": build_image(FLATE[:-4], "/FlateDecode"),
    "stencil mask": build_image(NOISE.tobytes()[:512], "", "/ImageMask true"),
}
DAMAGED_IMAGES = {
    "jpeg without header": build_image(JPEG[200:], "/DCTDecode"),
    "truncated jpeg": build_image(JPEG[:1000], "/DCTDecode"),
    "truncated jpeg 2000": build_image(JPEG_2000[:1000], "/JPXDecode"),
    "invalid jbig2": build_image(
        bytes(range(99)), "/JBIG2Decode", "/BitsPerComponent 1/ColorSpace/DeviceGray"
    ),
    "truncated flate": build_image(FLATE[:1000], "/FlateDecode"),
    "invalid flate": build_image(b"\xff" * 99, "/FlateDecode"),
    "unknown filter": build_image(FLATE, "/UnknownDecode"),
    "unknown color space": build_image(FLATE, "/FlateDecode", "/BitsPerComponent 8/ColorSpace/Unknown"),
    "missing object": "null",
}


@pytest.mark.parametrize("location", ["page", "nested form", "annotation"])
class TestPdfImages:
    @pytest.mark.parametrize("name", INTACT_IMAGES)
    def test_intact_image_is_rendered(self, render, name, location):
        assert count_ink_pixels(render(build_image_pdf(INTACT_IMAGES[name], location))) > 20_000

    @pytest.mark.parametrize("name", DAMAGED_IMAGES)
    def test_undecodable_image_is_rejected(self, render, name, location):
        with pytest.raises(UnreadableFile, match="on page 1 of the PDF is damaged"):
            render(build_image_pdf(DAMAGED_IMAGES[name], location))


@pytest.mark.parametrize(
    "stream",
    [
        build_stream(b"\xff" * 99, "/Filter/FlateDecode"),
        build_stream(zlib.compress(TEXT.encode())[:20], "/Filter/FlateDecode"),
        "null",
    ],
    ids=["invalid", "truncated", "missing"],
)
def test_damaged_content_stream_is_rejected(render, stream):
    with pytest.raises(UnreadableFile, match="the content on page 1"):
        render(build_pdf(stream, page="/Contents 4 0 R"))


@pytest.mark.parametrize(
    "content",
    [
        build_widget_pdf("/FT/Tx/T(total)/V(1,284.50)/AP<</N 5 0 R>>"),
        build_widget_pdf("/AP<</N 5 0 R>>"),
        build_widget_pdf("/AP<</N 5 0 R>>", catalog="/AcroForm<</Fields[]>>"),
        build_widget_pdf("/FT/Btn/T(box)/AS/Yes/AP<</N<</Yes 5 0 R>>>>"),
        build_widget_pdf("/FT/Tx/T(total)/V(1,284.50)"),
        build_widget_pdf("/Parent<</FT/Tx/T(total)/V(1,284.50)>>"),
        build_widget_pdf("/FT/Ch/Ff 131072/T(city)/V(Lisbon)/Opt[(Lisbon)]"),
        build_widget_pdf("/FT/Tx/T(a)/V(1,284.50)/AP<</N 5 0 R>>", "", "/AcroForm<</Fields[4 0 R]>>"),
    ],
    ids=[
        "text",
        "no field",
        "empty form",
        "checkbox",
        "no appearance",
        "inherited",
        "choice",
        "empty appearance",
    ],
)
def test_widget_outside_form_or_without_appearance_is_rendered(render, content):
    assert count_ink_pixels(render(content)) > 100


def test_text_box_without_appearance_is_rendered(render):
    short, long = (
        render(build_pdf(page=f"/Annots[<</Subtype/FreeText/Contents({text})/Rect[0 0 99 50]>>]"))
        for text in ("Void", "Void and paid")
    )
    assert count_ink_pixels(long) > count_ink_pixels(short) > 0


def test_hidden_widget_is_not_rendered(render):
    assert (
        count_ink_pixels(render(build_widget_pdf("/FT/Tx/V(a)/AP<</N 5 0 R>>").replace(b"/F 4", b"/F 2")))
        == 0
    )


# Glyph indices refer to a font file, so no installed font can substitute for this one.
UNAVAILABLE_FONT = (
    "<</Type/Font/Subtype/Type0/BaseFont/Unavailable/Encoding/Identity-H/DescendantFonts[<</Type/Font"
    "/Subtype/CIDFontType2/BaseFont/Unavailable/CIDSystemInfo<</Registry(Adobe)/Ordering(Identity)>>>>]>>"
)


def test_text_in_unavailable_font_is_rejected(render):
    with pytest.raises(UnsupportedFormat, match="font 'Unavailable' on page 1"):
        render(build_text_pdf(UNAVAILABLE_FONT, "BT /F 20 Tf 10 10 Td <09240925> Tj ET"))


def test_invisible_ocr_text_needs_no_font(render):
    content = build_text_pdf(UNAVAILABLE_FONT, "BT 3 Tr /F 20 Tf 10 10 Td <09240925> Tj ET")
    assert count_ink_pixels(render(content)) == 0


@pytest.mark.parametrize("name", ["Helvetica", "Times-Roman", "Symbol", "ZapfDingbats", "Calibri"])
def test_text_in_substitutable_font_is_rendered(render, name):
    content = build_text_pdf(
        f"<</Type/Font/Subtype/Type1/BaseFont/{name}>>", "BT /F 20 Tf 9 9 Td (48 lnuH) Tj ET"
    )
    assert count_ink_pixels(render(content)) > 100


def test_text_in_type3_font_is_rendered(render):
    font = (
        "<</Type/Font/Subtype/Type3/FontBBox[0 0 1 1]/FontMatrix[1 0 0 1 0 0]/CharProcs<</a 5 0 R>>"
        "/Encoding<</Differences[97/a]>>/FirstChar 97/LastChar 97/Widths[1]>>"
    )
    streams = build_stream("BT /F 20 Tf 9 9 Td (a) Tj ET"), build_stream("1 0 d0 0 0 1 1 re f")
    content = build_pdf(*streams, page=f"/Contents 4 0 R/Resources<</Font<</F{font}>>>>")
    assert count_ink_pixels(render(content)) > 1000


def build_xfa_pdf(entries):
    xml = "<xdp><xfa:datasets><xfa:data><total>1,284.50</total></xfa:data></xfa:datasets></xdp>"
    return build_widget_pdf(entries, xml, "/AcroForm<</Fields[4 0 R]/XFA 5 0 R>>")


def test_xfa_form_with_acroform_values_is_rendered(render):
    assert count_ink_pixels(render(build_xfa_pdf("/FT/Tx/T(total)/V(1,284.50)"))) > 100


@pytest.mark.parametrize(
    ("content", "code"),
    [
        (build_pdf(catalog="/Collection<</Type/Collection>>"), "pdf_portfolio"),
        (build_pdf(build_stream("<xdp/>"), catalog="/AcroForm<</Fields[]/XFA 4 0 R>>"), "dynamic_form"),
        (build_xfa_pdf("/FT/Tx/T(total)"), "dynamic_form"),
        (
            build_pdf(page="/Annots[<</Subtype/Stamp/Name/Void/Rect[0 0 99 50]>>]"),
            "unsupported_annotation",
        ),
    ],
    ids=["portfolio", "xfa without widgets", "values only in xfa", "stamp without appearance"],
)
def test_unrenderable_pdf_is_rejected(render, content, code):
    with pytest.raises(UnsupportedFormat) as error:
        render(content)
    assert error.value.code == code


def build_tiff(tags, sub_directory=None):
    """Return a TIFF with the extra `tags`; `sub_directory` maps the tags of a SubIFD to their values."""
    if sub_directory is None:
        return encode_image(NOISE, "TIFF", tiffinfo=tags)
    offset = 20_000
    content = encode_image(NOISE, "TIFF", tiffinfo={**tags, 330: offset})
    entries = b"".join(struct.pack("<HHII", tag, 4, 1, value) for tag, value in sub_directory.items())
    return content.ljust(offset, b"\0") + struct.pack("<H", len(sub_directory)) + entries + bytes(4)


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        (build_tiff({254: 1, 50706: b"\1\4\0\0"}), "DNG"),
        (build_tiff({254: 1}, {254: 0, 256: 6000, 262: 32803}), "NEF"),
        (build_tiff({}, {256: 6000, 262: 2}), "TIFF container"),
        (b"II*\0\x10\0\0\0CR\2\0" + bytes(99), "CR2"),
        (b"IIRO\x08\0\0\0" + bytes(99), "ORF"),
        (b"\0\0\0\x18ftypcrx " + bytes(99), "CR3"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_raw_photo_is_rejected_with_its_format(render, content, cause):
    with pytest.raises(UnsupportedFormat, match=f"raw photo.*{cause}"):
        render(content)


def test_tiff_with_only_thumbnail_is_rejected(render):
    with pytest.raises(UnreadableFile, match="thumbnail"):
        render(build_tiff({254: 1}))


def test_tiff_with_thumbnail_in_sub_directory_is_rendered(render):
    assert render(build_tiff({}, {254: 1, 256: 12, 262: 2})).shape == NOISE.shape


def test_bigtiff_is_rendered(render):
    assert np.array_equal(render(encode_image(NOISE, "TIFF", big_tiff=True)), NOISE)
