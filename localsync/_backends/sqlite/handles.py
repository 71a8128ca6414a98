"""What one open connection holds outside Python: SQLite handles, locks, a lease and a doorbell.

The plain methods block, and run on the threads of the `writer` and the `readers`.
"""

import math
import sqlite3
from collections.abc import Callable
from typing import Any, TypeVar

from localsync._backends.sqlite.readers import Readers
from localsync._backends.sqlite.worker import Worker
from localsync._errors import CloseReason, closed_error
from localsync._names.leases import Lease, closure_asked
from localsync._names.paths import DatabasePaths
from localsync._platform import doorbell, forks
from localsync._platform.locks import Wait, WriteLock
from localsync._storage import layout, log
from localsync._storage.commit import Commit, Result, store_batch
from localsync._storage.connection import snapshot
from localsync._storage.files import Identity, is_busy

T = TypeVar("T")


class Handles:
    catalog: layout.Catalog
    head: int
    """The stores and the end of the log, as they were at opening."""

    def __init__(self, place: DatabasePaths, timeout: float | None) -> None:
        self.place = place
        self.writer = Worker(place.path)
        self.forked = False
        self.on_fork: Callable[[], None] = lambda: None
        self._timeout = math.inf if timeout is None else timeout
        self.readers = Readers(place.path, self._check_open)
        self._closing = False
        self._lease: Lease | None = None
        self._lock: WriteLock | None = None
        self._identity: Identity | None = None

    @property
    def bell(self) -> doorbell.Doorbell | None:
        return self._lease.bell if self._lease else None

    def watch_forks(self) -> None:
        forks.watch(self.place.path, self._after_fork)

    def attach(self) -> None:
        """At the head of the queue: become one of the database's connections."""
        self._lock = self._lock or WriteLock(self.place.locks, self._timeout)
        # The doorbell comes before the reading of the log, so that no commit falls between.
        self._lease = self._lease or Lease(self.place.locks)
        with snapshot(sql := self.writer.sql):
            self.head, self.catalog = log.head(sql), layout.read_catalog(sql)
        self._identity = Identity(self.place.path, [self._lease.path])

    def commit(self, commit: Commit) -> Result:
        """Store a batch, or keep the write lock and return the news that makes it stale."""
        assert self._lock is not None
        sql = self.writer.sql
        try:
            if not self._lock.held:
                self._lock.acquire()
                self._check_intact()
                self._begin(sql, self._lock)
            result = store_batch(sql, commit)
            if result.head is None:
                return result
            sql.commit()
            self._check_intact(database_only=True)
        except BaseException:
            self.abort()
            self._check_intact()
            raise
        self._lock.release()
        if result.head != result.news.head:
            doorbell.ring(self.place.locks, doorbell.COMMITTED, but=self.bell)
        return result

    def abort(self) -> None:
        assert self._lock is not None
        try:
            self.writer.sql.rollback()
        finally:
            self._lock.release()

    async def read(self, function: Callable[..., T], *args: Any, urgent: bool = False) -> T:
        """Call `function(connection, *args)` on a reader's thread, in one snapshot."""

        def run() -> T:
            with snapshot(sql := self.reading(reader)):
                return function(sql, *args)

        async with self.readers.lend(urgent=urgent) as reader:
            return await reader.run(run)

    def reading(self, reader: Worker) -> sqlite3.Connection:
        """A reader's connection. It opens late, so the paths must lead to the same files."""
        self._check_intact(database_only=reader.is_open)
        return reader.open(wait=self._timeout)

    def must_close(self) -> CloseReason | None:
        """Whether the files are gone, or another request wants this connection closed."""
        assert self._identity is not None
        return closure_asked(self.place.locks) if self._identity.intact() else "removed"

    def hurry(self) -> None:
        """The program is ending: do not keep it waiting long for someone else's lock."""
        if self._lock is not None:
            self._lock.timeout = min(self._lock.timeout, 2.0)

    async def close(self) -> None:
        """SQLite first and the lease last, so that no lease means no handle."""
        self._closing = True
        try:
            await self.readers.close()
        finally:
            try:
                await self.writer.run(self._detach)
            finally:
                await self.writer.finish()

    def _detach(self) -> None:
        try:
            self.writer.disconnect()
        finally:
            forks.unwatch(self._after_fork)
            if self._lock is not None:
                self._lock.close()
            if self._lease is not None:
                self._lease.drop()

    def _begin(self, sql: sqlite3.Connection, lock: WriteLock) -> None:
        wait = Wait(lock)
        while True:
            try:
                sql.execute("BEGIN IMMEDIATE")
                return
            except sqlite3.OperationalError as error:
                if not is_busy(error):
                    raise
                if not wait.pause(0.002):
                    raise lock.timed_out(None) from error

    def _check_intact(self, *, database_only: bool = False) -> None:
        if self._identity is not None and not self._identity.intact(database_only=database_only):
            raise closed_error(self.place.name, "removed")

    def _check_open(self) -> None:
        if self._closing:
            raise closed_error(self.place.name, "explicit")

    def _after_fork(self) -> None:
        self.forked = True
        self.on_fork()
