"""The rows that queries read: one mutable set of records, with its indexes kept in step."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from itertools import product
from typing import Any, Protocol

from localsync._query.indexes import Delta as Delta
from localsync._query.indexes import OrderedIndex
from localsync._query.narrowing import Points
from localsync._query.nodes import Node, Row
from localsync._values.keys import Key
from localsync._values.order import identity
from localsync._values.records import Record, RowCodec, same


class Watcher(Protocol):
    def hear(self, changes: Mapping[Key, Record | None]) -> None:
        """Some rows changed. Other tables may have changes yet to tell."""

    def settle(self) -> None:
        """Every table has told its changes."""


class _Route:
    """Watchers that each want only the rows where some expressions have certain values."""

    def __init__(self, nodes: Sequence[Node]) -> None:
        self._parts = [node.evaluate for node in nodes]
        self.watchers: dict[Any, dict[Watcher, None]] = {}

    def watchers_of(self, row: Row) -> Iterable[Watcher]:
        values = tuple([identity(part(row)) for part in self._parts])
        return self.watchers.get(values, ())


class Table:
    """Records by key. Changes gather until `take_delta`, so observers see only net effects."""

    def __init__(self, codec: RowCodec) -> None:
        self.codec = codec
        self.records: dict[Key, Record] = {}
        self.indexes: dict[str, OrderedIndex] = {}
        self._before: dict[Key, Record | None] = {}
        self._watchers: dict[Watcher, None] = {}
        self._routes: dict[tuple[str, ...], _Route] = {}
        self._fed: list[Watcher] = []

    @property
    def observed(self) -> bool:
        """Whether a live query needs this table's deltas."""
        return bool(self._watchers or self._routes)

    def index(self, node: Node) -> OrderedIndex:
        index = self.indexes.get(node.signature)
        if index is None:  # two threads may get here at once, and must end up with one index
            made = OrderedIndex(node, self.codec, self.records)
            index = self.indexes.setdefault(node.signature, made)
        return index

    def write(self, changes: Mapping[Key, Record | None], *, quiet: bool = False) -> None:
        """Set or remove rows. `quiet` leaves them out of the next delta."""
        records = self.records
        delta: Delta = {}
        for key, new in changes.items():
            old = records.get(key)
            if old is new:
                continue
            if not quiet:
                self._before.setdefault(key, old)
            if self.indexes:
                delta[key] = old, new
            if new is None:
                del records[key]
            else:
                records[key] = new
        if delta:
            self._update_indexes(delta)

    def _update_indexes(self, delta: Delta) -> None:
        for index in self.indexes.values():
            if len(delta) > len(self.records) // 2:
                index.rebuild(self.records)
            else:
                index.apply(delta)

    def clear(self) -> None:
        """Free the rows, and tell no one."""
        self.write(dict.fromkeys(self.records), quiet=True)
        self.records = {}
        self._before = {}

    def take_delta(self) -> Delta:
        """The net changes since the last call."""
        before, self._before = self._before, {}
        delta: Delta = {}
        for key, old in before.items():
            new = self.records.get(key)
            if not same(old, new):
                delta[key] = old, new
        return delta

    def drop_delta(self) -> None:
        """Forget the changes since the last delta, when nobody observes them."""
        self._before = {}

    def watch(self, watcher: Watcher) -> Callable[[], None]:
        """Tell a watcher of every change, until the returned function is called."""
        self._watchers[watcher] = None
        return lambda: self._watchers.pop(watcher)

    def watch_values(self, watcher: Watcher, tests: Sequence[Points]) -> Callable[[], None]:
        """As `watch`, but only of rows that pass, or passed, all these tests."""
        name = tuple(test.node.signature for test in tests)
        route = self._routes.setdefault(name, _Route([test.node for test in tests]))
        wanted = set(product(*(map(identity, test.values) for test in tests)))
        for value in wanted:
            route.watchers.setdefault(value, {})[watcher] = None

        def leave() -> None:
            for value in wanted:
                del route.watchers[value][watcher]
                if not route.watchers[value]:
                    del route.watchers[value]
            if not route.watchers:
                del self._routes[name]

        return leave

    def feed(self, delta: Delta) -> None:
        """Pass a delta on to the live queries that read this table."""
        news: dict[Watcher, dict[Key, Record | None]] = {}
        if self._watchers:
            everything = {key: new for key, (_, new) in delta.items()}
            news = dict.fromkeys(self._watchers, everything)
        for route in self._routes.values():
            for key, (old, new) in delta.items():
                for record in filter(None, (old, new)):
                    for watcher in route.watchers_of(self.codec.data(key, record)):
                        news.setdefault(watcher, {})[key] = new
        for watcher, changes in news.items():
            watcher.hear(changes)
        self._fed += news

    def settle(self) -> None:
        """Bring the live queries that were fed up to date."""
        fed, self._fed = self._fed, []
        for watcher in fed:
            watcher.settle()
