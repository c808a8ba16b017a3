import asyncio
import threading
from contextlib import suppress
from pathlib import Path
from types import SimpleNamespace

import pytest
from fastapi import Request

from app.api.multipart import receive_form
from app.core.errors import BadRequest
from app.core.settings import Settings

PART = b'--b\r\nContent-Disposition: form-data; name="file"; filename="a"\r\n\r\n1\r\n'


@pytest.mark.parametrize("ending", [b"--b--\r\n", b""], ids=["whole", "cut off"])
@pytest.mark.parametrize(("count", "on_the_loop"), [(2, True), (50, False)])
def test_large_upload_files_are_removed_off_the_event_loop(tmp_path, monkeypatch, ending, count, on_the_loop):
    threads, unlink = [], Path.unlink

    def record_thread(path, **options):
        threads.append(threading.current_thread())
        unlink(path, **options)

    async def receive():
        return {"type": "http.request", "body": PART * count + ending}

    async def send_upload():
        headers = [(b"content-type", b"multipart/form-data; boundary=b")]
        state = {
            "blobs": SimpleNamespace(temp_directory=tmp_path),
            "body_reader": SimpleNamespace(),
            "settings": Settings(),
        }
        scope = {"type": "http", "headers": headers, "state": state}
        with suppress(BadRequest):
            async with receive_form(Request(scope, receive), files=["file"], max_files_per_field=count):
                pass

    monkeypatch.setattr(Path, "unlink", record_thread)
    asyncio.run(send_upload())
    assert [thread is threading.main_thread() for thread in threads] == [on_the_loop] * count
    assert not any(tmp_path.iterdir())
