"""Making many rows at once."""

import gc
from collections.abc import Iterator
from contextlib import contextmanager


@contextmanager
def collector_paused() -> Iterator[None]:
    """For a block that never awaits. Rows have no cycles, yet the garbage collector would go over
    them again and again while they are made, and double the time."""
    if not gc.isenabled():  # whoever paused it, in any thread, is the one to resume it
        yield
        return
    gc.disable()
    try:
        yield
    finally:
        gc.enable()
