import signal
import socket
from contextlib import ExitStack

import numpy as np
import pytest

from tests.support.loads import wait_for_overload
from tests.support.page_files import encode_pages
from tests.support.servers import run_server, wait_until

UPLOAD = b"POST /v1/match HTTP/1.1\r\nHost: localhost\r\nContent-Type: multipart/form-data; boundary=b\r\n"
PART = b'--b\r\nContent-Disposition: form-data; name="mobile"; filename="a"\r\n\r\n'


@pytest.fixture(scope="module")
def limited_server(tmp_path_factory):
    directory = tmp_path_factory.mktemp("small")
    with run_server(
        directory / "store",
        "--no-worker",
        TMPDIR=directory,
        SAMPLEWISE_PROCESSES=1,
        SAMPLEWISE_QUEUE_PER_PROCESS=2,
        SAMPLEWISE_MAX_JSON_BYTES=100_000,
        SAMPLEWISE_MAX_UPLOAD_BYTES=200_000,
        SAMPLEWISE_STALL_LIMIT_SECONDS=4,
    ) as server:
        yield server


def open_connection(server):
    return socket.create_connection(("127.0.0.1", server.port), timeout=60)


def list_temp_files(server):
    return list(server.store.parent.glob("samplewise-scratch-*/*"))


def test_oversized_content_length_is_rejected_before_the_body(limited_server):
    with open_connection(limited_server) as connection:
        connection.sendall(UPLOAD + b"Content-Length: 200001\r\n\r\n")
        assert connection.recv(12) == b"HTTP/1.1 413"


@pytest.mark.parametrize(
    ("path", "media_type"),
    [
        ("/v1/match", "multipart/form-data; boundary=b"),
        ("/v1/features/sample", "application/json"),
        ("/v1/jobs", "application/json"),
    ],
)
def test_chunked_body_is_limited_while_streaming(limited_server, path, media_type):
    body = iter([PART, *[b" " * 10_000] * 30])
    response = limited_server.client().post(path, content=body, headers={"Content-Type": media_type})
    assert (response.status_code, response.json()["code"]) == (413, "limit_exceeded")
    assert not list_temp_files(limited_server)


def test_multipart_content_type_does_not_raise_json_limit(limited_server):
    headers = {"Content-Type": "multipart/form-data; boundary=b"}
    assert (
        limited_server.client().post("/v1/jobs", content=b" " * 150_000, headers=headers).status_code == 413
    )


def test_full_queue_rejects_only_heavy_requests_until_stalled_uploads_time_out(limited_server):
    client = limited_server.client()
    with ExitStack() as stack:
        stalled = [stack.enter_context(open_connection(limited_server)) for _ in range(2)]
        for connection in stalled:
            connection.sendall(UPLOAD + b"Content-Length: 199999\r\n\r\n" + PART + b"private")
        wait_until(lambda: len(list_temp_files(limited_server)) == 2)
        rejected = wait_for_overload(stalled, lambda: client.post("/v1/match", files={"mobile": b""}))
        assert rejected.headers["retry-after"] == "1"
        assert client.post("/v1/features/sample", json={"values": [1]}).status_code == 200
        assert [connection.recv(12) for connection in stalled] == [b"HTTP/1.1 400"] * 2
    assert not list_temp_files(limited_server)
    assert client.post("/v1/match", files={"mobile": b""}).json()["field"] == "standard"


def test_aborted_upload_leaves_no_file(limited_server):
    with open_connection(limited_server) as connection:
        connection.sendall(UPLOAD + b"Content-Length: 9999\r\n\r\n" + PART + b"private")
        wait_until(lambda: list_temp_files(limited_server))
    wait_until(lambda: not list_temp_files(limited_server))
    assert '"level": "error"' not in limited_server.log.read_text()


@pytest.mark.parametrize(
    ("body", "status", "cause"),
    [
        (PART + b"cut off", 400, "closing boundary"),
        (b"--b\r\nno header\r\n", 400, "malformed"),
        (PART + b"x\r\n" + PART + b"x\r\n--b--\r\n", 422, "mobile: sent twice"),
        (PART.replace(b'; filename="a"', b"") + b"a.jpg\r\n--b--\r\n", 422, "mobile: sent as text"),
        (PART.replace(b"mobile", b"photo") + b"x\r\n--b--\r\n", 422, "photo: not a form field"),
    ],
)
def test_invalid_form_error_names_the_cause(client, body, status, cause):
    response = client.post(
        "/v1/features/scan-pair", content=body, headers={"Content-Type": "multipart/form-data; boundary=b"}
    )
    assert (response.status_code, response.headers["content-type"]) == (status, "application/problem+json")
    assert cause in response.json()["detail"]


def test_unsupported_method_returns_allow_header(client):
    response = client.put("/v1/models/scan-match")
    assert (response.status_code, response.headers["allow"]) == (405, "DELETE, GET, PATCH")


def test_audit_filter_rejects_bare_year(client):
    assert client.get("/v1/audit", params={"since": "2026"}).status_code == 422
    assert client.get("/v1/audit", params={"until": "2001-01-01T00:00:00Z"}).json()["items"] == []


def test_match_rejects_tiff_with_only_thumbnails(client):
    thumbnail = encode_pages([np.zeros((8, 8), np.uint8)] * 2, "TIFF", tiffinfo={254: 1})
    response = client.post("/v1/match", files={"mobile": thumbnail, "standard": thumbnail})
    assert (response.status_code, response.json()["field"]) == (422, "mobile")


def test_metrics_count_by_route_pattern(client):
    client.get("/v1/models/no-such-model")
    metrics = client.get("/metrics").text
    assert 'samplewise_requests_total{route="/v1/models/{ref}",status="404"}' in metrics
    assert "no-such-model" not in metrics


def test_shutdown_completes_running_request(start_server):
    server = start_server("--no-worker")
    body = b'{"values": [%s2]}' % (b"2, " * 50_000)
    with open_connection(server) as connection:
        head = b"POST /v1/features/sample HTTP/1.1\r\nHost: localhost\r\nContent-Length: %d\r\n\r\n" % len(
            body
        )
        connection.sendall(head + body[:10])
        wait_until(lambda: 'in_flight{weight="heavy"} 1.0' in server.client().get("/metrics").text)
        server.process.send_signal(signal.SIGTERM)
        wait_until(lambda: "Shutting down" in server.log.read_text())
        connection.sendall(body[10:])
        assert connection.recv(12) == b"HTTP/1.1 200"
    assert server.process.wait(20) == 0
