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
# A narrowing can share its parts, so that walking all of it would take exponential time.
_MOST_VISITS = 100 * _MOST_TESTS


class Sql(NamedTuple):
    text: str
    values: list[Value]


def join(operator: str, parts: list[Sql]) -> Sql:
    text = f" {operator} ".join(part.text for part in parts)
    return Sql(f"({text})", [value for part in parts for value in part.values])


def between(column: str, interval: Interval) -> Sql:
    return Sql(f"{column} BETWEEN ? AND ?", list(interval))


def other_kinds(kinds: Collection[int]) -> list[Interval]:
    """Where in a column the values of every other kind lie.

    A schema may convert a row from before it: a datetime from text, or a number from digits.
    """
    found: list[Interval] = []
    for kind, (low, high) in RANGES.items():
        if kind in kinds:
            continue
        if found and found[-1][1] == low:  # neighbours make one test
            found[-1] = (found[-1][0], high)
        else:
            found.append((low, high))
    return found


def column_of(codec: RowCodec, node: Node) -> str | None:
    """The SQL for an expression, unless a schema decodes the stored value into quite another."""
    column = columns.column(node)
    if column is None or codec.schema is None:
        return column
    [field] = node.leaves()
    return None if codec.schema.is_encoded_at(field.value) else column


def sees_nulls(codec: RowCodec, node: Node) -> bool:
    """Whether a value in SQL is one in Python. A schema hides the fields that it does not know."""
    if codec.schema is None:
        return True
    if node.op != "path" or len(node.value) != 1:
        return False
    known = codec.schema.fields
    return known is None or node.value[0] in known


def interval(span: Span) -> tuple[int, Interval | None]:
    """The kind of a span's values, and where in the column they lie."""
    kind = columns.kind_of(span.high if span.low is None else span.low)
    if kind not in RANGES:
        return kind, None
    lowest, highest = RANGES[kind]
    return kind, (_low_end(span, lowest), _high_end(span, highest))


def _low_end(span: Span, if_open: Value) -> Value:
    nearby = columns.around(span.low)
    if nearby is None:
        return if_open
    # Only an exact bound can be stepped past: around any other lie rows on both sides of it.
    if not columns.is_exact(span.low) or span.edges[0] != after(span.low):
        return nearby[0]
    if isinstance(span.low, str):
        return span.low + "\1"  # the next string, since one with NUL is unsure
    return math.nextafter(span.low, math.inf)


def _high_end(span: Span, if_open: Value) -> Value:
    nearby = columns.around(span.high)
    if nearby is None:
        return if_open
    if not columns.is_exact(span.high) or span.edges[1] == after(span.high):
        return nearby[1]
    if isinstance(span.high, str):
        return nearby[1]  # no string is the last before another
    return math.nextafter(span.high, -math.inf)


class Prefilter:
    """Makes the conditions of one statement, which share its limits."""

    def __init__(self, store: str, codec: RowCodec, indexes: Collection[str]) -> None:
        self._store = store
        self._codec = codec
        self._indexes = indexes
        self._tests = 0
        self._points = 0
        self._visits = 0

    def is_indexed(self, part: Narrowing) -> bool:
        """Whether indexes alone can find the rows."""
        alternatives = part.parts if isinstance(part, Either) else [part]
        for test in alternatives:
            if not isinstance(test, Points | Span):
                return False
            if columns.index_name(self._store, test.node) not in self._indexes:
                return False
        return True

    def condition(self, part: Narrowing | None, level: int = 0) -> Sql | None:
        """None lets every row pass."""
        self._visits += 1
        if part is None or level > _MOST_LEVELS or self._tests >= _MOST_TESTS:
            return None
        if isinstance(part, Points | Span):
            return self._test(part)
        if self._visits > _MOST_VISITS:
            return None
        found = []
        indexed_first = sorted(part.parts, key=lambda inner: not self.is_indexed(inner))
        for inner in indexed_first:
            condition = self.condition(inner, level + 1)
            if condition is not None:
                found.append(condition)
            elif isinstance(part, Either):
                return None  # leaving a part out widens an AND, but would narrow an OR
        if not found:
            return None
        return join("AND" if isinstance(part, Both) else "OR", found)

    def _test(self, part: Points | Span) -> Sql | None:
        column = column_of(self._codec, part.node)
        if column is None:
            return None
        kinds, points, intervals = self._places(part)
        points = [UNSURE, *points]
        wants_null = Kind.NULL in kinds
        if wants_null:
            if not sees_nulls(self._codec, part.node):
                return None
            points.append(NULL)
        typed = self._codec.schema is not None
        if typed:
            intervals += _convertible_to(kinds - {Kind.NULL})
        self._tests += 1
        self._points += len(points)

        marks = ", ".join("?" * len(points))
        tests = [Sql(f"{column} IN ({marks})", points)]
        tests += [between(column, each) for each in intervals]
        if wants_null or typed:  # a missing field is null, unless a default fills it
            tests.append(Sql(f"{column} IS NULL", []))
        return join("OR", tests)

    def _places(self, part: Points | Span) -> tuple[set[int], list[Value], list[Interval]]:
        """The kinds of value that are wanted, and the points and intervals where those lie."""
        if isinstance(part, Span):
            kind, found = interval(part)
            return {kind}, [], [] if found is None else [found]
        kinds = set(map(columns.kind_of, part.values))
        every_point = (point for value in part.values for point in columns.points(value))
        points = list(dict.fromkeys(every_point))
        if self._points + len(points) > _MOST_POINTS:
            return kinds, [], _covering(points)
        return kinds, points, []


def _covering(points: list[Value]) -> list[Interval]:
    """A few intervals, in place of more points than can be bound."""
    intervals: list[Interval] = []
    for cls in (int | float, str, bytes):
        alike = [point for point in points if isinstance(point, cls)]
        if alike:
            intervals.append((min(alike), max(alike)))
    return intervals


def _convertible_to(kinds: set[int]) -> list[Interval]:
    """Where the stored values lie that a schema might convert to one of these kinds."""
    if not kinds:
        return []
    if len(kinds) == 1:
        return other_kinds(kinds)
    return other_kinds(())  # a value of one wanted kind might become one of another


def bounds(narrowing: Narrowing | None, node: Node) -> tuple[int, Interval] | None:
    """The kind and the interval that a narrowing confines an expression to, if it does."""
    for part in conjuncts(narrowing):
        if isinstance(part, Points) and len(part.values) == 1:
            [value] = part.values
            kind, found = columns.kind_of(value), columns.around(value)
        elif isinstance(part, Span):
            kind, found = interval(part)
        else:
            continue
        if found is not None and part.node.signature == node.signature:
            return kind, found
    return None
