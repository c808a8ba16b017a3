"""The model registry: versions, aliases, descriptions, export and import."""

import asyncio
from typing import Annotated

from fastapi import APIRouter, Path, Query, Request, Response
from pydantic import BaseModel, ConfigDict, Field

from app.api.bodies import build_file_response, reserve_temp_path
from app.api.dependencies import PoolDep, inject_service
from app.api.errors import describe_error_responses
from app.api.multipart import describe_form_body, receive_form
from app.api.openapi import describe_file_response
from app.auth.dependencies import CallerDep, ScopeFirstRoute, require_scope
from app.core.errors import error_field_context
from app.registry.aliases import Alias, AliasDetail, AliasRepository
from app.registry.export_file import MAX_FILE_BYTES, read_export, write_export
from app.registry.model_cache import ModelCache
from app.registry.repository import ModelRepository
from app.registry.schemas import ModelEdit, ModelEntry, ModelQuery, VersionDetail, VersionEntry
from app.registry.transfer import ModelTransfer, build_lineage
from app.storage.names import ALIAS_PATTERN, NAME_PATTERN, REFERENCE_PATTERN, VERSIONED_PATTERN, Version
from app.storage.pagination import PaginationQuery, ResultPage

router = APIRouter(
    prefix="/v1/models", route_class=ScopeFirstRoute, tags=["models"], responses=describe_error_responses(404)
)

ModelsDep = Annotated[ModelRepository, inject_service(ModelRepository)]
AliasesDep = Annotated[AliasRepository, inject_service(AliasRepository)]
CacheDep = Annotated[ModelCache, inject_service(ModelCache)]
TransferDep = Annotated[ModelTransfer, inject_service(ModelTransfer)]
ReferencePath = Annotated[
    str, Path(pattern=REFERENCE_PATTERN, description="`name`, `name@3` or `name@alias`.")
]
ModelName = Annotated[str, Path(pattern=NAME_PATTERN)]
AliasName = Annotated[str, Path(pattern=ALIAS_PATTERN, description="A bare model name means `champion`.")]
_FORCE = "Move the alias even if the version cannot serve, or has other inputs or another task."


class Promotion(BaseModel):
    model_config = ConfigDict(extra="forbid")

    version: Version
    force: bool = Field(False, strict=True, description=_FORCE)


@router.get("", dependencies=[require_scope("predict")])
def list_models(search: Annotated[ModelQuery, Query()], models: ModelsDep) -> ResultPage[ModelEntry]:
    """List models, newest first, each with its champion's scores."""
    return models.list_models(search)


@router.get("/{ref}", dependencies=[require_scope("predict")])
def get_model(ref: ReferencePath, models: ModelsDep) -> VersionDetail:
    """Return one version, with its lineage and its evaluation."""
    return models.get_version(ref)


@router.get("/{name}/versions", dependencies=[require_scope("predict")])
def list_versions(
    name: ModelName, paging: Annotated[PaginationQuery, Query()], models: ModelsDep
) -> ResultPage[VersionEntry]:
    """List a model's versions, newest first."""
    return models.list_versions(name, paging)


@router.get(
    "/{ref}/export",
    dependencies=[require_scope("train")],
    response_class=Response,
    responses={200: describe_file_response()},
)
async def export_model(
    ref: ReferencePath,
    request: Request,
    models: ModelsDep,
    transfer: TransferDep,
    pool: PoolDep,
    caller: CallerDep,
) -> Response:
    """Return a version as a file for another store, with its card and lineage. It has no record names."""
    version = await asyncio.to_thread(models.get_version, ref)
    path = await asyncio.to_thread(transfer.get_model_path, version)
    headers = {"Content-Disposition": f'attachment; filename="{version.name}-{version.version}.model"'}
    with reserve_temp_path(request) as output_path:
        await pool.run(write_export, path, version.card, build_lineage(version), output_path)
        await asyncio.to_thread(transfer.record_export, caller, version)
        return build_file_response(output_path, "application/octet-stream", headers)


@router.post(
    "/{name}/import",
    status_code=201,
    dependencies=[require_scope("train")],
    responses=describe_error_responses(409, 415),
    openapi_extra=describe_form_body(files={"file": "A file from `GET /v1/models/{ref}/export`."}),
)
async def import_model(
    name: ModelName,
    request: Request,
    models: ModelsDep,
    transfer: TransferDep,
    pool: PoolDep,
    caller: CallerDep,
) -> VersionDetail:
    """Store an exported version as the next version of `name`. A model's first version becomes its champion.

    If the latest version was imported from the same file, it is returned, so an import is safe to retry.
    """
    async with receive_form(request, files=["file"], max_file_bytes=MAX_FILE_BYTES) as form:
        with reserve_temp_path(request) as target:
            with error_field_context("file"):
                file, lineage = await pool.run(read_export, form.files["file"].path, target)
            version = await asyncio.to_thread(transfer.import_version, caller, name, target, file, lineage)
    return await asyncio.to_thread(models.get_version, f"{name}@{version}")


@router.patch("/{ref}", dependencies=[require_scope("train")])
def edit_model(ref: ModelName, edit: ModelEdit, models: ModelsDep, caller: CallerDep) -> ModelEntry:
    """Set a model's description or tags."""
    return models.edit_model(caller, ref, edit)


@router.delete(
    "/{ref}", status_code=204, dependencies=[require_scope("admin")], responses=describe_error_responses(409)
)
def delete_model(
    ref: Annotated[str, Path(pattern=VERSIONED_PATTERN, description="`name@3`, or `name` for all versions.")],
    models: ModelsDep,
    cache: CacheDep,
    caller: CallerDep,
) -> None:
    """Delete a version, or all versions. Returns 409 while an alias or an unfinished job uses one."""
    models.delete_model(caller, ref)
    cache.clear()


@router.get("/{name}/aliases/{alias}", dependencies=[require_scope("predict")])
def get_alias(name: ModelName, alias: AliasName, aliases: AliasesDep) -> AliasDetail:
    """Return an alias's version, and the version that a rollback would restore."""
    return aliases.get_alias(name, alias)


@router.put(
    "/{name}/aliases/{alias}", dependencies=[require_scope("admin")], responses=describe_error_responses(409)
)
def promote_version(
    name: ModelName,
    alias: AliasName,
    promotion: Promotion,
    aliases: AliasesDep,
    cache: CacheDep,
    caller: CallerDep,
) -> Alias:
    """Point an alias at a version. Every process serves it within a second."""
    moved = aliases.promote_version(caller, name, alias, promotion.version, force=promotion.force)
    cache.clear()
    return moved


@router.post(
    "/{name}/aliases/{alias}/rollback",
    dependencies=[require_scope("admin")],
    responses=describe_error_responses(409),
)
def roll_back_alias(
    name: ModelName,
    alias: AliasName,
    aliases: AliasesDep,
    cache: CacheDep,
    caller: CallerDep,
    from_version: Annotated[
        Version | None, Query(description="Only if the alias is at this version: makes a retry safe.")
    ] = None,
    force: Annotated[bool, Query(description=_FORCE)] = False,
) -> Alias:
    """Undo the alias's last promotion. Repeating the request undoes the previous one."""
    moved = aliases.roll_back_alias(caller, name, alias, from_version=from_version, force=force)
    cache.clear()
    return moved


@router.delete("/{name}/aliases/{alias}", status_code=204, dependencies=[require_scope("admin")])
def remove_alias(
    name: ModelName, alias: AliasName, aliases: AliasesDep, cache: CacheDep, caller: CallerDep
) -> None:
    """Remove an alias. Without `champion`, the bare name stops resolving and can be deleted."""
    aliases.remove_alias(caller, name, alias)
    cache.clear()
