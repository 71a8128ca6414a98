"""Carries a connection's admitted writes to SQLite, a batch at a time.

All that was admitted while one commit was under way shares the next. A batch whose predictions hold
takes one trip to the thread. A stale one comes back with the news while the write lock is kept for
it, runs again, and so cannot be stale twice, unless the loop keeps the lock waiting.

It is driven by callbacks and not by a task, so that no cancellation can come between a commit and
its report.
"""

import asyncio
import time
from collections.abc import Callable
from contextvars import Context
from functools import partial

import msgspec

from localsync._backends.engine import Engine
from localsync._backends.sqlite.catalog import KnownStores
from localsync._backends.sqlite.handles import Handles, Kept
from localsync._backends.sqlite.position import Position
from localsync._backends.sqlite.reads import Reads
from localsync._errors import ConnectionClosedError, LocalSyncError, LockTimeoutError
from localsync._state.backend import Needs
from localsync._storage.commit import Commit, Contradiction, RuleRefused, StoreCommit, Stored
from localsync._storage.news import News, Request
from localsync._writes.batch import Batch

RERUN_SECONDS = 0.05
"""How long the reruns for one commit may go on. The rest wait, and other processes get a turn."""

_INTERRUPTED = "the commit was interrupted, as by Ctrl-C; nothing was stored, so write again"


class _Flight(msgspec.Struct, eq=False):
    """A batch that storage has, from when it is sent until its writes have their outcomes."""

    batch: Batch
    needs: Needs
    request: Request
    was_recalled: bool = False
    """So that those jobs do not pile up behind a long wait for the lock."""
    catching_up: bool = False
    """It is stored, and waits for a read of what others did before it."""
    reporting: bool = False
    """It is stored, and its writes are being told."""


class Committer:
    def __init__(
        self,
        handles: Handles,
        engine: Engine,
        position: Position,
        stores: KnownStores,
        reads: Reads,
    ) -> None:
        self._handles = handles
        self._engine = engine
        self._loop = engine.home.loop
        self._queue = engine.queue
        self._position = position
        self._stores = stores
        self._reads = reads
        self._context = Context()  # listeners must not inherit some caller's context
        self._flight: _Flight | None = None
        self._deadline: float | None = None
        """For the reruns under the write lock, once a batch has come back stale."""
        self._limit: int | None = None
        """After a shared commit has failed, its writes are tried in halves, until the one at fault
        is alone. Each success doubles this again."""
        self._halted_by: Exception | None = None
        self.idle = asyncio.Event()
        self.idle.set()

    def wake(self) -> None:
        if self.idle.is_set():
            self.idle.clear()
            self._send_soon()

    def resume(self) -> None:
        """Ctrl-C, or any signal whose handler raises, can end a callback before it has done its
        part. This makes up for that, and does no harm at other times."""
        flight = self._flight
        if flight is None:
            if not self.idle.is_set():
                self._send_soon()
        elif not (flight.was_recalled and self._handles.writer.has_jobs_waiting):
            self._handles.recall().add_done_callback(partial(self._recalled, flight))
            flight.was_recalled = True

    def halt(self, error: Exception) -> None:
        """Inside an event, after a fault. A batch that storage has keeps its true outcome."""
        self._halted_by = error
        flight = self._flight
        if flight is not None and not flight.reporting:
            self._queue.abandon(error, in_storage=flight.batch.writes)
            return
        self._flight = None
        self._handles.give_up_lock()
        self.idle.set()
        self._queue.abandon(error, stored=flight.batch.writes if flight else ())

    # Sending

    def _send_soon(self) -> None:
        self._loop.call_soon(self._event, self._send_next, context=self._context)

    def _event(self, *steps: Callable[[], None]) -> None:
        if self._handles.forks.forked:
            return
        try:
            with self._engine.publisher:
                for step in steps:
                    step()
        except ConnectionClosedError:
            pass  # a fault, which `halt` has dealt with

    def _send_next(self) -> None:
        if self._flight is not None:  # it was due twice, after `resume`
            return
        if not self._queue.admitted:
            self.idle.set()
            return
        self._deadline = None
        self._queue.dispatch(self._send, self._limit, time.monotonic() + RERUN_SECONDS)

    def _send(self, batch: Batch, *, again: bool = False) -> None:
        needs = batch.needs()
        commit = self._describe(batch, needs, again)
        self._flight = _Flight(batch, needs, commit.request)  # first, as it may be stored from here
        self._handles.commit(commit, self._came_back, self._engine.publisher.report_fault)

    def _describe(self, batch: Batch, needs: Needs, again: bool) -> Commit:
        replaced, records = batch.replacement or (None, None)
        stores, expiring = {}, {}
        for state, effect in batch.effects.items():
            stores[state.name] = StoreCommit(
                reads=effect.reads,
                scanned=effect.scanned,
                writes=effect.writes,
                replacement=records if state is replaced else None,
                definition=self._stores.missing_definition(state),
                each_write=effect.each_write if state.codec.rules.unique else None,
            )
            # A write does not wait for the load, and must not find rows that expired before it.
            if state.status.phase != "ready" and (field := self._stores.rules(state.name).expires):
                expiring[state.name] = field
        request = self._position.request(needs, again=again)
        journals = []
        if request.summary is not None:
            journals = [write.prediction.journal for write in batch.writes]
        return Commit(request, stores, batch.lacks_rows, journals, expiring=expiring)

    # What comes back

    def _came_back(self, result: Kept | Stored | BaseException) -> None:
        """It is not given the flight, which the thread would then keep alive until its next job."""
        assert self._flight is not None
        self._context.run(self._landed, self._flight, result)

    def _recalled(self, flight: _Flight, job: asyncio.Future[None]) -> None:
        """A batch that is still in flight has lost its result, or never reached the thread."""
        if self._flight is not flight or flight.catching_up or job.exception() is not None:
            return
        stored = self._handles.unreported
        if stored is not None and stored.news.request is flight.request:
            self._came_back(stored)
        else:
            self._came_back(LocalSyncError(_INTERRUPTED))

    def _landed(self, flight: _Flight, result: Kept | Stored | BaseException) -> None:
        """No fault from here on may leave `halt` waiting for this batch to come back."""
        if not isinstance(result, Stored):
            self._flight = None
        try:
            if isinstance(result, Stored):
                self._stored(flight, result)
            elif isinstance(result, Kept):
                # Not before the event, which may have to wait for a thread that is reading.
                self._event(result.reruns.begin, partial(self._run_again, flight, result))
            else:
                self._event(partial(self._failed, flight, result))
        except Exception as fault:
            flight.reporting = True
            self._engine.publisher.report_fault(fault)

    def _run_again(self, flight: _Flight, stale: Kept) -> None:
        if self._halted_by is not None:
            self.halt(self._halted_by)
            return
        if self._deadline is None:
            self._deadline = time.monotonic() + RERUN_SECONDS
        again = not self._position.apply(stale.news, flight.needs)
        limit = flight.batch.size
        self._queue.take_back(flight.batch)
        self._queue.dispatch(partial(self._send, again=again), limit, self._deadline)

    def _failed(self, flight: _Flight, error: BaseException) -> None:
        size = flight.batch.size
        if isinstance(error, RuleRefused) and size == 1:
            self._stores.note_refused(error.store, error.error)
        if isinstance(error, Contradiction):
            error = error.error
        elif not isinstance(error, LocalSyncError):
            raise error
        if self._halted_by is not None:
            self.halt(self._halted_by)
            return
        writes = flight.batch.writes
        concerns_them_all = isinstance(error, LockTimeoutError | ConnectionClosedError)
        if size > 1 and not concerns_them_all:
            self._limit = size // 2
            self._queue.take_back(flight.batch)
            self._send_soon()
            return
        if isinstance(error, ConnectionClosedError):
            self._engine.shut(error.reason)
        self._queue.withdraw(writes, error)
        self._go_on()

    def _stored(self, flight: _Flight, stored: Stored) -> None:
        """First what others did before the commit, and then the commit: each an event of its own,
        so that no fault in the first can hide the second."""
        news = stored.news
        if news.head == news.request.cursor and not news.stores:
            self._report_once(flight, stored)
            return
        report = partial(self._report_once, flight, stored)
        try:
            is_current = self._apply_earlier_news(flight, news)
        except BaseException:  # as when a listener meets Ctrl-C
            self._loop.call_soon(report, context=self._context)
            raise
        if is_current:
            report()
        else:  # all collections must show one point in the commit order
            reading = self._engine.home.spawn(self._catch_up(), Context())
            reading.add_done_callback(lambda _: report(), context=self._context)
            flight.catching_up = True

    def _apply_earlier_news(self, flight: _Flight, news: News) -> bool:
        """False if it was not enough, and another read can mend that."""
        if self._handles.forks.forked:
            return True
        if self._engine.closure.reason is None and self._reads.decoder.would_stall(news):
            return False  # the lock is free by now, and a read can take its time
        try:
            with self._engine.publisher:
                is_applied = self._position.apply(news, flight.needs)
        except ConnectionClosedError:
            return True
        return is_applied or self._engine.closure.reason is not None

    async def _catch_up(self) -> None:
        try:
            await self._reads.refresh(Needs(), "urgent")
        except LocalSyncError:
            pass  # the commit is reported all the same, and the follower says what is wrong
        except Exception as fault:
            self._engine.publisher.report_fault(fault)

    def _report_once(self, flight: _Flight, stored: Stored) -> None:
        if self._flight is flight:  # or its writes have been told, perhaps by `halt`
            flight.reporting = True
            self._event(partial(self._report, flight, stored))

    def _report(self, flight: _Flight, stored: Stored) -> None:
        for place, ticket in enumerate(stored.tickets):
            flight.batch.writes[place].ticket = ticket
        overtaken = self._position.pass_own_commit(stored, flight.batch.replacement)
        self._queue.commit(flight.batch, overtaken=overtaken)
        self._flight = self._handles.unreported = None
        if stored.fault is not None:
            raise stored.fault
        if self._limit is not None:
            self._limit = 2 * self._limit if self._limit < len(self._queue.admitted) else None
        self._go_on()

    def _go_on(self) -> None:
        """Callers resume first, so that the writes that they make next share one commit. That is
        sent in the turn of the loop in which they resume, as it is due before they have written."""
        if not self._queue.admitted:
            self._limit = None
        self._send_soon()
