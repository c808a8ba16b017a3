"""Route dependencies for authorization. The middleware has already authenticated the caller."""

from typing import Annotated, Any, get_args

from fastapi import Depends, Request
from fastapi.routing import APIRoute
from fastapi.security import HTTPBearer
from starlette.requests import HTTPConnection
from starlette.types import Receive, Scope, Send

from app.audit.repository import Caller
from app.auth.scopes import KeyScope
from app.core.errors import Forbidden

_SCOPES = get_args(KeyScope)


class _ScopeRequirement(HTTPBearer):
    """Checks the key's scope, and declares the security scheme in the OpenAPI document."""

    def __init__(self, scope: KeyScope) -> None:
        super().__init__(scheme_name="ApiKey", description="A key from `samplewise keys create`.")
        self.scope = scope

    async def __call__(self, request: HTTPConnection) -> None:
        key = request.state.key
        if key and _SCOPES.index(key.scope) < _SCOPES.index(self.scope):
            raise Forbidden(
                f"The key '{key.name}' has the scope {key.scope}; this route needs {self.scope}.",
                code="insufficient_scope",
            )


def require_scope(scope: KeyScope) -> Any:
    """Return a dependency that rejects a key whose scope is below `scope`."""
    return Depends(_ScopeRequirement(scope))


class ScopeFirstRoute(APIRoute):
    """Checks the scope before the body is read. FastAPI parses a declared body before dependencies run."""

    async def handle(self, scope: Scope, receive: Receive, send: Send) -> None:
        for marker in self.dependencies:
            if isinstance(marker.dependency, _ScopeRequirement):
                await marker.dependency(HTTPConnection(scope))
        await super().handle(scope, receive, send)


async def get_caller(request: Request) -> Caller:
    key = request.state.key
    return Caller(key and key.name, request.state.request_id)


CallerDep = Annotated[Caller, Depends(get_caller)]
