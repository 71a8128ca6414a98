"""Reading an index in a query's order, whatever its directions and wherever it puts the nulls."""

import heapq
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from itertools import chain
from operator import itemgetter
from typing import NamedTuple

from localsync._query.cursors import Cursor
from localsync._query.indexes import END, START, Edge, OrderedIndex, after, key_of_entry
from localsync._values.keys import Key
from localsync._values.order import sort_key

_END_OF_NULLS = after(None)


class Section:
    """The entries of an index whose first terms have given values, in the order of the others.

    Edges and entries here are what follows those values.
    """

    def __init__(self, index: OrderedIndex, starts: Sequence[Edge]) -> None:
        """`starts` has the sort keys of each combination of the values."""
        self.index = index
        self.starts = starts
        self.width = len(starts[0]) if starts else 0

    def count(self, low: Edge, high: Edge) -> int:
        return sum(self.index.count(start + low, start + high) for start in self.starts)

    def keys(self, low: Edge, high: Edge) -> Iterator[Key]:
        """In no particular order."""
        index = self.index
        return chain.from_iterable(index.keys(start + low, start + high) for start in self.starts)

    def whole_entries(self, low: Edge, high: Edge, reverse: bool) -> Iterable[Edge]:
        parts = [self.index.entries(at + low, at + high, reverse=reverse) for at in self.starts]
        if len(parts) == 1:
            return parts[0]
        return heapq.merge(*parts, key=itemgetter(slice(self.width, None)), reverse=reverse)

    def positions(self, low: Edge, high: Edge, length: int, reverse: bool) -> Iterator[Edge]:
        """The different beginnings, of this length, that the entries between two edges have."""
        while entry := next(iter(self.whole_entries(low, high, reverse)), None):
            position = entry[self.width : self.width + length]
            yield position
            if reverse:
                high = position
            else:
                low = position + END


class Level(NamedTuple):
    """How to go through the values of one term of an index, or through its keys."""

    descending: bool
    nulls_first: bool
    is_key: bool = False

    def goes_with(self, other: "Level") -> bool:
        """Whether reading straight on in the other's direction gives this one's order too."""
        nulls_are_lowest = self.is_key or self.nulls_first != self.descending
        return self.descending == other.descending and nulls_are_lowest


@dataclass(slots=True)
class Walk:
    """A way through a section, in the order of the query's first terms."""

    section: Section
    levels: list[Level]
    low: Edge
    high: Edge
    """Outside these values of the first level, nothing matches."""

    @property
    def is_exact(self) -> bool:
        """Whether its order is all of the query's, and leaves no ties."""
        return self.levels[-1].is_key

    def runs(self, cursor: Cursor) -> Iterator[Iterable[Key]]:
        """The keys past a cursor, or from the start of the last tie that it is in.

        Unless it is exact, each run is one tie, in no particular order.
        """
        if self.is_exact and len(cursor) == len(self.levels) + 1:
            cursor = cursor[:-1]  # the last term is the key, so the cursor has that twice
        return self._runs((), self.levels, self.low, self.high, cursor)

    def _runs(
        self, above: Edge, levels: list[Level], low: Edge, high: Edge, cursor: Cursor
    ) -> Iterator[Iterable[Key]]:
        """Those of the entries that begin with `above`."""
        level, *deeper = levels
        section, reverse = self.section, level.descending
        is_straight = self.is_exact and all(inner.goes_with(level) for inner in deeper)
        for start, stop in _stretches(level, low, high, cursor, len(levels) if is_straight else 1):
            if is_straight:
                yield map(key_of_entry, section.whole_entries(above + start, above + stop, reverse))
                continue
            for position in section.positions(above + start, above + stop, len(above) + 2, reverse):
                if not deeper:
                    yield section.keys(position, position + END)
                    continue
                holds_cursor = bool(cursor) and position[-2:] == sort_key(cursor[0])
                yield from self._runs(
                    position, deeper, START, END, cursor[1:] if holds_cursor else ()
                )


def _stretches(
    level: Level, low: Edge, high: Edge, cursor: Cursor, depth: int
) -> list[tuple[Edge, Edge]]:
    """What is left to read of a level, as far as the first `depth` items of a cursor tell.

    Nulls are lowest in an index. Where a term puts them at the other end, they are read apart.
    """
    nulls = (low, min(high, _END_OF_NULLS))
    others = (max(low, _END_OF_NULLS), high)
    stretches = [nulls, others] if level.nulls_first else [others, nulls]
    if level.goes_with(level):
        stretches = [(low, high)]
    elif cursor and (cursor[0] is None) != level.nulls_first:
        del stretches[0]  # it has been read to its end
    if cursor:
        tie = tuple(chain.from_iterable(map(sort_key, cursor[:depth])))
        is_past_the_tie = len(cursor) <= depth
        start, stop = stretches[0]
        if level.descending:
            stretches[0] = (start, min(stop, tie if is_past_the_tie else tie + END))
        else:
            stretches[0] = (max(start, tie + END if is_past_the_tie else tie), stop)
    return [(start, stop) for start, stop in stretches if start < stop]
