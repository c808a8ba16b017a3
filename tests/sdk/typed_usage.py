"""mypy checks this file: each client's methods must have their own return types."""

from collections.abc import AsyncIterator, Iterator
from typing import assert_type

from samplewise import AsyncClient, Client
from samplewise.responses import Job, JobEntry


def check_client_types(client: Client) -> None:
    assert_type(client.match("photo.jpg", b"", evidence=True).decision, str)
    assert_type(client.list_jobs(limit=1), Iterator[JobEntry])
    client.match("photo.jpg", b"", evidence="yes")  # type: ignore[arg-type]


async def check_async_client_types(client: AsyncClient) -> None:
    assert_type(await client.wait_for_job("id"), Job)
    assert_type(client.list_jobs(), AsyncIterator[JobEntry])
