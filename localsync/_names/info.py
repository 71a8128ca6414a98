"""Describing a database, and finding those of a folder. Neither takes a turn in a name's queue."""

import os
import sqlite3
from contextlib import closing
from dataclasses import dataclass
from pathlib import Path

from localsync._errors import LocalSyncError, StorageError, VersionError
from localsync._log import log
from localsync._names.paths import SUFFIX
from localsync._names.steps import Steps, blocking
from localsync._platform import forks
from localsync._platform.ownership import may_write
from localsync._storage import files, layout
from localsync._storage.connection import denied_path, open_sqlite, snapshot

_BUSY_WAIT = 5  # seconds; a reader is locked out only briefly, as when the last connection closes


@dataclass(frozen=True)
class DatabaseInfo:
    """A database at one moment, as `db.info()` and `list_databases` give it.

    Attributes:
        name: The name that `connect` takes.
        path: The SQLite file.
        version: The application's version of the data; 0 if it never named one.
        size: The bytes on disk, with the write-ahead log.
        stores: The number of committed rows in each store, by the store's name.
    """

    name: str
    path: Path
    version: int
    size: int
    stores: dict[str, int]


def describe(sql: sqlite3.Connection, path: Path) -> DatabaseInfo | None:
    """None if the file holds no database. The caller holds a snapshot."""
    version = layout.stored_version(sql, path)
    if version is None:
        return None
    return DatabaseInfo(
        name=path.name.removesuffix(SUFFIX),
        path=path,
        version=version,
        size=files.size(path) + files.size(files.companions(path).wal),
        stores=layout.count_rows(sql),
    )


def describe_folder(folder: Path) -> Steps[list[DatabaseInfo]]:
    """The databases in a folder, by name. A file that cannot be read is logged and left out.

    But a user who is denied all that there is must not be told that there is nothing.
    """
    found = []
    left_out: dict[Path, LocalSyncError] = {}
    paths = yield from blocking(_database_files, folder)
    for path in paths:
        try:
            info = yield from blocking(_describe_file, path)
        except (StorageError, VersionError) as error:
            left_out[path] = error
            continue
        if info is not None:
            found.append(info)
    denials = yield from blocking(_denials, left_out)
    if denials and not found:
        raise denials[0]
    for path, fault in left_out.items():
        cause = fault if fault in denials else fault.__cause__ or fault
        log.warning("left %r out of the list: %s", path.name, cause)
    return found


def _denials(errors: dict[Path, LocalSyncError]) -> list[LocalSyncError]:
    return [error for path, error in errors.items() if denied_path(path, error.__cause__ or error)]


def _database_files(folder: Path) -> list[Path]:
    try:
        entries = os.listdir(folder)
    except FileNotFoundError:
        return []
    names = [file.removesuffix(SUFFIX) for file in entries if file.endswith(SUFFIX)]
    return [folder / (name + SUFFIX) for name in sorted(names) if name]


def _describe_file(path: Path) -> DatabaseInfo | None:
    if files.size(path) == 0:  # what a delete leaves
        return None
    if not files.could_be_open(path) and may_write(files.companions(path).wal.parent):
        files.check_may_write(path)
    with forks.visiting(path), closing(open_sqlite(path, wait=_BUSY_WAIT)) as sql, snapshot(sql):
        return describe(sql, path)
