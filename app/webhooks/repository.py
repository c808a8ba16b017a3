"""Registered webhooks, and the outbox of their deliveries."""

import base64
import secrets
import uuid
from collections.abc import Mapping

import sqlalchemy as sa
from pydantic import JsonValue

from app.api.idempotency import derive_public_id
from app.audit.repository import Caller, record_change
from app.core.errors import LimitExceeded, NotFound
from app.storage.database import Database
from app.storage.pagination import PaginationQuery, ResultPage, build_equality_filters, read_page
from app.storage.tables import webhook_deliveries, webhooks
from app.webhooks.schemas import (
    CreatedWebhook,
    DeliveryQuery,
    EventType,
    Webhook,
    WebhookDelivery,
    WebhookRequest,
)

MAX_WEBHOOKS = 100


def publish_event(connection: sa.Connection, event: EventType, data: Mapping[str, JsonValue]) -> None:
    """Queue a delivery to each subscriber, in the serialized transaction of the change that it reports."""
    for webhook_id, events in connection.execute(sa.select(*webhooks.c["id", "events"])).all():
        if event in events:
            delivery = {"public_id": f"msg_{uuid.uuid4().hex}", "event": event, "data": data}
            connection.execute(webhook_deliveries.insert().values(webhook_id=webhook_id, **delivery))


def _find_row_id(connection: sa.Connection, webhook_id: str) -> int:
    if not (row_id := connection.scalar(sa.select(webhooks.c.id).filter_by(public_id=webhook_id))):
        raise NotFound(
            f"There is no webhook {webhook_id}. GET /v1/webhooks lists them.", code="webhook_not_found"
        )
    return int(row_id)


class WebhookRepository:
    def __init__(self, database: Database) -> None:
        self._database = database

    def create_webhook(
        self, caller: Caller, request: WebhookRequest, idempotency_key: str | None
    ) -> CreatedWebhook:
        """Register a webhook. A retry with the same `idempotency_key` returns the same one."""
        public_id = derive_public_id(caller.key, idempotency_key, request)
        secret = f"whsec_{base64.b64encode(secrets.token_bytes(32)).decode()}"
        query = webhooks.select().filter_by(public_id=public_id)
        with self._database.begin_serialized_transaction() as connection:
            if not connection.execute(query).first():
                if connection.execute(sa.select(sa.func.count(webhooks.c.id))).scalar_one() >= MAX_WEBHOOKS:
                    raise LimitExceeded(f"There are already {MAX_WEBHOOKS} webhooks. Delete one first.")
                row = {"public_id": public_id, "secret": secret, "created_by": caller.key}
                connection.execute(webhooks.insert().values(**row, **request.model_dump(mode="json")))
                # The rest of a URL may contain a token.
                record_change(
                    connection, caller, "webhook.create", {"webhook": public_id, "host": request.url.host}
                )
            return CreatedWebhook.model_validate(
                {**connection.execute(query).mappings().one(), "id": public_id}
            )

    def list_webhooks(self, query: PaginationQuery) -> ResultPage[Webhook]:
        with self._database.begin_snapshot() as connection:
            rows, cursor = read_page(connection, webhooks.select(), webhooks.c.id, query)
        return ResultPage(
            items=[Webhook.model_validate({**row, "id": row["public_id"]}) for row in rows], next=cursor
        )

    def list_deliveries(self, webhook_id: str, query: DeliveryQuery) -> ResultPage[WebhookDelivery]:
        with self._database.begin_snapshot() as connection:
            row_id = _find_row_id(connection, webhook_id)
            filters = build_equality_filters(webhook_deliveries, webhook_id=row_id, state=query.state)
            rows, cursor = read_page(
                connection, webhook_deliveries.select().where(*filters), webhook_deliveries.c.id, query
            )
        items = [WebhookDelivery.model_validate({**row, "id": row["public_id"]}) for row in rows]
        return ResultPage(items=items, next=cursor)

    def delete_webhook(self, caller: Caller, webhook_id: str) -> None:
        with self._database.begin_serialized_transaction() as connection:
            connection.execute(webhooks.delete().filter_by(id=_find_row_id(connection, webhook_id)))
            record_change(connection, caller, "webhook.delete", {"webhook": webhook_id})
