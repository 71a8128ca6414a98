"""Sorts a large change into a collection's indexes in the background, in slices.

Nothing depends on it but speed, since a read does whatever is left. So it simply stops when the
connection closes or the loop ends. It runs by callbacks, so there is no task to cancel or to leak.
"""

import asyncio
from contextvars import Context

from localsync._platform import forks
from localsync._query.pace import TURNS_BETWEEN_SLICES, Pace
from localsync._query.table import Table
from localsync._state.closure import Closure
from localsync._state.home import Home
from localsync._state.publisher import Publisher
from localsync._values.bulk import collector_paused


class Indexer:
    def __init__(self, table: Table, home: Home, closure: Closure, publisher: Publisher) -> None:
        self._table = table
        self._home = home
        self._closure = closure
        self._publisher = publisher
        self._scheduled_on: asyncio.AbstractEventLoop | None = None
        """Not a flag, as a loop may end with a slice still to come."""
        self._rows_sorted = 0
        forks.renew_in_children(self)

    def wake(self) -> None:
        """An index may be behind. Away from the loop, that is left to the next read or `wait`."""
        if self._has_work() and self._scheduled_on is not self._home.loop:
            self._schedule(Pace())

    async def wait(self) -> None:
        """For as many rows as the indexes are behind now, so that no writer can keep it waiting."""
        goal = self._rows_sorted + self._table.rows_behind
        while self._has_work() and self._rows_sorted < goal:
            self.wake()
            await asyncio.sleep(0)  # the loop does not rest meanwhile in any case

    def after_fork(self) -> None:
        for index in self._table.indexes.values():
            index.after_fork()

    def _has_work(self) -> bool:
        is_open = self._closure.reason is None and not self._home.is_forked
        return is_open and self._home.is_here() and self._table.is_behind

    def _schedule(self, pace: Pace, turns: int = TURNS_BETWEEN_SLICES) -> None:
        loop = self._scheduled_on = self._home.loop
        if turns > 1:
            loop.call_soon(self._schedule, pace, turns - 1, context=Context())
        else:
            loop.call_soon(self._sort_a_slice, pace, context=Context())

    def _sort_a_slice(self, pace: Pace) -> None:
        self._scheduled_on = None
        if not self._has_work():
            return
        pace.begin_slice()
        try:
            with collector_paused(pace.rows, typed=self._table.codec.schema is not None):
                self._table.catch_up(pace.rows)
        except Exception as fault:
            self._publisher.report_fault(fault)
            return
        self._rows_sorted += pace.rows
        pace.end_slice()
        self._schedule(pace)
