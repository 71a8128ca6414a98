"""Putting a backup in the place of whatever has a name.

The backup is first copied into the lock folder, and checked there. So a bad one closes no
connection, and the one that was checked is the one that is restored.
"""

import os
import sqlite3
import stat
from functools import partial
from pathlib import Path

from localsync._errors import CorruptDatabaseError, StorageError
from localsync._names.folder import STAGED, clear_staged
from localsync._names.making import make_file
from localsync._names.name_lock import NameLock, OnBlocked, Request
from localsync._names.paths import DatabasePaths
from localsync._names.steps import Steps, blocking
from localsync._platform import forks
from localsync._platform.descriptors import Descriptor
from localsync._storage import copying, files
from localsync._storage.connection import error_code, is_damage


def restore_request(
    paths: DatabasePaths, backup: Path, timeout: float | None, on_blocked: OnBlocked | None
) -> Request[None]:
    lock = NameLock(paths, "restore", only_if_used=False, timeout=timeout, on_blocked=on_blocked)
    return Request(lock, _restore(lock, backup))


def _restore(lock: NameLock, backup: Path) -> Steps[None]:
    yield from lock.reach_head()
    try:
        yield from lock.retry(partial(_stage, lock.paths, backup))
        yield from lock.evict("restore")
        yield from lock.retry(partial(_install, lock.paths))
    finally:
        yield from blocking(clear_staged, lock.paths.locks)


def _stage(paths: DatabasePaths, backup: Path) -> None:
    clear_staged(paths.locks)
    staged = paths.locks / STAGED
    Descriptor.create(staged, paths.path if files.exists(paths.path) else paths.locks).close()
    try:
        _check_path(paths.path, backup)
        with forks.visiting(backup):
            copying.read_backup(backup, staged)
    except OSError as error:
        raise StorageError(_refusal(backup, error.strerror or str(error))) from error
    except sqlite3.Error as error:
        if files.is_busy(error):
            raise
        raise _explain(backup, error) from error


def _check_path(database: Path, backup: Path) -> None:
    if not stat.S_ISREG(os.stat(backup).st_mode):
        raise StorageError(_refusal(backup, "it is not a plain file"))
    if not os.access(backup, os.R_OK, effective_ids=True):
        raise StorageError(_refusal(backup, "this user may not read it"))
    if files.exists(database) and os.path.samefile(database, backup):
        raise StorageError(_refusal(backup, "it is the database's own file"))


def _explain(backup: Path, error: sqlite3.Error) -> StorageError:
    if error_code(error) == sqlite3.SQLITE_NOTADB:
        why = (
            "it is not a SQLite file (the text of a `.dump` must first be rebuilt into one, "
            "with `sqlite3 NEW_FILE < DUMP`)"
        )
        return CorruptDatabaseError(_refusal(backup, why))
    if is_damage(error):
        return CorruptDatabaseError(_refusal(backup, f"it is damaged ({error})"))
    return StorageError(_refusal(backup, str(error)))


def _refusal(backup: Path, why: str) -> str:
    return f"cannot restore from {backup}: {why}; nothing was changed"


def _install(paths: DatabasePaths) -> None:
    with forks.visiting(paths.path):
        files.remove_orphans(paths.path)
        make_file(paths.path)
        copying.overwrite(paths.path, paths.locks / STAGED)
