"""The `Idempotency-Key` header, which makes a POST safe to retry."""

import hashlib
import json
import uuid
from typing import Annotated

from fastapi import Header
from pydantic import BaseModel

IdempotencyKey = Annotated[
    str | None,
    Header(
        pattern="^[ -~]{0,200}$",
        description="Any text. Repeating a request with the same key creates nothing a second time.",
    ),
]


def derive_public_id(api_key_name: str | None, idempotency_key: str | None, request: BaseModel) -> str:
    """Return an id that is equal for equal arguments, or a random one without `idempotency_key`."""
    identity = [api_key_name, idempotency_key or uuid.uuid4().hex, request.model_dump(mode="json")]
    return hashlib.sha256(json.dumps(identity).encode()).hexdigest()[:32]
