"""Retries, uploads and response parsing, against a mock transport."""

import asyncio
import pickle
import tracemalloc

import httpx
import pytest

from samplewise import AsyncClient, Client, InvalidInputError, OverloadedError, UnavailableError

OVERLOADED = {"code": "overloaded", "detail": "The queue is full."}


class MockTransport(httpx.BaseTransport, httpx.AsyncBaseTransport):
    """Unlike httpx.MockTransport, it does not buffer the request body."""

    def __init__(self, handler):
        self.handle_request = handler

    async def handle_async_request(self, request):
        return self.handle_request(request)


def create_client(handler, client_type=Client, **options):
    sdk = client_type("http://127.0.0.1:1", **options)
    sdk._pool = type(sdk._pool)(transport=MockTransport(handler))
    return sdk


@pytest.fixture
def delays(monkeypatch):
    delays = []

    async def record_delay(seconds):
        delays.append(seconds)

    monkeypatch.setattr("samplewise._clients.time.sleep", delays.append)
    monkeypatch.setattr("samplewise._clients.asyncio.sleep", record_delay)
    return delays


@pytest.mark.parametrize("client_type", [Client, AsyncClient])
def test_retry_repeats_body_and_idempotency_key(client_type, delays):
    attempts = []

    def handle_request(request):
        attempts.append((request.headers["Idempotency-Key"], b"".join(request.stream)))
        if len(attempts) == 1:
            raise httpx.ReadError("reset")
        return httpx.Response(429, json=OVERLOADED, headers={"Retry-After": "4"})

    sdk = create_client(handle_request, client_type, retry_timeout=6)
    with pytest.raises(OverloadedError, match="queue is full") as raised:
        asyncio.run(sdk.match(b"photo", b"scan"))  # The blocking client raises before `run` is called.
    assert attempts == [attempts[0]] * 3
    assert b"photo" in attempts[0][1]
    assert delays[0] < 1 < 4 <= delays[1]
    assert pickle.loads(pickle.dumps(raised.value)).code == "overloaded"


def test_response_keeps_unknown_fields_and_enum_values():
    sdk = create_client(lambda _: httpx.Response(200, json={"status": "degraded", "added": [1]}))
    health = sdk.check_liveness()
    assert (health.status, health.added) == ("degraded", [1])


@pytest.mark.parametrize("status", [200, 302, 404])
def test_response_from_another_application_is_unavailable_error(status):
    with pytest.raises(UnavailableError, match=f"status {status}"):
        create_client(lambda _: httpx.Response(status, text="<html>")).get_job("x")


def test_upload_streams_file_and_reports_progress(tmp_path):
    size, progress = 64 * 2**20, []
    with (tmp_path / "large.zip").open("wb") as file:
        file.truncate(size)

    def handle_request(request):
        assert sum(map(len, request.stream)) == int(request.headers["Content-Length"]) > size
        return httpx.Response(422, json={"code": "invalid_input", "detail": "Empty."})

    sdk = create_client(handle_request)
    tracemalloc.start()
    with pytest.raises(InvalidInputError, match="Empty"):
        sdk.upload_dataset("d", tmp_path, kind="mesh", on_progress=lambda *counts: progress.append(counts))
    peak_bytes = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak_bytes < size / 8
    assert (progress[0], progress[-1]) == ((0, size), (size, size))


@pytest.mark.parametrize("new_content", [b"a", b"a longer file"])
def test_upload_fails_if_file_changes_size(tmp_path, new_content):
    path = tmp_path / "photo.jpg"
    path.write_bytes(b"photo")

    def handle_request(request):
        path.write_bytes(new_content)
        request.read()

    with pytest.raises(InvalidInputError, match="changed size"):
        create_client(handle_request).match(path, b"")
