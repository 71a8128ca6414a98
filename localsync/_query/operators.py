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

_rank_of = itemgetter(0)


def where(predicate: Node) -> Operator:
    test = predicate.evaluate

    def step(changes: Changes) -> Changes:
        out: Changes = {}
        for key, item in changes.items():
            if item is not None and test(item[0]):
                out[key] = item
            else:
                out[key] = None  # it may have matched before
        return out

    return step


def order(rank: Ranker) -> Operator:
    """It only gives each row its rank. A window, or whoever reads the result, sorts by that."""

    def step(changes: Changes) -> Changes:
        out: Changes = {}
        for key, item in changes.items():
            if item is None:
                out[key] = None
            else:
                row = item[0]
                out[key] = row, rank(key, row)
        return out

    return step


def select(fields: Mapping[str, Node]) -> Operator:
    parts = [(name, node.evaluate) for name, node in fields.items()]

    def project(row: Row) -> Row:
        new = {}
        for name, evaluate in parts:
            value = evaluate(row)
            new[name] = None if value is MISSING else value
        if type(row) is Damaged:
            return Damaged(new, row.problem)
        return new

    def step(changes: Changes) -> Changes:
        out: Changes = {}
        for key, item in changes.items():
            if item is None:
                out[key] = None
            else:
                row, rank = item
                out[key] = project(row), rank
        return out

    return step


def counted(results: Mapping[str, Node], count: Callable[[], int]) -> Callable[[], Changes]:
    """In place of a source and an `agg` that takes nothing from its rows but their number."""
    signature = Node("count").signature
    project = select(results)
    return lambda: project({(): ({signature: count()}, None)})


class Distinct:
    """Of equal rows it keeps the first, under the key of their values."""

    def __init__(self, *, once: bool) -> None:
        self._once = once
        self._equals: dict[Key, list[tuple[Rank, Item]]] = {}
        """The rows that have these values, in order. The next shows when the first leaves."""
        self._places: dict[Key, tuple[Key, Rank]] = {}
        """Where in `_equals` each row of the input is."""

    def __call__(self, changes: Changes) -> Changes:
        touched = {}
        for key, item in changes.items():
            place = self._places.pop(key, None)
            if place is not None:
                values, rank = place
                equals = self._equals[values]
                del equals[bisect_left(equals, rank, key=_rank_of)]
                touched[values] = equals
            if item is not None:
                values = tuple(map(identity, item[0].values()))
                rank = item[1] or sort_key(key)  # with no order, rows go by key
                equals = self._equals.setdefault(values, [])
                insort(equals, (rank, item), key=_rank_of)
                touched[values] = equals
                if self._once:
                    del equals[1:]
                else:
                    self._places[key] = values, rank

        out: Changes = {}
        for values, equals in touched.items():
            if equals:
                _, out[values] = equals[0]
            else:
                del self._equals[values]
                out[values] = None
        return out

    def take_rows(self) -> list[Any]:
        held = [*self._equals.values(), *self._places.values()]
        self._equals.clear()
        self._places.clear()
        return held


class Window:
    """`offset` and `limit`: the rows from position `start` up to `stop`."""

    def __init__(self, start: int, stop: int | None, *, once: bool) -> None:
        self._start = start
        self._stop = stop
        self._once = once
        self._items: dict[Key, tuple[Row, Rank]] = {}
        """Every row of the input, inside the window or not."""
        self._sorted: SortedList[tuple[Any, ...]] = SortedList()
        """An entry for each of those: its rank, and then its key."""
        self._shown: dict[Key, Item] = {}

    def __call__(self, changes: Changes) -> Changes:
        self._take_in(changes)
        stop = len(self._sorted)
        if self._stop is not None:
            stop = min(stop, self._stop)
        out = self._show_or_hide([*changes, *self._near_the_edges(len(changes))], stop)
        if self._once:  # no row will leave, so one that is past the end can never come back
            for entry in self._sorted.islice(stop):
                del self._items[entry[-1]]
            del self._sorted[stop:]
        return out

    def take_rows(self) -> list[Any]:
        held = [*self._sorted, *self._items.values()]
        self._sorted.clear()
        self._items.clear()
        return held

    def _take_in(self, changes: Changes) -> None:
        items = self._items
        added = []
        for key, item in changes.items():
            old = items.pop(key, None)
            if old is not None:
                self._sorted.remove((*old[1], key))
            if item is not None:
                rank = item[1] or sort_key(key)  # with no order, rows go by key
                items[key] = item[0], rank
                added.append((*rank, key))
        self._sorted.update(added)

    def _near_the_edges(self, changed: int) -> list[Key]:
        """The keys that others may have pushed into the window, or out of it.

        A row that did not change moved by at most one place for each that did.
        """
        keys = []
        for edge in (self._start, self._stop):
            if edge:  # no row crosses position 0, or an end that is open
                nearby = self._sorted.islice(max(0, edge - changed), edge + changed)
                keys += [entry[-1] for entry in nearby]
        return keys

    def _show_or_hide(self, keys: list[Key], stop: int) -> Changes:
        """Those of these rows that entered the window, changed in it or left it."""
        first_rank: Rank = ()
        last_rank: Rank = ()  # below every rank, so that an empty window holds none
        if self._start < stop:
            first_rank = self._sorted[self._start][:-1]
            last_rank = self._sorted[stop - 1][:-1]
        out: Changes = {}
        for key in keys:
            item = self._items.get(key)
            if item is not None and first_rank <= item[1] <= last_rank:
                if self._shown.get(key) is not item:
                    self._shown[key] = item
                    out[key] = item
            elif key in self._shown:
                del self._shown[key]
                out[key] = None
        return out
