"""Stretches of a column's values, in the order that SQLite keeps them, and the SQL for those."""

import math
from collections.abc import Iterable, Sequence
from typing import Any, NamedTuple, TypeAlias

from localsync._storage.columns import Value

Edge: TypeAlias = tuple[int, Any, int]
"""Just before a value or just after it. Python sorts edges as SQLite does their values."""

Stretch: TypeAlias = tuple[Edge, Edge]
"""What lies between two edges. NULL is in none but its own, since no comparison finds it."""

_STORAGE_CLASSES = {type(None): 0, int: 1, float: 1, bytes: 3}
_TEXT = 2
_BEFORE, _AFTER = 0, 1


class Sql(NamedTuple):
    text: str
    values: Sequence[Value | None] = ()


class OnKey(Sql):
    """A condition for the key's index, among others that are for another."""


EVERYWHERE = Sql("")
"""No condition."""


def before(value: Value | None) -> Edge:
    return _STORAGE_CLASSES.get(type(value), _TEXT), value, _BEFORE


def after(value: Value | None) -> Edge:
    return _STORAGE_CLASSES.get(type(value), _TEXT), value, _AFTER


def point(value: Value | None) -> Stretch:
    storage_class = _STORAGE_CLASSES.get(type(value), _TEXT)
    return (storage_class, value, _BEFORE), (storage_class, value, _AFTER)


BOTTOM = before(-math.inf)
TOP: Edge = (4, None, _BEFORE)


def is_point(stretch: Stretch) -> bool:
    low, high = stretch
    return low[0] == high[0] and low[1] == high[1]


def holds(stretch: Stretch, value: Value | None) -> bool:
    return stretch[0] <= before(value) < stretch[1]


def within(stretches: Iterable[Stretch], low: Edge, high: Edge) -> list[Stretch]:
    """What lies of them between two edges."""
    return [
        (max(start, low), min(stop, high))
        for start, stop in stretches
        if start < high and low < stop and low < high
    ]


def outside(stretches: Sequence[Stretch], low: Edge, high: Edge) -> list[Stretch]:
    return within(stretches, BOTTOM, low) + within(stretches, high, TOP)


def merged(stretches: Iterable[Stretch]) -> list[Stretch]:
    """The same values, in order, and each in one stretch only."""
    found: list[Stretch] = []
    for low, high in sorted(stretches):
        if found and low <= found[-1][1]:
            found[-1] = (found[-1][0], max(high, found[-1][1]))
        else:
            found.append((low, high))
    return found


def lies_in(column: str, stretch: Stretch) -> Sql:
    (low_class, low, low_side), (high_class, high, high_side) = stretch
    if low_class == high_class and low == high:
        return Sql(f"{column} IS ?", (low,))
    above = ">=" if low_side == _BEFORE else ">"
    if high is None:  # or SQLite expects a quarter of the rows, and may choose to scan
        return Sql(f"unlikely({column} {above} ?)", (low,))
    below = "<" if high_side == _BEFORE else "<="
    return Sql(f"{column} {above} ? AND {column} {below} ?", (low, high))


def is_among(column: str, points: Sequence[Value]) -> Sql:
    if len(points) == 1:
        return Sql(f"{column} IS ?", points)
    return Sql(f"{column} IN ({', '.join('?' * len(points))})", points)


def both(first: Sql, second: Sql) -> Sql:
    if not first.text or not second.text:
        return first if first.text else second
    return Sql(f"{first.text} AND {second.text}", (*first.values, *second.values))


def join(operator: str, parts: Sequence[Sql]) -> Sql:
    text = f" {operator} ".join(part.text for part in parts)
    return Sql(f"({text})", [value for part in parts for value in part.values])


def unindexed(condition: Sql) -> Sql:
    """A `+` keeps SQLite off the indexes of what is in the parentheses that follow."""
    return Sql("+" + condition.text, condition.values)
