"""Authentication from the request line and headers, before the body is read."""

import re
from collections.abc import Mapping
from ipaddress import ip_address

from starlette.types import Scope

from app.auth.keys import ApiKey, KeyRepository, hash_secret
from app.auth.peer_user import Address, is_own_user
from app.core.errors import Forbidden, Unauthorized
from app.core.ttl_cache import AsyncTTLCache

_PROXY_HEADERS = ("forwarded", "via", "x-forwarded-for", "x-real-ip")
_HOST = re.compile(r"\[(?P<bracketed>[^\]]+)\](:\d+)?|(?P<plain>[^:]+)(:\d+)?")


def is_loopback(host: str) -> bool:
    try:
        return ip_address(host).is_loopback
    except ValueError:
        return host.lower() == "localhost"


def _check_same_origin(headers: Mapping[str, str]) -> None:
    """Protect a keyless service from cross-site requests and DNS rebinding."""
    host = headers.get("host", "")
    parts = _HOST.fullmatch(host)
    if not (parts and is_loopback(parts["bracketed"] or parts["plain"])):
        raise Forbidden(
            "Host: without API keys the service responds only as localhost. "
            "To use another name, create a key with `samplewise keys create`.",
            code="foreign_host",
        )
    if headers.get("origin", f"http://{host}") != f"http://{host}":
        raise Forbidden("Origin: pages from other origins may not call this service.", code="foreign_origin")


class Authenticator:
    def __init__(self, keys: KeyRepository, *, exposed: bool) -> None:
        """`exposed` means that the service listens beyond loopback, where every request needs a key."""
        self._exposed = exposed
        # None until the first key is created. Revoking the last key does not restore keyless access.
        self._keys: AsyncTTLCache[None, dict[str, ApiKey] | None] = AsyncTTLCache(
            lambda _: keys.load_active_keys() if keys.has_keys() else None
        )
        self._own_connections: AsyncTTLCache[tuple[int, Address, Address], bool] = AsyncTTLCache(
            lambda key: is_own_user(*key[1:])
        )

    async def authenticate(self, scope: Scope, headers: Mapping[str, str]) -> ApiKey | None:
        """Return the caller's key, or None if the request needs no key."""
        if scope["path"].startswith("/health/"):
            return None
        is_page = scope["method"] in ("GET", "HEAD") and not scope["path"].startswith(("/v1", "/metrics"))
        if await self._keys.get(None) is None and not self._exposed:
            _check_same_origin(headers)
            if is_page or await self._is_direct_from_own_user(scope, headers):
                return None
        return None if is_page else await self._find_key(headers)

    async def _is_direct_from_own_user(self, scope: Scope, headers: Mapping[str, str]) -> bool:
        # These reveal a proxy that runs as the service's user: a plain nginx 1.22 forwards as HTTP/1.0.
        if scope["http_version"] == "1.0" or not headers.keys().isdisjoint(_PROXY_HEADERS):
            return False
        client, server = scope["client"], scope["server"]
        # Uvicorn creates one `client` tuple per connection, so a reused port cannot hit the cache.
        return bool(client and await self._own_connections.get((id(client), client, server)))

    async def _find_key(self, headers: Mapping[str, str]) -> ApiKey:
        scheme, _, secret = headers.get("authorization", "").partition(" ")
        secret = secret.strip() if scheme.lower() == "bearer" else headers.get("x-api-key", "")
        if not secret:
            raise Unauthorized(
                "Send an API key as `Authorization: Bearer KEY`. Make one with `samplewise keys create`. "
                "Keyless access ends with the first key, and is limited to direct HTTP/1.1 connections "
                "from the service's own OS user to a service on loopback."
            )
        digest = hash_secret(secret)
        keys = await self._keys.get(None) or {}
        if digest not in keys:
            # The key may be newer than the cache entry.
            keys = await self._keys.get(None, max_age_seconds=0.02) or {}
        if digest not in keys:
            raise Unauthorized("The API key is unknown or revoked. See `samplewise keys list`.")
        return keys[digest]
