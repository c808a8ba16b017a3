"""`samplewise webhooks`."""

from typing import Annotated

import typer

from app.cli.options import Limit, inject_client
from app.cli.output import Json, Output, dump_response, print_stderr
from samplewise import Client

commands = typer.Typer(help="Create, list and delete webhooks.", no_args_is_help=True)

WebhookId = Annotated[str, typer.Argument(metavar="ID")]


@commands.command("create")
@inject_client
def create_webhook(
    client: Client,
    output: Output,
    receiver_url: str,
    events: Annotated[list[str], typer.Argument(help="match.finished, match.decided or job.finished.")],
) -> None:
    """Register a receiver, and print its signing secret once."""
    webhook = dump_response(client.create_webhook(receiver_url, events))
    output.print_result(webhook, [_build_row(webhook)])


@commands.command("list")
@inject_client
def list_webhooks(client: Client, output: Output, limit: Limit = 100) -> None:
    """List webhooks."""
    output.print_list(client.list_webhooks(limit=limit + 1), limit, _build_row)


@commands.command("deliveries")
@inject_client
def list_deliveries(client: Client, output: Output, webhook_id: WebhookId, limit: Limit = 100) -> None:
    """List a webhook's recent deliveries and their errors."""
    output.print_list(client.list_deliveries(webhook_id, limit=limit + 1), limit, dict)


@commands.command("delete")
@inject_client
def delete_webhook(client: Client, webhook_id: WebhookId) -> None:
    """Delete a webhook and its pending deliveries."""
    client.delete_webhook(webhook_id)
    print_stderr(f"Deleted {webhook_id}.")


def _build_row(webhook: Json) -> Json:
    return {**webhook, "events": ", ".join(webhook["events"])}
