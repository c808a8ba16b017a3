"""Decorators that make one definition a blocking method of `Client` and an async method of `AsyncClient`."""

from collections.abc import AsyncIterator, Callable, Coroutine, Iterator
from functools import wraps
from types import MethodType
from typing import TYPE_CHECKING, Any, Concatenate, overload

from samplewise._session import Pages, Steps

if TYPE_CHECKING:
    from samplewise._clients import AsyncClient, Client


def _bind_to_executor(function: Callable[..., Any], executor_name: str) -> Callable[..., Any]:
    @wraps(function)
    def execute(client: object, /, *arguments: object, **options: object) -> object:
        return getattr(client, executor_name)(function(client, *arguments, **options))

    return execute


class _Descriptor:
    _method: Callable[..., Any]

    def __get__(self, client: Any, owner: object = None) -> Any:
        return self._method if client is None else MethodType(self._method, client)


class operation[**Parameters, Result](_Descriptor):
    """The method returns `Result`, or a coroutine of it."""

    def __init__(self, function: Callable[Concatenate[Any, Parameters], Steps[Result]]) -> None:
        self._method = _bind_to_executor(function, "_execute_steps")

    if TYPE_CHECKING:

        @overload
        def __get__(self, client: Client, owner: object = None) -> Callable[Parameters, Result]: ...
        @overload
        def __get__(
            self, client: AsyncClient, owner: object = None
        ) -> Callable[Parameters, Coroutine[Any, Any, Result]]: ...
        def __get__(self, client: Any, owner: object = None) -> Any: ...


class paginated[**Parameters, Item](_Descriptor):
    """The method returns an iterator, or an async iterator, that fetches pages on demand."""

    def __init__(self, function: Callable[Concatenate[Any, Parameters], Pages[Item]]) -> None:
        self._method = _bind_to_executor(function, "_iter_items")

    if TYPE_CHECKING:

        @overload
        def __get__(self, client: Client, owner: object = None) -> Callable[Parameters, Iterator[Item]]: ...
        @overload
        def __get__(
            self, client: AsyncClient, owner: object = None
        ) -> Callable[Parameters, AsyncIterator[Item]]: ...
        def __get__(self, client: Any, owner: object = None) -> Any: ...
