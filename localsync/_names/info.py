"""Describing a database, and finding those of a folder. Neither takes a turn in a name's queue."""

import sqlite3
from dataclasses import dataclass
from pathlib import Path

from localsync._names.paths import SUFFIX
from localsync._storage import files, layout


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
        size=files.size(path) + files.size(files.companions(path)[0]),
        stores=layout.count_rows(sql),
    )
