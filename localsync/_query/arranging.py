"""A query's steps in the arrangement that they run in: each filter as early as it can be."""

from __future__ import annotations

import math
from collections.abc import Iterable
from dataclasses import dataclass, replace
from typing import Any, TypeAlias

from localsync._query.head import Head
from localsync._query.joins import Input
from localsync._query.lazy import lazy
from localsync._query.nodes import Node

Step: TypeAlias = tuple[Any, ...]
"""Its name, then its arguments."""


@dataclass(frozen=True)
class Side:
    """One side of a join."""

    flow: Flow
    input: Input

    def own_terms(self, node: Node) -> Node | None:
        """An expression on the joined row as one on this side's rows, if it reads no other."""
        paths = [leaf.value for leaf in node.leaves()]
        if not paths or not all(path and str(path[0]) in self.input.names for path in paths):
            return None
        if len(self.input.names) > 1:  # its rows are joined rows already
            return node
        return _without_first_steps(node, {})


@dataclass(frozen=True)
class Flow:
    """A collection or a join, and the steps that its rows go through."""

    start: Any
    """The collection, which means nothing here; or None if there are `sides`."""
    sides: tuple[Side, ...] = ()
    steps: tuple[Step, ...] = ()

    @lazy
    def split(self) -> tuple[Head, tuple[Step, ...]]:
        """The leading steps that a collection's source takes over, and the rest."""
        where, terms, cursor = [], (), None
        steps = self.steps
        while steps and steps[0][0] in ("where", "order", "after"):
            kind, argument = steps[0]
            steps = steps[1:]
            if kind == "order":
                terms, cursor = argument, None
            else:
                where.append(argument)
            if kind == "after":
                cursor = argument.cursor
        return Head(_all_of(where), terms, _rows_needed(steps), cursor), steps

    @property
    def head(self) -> Head:
        return self.split[0]

    @property
    def limit(self) -> float:
        """No more rows than this come out of its steps."""
        stops = [step[2] for step in self.steps if step[0] == "window" and step[2] is not None]
        return min(stops, default=math.inf)

    @property
    def takes_rows_one_by_one(self) -> bool:
        """Whether a row's fate in its steps depends on no other row, and leaves it unchanged."""
        return all(step[0] in ("where", "order", "after") for step in self.steps)

    @property
    def is_narrowed(self) -> bool:
        """Whether it may well have far fewer rows than what it reads."""
        if any(step[0] in ("where", "after", "window") for step in self.steps):
            return True
        return any(side.flow.is_narrowed for side in self.sides)

    @property
    def narrowed_collections(self) -> list[Flow]:
        """Those of its flows that start at a collection, and are narrowed."""
        if self.sides:
            return [flow for side in self.sides for flow in side.flow.narrowed_collections]
        return [self] if self.is_narrowed else []

    def then(self, step: Step) -> Flow:
        return Flow(self.start, self.sides, (*self.steps, step))


def arrange(origin: Any, steps: Iterable[Step]) -> Flow:
    flow = Flow(origin)
    for step in steps:
        match step:
            case ("join", left, right, other):
                flow = Flow(None, (Side(flow, left), Side(other.flow, right)))
            case ("where", predicate):
                flow = _filtered(flow, predicate)
            case ("after", None):
                pass
            case _:
                flow = flow.then(step)
    return flow


def _filtered(flow: Flow, predicate: Node) -> Flow:
    """The parts of a filter that read one side of a join go to that side."""
    if not flow.sides or not flow.takes_rows_one_by_one:
        return flow.then(("where", predicate))
    parts = predicate.terms("&")
    left, right = flow.sides
    left, right, parts = _move_into(left, right, parts)
    right, left, parts = _move_into(right, left, parts)
    flow = replace(flow, sides=(left, right))
    return flow.then(("where", _all_of(parts))) if parts else flow


def _move_into(side: Side, other: Side, parts: list[Node]) -> tuple[Side, Side, list[Node]]:
    """Give the two sides as they then are, and the parts that stay after the join.

    Where the other side's rows are kept with no partner, this side is null beside them. A part that
    lets such a row pass must stay, or a row whose partner fails it would pass as one with none.
    """
    no_row = dict.fromkeys(side.input.names)
    moved, staying = [], []
    for part in parts:
        own = side.own_terms(part)
        if own is None or (other.input.kept and part.evaluate(no_row)):
            staying.append(part)
        else:
            moved.append(own)
    predicate = _all_of(moved)
    if predicate is None:
        return side, other, staying
    side = replace(side, flow=_filtered(side.flow, predicate))
    return side, replace(other, input=replace(other.input, kept=False)), staying


def _all_of(parts: list[Node]) -> Node | None:
    if len(parts) > 1:
        return Node("&", tuple(parts))
    return parts[0] if parts else None


def _without_first_steps(node: Node, done: dict[Node, Node]) -> Node:
    """A part that is used twice is visited once."""
    if node not in done:
        if node.op == "path" and not node.args:
            done[node] = Node("path", (), node.value[1:])
        else:
            args = tuple(_without_first_steps(operand, done) for operand in node.operands)
            done[node] = node.with_args(args)
    return done[node]


def _rows_needed(steps: tuple[Step, ...]) -> int | None:
    """The end of a window that comes next, or after steps that leave every row in its place."""
    for step in steps:
        if step[0] == "window":
            _, _, stop = step
            return None if stop is None else int(stop)
        if step[0] != "select":
            break
    return None
