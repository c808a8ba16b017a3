"""The middleware that identifies, authenticates, admits, measures and logs every request."""

import logging
import re
import secrets
import time
from collections.abc import Awaitable, Callable, Mapping
from contextlib import closing, nullcontext
from urllib.parse import urlsplit

from prometheus_client import Counter, Histogram
from starlette.datastructures import Headers, MutableHeaders
from starlette.requests import ClientDisconnect
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from app.api.admission import AdmissionController, Workload
from app.api.errors import build_error_response
from app.api.transfer import BodyReader, send_body
from app.core.errors import SamplewiseError
from app.core.request_pool import CURRENT_REQUESTER, CallerDisconnected, Requester
from app.core.settings import Settings

_REQUESTS = Counter("samplewise_requests", "Completed requests", ["route", "status"])
_LATENCY = Histogram("samplewise_request_seconds", "Time from a request's headers to its response", ["route"])
_REQUEST_ID = re.compile(r"[\w.:-]{1,64}", re.ASCII)
_CLIENT_CLOSED_REQUEST = 499
_log = logging.getLogger("samplewise.request")

type Authenticate = Callable[[Scope, Mapping[str, str]], Awaitable[object]]


class RequestMiddleware:
    def __init__(self, app: ASGIApp, settings: Settings, authenticate: Authenticate) -> None:
        self._app = app
        self._settings = settings
        self._authenticate = authenticate
        self._admission = AdmissionController(settings)

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if scope["type"] != "http":
            return await self._app(scope, receive, send)
        started_at = time.perf_counter()
        headers, state = Headers(scope=scope), scope["state"]
        path_prefix = self._settings.path_prefix
        # A proxy may forward the prefix or remove it. Authentication and routing must see the same path.
        if scope["path"].startswith(f"{path_prefix}/"):
            scope["path"] = scope["path"].removeprefix(path_prefix)
        request_id = headers.get("x-request-id", "")
        if not _REQUEST_ID.fullmatch(request_id):
            request_id = secrets.token_hex(16)
        state.update(request_id=request_id, key=None)
        status: int | None = None

        async def send_with_headers(message: Message) -> None:
            nonlocal status
            if message["type"] == "http.response.body":
                return await send_body(send, message, self._settings)
            status = int(message["status"])
            response_headers = MutableHeaders(scope=message)
            response_headers.update({"x-request-id": request_id, "x-content-type-options": "nosniff"})
            if location := response_headers.get("location"):
                # Behind a proxy, the request's scheme and host are not those that the client used.
                response_headers["location"] = (
                    path_prefix + urlsplit(location)._replace(scheme="", netloc="").geturl()
                )
            return await send(message)

        try:
            state["key"] = await self._authenticate(scope, dict(headers))
            state["body_reader"] = body = BodyReader(receive, headers, self._settings)
            workload, is_api = Workload.from_request(scope, headers), scope["path"].startswith("/v1/")
            with (
                closing(body),
                self._admission.admit_request(workload, body) if is_api else nullcontext(),
                CURRENT_REQUESTER.set(Requester(workload, body.watch_disconnect)),
            ):
                await self._app(scope, body, send_with_headers)
        except ClientDisconnect, CallerDisconnected:
            pass
        except SamplewiseError as error:
            await build_error_response(error)(scope, receive, send_with_headers)
        except Exception:
            _log.exception("request.failed", extra={"fields": {"request_id": request_id}})
            if status is None:
                detail = f"The service failed. Its log has the cause under request id {request_id}."
                await build_error_response(SamplewiseError(detail))(scope, receive, send_with_headers)
        return _record_request(scope, status or _CLIENT_CLOSED_REQUEST, time.perf_counter() - started_at)


def _record_request(scope: Scope, status: int, seconds: float) -> None:
    # Label by route pattern: paths would let callers create unbounded metric labels.
    route = getattr(scope.get("route"), "path", "none")
    _REQUESTS.labels(route, status).inc()
    _LATENCY.labels(route).observe(seconds)
    if status >= 400 or not scope["path"].startswith("/health/"):
        fields = {
            "request_id": scope["state"]["request_id"],
            "method": scope["method"],
            "path": scope["path"],
            "status": status,
            "milliseconds": round(seconds * 1000, 2),
            "key": getattr(scope["state"]["key"], "name", None),
        }
        _log.info("request", extra={"fields": fields})
