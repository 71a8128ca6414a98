"""How many rows the sides of a query's joins have, by which one leads and another is looked up."""

import math
from collections.abc import Sequence

from localsync._live.origins import Origin
from localsync._query import planner
from localsync._query.arranging import Flow
from localsync._query.head import Head
from localsync._query.narrowing import Points
from localsync._query.nodes import Node
from localsync._query.sources import Plan
from localsync._query.table import key_node

# How many rows of an on-demand store a test is taken to leave, unless they were counted.
_BY_EQUALITY, _BY_RANGE = 100, 10_000

_FEW = 32  # a side with no more rows leads, and none is counted
_COUNTS = (32, 256, 2048, 16_384)  # how far sides are counted, until one ends sooner


class Weighing:
    def __init__(self) -> None:
        self._counted: dict[Head, float] = {}
        self._examined = 0

    @property
    def plan(self) -> Plan:
        return Plan(None, self._examined)

    async def count(self, flow: Flow) -> None:
        """Find the smallest of several narrowed sides, at a cost that goes by its size."""
        rivals = flow.narrowed_collections
        if len(rivals) < 2 or self._smallest(rivals) <= _FEW:
            return
        stored = [(rival.start, rival.head) for rival in rivals if rival.start.state.on_demand]
        for most in _COUNTS:
            for origin, head in stored:
                guess = _guess(origin, head)
                if guess < math.inf:  # or no index has its rows
                    rows = await self._count(origin, head, most)
                    self._counted[head] = rows if rows < most else max(most, guess)
            if self._smallest(rivals) < most:
                return

    # What the assembly asks

    def estimate(self, origin: Origin, head: Head) -> float:
        if not origin.state.on_demand:
            return planner.estimate(origin.state.rows.view, head)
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

    async def _count(self, origin: Origin, head: Head, most: int) -> int:
        await origin.searchable.define(origin.state)
        async with origin.searchable.snapshot() as snapshot:
            counts = await snapshot.count_candidates(origin.state, head, most)
        self._examined += sum(counts)
        return min(counts, default=most)


def _guess(origin: Origin, head: Head) -> float:
    key = origin.state.codec.key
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
