"""Requests that are expensive to serve, for tests and benchmarks."""

import io
import json
import re
import socket
import zipfile

import numpy as np
import openpyxl

from tests.support.calls import build_zip
from tests.support.servers import wait_until


def build_slow_classification():
    """Return a body of about 16 KB for `/v1/erml/classify` that is very slow to solve."""
    rng = np.random.default_rng(0)
    features = rng.random((80, 32)).round(2)
    targets = 1 / (1 + np.exp(-features @ rng.normal(size=32)))
    body = {"features": features.tolist(), "targets": targets.round(2).tolist(), "noise_bound": 0.05}
    return json.dumps(body | {"solver": "monte_carlo"}).encode()


def build_xlsx(rows, pattern, replacement):
    workbook = openpyxl.Workbook()
    for row in rows:
        workbook.active.append(row)
    workbook.save(buffer := io.BytesIO())
    with zipfile.ZipFile(buffer) as archive:
        members = {name: archive.read(name).decode() for name in archive.namelist()}
    assert any(re.search(pattern, xml) for xml in members.values())
    return build_zip({name: re.sub(pattern, replacement, xml) for name, xml in members.items()})


def build_shared_string_workbook(repeat_count):
    """Return a workbook in which `repeat_count` of 20,000 cells refer to one long string."""
    cells = "".join(
        f'<row r="{row + 1}"><c r="A{row + 1}" t="s"><v>{int(row >= repeat_count)}</v></c></row>'
        for row in range(20_000)
    )
    with zipfile.ZipFile(
        io.BytesIO(build_xlsx([[1]], "(?<=<sheetData>).*(?=</sheetData>)", cells))
    ) as archive:
        members = {name: archive.read(name) for name in archive.namelist()}
    members["xl/sharedStrings.xml"] = f"<sst><si><t>{'x' * 32_000}</t></si><si><t>y</t></si></sst>"
    return build_zip(members)


def build_merged_ranges_workbook():
    rows = [["group", "x", "target"], ["p", 0.5, 1], ["q", 1.5, 2], *([None, 2.5, 3] for _ in range(2000))]
    ranges = "".join(f'<mergeCell ref="A{3 + index % 1000}:A2003"/>' for index in range(50_000))
    return build_xlsx(rows, "</sheetData>", f"</sheetData><mergeCells>{ranges}</mergeCells>")


def start_request(server, path, body, *, media_type="application/json", declared_bytes=None):
    """Return a socket on which a POST and `body` were sent. `declared_bytes` may announce a longer body."""
    connection = socket.create_connection(("127.0.0.1", server.port), timeout=60)
    headers = f"Content-Type: {media_type}\r\nContent-Length: {declared_bytes or len(body)}"
    connection.sendall(f"POST {path} HTTP/1.1\r\nHost: localhost\r\n{headers}\r\n\r\n".encode() + body)
    return connection


def start_slow_upload(server, declared_bytes=1_000_000):
    """Return a socket that is sending a file to `/v1/match`."""
    part = b'--b\r\nContent-Disposition: form-data; name="mobile"; filename="a"\r\n\r\n'
    media_type = "multipart/form-data; boundary=b"
    return start_request(server, "/v1/match", part, media_type=media_type, declared_bytes=declared_bytes)


def wait_for_overload(uploads, send_request):
    """Return the first 429 response of `send_request`, while the sockets `uploads` hold their slots.

    An upload that lags behind the minimum rate releases its slot, so each attempt first sends more bytes.
    """

    def get_rejection():
        for upload in uploads:
            upload.sendall(b" " * 20_000)
        return (response := send_request()).status_code == 429 and response

    return wait_until(get_rejection, what="a 429 response")
