"""Deleting whatever has a name. It trusts nothing in the file, so it works on a damaged one."""

from functools import partial
from pathlib import Path

from localsync._names.name_lock import NameLock, OnBlocked, Request
from localsync._names.paths import DatabasePaths
from localsync._names.steps import Steps
from localsync._platform import forks
from localsync._storage import files


def delete_request(
    paths: DatabasePaths, timeout: float | None, on_blocked: OnBlocked | None
) -> Request[bool]:
    """The request ends with whether there was a database."""
    lock = NameLock(paths, "delete", only_if_used=True, timeout=timeout, on_blocked=on_blocked)
    return Request(lock, _delete(lock))


def _delete(lock: NameLock) -> Steps[bool]:
    is_used = yield from lock.reach_head()
    if not is_used:
        return False
    yield from lock.evict("delete")
    return (yield from lock.retry(partial(_wipe, lock.paths.path)))


def _wipe(path: Path) -> bool:
    with forks.visiting(path):
        return files.wipe(path)
