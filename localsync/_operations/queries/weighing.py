"""How many rows the sides of a query's joins have, by which one leads and another is looked up."""

import math
from collections.abc import Iterator, Sequence
from typing import Any, Protocol

from localsync._query import planner
from localsync._query.arranging import Flow
from localsync._query.head import Head
from localsync._query.indexes import Terms
from localsync._query.narrowing import Points
from localsync._query.nodes import Node
from localsync._query.plans import Plan
from localsync._query.table import Table, key_node
from localsync._values.records import RowCodec

# How many rows of an on-demand store a test is taken to leave, unless they were counted.
_BY_EQUALITY, _BY_RANGE = 100, 10_000

_FEW = 32  # a side with no more rows leads, and none is counted
_COUNTS = (32, 256, 2048, 16_384)  # how far sides are counted, until one ends sooner


class Origin(Protocol):
    @property
    def codec(self) -> RowCodec: ...

    @property
    def table(self) -> Table | None:
        """Its rows, if memory has them all."""

    @property
    def indexes(self) -> list[Terms]:
        """With the key, if that is one field."""


class Weighing:
    def __init__(self) -> None:
        self._counted: dict[Head, float] = {}
        self._examined = 0

    @property
    def plan(self) -> Plan:
        return Plan(None, self._examined)

    def to_count(self, flow: Flow) -> Iterator[tuple[Any, Head, int]]:
        """Find the smallest of several narrowed sides, at a cost that goes by its size.

        The client counts each origin's candidates for the head, up to that number, and must `note`
        them before it goes on.
        """
        rivals = flow.narrowed_collections
        if len(rivals) < 2 or self._smallest(rivals) <= _FEW:
            return
        stored = [(rival.start, rival.head) for rival in rivals if rival.start.table is None]
        for most in _COUNTS:
            for origin, head in stored:
                if _guess(origin, head) < math.inf:  # or no index has its rows
                    yield origin, head, most
            if self._smallest(rivals) < most:
                return

    def note(self, origin: Origin, head: Head, most: int, counts: list[int]) -> None:
        """There is a count for each index that serves the head."""
        self._examined += sum(counts)
        rows = min(counts, default=most)
        self._counted[head] = rows if rows < most else max(most, _guess(origin, head))

    # What the assembly asks

    def estimate(self, origin: Origin, head: Head) -> float:
        if origin.table is not None:
            return planner.estimate(origin.table, head)
        return self._counted[head] if head in self._counted else _guess(origin, head)

    def finds_by(self, origin: Origin, head: Head, terms: Sequence[Node]) -> bool:
        wanted = {node.signature for node in terms}
        pinned = {test.node.signature for test in head.tests if isinstance(test, Points)}
        for index in origin.indexes:
            for node in index:
                if node.signature in wanted:
                    return True
                if node.signature not in pinned:
                    break
        return False

    def _smallest(self, rivals: Sequence[Flow]) -> float:
        return min(min(rival.limit, self.estimate(rival.start, rival.head)) for rival in rivals)


def _guess(origin: Origin, head: Head) -> float:
    key = origin.codec.key
    indexed = {terms[0].signature for terms in origin.indexes}
    sizes = [math.inf]
    for test in head.tests:
        if test.node.signature not in indexed:
            continue
        if not isinstance(test, Points):
            sizes.append(_BY_RANGE)
        elif isinstance(key, str) and test.node.signature == key_node(key).signature:
            sizes.append(len(test.values))
        else:
            sizes.append(len(test.values) * _BY_EQUALITY)
    return min(sizes)
