"""A query that is kept current, and those who follow its result."""

import asyncio
from collections.abc import AsyncIterator, Callable
from typing import Any

from localsync._errors import InvalidRowError
from localsync._live.running import RunningQuery
from localsync._query.evaluation import RowDelta
from localsync._query.nodes import Row
from localsync._query.pipeline import Pipeline
from localsync._query.results import (
    alike,
    bare,
    hand_out,
    hand_out_all,
    hand_out_by_slices,
    in_order,
    in_order_by_slices,
)
from localsync._state.changes import Change, make_change
from localsync._state.collection import reading
from localsync._state.dispatch import Listeners
from localsync._values.order import thaw
from localsync._values.records import Damaged


class LiveQuery:
    def __init__(self, pipeline: Pipeline) -> None:
        self.name = pipeline.name
        self._running = RunningQuery(pipeline, observer=self)
        self._listeners: Listeners[RowDelta] = Listeners()
        self._unsubscribes: list[Callable[[], None]] = []
        self._version = 0
        self._news = asyncio.Event()
        self.ended = False
        self._error: Exception | None = None

    def __len__(self) -> int:
        with reading(*self._running.states):
            return len(self._running.items)

    async def open(self) -> None:
        """`end` must follow in any case."""
        await self._running.load()
        for state in self._running.states:
            self._unsubscribes.append(state.on_end(self.end))

    def end(self, error: Exception | None) -> None:
        if self.ended:
            return
        self.ended = True
        self._error = error
        self._news.set()
        while self._unsubscribes:
            self._unsubscribes.pop()()
        self._running.close()

    def why_ended(self) -> Exception:
        """When it ended quietly, and not by its owner's choice."""
        return next(state.why_closed() for state in self._running.states if state.has_ended)

    def hear(self, delta: RowDelta) -> None:
        self._version += 1
        self._news.set()
        self._listeners.post(delta)

    def rows(self) -> list[Any]:
        with reading(*self._running.states):
            rows = in_order(self._running.items)
        return hand_out_all(rows, typed=self._running.typed)

    def subscribe(self, listener: Callable[[list[Change[Any]]], object]) -> Callable[[], None]:
        def hear(delta: RowDelta) -> None:
            try:
                changes = self._describe(delta)
            except Exception as fault:
                self._running.states[0].publisher.report_fault(fault)
                return
            if changes:
                listener(changes)

        return self._listeners.add(hear)

    def results(self) -> AsyncIterator[list[Any]]:
        return _Results(self)

    async def next_result(self, version: int, last: list[Row] | None) -> tuple[int, list[Row]]:
        """The first result after `version` that differs from `last`, with its own version."""
        while True:
            if version != self._version:
                version = self._version
                rows = await in_order_by_slices(self._running.items.copy())
                if not alike(rows, last):
                    return version, rows
                continue
            if self.ended:
                raise self._error or StopAsyncIteration
            self._running.states[0].home.check()  # no other loop would be woken
            self._news.clear()
            await self._news.wait()

    async def copy(self, rows: list[Row]) -> list[Any]:
        return await hand_out_by_slices(rows, typed=self._running.typed)

    def _describe(self, delta: RowDelta) -> list[Change[Any]]:
        """A row that cannot be read counts as absent, as for a collection's listeners."""
        changes = []
        for key, versions in delta.items():
            old, new = (None if type(row) is Damaged else row for row in versions)
            if old is None and new is None:
                continue
            rows = hand_out(old), hand_out(new)
            fields = (bare(old), bare(new)) if self._running.typed else rows
            changes.append(make_change(self.name, thaw(key), *rows, *fields))
        return changes


class _Results(AsyncIterator[list[Any]]):
    """Not a generator, which a cancelled `anext` would finish."""

    def __init__(self, live: LiveQuery) -> None:
        self._live = live
        self._version = -1
        self._last: list[Row] | None = None

    async def __anext__(self) -> list[Any]:
        result = await self._live.next_result(self._version, self._last)
        try:
            copies = await self._live.copy(result[1])
        except InvalidRowError:  # a caller who goes on waits for the next result
            self._version, self._last = result
            raise
        self._version, self._last = result  # only now, as it may have been cancelled
        return copies
