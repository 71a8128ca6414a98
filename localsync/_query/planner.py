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
    ordering = table.indexes.get(first.node.signature) if first else None
    if first is not None and ordering is not None and want is not None:
        low, high = _bounds(ordering, narrowing)
        within = ordering.count(low, high)
        candidates = within if ranges is None else sum(ranges.values())
        # If matches are spread evenly, a walk in order meets one in every within / candidates.
        if candidates >= within or want * within < candidates * candidates:
            walk = _in_order(ordering, first, low, high, resume)
            return Access(walk, ordering.node.text, ordered=True)
    if ranges is None:
        return Access(table.records)
    keys = dict.fromkeys(chain.from_iterable(index.keys(low, high) for index, low, high in ranges))
    return Access(keys, ", ".join(dict.fromkeys(index.node.text for index, _, _ in ranges)) or None)


def _ranges(table: Table, whole: Narrowing | None) -> _Ranges | None:
    @cache
    def visit(part: Narrowing) -> _Ranges | None:
        if isinstance(part, Points | Span):
            if (index := table.indexes.get(part.node.signature)) is None:
                return None
            return {(index, low, high): index.count(low, high) for low, high in _edges(part)}
        found = [ranges for ranges in map(visit, part.parts) if ranges is not None]
        if isinstance(part, Both):
            return min(found, key=lambda ranges: sum(ranges.values()), default=None)
        if len(found) < len(part.parts):
            return None
        return dict(chain.from_iterable(ranges.items() for ranges in found))

    return None if whole is None else visit(whole)


def _edges(part: Points | Span) -> list[tuple[Edge, Edge]]:
    return [part.edges] if isinstance(part, Span) else [(before(v), after(v)) for v in part.values]


def _bounds(index: OrderedIndex, narrowing: Narrowing | None) -> tuple[Edge, Edge]:
    low, high = START, END
    for part in conjuncts(narrowing):
        if isinstance(part, Points | Span) and part.node.signature == index.node.signature:
            edges = _edges(part)
            low = max(low, min((edge for edge, _ in edges), default=END))
            high = min(high, max((edge for _, edge in edges), default=START))
    return low, high


def _in_order(
    index: OrderedIndex, term: Term, low: Edge, high: Edge, resume: Edge | None
) -> Iterator[Key]:
    nulls, others = (low, min(high, after(None))), (max(low, after(None)), high)
    stretches = [nulls, others] if term.nulls_first else [others, nulls]
    if resume is not None:
        if (resume <= after(None)) != term.nulls_first:
            del stretches[0]
        low, high = stretches[0]
        stretches[0] = (low, min(high, resume)) if term.descending else (max(low, resume), high)
    return chain.from_iterable(index.keys(*ends, reverse=term.descending) for ends in stretches)
