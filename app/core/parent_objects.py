"""Lets a function in a worker process call the methods of an object that stays in the parent process."""

from collections.abc import Callable
from contextvars import ContextVar
from functools import partial
from multiprocessing.connection import Connection
from typing import Any
from weakref import WeakValueDictionary

from app.core.errors import SamplewiseError

# In a worker, its connection to the parent.
PARENT_CONNECTION: ContextVar[Connection] = ContextVar("parent_connection")
_objects: WeakValueDictionary[int, ParentObject] = WeakValueDictionary()


class ParentObject:
    """A worker receives a proxy instead of a copy. Its methods take positional arguments only."""

    def __reduce__(self) -> tuple[Any, ...]:
        _objects[id(self)] = self
        return _Proxy, (id(self),)


class _Proxy:
    def __init__(self, object_id: int) -> None:
        self._object_id = object_id

    def __getattr__(self, method: str) -> Callable[..., Any]:
        return partial(self._call_method, method)

    def _call_method(self, method: str, *arguments: Any) -> Any:
        connection = PARENT_CONNECTION.get()
        connection.send(("call", (self._object_id, method, arguments)))
        if isinstance(result := connection.recv(), SamplewiseError):
            raise result
        return result


def dispatch_call(object_id: int, method: str, arguments: tuple[Any, ...]) -> Any:
    """Return the reply to a proxy's message."""
    try:
        return getattr(_objects[object_id], method)(*arguments)
    except SamplewiseError as error:
        return error
