"""The queries that users build and run."""

from __future__ import annotations

from collections.abc import AsyncIterator, Mapping
from contextlib import asynccontextmanager, closing
from typing import Any, TypeVar

from localsync._api.live import Live
from localsync._api.write import Write
from localsync._live.live import LiveQuery
from localsync._live.memory import FromMemory
from localsync._live.origins import Origin
from localsync._live.running import RunningQuery
from localsync._live.stored import StoredQuery, can_read_as_stored
from localsync._operations import rows as operations
from localsync._operations.queries.steps import Steps
from localsync._operations.store import Operation
from localsync._query.expressions import count
from localsync._query.pace import free_in_slices
from localsync._query.pipeline import Pipeline
from localsync._query.plans import Plan
from localsync._query.results import (
    hand_out_all,
    hand_out_by_slices,
    in_order_by_slices,
)
from localsync._values.drafts import Edit

T = TypeVar("T")


class Queryable(Steps[T, "Query[T]", "Query[dict[str, Any]]"]):
    """The steps and the reads that a collection and a query share."""

    @staticmethod
    def _query(pipeline: Pipeline) -> Query[Any]:
        return Query(pipeline)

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
        return hand_out_all(rows, typed=self._pipeline.is_typed)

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
        return f"<localsync.Query on {self._pipeline}>"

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
        copies = await hand_out_by_slices(rows, typed=self._pipeline.is_typed)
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
        return Query(self._pipeline.after(row))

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
