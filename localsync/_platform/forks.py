"""Keeps a forked child away from the databases that were open at the fork.

The child has none of their threads, and SQLite in it believes that it holds the parent's locks, so
even a fresh connection there would hold none.
"""

import ctypes
import os
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path

from localsync._errors import WrongContextError

_open: dict[Callable[[], None], str] = {}
_inherited: set[str] = set()


def refusal(path: Path) -> WrongContextError:
    return WrongContextError(
        f"{path} was open when this process was forked, and cannot be used here; "
        "connect after the fork, or start processes with multiprocessing's 'spawn' method"
    )


def check(path: Path) -> None:
    if _inherited and os.path.realpath(path) in _inherited:
        raise refusal(path)


def watch(path: Path, on_fork: Callable[[], None]) -> None:
    """Call `on_fork` in each child that is forked before `unwatch`."""
    _open[on_fork] = os.path.realpath(path)


def unwatch(on_fork: Callable[[], None]) -> None:
    _open.pop(on_fork, None)


@contextmanager
def visiting(path: Path) -> Iterator[None]:
    """For a SQLite connection that lasts one step."""

    def on_fork() -> None:
        pass

    check(path)
    watch(path, on_fork)
    try:
        yield
    finally:
        unwatch(on_fork)


def _in_child() -> None:
    for on_fork, path in _open.items():
        _inherited.add(path)
        # Never freed here: closing the parent's SQLite connections could remove its WAL.
        ctypes.pythonapi.Py_IncRef(ctypes.py_object(on_fork))
        on_fork()
    _open.clear()


os.register_at_fork(after_in_child=_in_child)
