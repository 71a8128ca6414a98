"""The writes that are not yet admitted: a line for each collection, in call order."""

import asyncio
from collections import OrderedDict

from localsync._state.collection import CollectionState
from localsync._writes.pending import PendingWrite


class Line:
    def __init__(self, name: str) -> None:
        self.name = name
        self.writes: OrderedDict[PendingWrite, None] = OrderedDict()
        """Not a plain dict, in which finding the first gets slower as the first ones leave."""
        self.links: set[PendingWrite] = set()
        """Those that may hold it up for a reason outside it: they stand in other lines too, or
        their handlers have awaited a write. A circle of waits can only pass through these."""
        self.fetching = asyncio.Lock()
        """Held by a write that gets the rows that it needs before its handler is asked."""

    @property
    def first(self) -> PendingWrite:
        return next(iter(self.writes))


class Lines:
    def __init__(self) -> None:
        self._lines: dict[CollectionState, Line] = {}
        self.waiting: dict[PendingWrite, list[Line]] = {}
        """Each write that is not yet admitted, and the lines that it stands in."""

    def would_wait(self, write: PendingWrite) -> bool:
        """Whether any of its collections has a line."""
        return bool(self._lines) and any(state in self._lines for state in write.collections)

    def is_first(self, write: PendingWrite) -> bool:
        return all(line.first is write for line in self.waiting[write])

    def join(self, write: PendingWrite) -> None:
        lines = self.waiting[write] = []
        for state in write.collections:
            if state not in self._lines:
                self._lines[state] = Line(state.name)
            lines.append(self._lines[state])
        for line in lines:
            line.writes[write] = None
            if len(lines) > 1:
                line.links.add(write)

    def leave(self, write: PendingWrite) -> list[PendingWrite]:
        """Give the writes that are first in its lines now."""
        firsts = []
        for state, line in zip(write.collections, self.waiting.pop(write), strict=True):
            del line.writes[write]
            line.links.discard(write)
            if line.writes:
                firsts.append(line.first)
            else:
                del self._lines[state]
        return firsts
