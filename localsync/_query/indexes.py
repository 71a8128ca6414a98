"""An ordered index: the keys of a table, sorted by the value of an expression and then by key."""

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
"""A point between two entries."""

START: Edge = ()
END: Edge = (Kind.END,)


def before(value: Any) -> Edge:
    return sort_key(value)


def after(value: Any) -> Edge:
    return (*sort_key(value), Kind.END)


def entry(value: Any, key: Key) -> Edge:
    return (*sort_key(value), *sort_key(key), key)


class OrderedIndex:
    def __init__(self, node: Node, codec: RowCodec, records: Mapping[Key, Record]) -> None:
        self.node = node
        self._codec = codec
        self._entries: SortedList[Edge] = SortedList()
        self.rebuild(records)

    def rebuild(self, records: Mapping[Key, Record]) -> None:
        self._entries = SortedList(map(self._entry, records, records.values()))

    def apply(self, delta: Delta) -> None:
        entries, added = self._entries, []
        for key, (old, new) in delta.items():
            was, now = old and self._entry(key, old), new and self._entry(key, new)
            if was != now:
                if isinstance(was, tuple):
                    entries.remove(was)
                if isinstance(now, tuple):
                    added.append(now)
        entries.update(added)

    def value(self, key: Key, record: Record) -> Any:
        return self.node.evaluate(self._codec.data(key, record))

    def keys(self, low: Edge, high: Edge, *, reverse: bool = False) -> Iterator[Key]:
        """The index must not change while this is read."""
        return (found[-1] for found in self._entries.irange(low, high, reverse=reverse))

    def count(self, low: Edge, high: Edge) -> int:
        return max(0, self._entries.bisect_left(high) - self._entries.bisect_left(low))

    def _entry(self, key: Key, record: Record) -> Edge:
        return entry(self.node.evaluate(self._codec.data(key, record)), key)
