"""A query's result, kept current."""

from collections.abc import AsyncIterator, Callable
from typing import Generic, TypeVar

from localsync._live.live import LiveQuery
from localsync._state.changes import Change
from localsync._values.drafts import check_sync

T = TypeVar("T")


class Live(Generic[T]):
    """A query's result, kept equal to what running it afresh would give.

    `async with query.live()` makes it; do not construct one. Read `rows`, iterate with `async for`,
    or `subscribe` to just what changes. Once the block is left it keeps its last result.

    Example:
        ```python
        async with todos.order_by(F.votes.desc()).limit(3).live() as live:
            await todos.put({"id": 9, "votes": 100})
            assert live.rows[0]["id"] == 9
        ```
    """

    def __init__(self, query: LiveQuery) -> None:
        self._query = query

    def __repr__(self) -> str:
        query = self._query
        state = "ended" if query.ended else "live"
        return f"<localsync.Live query on {query.name!r}: {state}, {len(query)} rows>"

    @property
    def rows(self) -> list[T]:
        """A private copy of the current result, made at each use. Any thread may read it.

        Raises:
            InvalidRowError: The result holds a damaged row.
        """
        return self._query.rows()

    def subscribe(self, listener: Callable[[list[Change[T]]], object]) -> Callable[[], None]:
        """Call a function with the rows that enter the result, change in it or leave it.

        For a large result this is cheaper than iterating, which copies all of it each time. It
        hears neither the present rows nor a change of order alone.

        Args:
            listener: A plain function of a list of `Change`, in which a row that enters is an
                "insert", and one that leaves a "delete". What it raises is logged.

        Returns:
            A function that unsubscribes. Leaving the `async with` also does.

        Raises:
            TypeError: `listener` is an `async def`, or is no function.
        """
        check_sync(listener, "a listener must be a plain function")
        return self._query.subscribe(listener)

    def __aiter__(self) -> AsyncIterator[list[T]]:
        """`async for rows in live`: the current rows, then the newest after each change to them.

        A slow reader skips the results in between. It ends quietly when the block is left, or when
        this program closes a collection or the connection.

        Raises:
            ConnectionClosedError: The connection closed for any other reason.
            InvalidRowError: The result holds a damaged row.
        """
        return self._query.results()
