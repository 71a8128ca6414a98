"""Direct reads of an ordered index."""

from collections.abc import Iterable
from itertools import islice
from typing import Any

from localsync._collection.rows import Rows
from localsync._query import indexes
from localsync._query.expressions import constant
from localsync._query.indexes import END, START, Edge, OrderedIndex
from localsync._query.nodes import Node
from localsync._values.keys import Key
from localsync._values.missing import MISSING


class _Omitted:
    """None and `MISSING` are real bounds, so neither can stand for no bound."""

    def __repr__(self) -> str:
        return "..."


_OMITTED: Any = _Omitted()


class Index:
    """A collection's keys in the order of an expression: nulls first, and ties by key."""

    def __init__(self, rows: Rows, node: Node) -> None:
        self._rows, self._node = rows, node

    def __repr__(self) -> str:
        return f"<Index of {self._rows.name!r} on {self._node.text}>"

    def equal(self, value: Any) -> set[Key]:
        """The keys with this value. Here `None` and `MISSING` differ."""
        index, records = self._read(), self._rows.view.records
        keys = index.keys(_before(value), _after(value))
        if value is None or value is MISSING:
            return {key for key in keys if index.value(key, records[key]) is value}
        return set(keys)

    def any_of(self, values: Iterable[Any]) -> set[Key]:
        """The keys with any of these values."""
        if isinstance(values, str | bytes):
            raise TypeError(f"any_of takes a list of values, not {values!r}")
        self._read()
        return {key for value in values for key in self.equal(value)}

    def range(
        self, *, gte: Any = _OMITTED, gt: Any = _OMITTED, lte: Any = _OMITTED, lt: Any = _OMITTED
    ) -> list[Key]:
        """The keys between bounds in the sort order, so `lte=2` includes the nulls."""
        low = max(
            START if gte is _OMITTED else _before(gte), START if gt is _OMITTED else _after(gt)
        )
        high = min(END if lte is _OMITTED else _after(lte), END if lt is _OMITTED else _before(lt))
        return list(self._read().keys(low, high))

    def take(self, n: int, after: Any = _OMITTED, reverse: bool = False) -> list[Key]:
        """The first `n` keys beyond every key with the value `after`, or from the start."""
        if isinstance(n, bool) or not isinstance(n, int):
            raise TypeError(f"take takes an int, not {n!r}")
        if n < 0:
            raise ValueError(f"take takes zero or more, not {n}")
        low, high = START, END
        if after is not _OMITTED:
            low, high = (START, _before(after)) if reverse else (_after(after), END)
        keys = self._read().keys(low, high, reverse=reverse)
        return list(islice(keys, min(n, len(self._rows.view.records))))

    def _read(self) -> OrderedIndex:
        return self._rows.scan().index(self._node)


def _before(value: Any) -> Edge:
    return indexes.before(constant(value))


def _after(value: Any) -> Edge:
    return indexes.after(constant(value))
