"""Makes a query's running steps, and chooses which side of each join is looked up."""

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple, Protocol, TypeAlias

from localsync._query import operators
from localsync._query.arranging import Flow, Side, Step
from localsync._query.groups import Groups
from localsync._query.head import Head
from localsync._query.joins import Demand, Join
from localsync._query.lookups import Lookup
from localsync._query.nodes import Node
from localsync._query.operators import Changes, Distinct, Operator, Window
from localsync._query.ranks import ranker

Pull: TypeAlias = Callable[[], Changes]
"""Gives what has changed since it was last called."""


class Sources(Protocol):
    """The collections that a query reads, each known by its `origin`."""

    def open(self, origin: Any, head: Head, lookup: Lookup | None) -> Pull:
        """Begin to read the matches of a head; with a lookup, only those that it wants."""

    def open_count(self, origin: Any) -> Callable[[], int] | None:
        """Begin to count its rows, if that can be done without reading them."""


class Scales(Protocol):
    """What is known of those collections, to choose which side of a join is looked up."""

    def estimate(self, origin: Any, head: Head) -> float:
        """About how many rows it would examine for this head, with no limit."""

    def finds_by(self, origin: Any, head: Head, terms: Sequence[Node]) -> bool:
        """Whether its key or an index finds the matches that have given values for these."""


class Holder(Protocol):
    """A running step that keeps rows."""

    def take_rows(self) -> list[Any]:
        """All that it keeps, when it will not be run again."""


class _Route(NamedTuple):
    """The way to the collection in a flow that can be looked up."""

    sides: tuple[int, ...]
    """Which side to take at each join."""
    terms: dict[int, Node]
    """Those of the terms asked for that it has, by their places, as it reads them."""


class _LookedUp(NamedTuple):
    sides: tuple[int, ...]
    lookup: Lookup


class Assembly:
    def __init__(self, sources: Sources, scales: Scales) -> None:
        self._sources = sources
        self._scales = scales
        self.joins: list[Join] = []
        self.holders: list[Holder] = []

    def pull_of(self, flow: Flow, *, once: bool, looked_up: _LookedUp | None = None) -> Pull:
        """`once` promises that the source gives no key twice, unless a `limit` follows it."""
        if flow.sides:
            pull_start, steps = self._join(flow.sides, looked_up), flow.steps
        else:
            pull_start, steps = self._read(flow, looked_up)
        if not steps:
            return pull_start
        running = []
        for step in steps:
            running.append(_operator(step, once))
            once = once and step[0] in ("where", "after", "select", "order")
        self.holders += [each for each in running if isinstance(each, Window | Groups | Distinct)]

        def pull() -> Changes:
            changes = pull_start()
            for operator in running:
                changes = operator(changes)
            return changes

        return pull

    def _read(self, flow: Flow, looked_up: _LookedUp | None) -> tuple[Pull, tuple[Step, ...]]:
        """A collection's source, and the steps that are left."""
        head, steps = flow.split
        if head.where is None and steps and _only_counts(steps[0]):
            count = self._sources.open_count(flow.start)
            if count is not None:
                _, _, results = steps[0]
                return operators.counted(results, count), steps[1:]
        return self._sources.open(flow.start, head, looked_up and looked_up.lookup), steps

    def _join(self, sides: Sequence[Side], looked_up: _LookedUp | None) -> Pull:
        """A side that is itself looked up, for a later join, has few rows and so leads this one."""
        lookups: list[_LookedUp | None] = [None, None]
        if looked_up is None:
            leaders = self._leaders(sides)
        else:
            leaders = [looked_up.sides[0]]
            lookups[leaders[0]] = looked_up._replace(sides=looked_up.sides[1:])
        demand = None
        for leader in leaders:
            other = sides[1 - leader]
            route = (
                None if other.input.kept else self._route(other, dict(enumerate(other.input.on)))
            )
            if route is not None:
                lookup = Lookup(tuple(route.terms.values()))
                lookups[1 - leader] = _LookedUp(route.sides, lookup)
                on = sides[leader].input.on
                demand = Demand(leader == 0, [on[place] for place in route.terms], lookup)
                break
        left, right = (
            self.pull_of(side.flow, once=False, looked_up=lookup)
            for side, lookup in zip(sides, lookups, strict=True)
        )
        join = Join(sides[0].input, sides[1].input, left, right, demand)
        self.joins.append(join)
        self.holders.append(join)
        return join.pull

    def _leaders(self, sides: Sequence[Side]) -> list[int]:
        """The sides that are worth looking the other up for, the smaller first."""
        narrowed = [place for place, side in enumerate(sides) if side.flow.is_narrowed]
        if len(narrowed) < len(sides):
            return narrowed
        return sorted(narrowed, key=lambda place: self._estimate(sides[place].flow))

    def _estimate(self, flow: Flow) -> float:
        if not flow.sides:
            return min(self._scales.estimate(flow.start, flow.head), flow.limit)
        narrowed = [self._estimate(side.flow) for side in flow.sides if side.flow.is_narrowed]
        return min([*narrowed, flow.limit])

    def _route(self, side: Side, terms: dict[int, Node]) -> _Route | None:
        """`terms` read the row of the join that this is a side of."""
        flow = side.flow
        converted = {place: side.own_terms(node) for place, node in terms.items()}
        own = {place: node for place, node in converted.items() if node is not None}
        if not own or not flow.takes_rows_one_by_one:
            return None
        if not flow.sides:
            is_served = self._scales.finds_by(flow.start, flow.head, list(own.values()))
            return _Route((), own) if is_served else None
        for place, inner in enumerate(flow.sides):
            route = None if flow.sides[1 - place].input.kept else self._route(inner, own)
            if route is not None:
                return route._replace(sides=(place, *route.sides))
        return None


def _only_counts(step: Step) -> bool:
    if step[0] != "groups":
        return False
    _, by, results = step
    return not by and not any(leaf.args for node in results.values() for leaf in node.leaves())


def _operator(step: Step, once: bool) -> Operator:
    match step:
        case ("where" | "after", predicate):
            return operators.where(predicate)
        case ("select", fields):
            return operators.select(fields)
        case ("order", terms):
            return operators.order(ranker(terms))
        case ("window", start, stop):
            return Window(start, stop, once=once)
        case ("groups", by, results):
            return Groups(by, results, once=once)
    return Distinct(once=once)
