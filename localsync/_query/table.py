"""The rows that queries read: one mutable set of records, with its indexes kept in step."""

import math
from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from decimal import Decimal
from functools import lru_cache, partial
from itertools import product
from typing import Any, Protocol, TypeAlias

from localsync._query.indexes import AT_ONCE, OrderedIndex, Terms
from localsync._query.narrowing import Points
from localsync._query.nodes import Node, Row
from localsync._values.keys import Key
from localsync._values.order import identity
from localsync._values.records import Damaged, Record, RowCodec, same

Delta: TypeAlias = dict[Key, tuple[Record | None, Record | None]]
"""Key -> (old, new), where None is "no row"."""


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

    def __init__(self, codec: RowCodec, on_behind: Callable[[], object]) -> None:
        """`on_behind` is called when a change leaves an index behind."""
        self.codec = codec
        self._on_behind = on_behind
        self.records: dict[Key, Record] = {}
        self.indexes: dict[tuple[str, ...], OrderedIndex] = {}
        self._key_types_shown: dict[type, bool] | None = None
        self._before: dict[Key, Record | None] = {}
        self._watchers: dict[Watcher, bool] = {}
        """Each with whether it looks into the rows."""
        self._routes: dict[tuple[str, ...], _Route] = {}
        self._fed: list[Watcher] = []

    @property
    def observed(self) -> bool:
        """Whether a live query needs this table's deltas."""
        return bool(self._watchers or self._routes)

    @property
    def feeds_rows(self) -> bool:
        """Whether a live query has each changed row decoded."""
        return bool(self._routes) or any(self._watchers.values())

    @property
    def indexes_rows(self) -> bool:
        """Whether an index does."""
        return any(index.terms for index in list(self.indexes.values()))

    # Indexes

    def index(self, terms: Terms) -> OrderedIndex:
        """A new one is behind by every row."""
        name = tuple(node.signature for node in terms)
        index = self.indexes.get(name)
        if index is None:  # two threads may get here at once, and must end up with one index
            index = self.indexes.setdefault(name, OrderedIndex(terms, self.codec, self.records))
        return index

    @property
    def is_behind(self) -> bool:
        """Whether a read would first have to sort rows into an index."""
        return any(index.is_behind for index in list(self.indexes.values()))

    @property
    def rows_behind(self) -> int:
        """For the index that has the most to do."""
        return max((index.rows_behind for index in list(self.indexes.values())), default=0)

    def catch_up(self, rows: int) -> None:
        """Sort up to so many rows into each index that is behind."""
        for index in list(self.indexes.values()):
            if index.is_behind:
                index.catch_up(rows)

    # The key, as an index that every table has

    @property
    def shows_its_keys(self) -> bool:
        """Whether queries see each row's key in its key fields.

        A schema may convert keys that were stored without it, such as UUIDs that were imported as
        strings. It does so by their type, so one row of each type tells.
        """
        if self.codec.schema is None:
            return True
        shown = self._key_types_shown
        if shown is None:
            shown = self._key_types_shown = self._judge_key_types(self.records, {})
        return all(shown.values())

    @property
    def key_signature(self) -> str | None:
        """That of the field which is the key, if one is."""
        field = self.codec.key
        if isinstance(field, str) and self.shows_its_keys:
            return key_node(field).signature
        return None

    @property
    def key_name(self) -> str:
        """What a plan calls the key."""
        field = self.codec.key
        return key_node(field).text if isinstance(field, str) else "key"

    def keys_equal_to(self, values: Iterable[Any]) -> list[Key]:
        found = dict.fromkeys(value for value in map(identity, values) if value in self.records)
        return [_as_key(value) for value in found]

    def _judge_key_types(self, keys: Collection[Key], known: dict[type, bool]) -> dict[type, bool]:
        for kind in set(map(type, keys)) - known.keys():
            present = (key for key in keys if type(key) is kind and key in self.records)
            for key in present:
                row = self.codec.data(key, self.records[key])
                if type(row) is not Damaged:
                    known[kind] = self.codec.key_in(row) == key
                    break
        return known

    # Changes

    def write(self, changes: Mapping[Key, Record | None], *, quiet: bool = False) -> None:
        """Set or remove rows. `quiet` leaves them out of the next delta."""
        if self.records or len(changes) <= AT_ONCE:
            self._change(changes, quiet)
        else:
            self._fill(changes, quiet)
        if self._key_types_shown is not None:
            self._judge_key_types(changes.keys(), self._key_types_shown)

    def put_quietly(self, key: Key, new: Record) -> None:
        """`write`, for one row. Most tables have nothing to keep in step with it."""
        if self.indexes or self._key_types_shown is not None:
            self.write({key: new}, quiet=True)
        else:
            self.records[key] = new

    def _change(self, changes: Mapping[Key, Record | None], quiet: bool) -> None:
        records = self.records
        replaced: dict[Key, Record | None] = {}
        for key, new in changes.items():
            old = records.get(key)
            if old is new:
                continue
            if not quiet:
                self._before.setdefault(key, old)
            if self.indexes:
                replaced[key] = old
            if new is None:
                del records[key]
            else:
                records[key] = new
        if replaced:
            for index in self.indexes.values():
                index.note(replaced)
                if index.is_behind:
                    self._on_behind()

    def _fill(self, changes: Mapping[Key, Record | None], quiet: bool) -> None:
        """The same for a load, which has no old rows to look at, in a third of the time."""
        self.records.update({key: new for key, new in changes.items() if new is not None})
        if not quiet:
            self._before = dict.fromkeys(self.records) | self._before
        for index in self.indexes.values():
            index.start_over()
            self._on_behind()

    def clear(self) -> None:
        """Free the rows, and tell no one."""
        self.records.clear()
        self._before = {}
        for index in self.indexes.values():
            index.start_over()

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

    def watch(
        self, watcher: Watcher, tests: Sequence[Points], *, only_counts: bool = False
    ) -> Callable[[], None]:
        """Tell of the rows that pass, or passed, all these tests, until the result is called."""
        if not tests:
            self._watchers[watcher] = not only_counts
            return partial(self._watchers.__delitem__, watcher)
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


@lru_cache(maxsize=256)
def key_node(field: str) -> Node:
    return Node("path", (), (field,))


def _as_key(value: Any) -> Key:
    """A value that equals a key may be a number of another type."""
    if isinstance(value, int | float | Decimal):
        return int(value) if math.isfinite(value) and value == int(value) else float(value)
    return value
