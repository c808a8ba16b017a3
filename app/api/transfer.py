"""ASGI `receive` and `send` wrappers that limit a body's size and require a minimum transfer rate."""

import asyncio
import time
from collections.abc import Mapping

from starlette.requests import ClientDisconnect
from starlette.types import Message, Receive, Send

from app.core.errors import BadRequest, LimitExceeded
from app.core.settings import Settings

# A body up to this size is parsed on the event loop, which is cheaper than dispatching it to the pool.
LIGHT_BODY_BYTES = 64 * 1024
RESPONSE_CHUNK_BYTES = 256 * 1024
_MIN_BYTES_PER_SECOND = 4096
_MAX_LAG_SECONDS = 2


class BodyReader:
    """An ASGI `receive` that fails when the body exceeds `max_bytes` or arrives too slowly.

    A route that streams its body to disk raises `max_bytes` before it reads.
    """

    def __init__(self, receive: Receive, headers: Mapping[str, str], settings: Settings) -> None:
        self.max_bytes = min(LIGHT_BODY_BYTES, settings.max_json_bytes)
        self._receive = receive
        self._timeout_seconds = settings.stall_limit_seconds
        self._declared_bytes = int(headers.get("content-length", 0))
        self._has_body = bool(self._declared_bytes) or "transfer-encoding" in headers
        self._received_bytes = 0
        # The delay relative to the minimum rate. It is never negative, so a fast start earns no credit.
        self._lag_seconds = 0.0
        self._waiting_since: float | None = None
        self._completed = asyncio.Event()
        self._disconnect_task: asyncio.Task[None] | None = None

    @property
    def size_bytes(self) -> int:
        """The body's size as far as it is known."""
        return max(self._declared_bytes, self._received_bytes)

    @property
    def is_lagging(self) -> bool:
        """Whether the route is waiting for a body that arrives below the minimum rate."""
        return (
            self._waiting_since is not None
            and self._lag_seconds + time.monotonic() - self._waiting_since > _MAX_LAG_SECONDS
        )

    async def __call__(self) -> Message:
        if self._completed.is_set():
            return await self._receive()
        self._check_size()
        self._waiting_since = started_at = time.monotonic()
        try:
            async with asyncio.timeout(self._timeout_seconds - self._lag_seconds):
                message = await self._receive()
        except TimeoutError:
            raise BadRequest(
                f"The body fell {self._timeout_seconds:g} s behind the minimum rate of "
                f"{_MIN_BYTES_PER_SECOND:,} bytes a second. Send it again.",
                code="stalled_upload",
            ) from None
        finally:
            self._waiting_since = None
        chunk_bytes = len(message.get("body", b""))
        self._received_bytes += chunk_bytes
        delay_seconds = time.monotonic() - started_at - chunk_bytes / _MIN_BYTES_PER_SECOND
        self._lag_seconds = max(0, self._lag_seconds + delay_seconds)
        if not message.get("more_body"):
            self._completed.set()
        self._check_size()
        return message

    def _check_size(self) -> None:
        if self.size_bytes > self.max_bytes:
            raise LimitExceeded(
                f"The body exceeds this route's limit of {self.max_bytes:,} bytes. Split the request."
            )

    def watch_disconnect(self) -> asyncio.Future[None]:
        """Return a future that completes when the client disconnects after sending the body."""
        if not self._disconnect_task:
            self._disconnect_task = asyncio.create_task(self._wait_for_disconnect())
        return self._disconnect_task

    async def _wait_for_disconnect(self) -> None:
        if self._has_body:
            await self._completed.wait()
        self._completed.set()
        while (await self._receive())["type"] != "http.disconnect":
            pass

    def close(self) -> None:
        if self._disconnect_task:
            self._disconnect_task.cancel()


async def send_body(send: Send, message: Message, settings: Settings) -> None:
    """Send a body `message` in chunks, so that a client that does not read it retains only one of them."""
    body = message.get("body", b"")
    for start in range(0, len(body) or 1, RESPONSE_CHUNK_BYTES):
        end = start + RESPONSE_CHUNK_BYTES
        more_body = end < len(body) or message.get("more_body", False)
        try:
            async with asyncio.timeout(
                settings.stall_limit_seconds + RESPONSE_CHUNK_BYTES / _MIN_BYTES_PER_SECOND
            ):
                await send({**message, "body": body[start:end], "more_body": more_body})
        except TimeoutError:
            raise ClientDisconnect from None


def is_multipart(headers: Mapping[str, str]) -> bool:
    return headers.get("content-type", "").lower().startswith("multipart/")
