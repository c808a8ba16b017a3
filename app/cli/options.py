"""Options that several commands share."""

import inspect
import sys
from collections.abc import Callable
from functools import wraps
from typing import Annotated, Any, Literal

import typer

from app.cli.output import Output
from samplewise import DEFAULT_URL, Client

Limit = Annotated[int, typer.Option(min=1, help="Maximum number of entries, newest first.")]
Parallel = Annotated[int, typer.Option(min=1, max=64, help="Number of concurrent requests.")]
Overwrite = Annotated[bool, typer.Option("--overwrite", help="Replace existing files.")]
Yes = Annotated[bool, typer.Option("--yes", "-y", help="Do not ask before deleting every version.")]
DatasetReference = Annotated[str, typer.Argument(help="NAME@3, or NAME for its newest version.")]
ModelReference = Annotated[str, typer.Argument(help="NAME, NAME@3 or NAME@alias.")]
DeletedReference = Annotated[str, typer.Argument(help="NAME@3, or NAME for all its versions.")]
Matcher = Annotated[str | None, typer.Option(help="Defaults to the built-in matcher.")]
Allow = Annotated[
    list[str] | None, typer.Option(help="`stamps` accepts stamps and labels that only the scan has.")
]


def _declare_options(
    *,
    as_json: Annotated[bool, typer.Option("--json", help="Print the complete response as JSON.")] = False,
    as_csv: Annotated[bool, typer.Option("--csv", help="Print CSV.")] = False,
    url: Annotated[
        str, typer.Option(envvar="SAMPLEWISE_URL", help="Service URL. SAMPLEWISE_API_KEY holds the key.")
    ] = DEFAULT_URL,
) -> None: ...


def _declare_match_options(
    *,
    model: Matcher = None,
    false_match_rate: Annotated[
        float | None, typer.Option(help="Maximum fraction of non-matching pairs that get `match`.")
    ] = None,
    allow: Allow = None,
    ignore: Annotated[
        list[str] | None,
        typer.Option(metavar="PAGE,X0,Y0,X1,Y1", help="A region of the scan to skip, in 0..1. Repeatable."),
    ] = None,
    keep: Annotated[
        Literal["review", "all"] | None, typer.Option(help="Store these pairs for `samplewise reviews`.")
    ] = None,
    reference: Annotated[str | None, typer.Option(help="Your id for the stored pairs.")] = None,
) -> None: ...


def inject_client(command: Callable[..., None]) -> Callable[..., None]:
    """Replace the parameter `client` with --url, and `output`, if present, with --json and --csv.

    `**match_options` is replaced with the options that `match` and `search` share.
    """
    parameters = dict(inspect.signature(command).parameters)
    *format_options, url_option = inspect.signature(_declare_options).parameters.values()
    del parameters["client"]
    has_output = parameters.pop("output", None) is not None
    if parameters.pop("match_options", None):
        parameters |= inspect.signature(_declare_match_options).parameters

    @wraps(command)
    def run_command(url: str, **arguments: Any) -> None:
        if has_output:
            arguments["output"] = Output(arguments.pop("as_json"), arguments.pop("as_csv"))
        try:
            client = Client(url)
        except ValueError as error:
            raise typer.BadParameter(str(error)) from error
        with client:
            command(client=client, **arguments)

    options = [*parameters.values(), *(format_options if has_output else ()), url_option]
    run_command.__annotations__ = {option.name: option.annotation for option in options}
    run_command.__signature__ = inspect.Signature(options)  # type: ignore[attr-defined]
    return run_command


def confirm_deletion(reference: str, is_confirmed: bool) -> None:
    """On a terminal, prompt before deleting a `reference` that has no version."""
    if "@" not in reference and not is_confirmed and sys.stdin.isatty():
        typer.confirm(f"Delete every version of {reference!r}?", abort=True, err=True)
