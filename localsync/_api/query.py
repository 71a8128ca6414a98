"""The queries that users build and run."""

from __future__ import annotations

from collections.abc import AsyncIterator, Mapping
from contextlib import asynccontextmanager, closing
from typing import Any, Generic, Literal, TypeAlias, TypeVar

from localsync._api.live import Live
from localsync._api.write import Write
from localsync._live.live import LiveQuery
from localsync._live.memory import FromMemory
from localsync._live.origins import Origin
from localsync._live.running import RunningQuery, is_typed
from localsync._live.stored import StoredQuery, can_read_as_stored
from localsync._operations import rows as operations
from localsync._operations.store import Operation
from localsync._query.expressions import Expr, count
from localsync._query.nodes import Node
from localsync._query.pace import free_in_slices
from localsync._query.pipeline import Pipeline
from localsync._query.ranks import Term
from localsync._query.results import (
    hand_out_all,
    hand_out_by_slices,
    in_order_by_slices,
)
from localsync._query.sources import Plan
from localsync._values.drafts import Edit

T = TypeVar("T")
How: TypeAlias = Literal["inner", "left", "right", "full"]


class Queryable(Generic[T]):
    """The steps and the reads that a collection and a query share.

    A step makes a new `Query` and reads nothing. It refuses its mistakes at the call.
    """

    _pipeline: Pipeline

    def where(self, expr: Expr) -> Query[T]:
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
        return Query(self._pipeline.where(expr))

    def select(self, /, **exprs: Expr) -> Query[dict[str, Any]]:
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
        return Query(self._pipeline.select(exprs))

    def distinct(self) -> Query[T]:
        """Keep the first of each set of equal rows, in the same order.

        Stored rows differ by their keys, so this is of use after `select`.

        Returns:
            A new query.

        Example:
            ```python
            todos.select(project=F.project).distinct().all()
            ```
        """
        return Query(self._pipeline.distinct())

    def order_by(self, *terms: Expr | Term) -> Query[T]:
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
        return Query(self._pipeline.order_by(terms))

    def offset(self, n: int) -> Query[T]:
        """Skip the first rows. With no `order_by`, the order is by key.

        Args:
            n: How many to skip. Steps apply in turn, so a page is `offset(40).limit(20)`.

        Returns:
            A new query.

        Raises:
            TypeError: `n` is no int.
            ValueError: `n` is negative.
        """
        return Query(self._pipeline.window("offset", n))

    def limit(self, n: int) -> Query[T]:
        """Keep the first rows. With no `order_by`, the order is by key.

        Args:
            n: How many to keep, at most.

        Returns:
            A new query.

        Raises:
            TypeError: `n` is no int.
            ValueError: `n` is negative.
        """
        return Query(self._pipeline.window("limit", n))

    def group_by(self, /, **exprs: Expr) -> Grouping:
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
        return Grouping(self._pipeline, self._pipeline.group_by(exprs))

    def agg(self, /, **aggregates: Expr) -> Query[dict[str, Any]]:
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
        return Query(self._pipeline.aggregate({}, aggregates))

    def join(
        self, other: Queryable[Any], on: Expr, how: How = "inner", name: str | None = None
    ) -> Query[dict[str, Any]]:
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
        if not isinstance(other, Queryable):
            raise TypeError(f"join takes a collection or a query, not {other!r}")
        return Query(self._pipeline.join(other._pipeline, on, how, name))

    def all(self) -> list[T]:
        """Read the rows from memory. It works in any thread, and inside a transaction.

        There, `all`, `first` and `count` work on an on-demand collection too. Each may make the
        transaction run again, once the rows have been fetched.

        Returns:
            Private copies of the rows, with pending writes applied. They are in no particular order
            unless there is an `order_by`, an `offset` or a `limit`.

        Raises:
            NotReadyError: A collection is not loaded, or is on-demand outside a transaction.
                `Query.fetch` works then.
            InvalidRowError: The result holds a damaged row.
        """
        rows = list(FromMemory(self._pipeline).rows().values())
        return hand_out_all(rows, typed=is_typed(self._pipeline))

    def first(self) -> T | None:
        """Read the first row from memory, as `limit(1).all()` would.

        Returns:
            A private copy of the row, or None if there are no rows.

        Raises:
            NotReadyError: A collection is not loaded, or is on-demand outside a transaction.
            InvalidRowError: That row is damaged.
        """
        return next(iter(self.limit(1).all()), None)

    def count(self) -> int:
        """Count the rows from memory, without copying them.

        Returns:
            The number of rows in the result.

        Raises:
            NotReadyError: A collection is not loaded, or is on-demand outside a transaction. To
                count those, fetch `agg(n=localsync.count())`.
        """
        if self._pipeline.has_every_row:
            [total] = Query[dict[str, int]](self._pipeline.aggregate({}, {"n": count()})).all()
            return total["n"]
        running = RunningQuery(self._pipeline)
        running.run_from_memory()
        return len(running.items)

    @asynccontextmanager
    async def live(self) -> AsyncIterator[Live[T]]:
        """Keep the result current, whichever process changes it. Use `async with`.

        Entering loads what it must, so it works in every mode. Keeping it current costs in
        proportion to each change, and stops when the block is left.

        Returns:
            A context manager that gives a `Live`.

        Raises:
            ConnectionClosedError: On entering: the connection is closed. The other errors of
                `Collection.preload` apply too.

        Example:
            ```python
            async with todos.where(F.done == False).live() as live:
                async for rows in live:  # now, and again after each change to the result
                    if not rows:
                        break
                    todos.update(rows[0]["id"], {"done": True})
            ```
        """
        query = LiveQuery(self._pipeline)
        try:
            await query.open()
            yield Live(query)
        finally:
            query.end(None)

    async def wait(self) -> list[T]:
        """Wait until the result has a row, whichever process writes it. It works in every mode.

        Returns:
            The rows, at once if there are any already. A pending write counts.

        Raises:
            ConnectionClosedError: The connection is closed, or closes meanwhile.
            NotReadyError: A collection is closed, or closes meanwhile.
            InvalidRowError: The result holds a damaged row.

        Example:
            ```python
            async with asyncio.timeout(10):  # it has no timeout of its own
                [todo] = await todos.where(F.done == False).limit(1).wait()
            ```
        """
        query = LiveQuery(self._pipeline)
        try:
            await query.open()
            async for rows in query.results():
                if rows:
                    return rows
            raise query.why_ended()
        finally:
            query.end(None)

    async def explain(self) -> Plan:
        """Run the query, and tell how it found its rows. It works in every mode.

        Returns:
            A `Plan`: the index used, the number of rows examined and, on demand, the SQL.

        Raises:
            ConnectionClosedError: The connection is closed. The other errors of
                `Collection.preload` apply too.
        """
        if can_read_as_stored(self._pipeline):
            stored = StoredQuery(self._pipeline, explain=True)
            await stored.rows()
            return stored.plan()
        with closing(RunningQuery(self._pipeline)) as running:
            await running.load(explain=True)
        return running.plan()


class Query(Queryable[T]):
    """An immutable pipeline of steps, in which each sees the rows of the step before.

    A step on a collection starts one; do not construct it. It holds no rows, so it can be kept and
    run any number of times: from memory by `all`, `first` and `count`, or in every mode by `fetch`,
    `wait` and `live`. Since steps apply in turn, `where` after `agg` is SQL's HAVING.

    Example:
        ```python
        top = todos.where(F.done == False).order_by(F.votes.desc()).limit(20)
        assert top.all() == await top.fetch()
        ```
    """

    def __init__(self, pipeline: Pipeline) -> None:
        self._pipeline = pipeline

    def __repr__(self) -> str:
        steps = ", ".join(step[0] for step in self._pipeline.steps) or "all rows"
        return f"<localsync.Query on {self._pipeline.name!r}: {steps}>"

    async def fetch(self) -> list[T]:
        """Read the rows, loading what that needs. It works in every mode.

        Returns:
            Private copies of the rows, as `all` gives them.

        Raises:
            InvalidRowError: The result holds a damaged row.
            ConnectionClosedError: The connection is closed. The other errors of
                `Collection.preload` apply too.
        """
        if can_read_as_stored(self._pipeline):
            rows = await StoredQuery(self._pipeline).rows()
        else:
            with closing(RunningQuery(self._pipeline)) as running:
                await running.load()
                await running.wind_down()
            rows = await in_order_by_slices(running.items)
        copies = await hand_out_by_slices(rows, typed=is_typed(self._pipeline))
        await free_in_slices(rows)
        return copies

    def after(self, row: T | Mapping[str, Any] | None) -> Query[T]:
        """Keep the rows that sort after a row of an earlier page. It must follow `order_by`.

        Unlike `offset`, it goes straight to its place in an index, and rows that come and go
        between two pages make it neither skip nor repeat another.

        Args:
            row: The last row of the page before, as it was then; or None, for the first page. A
                dict needs only the key and the fields that the order reads.

        Returns:
            A new query.

        Raises:
            ValueError: The step before is no `order_by`, or there is a `select`, `agg` or `join`.
            TypeError: `row` is no dict, and no instance of the schema.
            InvalidRowError: `row` lacks its key.

        Example:
            ```python
            by_votes = todos.order_by(F.votes.desc())
            page = by_votes.limit(20).all()
            next_page = by_votes.after(page[-1]).limit(20).all()
            ```
        """
        return Query(self._pipeline.after(row, self._origin.state.codec))

    def update(self, edit: Edit[T]) -> Write[list[T]]:
        """Change every row of the result, all or none, as `Collection.update` changes one.

        It is a transaction, with the collection's handler. The query is decided against the newest
        stored rows, so of processes that claim a row this way, only one gets it.

        Args:
            edit: A mapping of the fields to set, in which `MISSING` deletes one; or a plain
                function that changes a draft of each row in place, and has no side effects.

        Returns:
            A `Write`. Awaiting it gives the new rows, in the order that the result had.

        Raises:
            ValueError: At the call: the query has a `select`, `agg` or `join`.
            InvalidRowError: At the call: a value in the mapping cannot be stored. Through the
                await: a row is damaged, or its edit cannot be stored or fails the schema.
            TypeError: At the call: `edit` is an `async def`, or is no mapping or function. Through
                the await: the function left its draft alone and returned a new row.

        Example:
            ```python
            top = todos.where(F.done == False).order_by(F.votes.desc()).limit(1)
            for todo in await top.update({"done": True}):  # none, if all were done
                print(todo["text"])
            ```
        """
        self._pipeline.check_rows_are_stored("update")
        find = FromMemory(self._pipeline).keys
        return self._write(operations.update_found(self._origin.state.codec, find, edit))

    def delete(self) -> Write[list[T]]:
        """Remove every row of the result, all or none.

        It is a transaction, with the collection's handler, and is decided against the newest
        stored rows.

        Returns:
            A `Write`. Awaiting it gives the rows that it removed, in the order that the result had.

        Raises:
            ValueError: At the call: the query has a `select`, `agg` or `join`.
            InvalidRowError: Through the await: a row is damaged. `Collection.delete` removes that.

        Example:
            ```python
            removed = await todos.where(F.done == True).delete()
            ```
        """
        self._pipeline.check_rows_are_stored("delete")
        find = FromMemory(self._pipeline).keys
        return self._write(operations.delete_found(self._origin.state.codec, find))

    @property
    def _origin(self) -> Origin:
        origin: Origin = self._pipeline.origin
        return origin

    def _write(self, operation: Operation) -> Write[list[T]]:
        state, _, writer = self._origin
        return Write(writer, writer.transaction_on(state, operation))


class Grouping:
    """Groups that wait for their aggregates. `group_by` makes it, and `agg` makes it a query."""

    def __init__(self, pipeline: Pipeline, by: dict[str, Node]) -> None:
        self._pipeline = pipeline
        self._by = by

    def agg(self, /, **aggregates: Expr) -> Query[dict[str, Any]]:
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
        return Query(self._pipeline.aggregate(self._by, aggregates))
