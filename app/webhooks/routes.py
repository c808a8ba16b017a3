"""Routes that register, list and delete webhooks."""

from typing import Annotated

from fastapi import APIRouter, Query

from app.api.dependencies import PublicId, inject_service
from app.api.errors import describe_error_responses
from app.api.idempotency import IdempotencyKey
from app.auth.dependencies import CallerDep, ScopeFirstRoute, require_scope
from app.storage.pagination import PaginationQuery, ResultPage
from app.webhooks.repository import WebhookRepository
from app.webhooks.schemas import CreatedWebhook, DeliveryQuery, Webhook, WebhookDelivery, WebhookRequest

router = APIRouter(
    prefix="/v1/webhooks",
    route_class=ScopeFirstRoute,
    tags=["webhooks"],
    dependencies=[require_scope("admin")],
)

WebhooksDep = Annotated[WebhookRepository, inject_service(WebhookRepository)]


@router.post("", status_code=201)
def create_webhook(
    request: WebhookRequest, webhooks: WebhooksDep, caller: CallerDep, idempotency_key: IdempotencyKey = None
) -> CreatedWebhook:
    """Register a URL for `events`, and return its signing secret."""
    return webhooks.create_webhook(caller, request, idempotency_key)


@router.get("")
def list_webhooks(query: Annotated[PaginationQuery, Query()], webhooks: WebhooksDep) -> ResultPage[Webhook]:
    """List webhooks, newest first, without their secrets."""
    return webhooks.list_webhooks(query)


@router.get("/{webhook_id}/deliveries", responses=describe_error_responses(404))
def list_deliveries(
    webhook_id: PublicId, query: Annotated[DeliveryQuery, Query()], webhooks: WebhooksDep
) -> ResultPage[WebhookDelivery]:
    """List a webhook's pending deliveries and those of the last seven days, newest first."""
    return webhooks.list_deliveries(webhook_id, query)


@router.delete("/{webhook_id}", status_code=204, responses=describe_error_responses(404))
def delete_webhook(webhook_id: PublicId, webhooks: WebhooksDep, caller: CallerDep) -> None:
    """Delete a webhook and its pending deliveries."""
    webhooks.delete_webhook(caller, webhook_id)
