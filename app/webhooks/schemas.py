"""Request and response schemas of webhooks."""

from datetime import datetime
from typing import Literal

from pydantic import BaseModel, ConfigDict, Field, HttpUrl

from app.storage.pagination import PaginationQuery

EventType = Literal["match.finished", "match.decided", "job.finished"]
DeliveryState = Literal["pending", "delivered", "failed"]


class WebhookRequest(BaseModel):
    model_config = ConfigDict(extra="forbid")

    url: HttpUrl = Field(description="Receives a POST for each event. Redirects are not followed.")
    events: list[EventType] = Field(min_length=1, max_length=10)


class Webhook(BaseModel):
    id: str
    url: str
    events: list[EventType]
    created_at: datetime
    created_by: str | None


class CreatedWebhook(Webhook):
    secret: str = Field(description="The Standard Webhooks signing secret. No other response includes it.")


class WebhookDelivery(BaseModel):
    id: str = Field(description="The `webhook-id` header, which is the same in every attempt.")
    event: EventType
    state: DeliveryState
    attempts: int
    last_error: str | None = Field(description="The HTTP status or network error of the last failed attempt.")
    created_at: datetime


class DeliveryQuery(PaginationQuery):
    state: DeliveryState | None = None
