"""The parts that every backend has, put together; and the ways in which they end."""

import asyncio
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext, suppress

from localsync._errors import CloseReason, ConnectionClosedError, closed_error
from localsync._log import log
from localsync._state.backend import Backend
from localsync._state.closure import Closure
from localsync._state.collection import AnyHandler, CollectionState, until_queries_are_current
from localsync._state.home import Home
from localsync._state.publisher import Publisher
from localsync._state.threads import between_events
from localsync._values.records import RowCodec
from localsync._writes.queue import WriteQueue
from localsync._writes.writer import Writer

LONG_WAIT = 3.0
"""Seconds after which a program is told what keeps it from closing."""


class Engine:
    """Of one connection, or of one collection in memory."""

    def __init__(
        self, name: str, home: Home, backend: Backend, commit_soon: Callable[[], None] | None
    ) -> None:
        self._name = name
        self.home = home
        self.backend = backend
        self.closure = Closure(name)
        self.publisher = Publisher(on_fault=self._break_down)
        self.queue = WriteQueue(self.publisher, self.closure, commit_soon)
        self.writer = Writer(home, self.closure, self.publisher, self.queue, backend)
        self.collections: dict[str, CollectionState] = {}

    def check_open(self) -> None:
        self.home.check()
        self.closure.check_open()

    async def flush(self) -> None:
        self.home.check()
        written = {state for write in self.queue.unsettled for state in write.prediction.touches}
        await self.writer.until_all_settled()
        await until_queries_are_current(written)
        error = self.queue.failures.take_first()
        if error is not None:
            raise error

    @contextmanager
    def reporting_a_long_wait(self) -> Iterator[None]:
        """For a program that is ending, and would otherwise seem to hang for no reason."""

        def report() -> None:
            if self.queue.unsettled:
                waiting = self.writer.describe_unsettled()
                log.warning("closing %r waits for its writes: %s", self._name, waiting)

        timer = self.home.loop.call_later(LONG_WAIT, report)
        try:
            yield
        finally:
            timer.cancel()

    def holding_still(self) -> AbstractContextManager[None]:
        """For another thread, no event happens inside."""
        return nullcontext() if self.home.is_here() else between_events([self.publisher.lock])

    # One collection

    def open_collection(
        self, codec: RowCodec, *, on_demand: bool, on_write: AnyHandler | None
    ) -> CollectionState:
        state = self.collections[codec.store] = CollectionState(
            codec,
            self.home,
            self.closure,
            self.publisher,
            self.backend.load,
            on_demand=on_demand,
            on_write=on_write,
        )
        return state

    async def close_collection(self, state: CollectionState) -> None:
        self.home.check()
        self._count_close_call(state, +1)
        try:
            await self.writer.until_unused(state)
        except BaseException:
            self._count_close_call(state, -1)
            raise
        with self.publisher:
            if not state.happen("close"):
                return
            del self.collections[state.name]
            state.rows.free()
        if state.loader is not None and state.loader is not asyncio.current_task():
            state.loader.cancel()
            await asyncio.wait([state.loader])

    def _count_close_call(self, state: CollectionState, step: int) -> None:
        with self.publisher:
            state.close_calls += step
            self.publisher.note_status(state)

    # All of them

    def shut(self, reason: CloseReason) -> None:
        """Close now. Nothing more is admitted, and the backend lets the admitted writes finish."""
        if self.closure.reason is None:
            with suppress(ConnectionClosedError), self.publisher:
                self.closure.begin(reason)
                self._note_all_changed()
                self.queue.refuse_those_not_admitted(self.closure.error())

    def finish(self) -> None:
        """The last admitted write is published: streams and live queries can end."""
        with suppress(ConnectionClosedError), self.publisher:
            self.closure.finished.set()
            self._note_all_changed()

    def _break_down(self, fault: BaseException) -> ConnectionClosedError:
        """Memory can no longer be trusted, so no write that is not yet in storage may go there."""
        self.closure.begin("error", fault)
        self._note_all_changed()
        try:
            self.backend.halt(closed_error(self._name, "error", fault))
        except Exception:
            log.exception("could not take every failed write out of the rows, after a fault")
        log.error("a fault inside localsync closed %r", self._name, exc_info=fault)
        return closed_error(self._name, "error", fault)

    def _note_all_changed(self) -> None:
        for state in self.collections.values():
            self.publisher.note_rows(state.rows)
            self.publisher.note_status(state)
