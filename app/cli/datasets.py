"""`samplewise datasets`."""

from pathlib import Path
from typing import Annotated, Literal

import typer

from app.cli.batch import is_labels_file
from app.cli.options import DatasetReference, DeletedReference, Limit, Yes, confirm_deletion, inject_client
from app.cli.output import (
    Json,
    Output,
    dump_response,
    format_reference,
    print_stderr,
    select_fields,
    show_progress,
)
from samplewise import Client
from samplewise.files import walk_files

commands = typer.Typer(help="Upload, list, show and delete datasets.", no_args_is_help=True)


@commands.command("upload")
@inject_client
def upload_dataset(
    client: Client,
    output: Output,
    name: Annotated[str, typer.Argument(help="New content under an existing name adds a version.")],
    path: Annotated[Path, typer.Argument(exists=True, help="A directory, a ZIP or, for `vector`, a table.")],
    kind: Annotated[Literal["scan_pair", "mesh", "sample", "vector"], typer.Option()],
) -> None:
    """Validate a dataset and store it."""
    if path.is_dir() and not any(map(is_labels_file, walk_files(path))):
        raise typer.BadParameter(f"{path} has no labels.csv", param_hint="PATH")
    with show_progress() as update_progress:

        def report_progress(sent_bytes: int, total_bytes: int) -> None:
            if sent_bytes < total_bytes:
                update_progress("uploading (MB)", sent_bytes // 10**6, total_bytes // 10**6)
            else:
                update_progress("validating", 0, 0)

        dataset = client.upload_dataset(name, path, kind=kind, on_progress=report_progress)
    _print_dataset(dump_response(dataset), output)


@commands.command("list")
@inject_client
def list_datasets(
    client: Client,
    output: Output,
    name: Annotated[str | None, typer.Argument(help="List only this dataset's versions.")] = None,
    limit: Limit = 100,
) -> None:
    """List datasets and their versions."""
    output.print_list(client.list_datasets(name=name, limit=limit + 1), limit, _build_row)


@commands.command("show")
@inject_client
def show_dataset(client: Client, output: Output, dataset: DatasetReference) -> None:
    """Show a dataset's summary and how its columns were interpreted."""
    _print_dataset(dump_response(client.get_dataset(dataset)), output)


@commands.command("delete")
@inject_client
def delete_dataset(client: Client, dataset: DeletedReference, yes: Yes = False) -> None:
    """Delete a dataset that no model depends on."""
    confirm_deletion(dataset, yes)
    client.delete_dataset(dataset)
    print_stderr(f"Deleted {dataset}.")


def _build_row(dataset: Json) -> Json:
    fields = select_fields(dataset, "kind", "records", "generated", "size_bytes", "created_at")
    return {"dataset": format_reference(dataset), **fields}


def _print_dataset(dataset: Json, output: Output) -> None:
    summary = dataset["summary"]
    if summary["target_range"] and summary["target_values"] > 2:
        targets = "from {:g} to {:g}".format(*summary["target_range"])
    else:
        targets = ", ".join(f"{label} ({count})" for label, count in summary["target_counts"].items())
    row = {**_build_row(dataset), "groups": summary["groups"], "targets": targets}
    row |= {key: ", ".join(summary[key]) for key in ("samples", "features", "slices", "covariates")}
    output.print_result(dataset, [row | {"models": ", ".join(dataset["models"])}], summary["notes"])
