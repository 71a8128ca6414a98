"""The `join` step: an incremental hash join on equalities."""

from collections import deque
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from itertools import islice
from typing import Any, TypeAlias

from localsync._query.indexes import ALL
from localsync._query.lookups import Lookup
from localsync._query.nodes import Evaluate, Node, Row
from localsync._query.operators import Changes
from localsync._values.keys import Key
from localsync._values.order import identity
from localsync._values.records import Damaged

Partners: TypeAlias = Iterable[tuple[Key, Row]]


@dataclass(frozen=True)
class Input:
    """One side of a join."""

    names: Sequence[str]
    """Its entries in a joined row. With more than one, its rows are joined rows already."""
    on: Sequence[Node]
    kept: bool
    """Whether its rows appear even with no partner."""


@dataclass(frozen=True)
class Demand:
    """One side leads, and the other is looked up for the values that it has."""

    left_leads: bool
    terms: Sequence[Node]
    """Those of the leading side's `on` that the lookup goes by."""
    lookup: Lookup

    def values(self, row: Row) -> list[Any]:
        return [node.evaluate(row) for node in self.terms]


class _Side:
    """The current rows of one input, with keys and rows in the form that joined ones have."""

    def __init__(self, spec: Input, pull: Callable[[], Changes], demand: Demand | None) -> None:
        """It has the `demand` if it leads."""
        self.pull = pull
        self.demand = demand
        self.waiting: Changes = {}
        """Changes that it was given, and has yet to apply."""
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


def _pair(out: Changes, is_left: bool, key: Key, row: Row | None, partners: Partners) -> None:
    """Add a row's pairs with these partners, or if it is None take them away."""
    for their_key, theirs in partners:
        pair = key + their_key if is_left else their_key + key
        if row is None:
            out[pair] = None
            continue
        joined = {**row, **theirs} if is_left else {**theirs, **row}
        if type(theirs) is Damaged:
            joined = Damaged(joined, theirs.problem)
        elif type(row) is Damaged:
            joined = Damaged(joined, row.problem)
        out[pair] = joined, None


class Join:
    """Keys are tuples and rows are dicts with one entry for each source, so a pair is a sum."""

    def __init__(
        self,
        left: Input,
        right: Input,
        pull_left: Callable[[], Changes],
        pull_right: Callable[[], Changes],
        demand: Demand | None,
    ) -> None:
        left_leads = demand is not None and demand.left_leads
        self._left = _Side(left, pull_left, demand if left_leads else None)
        self._right = _Side(right, pull_right, None if left_leads else demand)
        # Unless the left leads, the right goes first: it is mostly the smaller, and the left's
        # rows then find partners.
        self._turns = [(self._right, self._left), (self._left, self._right)]
        if left_leads:
            self._turns.reverse()
        self.most_pairs = ALL
        """When a `pull` has changed so many, it leaves the rest of its input for the next."""
        self._unpaired: deque[tuple[bool, Key, Row | None, Partners]] = deque()
        """The calls of `_pair` that wait, in order, since one row had too many partners."""

    @property
    def is_behind(self) -> bool:
        return bool(self._unpaired or self._left.waiting or self._right.waiting)

    def pull(self) -> Changes:
        out: Changes = {}
        self._go_on_pairing(out)
        if not self._unpaired:
            for mine, other in self._turns:
                changes = mine.pull()
                self._apply(mine.waiting | changes if mine.waiting else changes, mine, other, out)
        return out

    def take_rows(self) -> list[Row]:
        rows: list[Row] = []
        for side in (self._left, self._right):
            for bucket in side.buckets.values():
                rows += bucket.values()
            side.buckets.clear()
        return rows

    def _go_on_pairing(self, out: Changes) -> None:
        while self._unpaired and len(out) < self.most_pairs:
            is_left, key, row, partners = self._unpaired[0]
            some = list(islice(partners, self.most_pairs))
            _pair(out, is_left, key, row, some)
            if len(some) < self.most_pairs:
                self._unpaired.popleft()

    def _apply(self, changes: Changes, mine: _Side, other: _Side, out: Changes) -> None:
        """Change the rows of one side, and add to `out` what that does to the pairs."""
        demand, most_pairs, unpaired = mine.demand, self.most_pairs, self._unpaired
        is_left = mine is self._left
        name = mine.name
        # What a row with no partner is paired with: nulls if its side is kept, and else nothing.
        no_partners = {other.no_key: other.no_row} if mine.kept else {}

        def pair(key: Key, row: Row | None, partners: dict[Key, Row]) -> None:
            if unpaired or len(partners) > most_pairs:
                unpaired.append((is_left, key, row, iter(partners.copy().items())))
            else:
                _pair(out, is_left, key, row, partners.items())

        def remove(key: Key) -> None:
            value = mine.values.pop(key)
            partners = other.buckets.get(value)
            pair(key, None, partners or no_partners)
            if value is None:
                return
            row = mine.buckets[value].pop(key)
            if not mine.buckets[value]:
                del mine.buckets[value]
                if demand is not None:
                    demand.lookup.let_go(demand.values(row))
                if partners and other.kept:  # they have lost their last partner
                    pair(mine.no_key, mine.no_row, partners)

        def add(key: Key, row: Row) -> None:
            value = mine.value(row)
            mine.values[key] = value
            partners = other.buckets.get(value)
            pair(key, row, partners or no_partners)
            if value is None:
                return
            if value not in mine.buckets:
                mine.buckets[value] = {}
                if demand is not None:
                    demand.lookup.want(demand.values(row))
                if partners and other.kept:  # they have found their first partner
                    pair(mine.no_key, None, partners)
            mine.buckets[value][key] = row

        remaining = iter(changes.items())
        for key, item in remaining:
            if name is not None:
                key = (key,)
            if key in mine.values:
                remove(key)
            if item is not None:
                row = item[0]
                if name is None:
                    add(key, row)
                elif type(row) is Damaged:
                    add(key, Damaged({name: row}, row.problem))
                else:
                    add(key, {name: row})
            if unpaired or len(out) >= most_pairs:
                break
        mine.waiting = dict(remaining)
