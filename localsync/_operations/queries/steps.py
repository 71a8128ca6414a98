"""The steps that build a query, which are the same in both clients."""

from __future__ import annotations

from abc import ABC, abstractmethod
from typing import Any, Generic, Literal, TypeAlias, TypeVar

from localsync._query.expressions import Expr
from localsync._query.nodes import Node
from localsync._query.pipeline import Pipeline
from localsync._query.ranks import Term

T = TypeVar("T")
Same = TypeVar("Same")
"""The client's query of rows of type `T`."""
Dicts = TypeVar("Dicts")
"""Its query of dicts."""
How: TypeAlias = Literal["inner", "left", "right", "full"]


class Steps(ABC, Generic[T, Same, Dicts]):
    """A step makes a new query and reads nothing. It refuses its mistakes at the call."""

    _pipeline: Pipeline

    def where(self, expr: Expr) -> Same:
        """Keep the rows for which an expression is true, in the same order.

        Args:
            expr: A test on each row. A row for which it is null is dropped, as in SQL.

        Returns:
            A new query.

        Raises:
            TypeError: `expr` is no expression, as `F.x is None` is not, or holds an aggregate.
            ValueError: It reads a field that an earlier `select`, `agg` or `join` does not give.

        Example:
            ```python
            todos.where((F.done == False) & (F.votes > 3)).all()
            ```
        """
        return self._of_same_rows(self._pipeline.where(expr))

    def select(self, /, **exprs: Expr) -> Dicts:
        """Turn each row into a dict of computed values, in the same order.

        Args:
            **exprs: The fields of the new rows. A missing field gives None.

        Returns:
            A new query, whose rows have only these fields.

        Raises:
            TypeError: There are no fields, or one is no expression or holds an aggregate.
            ValueError: One reads a field that an earlier `select`, `agg` or `join` does not give.

        Example:
            ```python
            todos.select(title=F.text.upper(), popular=F.votes > 3).all()
            ```
        """
        return self._of_dicts(self._pipeline.select(exprs))

    def distinct(self) -> Same:
        """Keep the first of each set of equal rows, in the same order.

        Stored rows differ by their keys, so this is of use after `select`.

        Returns:
            A new query.

        Example:
            ```python
            todos.select(project=F.project).distinct().all()
            ```
        """
        return self._of_same_rows(self._pipeline.distinct())

    def order_by(self, *terms: Expr | Term) -> Same:
        """Sort the rows, in place of any earlier order.

        Values of different kinds never raise: null comes first, then numbers, then strings, then
        the other kinds. Ties go by key, in the direction of the last term.

        Args:
            *terms: Expressions, which sort upwards, or their `.asc()` or `.desc()`.

        Returns:
            A new query.

        Raises:
            TypeError: There are no terms, or one is no expression, as the name "votes" is not.
            ValueError: One reads a field that an earlier `select`, `agg` or `join` does not give.

        Example:
            ```python
            todos.order_by(F.votes.desc(), F.text).all()
            ```
        """
        return self._of_same_rows(self._pipeline.order_by(terms))

    def offset(self, n: int) -> Same:
        """Skip the first rows. With no `order_by`, the order is by key.

        Args:
            n: How many to skip. Steps apply in turn, so a page is `offset(40).limit(20)`.

        Returns:
            A new query.

        Raises:
            TypeError: `n` is no int.
            ValueError: `n` is negative.
        """
        return self._of_same_rows(self._pipeline.window("offset", n))

    def limit(self, n: int) -> Same:
        """Keep the first rows. With no `order_by`, the order is by key.

        Args:
            n: How many to keep, at most.

        Returns:
            A new query.

        Raises:
            TypeError: `n` is no int.
            ValueError: `n` is negative.
        """
        return self._of_same_rows(self._pipeline.window("limit", n))

    def group_by(self, /, **exprs: Expr) -> Grouping[Dicts]:
        """Gather the rows for which some values are equal. `agg` must come next.

        Args:
            **exprs: The values, each named as a field of the group's row. Nulls make one group.

        Returns:
            The groups, whose `agg` gives a query.

        Raises:
            TypeError: One is no expression, or holds an aggregate.
            ValueError: One reads a field that an earlier `select`, `agg` or `join` does not give.

        Example:
            ```python
            todos.group_by(project=F.project).agg(votes=F.votes.sum()).all()
            ```
        """
        return Grouping(self, self._pipeline.group_by(exprs))

    def agg(self, /, **aggregates: Expr) -> Dicts:
        """Reduce all the rows to one row of aggregates, even if there are none.

        Args:
            **aggregates: Its fields: `localsync.count()`, an expression's `count()`, `sum()`,
                `avg()`, `min()`, `max()` or `collect()`, or an expression made of those. They skip
                nulls.

        Returns:
            A new query, of one row.

        Raises:
            TypeError: There are none, or one is no aggregate.
            ValueError: One reads a field that an earlier `select`, `agg` or `join` does not give.

        Example:
            ```python
            [totals] = todos.agg(todos=localsync.count(), votes=F.votes.sum()).all()
            ```
        """
        return self._of_dicts(self._pipeline.aggregate({}, aggregates))

    def join(
        self, other: Steps[Any, Any, Dicts], on: Expr, how: How = "inner", name: str | None = None
    ) -> Dicts:
        """Pair these rows with those of another collection or query.

        A joined row is `{store name: row or None}`, and a further join adds to the same dict. Its
        key is the tuple of its sides' keys.

        Args:
            other: The new side.
            on: An equality between the two sides, or an `&` of them, written in terms of the joined
                row. Null matches nothing.
            how: "inner" keeps only the pairs. "left" also keeps the unmatched rows of this side,
                "right" those of the new side, and "full" both, with None for the missing side.
            name: What to call the new side in place of its store's name, as a self-join needs.

        Returns:
            A new query.

        Raises:
            TypeError: `other` is no collection or query, `on` is no expression, or `name` no str.
            ValueError: `on` is no such equality, `how` is unknown, or two sides have one name.

        Example:
            ```python
            projects = await db.collection("projects")
            pairs = todos.join(projects, on=F.todos.project == F.projects.id, how="left")
            pairs.select(text=F.todos.text, project=F.projects.title).all()
            ```
        """
        if not isinstance(other, Steps):
            raise TypeError(f"join takes a collection or a query, not {other!r}")
        if type(other._pipeline.origin) is not type(self._pipeline.origin):
            raise TypeError("a blocking collection cannot be joined with an asyncio one")
        return self._of_dicts(self._pipeline.join(other._pipeline, on, how, name))

    @staticmethod
    @abstractmethod
    def _query(pipeline: Pipeline) -> Any:
        """The client's query."""

    def _of_same_rows(self, pipeline: Pipeline) -> Same:
        query: Same = self._query(pipeline)
        return query

    def _of_dicts(self, pipeline: Pipeline) -> Dicts:
        query: Dicts = self._query(pipeline)
        return query


class Grouping(Generic[Dicts]):
    """Groups that wait for their aggregates. `group_by` makes it, and `agg` makes it a query."""

    def __init__(self, rows: Steps[Any, Any, Dicts], by: dict[str, Node]) -> None:
        self._rows = rows
        self._by = by

    def agg(self, /, **aggregates: Expr) -> Dicts:
        """Reduce each group to one row, of its `group_by` values and these aggregates.

        Args:
            **aggregates: The further fields: `localsync.count()`, an expression's `count()`,
                `sum()`, `avg()`, `min()`, `max()` or `collect()`, or an expression made of those.

        Returns:
            A new query, in which a row's key is the tuple of its group's values.

        Raises:
            TypeError: One is no aggregate.
            ValueError: One has the name of a `group_by` value, or reads a field that an earlier
                `select`, `agg` or `join` does not give.

        Example:
            ```python
            sizes = todos.group_by(project=F.project).agg(todos=localsync.count())
            sizes.where(F.todos > 10).all()
            ```
        """
        return self._rows._of_dicts(self._rows._pipeline.aggregate(self._by, aggregates))
