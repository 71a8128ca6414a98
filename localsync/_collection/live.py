"""A query's result, kept current."""

import asyncio
from collections.abc import AsyncIterator, Callable
from typing import Any, Generic, TypeVar

from localsync._collection.events import Change, Listeners, make_change
from localsync._collection.run import RowDelta, Run
from localsync._query.nodes import Row
from localsync._query.results import alike, bare, hand_out, hand_out_all, in_order
from localsync._values.drafts import check_sync
from localsync._values.order import thaw
from localsync._values.records import Damaged

T = TypeVar("T")


class Live(Generic[T]):
    """Iterating gives the current rows, and then the newest rows after each change to them."""

    def __init__(self, run: Run, name: str) -> None:
        self._run, self._name = run, name
        self._listeners: Listeners[RowDelta] = Listeners()
        self._version = 0
        self._news = asyncio.Event()
        self._ended = False
        self._error: Exception | None = None
        self._forget: list[Callable[[], None]] = []
        run.follow(self._changed)
        for rows, source in run.sources:
            source.fail = self._end
            self._forget.append(rows.on_end(self._end))

    def __repr__(self) -> str:
        state = "ended" if self._ended else "live"
        return f"<Live query on {self._name!r}: {state}, {len(self._run.items)} rows>"

    @property
    def rows(self) -> list[T]:
        """A private copy of the current result."""
        return hand_out_all(in_order(self._run.items))

    def subscribe(self, listener: Callable[[list[Change[T]]], object]) -> Callable[[], None]:
        """Call `listener` with the rows that enter, change or leave, until the result is called."""
        check_sync(listener, "a listener must be a plain function")

        def hear(delta: RowDelta) -> None:
            if changes := self._describe(delta):
                listener(changes)

        return self._listeners.add(hear)

    def __aiter__(self) -> AsyncIterator[list[T]]:
        return _Results(self)

    def _describe(self, delta: RowDelta) -> list[Change[T]]:
        """A row that cannot be read counts as absent, as for a collection's listeners."""
        changes = []
        for key, versions in delta.items():
            old, new = (None if type(row) is Damaged else row for row in versions)
            if old is not None or new is not None:
                rows = hand_out(old), hand_out(new)
                fields = (bare(old), bare(new)) if self._run.typed else rows
                changes.append(make_change(self._name, thaw(key), *rows, *fields))
        return changes

    def _changed(self, delta: RowDelta) -> None:
        self._version += 1
        self._news.set()
        self._listeners.post(delta)

    def _end(self, error: Exception | None) -> None:
        if not self._ended:
            self._ended, self._error = True, error
            self._run.close()
            while self._forget:
                self._forget.pop()()
            self._news.set()


class _Results(AsyncIterator[list[Any]]):
    def __init__(self, live: Live[Any]) -> None:
        self._live = live
        self._version = -1
        self._last: list[Row] | None = None

    async def __anext__(self) -> list[Any]:
        live = self._live
        while True:
            if self._version != live._version:
                self._version, rows = live._version, in_order(live._run.items)
                if not alike(rows, self._last):
                    self._last = rows
                    return hand_out_all(rows)
            if live._ended:
                raise live._error or StopAsyncIteration
            live._news.clear()
            await live._news.wait()
