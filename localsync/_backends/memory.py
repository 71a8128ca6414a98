"""A collection in memory that keeps its own writes."""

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
        self.engine = Engine(name, MovableHome(self._moved), self, self._commit_soon)
        self._is_commit_due = False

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
        if not self._is_commit_due:
            self._is_commit_due = True
            self.engine.home.loop.call_soon(self._commit_all)

    def _moved(self) -> None:
        if self._is_commit_due:  # the last loop ended before it had made it
            self.engine.home.loop.call_soon(self._commit_all)

    def _commit_all(self) -> None:
        self._is_commit_due = False
        queue = self.engine.queue
        with suppress(ConnectionClosedError), self.engine.publisher:
            while queue.admitted:
                queue.dispatch(self._store, self._limit)

    def _store(self, batch: Batch) -> None:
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
