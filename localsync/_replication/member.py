"""One call of `replicate`: it joins, waits for its turn to lead, and follows the summary.

Leading is the only thing that one member does and the others do not. Every request goes through the
file, and every answer comes from it, so each works alike in all of them.
"""

import asyncio
from collections.abc import Callable
from contextlib import suppress

from localsync._backends.sqlite.backend import SqliteBackend
from localsync._errors import ConnectionClosedError, LocalSyncError
from localsync._log import log
from localsync._names.leases import LEADER_LOCK
from localsync._platform.locks import Lock
from localsync._replication.leader import lead
from localsync._replication.line import Line
from localsync._replication.status import ReplicationStatus, status_of
from localsync._state.backend import Needs
from localsync._state.collection import until_queries_are_current
from localsync._state.dispatch import Listeners, this_thread
from localsync._storage.replicated import membership
from localsync._storage.replicated.membership import Membership
from localsync._storage.replicated.summary import Condition, Summary, report

_TRY_TO_LEAD_EVERY = 0.25  # seconds


class Member:
    _joined_at: Summary

    def __init__(self, backend: SqliteBackend, line: Line, asked: Membership, poll: float) -> None:
        self._backend = backend
        self._engine = backend.engine
        self._line = line
        self._asked = asked
        self._poll = poll
        self._lock: Lock | None = None
        """Used on the writer's thread only."""
        self._is_running = True
        self._joined = asyncio.Event()
        self._failure: Exception | None = None
        """Why it could not join."""
        self._changed = asyncio.Event()
        self._progress: tuple[int, ...] = ()
        """All of the summary that anyone waits for."""
        self.status_listeners: Listeners[ReplicationStatus] = Listeners()
        self._announced: ReplicationStatus | None = None

        life = self._live()
        life.send(None)  # into its `try`: a task that is cancelled before it starts runs no code
        self._task = backend.accompany(life)

    @property
    def summary(self) -> Summary:
        """The latest. There is none if a restore has undone replication, which closes all this."""
        return self._backend.replication.summary or self._joined_at

    @property
    def status(self) -> ReplicationStatus:
        is_running = self._is_running and self._engine.closure.reason is None
        return status_of(self.summary, is_running=is_running)

    def on_status(self, listener: Callable[[ReplicationStatus], object]) -> Callable[[], None]:
        if not self.status_listeners:
            self._announced = self.status
        return self.status_listeners.add(listener)

    async def until_joined(self) -> None:
        try:
            await self._joined.wait()
            if self._failure is not None:
                raise self._failure
            self._engine.check_open()
        except BaseException:
            await self.close()
            raise

    async def until(self, holds: Callable[[Summary], bool]) -> None:
        """Until the summary says something, and what goes with it shows in every query."""
        self._engine.check_open()
        while not holds(self.summary):
            self.check_running()
            await self._changed.wait()
            self._engine.check_open()
        await until_queries_are_current(self._engine.collections.values())

    async def ask(
        self, request: Callable[..., Summary], is_done: Callable[[Summary, Summary], bool]
    ) -> None:
        """Commit a request to the leader, and wait until `is_done(its summary, the latest)`."""

        def is_over(now: Summary) -> bool:
            return now.origin != then.origin or is_done(then, now)

        while True:
            then = await self._backend.carry_out(request)
            await self.until(is_over)
            if self.summary.origin == then.origin:  # or a restore may have taken the request away
                return

    def check_running(self) -> None:
        self._engine.check_open()
        if not self._is_running:
            raise ConnectionClosedError(
                "this replication is closed; its writes stay queued, so call db.replicate again"
            )

    async def close(self) -> None:
        if self._backend.handles.forks.forked or self._task.done():
            return
        self._engine.home.check()
        if self._is_running:
            self._stop()
            self._task.cancel()
        await asyncio.wait([self._task])

    # Its life

    async def _live(self) -> None:
        unsubscribe = self._backend.replication.listeners.add(self._hear)
        try:
            await asyncio.sleep(0)
            await self._take_part()
        except ConnectionClosedError:
            pass
        except Exception as fault:
            self._engine.publisher.report_fault(fault)
        finally:
            unsubscribe()
            if not self._backend.handles.forks.forked:
                self._stop()
                await self._backend.handles.writer.run(self._let_go)

    async def _take_part(self) -> None:
        try:
            await self._join()
            # Before anyone looks, so that no one sees the condition that a dead leader left.
            is_leader = await self._try_to_lead()
        except (LocalSyncError, ValueError) as error:
            self._failure = error
            return
        self._joined.set()
        self._hear(self._backend.replication.summary)
        while not is_leader:
            await asyncio.sleep(_TRY_TO_LEAD_EVERY)
            is_leader = await self._try_to_lead()
        await lead(self._backend, self._line, self._asked.version, self._poll)

    async def _join(self) -> None:
        backend = self._backend
        self._joined_at = await backend.carry_out(membership.join, self._asked)
        await backend.refresh(Needs(), urgent=True)  # another process may just have done it all

    async def _try_to_lead(self) -> bool:
        self._engine.check_open()
        if not await self._backend.handles.writer.run(self._try_lock):
            return False
        with suppress(LocalSyncError):  # the leader meets it again, and deals with it
            await self._backend.carry_out(report, Condition("connecting"))
        return True

    def _try_lock(self) -> bool:
        if self._lock is None:
            self._lock = Lock(self._backend.handles.paths.locks / LEADER_LOCK)
        return self._lock.try_acquire()

    def _let_go(self) -> None:
        if self._lock is not None:
            self._lock.close()

    # Following

    def _hear(self, summary: Summary | None) -> None:
        if not (self._joined.is_set() and self._is_running):
            return
        if summary is None or not membership.still_holds(self._asked, summary):
            log.warning("a restore undid the replication of %r", self._backend.handles.paths.name)
            self._engine.shut("restore")  # or writes would seem to be queued, and not be
            return
        # Not at each write, or a till with a `confirm` waiting for each sale would slow down.
        progress = summary.origin, summary.settled, summary.served, summary.loaded
        if progress != self._progress:
            self._progress = progress
            self._wake_waiters()
        self._announce()

    def _stop(self) -> None:
        self._is_running = False
        self._joined.set()
        self._wake_waiters()
        self._announce()
        this_thread.dispatcher.drain()

    def _wake_waiters(self) -> None:
        self._changed.set()
        self._changed.clear()

    def _announce(self) -> None:
        if self.status_listeners and self.status != self._announced:
            self._announced = self.status
            self.status_listeners.post(self._announced)
