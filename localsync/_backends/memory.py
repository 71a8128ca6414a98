"""A collection in memory that keeps its own writes."""

import asyncio
from collections.abc import Callable, Mapping
from contextlib import suppress

from localsync._backends.engine import Engine
from localsync._backends.memory_rules import MemoryRules
from localsync._errors import ConnectionClosedError, UniqueError
from localsync._state.backend import Needs
from localsync._state.collection import CollectionState
from localsync._state.home import MovableHome
from localsync._values.keys import Key
from localsync._values.records import Record
from localsync._writes.batch import Batch


class MemoryBackend:
    _rules: MemoryRules

    def __init__(self, name: str) -> None:
        self.engine = Engine(name, MovableHome(), self, self._commit_soon)
        self._scheduled_on: asyncio.AbstractEventLoop | None = None
        """Not a flag, as a loop may end before it has made the commit."""

    def add(self, state: CollectionState) -> None:
        self._rules = MemoryRules(state)
        self._limit = 1 if state.codec.rules.unique else None
        """A unique rule is judged after each write."""
        with self.engine.publisher:
            state.happen("start")
            state.truncate({})

    async def load(self, state: CollectionState) -> None:
        """It is ready from the first."""

    def retry(self, state: CollectionState) -> None:
        """Nothing but a fault can put it in error, and that is final."""

    async def refresh(
        self, needs: Needs, then: Callable[[], object] | None = None, *, urgent: bool = False
    ) -> None:
        self.engine.check_open()
        if then is not None:
            with self.engine.publisher:
                then()

    async def apply_rules(self, state: CollectionState) -> None:
        self._rules.resume()

    async def export(self, state: CollectionState) -> Mapping[Key, Record | None]:
        return state.rows.cache.records

    def halt(self, error: Exception) -> None:
        self.engine.closure.finished.set()
        self.engine.queue.abandon(error)

    def _commit_soon(self) -> None:
        loop = self.engine.home.loop
        if self._scheduled_on is not loop:
            self._scheduled_on = loop
            loop.call_soon(self._commit_all)

    def _commit_all(self) -> None:
        self._scheduled_on = None
        queue = self.engine.queue
        with suppress(ConnectionClosedError), self.engine.publisher:
            while queue.admitted:
                queue.dispatch(self._store, self._limit)

    def _store(self, batch: Batch) -> None:
        if self._limit is not None and batch.size > self._limit:
            self.engine.queue.take_back(batch)  # which has the riders get off
            return
        try:
            if batch.replacement is not None:
                self._rules.admit(batch.replacement[1], replacing=True)
            for effect in batch.effects.values():
                self._rules.admit(effect.writes)
        except UniqueError as error:
            self.engine.queue.withdraw(batch.writes, error)
            return
        if batch.replacement is not None:
            state, records = batch.replacement
            state.truncate(records, own=True)
        self.engine.queue.commit(batch)
