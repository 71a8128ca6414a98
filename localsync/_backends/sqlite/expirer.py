"""Deletes the due rows of the stores that a connection has loaded.

It asks the file, and not memory: that costs one seek, serves on-demand stores too, and is right
whoever wrote the rows and however the clock was set since.
"""

import asyncio
import time
from collections.abc import Awaitable, Callable, Coroutine
from typing import Any

from localsync._backends.engine import Engine
from localsync._backends.expiring import LOOK_EVERY, being_renewed
from localsync._backends.sqlite.catalog import KnownStores
from localsync._backends.sqlite.reads import Reads
from localsync._errors import LocalSyncError
from localsync._log import log
from localsync._state.collection import CollectionState
from localsync._storage import expiry


class Expirer:
    def __init__(
        self,
        engine: Engine,
        stores: KnownStores,
        reads: Reads,
        carry_out: Callable[..., Awaitable[int]],
        accompany: Callable[[Coroutine[Any, Any, None]], asyncio.Task[None]],
    ) -> None:
        self._engine = engine
        self._stores = stores
        self._reads = reads
        self._carry_out = carry_out
        self._accompany = accompany
        self._task: asyncio.Task[None] | None = None
        self._failing: set[str] = set()
        """The stores whose last sweep failed, and has been logged."""

    def wake(self) -> None:
        """A collection has started, or its store may have gained a rule."""
        if (self._task is None or self._task.done()) and self._expiring():
            self._task = self._accompany(self._run())

    async def sweep(self, state: CollectionState) -> None:
        """Delete what is due by now. With nothing due, it takes no lock."""
        field = self._stores.rules(state.name).expires
        if field is None:
            return
        now = time.time()

        def arguments() -> tuple[object, ...]:
            return state.name, field, now, being_renewed(state, field, now)

        while await self._reads.read(expiry.has_due, *arguments(), lane="urgent"):
            if await self._carry_out(expiry.delete_due, *arguments()) < expiry.AT_ONCE:
                return

    def _expiring(self) -> list[CollectionState]:
        if self._engine.closure.reason is not None or self._engine.home.is_forked:
            return []
        return [
            state
            for name, state in self._engine.collections.items()
            if state.status.phase != "idle" and self._stores.rules(name).expires is not None
        ]

    async def _run(self) -> None:
        while self._expiring():
            await asyncio.sleep(LOOK_EVERY)
            for state in self._expiring():
                try:
                    await self.sweep(state)
                    self._failing.discard(state.name)
                except LocalSyncError as error:
                    if state in self._expiring() and state.name not in self._failing:
                        self._failing.add(state.name)
                        log.warning("cannot delete the expired rows of %r: %s", state.name, error)
                except Exception as fault:
                    self._engine.publisher.report_fault(fault)
