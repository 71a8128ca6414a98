"""One term of an order on its axis, and what is left of that axis after a cursor."""

from collections.abc import Sequence
from typing import NamedTuple

from localsync._query.cursors import Cursor
from localsync._query.nodes import Node
from localsync._storage.axes import Axis, Places
from localsync._storage.columns import kind_of
from localsync._storage.stretches import (
    BOTTOM,
    EVERYWHERE,
    TOP,
    Sql,
    Stretch,
    both,
    lies_in,
    merged,
    outside,
    point,
    within,
)

MOST_LISTED = 32
"""A level goes through up to so many values one by one, and through all that lies between more."""


class Ahead(NamedTuple):
    """Where on an axis the rows lie that may match, and may sort after a cursor."""

    strays: list[Stretch]
    tie: list[Stretch]
    """Those with just the cursor's value, of which the next level tells."""
    nulls: list[Stretch]
    values: list[Stretch]
    has_other_kinds: bool
    """Whether the strays include all that a schema may convert."""


class Level(NamedTuple):
    axis: Axis
    node: Node | None
    """None for the key as it is stored, by which ties go."""
    descending: bool
    nulls_first: bool
    places: Places | None
    """What a test leaves of it."""

    @property
    def direction(self) -> str:
        return " DESC" if self.descending else ""

    def regions(self, above: Sequence[Sql], stretches: Sequence[Stretch]) -> list[Sql]:
        return regions(above, self.axis, stretches)

    def beyond(self, stretches: Sequence[Stretch], here: Stretch) -> list[Stretch]:
        """What comes after `here`, in its direction."""
        if self.descending:
            return within(stretches, BOTTOM, here[0])
        return within(stretches, here[1], TOP)

    def ahead(self, cursor: Cursor) -> Ahead:
        axis = self.axis
        whole = self._whole()
        if not cursor:
            return whole
        strays, _, nulls, values, has_other_kinds = whole
        value = cursor[0]
        if value is None:
            tie, nulls = nulls, []
            if not axis.sees_nulls:
                strays, has_other_kinds = merged([*strays, *values]), True
            if not (axis.sees_nulls and self.nulls_first):
                values = []
        else:
            if self.nulls_first:
                nulls = []
            here = axis.around(value)
            if here is None:
                return whole._replace(nulls=nulls)
            if axis.converts:
                own = axis.kinds[kind_of(value)]
                strays, has_other_kinds = merged([*strays, *outside(values, *own)]), True
                values = within(values, *own)
            tie, values = within(values, *here), self.beyond(values, here)
            if not axis.is_exact(value):
                strays, tie = [*strays, *tie], []
        is_past_the_tie = len(cursor) == 1
        return Ahead(strays, [] if is_past_the_tie else tie, nulls, values, has_other_kinds)

    def _whole(self) -> Ahead:
        axis, places = self.axis, self.places
        if places is None:
            return Ahead(axis.strays, [], axis.nulls, axis.values, has_other_kinds=False)
        values = sorted([*map(point, places.points), *places.stretches])
        if len(places.points) > MOST_LISTED:
            values = axis.covering(values)
        return Ahead(places.strays, [], places.nulls, values, places.has_other_kinds)


def regions(above: Sequence[Sql], axis: Axis, stretches: Sequence[Stretch]) -> list[Sql]:
    """Each of the stretches, within each of the regions of the columns before it in an index."""
    if not stretches:
        return []
    conditions = [lies_in(axis.sql, stretch) for stretch in stretches]
    if len(above) == 1 and above[0] is EVERYWHERE:
        return conditions
    return [both(region, condition) for region in above for condition in conditions]


def regions_after(above: Sequence[Sql], levels: Sequence[Level], cursor: Cursor) -> list[Sql]:
    """For a read in no order: all but the rows that surely sort before a cursor."""
    if not levels or not cursor or not above:
        return list(above)
    level = levels[0]
    ahead = level.ahead(cursor)
    later = level.regions(above, merged([*ahead.strays, *ahead.nulls, *ahead.values]))
    return later + regions_after(level.regions(above, ahead.tie), levels[1:], cursor[1:])
