"""Checks and repairs of a PDF's object graph, for content that pdfium would omit without an error."""

import io
import re
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import pikepdf
from pikepdf import Array, Dictionary, Name, Stream

from app.core.errors import UnsupportedFormat
from app.formats.images.pdf_streams import check_page_streams

_HIDDEN_OR_NO_VIEW_FLAGS = 0b100010
_PASSWORD_FIELD_FLAG = 1 << 13
_MAX_FIELD_DEPTH = 32
_INHERITED_FIELD_KEYS = ("/FT", "/V", "/DA", "/Ff", "/Q", "/Opt", "/MaxLen")


def prepare_pdf(path: Path) -> tuple[Path | bytes, dict[int, str]]:
    """Return the document to render, and by page index the text that pdfium has to typeset itself."""
    with pikepdf.open(path) as pdf:
        if "/Collection" in pdf.Root:
            raise UnsupportedFormat(
                "the PDF is a portfolio, whose documents are attachments; extract the document and send it",
                code="pdf_portfolio",
            )
        widgets = [
            (index, widget)
            for index, page in enumerate(pdf.pages)
            for widget in _list_annotations(page, "/Widget")
        ]
        _check_xfa(pdf, [widget for _, widget in widgets])
        visited: set[tuple[int, int]] = set()
        for index, page in enumerate(pdf.pages):
            check_page_streams(page, index + 1, visited)
        root_fields = {field.objgen for field in _get_form(pdf).get("/Fields", []) if field is not None}
        field_values = {index: _get_text_box_values(page) for index, page in enumerate(pdf.pages)}
        is_modified = False
        for index, widget in widgets:
            if widget.get("/F", 0) & _HIDDEN_OR_NO_VIEW_FLAGS:
                continue
            if (value := _get_text_value(widget)) and not _has_text_appearance(widget):
                field_values[index] += value
                if "/AP" in widget:
                    del widget.AP
                _register_field(pdf, widget)
            elif (
                _list_ancestors(widget)[-1].objgen in root_fields
                and _get_inherited_value(widget, "/FT") is not None
            ):
                continue
            elif "/N" in widget.get("/AP", {}) and not _needs_new_appearance(pdf, widget):
                # pdfium draws a widget only as part of a form, but any other annotation from its appearance.
                widget.Subtype = Name.Stamp
            else:
                _register_field(pdf, widget)
            is_modified = True
        if not is_modified:
            return path, field_values
        output = io.BytesIO()
        pdf.save(output, compress_streams=False, fix_metadata_version=False)
        return output.getvalue(), field_values


def _get_form(pdf: pikepdf.Pdf) -> Any:
    return pdf.Root.get("/AcroForm", Dictionary())


def _list_annotations(page: pikepdf.Page, subtype: str) -> Iterator[Any]:
    annotations: Any = page.obj.get("/Annots", [])
    return (item for item in annotations if isinstance(item, Dictionary) and item.get("/Subtype") == subtype)


def _get_text_box_values(page: pikepdf.Page) -> str:
    """Return the text of the visible FreeText annotations of `page` that have no appearance stream."""
    return "".join(
        str(annotation.get("/Contents", ""))
        for annotation in _list_annotations(page, "/FreeText")
        if "/AP" not in annotation and not annotation.get("/F", 0) & _HIDDEN_OR_NO_VIEW_FLAGS
    )


def _list_ancestors(widget: Any) -> list[Any]:
    """Return `widget` and its parent fields, ending with the root field."""
    ancestors = [widget]
    while (
        isinstance(parent := ancestors[-1].get("/Parent"), Dictionary) and len(ancestors) < _MAX_FIELD_DEPTH
    ):
        ancestors.append(parent)
    return ancestors


def _get_inherited_value(widget: Any, key: str) -> Any:
    return next((field[key] for field in _list_ancestors(widget) if key in field), None)


def _get_text_value(widget: Any) -> str:
    """Return the value of a text field that is displayed as text, and otherwise an empty string."""
    value = _get_inherited_value(widget, "/V")
    is_encoded = "/PMD" in widget or (_get_inherited_value(widget, "/Ff") or 0) & _PASSWORD_FIELD_FLAG
    is_text = _get_inherited_value(widget, "/FT") in (Name.Tx, None) and isinstance(value, pikepdf.String)
    left, bottom, right, top = widget.get("/Rect", (0, 0, 0, 0))
    return str(value).strip() if is_text and not is_encoded and left != right and bottom != top else ""


def _has_text_appearance(widget: Any) -> bool:
    appearance = widget.get("/AP", {}).get("/N")
    return isinstance(appearance, Stream) and any(
        instruction.operands[-1] not in ("", Array())
        for instruction in pikepdf.parse_content_stream(appearance, "Tj TJ ' \" Do")
    )


def _needs_new_appearance(pdf: pikepdf.Pdf, widget: Any) -> bool:
    return bool(_get_form(pdf).get("/NeedAppearances")) and _get_inherited_value(widget, "/FT") is not None


def _register_field(pdf: pikepdf.Pdf, widget: Any) -> None:
    """Make `widget` a root field with a unique name, so that pdfium can generate its appearance."""
    for key in _INHERITED_FIELD_KEYS:
        if (value := _get_inherited_value(widget, key)) is not None:
            widget[key] = value
    if "/Parent" in widget:
        del widget.Parent
    form = pdf.Root.AcroForm = _get_form(pdf)
    form.Fields = form.get("/Fields", Array())
    widget.FT = widget.get("/FT", Name.Tx)
    widget.DA = widget.get("/DA", form.get("/DA", "/Helv 0 Tf 0 g"))
    widget.T = f"samplewise-{len(form.Fields)}"
    form.Fields.append(widget)


def _check_xfa(pdf: pikepdf.Pdf, widgets: list[Any]) -> None:
    """Reject an XFA form unless its pages hold an AcroForm copy of its fields and values."""
    xfa = _get_form(pdf).get("/XFA")
    if xfa is None:
        return
    packets = [xfa] if isinstance(xfa, Stream) else [item for item in xfa if isinstance(item, Stream)]
    xml = b"".join(packet.read_bytes() for packet in packets)
    data = xml.partition(b"<xfa:data")[2].partition(b"</xfa:datasets")[0]
    # Unchecked boxes are stored as "0" or "Off".
    has_xfa_values = any(text.strip() not in (b"", b"0", b"Off") for text in re.findall(rb">([^<>]+)<", data))
    has_widget_values = any(
        _get_inherited_value(widget, "/V") not in (None, "", Name.Off) for widget in widgets
    )
    if pdf.Root.get("/NeedsRendering") or not widgets or (has_xfa_values and not has_widget_values):
        raise UnsupportedFormat(
            "the PDF is a dynamic or XFA-only form, which only Adobe's viewer renders; print it to a new PDF",
            code="dynamic_form",
        )
