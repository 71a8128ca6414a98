"""The `join` step: an incremental hash join on equalities."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

from localsync._query.nodes import Evaluate, Node, Row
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


class _Side:
    """The current rows of one input, with keys and rows in the form that joined ones have."""

    def __init__(self, spec: Input) -> None:
        self.kept = spec.kept
        self.name = spec.names[0] if len(spec.names) == 1 else None
        """The entry that its rows go under, or None if they are joined rows already."""
        self.no_key = (None,) * len(spec.names)
        self.no_row: Row = dict.fromkeys(spec.names)
        """With `no_key`, what stands in for this side beside a row that has no partner."""
        self.value = _join_value([node.evaluate for node in spec.on])
        self.values: dict[Key, Any] = {}
        """The value that each row joins on, or None if that matches nothing."""
        self.buckets: dict[Any, dict[Key, Row]] = {}
        """The rows for each value other than None. No bucket is empty."""


def _join_value(parts: list[Evaluate]) -> Evaluate:
    """Gives what a row is matched by. That is None if a part is null, as null equals nothing."""
    if len(parts) == 1:
        [only] = parts
        return lambda row: identity(only(row))

    def compound(row: Row) -> Any:
        values = tuple([identity(part(row)) for part in parts])
        if any(value is None for value in values):
            return None
        return values

    return compound


class Join:
    """Keys are tuples and rows are dicts with one entry for each source, so a pair is a sum."""

    def __init__(self, left: Input, right: Input, pull_right: Callable[[], Changes]) -> None:
        self._left = _Side(left)
        self._right = _Side(right)
        self._pull_right = pull_right

    def __call__(self, changes: Changes) -> Changes:
        out: Changes = {}
        # The right goes first: it is mostly the smaller, and the left's rows then find partners.
        self._apply(self._pull_right(), self._right, self._left, out)
        self._apply(changes, self._left, self._right, out)
        return out

    def _apply(self, changes: Changes, mine: _Side, other: _Side, out: Changes) -> None:
        """Change the rows of one side, and add to `out` what that does to the pairs."""
        is_left = mine is self._left
        name = mine.name
        # What a row with no partner is paired with: nulls if its side is kept, and else nothing.
        no_partners = {other.no_key: other.no_row} if mine.kept else {}

        def show(key: Key, row: Row, partners: dict[Key, Row]) -> None:
            for their_key, theirs in partners.items():
                if is_left:
                    pair, joined = key + their_key, {**row, **theirs}
                else:
                    pair, joined = their_key + key, {**theirs, **row}
                if type(theirs) is Damaged:
                    joined = Damaged(joined, theirs.problem)
                elif type(row) is Damaged:
                    joined = Damaged(joined, row.problem)
                out[pair] = joined, None

        def hide(key: Key, partners: dict[Key, Row]) -> None:
            for their_key in partners:
                pair = key + their_key if is_left else their_key + key
                out[pair] = None

        def remove(key: Key) -> None:
            value = mine.values.pop(key)
            partners = other.buckets.get(value)
            hide(key, partners or no_partners)
            if value is None:
                return
            del mine.buckets[value][key]
            if not mine.buckets[value]:
                del mine.buckets[value]
                if partners and other.kept:  # they have lost their last partner
                    show(mine.no_key, mine.no_row, partners)

        def add(key: Key, row: Row) -> None:
            value = mine.value(row)
            mine.values[key] = value
            partners = other.buckets.get(value)
            show(key, row, partners or no_partners)
            if value is None:
                return
            if value not in mine.buckets:
                mine.buckets[value] = {}
                if partners and other.kept:  # they have found their first partner
                    hide(mine.no_key, partners)
            mine.buckets[value][key] = row

        for key, item in changes.items():
            if name is not None:
                key = (key,)
            if key in mine.values:
                remove(key)
            if item is None:
                continue
            row = item[0]
            if name is None:
                add(key, row)
            elif type(row) is Damaged:
                add(key, Damaged({name: row}, row.problem))
            else:
                add(key, {name: row})
