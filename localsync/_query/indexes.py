"""An ordered index: the keys of a table, sorted by the value of an expression and then by key."""

import threading
from collections.abc import Iterator, Mapping
from typing import Any, TypeAlias

from sortedcontainers import SortedList

from localsync._query.nodes import Node
from localsync._values.keys import Key
from localsync._values.order import Kind, sort_key
from localsync._values.records import Record, RowCodec

Delta: TypeAlias = dict[Key, tuple[Record | None, Record | None]]
"""Key -> (old, new), where None is "no row"."""

Edge: TypeAlias = tuple[Any, ...]
"""An entry, or a point between two.

An entry is the sort key of the value, that of the key, and the key, in one flat tuple. So a value's
sort key alone comes before all its entries, and with `Kind.END` added it comes after them.
"""

START: Edge = ()
END: Edge = (Kind.END,)


def before(value: Any) -> Edge:
    return sort_key(value)


def after(value: Any) -> Edge:
    return (*sort_key(value), Kind.END)


def entry(value: Any, key: Key) -> Edge:
    return (*sort_key(value), *sort_key(key), key)


class OrderedIndex:
    """Any number of threads may read it at once, while none changes it."""

    def __init__(self, node: Node, codec: RowCodec, records: Mapping[Key, Record]) -> None:
        self.node = node
        self._codec = codec
        self._entries: SortedList[Edge] = SortedList()
        self._counting = threading.Lock()
        self.rebuild(records)

    def rebuild(self, records: Mapping[Key, Record]) -> None:
        self._entries = SortedList(map(self._entry, records, records.values()))

    def apply(self, delta: Delta) -> None:
        added = []
        for key, (old, new) in delta.items():
            old_entry = None if old is None else self._entry(key, old)
            new_entry = None if new is None else self._entry(key, new)
            if old_entry == new_entry:
                continue
            if old_entry is not None:
                self._entries.remove(old_entry)
            if new_entry is not None:
                added.append(new_entry)
        self._entries.update(added)

    def value(self, key: Key, record: Record) -> Any:
        return self.node.evaluate(self._codec.data(key, record))

    def keys(self, low: Edge, high: Edge, *, reverse: bool = False) -> Iterator[Key]:
        """The index must not change while this is read."""
        return (found[-1] for found in self._entries.irange(low, high, reverse=reverse))

    def count(self, low: Edge, high: Edge) -> int:
        # This read writes: SortedList builds its table of positions, in place, when first asked
        # for one. Two threads that did so at once would leave it wrong for all later counts.
        with self._counting:
            start = self._entries.bisect_left(low)
            stop = self._entries.bisect_left(high)
        return max(0, stop - start)

    def _entry(self, key: Key, record: Record) -> Edge:
        return entry(self.node.evaluate(self._codec.data(key, record)), key)
