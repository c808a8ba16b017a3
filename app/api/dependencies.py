"""FastAPI dependencies that all routes share."""

from typing import Annotated, Any

from fastapi import Depends, Path, Request, params
from fastapi.dependencies.utils import get_flat_params

from app.core.errors import InvalidInput, error_field_context
from app.core.request_pool import RequestPool
from app.core.settings import Settings


def inject_service(service_type: type) -> Any:
    """Return a dependency on the instance of `service_type` that the app factory created."""

    async def get_service(request: Request) -> object:
        return request.state.services[service_type]

    return Depends(get_service)


PublicId = Annotated[str, Path(pattern="^[A-Za-z0-9_-]{1,100}$")]
SettingsDep = Annotated[Settings, inject_service(Settings)]
PoolDep = Annotated[RequestPool, inject_service(RequestPool)]


async def reject_unknown_parameters(request: Request) -> None:
    """FastAPI ignores undeclared query parameters, so a mistyped `unit=cm` would give millimeters."""
    if request.query_params:
        fields = get_flat_params(request.scope["route"].dependant)
        known = [
            field.alias for field in fields if not isinstance(field.field_info, params.Path | params.Header)
        ]
        if unknown := [name for name in request.query_params if name not in known]:
            with error_field_context(unknown[0][:100]):
                raise InvalidInput(
                    f"not a query parameter of this route, which takes {', '.join(known) or 'none'}."
                )
