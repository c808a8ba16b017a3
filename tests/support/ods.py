"""Builds OpenDocument spreadsheets from rows and cells."""

from tests.support.calls import build_zip

ODS_TYPE = "application/vnd.oasis.opendocument.spreadsheet"


def build_cell(value, attributes=""):
    if isinstance(value, str):
        text = f"<text:p>{value}</text:p>"
        return f'<table:table-cell office:value-type="string" {attributes}>{text}</table:table-cell>'
    return f'<table:table-cell office:value-type="float" office:value="{value}" {attributes}/>'


def build_row(*cells, repeat=1):
    xml = "".join(cell if str(cell).startswith("<") else build_cell(cell) for cell in cells)
    return f'<table:table-row table:number-rows-repeated="{repeat}">{xml}</table:table-row>'


def build_ods(*elements):
    namespaces = (
        f'xmlns:{name}="urn:oasis:names:tc:opendocument:xmlns:{name}:1.0"'
        for name in ("office", "table", "text")
    )
    content = (
        f"<office:document-content {' '.join(namespaces)}><office:body><office:spreadsheet>"
        f'<table:table table:name="Data">{"".join(elements)}</table:table>'
        "</office:spreadsheet></office:body></office:document-content>"
    )
    return build_zip({"mimetype": ODS_TYPE, "META-INF/manifest.xml": "<manifest/>", "content.xml": content})
