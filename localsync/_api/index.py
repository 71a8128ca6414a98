"""Direct reads of an ordered index."""

from collections.abc import Iterable
from itertools import islice
from typing import Any

from localsync._query import indexes
from localsync._query.expressions import constant
from localsync._query.indexes import END, START, Edge
from localsync._query.nodes import Node
from localsync._query.table import Table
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
    """A collection's keys in the order of an expression: nulls first, and ties by key.

    `Collection.index` makes it; do not construct one. It is kept current, pending writes included,
    and any thread may read it. `None` and `MISSING` share the first position, and either is a real
    bound, unlike one that is left out.

    Every method raises `NotReadyError` until the collection is loaded, and `TypeError` for a value
    that a row could not hold.

    Example:
        ```python
        by_votes = todos.index(F.votes)
        rows = [todos[key] for key in by_votes.range(gte=1, lt=10)]
        ```
    """

    def __init__(self, state: CollectionState, node: Node) -> None:
        self._state = state
        self._node = node

    def __repr__(self) -> str:
        return f"<localsync.Index of {self._state.name!r} on {self._node.text}>"

    def equal(self, value: Any) -> set[Key]:
        """Find the rows with one value.

        Args:
            value: The value. Here `None` and `MISSING` differ.

        Returns:
            Their keys.
        """
        return self.any_of([value])

    def any_of(self, values: Iterable[Any]) -> set[Key]:
        """Find the rows with any of several values.

        Args:
            values: The values. Here `None` and `MISSING` differ.

        Returns:
            Their keys.

        Raises:
            TypeError: `values` is one string, or is not iterable.
        """
        if isinstance(values, str | bytes):
            raise TypeError(f"any_of takes a list of values, not {values!r}")
        values = list(values)  # the caller's code must not run while the loop is kept waiting
        found: set[Key] = set()
        with reading(self._state):
            table = scan(self._state)
            index = table.index((self._node,))
            for value in values:
                keys = index.keys(_before(value), _after(value))
                if value is None or value is MISSING:  # they share a position
                    keys = (key for key in keys if self._value(table, key) is value)
                found.update(keys)
        return found

    def range(
        self, *, gte: Any = _OMITTED, gt: Any = _OMITTED, lte: Any = _OMITTED, lt: Any = _OMITTED
    ) -> list[Key]:
        """Find the rows between bounds. A bound that is left out is open.

        Bounds follow the sort order, so unlike `where`, `lte=2` includes the nulls and `gte=2` the
        strings. `gt=None` leaves the nulls out.

        Args:
            gte: The lowest value to include.
            gt: Include only the values above this.
            lte: The highest value to include.
            lt: Include only the values below this.

        Returns:
            Their keys, in order.
        """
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
            return list(scan(self._state).index((self._node,)).keys(low, high))

    def take(self, n: int, after: Any = _OMITTED, reverse: bool = False) -> list[Key]:
        """Read the first keys in the order, from one end or from beyond a value.

        Args:
            n: How many keys to give, at most.
            after: A value, not a key, to start beyond. Every key with that value is skipped.
            reverse: Whether to read from the highest value downwards.

        Returns:
            The keys, in the order read.

        Raises:
            TypeError: `n` is no int.
            ValueError: `n` is negative.

        Example:
            ```python
            highest_below_ten = todos.index(F.votes).take(3, after=10, reverse=True)
            ```
        """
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
            keys = table.index((self._node,)).keys(low, high, reverse=reverse)
            return list(islice(keys, min(n, len(table.records))))  # `islice` refuses a huge `n`

    def _value(self, table: Table, key: Key) -> Any:
        return self._node.evaluate(table.codec.data(key, table.records[key]))


def is_given(bound: Any) -> bool:
    return bound is not _OMITTED


def _before(value: Any) -> Edge:
    return indexes.before(constant(value))


def _after(value: Any) -> Edge:
    return indexes.after(constant(value))
