"""`samplewise models`."""

from pathlib import Path
from typing import Annotated

import typer

from app.cli.options import (
    DeletedReference,
    Limit,
    ModelReference,
    Overwrite,
    Yes,
    confirm_deletion,
    inject_client,
)
from app.cli.output import Json, Output, dump_response, format_reference, print_stderr, select_fields
from app.cli.results import format_model_version
from samplewise import Client

commands = typer.Typer(help="List and show models, and select the served version.", no_args_is_help=True)

Alias = Annotated[str, typer.Option(help="A model name without an alias resolves to `champion`.")]
Force = Annotated[
    bool, typer.Option("--force", help="Allow a version that has other inputs or cannot serve.")
]


@commands.command("list")
@inject_client
def list_models(
    client: Client,
    output: Output,
    name: Annotated[str | None, typer.Argument(help="List this model's versions instead.")] = None,
    limit: Limit = 100,
) -> None:
    """List models with their champion's score, or the versions of one model."""
    if name:
        output.print_list(client.list_versions(name, limit=limit + 1), limit, _build_version_row)
    else:
        output.print_list(client.list_models(limit=limit + 1), limit, _build_model_row)


@commands.command("show")
@inject_client
def show_model(client: Client, output: Output, model: ModelReference) -> None:
    """Show a version's evaluation, feature importances and lineage."""
    version = dump_response(client.get_model(model))
    output.print_result(version, *format_model_version(version))


@commands.command("drift")
@inject_client
def show_drift(
    client: Client,
    output: Output,
    model: ModelReference,
    since: Annotated[
        str | None, typer.Option(help="An ISO 8601 time. Default: the last 500 records.")
    ] = None,
) -> None:
    """Compare the inputs that a version has received with its training data."""
    report = dump_response(client.get_drift(model, since=since))
    flagged_count = sum(entry["drifted"] for entry in report["inputs"])
    summary = f"Flagged inputs: {flagged_count}." if report["inputs"] else "Too few to compare."
    heading = f"{format_reference(report['model'])} received {report['records']:,} records in this window."
    output.print_result(report, report["inputs"], [f"{heading} {summary}"])


@commands.command("export")
@inject_client
def export_model(client: Client, model: ModelReference, file: Path, overwrite: Overwrite = False) -> None:
    """Save a version, with its card and lineage, for import into another store."""
    if file.exists() and not overwrite:
        raise typer.BadParameter(f"{file} exists; pass --overwrite to replace it", param_hint="FILE")
    file.write_bytes(client.export_model(model))
    print_stderr(f"Saved {file}.")


@commands.command("import")
@inject_client
def import_model(
    client: Client,
    output: Output,
    name: str,
    file: Annotated[Path, typer.Argument(exists=True, dir_okay=False)],
) -> None:
    """Store an exported version as the next version of NAME."""
    version = dump_response(client.import_model(name, file))
    output.print_result(version, [_build_version_row(version)])


@commands.command("promote")
@inject_client
def promote_version(
    client: Client,
    output: Output,
    version: Annotated[str, typer.Argument(metavar="NAME@VERSION")],
    alias: Alias = "champion",
    force: Force = False,
) -> None:
    """Point an alias at a version."""
    if "@" not in version:
        raise typer.BadParameter("must include the version, as in NAME@3", param_hint="NAME@VERSION")
    target = client.get_model(version)
    result = dump_response(client.promote_version(target.name, target.version, alias=alias, force=force))
    output.print_result(result, [result], [*target.warnings])


@commands.command("rollback")
@inject_client
def roll_back_alias(
    client: Client, output: Output, name: str, alias: Alias = "champion", force: Force = False
) -> None:
    """Undo the last promotion."""
    result = dump_response(client.roll_back_alias(name, alias=alias, force=force))
    output.print_result(result, [result])


@commands.command("retire")
@inject_client
def delete_alias(client: Client, name: str, alias: Alias = "champion") -> None:
    """Remove an alias. A model without a champion is not served by name, and can be deleted."""
    client.delete_alias(name, alias=alias)
    print_stderr(f"Removed {name}@{alias}.")


@commands.command("delete")
@inject_client
def delete_model(client: Client, model: DeletedReference, yes: Yes = False) -> None:
    """Delete versions that no alias points at."""
    confirm_deletion(model, yes)
    client.delete_model(model)
    print_stderr(f"Deleted {model}.")


def _build_score_columns(version: Json) -> Json:
    return select_fields(version, "learner", "metric") | {
        "score": version.get("scores", {}).get(version.get("metric")),
        "trivial": version.get("trivial", {}).get(version.get("metric")),
        "warnings": " ".join(version.get("warnings", ())),
    }


def _build_model_row(model: Json) -> Json:
    return {
        "model": model["name"],
        **select_fields(model, "kind", "versions"),
        "aliases": ", ".join(f"{alias}: {version}" for alias, version in model["aliases"].items()),
        **_build_score_columns(model["champion"] or {}),
    }


def _build_version_row(version: Json) -> Json:
    return {
        "model": format_reference(version),
        "aliases": ", ".join(version["aliases"]),
        "dataset": format_reference(version["dataset"]),
        "created_at": version["created_at"],
        **_build_score_columns(version),
    }
