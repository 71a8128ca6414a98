"""Where a query's rows come from: a table, read through the query's leading steps."""

import math
from collections.abc import Callable, Iterable, Iterator, Mapping
from itertools import chain, islice

from localsync._query import planner
from localsync._query.cursors import Cursor, cursor_at
from localsync._query.head import Head
from localsync._query.indexes import ALL
from localsync._query.lookups import Lookup
from localsync._query.nodes import Row
from localsync._query.plans import Plan
from localsync._query.prefix import Prefix
from localsync._query.ranks import Rank
from localsync._query.table import Table
from localsync._query.walks import Walk
from localsync._values.keys import Key
from localsync._values.records import Record

_FEW_IN_VAIN = 1000
_SHARE_IN_VAIN = 16  # a lookup may read one in so many of its side's rows for nothing


class TableSource:
    """Reads a table in memory, all at once or in slices.

    It follows the table between `watch` and `close`, and must do so if that can change between two
    reads. It is `ready` when it has passed on all the rows that its query can see.
    """

    def __init__(
        self,
        table: Table,
        head: Head,
        lookup: Lookup | None,
        settle: Callable[[], None],
        provide: Callable[[Head], Iterable[Key]] | None = None,
    ) -> None:
        """`settle` is called when it has heard changes, and every other source has heard its.

        `provide` is for a table that has only some rows. It gives the keys to look at for a head.
        """
        self.table = table
        self._head = head
        self._lookup = lookup
        self.settle = settle
        self._provide = provide
        self.prefix = Prefix(head.need, lookup)
        self._index: str | None = None
        self._examined = 0
        self._leave: Callable[[], None] | None = None
        self._has_begun = lookup is not None  # which has nothing to read until it is asked
        self._want = head.need
        """The length of prefix that a read is to reach, until it has."""
        self._unread: list[Key] = []
        """Keys within the frontier whose rows it has yet to look at."""
        self._cursor: Cursor = head.after or ()
        """The prefix's frontier, as a place from which to walk on."""
        self._depth: int | None = None
        """By how many terms the last walk went, if it left ties."""

    @property
    def plan(self) -> Plan:
        return Plan(self._index, self._examined)

    @property
    def ready(self) -> bool:
        if self._unread or not self._has_begun or self.prefix.is_short():
            return False
        return self._lookup is None or self._lookup.is_met

    def watch(self) -> None:
        if self._leave is None:
            self._leave = self.table.watch(self, self._head.equalities())

    def close(self) -> None:
        if self._leave is not None:
            self._leave()
            self._leave = None

    def hear(self, records: Mapping[Key, Record | None]) -> None:
        if not self._has_begun:
            return  # with no frontier yet, the prefix would take rows from anywhere in the order
        prefix = self.prefix
        prefix.update(records, self._head.matches(self.table.codec, records))
        if prefix.is_long() and self.ready:
            _, key, row = prefix.last_to_keep()
            prefix.cut_back(self._stop_at(key, row))

    def read(self, rows: int = ALL) -> None:
        """Get nearer to being ready, by looking at about so many rows."""
        is_giving_up = self._are_lookups_too_dear()
        if self._unread and not is_giving_up:
            self._look_at_unread(rows)
            return
        table, head = self.table, self._head
        if self._provide is None and planner.wants_keys_in_order(table, head):
            table.index(())
        if rows != ALL and table.is_behind:
            table.catch_up(rows)
            return
        if is_giving_up:
            self._lookup = None
            self.prefix.stop_looking_up()
        if self._lookup is not None:
            head = self._lookup.take_unread(head, rows)
        self._has_begun = True
        if self._provide is None:
            access = planner.plan(table, head, self._want)
        else:
            access = planner.Access(None, self._provide(head))
        self._index = access.index
        if access.walk is not None and self._want is not None:
            self._read_in_order(access.walk, self._want, rows)
            return
        keys = access.keys
        if access.walk is not None:
            keys = chain.from_iterable(access.walk.runs(self._cursor))
        if self._lookup is None:
            self.prefix.take_everything()
        self._unread = list(keys)
        self._look_at_unread(rows)

    def _are_lookups_too_dear(self) -> bool:
        """An index may serve only some of a join's terms, or few of the rows.

        Each lookup then goes through much of the side again, and it is better read once and kept.
        """
        in_vain = 0 if self._lookup is None else self._lookup.read_in_vain
        if in_vain <= _FEW_IN_VAIN or self._provide is not None:
            return False
        return in_vain * _SHARE_IN_VAIN > planner.estimate(self.table, self._head)

    def _look_at_unread(self, rows: int) -> None:
        keys = self._unread[:rows]
        del self._unread[:rows]
        records = dict(zip(keys, map(self.table.records.get, keys), strict=True))
        self.prefix.fill(self._head.matches(self.table.codec, records))
        self._examined += len(keys)
        if self._lookup is not None:
            self._lookup.note_read(self.table.codec, records)

    def _read_in_order(self, walk: Walk, want: int, rows: int) -> None:
        """Lengthen the prefix towards `want` rows."""
        table, prefix = self.table, self.prefix
        self._depth = None if walk.is_exact else len(walk.levels)
        runs = walk.runs(self._cursor)
        take = _taking_keys(runs) if walk.is_exact else _taking_ties(runs)
        examined = 0
        while not examined or (len(prefix) < want and examined < rows and not self._unread):
            # No more than could be enough, unless matches are so rare that it would crawl.
            self._unread = take(min(rows, max(1, want - len(prefix), examined // 64)))
            if not self._unread:
                prefix.frontier = None
                break
            examined += len(self._unread)
            last = self._unread[-1]
            prefix.frontier = self._stop_at(last, table.codec.data(last, table.records[last]))
            self._look_at_unread(rows)
        prefix.note_cost(examined)
        if len(prefix) >= want:
            self._want = prefix.ample

    def _stop_at(self, key: Key, row: Row) -> Rank:
        """The frontier of a prefix that ends with this row. The next walk goes on from it."""
        assert self._head.rank is not None
        rank = self._head.rank(key, row)
        self._cursor = cursor_at(self._head.terms, key, row)
        if self._depth is None:
            return rank
        # Where the index leaves ties, a prefix holds its last one whole.
        self._cursor = self._cursor[: self._depth]
        return (*rank[: 2 * self._depth], math.inf)


class TableCount:
    """Follows the number of rows in a table."""

    plan = Plan(None, 0)

    def __init__(self, table: Table, settle: Callable[[], None]) -> None:
        self._table = table
        self.settle = settle
        self._leave: Callable[[], None] | None = None

    def count(self) -> int:
        return len(self._table.records)

    def watch(self) -> None:
        if self._leave is None:
            self._leave = self._table.watch(self, (), only_counts=True)

    def close(self) -> None:
        if self._leave is not None:
            self._leave()
            self._leave = None

    def hear(self, records: Mapping[Key, Record | None]) -> None:
        """The table knows its length."""


def _taking_keys(runs: Iterator[Iterable[Key]]) -> Callable[[int], list[Key]]:
    keys = chain.from_iterable(runs)
    return lambda count: list(islice(keys, count))


def _taking_ties(runs: Iterator[Iterable[Key]]) -> Callable[[int], list[Key]]:
    def take(count: int) -> list[Key]:
        keys: list[Key] = []
        for tie in runs:
            keys += tie
            if len(keys) >= count:
                break
        return keys

    return take
