"""The rows of a server in memory, and the order in which they last changed.

Each change takes the next position, and a row keeps only its latest. So a reader that goes on until
it finds nothing past its position has the rows of one moment, however they changed while it read.
"""

import heapq
from collections.abc import Iterable, Iterator
from typing import Any, NamedTuple

from sortedcontainers import SortedDict

from localsync._values.codec import decode
from localsync._values.keys import Key


class Entry(NamedTuple):
    """The last change of a row."""

    position: int
    store: str
    key: Key
    text: bytes | None
    """The row, encoded so that no one shares it. None where it was deleted."""


class Tables:
    """Every store's rows, by key and by position."""

    def __init__(self) -> None:
        self.head = 0
        """The position of the latest change."""
        self._by_key: dict[tuple[str, Key], Entry] = {}
        self._by_position: dict[str, SortedDict[int, Entry]] = {}

    def get(self, store: str, key: Key) -> dict[str, Any] | None:
        """A copy of a row, or None."""
        entry = self._by_key.get((store, key))
        if entry is None or entry.text is None:
            return None
        row: dict[str, Any] = decode(entry.text)
        return row

    def write(self, store: str, key: Key, text: bytes | None) -> None:
        """Store a row, or delete it. Leaving it as it was is no change."""
        old = self._by_key.get((store, key))
        if text == (None if old is None else old.text):
            return
        if store not in self._by_position:
            self._by_position[store] = SortedDict()
        if old is not None:
            del self._by_position[store][old.position]
        self.head += 1
        entry = Entry(self.head, store, key, text)
        self._by_key[store, key] = self._by_position[store][self.head] = entry

    def entries(self) -> Iterable[Entry]:
        """One for each row that there is, or has been."""
        return self._by_key.values()

    def since(self, position: int, stores: Iterable[str]) -> Iterator[Entry]:
        """The changes of some stores past a position, in order."""
        logs = [self._by_position[store] for store in stores if store in self._by_position]
        return heapq.merge(*(map(log.__getitem__, log.irange(position + 1)) for log in logs))
