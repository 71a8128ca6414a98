"""The task of a write that has a handler: make sure of the change, ask, and pass the verdict on."""

import asyncio
from contextlib import AsyncExitStack, suppress

from localsync._errors import ConnectionClosedError
from localsync._state.backend import Backend
from localsync._state.home import Home
from localsync._state.publisher import Publisher
from localsync._writes.circles import Wait, handler_waiting, handling
from localsync._writes.pending import PendingWrite
from localsync._writes.proposal import Handler, Proposal
from localsync._writes.queue import WriteQueue
from localsync._writes.review import Review


class Asking:
    def __init__(
        self, write: PendingWrite, queue: WriteQueue, publisher: Publisher, backend: Backend
    ) -> None:
        self._write = write
        self._queue = queue
        self._publisher = publisher
        self._backend = backend

    def start(self, home: Home, handler: Handler) -> None:
        task = self._write.handler_task = home.spawn(self._run(handler))
        task.add_done_callback(self._end_if_never_begun)

    def _end_if_never_begun(self, task: asyncio.Task[None]) -> None:
        """A task that is cancelled before it starts runs no code."""
        if task.cancelled() and self._write.handler_task is task:
            self._end(asyncio.CancelledError())

    async def _run(self, handler: Handler) -> None:
        write = self._write
        handling.set((write, self._queue.lines))
        try:
            await self._fetch_in_turn()
            is_real = await self._changes_something()
            if is_real and write.phase == "deciding":  # a listener may just have closed it
                write.review = Review(write.prediction, write.outcome)
                await handler(Proposal(write.review.changes(), self._accept))
        except GeneratorExit:  # its loop is gone, and no one is left to tell
            raise
        except BaseException as error:
            self._end(error)
            if isinstance(error, KeyboardInterrupt | SystemExit):
                raise
        else:
            self._end(None)

    def _end(self, error: BaseException | None) -> None:
        write = self._write
        write.handler_task = None  # first, or after a fault its caller would wait for the handler
        write.handler_error = error
        with suppress(ConnectionClosedError), self._publisher:
            self._queue.handler_ended(write)

    async def _accept(self) -> None:
        write = self._write
        with suppress(ConnectionClosedError), self._publisher:
            self._queue.approve(write)
        if self._queue.stores_writes:
            await write.until_decided()
        if write.error is not None:
            raise write.error

    async def _fetch_in_turn(self) -> None:
        """Get the rows that memory lacks in call order, so that proposals build on one another."""
        write = self._write
        lines = self._queue.lines.waiting[write]
        if not self._lacks_rows() and not any(line.fetching.locked() for line in lines):
            return
        async with AsyncExitStack() as turn:
            for line in sorted(lines, key=lambda line: line.name):  # one order, so no deadlock
                await turn.enter_async_context(line.fetching)
            with self._publisher:
                self._queue.revalidate(write)
            while self._lacks_rows():
                await self._refresh()

    async def _changes_something(self) -> bool:
        """Wait until the write is sure to change something, or sure to fail or change nothing.

        The latter holds only if no write was ahead of it while it ran on the newest rows.
        """
        write, queue = self._write, self._queue
        while self._lacks_rows() or not write.prediction.changes_something:
            if not self._lacks_rows():
                await self._until_first()
            was_first = queue.ahead_of(write) is None
            await self._refresh()
            is_sure = was_first and queue.ahead_of(write) is None and not self._lacks_rows()
            if is_sure and not write.prediction.changes_something:
                return False
        return True

    async def _until_first(self) -> None:
        write, lines = self._write, self._queue.lines
        while (earlier := self._queue.ahead_of(write)) is not None:
            if set(write.collections).isdisjoint(earlier.collections):
                # A rerun brought them together, so the lines do not tell of this wait.
                with handler_waiting((write, lines), Wait([earlier], lines, until="decided")):
                    await earlier.until_decided()
            else:
                await earlier.until_decided()

    def _lacks_rows(self) -> bool:
        prediction = self._write.prediction
        return prediction.blind or bool(prediction.needs())

    async def _refresh(self) -> None:
        write = self._write
        await self._backend.refresh(
            write.prediction.needs(), then=lambda: self._queue.revalidate(write), urgent=True
        )
