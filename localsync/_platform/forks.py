"""Keeps a forked child away from the databases that were open at the fork.

The child has none of their threads, and SQLite in it believes that it holds the parent's locks, so
even a fresh connection there would hold none.
"""

import ctypes
import os
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Protocol
from weakref import WeakSet

from localsync._errors import WrongContextError


class Renewable(Protocol):
    def after_fork(self) -> None: ...


class ForkGuard:
    """Tells whether this process was forked while a database was open."""

    def __init__(self, path: Path, handles: object = None) -> None:
        """`handles` must never be freed in a child: closing them could remove the parent's WAL."""
        self._path = path
        self._handles = handles
        self.forked = False

    def watch(self) -> None:
        _watching[self] = os.path.realpath(self._path)

    def unwatch(self) -> None:
        _watching.pop(self, None)

    def refusal(self) -> WrongContextError:
        return _refusal(self._path)


_watching: dict[ForkGuard, str] = {}
_inherited: set[str] = set()
_renewables: WeakSet[Renewable] = WeakSet()


def check(path: Path) -> None:
    if _inherited and os.path.realpath(path) in _inherited:
        raise _refusal(path)


@contextmanager
def visiting(path: Path) -> Iterator[None]:
    """For a SQLite connection that lasts one step."""
    check(path)
    guard = ForkGuard(path)
    guard.watch()
    try:
        yield
    finally:
        guard.unwatch()


def renew_in_children(renewable: Renewable) -> None:
    """Call its `after_fork` in each child that is forked while it lives."""
    _renewables.add(renewable)


def _refusal(path: Path) -> WrongContextError:
    return WrongContextError(
        f"{path} was open when this process was forked, and cannot be used here; "
        "connect after the fork, and not before it. Under gunicorn, connect as each worker starts "
        "and not at import, or leave out --preload. With multiprocessing, choose the start method "
        "'spawn', as in multiprocessing.set_start_method('spawn'). A database of "
        "localsync.blocking does cross a fork, unless a call is under way"
    )


def _in_child() -> None:
    for guard, path in _watching.items():
        _inherited.add(path)
        guard.forked = True
        ctypes.pythonapi.Py_IncRef(ctypes.py_object(guard))  # not even at the interpreter's exit
    _watching.clear()
    for renewable in _renewables:
        renewable.after_fork()


os.register_at_fork(after_in_child=_in_child)
