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
from typing import Any, Literal, TypeAlias, TypeVar, cast

import aiosqlite

from localsync._backends.sqlite import mailbox
from localsync._errors import LocalSyncError, StorageError
from localsync._log import log
from localsync._storage.connection import Connection, open_sqlite, storage_error
from localsync._values.bulk import THREAD_PREFIX

T = TypeVar("T")

Step: TypeAlias = Literal["commit", "recall", "read", "catch-up"]
"""Names the jobs whose order matters. Tests hold jobs back by these names, to choose that order."""


class Job(asyncio.Future[T]):
    """A thread cannot be interrupted, so cancelling a task that awaits this takes effect after it.

    Whatever the function acquired is then already in its owner's hands, and gets released.
    """

    __slots__ = ("pid",)
    pid: int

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
        self.mailbox = mailbox.join(self._loop)

    @property
    def sql(self) -> sqlite3.Connection:
        """The connection, for use on the thread only."""
        return self._conn

    @property
    def is_open(self) -> bool:
        return self._connection is not None

    @property
    def has_jobs_waiting(self) -> bool:
        return not self._tx.empty()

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

    def run(self, function: Callable[..., T], *args: Any, step: Step | None = None) -> Job[T]:
        """Run a function on the thread. Faults of SQLite and the system become `StorageError`."""
        job: Job[T] = self._job()
        if self._usable:
            self.start(job.set_result, job.set_exception, function, *args, step=step)
        else:
            job.set_exception(StorageError(f"this process no longer has {self.path} open"))
        return job

    def start(
        self,
        on_result: Callable[[T], None],
        on_error: Callable[[BaseException], None],
        function: Callable[..., T],
        *args: Any,
        step: Step | None = None,
    ) -> None:
        """The same for a caller that knows the thread to be there, and awaits nothing. One of the
        callbacks is called on the loop, a turn sooner than a job's would be."""

        def work() -> None:
            try:
                try:
                    result = function(*args)
                except LocalSyncError:
                    raise
                except (sqlite3.Error, OSError) as error:
                    raise storage_error(self.path, error) from error
            except BaseException as error:
                self.mailbox.post(on_error, error)
            else:
                self.mailbox.post(on_result, result)

        self.run_unheard(work)  # not a `partial`, whose arguments aiosqlite would log, rows and all

    def run_unheard(self, function: Callable[[], None]) -> None:
        """Run a function on the thread, with no one to hear how it ends."""
        self._tx.put_nowait((None, function))

    async def finish(self) -> None:
        """Close the connection, and wait until the thread is gone."""
        gone: Job[None] = self._job()

        def look(_: object = None) -> None:
            if self._thread.is_alive():
                self._loop.call_soon(look)
            else:
                self.mailbox.leave()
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
