"""Request building, retries and pagination, without I/O.

Each operation is a generator of steps. A step is a request to send or a number of seconds to sleep.
`Client` and `AsyncClient` execute the steps, so they share all logic.
"""

import json
import os
import random
import re
import ssl
import uuid
from collections.abc import Generator, Iterable, Iterator, Mapping
from functools import cache
from typing import Any
from urllib.parse import quote, urlencode
from urllib.request import getproxies, proxy_bypass

import httpx
from pydantic import BaseModel, ConfigDict, ValidationError

from samplewise.errors import (
    ERRORS_BY_STATUS,
    InvalidInputError,
    LimitExceededError,
    SamplewiseError,
    UnauthorizedError,
    UnavailableError,
)
from samplewise.files import File, ProgressCallback, build_file_parts, replace_surrogates

type Steps[Result] = Generator[httpx.Request | float, Any, Result]
"""For a request, the generator receives an `httpx.Response` or an `httpx.RequestError`."""
type Pages[Item] = Iterator[Steps[list[Item]]]

DEFAULT_URL = "http://127.0.0.1:8000"

_CONNECT_TIMEOUT_SECONDS = 10
# A service that has never been reached is more likely at another address than restarting.
_FIRST_CONTACT_RETRY_TIMEOUT_SECONDS = 1
_MIN_BACKOFF_SECONDS, _MAX_BACKOFF_SECONDS = 0.2, 5
_MAX_PAGE_SIZE = 1000
_RETRY_STATUSES = {429, 502, 503, 504}
_CONNECT_ERRORS = (httpx.ConnectError, httpx.ConnectTimeout, httpx.ProxyError)
_LOOPBACK_HOST = re.compile(r"(?:.+\.)?localhost\.?|127(?:\.\d+){3}|0\.0\.0\.0|::1?")
_VISIBLE_ASCII = re.compile(r"[!-~]*")


class ResponseModel(BaseModel):
    """The base class of responses. Fields that a newer service adds are kept as attributes."""

    model_config = ConfigDict(extra="allow", defer_build=True)


class _Page[Item](ResponseModel):
    items: list[Item]
    next: int | None


class _Problem(ResponseModel):
    code: str
    detail: str
    field: str | None = None
    problems: list[str] = []


def build_path(*segments: str) -> str:
    """Join `segments` under /v1. A slash is rejected, because the server decodes even an escaped one."""
    for segment in segments:
        if not segment.strip(".") or "/" in segment:
            raise InvalidInputError(f"{segment!r} is not a valid name.", code="invalid_name")
    return "/v1/" + "/".join(quote(segment, safe="@", errors="replace") for segment in segments)


class Session:
    def __init__(
        self,
        url: str = DEFAULT_URL,
        api_key: str | None = None,
        *,
        timeout: float | None = 3600,
        retry_timeout: float = 60,
    ) -> None:
        """Create a client for the service at `url`. `api_key` defaults to SAMPLEWISE_API_KEY.

        `timeout` is the maximum number of seconds to wait for one response; validating a large dataset takes
        minutes. `retry_timeout` is the maximum total delay between the attempts of one request, in seconds.
        """
        base_url = _parse_url(url, "url").copy_with(username="", password="", query=None, fragment=None)
        self.url = str(base_url).rstrip("/")
        self._headers = {"Accept": "application/json"}
        if api_key := (os.environ.get("SAMPLEWISE_API_KEY", "") if api_key is None else api_key).strip():
            if not _VISIBLE_ASCII.fullmatch(api_key):
                raise UnauthorizedError("The API key contains invalid characters.", code="unauthorized")
            self._headers["Authorization"] = f"Bearer {api_key}"
        self._proxy = _find_proxy(base_url)
        self._target = f"{self.url} through the proxy {self._proxy.host}" if self._proxy else self.url
        self._uses_forward_proxy = self._proxy is not None and base_url.scheme == "http"
        self._timeout = httpx.Timeout(timeout, connect=_CONNECT_TIMEOUT_SECONDS)
        self._retry_timeout = retry_timeout
        self._was_reached = False
        # Loading the certificates is slow, and plain HTTP does not use them.
        is_tls = base_url.scheme == "https"
        tls_context = _load_system_certificates() if is_tls else ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
        self._open_pool({"proxy": self._proxy, "verify": tls_context})

    def _open_pool(self, transport_options: dict[str, Any]) -> None:
        raise NotImplementedError

    def _call[Result: BaseModel](
        self, method: str, path: str, response_type: type[Result], **arguments: Any
    ) -> Steps[Result]:
        """Send a request with the `arguments` of `_send`, and parse its JSON response."""
        response = yield from self._send(method, path, **arguments)
        try:
            return response_type.model_validate_json(response.content)
        except ValidationError as error:
            raise self._build_error(response) from error

    def _paginate[Item](self, path: str, item_type: type[Item], options: Mapping[str, Any]) -> Pages[Item]:
        """Yield the steps for each page. `options["limit"]` is the maximum number of items in total."""
        remaining_count, cursor = options.get("limit"), None

        def fetch_page() -> Steps[list[Item]]:
            nonlocal remaining_count, cursor
            page_size = _MAX_PAGE_SIZE if remaining_count is None else min(remaining_count, _MAX_PAGE_SIZE)
            query = {**options, "limit": page_size, "cursor": cursor}
            page = yield from self._call("GET", path, _Page[item_type], query=query)  # type: ignore[valid-type]
            remaining_count = remaining_count and remaining_count - len(page.items)
            cursor = page.next
            return page.items

        yield fetch_page()
        while cursor is not None and remaining_count != 0:
            yield fetch_page()

    def _send(
        self,
        method: str,
        path: str,
        *,
        query: Mapping[str, object] = {},
        body: Mapping[str, object] | None = None,
        form: Mapping[str, str] = {},
        files: Iterable[tuple[str, File]] = (),
        on_progress: ProgressCallback | None = None,
        idempotency_key: str | None = None,
        headers: Mapping[str, str] = {},
    ) -> Steps[httpx.Response]:
        """Send a request that is safe to repeat. Entries of `query` and `body` that are None are omitted."""
        headers = {**self._headers, **headers}
        if method == "POST":
            headers["Idempotency-Key"] = idempotency_key or uuid.uuid4().hex
        if body is not None:
            headers["Content-Type"] = "application/json"
        query_string = urlencode(_drop_none_values(query), doseq=True, errors="replace")
        request = httpx.Request(
            method,
            self.url + path + (query_string and f"?{query_string}"),
            headers=headers,
            content=None if body is None else json.dumps(_drop_none_values(body), default=_convert_array),
            data={name: replace_surrogates(value) for name, value in form.items()},
            files=build_file_parts(files, on_progress),
            extensions={"timeout": self._timeout.as_dict()},
        )
        response = yield from self._send_with_retries(request)
        if not response.is_success:
            raise self._build_error(response)
        return response

    def _send_with_retries(self, request: httpx.Request) -> Steps[httpx.Response]:
        total_delay, backoff = 0.0, _MIN_BACKOFF_SECONDS
        while True:
            outcome: httpx.Response | httpx.RequestError = yield request
            retry_after = ""
            # A forward proxy accepts connections for any address, so only the service's own response counts.
            if isinstance(outcome, httpx.RequestError):
                self._was_reached |= not (self._uses_forward_proxy or isinstance(outcome, _CONNECT_ERRORS))
            elif outcome.status_code in _RETRY_STATUSES:
                is_problem = outcome.headers.get("Content-Type") == "application/problem+json"
                self._was_reached |= is_problem or not self._uses_forward_proxy
                retry_after = outcome.headers.get("Retry-After", "")
            else:
                self._was_reached = True
                return outcome
            delay = max(float(retry_after) if retry_after.isdecimal() else 0, backoff) * random.uniform(
                1, 1.25
            )
            total_delay += delay
            if total_delay > self._retry_timeout or (
                total_delay > _FIRST_CONTACT_RETRY_TIMEOUT_SECONDS and not self._was_reached
            ):
                break
            yield delay
            backoff = min(2 * backoff, _MAX_BACKOFF_SECONDS)
        if isinstance(outcome, httpx.Response):
            return outcome
        cause = str(outcome) or type(outcome).__name__
        detail = f"No response from {self._target} ({cause}). Run `samplewise serve`, or check the URL."
        raise UnavailableError(detail, code="unreachable") from outcome

    def _build_error(self, response: httpx.Response) -> SamplewiseError:
        status = response.status_code
        try:
            problem = _Problem.model_validate_json(response.content)
        except ValidationError:
            if status == LimitExceededError.status:
                detail = f"A proxy in front of {self.url} rejected the request body as too large (413)."
                return LimitExceededError(detail, code="limit_exceeded")
            detail = f"{self._target} returned status {status} without a Samplewise response. Check the URL."
            return UnavailableError(detail, code="unavailable")
        error = ERRORS_BY_STATUS.get(status, SamplewiseError)(
            **problem.model_dump(include=set(_Problem.model_fields)),
            request_id=response.headers.get("X-Request-ID"),
        )
        error.status = status
        return error


def _parse_url(text: str, setting_name: str) -> httpx.URL:
    """Parse an HTTP address. The error does not quote `text`, which may contain a password."""
    error = ValueError(f"{setting_name} must have the form http://HOST:PORT or https://HOST:PORT.")
    try:
        url = httpx.URL(text if "://" in text else f"http://{text}")
    except httpx.InvalidURL, UnicodeError:
        raise error from None
    is_valid = url.host and 0 <= (url.port or 0) < 2**16 and _VISIBLE_ASCII.fullmatch(text)
    if url.scheme not in ("http", "https") or not is_valid:
        raise error
    return url


def _find_proxy(url: httpx.URL) -> httpx.URL | None:
    """Return the environment's proxy for `url`. Unlike httpx, never send loopback traffic to a proxy."""
    address = getproxies().get(url.scheme)
    if not address or _LOOPBACK_HOST.fullmatch(url.host) or proxy_bypass(url.netloc.decode()):
        return None
    return _parse_url(address, f"{url.scheme.upper()}_PROXY")


@cache
def _load_system_certificates() -> ssl.SSLContext:
    """Trust the operating system's store. The httpx default lacks an organization's own authorities."""
    return ssl.create_default_context()


def _drop_none_values(values: Mapping[str, object]) -> dict[str, object]:
    return {name: value for name, value in values.items() if value is not None}


def _convert_array(value: Any) -> object:
    """Convert a NumPy array or scalar, or a pandas series, for `json.dumps`."""
    if not hasattr(value, "tolist"):
        raise TypeError(f"A value of type {type(value).__name__} is not JSON serializable.")
    return value.tolist()
