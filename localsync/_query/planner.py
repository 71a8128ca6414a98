"""Chooses how to read a table in memory: through which indexes, and whether in order."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from functools import cache
from itertools import chain

from localsync._query.indexes import END, START, Edge, OrderedIndex, after, before
from localsync._query.narrowing import Both, Narrowing, Points, Span, conjuncts
from localsync._query.ranks import Term
from localsync._query.table import Table
from localsync._values.keys import Key

_Ranges = dict[tuple[OrderedIndex, Edge, Edge], int]
"""Stretches of indexes, each with its number of entries."""


@dataclass(frozen=True)
class Access:
    """The keys to look at, and the indexes that found them."""

    keys: Iterable[Key]
    index: str | None = None
    ordered: bool = False
    """Whether the keys come in the order of the first term."""


def plan(
    table: Table,
    narrowing: Narrowing | None,
    first: Term | None,
    want: int | None,
    resume: Edge | None = None,
) -> Access:
    """Keys that include every match. `want` is how many are needed from the start of the order.

    Keys that come in order start at `resume`.
    """
    if not table.indexes:
        return Access(table.records)
    ranges = _ranges(table, narrowing)
    if first is not None and want is not None and first.node.signature in table.indexes:
        ordering = table.indexes[first.node.signature]
        low, high = _bounds(ordering, narrowing)
        within = ordering.count(low, high)
        candidates = within if ranges is None else sum(ranges.values())
        # If matches are spread evenly, a walk in order meets one in every within / candidates.
        # So it reads want * within / candidates rows, where the other way reads every candidate.
        if candidates >= within or want * within < candidates * candidates:
            walk = _in_order(ordering, first, low, high, resume)
            return Access(walk, ordering.node.text, ordered=True)
    if ranges is None:
        return Access(table.records)
    return _through(ranges)


def _through(ranges: _Ranges) -> Access:
    """Stretches may overlap and share an index, so a dict keeps each key and each name once."""
    keys = chain.from_iterable(index.keys(low, high) for index, low, high in ranges)
    names = dict.fromkeys(index.node.text for index, _, _ in ranges)
    return Access(dict.fromkeys(keys), ", ".join(names) if names else None)


def _ranges(table: Table, whole: Narrowing | None) -> _Ranges | None:
    """The fewest entries that hold every match, or None if the indexes cannot tell."""

    @cache  # a part that is used twice is visited once
    def visit(part: Narrowing) -> _Ranges | None:
        if isinstance(part, Points | Span):
            index = table.indexes.get(part.node.signature)
            if index is None:
                return None
            return {(index, low, high): index.count(low, high) for low, high in _edges(part)}
        found = [ranges for ranges in map(visit, part.parts) if ranges is not None]
        if isinstance(part, Both):
            return min(found, key=lambda ranges: sum(ranges.values()), default=None)
        if len(found) < len(part.parts):  # any row may match by the part that has no index
            return None
        return dict(chain.from_iterable(ranges.items() for ranges in found))

    return None if whole is None else visit(whole)


def _edges(part: Points | Span) -> list[tuple[Edge, Edge]]:
    if isinstance(part, Span):
        return [part.edges]
    return [(before(value), after(value)) for value in part.values]


def _bounds(index: OrderedIndex, narrowing: Narrowing | None) -> tuple[Edge, Edge]:
    """The one stretch of this index outside which nothing matches."""
    low, high = START, END
    for part in conjuncts(narrowing):
        if isinstance(part, Points | Span) and part.node.signature == index.node.signature:
            edges = _edges(part)
            lowest = min((start for start, _ in edges), default=END)
            highest = max((end for _, end in edges), default=START)
            low = max(low, lowest)
            high = min(high, highest)
    return low, high


def _in_order(
    index: OrderedIndex, term: Term, low: Edge, high: Edge, resume: Edge | None
) -> Iterator[Key]:
    """Nulls are first in an index, but a term puts them at either end, so they are read apart."""
    end_of_nulls = after(None)
    nulls = (low, min(high, end_of_nulls))
    others = (max(low, end_of_nulls), high)
    stretches = [nulls, others] if term.nulls_first else [others, nulls]
    if resume is not None:
        resumes_in_nulls = resume <= end_of_nulls
        if resumes_in_nulls != term.nulls_first:  # the first stretch has been read to its end
            del stretches[0]
        low, high = stretches[0]
        if term.descending:
            stretches[0] = (low, min(high, resume))
        else:
            stretches[0] = (max(low, resume), high)
    return chain.from_iterable(index.keys(*ends, reverse=term.descending) for ends in stretches)
