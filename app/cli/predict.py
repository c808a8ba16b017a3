"""`samplewise predict`."""

import sys
from pathlib import Path
from typing import Annotated

import typer

from app.cli.options import ModelReference, Overwrite, inject_client
from app.cli.output import Output, dump_response, print_stderr, show_progress
from samplewise import Client
from samplewise.files import walk_files

# A larger input runs as a job, which no request timeout limits.
_MAX_SYNCHRONOUS_BYTES = 4 * 2**20


@inject_client
def predict_file(
    client: Client,
    output: Output,
    model: ModelReference,
    path: Annotated[
        Path,
        typer.Argument(exists=True, help="A table, ZIP or directory in the format of the model's dataset."),
    ],
    output_path: Annotated[
        Path | None, typer.Option("--output", "-o", dir_okay=False, help="Write the CSV here, not to stdout.")
    ] = None,
    level: Annotated[float | None, typer.Option(help="The interval level; 0.95 by default.")] = None,
    overwrite: Overwrite = False,
) -> None:
    """Predict for each record of a file, and write a CSV of ids, predictions, intervals and warnings."""
    if output_path and (output.as_json or (output_path.exists() and not overwrite)):
        cause = "it cannot be combined with --json" if output.as_json else "it exists; add --overwrite"
        raise typer.BadParameter(cause, param_hint="--output")
    if output.as_json:
        output.print_result(dump_response(client.predict_file(model, path, level=level)), [])
        return
    size_bytes = sum(each.stat().st_size for each in (walk_files(path) if path.is_dir() else [path]))
    if size_bytes <= _MAX_SYNCHRONOUS_BYTES:
        _write_output(client.predict_csv(model, path, level=level), output_path)
        return
    job = client.submit_predictions(model, path, level=level)
    try:
        with show_progress() as update_progress:
            client.wait_for_predictions(
                job.id, on_progress=lambda job: update_progress(job.progress.stage, job.progress.done, 0)
            )
        _write_output(client.download_predictions(job.id), output_path)
    finally:
        client.delete_predictions(job.id)


def _write_output(content: bytes, path: Path | None) -> None:
    if path:
        path.write_bytes(content)
        print_stderr(f"Wrote {content.count(b'\n') - 1:,} predictions to {path}.")
    else:
        sys.stdout.buffer.write(content)
