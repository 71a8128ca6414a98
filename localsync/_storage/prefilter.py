"""A narrowing as a SQL condition that holds for every row that matches, and for few others.

What cannot be said safely, or would make too large a statement, is left out.
"""

from collections.abc import Collection

from localsync._query.narrowing import Both, Either, Narrowing, Points, Span
from localsync._storage import columns
from localsync._storage.axes import MOST_POINTS, axis_of
from localsync._storage.stretches import Sql, is_among, join, lies_in, point
from localsync._values.records import RowCodec

# Within what SQLite 3.40 parses.
_MOST_LEVELS = 4
_MOST_TESTS = 32
# A narrowing can share its parts, so that walking all of it would take exponential time.
_MOST_VISITS = 100 * _MOST_TESTS


class Prefilter:
    """Makes the conditions of one statement, which share its limits."""

    def __init__(self, codec: RowCodec, indexes: Collection[str]) -> None:
        self._codec = codec
        self._first_columns = {columns.digests_in(name)[0] for name in indexes}
        self._indexed: dict[Narrowing, bool] = {}
        self._tests = 0
        self._values = 0
        self._visits = 0

    def is_indexed(self, part: Narrowing) -> bool:
        """Whether the key and the indexes can find the rows."""
        if part not in self._indexed:
            if isinstance(part, Both | Either):
                enough = any if isinstance(part, Both) else all
                self._indexed[part] = enough(map(self.is_indexed, part.parts))
            elif (axis := axis_of(self._codec, part.node)) is not None:
                self._indexed[part] = axis.is_key or axis.digest in self._first_columns
        return self._indexed.get(part, False)

    def condition(self, part: Narrowing | None, level: int = 0) -> Sql | None:
        """It is in parentheses. None lets every row pass."""
        self._visits += 1
        if part is None or level > _MOST_LEVELS or self._tests >= _MOST_TESTS:
            return None
        if isinstance(part, Points | Span):
            return self._test(part) if self._values <= MOST_POINTS else None
        if self._visits > _MOST_VISITS:
            return None
        found = []
        indexed_first = sorted(part.parts, key=lambda inner: not self.is_indexed(inner))
        for inner in indexed_first:
            condition = self.condition(inner, level + 1)
            if condition is not None:
                found.append(condition)
            elif isinstance(part, Either):
                return None  # leaving a part out widens an AND, but would narrow an OR
        if not found:
            return None
        return join("AND" if isinstance(part, Both) else "OR", found)

    def _test(self, part: Points | Span) -> Sql | None:
        axis = axis_of(self._codec, part.node)
        places = None if axis is None else axis.places(part)
        if axis is None or places is None:
            return None
        points, stretches = places.points, [*places.stretches, *places.nulls, *places.strays]
        if self._values + len(points) > MOST_POINTS:
            points, stretches = [], [*axis.covering(list(map(point, points))), *stretches]
        tests = [is_among(axis.sql, points)] if points else []
        tests += [lies_in(axis.sql, stretch) for stretch in stretches]
        condition = join("OR", tests) if tests else Sql("(0)")
        self._tests += 1
        self._values += len(condition.values)
        return condition
