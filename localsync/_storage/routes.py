"""Chooses how to read a query's candidates: by which index or by the key, and whether in order."""

import sqlite3
from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass, field
from typing import TypeAlias

from localsync._query.cursors import Cursor
from localsync._query.head import Head
from localsync._query.narrowing import Both, Either, Narrowing, Points, Span, conjuncts, is_not_null
from localsync._storage import columns
from localsync._storage.axes import Axis, Places, axis_of, key_axis
from localsync._storage.levels import MOST_LISTED, Level, regions, regions_after
from localsync._storage.prefilter import Prefilter
from localsync._storage.statements import Statement, Statements
from localsync._storage.stretches import EVERYWHERE, Sql, both, is_among, point, unindexed
from localsync._storage.walks import Order, Sort, Walk
from localsync._values.records import RowCodec

KEY = "key"
"""Stands for the key's column, and for its index."""

_FEW_KEYS = 32  # which are read sooner than another route is weighed
_MOST_MERGED = 32  # combinations of values whose entries one walk reads side by side
_MOST_COMBINED = 1000  # combinations that the values of a further term may multiply to
_MOST_REGIONS = 8  # that a further term is sought in
_PROBES = (4, 32, 256, 2048)  # how far routes are counted, until one ends sooner
_DENSE = 16  # a walk that meets a match in so many rows is not worth weighing further

_Layout: TypeAlias = tuple[str, tuple[str, ...]]
"""An index's name, and the digests of all that it sorts by."""


@dataclass(slots=True)
class _Test:
    """The best that a query says of one axis."""

    part: Points | Span
    axis: Axis
    places: Places


@dataclass(slots=True)
class _Route:
    """A way to every match: the rows of `regions`, and those of `strays`."""

    index: str | None
    regions: list[Sql] = field(default_factory=lambda: [EVERYWHERE])
    strays: list[Sql] = field(default_factory=list)
    served: set[Narrowing] = field(default_factory=set)
    """The tests that it seeks by."""
    levels: list[Level] = field(default_factory=list)
    """The order that its index has within those regions."""


class Routes:
    def __init__(
        self, codec: RowCodec, head: Head, indexes: Collection[str], statements: Statements
    ) -> None:
        self._codec = codec
        self._head = head
        self._indexes = indexes
        self._statements = statements
        self._key = key_axis(codec)
        self._parts = conjuncts(head.narrowing)
        self._tests = self._best_tests()
        self._term_axes = [axis_of(codec, term.node) for term in head.terms]
        self.index: str | None = None
        """The one that was chosen, unless that is left to SQLite."""
        self.order: Order | None = None

    def choose(self, sql: sqlite3.Connection) -> Iterator[Statement]:
        """Statements that together give all the candidates. Under a limit, they try for order."""
        head = self._head
        by_key = self._tests.get(KEY)
        if by_key is not None and _breadth(by_key.part) <= _FEW_KEYS:
            return self._read_whole(self._finding(KEY, [KEY]))
        layouts = self._layouts()
        findings = self._findings(layouts) if self._parts else []
        walk = None
        if head.need is not None or head.after is not None:
            walks = [self._walk(name, digests) for name, digests in layouts]
            walk = max(filter(None, walks), key=_merit, default=None)
        if walk is not None:
            rivals = [each for each in _telling(findings) if not each.served <= walk.served]
            small = self._rather_than_walk(sql, rivals) if rivals else None
            if small is not None:
                return self._read_whole(small)
            return self._read_in_order(sql, walk)
        route = findings[0] if findings else _Route(None)
        if len(findings) > 1:
            route = self._with_few_rows(sql, findings, _PROBES) or route
        if head.need is None:
            return self._read_whole(route)
        return self._read_sorted(route)

    def counts(self, sql: sqlite3.Connection, most: int) -> list[int]:
        return [self._count(sql, route, most) for route in self._findings(self._layouts())]

    # The routes that there are

    def _best_tests(self) -> dict[str, _Test]:
        best: dict[str, _Test] = {}
        for part in sorted(self._head.tests, key=_breadth):
            axis = axis_of(self._codec, part.node)
            if axis is not None and axis.digest not in best:
                places = axis.places(part)
                if places is not None:
                    best[axis.digest] = _Test(part, axis, places)
        return best

    def _layouts(self) -> list[_Layout]:
        """The key, and each index that begins with something that the query names."""
        named = {*self._tests, *(axis.digest for axis in self._term_axes if axis is not None)}
        found: list[_Layout] = [] if self._key is None else [(KEY, (KEY,))]
        for name in self._indexes:
            digests = columns.digests_in(name)
            if digests[0] in named:
                found.append((name, (*digests, KEY)))
        return sorted(found, key=lambda layout: len(layout[1]))

    def _findings(self, layouts: Sequence[_Layout]) -> list[_Route]:
        """The routes in no order that no other surely beats, the likeliest first."""
        routes = [self._finding(name, each) for name, each in layouts if each[0] in self._tests]
        found: list[_Route] = []
        for route in sorted(routes, key=_merit, reverse=True):
            if not any(route.served <= better.served for better in found):
                found.append(route)
        for part in self._parts:
            if isinstance(part, Either) and len(found) < _MOST_REGIONS:
                prefilter = Prefilter(self._codec, self._indexes)
                if prefilter.is_indexed(part) and (condition := prefilter.condition(part)):
                    found.append(_Route(None, [condition], served={part}))
        return _telling(found) or found

    def _finding(self, name: str, digests: Sequence[str]) -> _Route:
        """By equalities on an index's first columns, and a range on the next."""
        route = _Route(name)
        combinations = 1
        for digest in digests:
            test = self._tests.get(digest)
            if test is None or len(route.regions) > _MOST_REGIONS:
                break
            if route.served and is_not_null(test.part):
                break  # or it would rival an index whose next column has a real range
            axis, places = test.axis, test.places
            count = max(len(places.points), 1)
            if min(combinations, count) > 1 and combinations * count > _MOST_COMBINED:
                break
            combinations *= count
            above = route.regions
            route.strays += regions(above, axis, places.strays)
            route.regions = regions(above, axis, [*places.stretches, *places.nulls])
            if places.points:
                listed = is_among(axis.sql, places.points)
                route.regions += [both(region, listed) for region in above]
            route.served.add(test.part)
            if places.stretches:
                break
        return route

    def _walk(self, name: str, digests: Sequence[str]) -> _Route | None:
        """An index in the query's order, within the equalities on its first columns."""
        first = self._term_axes[0] if self._term_axes else self._key
        if first is None or first.digest not in digests:
            return None
        pinned = digests.index(first.digest)
        route = _Route(name)
        for digest in digests[:pinned]:
            test = self._tests.get(digest)
            if test is None or test.places.stretches:
                return None
            ties = [*map(point, test.places.points), *test.places.nulls]
            if len(route.regions) * len(ties) > _MOST_MERGED:
                return None
            route.strays += regions(route.regions, test.axis, test.places.strays)
            route.regions = regions(route.regions, test.axis, ties)
            route.served.add(test.part)
        route.levels = self._levels(digests[pinned:])
        bounding = self._tests.get(first.digest)
        if bounding is not None and len(bounding.places.points) <= MOST_LISTED:
            route.served.add(bounding.part)
        return route

    def _levels(self, digests: Sequence[str]) -> list[Level]:
        """For as many terms as an index goes on to sort by, and then for its ties."""
        terms = self._head.terms
        levels: list[Level] = []
        for term, axis, digest in zip(terms, self._term_axes, digests, strict=False):
            if axis is None or axis.digest != digest:
                return levels
            places = self._places(digest)
            levels.append(Level(axis, term.node, term.descending, term.nulls_first, places))
        if len(terms) == len(digests) - 1 and self._key is not None:
            descending = bool(terms) and terms[-1].descending
            levels.append(Level(self._key, None, descending, True, self._places(KEY)))
        return levels

    def _places(self, digest: str) -> Places | None:
        test = self._tests.get(digest)
        return None if test is None else test.places

    def _rather_than_walk(self, sql: sqlite3.Connection, rivals: Sequence[_Route]) -> _Route | None:
        found = self._with_few_rows(sql, rivals, _PROBES[:1])
        if found is not None or self._first_keys_suffice(sql):
            return found
        return self._with_few_rows(sql, rivals, _PROBES[1:])

    def _first_keys_suffice(self, sql: sqlite3.Connection) -> bool:
        """Whether a query that goes by key finds enough among the store's first few rows."""
        head = self._head
        if head.terms or head.need is None or head.need * _DENSE > _PROBES[-1]:
            return False
        test = Prefilter(self._codec, ()).condition(head.narrowing)
        if test is None:
            return False
        count = self._statements.count_among_first(head.need * _DENSE, test, head.need)
        return bool(sql.execute(*count).fetchall()[0][0] == head.need)

    def _with_few_rows(
        self, sql: sqlite3.Connection, routes: Sequence[_Route], limits: Sequence[int]
    ) -> _Route | None:
        for most in limits:
            for route in routes:
                if self._count(sql, route, most) < most:
                    return route
        return None

    def _count(self, sql: sqlite3.Connection, route: _Route, most: int) -> int:
        self._seek_by(route)
        counts = self._statements.counts([*route.strays, *route.regions], most)
        return sum(sql.execute(*count).fetchall()[0][0] for count in counts)

    # Taking one

    def _seek_by(self, route: _Route) -> None:
        self._statements.index = None if route.index == KEY else route.index

    def _take(self, route: _Route) -> None:
        self.index = route.index
        self._seek_by(route)
        rest = [part for part in self._parts if part not in route.served]
        if rest:
            condition = Prefilter(self._codec, ()).condition(Both(rest))
            if condition is not None:
                self._statements.filter = unindexed(condition)

    def _read_whole(self, route: _Route) -> Iterator[Statement]:
        self._take(route)
        return self._statements.unordered([*route.strays, *route.regions])

    def _read_in_order(self, sql: sqlite3.Connection, route: _Route) -> Iterator[Statement]:
        self._take(route)
        if self._head.need is None:
            after = regions_after(route.regions, route.levels, self._cursor())
            return self._statements.unordered([*route.strays, *after])
        self.order = walk = Walk(self._statements, route.regions, route.levels, sql)
        return walk.statements(self._cursor(), route.strays, self._head.need)

    def _read_sorted(self, route: _Route) -> Iterator[Statement]:
        self._take(route)
        within = [*route.strays, *route.regions]
        first = self._term_axes[0] if self._term_axes else None
        if first is None or len(self._statements.batches(within)) > 1:
            return self._statements.unordered(within)
        levels = self._levels((first.digest, KEY))
        if levels[-1].descending != levels[0].descending:
            del levels[1:]
        self.order = sort = Sort(self._statements, within, levels)
        return sort.statements(self._cursor())

    def _cursor(self) -> Cursor:
        cursor = self._head.after or ()
        last = self._term_axes[-1] if self._term_axes else None
        if last is not None and last.is_key:
            return cursor[: len(self._term_axes)]  # or it would have the key twice
        return cursor


def _telling(routes: Sequence[_Route]) -> list[_Route]:
    """Less those that only pass over nulls. Such a route has most rows, as a rule."""
    return [route for route in routes if not all(map(is_not_null, route.served))]


def _breadth(test: Points | Span) -> float:
    return len(test.values) if isinstance(test, Points) else float("inf")


def _merit(route: _Route) -> tuple[int, int, int]:
    equalities = sum(isinstance(part, Points) for part in route.served)
    return equalities, len(route.served), len(route.levels)
