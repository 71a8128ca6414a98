"""Deleting and describing databases by name."""

import os
from collections.abc import Callable
from contextlib import closing
from functools import partial
from pathlib import Path

from localsync._backends.sqlite.turns import NameLock, check_timeout
from localsync._backends.sqlite.worker import Worker
from localsync._errors import StorageError, VersionError
from localsync._log import log
from localsync._names.blockers import Blockers
from localsync._names.info import DatabaseInfo, describe
from localsync._names.paths import SUFFIX, Directory, locate, resolve_directory
from localsync._platform import forks
from localsync._storage import files
from localsync._storage.connection import open_sqlite, snapshot


async def delete_database(
    name: str,
    *,
    directory: Directory = None,
    timeout: float | None = None,
    on_blocked: Callable[[Blockers], object] | None = None,
) -> bool:
    """Delete whatever has this name at this request's turn, and tell whether there was one.

    Connections in every process are closed first, and their admitted writes finish. A plain
    SQLite connection blocks it until that closes. After a second of waiting it calls
    `on_blocked` once, or else logs a warning.
    """
    place = locate(name, directory)
    check_timeout(timeout)
    if on_blocked is not None and not callable(on_blocked):
        raise TypeError(f"on_blocked must be a function of one argument, not {on_blocked!r}")
    worker = Worker(place.path)
    try:
        turn = NameLock(place, worker, "delete", timeout, on_blocked)
        async with turn.taken(only_if_used=True) as used:
            if not used:
                return False
            await turn.evict("delete")
            return await turn.retry(partial(_wipe, place.path))
    finally:
        await worker.finish()


def _wipe(path: Path) -> bool:
    with forks.visiting(path):
        return files.wipe(path)


async def list_databases(*, directory: Directory = None) -> list[DatabaseInfo]:
    """The databases in a folder, by name. A file that cannot be read is logged and left out."""
    folder = resolve_directory(directory)
    worker, found = Worker(folder), []
    try:
        for path in await worker.run(_candidates, folder):
            try:
                found.append(await worker.run(_look_at, path))
            except (StorageError, VersionError) as error:
                log.warning("left %r out of the list: %s", path.name, error.__cause__ or error)
    finally:
        await worker.finish()
    return [info for info in found if info is not None]


def _candidates(folder: Path) -> list[Path]:
    names = os.listdir(folder) if folder.exists() else []
    stems = sorted(name.removesuffix(SUFFIX) for name in names if name.endswith(SUFFIX))
    return [folder / (stem + SUFFIX) for stem in stems if stem]


def _look_at(path: Path) -> DatabaseInfo | None:
    if not files.size(path):
        return None
    with forks.visiting(path), closing(open_sqlite(path, wait=5)) as sql, snapshot(sql):
        return describe(sql, path)
