"""Direct reads of an ordered index."""

from collections.abc import Iterable
from itertools import islice
from typing import Any

from localsync._query import indexes
from localsync._query.expressions import constant
from localsync._query.indexes import END, START, Edge
from localsync._query.nodes import Node
from localsync._state.collection import CollectionState, reading
from localsync._values.keys import Key
from localsync._values.missing import MISSING
from localsync._writes.reading import scan


class _Omitted:
    """None and `MISSING` are real bounds, so neither can stand for no bound."""

    def __repr__(self) -> str:
        return "..."


_OMITTED: Any = _Omitted()


class Index:
    """A collection's keys in the order of an expression: nulls first, and ties by key."""

    def __init__(self, state: CollectionState, node: Node) -> None:
        self._state = state
        self._node = node

    def __repr__(self) -> str:
        return f"<localsync.Index of {self._state.name!r} on {self._node.text}>"

    def equal(self, value: Any) -> set[Key]:
        """The keys with this value. Here `None` and `MISSING` differ."""
        return self.any_of([value])

    def any_of(self, values: Iterable[Any]) -> set[Key]:
        """The keys with any of these values."""
        if isinstance(values, str | bytes):
            raise TypeError(f"any_of takes a list of values, not {values!r}")
        values = list(values)  # the caller's code must not run while the loop is kept waiting
        found: set[Key] = set()
        with reading(self._state):
            table = scan(self._state)
            index = table.index(self._node)
            for value in values:
                keys = index.keys(_before(value), _after(value))
                if value is None or value is MISSING:  # they share a position
                    keys = (key for key in keys if index.value(key, table.records[key]) is value)
                found.update(keys)
        return found

    def range(
        self, *, gte: Any = _OMITTED, gt: Any = _OMITTED, lte: Any = _OMITTED, lt: Any = _OMITTED
    ) -> list[Key]:
        """The keys between bounds in the sort order, so `lte=2` includes the nulls."""
        low, high = START, END
        if is_given(gte):
            low = _before(gte)
        if is_given(gt):
            low = max(low, _after(gt))
        if is_given(lte):
            high = _after(lte)
        if is_given(lt):
            high = min(high, _before(lt))
        with reading(self._state):
            return list(scan(self._state).index(self._node).keys(low, high))

    def take(self, n: int, after: Any = _OMITTED, reverse: bool = False) -> list[Key]:
        """The first `n` keys beyond every key with the value `after`, or from the start."""
        if isinstance(n, bool) or not isinstance(n, int):
            raise TypeError(f"take takes an int, not {n!r}")
        if n < 0:
            raise ValueError(f"take takes zero or more, not {n}")
        low, high = START, END
        if is_given(after) and reverse:
            high = _before(after)
        elif is_given(after):
            low = _after(after)
        with reading(self._state):
            table = scan(self._state)
            keys = table.index(self._node).keys(low, high, reverse=reverse)
            return list(islice(keys, min(n, len(table.records))))  # `islice` refuses a huge `n`


def is_given(bound: Any) -> bool:
    return bound is not _OMITTED


def _before(value: Any) -> Edge:
    return indexes.before(constant(value))


def _after(value: Any) -> Edge:
    return indexes.after(constant(value))
