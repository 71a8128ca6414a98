"""How this package says what to do, and leaves it to a client to do it.

An asyncio client must keep file work off its loop, and a blocking client has no loop. So a
procedure here is a generator, which yields an instruction wherever the two would differ. The
client's driver carries that out, and sends the result in or throws the exception in. A
cancellation arrives as such an exception, so `except` and `finally` work as they read.

The code between two instructions runs on the caller's thread, and must not block. It is where
users' edits and iterables run.
"""

from collections.abc import Callable, Generator
from dataclasses import dataclass
from functools import partial
from typing import Any, TypeAlias, TypeVar

T = TypeVar("T")


@dataclass(frozen=True)
class Blocking:
    """Call a function that uses files or SQLite, on the thread that has the connection.

    The driver turns the faults of SQLite and the system into `StorageError`. A cancellation lets
    the function finish but drops its result, so it must itself hand what it acquires to an owner.
    """

    function: Callable[[], object]


@dataclass(frozen=True)
class Callback:
    """Call the program's own code on the caller's thread, and wait until it has ended."""

    function: Callable[[], object]


@dataclass(frozen=True)
class Pause:
    """Sleep. This is the only way to wait for another request, so that the wait can be given up."""

    seconds: float


Instruction: TypeAlias = Blocking | Callback | Pause
Steps: TypeAlias = Generator[Instruction, Any, T]
"""A procedure that ends with a `T`. One procedure calls another with `yield from`."""


def blocking(function: Callable[..., T], *args: Any) -> Steps[T]:
    """The procedure of one blocking call. Unlike a bare `yield`, its result has a type."""
    result: T = yield Blocking(partial(function, *args))
    return result
