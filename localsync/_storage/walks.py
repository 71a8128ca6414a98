"""Reading candidates in a query's order, and telling what is left to read on stopping at a row.

A walk goes through an index level by level. At each it reads the strays first, in no order, and
then the nulls and the values, in the term's. A large tie is walked by the next level, whatever
direction that has. With no index for the order, SQLite sorts by the first term.
"""

import sqlite3
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

from localsync._query.cursors import Cursor
from localsync._query.functions import is_null
from localsync._query.nodes import Row
from localsync._storage import columns
from localsync._storage.axes import ODD_KEYS
from localsync._storage.columns import NULL, kind_of
from localsync._storage.levels import Ahead, Level
from localsync._storage.statements import Statement, Statements, Step
from localsync._storage.stretches import (
    Sql,
    Stretch,
    both,
    holds,
    is_point,
    join,
    lies_in,
    merged,
    outside,
    point,
    unindexed,
)
from localsync._values.keys import Key

_MOST_MERGED = 64  # regions that one statement reads side by side

Steps = tuple[Step, ...]


class Ending(NamedTuple):
    """What stopping at a row takes."""

    regions: list[Sql]
    """The rows that SQL sorts after it, though the query may not."""
    depth: int | None
    """The rows that tie with it on so many terms are among them. None if its key settles that."""


class Order:
    """Rows by some `levels`, within the regions `above` them."""

    def __init__(self, statements: Statements, above: list[Sql], levels: list[Level]) -> None:
        self._statements = statements
        self._above = above
        self._levels = levels

    def ending(self, steps: Steps, found: Sequence[Any], key: Key, row: Row) -> Ending | None:
        """`found` is the row as a statement gave it. None if that is not where Python sorts it."""
        left: list[Sql] = []
        above = self._above
        for depth, (level, step) in enumerate(zip(self._levels, steps, strict=False), 1):
            axis = level.axis
            value = key if level.node is None else level.node.evaluate(row)
            place = found[0 if axis.is_key else 2] if step.tie is None else step.tie
            tie = _tie_at(level, place, value)
            if not tie:
                return None
            if axis.converts and level.node is not None and not step.has_read_other_kinds:
                left += self._regions(above, level, _convertible_to(level, value, tie[0]))
            is_exact = is_null(value) or axis.is_exact(value)
            if axis.is_key and is_exact:
                return Ending(left, None)
            above = self._regions(above, level, tie)
            if not is_exact or depth == len(steps):
                break
        return Ending(left + above, depth)

    def _regions(self, above: list[Sql], level: Level, stretches: list[Stretch]) -> list[Sql]:
        return level.regions(above, stretches)

    def _odd_keys(self) -> list[Sql]:
        """These are out of place in every tie, so they are read once for all."""
        return list(ODD_KEYS) if self._levels[-1].axis.is_key else []


def _tie_at(level: Level, place: Any, value: Any) -> list[Stretch]:
    """Where the rows with a value lie, if one of them is rightly at `place`.

    A schema may have filled or converted it. And SQLite before 3.32 leaves an index entry behind
    where another version had placed a float differently, so a row can come by an old value.
    """
    axis = level.axis
    if is_null(value):
        return axis.nulls if place == NULL else []
    nearby = axis.around(value)
    return [nearby] if nearby is not None and place in axis.points(value) else []


def _convertible_to(level: Level, value: Any, here: Stretch) -> list[Stretch]:
    """The unread rows that a schema may give this value, or one that sorts before it."""
    axis = level.axis
    if not is_null(value):
        return level.beyond(axis.other_kinds(kind_of(value)), here)
    return [] if axis.sees_nulls or not level.nulls_first else axis.values


class Walk(Order):
    def __init__(
        self, statements: Statements, above: list[Sql], levels: list[Level], sql: sqlite3.Connection
    ) -> None:
        super().__init__(statements, above, levels)
        self._sql = sql
        self._unordered = self._odd_keys()
        """Regions to read before the next ordered statement. They wait so as to share one."""
        self._stride = 1
        """How many rows it looks ahead for a large tie."""

    def statements(self, cursor: Cursor, strays: list[Sql], need: int) -> Iterator[Statement]:
        """`strays` are those of the columns before its levels."""
        self._unordered += strays
        self._stride = max(need, 1)
        yield from self._walk(self._above, (), cursor)
        yield from self._statements.unordered(self._unordered)

    def _walk(self, above: list[Sql], steps: Steps, cursor: Cursor) -> Iterator[Statement]:
        """The rows of some regions, which tie on the levels that `steps` have gone through."""
        if not above:
            return
        if len(steps) == len(self._levels) or len(above) > _MOST_MERGED:
            self._unordered += above
            return
        level = self._levels[len(steps)]
        ahead = level.ahead(cursor)
        strays = ahead.strays
        if level.axis.is_key:
            strays = [stretch for stretch in strays if stretch not in level.axis.strays]
        self._unordered += level.regions(above, strays)

        def walk_tie(tie: list[Stretch], place: Any, cursor: Cursor = ()) -> Iterator[Statement]:
            step = Step(place, ahead.has_other_kinds)
            return self._walk(level.regions(above, tie), (*steps, step), cursor)

        if ahead.tie:
            place = NULL if cursor[0] is None else ahead.tie[0][0][1]
            yield from walk_tie(ahead.tie, place, cursor[1:])
        if ahead.nulls and level.nulls_first:
            yield from walk_tie(ahead.nulls, NULL)
        for stretch in reversed(ahead.values) if level.descending else ahead.values:
            for part, is_tie in self._parts(above, len(steps), stretch):
                if is_tie:
                    yield from walk_tie([part], part[0][1])
                else:
                    yield from self._straight_through(level.regions(above, [part]), steps, ahead)
        if ahead.nulls and not level.nulls_first:
            yield from walk_tie(ahead.nulls, NULL)

    def _goes_on_by_key(self, depth: int) -> bool:
        """Whether the index has this level's ties in the query's order."""
        level, *deeper = self._levels[depth:]
        return bool(deeper) and deeper[0].axis.is_key and deeper[0].descending == level.descending

    def _parts(
        self, above: list[Sql], depth: int, stretch: Stretch
    ) -> Iterator[tuple[Stretch, bool]]:
        """A stretch in order, as ties that may be large and what lies between them."""
        level = self._levels[depth]
        is_last = depth + 1 == len(self._levels)
        if is_last or (self._goes_on_by_key(depth) and not is_point(stretch)):
            yield stretch, False
            return
        while not is_point(stretch):
            tie = self._tie_further_on(above, level, stretch)
            if tie is None:
                break
            later = level.beyond([stretch], tie)
            yield from ((part, False) for part in outside([stretch], *tie) if part not in later)
            yield tie, True
            if not later:
                return
            [stretch] = later
            self._stride *= 2  # so that a long walk takes few statements
        yield stretch, is_point(stretch)

    def _tie_further_on(self, above: list[Sql], level: Level, stretch: Stretch) -> Stretch | None:
        """The one that a stride ends in. No tie before that can be large."""
        within = level.regions(above, [stretch])
        query = self._statements.value_at(within, level.axis.sql, level.direction, self._stride - 1)
        for (value,) in self._sql.execute(*query).fetchall():
            can_be_bound = not isinstance(value, str) or columns.is_exact(value)
            if can_be_bound and holds(stretch, value):
                return point(value)
        return None

    def _straight_through(
        self, within: list[Sql], steps: Steps, ahead: Ahead
    ) -> Iterator[Statement]:
        if self._unordered:
            waiting, self._unordered = self._unordered, []
            yield from self._statements.unordered(waiting)
        depth = len(steps)
        level = self._levels[depth]
        steps = (*steps, Step(None, ahead.has_other_kinds))
        order = f"3{level.direction}"
        if self._goes_on_by_key(depth):
            steps = (*steps, Step())
            order += f", 1{level.direction}"
        yield self._statements.ordered(within, level.axis.sql, order, steps)


class Sort(Order):
    """Its first level is no key. A second, if it has one, is the key in the same direction."""

    def statements(self, cursor: Cursor) -> Iterator[Statement]:
        """One pass over the regions, which must fit in a statement."""
        level = self._levels[0]
        axis = level.axis
        within = self._above
        if cursor:
            ahead = level.ahead(cursor)
            left = merged([*ahead.strays, *ahead.tie, *ahead.nulls, *ahead.values])
            within = self._regions(within, level, left)
        if not within:
            return
        if_missing = "-9e999" if point(None) in axis.nulls else "x''"
        place = f"coalesce({axis.sql}, {if_missing})"
        turn_of_nulls = 1 if level.nulls_first or not axis.nulls else 3
        turn = f"CASE {place} WHEN x'' THEN 0 WHEN -9e999 THEN {turn_of_nulls} ELSE 2 END"
        order = f"4, 3{level.direction}, 1{level.direction}"
        yield from self._statements.unordered(self._odd_keys())
        steps = (Step(),) * len(self._levels)
        yield self._statements.ordered(within, f"{place}, {turn}", order, steps)

    def _regions(self, above: list[Sql], level: Level, stretches: list[Stretch]) -> list[Sql]:
        """No index can seek them, so they share a pass."""
        if not stretches:
            return []
        test = unindexed(join("OR", [lies_in(level.axis.sql, each) for each in stretches]))
        return [both(region, test) for region in above]
