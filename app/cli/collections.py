"""`samplewise collections` and `samplewise search`."""

from collections.abc import Iterator, Sequence
from functools import partial
from pathlib import Path
from typing import Annotated, Any

import typer

from app.cli.batch import FileRequest, find_files, send_requests
from app.cli.jobs import follow_job
from app.cli.match import PAGE_SUFFIXES
from app.cli.options import Allow, Limit, Matcher, Parallel, inject_client
from app.cli.output import Json, Output, dump_response, print_stderr, select_fields, show_progress
from app.core.errors import InvalidInput
from samplewise import Client
from samplewise.responses import Job

commands = typer.Typer(help="Store scans for `samplewise search`, and find duplicates.", no_args_is_help=True)

_BATCH_FILES, _BATCH_BYTES = 500, 256 * 2**20
CollectionName = Annotated[str, typer.Argument(metavar="COLLECTION")]
type NamedFile = tuple[str, Path]


def _list_named_files(paths: Sequence[Path]) -> list[NamedFile]:
    """Name each file by its path below the directory that contains it in `paths`, or else by its name."""
    return [
        (file.relative_to(path).as_posix() if path.is_dir() else file.name, file)
        for path in paths
        for file in (find_files(path, PAGE_SUFFIXES) if path.is_dir() else [path])
    ]


def _split_batches(files: Sequence[NamedFile]) -> Iterator[list[NamedFile]]:
    batch: list[NamedFile] = []
    size_bytes = 0
    for name, path in files:
        if batch and (len(batch) == _BATCH_FILES or size_bytes + path.stat().st_size > _BATCH_BYTES):
            yield batch
            batch, size_bytes = [], 0
        batch.append((name, path))
        size_bytes += path.stat().st_size
    yield batch


@commands.command("add")
@inject_client
def add_documents(
    client: Client,
    output: Output,
    name: CollectionName,
    paths: Annotated[list[Path], typer.Argument(exists=True, help="Scans, or directories of them.")],
    document_id: Annotated[
        str | None, typer.Option("--id", help="For one file. The default is its name or relative path.")
    ] = None,
    replace: Annotated[
        bool, typer.Option("--replace", help="Replace other files with the same ids.")
    ] = False,
) -> None:
    """Add documents. Repeating the command adds only what is missing."""
    files = _list_named_files(paths)
    if len(paths) == 1 and paths[0].is_file():
        document = dump_response(
            client.add_document(name, document_id or files[0][0], paths[0], replace=replace)
        )
        output.print_result(document, [_build_document_row(document)])
        return
    if document_id:
        raise typer.BadParameter("it needs a single file", param_hint="--id")
    queued_count, jobs = 0, []
    failures: list[Json] = []
    with show_progress() as update_progress:
        for batch in _split_batches(files):
            update_progress("uploading", queued_count, len(files))
            jobs.append((client.import_documents(name, [*batch], replace=replace).id, queued_count))
            queued_count += len(batch)

        def report_progress(offset: int, job: Job) -> None:
            update_progress("adding", offset + job.progress.done, len(files))

        for job_id, offset in jobs:
            job = client.wait_for_job(job_id, on_progress=partial(report_progress, offset))
            failures += dump_response(job)["result"]["failed"]
    summary = {"collection": name, "added": len(files) - len(failures)}
    output.print_result(summary | {"failed": failures}, [summary | {"failed": len(failures)}])
    if failures:
        problems = [f"{failure['id']}: {failure['detail']}" for failure in failures]
        raise InvalidInput(f"{len(failures)} of {len(files)} failed.", problems=problems)


@commands.command("list")
@inject_client
def list_entries(
    client: Client,
    output: Output,
    name: Annotated[str | None, typer.Argument(metavar="[COLLECTION]")] = None,
    limit: Limit = 100,
) -> None:
    """List the collections, or the documents of one."""
    if name:
        output.print_list(client.list_documents(name, limit=limit + 1), limit, _build_document_row)
    else:
        output.print_list(client.list_collections(limit=limit + 1), limit, dict)


@commands.command("delete")
@inject_client
def delete_entries(
    client: Client,
    name: CollectionName,
    document_ids: Annotated[list[str] | None, typer.Argument(metavar="[ID]...")] = None,
    delete_all: Annotated[
        bool, typer.Option("--all", help="Delete the collection with all its documents.")
    ] = False,
) -> None:
    """Delete documents with their files and descriptors."""
    if delete_all == bool(document_ids):
        raise typer.BadParameter("give either document ids or --all", param_hint="ID")
    for document_id in document_ids or ():
        client.delete_document(name, document_id)
        print_stderr(f"Deleted {document_id}.")
    if delete_all:
        client.delete_collection(name)
        print_stderr(f"Deleted {name}.")


@commands.command("duplicates")
@inject_client
def find_duplicates(
    client: Client, output: Output, name: CollectionName, model: Matcher = None, allow: Allow = None
) -> None:
    """List the pairs of documents that show the same sheets."""
    follow_job(client, client.submit_duplicates(name, model=model, allow=allow), output)


@inject_client
def search_photos(
    client: Client,
    output: Output,
    name: CollectionName,
    paths: Annotated[list[Path], typer.Argument(exists=True, help="Photos, or directories of them.")],
    limit: Annotated[int, typer.Option(min=1, help="Maximum number of results per photo in --json.")] = 5,
    parallel: Parallel = 4,
    **match_options: Any,
) -> None:
    """Find the scan of each photo in a collection."""

    def send_request(request: FileRequest) -> Json:
        files: Json = request.files
        return dump_response(client.search(name, **files, limit=limit, **match_options))

    requests = [FileRequest({"file": path}) for _, path in _list_named_files(paths)]
    as_list = len(paths) > 1 or paths[0].is_dir()
    send_requests(requests, send_request, _build_search_row, output, parallel=parallel, as_list=as_list)


def _build_document_row(document: Json) -> Json:
    return select_fields(document, "id", "pages", "created_at", "created_by")


def _build_search_row(response: Json) -> Json:
    best = (response.get("results") or [{}])[0]
    return {
        "decision": response.get("decision"),
        **select_fields(best, "document", "page", "probability"),
        **({"id": response["id"]} if "id" in response else {}),
        "reasons": " ".join([*response.get("reasons", ()), *response.get("warnings", ())]),
    }
