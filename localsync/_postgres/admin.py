"""What the command line asks of a server, which is a little more than `Postgres` offers."""

from collections.abc import Sequence
from functools import partial
from typing import TypeVar

from localsync._postgres import install
from localsync._postgres.address import Address
from localsync._postgres.catalog import Entry
from localsync._postgres.install import Amendment
from localsync._postgres.pool import Job, Pool

T = TypeVar("T")

_TIMEOUT = 60.0  # seconds


class Admin:
    """Each call has a connection of its own, and raises as `Postgres.install` does."""

    def __init__(self, conninfo: str) -> None:
        self._address = Address(conninfo)
        self.label = self._address.label()

    async def entries(self) -> dict[str, Entry]:
        return await self._run(install.read_entries)

    async def install(self, tables: Sequence[Amendment]) -> None:
        await self._run(partial(install.install, tables, None))

    async def statements(self, tables: Sequence[Amendment]) -> str:
        return await self._run(partial(install.statements, tables, None))

    async def uninstall(self) -> None:
        await self._run(install.uninstall)

    async def reset(self) -> None:
        await self._run(install.reset)

    async def _run(self, job: Job[T]) -> T:
        pool = Pool(self._address, _TIMEOUT)
        try:
            return await pool.run(job)
        finally:
            await pool.close()
