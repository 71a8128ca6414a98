"""The connections, and the one way to use them: as a job with a deadline.

psycopg's own pool connects in the background, and so turns a wrong password into a timeout.
"""

import asyncio
import os
import socket
from collections.abc import Awaitable, Callable
from contextlib import nullcontext, suppress
from typing import Any, TypeAlias, TypeVar

import psycopg
from psycopg.sql import SQL, Composed

from localsync._postgres import failures
from localsync._postgres.address import Address
from localsync._postgres.loaders import ADAPTERS
from localsync._replication.loops import PerLoop

T = TypeVar("T")

MOST_CONNECTIONS = 10
_MOST_TAKING_LOCKS = 7
"""The rest are kept for pulls, which a locked row must not hold up."""


class Connection(psycopg.AsyncConnection[tuple[Any, ...]]):
    def cut(self) -> None:
        """End the line, so that a statement under way fails at once."""
        with (
            suppress(OSError, psycopg.Error),  # it has ended already
            socket.socket(fileno=os.dup(self.fileno())) as line,
        ):
            line.shutdown(socket.SHUT_RDWR)

    async def cancel_safe(self, *, timeout: float = 30.0) -> None:
        """The driver calls this if a job's own task is cancelled, as when a program ends.

        It would send the server a cancel request, and on a dead line wait for the answer. Worse,
        a request that is abandoned half way can crash PgBouncer 1.18, for all its clients.
        """
        self.cut()


Job: TypeAlias = Callable[[Connection], Awaitable[T]]


async def fetch(connection: Connection, query: SQL | Composed, *values: Any) -> list[Any]:
    return await (await connection.execute(query, values or None)).fetchall()


class _Slots:
    def __init__(self) -> None:
        self.connections = asyncio.Semaphore(MOST_CONNECTIONS)
        self.taking_locks = asyncio.Semaphore(_MOST_TAKING_LOCKS)


class Pool:
    def __init__(self, address: Address, timeout: float) -> None:
        self.timeout = timeout
        self._address = address
        self._slots = PerLoop(_Slots)
        self._idle: list[Connection] = []
        self._busy: set[Connection] = set()
        self._process = os.getpid()
        self._is_closed = False

    async def run(self, job: Job[T], *, takes_locks: bool = False) -> T:
        """Lend a job a connection, which commits each statement unless the job says BEGIN.

        The job must be safe to run twice, and need not roll back: a failure ends the connection.
        No error of the driver's gets out, even as a cause, since it holds the password.
        """
        slots = self._slots.get()
        turn = slots.taking_locks if takes_locks else nullcontext()
        try:
            async with asyncio.timeout(self.timeout), turn, slots.connections:
                return await self._run_on_any(job)
        except psycopg.Error as error:
            message = self._address.without_secrets(failures.describe(error))
            failure = failures.failure_type(error)(f"PostgreSQL: {message}")
        except TimeoutError:
            failure = TimeoutError(f"PostgreSQL did not answer within {self.timeout:g} seconds")
        self._check_open()
        raise failure

    async def close(self) -> None:
        self._forget_a_parents_connections()
        self._is_closed = True
        for connection in self._busy:
            connection.cut()
        await self._close_idle()

    async def _run_on_any(self, job: Job[T]) -> T:
        self._check_open()
        self._forget_a_parents_connections()
        if self._idle:
            connection = self._idle.pop()
            try:
                return await self._run_on(connection, job)
            except _Lost:
                await self._close_idle()  # the server may have restarted while they were idle
        self._check_open()
        return await self._run_on(await self._connect(), job)

    async def _connect(self) -> Connection:
        return await Connection.connect(
            autocommit=True,
            prepare_threshold=None,  # a prepared statement is a session's state
            cursor_factory=psycopg.AsyncRawCursor,  # to which a % in a name means nothing
            context=ADAPTERS,
            **self._address.options(),
        )

    async def _run_on(self, connection: Connection, job: Job[T]) -> T:
        self._busy.add(connection)
        try:
            self._check_open()
            result = await _cut_if_cancelled(connection, job)
            self._check_open()
        except BaseException as error:
            was_lost = connection.broken
            await connection.close()
            if was_lost and isinstance(error, psycopg.Error):
                raise _Lost(failures.describe(error)) from None
            raise
        finally:
            self._busy.remove(connection)
        self._idle.append(connection)
        return result

    async def _close_idle(self) -> None:
        while self._idle:
            await self._idle.pop().close()

    def _check_open(self) -> None:
        if self._is_closed:
            raise RuntimeError("this Postgres is closed; make another")

    def _forget_a_parents_connections(self) -> None:
        """After a fork they are the parent's still, so they are neither used nor closed."""
        if self._process != os.getpid():
            self._process = os.getpid()
            _inherited.extend([*self._idle, *self._busy])
            self._idle, self._busy = [], set()


_inherited: list[Connection] = []


class _Lost(psycopg.OperationalError):
    """The connection ended under a job."""


async def _cut_if_cancelled(connection: Connection, job: Job[T]) -> T:
    """Keep a cancellation from the driver, which would wait for the server to acknowledge it.

    On a dead line that outlasts any deadline. Cutting the line makes the job fail at once.
    """

    async def run() -> T:
        try:
            return await job(connection)
        except psycopg.Error:
            own_task = asyncio.current_task()
            if own_task and own_task.cancelling():  # older drivers raise the cut line's error
                raise asyncio.CancelledError from None
            raise

    task = asyncio.ensure_future(run())
    try:
        await asyncio.wait([task])
    except asyncio.CancelledError:
        connection.cut()
        await asyncio.gather(task, return_exceptions=True)
        raise
    return task.result()
