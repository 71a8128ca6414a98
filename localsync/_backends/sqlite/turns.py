"""Waiting for a turn at a database's name: opens, upgrades and deletes go in the order asked."""

import asyncio
import inspect
import math
import os
import sqlite3
from collections.abc import AsyncIterator, Callable
from contextlib import asynccontextmanager
from pathlib import Path
from typing import TypeVar
from weakref import WeakValueDictionary

import anyio

from localsync._backends.sqlite.worker import Worker
from localsync._errors import CloseReason, LockTimeoutError
from localsync._log import log
from localsync._names.blockers import Blockers
from localsync._names.paths import DatabasePaths
from localsync._names.queue import Ticket
from localsync._platform import forks
from localsync._storage.files import is_busy

T = TypeVar("T")
_REPORT_AFTER = 1.0

# Tickets are taken on threads, which could overtake one another. This keeps one loop's in order.
_lines: WeakValueDictionary[tuple[asyncio.AbstractEventLoop, Path], asyncio.Lock]
_lines = WeakValueDictionary()
_queued: set[tuple[object, Path]] = set()
"""The tasks that are in a queue, each with its name's lock folder."""


class _Blocked(Exception):
    def __init__(self, blockers: Blockers) -> None:
        self.blockers = blockers


def check_timeout(timeout: object) -> None:
    if isinstance(timeout, bool) or not isinstance(timeout, int | float | None):
        raise TypeError(f"timeout must be a number of seconds, not {timeout!r}")
    if timeout is not None and not timeout >= 0:
        raise ValueError(f"timeout must be zero or more seconds, not {timeout!r}")


class NameLock:
    """One request. Its steps run on `worker` and never wait there, so it can be cancelled."""

    def __init__(
        self,
        place: DatabasePaths,
        worker: Worker,
        verb: str,
        timeout: float | None,
        on_blocked: Callable[[Blockers], object] | None = None,
    ) -> None:
        self._place, self._worker, self._verb = place, worker, verb
        self._timeout = math.inf if timeout is None else timeout
        self._on_blocked = on_blocked
        self._waited = 0.0
        self._reported = False
        self._evicted = False
        self._ticket = Ticket(place.locks)

    @asynccontextmanager
    async def taken(self, *, only_if_used: bool) -> AsyncIterator[bool]:
        """Be at the head of the queue inside. False if the name was never used, and need not be."""
        place, worker = self._place, self._worker
        if (request := (asyncio.current_task(), place.locks)) in _queued:
            raise RuntimeError(
                f"on_upgrade and on_blocked cannot {self._verb} {place.name!r}: "
                "that would wait for the request that called them; do it afterwards"
            )
        _queued.add(request)
        try:
            async with self._first_in_this_loop():
                await worker.run(forks.check, place.path)
                queued = not only_if_used or await worker.run(self._is_used)
                if queued:
                    await self._until_none(self._ticket.take)
            if queued:
                await self._until_none(self._ticket.ahead)
                await worker.run(self._ticket.connected)
            yield queued
        finally:
            _queued.remove(request)
            await worker.run(self._ticket.drop)

    async def evict(self, reason: CloseReason) -> None:
        """Close the managed connections, and wait for their admitted writes."""
        if await self._worker.run(self._ticket.connected):
            self._evicted = True
            await self._worker.run(self._ticket.ask_closure, reason)
            await self._until_none(self._ticket.connected)

    async def retry(self, step: Callable[[], T]) -> T:
        """Run a step until nothing blocks it."""
        pause = 0.001
        while True:
            began = anyio.current_time()
            result: T | Blockers = await self._worker.run(_attempt, step)
            if not isinstance(result, Blockers):
                return result
            if self._waited >= self._timeout:
                raise self._timed_out(result)
            if self._waited >= _REPORT_AFTER and not self._reported:
                await self._report(result)
            await anyio.sleep(pause)
            pause = min(pause * 1.3, 0.02)
            self._waited += anyio.current_time() - began

    @asynccontextmanager
    async def _first_in_this_loop(self) -> AsyncIterator[None]:
        line = _lines.setdefault((asyncio.get_running_loop(), self._place.locks), asyncio.Lock())
        try:
            async with asyncio.timeout(None if self._timeout == math.inf else self._timeout):
                await line.acquire()
        except TimeoutError:
            raise self._timed_out(Blockers((os.getpid(),), foreign=False)) from None
        try:
            yield
        finally:
            line.release()

    async def _until_none(self, look: Callable[[], list[int] | None]) -> None:
        def step() -> None:
            if (pids := look()) is not None:
                raise _Blocked(Blockers(tuple(pids), foreign=False))

        await self.retry(step)

    def _is_used(self) -> bool:
        return self._place.path.exists() or self._place.locks.exists()

    async def _report(self, blockers: Blockers) -> None:
        self._reported = True
        if self._on_blocked is None:
            log.warning("waiting for %s, to %s %r", blockers, self._verb, self._place.name)
        elif inspect.isawaitable(result := self._on_blocked(blockers)):
            await result

    def _timed_out(self, blockers: Blockers) -> LockTimeoutError:
        return LockTimeoutError(
            f"waited {self._timeout:g} s for {blockers}, to {self._verb} {self._place.name!r}; "
            f"the data is intact{', but its connections were closed' * self._evicted}; "
            "end what holds it, or allow a longer timeout"
        )


def _attempt(step: Callable[[], T]) -> T | Blockers:
    try:
        return step()
    except _Blocked as blocked:
        return blocked.blockers
    except sqlite3.OperationalError as error:
        if is_busy(error):
            return Blockers((), foreign=True)
        raise
