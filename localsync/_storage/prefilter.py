"""A narrowing as a SQL condition that holds for every row that matches, and for few others.

What cannot be said safely, or would make too large a statement, is left out.
"""

import math
from collections.abc import Collection
from typing import NamedTuple

from localsync._query.indexes import after
from localsync._query.narrowing import Both, Either, Narrowing, Points, Span, conjuncts
from localsync._query.nodes import Node
from localsync._storage import columns
from localsync._storage.columns import NULL, RANGES, UNSURE, Interval, Value
from localsync._values.order import Kind
from localsync._values.records import RowCodec

# Within what SQLite 3.40 parses and binds.
_MOST_LEVELS = 4
_MOST_TESTS = 32
_MOST_POINTS = 30_000


class Sql(NamedTuple):
    text: str
    values: list[Value]


def join(operator: str, parts: list[Sql]) -> Sql:
    text = f" {operator} ".join(part.text for part in parts)
    return Sql(f"({text})", [value for part in parts for value in part.values])


def between(column: str, interval: Interval) -> Sql:
    return Sql(f"{column} BETWEEN ? AND ?", list(interval))


def other_kinds(kinds: Collection[int]) -> list[Interval]:
    """A schema may convert a row from before it: a datetime from text, or a number from digits."""
    found: list[Interval] = []
    for kind, (low, high) in RANGES.items():
        if kind not in kinds:
            joins = found and kind - 1 not in kinds and found[-1][1] == low
            found.append((found.pop()[0] if joins else low, high))
    return found


def sees_nulls(codec: RowCodec, node: Node) -> bool:
    """Whether a value in SQL is one in Python. A schema hides the fields that it does not know."""
    if codec.schema is None:
        return True
    known = codec.schema.fields
    return node.op == "path" and len(node.value) == 1 and (known is None or node.value[0] in known)


def interval(span: Span) -> tuple[int, Interval | None]:
    """The kind of a span's values, and where in the column they lie."""
    kind = columns.kind_of(span.high if span.low is None else span.low)
    if kind not in RANGES:
        return kind, None
    low, high = RANGES[kind]
    if near := columns.around(span.low):
        low = near[0]
        if columns.is_exact(span.low) and span.edges[0] == after(span.low):
            low = low + "\1" if isinstance(low, str) else math.nextafter(span.low, math.inf)
    if near := columns.around(span.high):
        high = near[1]
        if (
            kind == Kind.NUMBER
            and columns.is_exact(span.high)
            and span.edges[1] != after(span.high)
        ):
            high = math.nextafter(span.high, -math.inf)
    return kind, (low, high)


class Prefilter:
    def __init__(self, store: str, codec: RowCodec, indexes: Collection[str]) -> None:
        self._store, self._codec, self._indexes = store, codec, indexes
        self._tests = self._points = self._visits = 0

    def is_indexed(self, part: Narrowing) -> bool:
        return all(
            isinstance(test, Points | Span)
            and columns.index_name(self._store, test.node) in self._indexes
            for test in (part.parts if isinstance(part, Either) else [part])
        )

    def condition(self, part: Narrowing | None, level: int = 0) -> Sql | None:
        self._visits += 1
        if part is None or level > _MOST_LEVELS or self._tests >= _MOST_TESTS:
            return None
        if isinstance(part, Points | Span):
            return self._test(part)
        if self._visits > 100 * _MOST_TESTS:
            return None
        found = []
        for inner in sorted(part.parts, key=lambda inner: not self.is_indexed(inner)):
            if (sql := self.condition(inner, level + 1)) is not None:
                found.append(sql)
            elif not isinstance(part, Both):
                return None
        return join("AND" if isinstance(part, Both) else "OR", found) if found else None

    def _test(self, part: Points | Span) -> Sql | None:
        if (column := columns.column(part.node)) is None:
            return None
        points: list[Value] = [UNSURE]
        intervals: list[Interval] = []
        if isinstance(part, Span):
            kind, found = interval(part)
            kinds, intervals = {kind}, [found] if found else []
        else:
            kinds = set(map(columns.kind_of, part.values))
            wanted = list(dict.fromkeys(p for value in part.values for p in columns.points(value)))
            if self._points + len(wanted) <= _MOST_POINTS:
                points += wanted
            else:
                for cls in (int | float, str, bytes):
                    if alike := [point for point in wanted if isinstance(point, cls)]:
                        intervals.append((min(alike), max(alike)))
        if Kind.NULL in kinds:
            if not sees_nulls(self._codec, part.node):
                return None
            points.append(NULL)
        if self._codec.schema is not None and (present := kinds - {Kind.NULL}):
            intervals += other_kinds(present if len(present) == 1 else ())
        self._tests += 1
        self._points += len(points)
        tests = [Sql(f"{column} IN ({', '.join('?' * len(points))})", points)]
        tests += [between(column, each) for each in intervals]
        if Kind.NULL in kinds or self._codec.schema is not None:  # a default may fill it
            tests.append(Sql(f"{column} IS NULL", []))
        return join("OR", tests)


def bounds(narrowing: Narrowing | None, node: Node) -> tuple[int, Interval] | None:
    """The kind and the interval that a narrowing confines an expression to, if it does."""
    for part in conjuncts(narrowing):
        if isinstance(part, Points) and len(part.values) == 1:
            kind, found = columns.kind_of(part.values[0]), columns.around(part.values[0])
        elif isinstance(part, Span):
            kind, found = interval(part)
        else:
            continue
        if found is not None and part.node.signature == node.signature:
            return kind, found
    return None
