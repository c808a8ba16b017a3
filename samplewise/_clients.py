"""The two clients, which execute the steps of `Endpoints` with blocking or asynchronous I/O."""

import asyncio
import time
from collections.abc import AsyncIterator, Iterator
from typing import Any, Self, cast

import httpx

from samplewise._endpoints import Endpoints
from samplewise._session import Pages, Steps


class Client(Endpoints):
    """A blocking client. It reuses connections and may be shared between threads."""

    def _open_pool(self, transport_options: dict[str, Any]) -> None:
        self._pool = httpx.Client(transport=httpx.HTTPTransport(**transport_options))

    def close(self) -> None:
        self._pool.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def _execute_steps[Result](self, steps: Steps[Result]) -> Result:
        outcome: object = None
        while True:
            try:
                step = steps.send(outcome)
                if isinstance(step, httpx.Request):
                    outcome = self._pool.send(step)
                else:
                    time.sleep(step)
            except httpx.RequestError as error:
                outcome = error
            except StopIteration as stop:
                return cast(Result, stop.value)

    def _iter_items[Item](self, pages: Pages[Item]) -> Iterator[Item]:
        for steps in pages:
            yield from self._execute_steps(steps)


class AsyncClient(Endpoints):
    """An asyncio client with the methods of `Client`. It may be shared between the tasks of one loop."""

    def _open_pool(self, transport_options: dict[str, Any]) -> None:
        self._pool = httpx.AsyncClient(transport=httpx.AsyncHTTPTransport(**transport_options))

    async def aclose(self) -> None:
        await self._pool.aclose()

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *_: object) -> None:
        await self.aclose()

    async def _execute_steps[Result](self, steps: Steps[Result]) -> Result:
        outcome: object = None
        while True:
            try:
                step = steps.send(outcome)
                if isinstance(step, httpx.Request):
                    outcome = await self._pool.send(step)
                else:
                    await asyncio.sleep(step)
            except httpx.RequestError as error:
                outcome = error
            except StopIteration as stop:
                return cast(Result, stop.value)

    async def _iter_items[Item](self, pages: Pages[Item]) -> AsyncIterator[Item]:
        for steps in pages:
            for item in await self._execute_steps(steps):
                yield item
