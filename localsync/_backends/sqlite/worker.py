"""A SQLite connection and its thread, for running whole functions there.

aiosqlite has no public call for that, and a trip for each statement would halve the write rate.
This is the only file that uses its private names.
"""

import asyncio
import os
import sqlite3
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any, Literal, Self, TypeAlias, TypeVar, cast

import aiosqlite

from localsync._errors import LocalSyncError, StorageError
from localsync._log import log
from localsync._storage.connection import Connection, open_sqlite, storage_error
from localsync._values.bulk import THREAD_PREFIX

T = TypeVar("T")

Step: TypeAlias = Literal["commit", "read", "catch-up"]
"""Names the jobs whose order matters. Tests hold jobs back by these names, to choose that order."""


class Job(asyncio.Future[T]):
    """A thread cannot be interrupted, so cancelling a task that awaits this takes effect after it.

    Whatever the function acquired is then already in its owner's hands, and gets released.
    """

    pid: int
    _then: Callable[[Any], None] | None = None

    def set_result(self, result: T) -> None:
        super().set_result(result)
        self._go_on()

    def set_exception(self, exception: type | BaseException) -> None:
        super().set_exception(exception)
        self._go_on()

    def when_done(self, then: Callable[[Self], None]) -> None:
        """As `add_done_callback`, for one callback, but with no turn of the loop in between."""
        if self.done():
            self.add_done_callback(then)
        else:
            self._then = then

    def _go_on(self) -> None:
        then, self._then = self._then, None
        if then is not None:
            then(self)

    def cancel(self, msg: Any = None) -> bool:
        if os.getpid() != self.pid:  # a forked child has no such thread
            return super().cancel(msg)
        self.remove_done_callback(_log_fault)  # it may be cancelled many times
        self.add_done_callback(_log_fault)
        return False


def _log_fault(job: asyncio.Future[Any]) -> None:
    """The task that awaits the job gets its cancellation in the place of this exception."""
    fault = None if job.cancelled() else job.exception()
    if fault is not None and not isinstance(fault, LocalSyncError):
        log.error("a step failed after its caller had given up on it", exc_info=fault)


class Worker(aiosqlite.Connection):
    """A thread from the start, and a connection from `open`, so file work can come before it."""

    def __init__(self, path: Path) -> None:
        super().__init__(partial(open_sqlite, path), iter_chunk_size=1)
        self.path = path
        self._loop = asyncio.get_running_loop()
        self._pid = os.getpid()
        self._thread.name = THREAD_PREFIX + path.stem
        self._thread.daemon = True  # a program that forgets to close must still exit
        self._thread.start()

    @property
    def sql(self) -> sqlite3.Connection:
        """The connection, for use on the thread only."""
        return self._conn

    @property
    def is_open(self) -> bool:
        return self._connection is not None

    def open(self, *, wait: float = 0) -> Connection:
        """On the thread: connect, unless that is done."""
        if self._connection is None:
            self._connection = open_sqlite(self.path, wait=wait)
        return cast(Connection, self._connection)

    def disconnect(self) -> None:
        """On the thread: close the connection, which rolls back what is not committed."""
        if self._connection is not None:
            self._connection.close()
            self._connection = None

    def run(
        self,
        function: Callable[..., T],
        *args: Any,
        step: Step | None = None,
        afterwards: Callable[[], None] | None = None,
    ) -> Job[T]:
        """Run a function on the thread. Faults of SQLite and the system become `StorageError`.

        `afterwards` runs there too, as soon as the result is on its way to the loop.
        """
        job: Job[T] = self._job()
        if not self._usable:
            job.set_exception(StorageError(f"this process no longer has {self.path} open"))
            return job

        # Not a `partial`, whose arguments aiosqlite would log, rows and all.
        self.run_unheard(lambda: self._work(job, function, args, afterwards))
        return job

    def run_unheard(self, function: Callable[[], None]) -> None:
        """Run a function on the thread, with no one to hear how it ends."""
        self._tx.put_nowait((None, function))

    def call_on_loop(self, callback: Callable[..., None], *args: Any) -> None:
        """A loop that has closed must not end the thread, which may have a lock to release."""
        try:  # noqa: SIM105, as `suppress` would add three calls to each job
            self._loop.call_soon_threadsafe(callback, *args)
        except RuntimeError:
            pass

    async def finish(self) -> None:
        """Close the connection, and wait until the thread is gone."""
        gone: Job[None] = self._job()

        def look(_: object = None) -> None:
            if self._thread.is_alive():
                self._loop.call_soon(look)
            else:
                gone.set_result(None)

        stopped = self.stop() if self._usable else None
        if stopped is not None:
            stopped.add_done_callback(look)
            await gone

    @property
    def _usable(self) -> bool:
        return self._running and os.getpid() == self._pid

    def _job(self) -> Job[T]:
        job: Job[T] = Job(loop=self._loop)
        job.pid = self._pid
        return job

    def _work(
        self,
        job: Job[T],
        function: Callable[..., T],
        args: tuple[Any, ...],
        afterwards: Callable[[], None] | None,
    ) -> None:
        try:
            try:
                result = function(*args)
            except LocalSyncError:
                raise
            except (sqlite3.Error, OSError) as error:
                raise storage_error(self.path, error) from error
        except BaseException as error:
            self.call_on_loop(_deliver, job, job.set_exception, error)
        else:
            self.call_on_loop(_deliver, job, job.set_result, result)
        if afterwards is not None:
            afterwards()


def _deliver(job: Job[Any], finish: Callable[[Any], None], outcome: object) -> None:
    if not job.done():
        finish(outcome)
