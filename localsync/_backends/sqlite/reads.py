"""Reading the database from the event loop. A read counts only if the connection is still open."""

import asyncio
from collections.abc import Awaitable, Callable, Iterator
from contextlib import contextmanager
from typing import Any, TypeVar

from localsync._backends.engine import Engine
from localsync._backends.sqlite.decoding import Decoder
from localsync._backends.sqlite.handles import Handles
from localsync._backends.sqlite.position import Position
from localsync._backends.sqlite.readers import Lane
from localsync._errors import ConnectionClosedError, LocalSyncError, StorageError
from localsync._state.backend import Needs
from localsync._state.collection import CollectionState
from localsync._storage.news import read_news

T = TypeVar("T")


class Reads:
    def __init__(self, handles: Handles, engine: Engine, position: Position) -> None:
        self._handles = handles
        self._engine = engine
        self._position = position
        self.decoder = Decoder(engine, position)

    async def refresh(
        self, needs: Needs, lane: Lane, then: Callable[[], object] | None = None
    ) -> None:
        """Catch up, bring in what is needed, and call `then` in that same event."""
        concerned = needs.states
        with self._holding(needs):
            again = False
            while True:
                request = self._position.request(needs, again=again)
                news = await self.read(read_news, request, lane=lane)
                async with self.decoder.ahead_of(news, for_indexes=lane == "catch-up"):
                    with self._engine.publisher:
                        again = not self._position.apply(news, needs)
                        is_cut_off = self._is_cut_off(concerned)
                        if not (again or is_cut_off):  # mending resets the store
                            needs = needs.unmet()
                        if not (again or needs or is_cut_off):
                            if then is not None:
                                then()
                            return
                if is_cut_off:
                    await self._mend()

    def cut_off(self) -> list[CollectionState]:
        return self._position.cut_off()

    async def read(self, function: Callable[..., T], *args: Any, lane: Lane = "ordinary") -> T:
        """Call `function(connection, *args)` on a snapshot."""
        return await self.guarded(lambda: self._handles.read(function, args, lane))

    async def guarded(self, read: Callable[[], Awaitable[T]]) -> T:
        self._engine.check_open()
        try:
            result = await read()
        except ConnectionClosedError as error:  # its files are gone, or hold another version
            self._engine.shut(error.reason)
        except StorageError:
            await self.close_if_due()  # which explains it better, if so
            self._engine.check_open()
            raise
        self._engine.check_open()
        return result

    async def close_if_due(self) -> None:
        """Close if the files are gone, or if an upgrade or a delete asks for it."""
        if self._engine.closure.reason is None:
            reason = await self._handles.must_close()
            if reason is not None:
                self._engine.shut(reason)

    def _is_cut_off(self, concerned: set[CollectionState]) -> bool:
        """A read for some collections does not wait for the write lock on account of others."""
        return any(state in concerned or not concerned for state in self._position.cut_off())

    async def _mend(self) -> None:
        """Put back the triggers that a tool dropped. That is a commit, so a fault in it closes."""
        try:
            self._engine.check_open()
            job = self._handles.mend()
            job.add_done_callback(lambda _: job.exception())  # its caller may be gone by then
            await asyncio.wait([job])  # unlike awaiting the job, this can be cancelled
            await self.guarded(lambda: job)
        except LocalSyncError:
            raise
        except Exception as fault:
            self._engine.publisher.report_fault(fault)
            self._engine.check_open()

    @contextmanager
    def _holding(self, needs: Needs) -> Iterator[None]:
        """Rows that were asked for are held, so that memory can tell if they change meanwhile."""
        held = [(state, keys) for state, keys in needs.keys.items() if state.on_demand]
        for state, keys in held:
            state.rows.hold(keys)
        try:
            yield
        finally:
            if held:
                with self._engine.publisher:
                    for state, keys in held:
                        state.rows.release(keys)
