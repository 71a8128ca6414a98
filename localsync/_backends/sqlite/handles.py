"""What one open connection holds outside Python: SQLite handles, locks, a lease and a doorbell.

The work is done on the threads of the `writer` and the `readers`. Each job takes frozen values and
returns some, and never looks at the event loop's state.
"""

import math
import sqlite3
from collections.abc import Callable
from contextlib import suppress
from functools import partial
from queue import Empty, SimpleQueue
from typing import Any, TypeVar

import msgspec

from localsync._backends.sqlite.readers import Lane, Readers
from localsync._backends.sqlite.worker import Job, Worker
from localsync._errors import CloseReason, ConnectionClosedError, closed_error
from localsync._names.holders import this_thread
from localsync._names.leases import Lease, closure_asked
from localsync._names.paths import DatabasePaths
from localsync._platform import doorbell
from localsync._platform.forks import ForkGuard
from localsync._platform.locks import WriteLock
from localsync._storage import layout, log
from localsync._storage.commit import Commit, Stale, Stored, store_batch
from localsync._storage.connection import snapshot
from localsync._storage.files import Identity
from localsync._storage.news import News, Request, read_news
from localsync._storage.replicated import summary
from localsync._storage.transaction import WriteTransaction
from localsync._storage.upkeep import Upkeep

T = TypeVar("T")

FIRST_PATIENCE = 0.1
"""Seconds for which the write lock is kept for an event loop that has reruns to begin."""

_HURRIED_TIMEOUT = 2.0


class Reruns:
    """How the event loop tells the writer's thread that it has a stale batch in hand."""

    def __init__(self) -> None:
        self._signal: SimpleQueue[None] = SimpleQueue()  # unlike an Event, it never blocks the loop

    def begin(self) -> None:
        self._signal.put(None)

    def begin_within(self, seconds: float) -> bool:
        with suppress(Empty):
            self._signal.get(timeout=seconds)
            return True
        return False


class Kept(Stale, frozen=True):
    """A stale batch, for which the write lock is kept if its reruns begin soon."""

    reruns: Reruns


class Handles:
    catalog: layout.Catalog
    head: int
    summary: summary.Summary | None
    """The stores, the end of the log and the summary of replication, as they were at opening."""
    _sql: sqlite3.Connection
    _upkeep: Upkeep
    _transaction: WriteTransaction

    def __init__(self, paths: DatabasePaths, timeout: float | None) -> None:
        self.paths = paths
        self.writer = Worker(paths.path)
        self.readers = Readers(paths.path)
        self.forks = ForkGuard(paths.path, handles=self)
        self._timeout = math.inf if timeout is None else timeout
        self._patience = FIRST_PATIENCE
        self._lease: Lease | None = None
        self._loops_connections = this_thread.connections
        self._lock: WriteLock | None = None
        self._identity: Identity | None = None
        self.unreported: Stored | None = None
        """The thread leaves its result here too, lest the loop lose that. The loop clears it."""
        self._last_seen: dict[Worker, tuple[int, int]] = {}
        """A reader's `data_version`, and where the log ended then. Each is for its thread only."""

    @property
    def bell(self) -> doorbell.Doorbell | None:
        return self._lease.bell if self._lease else None

    # Opening and closing

    def watch_forks(self) -> None:
        self.forks.watch()

    def attach(self, paths: DatabasePaths) -> None:
        """On the writer's thread, at the head of the queue: become one of the connections."""
        self.paths = paths
        if self._lock is None:
            self._lock = WriteLock(self.paths.locks, self._timeout)
        # The doorbell comes before the reading of the log, so that no commit falls between.
        if self._lease is None:
            self._lease = Lease(self.paths.locks)
            self._loops_connections[self._lease] = self.paths.locks
        sql = self._sql = self.writer.open()
        with snapshot(sql):
            self.head = log.head(sql)
            self.catalog = layout.read_catalog(sql)
            self.summary = summary.read_if_any(sql)
            version = layout.stored_version(sql, self.paths.path)
        self._announce_commit = self._lease.announce_commit
        self._upkeep = Upkeep(self.paths.name, self.paths.path, version)
        ring = partial(doorbell.Bells(self.paths.locks).ring, doorbell.COMMITTED)  # our own too
        self._transaction = WriteTransaction(sql, self._lock, self._upkeep, ring)
        self._identity = Identity(self.paths.path, self._lease.path)

    async def must_close(self) -> CloseReason | None:
        """Whether the files are gone, or another request wants this connection closed."""

        def look() -> CloseReason | None:
            assert self._identity is not None
            return closure_asked(self.paths.locks) if self._identity.intact() else "removed"

        async with self.readers.lend("catch-up") as reader:
            return await reader.run(look)

    def hurry(self) -> None:
        """The program is ending: do not keep it waiting long for someone else's lock."""
        if self._lock is not None:
            self._lock.timeout = min(self._lock.timeout, _HURRIED_TIMEOUT)

    async def close(self) -> None:
        """SQLite first and the lease last, so that no lease means no handle."""
        try:
            await self.readers.close()
        finally:
            try:
                await self.writer.run(self._detach)
            finally:
                await self.writer.finish()

    def _detach(self) -> None:
        self.unreported = None
        try:
            self.writer.disconnect()
        finally:
            self.forks.unwatch()
            if self._lock is not None:
                self._lock.close()
            if self._lease is not None:
                self._loops_connections.pop(self._lease, None)
                self._lease.drop()

    # Reading

    async def read(self, function: Callable[..., T], args: tuple[Any, ...], lane: Lane) -> T:
        """Call `function(connection, *args)` on a reader's thread, in one snapshot."""

        def run() -> T:
            sql = self.begin_reading(reader)
            try:
                return function(sql, *args)
            finally:
                sql.rollback()

        async with self.readers.lend(lane) as reader:
            return await reader.run(run, step="catch-up" if lane == "catch-up" else "read")

    def begin_reading(self, reader: Worker) -> sqlite3.Connection:
        """On a reader's thread: its connection, in a snapshot that the caller ends."""
        sql = self.connection_of(reader)
        sql.execute("BEGIN")
        try:
            self._upkeep.check_version(sql)
        except BaseException:
            sql.rollback()
            raise
        return sql

    def begin_with_news(self, reader: Worker, request: Request) -> News | None:
        """On a reader's thread: begin a snapshot that the caller ends, even if this raises.

        It gives None if no one has committed since this reader found the log to end at the cursor.
        """
        sql = self.connection_of(reader)
        sql.execute("BEGIN")
        [(data_version,)] = sql.execute("PRAGMA data_version")
        if self._last_seen.get(reader) == (data_version, request.cursor):
            return None
        self._upkeep.check_version(sql)
        news = read_news(sql, request)
        self._last_seen[reader] = data_version, news.head
        return news

    def connection_of(self, reader: Worker) -> sqlite3.Connection:
        """On a reader's thread. It opens late, so the paths must still lead to the same files."""
        self._check_intact(database_only=reader.is_open)
        return reader.open(wait=self._timeout)

    # Writing

    def commit(
        self,
        commit: Commit,
        then: Callable[[Kept | Stored | BaseException], None],
        on_fault: Callable[[Exception], None],
    ) -> None:
        """Store a batch, unless it is stale. The callbacks are called on the loop.

        A fault in keeping the lock comes too late for `then`, and goes to `on_fault`.
        """
        self.writer.start(then, then, self._commit, commit, on_fault, step="commit")

    def commit_import(
        self, commit: Commit, on_fault: Callable[[Exception], None]
    ) -> Job[Kept | Stored]:
        """The same, to be awaited."""
        return self.writer.run(self._commit, commit, on_fault, step="commit")

    def recall(self) -> Job[None]:
        """It is done once the results of all earlier commits have been given."""
        return self.writer.run(lambda: None, step="recall")

    def carry_out(self, change: Callable[[sqlite3.Connection], T]) -> Job[tuple[T, bool]]:
        """Commit a change that is no batch. Give its result, and whether it logged anything."""
        return self.writer.run(self._carry_out, change)

    def mend(self, *, indexes: bool = False) -> Job[None]:
        """Put back missing triggers, as each commit does first; and rebuild the `indexes`."""
        return self.writer.run(self._mend, indexes)

    def give_up_lock(self) -> None:
        """No batch will follow a stale one."""
        self.writer.run_unheard(self._transaction.abort)

    def _commit(self, commit: Commit, on_fault: Callable[[Exception], None]) -> Kept | Stored:
        try:
            self._transaction.begin(self._check_intact)
            for store, field in commit.expiring.items():
                self._transaction.expire(store, field)
            result = self._transaction.attempt(
                partial(store_batch, self._sql, commit, self._upkeep)
            )
            if isinstance(result, Stale):
                return Kept(result.news, self._keep_lock(on_fault))
            self._transaction.commit()
        except BaseException:
            self._transaction.abort()
            self._check_intact()  # a removal explains it better
            raise
        try:
            self._after_commit(result)
        except ConnectionClosedError:
            raise  # it went into a file that had been removed
        except Exception as fault:
            result = msgspec.structs.replace(result, fault=fault)
        self.unreported = result
        return result

    def _carry_out(self, change: Callable[[sqlite3.Connection], T]) -> tuple[T, bool]:
        try:
            self._transaction.begin(self._check_intact)
            result, is_logged = self._transaction.carry_out(change)
            self._check_intact(database_only=True)
        finally:
            self._transaction.abort()
        if is_logged:
            self._announce_commit()
        return result, is_logged

    def _mend(self, indexes: bool) -> None:
        try:
            self._transaction.begin(self._check_intact)
            if indexes:
                self._transaction.rebuild_indexes(announce=True)
        finally:
            self._transaction.abort()

    def _after_commit(self, stored: Stored) -> None:
        self._patience = FIRST_PATIENCE
        try:
            self._check_intact(database_only=True)
        finally:
            self._transaction.abort()
        if stored.head != stored.news.head:
            self._announce_commit()

    def _keep_lock(self, on_fault: Callable[[Exception], None]) -> Reruns:
        """The wait is a job of its own, since the result of this one must reach the loop first."""
        reruns = Reruns()

        def wait() -> None:
            try:
                self._keep_lock_for(reruns)
            except Exception as fault:
                self.writer.mailbox.post(on_fault, fault)

        self.writer.run_unheard(wait)
        return reruns

    def _keep_lock_for(self, reruns: Reruns) -> None:
        """A loop that is blocked must not block other processes. But one that is always slow must
        get its turn in the end, so it is given twice as long each time."""
        if self._transaction.has_lock and not reruns.begin_within(self._patience):
            self._patience *= 2
            self._transaction.abort()

    def _check_intact(self, *, database_only: bool = False) -> None:
        if self._identity is not None and not self._identity.intact(database_only=database_only):
            raise closed_error(self.paths.name, "removed")
