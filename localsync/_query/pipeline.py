"""A query as data, checked as it is built, and its assembly into running steps."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass, replace
from typing import Any, TypeAlias

from localsync._query import operators
from localsync._query.expressions import node_of
from localsync._query.groups import Groups
from localsync._query.joins import Input, Join
from localsync._query.nodes import Node
from localsync._query.operators import Changes, Distinct, Operator, Window
from localsync._query.ranks import Term, ranker
from localsync._query.sources import Head

Step: TypeAlias = tuple[Any, ...]
"""Its name, then its arguments."""

OpenSource: TypeAlias = Callable[[Any, Head], Callable[[], Changes]]
"""Begins to read a collection. What it returns gives the changes since it was last called."""

_JOINS = {
    "inner": (False, False),
    "left": (True, False),
    "right": (False, True),
    "full": (True, True),
}


@dataclass(frozen=True)
class Pipeline:
    origin: Any
    """The collection that it reads, which means nothing here."""
    name: str
    steps: tuple[Step, ...] = ()
    fields: tuple[str, ...] | None = None
    """The top-level fields, once a step has fixed them."""
    joined: bool = False

    def where(self, expr: object) -> Pipeline:
        return self._then("where", self._node(expr, "where"))

    def select(self, exprs: Mapping[str, object]) -> Pipeline:
        if not exprs:
            raise TypeError("select takes the fields to make, as in select(title=F.text)")
        step = self._then("select", self.nodes(exprs, "select"))
        return replace(step, fields=tuple(exprs), joined=False)

    def distinct(self) -> Pipeline:
        """Stored rows hold their keys, so they are distinct already."""
        return self if self.fields is None else self._then("distinct")

    def order_by(self, given: Iterable[object]) -> Pipeline:
        terms = tuple(t if isinstance(t, Term) else Term(node_of(t, "order_by")) for t in given)
        if not terms:
            raise TypeError("order_by takes at least one expression, such as F.votes.desc()")
        for term in terms:
            self._check_fields(term.node, "order_by")
        return self._then("order", terms)

    def window(self, step: str, count: object) -> Pipeline:
        """`offset` or `limit`. Several in a row become one step."""
        if isinstance(count, bool) or not isinstance(count, int):
            raise TypeError(f"{step} takes an int, not {count!r}")
        if count < 0:
            raise ValueError(f"{step} takes zero or more, not {count}")
        base, start, stop = self, 0, None
        if self.steps and self.steps[-1][0] == "window":
            base = replace(self, steps=self.steps[:-1])
            _, start, stop = self.steps[-1]
        position = start + count if stop is None else min(start + count, stop)
        if step == "offset":
            return base._then("window", position, stop)
        return base._then("window", start, position)

    def aggregate(self, by: Mapping[str, Node], exprs: Mapping[str, object]) -> Pipeline:
        if not by and not exprs:
            raise TypeError("agg takes the aggregates to compute, as in agg(n=localsync.count())")
        if twice := by.keys() & exprs.keys():
            raise ValueError(f"{min(twice)!r} names both a group's field and an aggregate")
        results = {name: node_of(expr, "agg", aggregate=True) for name, expr in exprs.items()}
        for result in results.values():
            for aggregate in result.leaves():
                for argument in aggregate.args:
                    self._check_fields(argument, "agg")
        return replace(self._then("groups", by, results), fields=(*by, *exprs), joined=False)

    def join(self, other: Pipeline, on: object, how: str, name: str | None) -> Pipeline:
        if how not in _JOINS:
            raise ValueError(f'how must be "inner", "left", "right" or "full", not {how!r}')
        if not isinstance(name, str | None):
            raise TypeError(f"name must be a str, not {name!r}")
        name = other.name if name is None else name
        names = self.fields if self.joined and self.fields else (self.name,)
        if name in names:
            raise ValueError(f"this join has a side {name!r} already; give the new one a name=")
        result = replace(self, fields=(*names, name), joined=True)
        pairs = [_sides(term, name) for term in result._node(on, "join").terms("&")]
        for mine, theirs in pairs:
            if not self.joined:  # or its fields are its sides, and were checked as `result`'s
                self._check_side(mine)
            other._check_side(theirs)
        keeps_left, keeps_right = _JOINS[how]
        left = Input(names, [mine for mine, _ in pairs], keeps_left)
        right = Input([name], [theirs for _, theirs in pairs], keeps_right)
        return result._then("join", left, right, other)

    def nodes(self, exprs: Mapping[str, object], step: str) -> dict[str, Node]:
        return {name: self._node(expr, step) for name, expr in exprs.items()}

    @property
    def origins(self) -> list[Any]:
        """Every collection that it reads, once for each time that it does."""
        joined = [step[-1] for step in self.steps if step[0] == "join"]
        return [self.origin, *(origin for other in joined for origin in other.origins)]

    def assemble(self, open_source: OpenSource, *, once: bool = False) -> Callable[[], Changes]:
        """Make new running steps. The result gives what changed since it was last called.

        `once` promises that the source gives no key twice, unless a `limit` follows it.
        """
        head, rest = _split(self.steps)
        pull_source = open_source(self.origin, head)
        running = []
        for step in rest:
            running.append(_operator(step, open_source, once))
            once = once and step[0] in ("where", "select", "order")

        def pull() -> Changes:
            changes = pull_source()
            for operator in running:
                changes = operator(changes)
            return changes

        return pull

    def _then(self, *step: Any) -> Pipeline:
        return Pipeline(self.origin, self.name, (*self.steps, step), self.fields, self.joined)

    def _node(self, expr: object, step: str) -> Node:
        node = node_of(expr, step)
        self._check_fields(node, step)
        return node

    def _check_side(self, node: Node) -> None:
        """In a join's `on`, each path starts with the name of its side."""
        for path in _paths(node):
            self._check_fields(Node("path", (), path[1:]), "join")

    def _check_fields(self, node: Node, step: str) -> None:
        if self.fields is None:
            return
        for path in _paths(node):
            if str(path[0]) not in self.fields:
                raise ValueError(
                    f"{step} reads the field {path[0]!r}, and the rows at that step have only "
                    + ", ".join(map(repr, self.fields))
                )


def _paths(node: Node) -> list[tuple[str | int, ...]]:
    return [leaf.value for leaf in node.leaves() if leaf.value]


def _sides(term: Node, name: str) -> tuple[Node, ...]:
    """An equality's operand on the rows so far, and then its operand on the new side."""
    if term.op == "==":
        for pair in (term.args, term.args[::-1]):
            old, new = ({path[0] for path in _paths(node)} for node in pair)
            if old and name not in old and new == {name}:
                return pair
    raise ValueError(
        f"on= takes an equality between {name!r} and the other side, or an `&` of them, "
        f"and {term.text} is none; put other conditions in where()"
    )


def _split(steps: tuple[Step, ...]) -> tuple[Head, tuple[Step, ...]]:
    """The leading steps that a source takes over, and the rest."""
    where: Node | None = None
    terms = ()
    while steps and steps[0][0] in ("where", "order"):
        kind, argument = steps[0]
        steps = steps[1:]
        if kind == "order":
            terms = argument
        else:
            where = argument if where is None else Node("&", (where, argument))
    return Head(where, terms, _rows_needed(steps)), steps


def _rows_needed(steps: tuple[Step, ...]) -> int | None:
    """The end of a window that comes next, or after steps that leave every row in its place."""
    for step in steps:
        if step[0] == "window":
            _, _, stop = step
            return None if stop is None else int(stop)
        if step[0] != "select":
            break
    return None


def _operator(step: Step, open_source: OpenSource, once: bool) -> Operator:
    match step:
        case ("where", predicate):
            return operators.where(predicate)
        case ("select", fields):
            return operators.select(fields)
        case ("order", terms):
            return operators.order(ranker(terms))
        case ("window", start, stop):
            return Window(start, stop, once=once)
        case ("groups", by, results):
            return Groups(by, results, once=once)
        case ("join", left, right, other):
            return Join(left, right, other.assemble(open_source))
    return Distinct(once=once)
