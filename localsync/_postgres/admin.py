"""What the command line asks of a server, which is a little more than `Postgres` offers."""

from collections.abc import Sequence
from functools import partial
from typing import TypeVar

from psycopg import errors

from localsync._postgres import failures, install
from localsync._postgres.address import Address
from localsync._postgres.catalog import Entry, Relation
from localsync._postgres.install import Amendment, Script
from localsync._postgres.pool import Connection, Job, Pool

T = TypeVar("T")

_TIMEOUT = 60.0  # seconds


class _StayedLocked(Exception):
    """It passes through the pool, which takes any `TimeoutError` for the server's silence."""


class Admin:
    """Each call has a connection of its own, and raises as `Postgres.install` does, except that
    giving up on a lock is a `TimeoutError`."""

    def __init__(self, conninfo: str) -> None:
        self._address = Address(conninfo)
        self.label = self._address.label()

    async def entries(self) -> dict[str, Entry]:
        return await self._run(install.read_entries)

    async def tables(self) -> list[tuple[Entry, Relation | None]]:
        return await self._run(install.read_tables)

    async def install(self, tables: Sequence[Amendment]) -> Sequence[Entry]:
        return await self._run(partial(install.install, tables, None))

    async def statements(self, tables: Sequence[Amendment]) -> Script:
        return await self._run(partial(install.statements, tables, None))

    async def uninstall(self) -> None:
        await self._run(install.uninstall)

    async def reset(self) -> None:
        await self._run(install.reset)

    async def _run(self, job: Job[T]) -> T:
        pool = Pool(self._address, _TIMEOUT)
        try:
            return await pool.run(partial(_minding_locks, job))
        except _StayedLocked as error:
            raise TimeoutError(f"PostgreSQL: {error}; nothing was changed") from None
        finally:
            await pool.close()


async def _minding_locks(job: Job[T], connection: Connection) -> T:
    try:
        return await job(connection)
    except (errors.LockNotAvailable, errors.DeadlockDetected) as error:
        raise _StayedLocked(failures.describe(error)) from None
