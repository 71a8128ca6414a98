"""The steps of a running query. Each turns changes to its input into changes to its output.

A change gives a key's new item, or None if it has none now. Saying what is already so is harmless.
A query that runs once is the same steps, given every row as one change. A step that is told
that its rows come `once`, and never change or leave, keeps no more than its result.
"""

from bisect import bisect_left, insort
from collections.abc import Callable, Mapping
from operator import itemgetter
from typing import Any, TypeAlias

from sortedcontainers import SortedList

from localsync._query.nodes import Node, Row
from localsync._query.ranks import Rank, Ranker
from localsync._values.keys import Key
from localsync._values.missing import MISSING
from localsync._values.order import identity, sort_key
from localsync._values.records import Damaged

Item: TypeAlias = tuple[Row, Rank | None]
"""A row, which is shared and never changed, and its rank once there is an order."""

Changes: TypeAlias = dict[Key, Item | None]
Operator: TypeAlias = Callable[[Changes], Changes]

_first = itemgetter(0)


def where(predicate: Node) -> Operator:
    test = predicate.evaluate
    return lambda changes: {k: i if i and test(i[0]) else None for k, i in changes.items()}


def order(rank: Ranker) -> Operator:
    return lambda changes: {k: i and (i[0], rank(k, i[0])) for k, i in changes.items()}


def select(fields: Mapping[str, Node]) -> Operator:
    parts = [(name, node.evaluate) for name, node in fields.items()]

    def project(row: Row) -> Row:
        new = {name: None if (value := part(row)) is MISSING else value for name, part in parts}
        return Damaged(new, row.problem) if type(row) is Damaged else new

    return lambda changes: {k: i and (project(i[0]), i[1]) for k, i in changes.items()}


class Distinct:
    """Of equal rows it keeps the first, under the key of their values."""

    def __init__(self, *, once: bool) -> None:
        self._once = once
        self._places: dict[Key, tuple[Key, Rank]] = {}
        self._equals: dict[Key, list[tuple[Rank, Item]]] = {}

    def __call__(self, changes: Changes) -> Changes:
        touched = {}
        for key, item in changes.items():
            if (place := self._places.pop(key, None)) is not None:
                equals = touched[place[0]] = self._equals[place[0]]
                del equals[bisect_left(equals, place[1], key=_first)]
            if item is not None:
                values, rank = tuple(map(identity, item[0].values())), item[1] or sort_key(key)
                equals = touched[values] = self._equals.setdefault(values, [])
                insort(equals, (rank, item), key=_first)
                if self._once:
                    del equals[1:]
                else:
                    self._places[key] = values, rank
        for values in [values for values, equals in touched.items() if not equals]:
            del self._equals[values]
        return {values: equals[0][1] if equals else None for values, equals in touched.items()}


class Window:
    """`offset` and `limit`: the rows from position `start` up to `stop`."""

    def __init__(self, start: int, stop: int | None, *, once: bool) -> None:
        self._start, self._stop, self._once = start, stop, once
        self._items: dict[Key, tuple[Row, Rank]] = {}
        self._sorted: SortedList[tuple[Any, ...]] = SortedList()
        self._shown: dict[Key, Item] = {}

    def __call__(self, changes: Changes) -> Changes:
        items, ordered, added = self._items, self._sorted, []
        for key, item in changes.items():
            if (old := items.pop(key, None)) is not None:
                ordered.remove((*old[1], key))
            if item is not None:
                new = items[key] = item[0], item[1] or sort_key(key)
                added.append((*new[1], key))
        ordered.update(added)
        start = self._start
        stop = len(ordered) if self._stop is None else min(self._stop, len(ordered))
        # A row that did not change moved by at most one place for each that did.
        keys, reach = list(changes), len(changes)
        for edge in filter(None, (start, self._stop)):
            keys += [entry[-1] for entry in ordered.islice(max(0, edge - reach), edge + reach)]
        first, last = (ordered[start][:-1], ordered[stop - 1][:-1]) if start < stop else ((), ())
        out: Changes = {}
        for key in keys:
            now = items.get(key)
            if now is not None and first <= now[1] <= last:
                if self._shown.get(key) is not now:
                    out[key] = self._shown[key] = now
            elif self._shown.pop(key, None) is not None:
                out[key] = None
        if self._once:
            for entry in ordered.islice(stop):
                del items[entry[-1]]
            del ordered[stop:]
        return out
