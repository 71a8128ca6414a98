"""A query as data, checked as it is built."""

from __future__ import annotations

from collections.abc import Iterable, Mapping
from dataclasses import dataclass, replace
from typing import Any

from localsync._query import doubts
from localsync._query.arranging import Flow, Step, arrange
from localsync._query.cursors import After
from localsync._query.expressions import node_of
from localsync._query.joins import Input
from localsync._query.lazy import lazy
from localsync._query.nodes import Node
from localsync._query.ranks import Term
from localsync._values.outlines import Outline
from localsync._values.records import RowCodec

_JOINS = {
    "inner": (False, False),
    "left": (True, False),
    "right": (False, True),
    "full": (True, True),
}


@dataclass(frozen=True)
class Pipeline:
    origin: Any
    """The collection that it reads, of which only the `codec` means anything here."""
    name: str
    steps: tuple[Step, ...] = ()
    fields: tuple[str, ...] | None = None
    """The top-level fields, once a step has fixed them."""
    joined: bool = False
    made: Outline | None = None
    """The outline of the rows that its last step gives."""

    def __str__(self) -> str:
        return f"{self.name!r}: {', '.join(step[0] for step in self.steps) or 'all rows'}"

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

    def after(self, row: object) -> Pipeline:
        self.check_rows_are_stored("after")
        if not self.steps or self.steps[-1][0] != "order":
            raise ValueError(
                "after must directly follow order_by, as in order_by(F.votes).after(row).limit(20)"
            )
        if row is None:
            return self._then("after", None)
        _, terms = self.steps[-1]
        codec: RowCodec = self.origin.codec
        return self._then("after", After(terms, codec.key, *codec.as_seen(row)))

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

    def group_by(self, exprs: Mapping[str, object]) -> dict[str, Node]:
        by = self.nodes(exprs, "group_by")
        doubts.check(self.name, self.outline, by.values())
        return by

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
    def is_typed(self) -> bool:
        """Whether making its rows may run the user's code, in a schema."""
        return any(origin.codec.schema is not None for origin in self.origins)

    @property
    def origins(self) -> list[Any]:
        """Every collection that it reads, once for each time that it does."""
        joined = [step[-1] for step in self.steps if step[0] == "join"]
        return [self.origin, *(origin for other in joined for origin in other.origins)]

    @property
    def outline(self) -> Outline:
        """What is certain of its rows."""
        return self.made or doubts.stored_rows(self.origin.codec)

    @lazy
    def flow(self) -> Flow:
        return arrange(self.origin, self.steps)

    @property
    def has_every_row(self) -> bool:
        """Whether it has one row for each of its collection's."""
        return all(step[0] in ("order", "select") for step in self.steps)

    def check_rows_are_stored(self, step: str) -> None:
        if self.fields is not None:
            raise ValueError(
                f"{step} is for a query whose rows are still those of {self.name!r}, "
                "and select, agg and join make others"
            )

    def _then(self, *step: Any) -> Pipeline:
        made = doubts.check_step(self.name, self.outline, step)
        return Pipeline(self.origin, self.name, (*self.steps, step), self.fields, self.joined, made)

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
