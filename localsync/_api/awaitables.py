"""A coroutine that is made only when it is awaited."""

from collections.abc import Callable, Coroutine, Generator
from functools import cached_property
from typing import Any, TypeVar

T = TypeVar("T")


class Deferred(Coroutine[Any, Any, T]):
    """It works wherever a coroutine does, as in `create_task`, and may be left unawaited.

    A real coroutine that is dropped warns that it was never awaited, and type checkers refuse a
    statement that drops one. They accept this subclass, so annotate with it and not `Coroutine`.
    """

    def __init__(self, function: Callable[[], Coroutine[Any, Any, T]]) -> None:
        self._function = function

    @cached_property
    def _coroutine(self) -> Coroutine[Any, Any, T]:
        return self._function()

    def __await__(self) -> Generator[Any, None, T]:
        return self._function().__await__()

    def send(self, value: Any, /) -> Any:
        return self._coroutine.send(value)

    def throw(self, *error: Any) -> Any:
        return self._coroutine.throw(*error)

    def close(self) -> None:
        self._coroutine.close()
