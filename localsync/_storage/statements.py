"""The SELECT statements that together give a query's candidates, and the order to run them in."""

import sqlite3
from collections.abc import Collection
from typing import Any, NamedTuple

from localsync._query.functions import is_null
from localsync._query.head import Head
from localsync._query.narrowing import Narrowing, Points, Span, conjuncts
from localsync._storage import columns, tables
from localsync._storage.columns import NULL, RANGES, UNSURE, Interval, Value
from localsync._storage.prefilter import (
    Prefilter,
    Sql,
    between,
    bounds,
    column_of,
    join,
    other_kinds,
    sees_nulls,
)
from localsync._storage.quoting import quote
from localsync._values.keys import Key, to_column
from localsync._values.order import Kind
from localsync._values.records import RowCodec

_FEW = 2000
# A key with a lone surrogate is a blob, so SQL sorts it apart from the other strings.
_ODD_KEYS = Sql("key BETWEEN ? AND ?", [b'{"$ls.str"', b'{"$ls.str#'])
_ABOVE_ALL = RANGES[Kind.UUID][1]


class Statement(NamedTuple):
    text: str
    values: list[Value]
    ordered: bool
    """Whether its rows come in the query's order, as far as SQL can tell that."""
    start: Value | None = None
    """Where in the index of the first term it begins, if it walks that through values."""


class Statements:
    """In SQL, a `+` before an expression keeps SQLite off that expression's index."""

    def __init__(self, codec: RowCodec, head: Head, indexes: Collection[str]) -> None:
        self._codec = codec
        self._head = head
        self._indexes = indexes
        self._typed = codec.schema is not None
        self._simple_key = type(codec.key) is str  # a compound key is a blob, which sorts otherwise
        self._filter = Prefilter(codec.store, codec, indexes).condition(head.narrowing)
        self.column = column_of(codec, head.terms[0].node) if head.terms else None
        """The SQL for the first term of the order, if there is both."""

    def to_begin(self, sql: sqlite3.Connection) -> list[Statement]:
        """All the candidates: in order, if the query has a limit and SQL knows the order."""
        if self._head.need is None:
            return [self._select(None)]
        if self.column is not None:
            return self._by_first_term(self.column, self._is_selective(sql))
        if not self._head.terms and self._simple_key:
            order = "+key" if self._is_selective(sql) else "key"
            return [self._select(_ODD_KEYS), self._select(None, order)]
        return [self._select(None)]

    def to_finish(self, key: Key, value: Any, column: Any) -> list[Statement]:
        """The candidates that SQL sorts after a row, though the query may not.

        `value` is the row's first term as Python reads it, and `column` as SQL does.
        """
        assert self.column is not None
        conditions = self._ties(self.column, key, value, column)
        surely_null = is_null(value) and sees_nulls(self._codec, self._head.terms[0].node)
        if self._typed and not surely_null:
            convertible = other_kinds({columns.kind_of(value)})
            conditions += [between(self.column, interval) for interval in convertible]
        return [self._select(condition) for condition in conditions]

    def earlier_entry(self, start: Value, column: Value, key: Any) -> Sql:
        """Finds an entry for a row in the first term's index, from `start` up to its own place."""
        behind, ahead = ("<=", ">") if self._head.terms[0].descending else (">=", "<")
        return Sql(
            f"SELECT 1 FROM {quote(self._codec.store)} "
            f"WHERE {self.column} {behind} ? AND {self.column} {ahead} ? AND +key = ? LIMIT 1",
            [start, column, key],
        )

    def ties_go_by_key(self, value: Any) -> bool:
        """Whether SQL's order among the rows with this first term is the query's."""
        if len(self._head.terms) > 1 or not self._simple_key:
            return False
        return is_null(value) or columns.is_exact(value)

    def _ties(self, name: str, key: Key, value: Any, column: Any) -> list[Sql]:
        by_key = self.ties_go_by_key(value)
        if not is_null(value):
            nearby = None if by_key else columns.around(value)
            return [] if nearby is None else [between(name, nearby)]
        if not by_key:
            return [Sql(f"({name} = ? OR {name} IS NULL)", [NULL])]
        if column is None:
            return []
        # Null and missing tie, but the missing come second in SQL, and none was read yet.
        sign = ">" if self._head.terms[0].descending else "<"
        return [Sql(f"{name} IS NULL AND key {sign} ?", [to_column(key)])]

    def _is_selective(self, sql: sqlite3.Connection) -> bool:
        """Whether an index other than the order's leaves few enough rows for SQLite to sort."""
        prefilter = Prefilter(self._codec.store, self._codec, self._indexes)
        for part in conjuncts(self._head.narrowing):
            if not prefilter.is_indexed(part) or self._is_about_first_term(part):
                continue
            test = prefilter.condition(part)
            if test is None:
                continue
            rows = f"SELECT 1 FROM {quote(self._codec.store)} WHERE {test.text} LIMIT {_FEW}"
            [(count,)] = sql.execute(f"SELECT count(*) FROM ({rows})", test.values)
            if count < _FEW:
                return True
        return False

    def _is_about_first_term(self, part: Narrowing) -> bool:
        if not self._head.terms or not isinstance(part, Points | Span):
            return False
        return part.node.signature == self._head.terms[0].node.signature

    def _by_first_term(self, name: str, selective: bool) -> list[Statement]:
        """First the rows that SQL cannot place, in any order; then the rest, in the query's."""
        term = self._head.terms[0]
        order_is_indexed = columns.index_name(self._codec.store, term.node) in self._indexes
        if selective:
            name = "+" + name
        elif order_is_indexed and self._filter is not None:
            self._filter = Sql("+" + self._filter.text, self._filter.values)

        unplaced = [_ODD_KEYS, Sql(f"{name} = ?", [UNSURE])]
        nulls = [Sql(f"{name} = ?", [NULL])]
        missing = Sql(f"{name} IS NULL", [])
        if self._typed:
            unplaced.append(missing)  # a default may fill it with anything
        else:
            nulls.append(missing)

        confined = bounds(self._head.narrowing, term.node)
        if confined is None:
            ranges: list[Interval] = [(NULL, UNSURE), (UNSURE, _ABOVE_ALL)]
            values = [Sql(f"{name} > ? AND {name} < ?", list(ends)) for ends in ranges]
        else:
            kind, interval = confined
            nulls = []
            values = [between(name, interval)]
            if self._typed:
                unplaced += [between(name, other) for other in other_kinds({kind})]

        direction = ""
        if term.descending:
            direction = " DESC"
            values.reverse()
        first = [self._select(part) for part in unplaced]
        of_nulls = [self._select(part, f"key{direction}") for part in nulls]
        of_values = [self._select(part, f"{name}{direction}, key{direction}") for part in values]
        if order_is_indexed and not selective:
            starts = [part.values[-1 if term.descending else 0] for part in values]
            of_values = [
                statement._replace(start=start)
                for statement, start in zip(of_values, starts, strict=True)
            ]
        if term.nulls_first:
            return first + of_nulls + of_values
        return first + of_values + of_nulls

    def _select(self, condition: Sql | None, order: str = "") -> Statement:
        """The rows that pass the prefilter, and this condition too."""
        parts = [part for part in (condition, self._filter) if part is not None]
        where = join("AND", parts)
        text = tables.select(self._codec.store)
        if parts:
            text += f" WHERE {where.text}"
        if order:
            text += f" ORDER BY {order}"
        return Statement(text, where.values, ordered=bool(order))
