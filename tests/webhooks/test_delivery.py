import threading

import pytest
from pydantic import ValidationError
from standardwebhooks import Webhook

from app.audit.repository import Caller
from app.storage.pagination import PaginationQuery
from app.webhooks import delivery
from app.webhooks.repository import WebhookRepository, publish_event
from app.webhooks.schemas import DeliveryQuery, WebhookRequest
from tests.support.servers import wait_until
from tests.support.webhook_receiver import run_receiver


@pytest.fixture
def webhooks(registry):
    return WebhookRepository(registry.database)


@pytest.fixture
def deliver_event(registry, webhooks, monkeypatch):
    """Register `url`, publish one subscribed event and one other, and send until the delivery ends."""
    monkeypatch.setattr(delivery, "RETRY_DELAYS_SECONDS", (0, 0))

    def deliver(url):
        webhook = webhooks.create_webhook(Caller(), WebhookRequest(url=url, events=["job.finished"]), None)
        with registry.database.begin_serialized_transaction() as connection:
            publish_event(connection, "job.finished", {"id": "ż"})
            publish_event(connection, "match.decided", {})
        sender = delivery.WebhookSender(registry.database)

        def find_ended_delivery():
            sender.start_due_deliveries(threading.Event())
            [item] = webhooks.list_deliveries(webhook.id, DeliveryQuery()).items
            return item.state != "pending" and item

        return webhook, wait_until(find_ended_delivery)

    return deliver


def test_failed_delivery_is_retried_with_same_id_and_redirect_is_not_followed(deliver_event):
    with run_receiver([500, 307]) as receiver:
        webhook, item = deliver_event(receiver.url)
    assert (item.state, item.attempts, item.last_error) == ("delivered", 3, "HTTP 307")
    assert [(path, headers["webhook-id"]) for path, headers, _ in receiver.requests] == [
        ("/hook", item.id)
    ] * 3
    for _, headers, body in receiver.requests:
        assert Webhook(webhook.secret).verify(body, headers)["data"] == {"id": "ż"}


def test_delivery_fails_after_last_retry(deliver_event):
    with run_receiver([503] * 4) as receiver:
        _, item = deliver_event(receiver.url)
    assert (item.state, len(receiver.requests)) == ("failed", 3)


def test_delivery_without_recorded_outcome_is_sent_again(deliver_event, monkeypatch):
    def discard_first_outcome(*_):
        monkeypatch.setattr(delivery.WebhookSender, "_record_attempt", record_attempt)
        # Only the first lease may expire.
        monkeypatch.setattr(delivery, "_LEASE_SECONDS", 600)

    record_attempt = delivery.WebhookSender._record_attempt
    monkeypatch.setattr(delivery.WebhookSender, "_record_attempt", discard_first_outcome)
    monkeypatch.setattr(delivery, "_LEASE_SECONDS", 1)
    with run_receiver() as receiver:
        _, item = deliver_event(receiver.url)
    assert (item.state, len(receiver.requests)) == ("delivered", 2)


def test_retried_registration_creates_one_webhook(webhooks):
    with run_receiver() as receiver:
        request = WebhookRequest(url=receiver.url, events=["job.finished"])
    assert webhooks.create_webhook(Caller(), request, "k") == webhooks.create_webhook(Caller(), request, "k")
    assert len(webhooks.list_webhooks(PaginationQuery()).items) == 1


@pytest.mark.parametrize("url", ["file:///hook", "hook", "http://"])
def test_url_must_be_http(url):
    with pytest.raises(ValidationError):
        WebhookRequest(url=url, events=["job.finished"])
