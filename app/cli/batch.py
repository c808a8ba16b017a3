"""Finds input files and sends one request for each, so that a bad file does not stop the others."""

from collections.abc import Callable, Collection, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, field
from pathlib import Path

from app.cli.output import Json, Output, print_stderr, show_progress
from app.core.errors import InvalidInput
from samplewise import InvalidInputError, SamplewiseError
from samplewise.files import walk_files

# Every later request would be rejected with the same status.
_FATAL_STATUSES = {401, 403, 404, 409, 429, 503}


@dataclass
class FileRequest:
    """The files of one request by form field. If `error` is set, it is not sent and a file may be None."""

    files: Mapping[str, Path | list[Path] | None]
    options: Json = field(default_factory=dict)
    error: str | None = None
    report_path: Path | None = None


def is_labels_file(path: Path) -> bool:
    from app.formats.tables.archives import is_table

    return is_table(path.name, "labels")


def find_files(directory: Path, suffixes: Collection[str]) -> list[Path]:
    paths = [path for path in walk_files(directory) if not is_labels_file(path)]
    selected = [path for path in paths if path.suffix.lower() in suffixes]
    if not selected:
        raise InvalidInput(f"{directory} contains no file that ends in {', '.join(sorted(suffixes))}.")
    if skipped := sorted({path.suffix.lower() or path.name for path in paths}.difference(suffixes)):
        print_stderr(f"Skipping files of other types in {directory}: {', '.join(skipped)}")
    return selected


def read_requests(directory: Path, columns: Sequence[str], options: Sequence[str] = ()) -> list[FileRequest]:
    """Build a request from each row of labels.csv: `columns` name its files, `options` its parameters."""
    from app.formats.tables.archives import open_directory_archive
    from app.formats.tables.reader import open_table
    from app.formats.tables.row_errors import RowErrors

    archive, problems = open_directory_archive(directory), RowErrors()
    member = archive.find_table("labels", "", [])
    with open_table(archive, member, columns, problems) as table:
        rows = [row for block in table.read_blocks() for row in block.to_dicts()]
    problems.raise_if_any()

    def build_request(row: Json) -> FileRequest:
        try:
            files = {
                name: archive.members[archive.find_member(row[name] or "", member)].path for name in columns
            }
        except InvalidInput as error:
            return FileRequest(
                {name: row[name] and directory / row[name] for name in columns}, error=str(error)
            )
        return FileRequest(files, {name: row[name] for name in options if row.get(name)})

    return list(map(build_request, rows))


def send_requests(
    requests: Sequence[FileRequest],
    send_request: Callable[[FileRequest], Json],
    build_row: Callable[[Json], Json],
    output: Output,
    *,
    parallel: int,
    as_list: bool,
) -> None:
    """Print one row per request, in order. `build_row` must return every column for a failed request too."""

    def collect_result(request: FileRequest) -> Json:
        files = {
            name: "; ".join(map(str, path)) if isinstance(path, list) else path and str(path)
            for name, path in request.files.items()
        }
        try:
            if request.error:
                raise InvalidInputError(request.error, code="invalid_input")
            return {"files": files, **send_request(request)}
        except SamplewiseError as error:
            if error.status in _FATAL_STATUSES:
                raise
            return {"files": files, "error": {"code": error.code, "detail": error.detail}}

    results: list[Json] = []
    pool = ThreadPoolExecutor(parallel)
    try:
        with show_progress() as update_progress:
            for result in pool.map(collect_result, requests):
                results.append(result)
                if as_list:
                    update_progress("completed", len(results), len(requests))
    finally:
        pool.shutdown(wait=False, cancel_futures=True)
        if results:  # Also after an interrupt or a fatal error.
            rows = [r["files"] | build_row(r) | {"error": r.get("error", {}).get("detail")} for r in results]
            output.print_result(results if as_list else results[0], rows)
    if errors := [result["error"]["detail"] for result in results if "error" in result]:
        raise InvalidInput(f"{len(errors)} of {len(requests)} failed." if as_list else errors[0])
