"""`samplewise match`."""

import unicodedata
from collections import defaultdict
from collections.abc import Iterator
from itertools import product
from pathlib import Path
from typing import Annotated, Any

import typer

from app.cli.batch import FileRequest, find_files, read_requests, send_requests
from app.cli.options import Parallel, inject_client
from app.cli.output import Json, Output, dump_response, format_reference, select_fields
from samplewise import Client

PAGE_SUFFIXES = {
    *(".jpg", ".jpeg", ".jfif", ".png", ".tif", ".tiff", ".pdf", ".heic", ".heif", ".avif", ".webp"),
    *(".bmp", ".gif", ".jp2", ".pbm", ".pgm", ".ppm", ".pnm"),
}


@inject_client
def match_documents(
    client: Client,
    output: Output,
    paths: Annotated[
        list[Path],
        typer.Argument(
            exists=True,
            metavar="MOBILE... [STANDARD]",
            help="A photo, or one for each page, and then a scan. Either may be a directory; two directories "
            "are paired by file name. A directory alone needs a labels.csv.",
        ),
    ],
    parallel: Parallel = 4,
    **match_options: Any,
) -> None:
    """Decide whether photos and scans show the same sheet."""

    def send_request(request: FileRequest) -> Json:
        files: Json = request.files
        return dump_response(client.match(**files, **match_options))

    as_list = any(path.is_dir() for path in paths)
    requests = _build_requests(paths)
    send_requests(requests, send_request, _build_row, output, parallel=parallel, as_list=as_list)


def _build_row(result: Json) -> Json:
    return select_fields(result, "decision", "probability") | {
        **({"id": result["id"]} if "id" in result else {}),
        "model": format_reference(result.get("model")),
        "reasons": " ".join([*result.get("reasons", ()), *result.get("warnings", ())]),
    }


def _build_requests(paths: list[Path]) -> list[FileRequest]:
    *photos, last = paths
    if not photos:
        if not last.is_dir():
            raise typer.BadParameter("required unless MOBILE is a directory", param_hint="STANDARD")
        return read_requests(last, ["mobile", "standard"])
    if len(photos) == 1:
        return _pair_files(photos[0], last)
    if any(path.is_dir() for path in paths):
        raise typer.BadParameter("several photos and their scan must all be files", param_hint="MOBILE")
    return [FileRequest({"mobile": photos, "standard": last})]


def _pair_files(mobile: Path, standard: Path) -> list[FileRequest]:
    """Pair two directories by relative path, ignoring suffix and case. A single file pairs with all.

    Photos without a scan of their own name form one document if a scan is named as their directory.
    """
    groups: dict[str, tuple[list[Path | list[Path]], list[Path]]] = defaultdict(lambda: ([], []))
    pair_by_name = mobile.is_dir() and standard.is_dir()

    def list_named_files(source: Path) -> Iterator[tuple[str, Path]]:
        for path in find_files(source, PAGE_SUFFIXES) if source.is_dir() else [source]:
            name = path.relative_to(source).with_suffix("").as_posix() if pair_by_name else ""
            yield unicodedata.normalize("NFC", name).casefold(), path

    photo_files = list(list_named_files(mobile))
    for name, path in list_named_files(standard):
        groups[name][1].append(path)
    scan_names = set(groups)
    documents: dict[str, list[Path]] = defaultdict(list)
    for name, path in photo_files:
        if name not in scan_names and (parent := name.rpartition("/")[0]) in scan_names:
            documents[parent].append(path)
        else:
            groups[name][0].append(path)
    for name, pages in documents.items():
        groups[name][0].append(pages)
    absent: list[None] = [None]
    return [
        FileRequest(
            {"mobile": photo, "standard": scan},
            error=None if photo and scan else f"{standard if photo else mobile} has no file of this name.",
        )
        for _, (photos, scans) in sorted(groups.items())
        for photo, scan in product([*(photos or absent)], [*(scans or absent)])
    ]
