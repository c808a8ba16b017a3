"""`samplewise reviews`."""

from typing import Annotated, Literal

import typer

from app.cli.options import Limit, inject_client
from app.cli.output import Json, Output, dump_response, format_reference, print_stderr, select_fields
from samplewise import Client

commands = typer.Typer(
    help="List and decide stored matches, and learn from the verdicts.", no_args_is_help=True
)

MatchId = Annotated[str, typer.Argument(metavar="ID")]


@commands.command("list")
@inject_client
def list_matches(
    client: Client,
    output: Output,
    state: Literal["open", "decided"] | None = None,
    reference: str | None = None,
    limit: Limit = 100,
) -> None:
    """List stored matches."""
    output.print_list(
        client.list_matches(state=state, reference=reference, limit=limit + 1), limit, _build_row
    )


@commands.command("show")
@inject_client
def show_match(client: Client, output: Output, match_id: MatchId) -> None:
    """Show a stored match with its reasons and verdict."""
    match = dump_response(client.get_match(match_id))
    output.print_result(match, [_build_row(match)], match["result"]["reasons"])


@commands.command("decide")
@inject_client
def record_verdict(
    client: Client,
    output: Output,
    match_id: MatchId,
    verdict: Annotated[Literal["same", "different"], typer.Argument()],
    note: str | None = None,
    replace: Annotated[bool, typer.Option("--replace", help="Correct an earlier verdict.")] = False,
) -> None:
    """Record a verdict."""
    match = dump_response(client.record_verdict(match_id, same=verdict == "same", note=note, replace=replace))
    output.print_result(match, [_build_row(match)])


@commands.command("dataset")
@inject_client
def create_dataset(client: Client, output: Output, name: str) -> None:
    """Store all decided matches as the next version of the dataset NAME."""
    dataset = dump_response(client.create_verdict_dataset(name))
    row = {
        "dataset": format_reference(dataset),
        "records": dataset["records"],
        "skipped": len(dataset["skipped"]),
    }
    output.print_result(dataset, [row])


@commands.command("delete")
@inject_client
def delete_match(client: Client, match_id: MatchId) -> None:
    """Delete a stored match and its files."""
    client.delete_match(match_id)
    print_stderr(f"Deleted {match_id}.")


def _build_row(match: Json) -> Json:
    verdict = match["verdict"]
    return select_fields(match, "id", "reference", "decision", "created_at", "expires_at") | {
        "verdict": verdict and ("same" if verdict["same"] else "different"),
        "note": verdict and verdict["note"],
    }
