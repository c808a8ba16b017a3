"""Sends the deliveries of the outbox at least once.

They are rows, not DBOS workflows, so that they are part of backups and occupy no thread between attempts.
"""

import json
import logging
import ssl
import threading
from contextlib import suppress
from datetime import timedelta
from typing import Any

import httpx
import sqlalchemy as sa
from standardwebhooks import Webhook

from app.core.errors import Unavailable
from app.storage.database import Database
from app.storage.tables import get_utc_now, webhook_deliveries, webhooks

RETRY_DELAYS_SECONDS = (1, 5, 30, 120, 600, 1800, 7200, 18_000, 36_000, 50_400)
TIMEOUT_SECONDS = 10
# After this long, a delivery whose worker was killed is due again.
_LEASE_SECONDS = 15
_HISTORY = timedelta(days=7)
_log = logging.getLogger("samplewise.webhooks")


def delete_old_deliveries(database: Database) -> None:
    is_old = (webhook_deliveries.c.created_at < get_utc_now() - _HISTORY) & (
        webhook_deliveries.c.state != "pending"
    )
    with database.begin_transaction() as connection:
        connection.execute(webhook_deliveries.delete().where(is_old))


def _post_delivery(client: httpx.Client, webhook: sa.Row[Any], delivery: sa.Row[Any]) -> str | None:
    """Return the cause of the failure, or None if the receiver responded with a 2xx status."""
    now = get_utc_now()
    body = json.dumps(
        {"type": delivery.event, "timestamp": delivery.created_at.isoformat(), "data": delivery.data}
    )
    headers = {
        "content-type": "application/json",
        "webhook-id": delivery.public_id,
        "webhook-timestamp": str(int(now.timestamp())),
        "webhook-signature": Webhook(webhook.secret).sign(delivery.public_id, now, body),
    }
    try:
        # The response body is never read.
        with client.stream("POST", webhook.url, content=body, headers=headers) as response:
            return None if response.is_success else f"HTTP {response.status_code}"
    except (httpx.HTTPError, httpx.InvalidURL, UnicodeError) as error:
        return type(error).__name__


class WebhookSender:
    """Each webhook has its own thread, so a slow receiver delays only its own deliveries."""

    def __init__(self, database: Database) -> None:
        self._database = database
        self._threads: dict[int, threading.Thread] = {}
        self._is_due = (webhook_deliveries.c.state == "pending") & (
            webhook_deliveries.c.due_at <= database.clock
        )

    def start_due_deliveries(self, stopping: threading.Event) -> None:
        has_due = sa.exists().where(webhook_deliveries.c.webhook_id == webhooks.c.id, self._is_due)
        with self._database.begin_snapshot() as connection:
            due = connection.execute(webhooks.select().where(has_due)).all()
        self._threads = {row_id: thread for row_id, thread in self._threads.items() if thread.is_alive()}
        for webhook in due:
            if webhook.id not in self._threads:
                thread = threading.Thread(target=self._send_deliveries, args=(webhook, stopping), daemon=True)
                self._threads[webhook.id] = thread
                thread.start()

    def _send_deliveries(self, webhook: sa.Row[Any], stopping: threading.Event) -> None:
        client = httpx.Client(timeout=TIMEOUT_SECONDS, trust_env=False, verify=ssl.create_default_context())
        with client, suppress(Unavailable):
            while not stopping.is_set() and (delivery := self._claim_delivery(webhook)):
                self._record_attempt(delivery, _post_delivery(client, webhook, delivery))

    def _claim_delivery(self, webhook: sa.Row[Any]) -> sa.Row[Any] | None:
        # SQLite reuses the row id of a deleted webhook, so match the public id.
        query = (
            webhook_deliveries.select()
            .join(webhooks)
            .where(webhooks.c.public_id == webhook.public_id, self._is_due)
        )
        with self._database.begin_serialized_transaction() as connection:
            if delivery := connection.execute(
                query.order_by(*webhook_deliveries.c["due_at", "id"]).limit(1)
            ).first():
                update = webhook_deliveries.update().filter_by(id=delivery.id)
                connection.execute(update.values(due_at=self._database.clock + _LEASE_SECONDS))
            return delivery

    def _record_attempt(self, delivery: sa.Row[Any], error: str | None) -> None:
        outcome: dict[str, Any] = {"state": "delivered"}
        if error:
            _log.warning("webhook.failed", extra={"fields": {"delivery": delivery.public_id, "cause": error}})
            outcome = {"last_error": error, "state": "failed"}
            if delivery.attempts < len(RETRY_DELAYS_SECONDS):
                outcome |= {
                    "state": "pending",
                    "due_at": self._database.clock + RETRY_DELAYS_SECONDS[delivery.attempts],
                }
        update = webhook_deliveries.update().filter_by(
            id=delivery.id, public_id=delivery.public_id, state="pending"
        )
        with self._database.begin_transaction() as connection:
            connection.execute(update.values(attempts=delivery.attempts + 1, **outcome))
