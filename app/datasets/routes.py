"""Routes that upload, list, get and delete datasets."""

import shutil
import uuid
from typing import Annotated, cast, get_args

from fastapi import APIRouter, Path, Query, Request
from starlette.concurrency import run_in_threadpool

from app.api.bodies import get_temp_directory
from app.api.dependencies import PoolDep, SettingsDep, inject_service
from app.api.errors import describe_error_responses
from app.api.multipart import describe_form_body, receive_form, remove_files
from app.auth.dependencies import CallerDep, require_scope
from app.core.errors import InvalidInput, error_field_context
from app.core.records import Kind
from app.core.settings import MEBIBYTE
from app.datasets.contents import stage_dataset
from app.datasets.repository import DatasetRepository
from app.datasets.schemas import DatasetDetail, DatasetEntry, DatasetQuery
from app.formats.tables.archives import MAX_FILES
from app.storage.names import NAME_PATTERN, VERSIONED_PATTERN, validate_name
from app.storage.pagination import ResultPage

router = APIRouter(prefix="/v1/datasets", tags=["datasets"])

DatasetsDep = Annotated[DatasetRepository, inject_service(DatasetRepository)]
Reference = Annotated[str, Path(pattern=VERSIONED_PATTERN, description="`name` or `name@3`.")]

_KINDS = get_args(Kind)
# An upload extends the request timeout by its size divided by this rate.
_MIN_BYTES_PER_SECOND = MEBIBYTE
_FORM = describe_form_body(
    files={
        "file": "A ZIP that contains labels.csv; or that table and the other files, each with its path as "
        "its file name. For `vector`, the table alone is sufficient."
    },
    fields={"name": {"type": "string", "pattern": NAME_PATTERN}, "kind": {"type": "string", "enum": _KINDS}},
    repeated=True,
)


@router.post(
    "",
    status_code=201,
    dependencies=[require_scope("train")],
    responses=describe_error_responses(409, 415),
    openapi_extra=_FORM,
)
async def upload_dataset(
    request: Request, datasets: DatasetsDep, pool: PoolDep, settings: SettingsDep, caller: CallerDep
) -> DatasetDetail:
    """Validate a dataset and store it as the next version of `name`.

    If the latest version has the same content, that version is returned, so an upload is safe to retry.
    """
    async with receive_form(
        request,
        files=["file"],
        fields=["name", "kind"],
        max_files_per_field=MAX_FILES,
        max_body_bytes=settings.max_dataset_bytes,
    ) as form:
        with error_field_context("name"):
            name = validate_name(form.fields["name"])
        with error_field_context("kind"):
            if form.fields["kind"] not in _KINDS:
                raise InvalidInput(f"must be one of {', '.join(_KINDS)}.")
        uploads, kind = form.uploads["file"], cast(Kind, form.fields["kind"])
        source = [(upload.filename, upload.path) for upload in uploads]
        sha256 = uploads[0].sha256 if len(uploads) == 1 else None
        size = sum(upload.size for upload in uploads)
        timeout_seconds = settings.time_limit_seconds + size / _MIN_BYTES_PER_SECOND
        staging_directory = get_temp_directory(request) / uuid.uuid4().hex
        rules = datasets.get_rules(kind)
        try:
            staged = await pool.run(
                stage_dataset, source, kind, staging_directory, rules, time_limit_seconds=timeout_seconds
            )
            await run_in_threadpool(remove_files, (upload.path for upload in uploads))
            return await run_in_threadpool(datasets.add_version, caller, name, staged, sha256)
        finally:
            await run_in_threadpool(shutil.rmtree, staging_directory, ignore_errors=True)


@router.get("", dependencies=[require_scope("train")])
def list_datasets(query: Annotated[DatasetQuery, Query()], datasets: DatasetsDep) -> ResultPage[DatasetEntry]:
    """List all versions of all datasets, newest first."""
    return datasets.list_versions(query)


@router.get("/{ref}", dependencies=[require_scope("train")], responses=describe_error_responses(404))
def get_dataset(ref: Reference, datasets: DatasetsDep) -> DatasetDetail:
    """Get a dataset version. A name without a version selects the latest."""
    return datasets.get_version(ref)


@router.delete(
    "/{ref}",
    status_code=204,
    dependencies=[require_scope("admin")],
    responses=describe_error_responses(404, 409),
)
def delete_dataset(ref: Reference, datasets: DatasetsDep, caller: CallerDep) -> None:
    """Delete a version, or all versions of a name. Rejected while a model or an unfinished job uses it."""
    datasets.delete_versions(caller, ref)
