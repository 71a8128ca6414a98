"""The `join` step: an incremental hash join on equalities."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import Any

from localsync._query.nodes import Node, Row
from localsync._query.operators import Changes
from localsync._values.keys import Key
from localsync._values.order import identity
from localsync._values.records import Damaged


@dataclass(frozen=True)
class Input:
    """One side of a join."""

    names: Sequence[str]
    """Its entries in a joined row. With more than one, its rows are joined rows already."""
    on: Sequence[Node]
    kept: bool
    """Whether its rows appear even with no partner."""


@dataclass
class _Side:
    spec: Input
    rows: dict[Key, tuple[Any, Row]] = field(default_factory=dict)
    """Each row with the value that it joins on, or None if that matches nothing."""
    buckets: dict[Any, dict[Key, Row]] = field(default_factory=dict)

    def __post_init__(self) -> None:
        names, parts = self.spec.names, [node.evaluate for node in self.spec.on]
        self.name = names[0] if len(names) == 1 else None
        self.no_key, self.no_row = (None,) * len(names), dict.fromkeys(names)
        first = parts[0]

        def compound(row: Row) -> Any:
            values = tuple([identity(part(row)) for part in parts])
            return None if any(value is None for value in values) else values

        self.value = compound if len(parts) > 1 else lambda row: identity(first(row))


class Join:
    """Keys are tuples and rows are dicts with one entry for each source, so a pair is a sum."""

    def __init__(self, left: Input, right: Input, pull_right: Callable[[], Changes]) -> None:
        self._left, self._right = _Side(left), _Side(right)
        self._pull_right = pull_right

    def __call__(self, changes: Changes) -> Changes:
        out: Changes = {}
        # The right goes first: it is mostly the smaller, and the left's rows then find partners.
        self._apply(self._pull_right(), self._right, self._left, out)
        self._apply(changes, self._left, self._right, out)
        return out

    def _apply(self, changes: Changes, mine: _Side, other: _Side, out: Changes) -> None:
        is_left, name = mine is self._left, mine.name
        alone = {other.no_key: other.no_row} if mine.spec.kept else {}

        def emit(key: Key, row: Row | None, partners: dict[Key, Row]) -> None:
            for their_key, theirs in partners.items():
                pair = key + their_key if is_left else their_key + key
                if row is None:
                    out[pair] = None
                    continue
                joined = {**row, **theirs} if is_left else {**theirs, **row}
                for part in (row, theirs):
                    if type(part) is Damaged:
                        joined = Damaged(joined, part.problem)
                out[pair] = joined, None

        for key, item in changes.items():
            if name is not None:
                key = (key,)
            if (old := mine.rows.pop(key, None)) is not None:
                value = old[0]
                partners = other.buckets.get(value)
                emit(key, None, partners or alone)
                if value is not None:
                    del mine.buckets[value][key]
                    if not mine.buckets[value]:
                        del mine.buckets[value]
                        if partners and other.spec.kept:
                            emit(mine.no_key, mine.no_row, partners)
            if item is not None:
                row = item[0]
                if name is not None:
                    row = Damaged({name: row}, row.problem) if type(row) is Damaged else {name: row}
                value = mine.value(row)
                mine.rows[key] = value, row
                partners = other.buckets.get(value)
                emit(key, row, partners or alone)
                if value is not None:
                    if value not in mine.buckets:
                        mine.buckets[value] = {}
                        if partners and other.spec.kept:
                            emit(mine.no_key, None, partners)
                    mine.buckets[value][key] = row
