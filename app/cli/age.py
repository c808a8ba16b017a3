"""`samplewise age`."""

from itertools import count
from pathlib import Path
from typing import Annotated, Any, Literal

import typer

from app.cli.batch import FileRequest, find_files, is_labels_file, read_requests, send_requests
from app.cli.options import Overwrite, Parallel, inject_client
from app.cli.output import Json, Output, dump_response, format_reference, select_fields
from app.core.errors import Conflict
from samplewise import Client, InvalidInputError

_MESH_SUFFIXES = {".stl", ".ply", ".obj", ".off", ".glb", ".3mf"}


@inject_client
def estimate_ages(
    client: Client,
    output: Output,
    meshes: Annotated[
        list[Path] | None,
        typer.Argument(
            help="Scans or directories, one case per scan. A labels.csv may set side, units, crop and face."
        ),
    ] = None,
    left: Annotated[Path | None, typer.Option(help="The left bone of one person, instead of scans.")] = None,
    right: Annotated[Path | None, typer.Option(help="The right bone of that person.")] = None,
    model: Annotated[str | None, typer.Option(help="Optional if there is only one age model.")] = None,
    side: Annotated[Literal["left", "right"] | None, typer.Option(case_sensitive=False)] = None,
    units: Annotated[str | None, typer.Option(help="mm (the default), cm, m or inches.")] = None,
    crop: Annotated[str | None, typer.Option(help="x,y,z,radius of the region to use.")] = None,
    face: Annotated[
        str | None, typer.Option(help="x,y,z of the face's center, instead of the search.")
    ] = None,
    exclude: Annotated[
        list[str] | None, typer.Option(help="x,y,z,radius of a damaged area; repeatable.")
    ] = None,
    trait: Annotated[
        list[str] | None, typer.Option(help="NAME=VALUE of a trait or covariate; repeatable.")
    ] = None,
    sex: Annotated[str | None, typer.Option(help="female or male.")] = None,
    phase: Annotated[str | None, typer.Option(help="The Suchey-Brooks phase, I to VI.")] = None,
    prior: Annotated[
        Literal["reference", "uniform", "gompertz"] | None, typer.Option(help="The prior over age.")
    ] = None,
    over: Annotated[
        list[float] | None, typer.Option(help="Print the probability of exceeding this age; repeatable.")
    ] = None,
    level: Annotated[float | None, typer.Option(min=0, max=1, help="Interval level; default 0.95.")] = None,
    report: Annotated[
        Path | None,
        typer.Option(help="Save the case report to an .html file, or one per scan to a directory."),
    ] = None,
    case: Annotated[str | None, typer.Option(help="Case reference to print on the report.")] = None,
    condition: Annotated[str, typer.Option(help="Condition of the bone, for the report.")] = "",
    notes: Annotated[str, typer.Option(help="Examiner's notes, for the report.")] = "",
    overwrite: Overwrite = False,
    parallel: Parallel = 4,
) -> None:
    """Estimate the age at death from scans, scored traits or a Suchey-Brooks phase."""
    meshes, sides = meshes or [], {name: path for name, path in (("left", left), ("right", right)) if path}
    if bool(meshes) == bool(sides) and (meshes or not (trait or phase)):
        raise typer.BadParameter("give scans, or --left and --right, or --trait or --phase alone")
    if any("=" not in pair for pair in trait or ()):
        raise typer.BadParameter("must be NAME=VALUE", param_hint="--trait")
    features = dict(pair.split("=", 1) for pair in trait or ())
    requests = [request for path in meshes for request in _find_meshes(path)] or [FileRequest(sides)]
    if report:
        _assign_report_paths(requests, report, overwrite)

    def send_request(request: FileRequest) -> Json:
        defaults: dict[str, Any] = {
            "model": model,
            "level": level,
            "side": side,
            "units": units,
            "crop": crop,
        }
        defaults |= {"face": face, "exclude": exclude, "features": features, "sex": sex, "phase": phase}
        defaults |= {"prior": prior, "over": over, "case": case}
        arguments, path = {**defaults, **request.options, **request.files}, request.report_path
        if path is None:
            return dump_response(client.estimate_age(**arguments))
        result = dict(dump_response(client.create_age_report(**arguments, condition=condition, notes=notes)))
        try:
            with path.open("w" if overwrite else "x", encoding="utf-8") as file:
                file.write(result.pop("report_html"))
        except OSError as error:
            raise InvalidInputError(
                f"{path} cannot be written: {error.strerror}.", code="invalid_input"
            ) from error
        scans = [scan | {"evidence": None} for scan in result["scans"]]
        return result | {"evidence": None, "scans": scans, "report": str(path)}

    def build_row(result: Json) -> Json:
        return {
            "age_years": result.get("age_years"),
            **select_fields(result.get("interval", {}), "low", "high", "level"),
            **{f"over_{age}": probability for age, probability in result.get("probability_over", {}).items()},
            "model": format_reference(result.get("model")),
            **({"report": result.get("report")} if report else {}),
            "warnings": " ".join(result.get("warnings", ())),
        }

    as_list = len(meshes) > 1 or any(path.is_dir() for path in meshes)
    send_requests(requests, send_request, build_row, output, parallel=parallel, as_list=as_list)


def _find_meshes(path: Path) -> list[FileRequest]:
    if not path.is_dir():
        return [FileRequest({"mesh": path})]
    has_labels = any(map(is_labels_file, path.iterdir()))
    listed = read_requests(path, ["mesh"], ["side", "units", "crop", "face"]) if has_labels else []
    listed_paths = {request.files["mesh"] for request in listed}
    unlisted_paths = [file for file in find_files(path, _MESH_SUFFIXES) if file not in listed_paths]
    return listed + [FileRequest({"mesh": file}) for file in unlisted_paths]


def _assign_report_paths(requests: list[FileRequest], report: Path, overwrite: bool) -> None:
    if report.suffix.lower() in (".html", ".htm"):
        if len(requests) > 1:
            raise typer.BadParameter("must be a directory if there are several scans", param_hint="--report")
        if report.exists() and not overwrite:
            raise Conflict(f"{report} already exists. Choose another --report path, or pass --overwrite.")
        report.parent.mkdir(parents=True, exist_ok=True)
        requests[0].report_path = report
        return
    report.mkdir(parents=True, exist_ok=True)
    # Scans of different cases often have the same file name, so reports in a directory are never replaced.
    used_names = {path.name.casefold() for path in report.iterdir()}
    for request in requests:
        mesh = next(iter(request.files.values()), None)
        request.report_path = report / reserve_report_name(
            mesh.name if isinstance(mesh, Path) else "case", used_names
        )


def reserve_report_name(stem: str, used_names: set[str]) -> str:
    """Return the first of `stem.html`, `stem-2.html`, ... not in the case-folded `used_names`, and add it."""
    names = (f"{stem}-{number}.html" if number > 1 else f"{stem}.html" for number in count(1))
    name = next(name for name in names if name.casefold() not in used_names)
    used_names.add(name.casefold())
    return name
