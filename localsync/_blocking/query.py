"""The queries that blocking programs build and run."""

from __future__ import annotations

import math
import time
from collections.abc import Callable, Mapping
from functools import partial
from typing import Any, TypeVar

from localsync._blocking.origins import Origin
from localsync._errors import WrongContextError
from localsync._names.name_lock import check_timeout
from localsync._operations import rows as operations
from localsync._operations.queries.steps import Steps
from localsync._operations.store import Operation
from localsync._query.expressions import count
from localsync._query.pipeline import Pipeline
from localsync._query.plans import Plan
from localsync._values.drafts import Edit

T = TypeVar("T")

_LOOK_EVERY = 0.5  # seconds; a plain tool's commit rings no bell


class Queryable(Steps[T, "Query[T]", "Query[dict[str, Any]]"]):
    """The steps and the reads that a blocking collection and a query share."""

    @staticmethod
    def _query(pipeline: Pipeline) -> Query[Any]:
        return Query(pipeline)

    def all(self) -> list[T]:
        """Read the rows, from one snapshot that has every commit made before the call.

        Returns:
            Private copies of the rows. They are in no particular order unless there is an
            `order_by`, an `offset` or a `limit`.

        Raises:
            InvalidRowError: The result holds a damaged row.
        """
        # Only here, so that a script which runs no query does not wait for all that one needs.
        from localsync._blocking import searching

        return searching.copies(self._pipeline)

    def first(self) -> T | None:
        """Read the first row, as `limit(1).all()` would.

        Returns:
            A private copy of the row, or None if there are no rows.

        Raises:
            InvalidRowError: That row is damaged.
        """
        return next(iter(self.limit(1).all()), None)

    def count(self) -> int:
        """Count the rows, without holding them.

        Returns:
            The number of rows in the result.
        """
        [total] = Query[dict[str, int]](self._pipeline.aggregate({}, {"n": count()})).all()
        return total["n"]

    def explain(self) -> Plan:
        """Run the query, and tell how it found its rows.

        Returns:
            A `localsync.Plan`: the index used, the number of rows examined, and the SQL.
        """
        from localsync._blocking import searching

        return searching.plan(self._pipeline)

    def wait(self, timeout: float | None = None) -> list[T]:
        """Wait until the result has a row, whichever thread or process writes it.

        It holds nothing meanwhile, and goes on through an upgrade, a delete or a restore.

        Args:
            timeout: The seconds to wait at most. None means no limit.

        Returns:
            The rows, at once if there are any already.

        Raises:
            TimeoutError: There were still none after `timeout`.
            ConnectionClosedError: The database is closed, or another thread closes it meanwhile.
            WrongContextError: There are none, inside a transaction: no one else could write any.

        Example:
            ```python
            [todo] = todos.where(F.done == False).limit(1).wait(timeout=10)
            ```
        """
        check_timeout(timeout)
        deadline = time.monotonic() + (math.inf if timeout is None else timeout)
        clients = [origin.client for origin in self._pipeline.origins]
        while True:
            session = clients[0].link.session
            seen = session.commits
            if rows := self.all():
                return rows
            if all(client.is_write_locked for client in clients):
                raise WrongContextError(
                    "no one else can write while this transaction is open, so wait() would wait in "
                    "vain; wait before the transaction"
                )
            left = deadline - time.monotonic()
            if left <= 0:
                raise TimeoutError(
                    f"the query on {self._pipeline.name!r} had no rows after {timeout:g} s"
                )
            session.wait_for_commit(seen, min(left, _LOOK_EVERY))


class Query(Queryable[T]):
    """An immutable pipeline of steps, as a `localsync.Query` is, whose reads and writes block.

    A step on a collection starts one; do not construct it. It holds no rows, so it can be kept, and
    run any number of times from any thread.

    Example:
        ```python
        top = todos.where(F.done == False).order_by(F.votes.desc()).limit(20)
        print(top.all())
        ```
    """

    def __init__(self, pipeline: Pipeline) -> None:
        self._pipeline = pipeline

    def __repr__(self) -> str:
        return f"<localsync.blocking.Query on {self._pipeline}>"

    def after(self, row: T | Mapping[str, Any] | None) -> Query[T]:
        """Keep the rows that sort after a row of an earlier page. It must follow `order_by`.

        Args:
            row: The last row of the page before, as it was then; or None, for the first page.

        Returns:
            A new query.

        Raises:
            ValueError: The step before is no `order_by`, or there is a `select`, `agg` or `join`.
            TypeError: `row` is no dict, and no instance of the schema.
            InvalidRowError: `row` lacks its key.
        """
        return Query(self._pipeline.after(row))

    def update(self, edit: Edit[T]) -> list[T]:
        """Change every row of the result, all or none, as `Collection.update` changes one.

        It is a transaction, so of the threads and processes that claim a row this way, one gets it.

        Args:
            edit: A mapping of the fields to set, in which `MISSING` deletes one; or a function that
                changes a draft of each row in place.

        Returns:
            The new rows, in the order that the result had.

        Raises:
            ValueError: The query has a `select`, `agg` or `join`.
            InvalidRowError: A row is damaged, or its edit cannot be stored or fails the schema.
            UniqueError: The new rows would break a unique rule.

        Example:
            ```python
            claimed = todos.where(F.done == False).limit(1).update({"done": True})
            ```
        """
        edit = self._pipeline.origin.client.letting_writes_in(edit)
        return self._write("update", partial(operations.update_found, edit=edit))

    def delete(self) -> list[T]:
        """Remove every row of the result, all or none.

        Returns:
            The rows that it removed, in the order that the result had.

        Raises:
            ValueError: The query has a `select`, `agg` or `join`.
            InvalidRowError: A row is damaged. `Collection.delete` removes that.
        """
        return self._write("delete", operations.delete_found)

    def _write(self, step: str, make: Callable[..., Operation]) -> list[T]:
        from localsync._blocking import searching

        self._pipeline.check_rows_are_stored(step)
        origin: Origin = self._pipeline.origin
        origin.client.learn(origin.declaration)
        operation = make(origin.codec, partial(searching.keys, self._pipeline))
        rows: list[T] = origin.client.write(origin.declaration, operation, is_transaction=True)()
        return rows
