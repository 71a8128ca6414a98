"""A query's result, kept current."""

from collections.abc import AsyncIterator, Callable
from typing import Generic, TypeVar

from localsync._live.live import LiveQuery
from localsync._state.changes import Change
from localsync._values.drafts import check_sync

T = TypeVar("T")


class Live(Generic[T]):
    """Iterating gives the current rows, and then the newest rows after each change to them."""

    def __init__(self, query: LiveQuery) -> None:
        self._query = query

    def __repr__(self) -> str:
        query = self._query
        state = "ended" if query.ended else "live"
        return f"<localsync.Live query on {query.name!r}: {state}, {len(query)} rows>"

    @property
    def rows(self) -> list[T]:
        """A private copy of the current result."""
        return self._query.rows()

    def subscribe(self, listener: Callable[[list[Change[T]]], object]) -> Callable[[], None]:
        """Call `listener` with the rows that enter, change or leave, until the result is called."""
        check_sync(listener, "a listener must be a plain function")
        return self._query.subscribe(listener)

    def __aiter__(self) -> AsyncIterator[list[T]]:
        return self._query.results()
