"""Opening a database from an event loop. `_names/opening.py` has the steps."""

import asyncio
from collections.abc import Awaitable, Callable
from functools import partial
from typing import TypeAlias, TypeVar

from localsync._backends.sqlite.driver import run_request, run_steps
from localsync._backends.sqlite.handles import Handles
from localsync._backends.sqlite.worker import Worker
from localsync._names.migration import Migration
from localsync._names.opening import Migrate, open_request
from localsync._names.options import OpenOptions
from localsync._names.steps import Steps

T = TypeVar("T")


class MigrationRunner:
    """Runs the procedures of a migration one at a time, whichever tasks ask for them."""

    def __init__(self, worker: Worker) -> None:
        self._worker = worker
        self._one_at_a_time = asyncio.Lock()

    async def run(self, steps: Steps[T]) -> T:
        async with self._one_at_a_time:
            return await run_steps(steps, self._worker)

    async def end(self, migration: Migration) -> None:
        """End the migration after the procedures asked for so far, and before any other starts."""
        async with self._one_at_a_time:
            migration.end()


OnMigration: TypeAlias = Callable[[Migration, MigrationRunner], Awaitable[None]]


async def open_database(
    options: OpenOptions, on_migration: OnMigration | None
) -> tuple[Handles, int]:
    """The handles of a new connection, and the version. A failure leaves nothing open."""
    handles = Handles(options.paths, options.timeout)
    try:
        migrate: Migrate | None = None
        if on_migration is not None:
            migrate = partial(_migrate, on_migration, handles.writer)
        version = await run_request(open_request(options, handles, migrate), handles.writer)
    except BaseException:
        await handles.close()
        raise
    return handles, version


async def _migrate(on_migration: OnMigration, worker: Worker, migration: Migration) -> None:
    runner = MigrationRunner(worker)
    await on_migration(migration, runner)
    await runner.end(migration)
