"""Reading a query's candidates from one snapshot, a page at a time.

Under a `limit` the rows come in the order of the first term, after those that SQL cannot place.
Once the caller has enough, `stop` leaves only the rows that might still sort before the last.
"""

import sqlite3
from collections import deque
from collections.abc import Collection
from typing import Any

from localsync._query.functions import is_null
from localsync._query.narrowing import Points, Span, conjuncts
from localsync._query.nodes import Row
from localsync._query.ranks import Rank
from localsync._query.sources import Head, Plan
from localsync._storage import columns, tables
from localsync._storage.columns import NULL, RANGES, UNSURE
from localsync._storage.layout import quote
from localsync._storage.prefilter import (
    Prefilter,
    Sql,
    between,
    bounds,
    join,
    other_kinds,
    sees_nulls,
)
from localsync._values.keys import Key, from_column, to_column
from localsync._values.order import Kind
from localsync._values.records import Record, RowCodec

_FEW = 2000
# A key with a lone surrogate is a blob, so SQL sorts it apart from the other strings.
_ODD_KEYS = Sql("key BETWEEN ? AND ?", [b'{"$ls.str"', b'{"$ls.str#'])


class Search:
    def __init__(self, codec: RowCodec, head: Head, indexes: Collection[str]) -> None:
        self._codec, self._head, self._indexes = codec, head, indexes
        self._term = head.terms[0] if head.terms else None
        self._column = self._term and columns.column(self._term.node)
        self._filter = Prefilter(codec.store, codec, indexes).condition(head.narrowing)
        self._waiting: deque[tuple[Sql, bool]] = deque()
        """The statements to run, each with whether its rows come in order."""
        self._cursor: sqlite3.Cursor | None = None
        self._ran: list[Sql] = []
        self.last: tuple[Key, Record, Any] | None = None
        """The last row that came in order, and its column."""

    @property
    def done(self) -> bool:
        return bool(self._ran) and not self._waiting

    def read(self, sql: sqlite3.Connection, size: int) -> dict[Key, Record]:
        """On the thread: up to `size` more rows."""
        found: dict[Key, Record] = {}
        self.last = None
        if not self._ran:
            self._choose_statements(sql)
        while self._waiting and size:
            statement, ordered = self._waiting[0]
            if self._cursor is None:
                self._cursor = sql.execute(*statement)
                self._ran.append(statement)
            page = self._cursor.fetchmany(size)
            found |= tables.records(page)
            size -= len(page)
            if size:
                self._waiting.popleft()
                self.close()
            elif ordered:
                key = page[-1][0]
                place = f"SELECT {self._column or 0} FROM {quote(self._codec.store)} WHERE key = ?"
                [(column,)] = sql.execute(place, [key]).fetchall() or [(UNSURE,)]
                self.last = from_column(key), found[from_column(key)], column
        return found

    def close(self) -> None:
        """On the thread. A half-read cursor would keep its snapshot."""
        if self._cursor is not None:
            self._cursor.close()
            self._cursor = None

    def frontier(self) -> Rank | None:
        """The rank up to which every match will have been read, if the search stops now."""
        if self.last is None or self._head.rank is None:
            return None
        key, record, column = self.last
        rank = self._head.rank(key, row := self._codec.data(key, record))
        if self._term is None:
            return rank
        value = self._term.node.evaluate(row)
        if column not in ((None, NULL) if is_null(value) else columns.points(value)):
            return None
        return rank if self._ties_go_by_key(row) else (*rank[:2], Kind.END + 1)

    def stop(self, sql: sqlite3.Connection) -> None:
        """On the thread, after `frontier` gave one."""
        assert self.last is not None
        key, record, column = self.last
        self._waiting.clear()
        self.close()
        if self._term is None:
            return
        value = self._term.node.evaluate(row := self._codec.data(key, record))
        exact, name = self._ties_go_by_key(row), f"{self._column}"
        if is_null(value):  # null and missing tie, and the missing come second in SQL
            if not exact:
                self._add(Sql(f"({name} = ? OR {name} IS NULL)", [NULL]))
            elif column is not None:
                sign = ">" if self._term.descending else "<"
                self._add(Sql(f"{name} IS NULL AND key {sign} ?", [to_column(key)]))
        elif not exact and (near := columns.around(value)):
            self._add(between(name, near))
        seen = is_null(value) and sees_nulls(self._codec, self._term.node)
        if self._codec.schema is not None and not seen:
            for interval in other_kinds({columns.kind_of(value)}):
                self._add(between(name, interval))

    def plan(self, sql: sqlite3.Connection, examined: int) -> Plan:
        """On the thread: what was run."""
        lines = [
            line
            for text, values in self._ran
            for *_, line in sql.execute("EXPLAIN QUERY PLAN " + text, values).fetchall()
        ]
        used = [word for line in lines for word in line.split() if word in self._indexes]
        text = ";\n".join(dict.fromkeys(statement.text for statement in self._ran))
        return Plan(used[-1] if used else None, examined, text, "\n".join(lines))

    def _ties_go_by_key(self, row: Row) -> bool:
        """Whether SQL's order among rows with this one's column is the query's."""
        if len(self._head.terms) > 1 or type(self._codec.key) is not str:
            return False
        value = self._head.terms[0].node.evaluate(row)
        return is_null(value) or columns.is_exact(value)

    def _choose_statements(self, sql: sqlite3.Connection) -> None:
        by_key = self._term is None and type(self._codec.key) is str
        if self._head.need is None or not (self._column or by_key):
            self._add(None)
        elif by_key:
            self._add(_ODD_KEYS)
            self._add(None, "+key" if self._is_selective(sql) else "key")
        else:
            self._add_in_order(self._is_selective(sql))

    def _is_selective(self, sql: sqlite3.Connection) -> bool:
        """Whether an index other than the order's leaves few enough rows for SQLite to sort."""
        prefilter = Prefilter(self._codec.store, self._codec, self._indexes)
        ordering = self._term and self._term.node.signature
        for part in filter(prefilter.is_indexed, conjuncts(self._head.narrowing)):
            own = isinstance(part, Points | Span) and part.node.signature == ordering
            if not own and (test := prefilter.condition(part)):
                rows = f"SELECT 1 FROM {quote(self._codec.store)} WHERE {test.text} LIMIT {_FEW}"
                [(count,)] = sql.execute(f"SELECT count(*) FROM ({rows})", test.values)
                if count < _FEW:
                    return True
        return False

    def _add_in_order(self, selective: bool) -> None:
        assert self._term is not None
        term, name, typed = self._term, f"{self._column}", self._codec.schema is not None
        if selective:  # a `+` keeps SQLite off an index
            name = "+" + name
        elif self._filter and columns.index_name(self._codec.store, term.node) in self._indexes:
            self._filter = Sql("+" + self._filter.text, self._filter.values)
        direction = " DESC" if term.descending else ""
        by_key = f"key{direction}"
        missing = Sql(f"{name} IS NULL", [])
        self._add(_ODD_KEYS)
        self._add(Sql(f"{name} = ?", [UNSURE]))
        if typed:
            self._add(missing)
        nulls = [Sql(f"{name} = ?", [NULL])] + [missing] * (not typed)
        values = [
            Sql(f"{name} > ? AND {name} < ?", [low, high])
            for low, high in ((NULL, UNSURE), (UNSURE, RANGES[Kind.UUID][1]))
        ]
        if confined := bounds(self._head.narrowing, term.node):
            nulls, values = [], [between(name, confined[1])]
            for interval in other_kinds({confined[0]}) if typed else ():
                self._add(between(name, interval))
        ordered = [(part, f"{name}{direction}, {by_key}") for part in values]
        ordered = ordered[::-1] if term.descending else ordered
        of_nulls = [(part, by_key) for part in nulls]
        for part, order in of_nulls + ordered if term.nulls_first else ordered + of_nulls:
            self._add(part, order)

    def _add(self, condition: Sql | None, order: str = "") -> None:
        parts = [part for part in (condition, self._filter) if part is not None]
        where = join("AND", parts)
        text = tables.select(self._codec.store) + (f" WHERE {where.text}" if parts else "")
        text += f" ORDER BY {order}" if order else ""
        self._waiting.append((Sql(text, where.values), bool(order)))
