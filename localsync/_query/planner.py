"""Chooses how to read a table in memory: by key, through which indexes, and whether in order."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from functools import cache
from itertools import chain
from typing import TypeAlias

from localsync._query.head import Head
from localsync._query.indexes import END, START, Edge, OrderedIndex, after, before
from localsync._query.narrowing import Either, Narrowing, Points, Span, conjuncts
from localsync._query.table import Table
from localsync._query.walks import Level, Section, Walk
from localsync._values.keys import Key

Test: TypeAlias = Points | Span

_MOST_MERGED = 64  # combinations of values whose entries one walk reads side by side
_MOST_COMBINED = 1000  # combinations that the values of a further term may multiply to


@dataclass(frozen=True, eq=False)
class _Found:
    """Keys that one index has for some tests. They can be read once."""

    index: str
    size: int
    keys: Iterable[Key]


_Finding: TypeAlias = dict[_Found, None]
"""Together, they include every match."""


@dataclass(frozen=True)
class Access:
    """The keys to look at, or a walk that gives them in order; and the indexes behind that."""

    index: str | None
    keys: Iterable[Key] = ()
    walk: Walk | None = None


def plan(table: Table, head: Head, want: int | None) -> Access:
    """A way to every match. `want` is how many are needed from the start of the order."""
    walks = []
    if want is not None or head.after is not None:
        for walk, is_direct in _walks(table, head):
            if is_direct:
                return Access(_name(table, walk.section.index), walk=walk)
            walks.append((walk.section.count(walk.low, walk.high), -len(walk.levels), walk))

    finding = _find(table, head.narrowing)
    if walks:
        within, _, walk = min(walks, key=lambda found: found[:2])
        candidates = within if finding is None else _size(finding)
        # If matches are spread evenly, a walk in order meets one in every within / candidates.
        # So it reads want * within / candidates rows, where the other way reads every candidate.
        if candidates >= within or (want is not None and want * within < candidates * candidates):
            return Access(_name(table, walk.section.index), walk=walk)
    if finding is None:
        return Access(None, table.records)
    # The parts may overlap and share an index, so a dict keeps each key and each name once.
    names = dict.fromkeys(found.index for found in finding)
    keys = dict.fromkeys(chain.from_iterable(found.keys for found in finding))
    return Access(", ".join(names) or None, keys)


def direct_walk(table: Table, head: Head) -> Walk | None:
    """One that no other way could beat, as it is in order and uses all that the filter tells."""
    return next((walk for walk, is_direct in _walks(table, head) if is_direct), None)


def estimate(table: Table, head: Head) -> int:
    """No more rows than this match."""
    finding = _find(table, head.narrowing)
    return len(table.records) if finding is None else _size(finding)


def wants_keys_in_order(table: Table, head: Head) -> bool:
    """Whether the table's keys should be sorted for this query, and kept so from then on."""
    by_key = table.key_signature
    indexed = {index.terms[0].signature for index in list(table.indexes.values()) if index.terms}
    for test in head.tests:
        is_served = test.node.signature == by_key or test.node.signature in indexed
        if is_served and isinstance(test, Points):
            return False
    if any(test.node.signature == by_key for test in head.tests):
        return True
    if head.need is None and head.after is None:
        return False
    return not head.terms or head.terms[0].node.signature == by_key


def _name(table: Table, index: OrderedIndex) -> str:
    return index.name if index.terms else table.key_name


def _size(finding: _Finding) -> int:
    return sum(found.size for found in finding)


def _signatures(table: Table, index: OrderedIndex) -> list[str | None]:
    """Of all that an index sorts by. The key comes last, as None if no field stands for it."""
    return [*(node.signature for node in index.terms), table.key_signature]


# Finding the candidates, in any order


def _find(table: Table, whole: Narrowing | None) -> _Finding | None:
    """The fewest entries that hold every match, or None if the indexes cannot tell."""
    if whole is None:
        return None
    indexes = list(table.indexes.values())

    @cache  # a part that is used twice is visited once
    def visit(part: Narrowing) -> _Finding | None:
        if isinstance(part, Either):
            union: _Finding = {}
            for finding in map(visit, part.parts):
                if finding is None:  # any row may match by the part that has no index
                    return None
                union |= finding
            return union
        tests = [inner for inner in conjuncts(part) if isinstance(inner, Points | Span)]
        ways = [_by_key(table, tests), *(_in_index(table, index, tests) for index in indexes)]
        findings = [{found: None} for found in ways if found is not None]
        for inner in conjuncts(part):
            if isinstance(inner, Either) and (finding := visit(inner)) is not None:
                findings.append(finding)
        return min(findings, key=_size, default=None)

    return visit(whole)


def _by_key(table: Table, tests: Sequence[Test]) -> _Found | None:
    points = _fewest_points(tests, table.key_signature)
    if points is None:
        return None
    keys = table.keys_equal_to(points.values)
    return _Found(table.key_name, len(keys), keys)


def _in_index(table: Table, index: OrderedIndex, tests: Sequence[Test]) -> _Found | None:
    """By equalities on its first terms, and a range on the next."""
    signatures = _signatures(table, index)
    section, pinned = _section(index, signatures, tests, most=_MOST_COMBINED)
    low, high, bounding = _bounds(tests, signatures[pinned])
    if not pinned and not bounding:
        return None
    return _Found(_name(table, index), section.count(low, high), section.keys(low, high))


def _section(
    index: OrderedIndex,
    signatures: Sequence[str | None],
    tests: Sequence[Test],
    *,
    most: int,
    until: str | None = None,
) -> tuple[Section, int]:
    """The part that equalities on its first terms leave, and the number of those terms."""
    starts: list[Edge] = [START]
    pinned = 0
    for signature in signatures[:-1]:
        points = _fewest_points(tests, signature)
        if points is None or signature == until:
            break
        edges = dict.fromkeys(map(before, points.values))
        if min(len(starts), len(edges)) > 1 and len(starts) * len(edges) > most:
            break
        starts = [start + edge for start in starts for edge in edges]
        pinned += 1
    return Section(index, starts), pinned


def _fewest_points(tests: Sequence[Test], signature: str | None) -> Points | None:
    found = [t for t in tests if isinstance(t, Points) and t.node.signature == signature]
    return min(found, key=lambda points: len(points.values), default=None)


def _bounds(tests: Sequence[Test], signature: str | None) -> tuple[Edge, Edge, list[Test]]:
    """The one stretch of an expression's values outside which nothing matches, and by what."""
    low, high = START, END
    bounding = [test for test in tests if test.node.signature == signature]
    for test in bounding:
        if isinstance(test, Span):
            lowest, highest = test.edges
        else:
            lowest = min(map(before, test.values), default=END)
            highest = max(map(after, test.values), default=START)
        low, high = max(low, lowest), min(high, highest)
    return low, high, bounding


# Walking in order


def _walks(table: Table, head: Head) -> Iterator[tuple[Walk, bool]]:
    """Each index that has the query's order, and whether its walk is direct."""
    tests = head.tests
    first = head.terms[0].node.signature if head.terms else None
    for index in list(table.indexes.values()):  # another thread may add one
        signatures = _signatures(table, index)
        section, pinned = _section(index, signatures, tests, most=_MOST_MERGED, until=first)
        levels = _levels(table, head, signatures[pinned:])
        if not levels or len(section.starts) > _MOST_MERGED:
            continue
        low, high, bounding = _bounds(tests, signatures[pinned])
        used = pinned + sum(isinstance(test, Span) or len(test.values) == 1 for test in bounding)
        walk = Walk(section, levels, low, high)
        yield walk, walk.is_exact and used == len(conjuncts(head.narrowing))


def _levels(table: Table, head: Head, signatures: Sequence[str | None]) -> list[Level]:
    """For as many of the query's terms as an index goes on to sort by, and then for its ties."""
    levels: list[Level] = []
    for term, signature in zip(head.terms, signatures, strict=False):
        if term.node.signature != signature:
            return levels
        is_key = len(levels) == len(signatures) - 1
        levels.append(Level(term.descending, term.nulls_first, is_key))
    # The key in a user's cursor is as the schema gives it, which may not be as it is stored.
    can_seek_a_key = head.after is None or table.shows_its_keys
    if len(head.terms) == len(signatures) - 1 and can_seek_a_key:
        descending = bool(head.terms) and head.terms[-1].descending
        levels.append(Level(descending, nulls_first=True, is_key=True))
    return levels
