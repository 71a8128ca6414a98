"""Refuses a wait that could never end, because a handler would be waiting for itself.

A write waits for its own handler, and for the handlers of the undecided writes ahead of it in its
lines. A handler waits for the writes that it awaits. The search follows these, across connections.
"""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass
from typing import Literal, TypeAlias
from weakref import WeakKeyDictionary

from localsync._writes.lines import Line, Lines
from localsync._writes.pending import PendingWrite

Located: TypeAlias = tuple[PendingWrite, Lines]
"""A write, and the lines of its connection."""

handling: ContextVar[Located | None] = ContextVar("localsync.handling", default=None)
"""The write whose handler this task is, or was started by."""


@dataclass(eq=False)
class Wait:
    writes: Sequence[PendingWrite]
    lines: Lines
    """Of their connection."""
    until: Literal["decided", "settled"] = "settled"


_waits: WeakKeyDictionary[PendingWrite, set[Wait]] = WeakKeyDictionary()
"""For each write, the waits that its handler is in."""


@contextmanager
def handler_waiting(mine: Located, wait: Wait) -> Iterator[None]:
    """The handler of `mine` is in this wait, unless that could never end."""
    write, its_lines = mine
    if write.handler_task is None:  # this is a task that outlived the handler
        yield
        return
    for line in its_lines.waiting.get(write, ()):
        line.links.add(write)
    if write in _Search().handlers_awaited(wait):
        raise RuntimeError(
            "a handler cannot wait for its own write (as flush does), or for one behind "
            "it: they wait for the handler; use `await proposal.accept()`, or do not wait"
        )
    waits = _waits.setdefault(write, set())
    waits.add(wait)
    try:
        yield
    finally:
        waits.remove(wait)


class _Search:
    def __init__(self) -> None:
        self._handlers: set[PendingWrite] = set()
        self._waits: list[Wait] = []
        self._searched_up_to: dict[Line, int] = {}

    def handlers_awaited(self, first: Wait) -> set[PendingWrite]:
        """The writes whose handlers must go on, for this wait to end."""
        self._waits.append(first)
        while self._waits:
            wait = self._waits.pop()
            for write in reversed(wait.writes):  # the last one's search covers most of the others'
                if wait.until == "settled" or write.phase == "deciding":
                    self._add_handler(write)
                self._add_those_ahead(write, wait.lines)
        return self._handlers

    def _add_handler(self, write: PendingWrite) -> None:
        if write.handler_task is not None and write not in self._handlers:
            self._handlers.add(write)
            self._waits += _waits.get(write, ())

    def _add_those_ahead(self, last: PendingWrite, lines: Lines) -> None:
        behind = [last]
        while behind:
            write = behind.pop()
            for line in lines.waiting.get(write, ()):
                searched = self._searched_up_to.get(line, 0)
                if searched >= write.serial:
                    continue
                self._searched_up_to[line] = write.serial
                for link in line.links:
                    if searched <= link.serial < write.serial:
                        behind.append(link)
                        if link.phase == "deciding":  # one that has accepted holds no one up
                            self._add_handler(link)
