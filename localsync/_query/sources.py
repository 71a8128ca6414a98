"""Where a query's rows come from: a table, read through the query's leading steps."""

import math
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass
from functools import cached_property

from localsync._query.indexes import START, Edge, after, before, entry
from localsync._query.narrowing import Narrowing, Points, conjuncts, narrow
from localsync._query.nodes import Node, Row
from localsync._query.operators import Changes
from localsync._query.planner import plan
from localsync._query.prefix import Prefix
from localsync._query.ranks import Rank, Ranker, Term, ranker
from localsync._query.table import Table, Watcher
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

    def watch(self, table: Table, watcher: Watcher) -> Callable[[], None]:
        """Have a table tell of the rows that may match, until the returned function is called."""
        tests = self._equalities()
        return table.watch_values(watcher, tests) if tests else table.watch(watcher)

    def _equalities(self) -> list[Points]:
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
        test = None if self.where is None else self.where.evaluate
        rank = self.rank
        items: Changes = {}
        for key, record in records.items():
            if record is not None:
                row = record.data or codec.data(key, record)
                if test is None or test(row):
                    items[key] = row, rank and rank(key, row)
        return items


@dataclass(frozen=True)
class Plan:
    """How a query read its rows, as `explain` tells it.

    Attributes:
        index: The index that it used, or None if it scanned. For a join, the first that any side
            used.
        examined: The number of rows that it looked at, on all sides.
        sql: For an on-demand collection, the SQL that found the candidates; otherwise None.
        sqlite_plan: What SQLite's `EXPLAIN QUERY PLAN` says of that SQL; otherwise None.
    """

    index: str | None
    """The index that it used, or None if it scanned."""
    examined: int
    """The rows that it looked at."""
    sql: str | None = None
    """For an on-demand collection, the SQL that found the candidates."""
    sqlite_plan: str | None = None
    """For an on-demand collection, how SQLite ran that SQL."""


class TableSource:
    """Reads a table in memory. It follows the table between `watch` and `close`."""

    ready = True
    """Its rows never have to be waited for."""

    def __init__(self, table: Table, head: Head, settle: Callable[[], None]) -> None:
        """`settle` is called when it has heard changes, and every other source has heard its."""
        self._table = table
        self._head = head
        self.settle = settle
        self.prefix = Prefix(head.need)
        self.plan = Plan(None, 0)
        self._leave: Callable[[], None] | None = None
        self._resume: Edge | None = None
        """The prefix's frontier as a point in the index, once one has been read in order."""

    def start(self) -> None:
        self._read(self._head.need)

    def watch(self) -> None:
        self._leave = self._head.watch(self._table, self)

    def close(self) -> None:
        if self._leave is not None:
            self._leave()
            self._leave = None

    def hear(self, records: Mapping[Key, Record | None]) -> None:
        prefix = self.prefix
        prefix.update(records, self._head.matches(self._table.codec, records))
        if prefix.is_short():
            self._read(prefix.ample)
        elif prefix.is_long():
            rank, key, row = prefix.last_to_keep()
            prefix.cut_back(rank if self._resume is None else self._stop_at(key, row, rank))

    def _read(self, want: int | None) -> None:
        head, table = self._head, self._table
        first_term = head.terms[0] if head.terms else None
        access = plan(table, head.narrowing, first_term, want, self._resume)
        if access.ordered and want is not None:
            examined = self._read_in_order(access.keys, want)
        else:
            examined = self._read_all(access.keys)
        self.plan = Plan(access.index, examined)

    def _read_all(self, keys: Iterable[Key]) -> int:
        records = self._table.records
        if keys is not records:
            records = {key: records[key] for key in keys}
        self.prefix.pass_everything(self._head.matches(self._table.codec, records))
        return len(records)

    def _read_in_order(self, keys: Iterable[Key], want: int) -> int:
        """Lengthen the prefix until it has `want` rows. Give the number of rows examined."""
        head, table, prefix = self._head, self._table, self.prefix
        assert head.rank is not None
        prefix.reopen()
        self._resume = START
        frontier = None
        examined = 0
        for key in keys:
            row = table.codec.data(key, table.records[key])
            if frontier is not None and head.rank(key, row) > frontier:
                prefix.frontier = frontier  # only now is it known that there are more rows
                break
            examined += 1
            if head.where is None or head.where.evaluate(row):
                rank = head.rank(key, row)
                length = prefix.append(key, (row, rank))
                if frontier is None and length >= want:
                    frontier = self._stop_at(key, row, rank)
        prefix.note_cost(examined)
        return examined

    def _stop_at(self, key: Key, row: Row, rank: Rank) -> Rank:
        """The frontier of a prefix that ends with this row. The next read goes on from it."""
        first, *others = self._head.terms
        value = first.node.evaluate(row)
        if not others:
            self._resume = entry(value, key)
            return rank
        # An index orders by one term. Under more, a prefix holds its last position whole.
        self._resume = before(value) if first.descending else after(value)
        return (*rank[:2], math.inf)
