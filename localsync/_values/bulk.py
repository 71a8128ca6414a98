"""Making many rows at once."""

import gc
import threading
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext

THREAD_PREFIX = "localsync "
"""Our own threads' names start with this. They run none of the user's code."""

_MANY = 1000
_UNPAUSED = nullcontext()


def collector_paused(rows: int, *, typed: bool) -> AbstractContextManager[None]:
    """For a block that makes this many rows from their text, and never awaits.

    Rows have no cycles, yet the garbage collector would go over them again and again while they are
    made, and double the time. It belongs to the whole program, though, so it is left alone wherever
    the user's code could run: in the schema of `typed` rows, or in another thread.
    """
    if rows < _MANY or typed or not gc.isenabled() or _program_has_other_threads():
        return _UNPAUSED
    return _paused()


def _program_has_other_threads() -> bool:
    return sum(not thread.name.startswith(THREAD_PREFIX) for thread in threading.enumerate()) > 1


@contextmanager
def _paused() -> Iterator[None]:
    gc.disable()
    try:
        yield
    finally:
        gc.enable()
