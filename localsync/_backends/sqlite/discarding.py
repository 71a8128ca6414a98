"""Taking back a database that was made for a write which then failed."""

from contextlib import closing
from functools import partial

from localsync._backends.sqlite.admin import carry_out
from localsync._names.leases import connected_pids
from localsync._names.name_lock import NameLock, Request
from localsync._names.paths import DatabasePaths
from localsync._names.steps import Steps
from localsync._platform import forks
from localsync._storage import files, layout
from localsync._storage.connection import open_sqlite

_TIMEOUT = 0.5  # seconds; an empty database is not worth a longer wait


async def discard_unused(paths: DatabasePaths) -> None:
    """Delete a database that has no store, no version and no connection. It closes no one."""
    lock = NameLock(paths, "delete", only_if_used=True, timeout=_TIMEOUT)
    await carry_out(Request(lock, _steps(lock)))


def _steps(lock: NameLock) -> Steps[None]:
    is_used = yield from lock.reach_head()
    if is_used:
        yield from lock.retry(partial(_wipe_if_unused, lock.paths))


def _wipe_if_unused(paths: DatabasePaths) -> None:
    """At the head of the queue, where no one can connect."""
    if connected_pids(paths.locks):
        return
    with forks.visiting(paths.path):
        with closing(open_sqlite(paths.path)) as sql:
            is_unused = layout.stored_version(sql, paths.path) == 0 and not layout.read_catalog(sql)
        if is_unused:
            files.wipe(paths.path)
