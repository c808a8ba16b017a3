"""`samplewise jobs`."""

from typing import Annotated, Literal

import typer

from app.cli.options import Limit, inject_client
from app.cli.output import (
    Json,
    Output,
    dump_response,
    format_reference,
    print_stderr,
    select_fields,
    show_progress,
)
from app.cli.results import JOB_FORMATTERS
from samplewise import Client, JobFailedError, SamplewiseError
from samplewise.responses import Job

commands = typer.Typer(help="List, show, wait for and cancel background jobs.", no_args_is_help=True)

JobId = Annotated[str, typer.Argument(metavar="ID")]
JobState = Literal["queued", "running", "succeeded", "failed", "cancelled"]


@commands.command("list")
@inject_client
def list_jobs(client: Client, output: Output, state: JobState | None = None, limit: Limit = 100) -> None:
    """List jobs."""
    output.print_list(client.list_jobs(state=state, limit=limit + 1), limit, _build_row)


@commands.command("show")
@inject_client
def show_job(client: Client, output: Output, job_id: JobId) -> None:
    """Show a job's progress, result or error."""
    print_job(client.get_job(job_id), output)


@commands.command("wait")
@inject_client
def wait_for_job(client: Client, output: Output, job_id: JobId) -> None:
    """Wait until a job finishes. The exit code is 1 unless it succeeds."""
    follow_job(client, client.get_job(job_id), output)


@commands.command("cancel")
@inject_client
def cancel_job(client: Client, output: Output, job_id: JobId) -> None:
    """Cancel a queued or running job."""
    print_job(client.cancel_job(job_id), output)


def follow_job(client: Client, job: Job, output: Output) -> None:
    try:
        with show_progress() as update_progress:
            job = client.wait_for_job(
                job.id,
                on_progress=lambda job: update_progress(
                    job.progress.stage, job.progress.done, job.progress.total
                ),
            )
    except JobFailedError as error:
        failed_job = dump_response(error.job)
        output.print_result(failed_job, [{**_build_row(failed_job), "error": None}])
        raise
    except KeyboardInterrupt, SamplewiseError:
        print_stderr(f"The job continues: use `samplewise jobs wait {job.id}` or `samplewise jobs cancel`.")
        raise
    print_job(job, output)


def print_job(job: Job, output: Output) -> None:
    fields = dump_response(job)
    if job.result and job.type in JOB_FORMATTERS:
        output.print_result(fields, *JOB_FORMATTERS[job.type](fields["result"]))
    else:
        output.print_result(fields, [_build_row(fields)], [*job.error.problems] if job.error else None)


def _build_row(job: Json) -> Json:
    progress = job["progress"]
    counts = f" {progress['done']} of {progress['total']}" if progress["total"] else ""
    return select_fields(job, "id", "type", "state") | {
        "dataset": format_reference(job["dataset"]),
        "model": format_reference(job["model"]),
        "created_at": job["created_at"],
        "progress": progress["stage"] + counts if job["state"] == "running" else None,
        "error": job["error"] and job["error"]["detail"],
    }
