"""Where a query's rows come from: a table, read through the query's leading steps.

Under a `limit`, a source passes on only a prefix of the order: every match up to a `frontier`.
When too few of those are left, it reads on from there.
"""

import math
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from functools import cached_property

from localsync._query.indexes import START, Edge, after, before, entry
from localsync._query.narrowing import Narrowing, Points, conjuncts, narrow
from localsync._query.nodes import Node, Row
from localsync._query.operators import Changes, Item
from localsync._query.planner import plan
from localsync._query.ranks import Rank, Ranker, Term, ranker
from localsync._query.table import Table
from localsync._values.keys import Key
from localsync._values.records import Record, RowCodec

_COMBINATIONS = 256  # of the values of several `is_in`, that a live query may be listed under


@dataclass(frozen=True)
class Head:
    """The steps at the start of a query, which its source takes over."""

    where: Node | None
    terms: tuple[Term, ...]
    need: int | None
    """How many rows from the start of the order the rest of the query can see."""

    @cached_property
    def narrowing(self) -> Narrowing | None:
        return narrow(self.where)

    @cached_property
    def rank(self) -> Ranker | None:
        return ranker(self.terms) if self.terms or self.need is not None else None

    def equalities(self) -> list[Points]:
        """Tests that every match passes, by whose values a table can tell which queries to feed."""
        tests = [p for p in conjuncts(self.narrowing) if isinstance(p, Points) and p.values]
        chosen, combinations = [], 1
        for test in sorted(tests, key=lambda test: len(test.values)):
            if combinations == 1 or combinations * len(test.values) <= _COMBINATIONS:
                chosen.append(test)
                combinations *= len(test.values)
        return chosen

    def matches(self, codec: RowCodec, records: Mapping[Key, Record | None]) -> Changes:
        """An item for each row that matches."""
        data, rank = codec.data, self.rank
        rows = (
            (key, record.data or data(key, record)) for key, record in records.items() if record
        )
        if self.where is not None:
            test = self.where.evaluate
            rows = (entry for entry in rows if test(entry[1]))
        return {key: (row, rank and rank(key, row)) for key, row in rows}


@dataclass(frozen=True)
class Plan:
    """How a query read its rows."""

    index: str | None
    """The index that it used, or None if it scanned."""
    examined: int
    """The rows that it looked at."""
    sql: str | None = None
    sqlite_plan: str | None = None
    """For an on-demand collection: the SQL that found the candidates, and how SQLite ran it."""


class Source:
    """Reads a table in memory. It follows the table between `watch` and `close`."""

    ready = True
    """False while its rows are on their way."""

    def __init__(self, table: Table, head: Head) -> None:
        self.table, self.head = table, head
        self.plan = Plan(None, 0)
        self.settle: Callable[[], None] = lambda: None
        self.fail: Callable[[Exception], None] = lambda error: None
        self._leave: Callable[[], None] | None = None
        self._changes: Changes = {}
        self._members: dict[Key, Item] | None = None
        """What was passed on, if that is a prefix which can be read again."""
        self._frontier: Rank | None = None
        self._resume: Edge | None = None
        """The frontier as a point in the index, once one has been read in order."""
        self._room = 2 * ample(head.need or 0)
        """How many members there may be before the prefix is cut back."""

    async def load(self, *, explain: bool) -> None:
        """Do whatever must be awaited before `start`."""

    def start(self) -> None:
        self._read(self.head.need)

    def watch(self) -> None:
        tests = self.head.equalities()
        self._leave = self.table.watch_values(self, tests) if tests else self.table.watch(self)

    def close(self) -> None:
        if self._leave is not None:
            self._leave()
        self._leave, self.settle = None, lambda: None

    def pull(self) -> Changes:
        changes, self._changes = self._changes, {}
        return changes

    def hear(self, records: Mapping[Key, Record | None]) -> None:
        matches = self.head.matches(self.table.codec, records)
        if self._members is None:
            self._changes |= dict.fromkeys(records) | matches
            return
        self._pass(dict.fromkeys(records.keys() & self._members.keys()) | self._within(matches))
        if self._is_short():
            self._refill()
        elif self.head.need is not None and len(self._members) > self._room:
            ranked = sorted((rank, key, row) for key, (row, rank) in self._members.items() if rank)
            rank, key, row = ranked[self._room // 2]
            self._shorten(rank if self._resume is None else self._stop_at(key, row, rank))
            self._widen(len(self._members))

    def _widen(self, cost: int) -> None:
        """A prefix that was dear to read is kept long, so that it is seldom read again."""
        self._room = max(self._room, 2 * cost)

    def _is_short(self) -> bool:
        return self._frontier is not None and len(self._members or ()) < (self.head.need or 0)

    def _shorten(self, frontier: Rank) -> None:
        self._frontier = frontier
        members = (self._members or {}).items()
        self._pass({key: None for key, (_, rank) in members if rank and rank > frontier})

    def _refill(self) -> None:
        self._read(ample(self.head.need or 0))

    def _within(self, matches: Changes) -> Changes:
        if (frontier := self._frontier) is None:
            return matches
        return {key: i for key, i in matches.items() if i and i[1] and i[1] <= frontier}

    def _pass(self, changes: Changes) -> None:
        self._changes |= changes
        if self._members is not None:
            for key, item in changes.items():
                if item is None:
                    del self._members[key]
                else:
                    self._members[key] = item

    def _replace(self, matches: Changes, frontier: Rank | None) -> None:
        self._frontier = frontier
        self._pass(dict.fromkeys(self._members or ()) | self._within(matches))

    def _read(self, want: int | None) -> None:
        head, table = self.head, self.table
        first = head.terms[0] if head.terms else None
        access = plan(table, head.narrowing, first, want, self._resume)
        if not access.ordered or want is None:
            records = table.records
            if access.keys is not records:
                records = {key: records[key] for key in access.keys}
            self.plan = Plan(access.index, len(records))
            self._replace(head.matches(table.codec, records), None)
            self._members = None
            return
        assert head.rank is not None
        members = self._members = self._members or {}
        examined, frontier, self._frontier, self._resume = 0, None, None, START
        for key in access.keys:
            row = table.codec.data(key, table.records[key])
            if frontier is not None and head.rank(key, row) > frontier:
                self._frontier = frontier
                break
            examined += 1
            if head.where is None or head.where.evaluate(row):
                rank = head.rank(key, row)
                self._changes[key] = members[key] = row, rank
                if frontier is None and len(members) >= want:
                    frontier = self._stop_at(key, row, rank)
        self.plan = Plan(access.index, examined)
        self._widen(examined)

    def _stop_at(self, key: Key, row: Row, rank: Rank) -> Rank:
        """The frontier of a prefix that ends with this row. The next read goes on from it."""
        first, *others = self.head.terms
        value = first.node.evaluate(row)
        if not others:
            self._resume = entry(value, key)
            return rank
        # An index orders by one term. Under more, a prefix holds its last position whole.
        self._resume = before(value) if first.descending else after(value)
        return (*rank[:2], math.inf)


def ample(need: int) -> int:
    """The length of a prefix that lets many rows leave before it must be read again."""
    return 2 * need + 8
