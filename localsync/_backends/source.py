"""A collection in memory that a user's source feeds. The source owns the rows."""

import asyncio
from collections.abc import Awaitable, Callable, Mapping
from contextlib import suppress
from functools import partial

from localsync._backends.engine import Engine
from localsync._backends.memory_rules import MemoryRules
from localsync._errors import ConnectionClosedError, NotReadyError
from localsync._state.backend import Needs
from localsync._state.collection import AnyHandler, CollectionState
from localsync._state.dispatch import this_thread
from localsync._state.home import MovableHome
from localsync._state.overlay import Changes
from localsync._values.keys import Key
from localsync._values.records import Record
from localsync._writes.circles import handling


class Feed:
    """What a source does to its collection. Inside a listener, that takes effect after it."""

    def __init__(self, state: CollectionState, rules: MemoryRules) -> None:
        self._state = state
        self._rules = rules
        self.codec = state.codec

    def change(self, changes: Changes) -> None:
        def step() -> None:
            self._state.rows.receive(changes)
            self._state.make_readable()

        self._state.home.check()
        changes = self._rules.without_due(changes)
        self._rules.admit(changes)
        self._in_turn(step)

    def replace(self, changes: Changes, *, mark_ready: bool) -> None:
        changes = self._rules.without_due(changes)
        records = {key: record for key, record in changes.items() if record is not None}
        self._state.home.check()
        self._rules.admit(records, replacing=True)
        self._in_turn(lambda: self._state.truncate(records, mark_ready=mark_ready))

    def mark_ready(self) -> None:
        self._in_turn(lambda: self._state.happen("ready"))

    def mark_error(self, error: BaseException) -> None:
        self._in_turn(lambda: self._state.happen("fail", error))

    def _in_turn(self, step: Callable[[], object]) -> None:
        state = self._state

        def event() -> None:
            if not state.has_ended:
                with suppress(ConnectionClosedError), state.publisher:
                    step()

        state.home.check()
        this_thread.dispatcher.defer(event)
        this_thread.dispatcher.drain()


class SourceBackend:
    _rules: MemoryRules

    def __init__(self, name: str, source: Callable[[Feed], Awaitable[object]]) -> None:
        self.engine = Engine(name, MovableHome(), self, commit_soon=None)
        self._source = source

    def add(self, state: CollectionState) -> None:
        state.rows.assume_complete()  # there is nowhere to fetch a row from
        self._rules = MemoryRules(state)
        if state.on_write is not None and state.codec.rules.unique:
            state.on_write = partial(self._judge_and_ask, state, state.on_write)

    async def _judge_and_ask(
        self, state: CollectionState, handler: AnyHandler, proposal: object
    ) -> None:
        """No write is committed here, so one is judged before its handler can pass it on."""
        located = handling.get()
        assert located is not None
        write, _ = located
        self._rules.judge(write.prediction.touches[state].writes)
        await handler(proposal)

    async def load(self, state: CollectionState) -> None:
        feed = Feed(state, self._rules)
        try:
            await self._source(feed)
        except asyncio.CancelledError as cancellation:
            if state.loader is not None and state.loader.cancelling():
                raise
            error = NotReadyError(
                f"the source of {state.name!r} ended when something that it awaited was cancelled; "
                "catch that in the source"
            )
            error.__cause__ = cancellation
            feed.mark_error(error)
        except Exception as error:
            feed.mark_error(error)

    def retry(self, state: CollectionState) -> None:
        """A source runs once, and it is for the source to make its collection ready again."""

    async def refresh(
        self, needs: Needs, then: Callable[[], object] | None = None, *, urgent: bool = False
    ) -> None:
        """Before the first batch, no write can be known to fail or to change nothing."""
        self.engine.check_open()
        [state] = self.engine.collections.values()
        while not state.readable:
            state.check_open()
            if state.status.phase != "loading":
                raise state.why_unreadable()
            await state.status_published()
        if then is not None:
            with self.engine.publisher:
                then()

    async def apply_rules(self, state: CollectionState) -> None:
        self._rules.sweep()

    async def export(self, state: CollectionState) -> Mapping[Key, Record | None]:
        return state.rows.cache.records

    def halt(self, error: Exception) -> None:
        self.engine.closure.finished.set()
        self.engine.queue.abandon(error)
