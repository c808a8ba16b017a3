"""The Python SDK of Samplewise.

from samplewise import Client

with Client("http://127.0.0.1:8000") as client:
    print(client.match("photo.jpg", "scan.pdf").decision)
"""

from samplewise._clients import AsyncClient, Client
from samplewise._session import DEFAULT_URL
from samplewise.errors import (
    BadRequestError,
    ConflictError,
    ForbiddenError,
    InvalidInputError,
    JobFailedError,
    JobTimeoutError,
    LimitExceededError,
    NotFoundError,
    OverloadedError,
    SamplewiseError,
    UnauthorizedError,
    UnavailableError,
    UnsupportedFormatError,
)

__all__ = [
    "DEFAULT_URL",
    "AsyncClient",
    "BadRequestError",
    "Client",
    "ConflictError",
    "ForbiddenError",
    "InvalidInputError",
    "JobFailedError",
    "JobTimeoutError",
    "LimitExceededError",
    "NotFoundError",
    "OverloadedError",
    "SamplewiseError",
    "UnauthorizedError",
    "UnavailableError",
    "UnsupportedFormatError",
]
