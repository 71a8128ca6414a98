"""The database as a whole: its header, its version, and making it or what it lacks."""

import sqlite3
from pathlib import Path

from localsync._errors import StorageError, VersionError
from localsync._storage import logbook, trimming
from localsync._storage.connection import snapshot
from localsync._storage.logbook import Logged
from localsync._storage.stores import (
    Catalog,
    Store,
    check_key,
    check_store_name,
    count_rows,
    create_catalog,
    damage,
    define,
    drop,
    read_catalog,
    rename,
)

# The packages above take the whole format from here, its stores included.
__all__ = [
    "Catalog",
    "Logged",
    "Store",
    "add_missing_parts",
    "check_key",
    "check_store_name",
    "configure",
    "count_rows",
    "create",
    "define",
    "drop",
    "read_catalog",
    "rename",
    "set_version",
    "stored_version",
]

APPLICATION_ID = 0x4C53594E  # "LSYN"
FORMAT = 1


def stored_version(sql: sqlite3.Connection, path: Path) -> int | None:
    """The application's version, or None if there is no database. It changes nothing."""
    if sql.in_transaction:
        return _read_version(sql, path)
    with snapshot(sql):  # or a database that is being made could pass for another program's
        return _read_version(sql, path)


def _read_version(sql: sqlite3.Connection, path: Path) -> int | None:
    # Not the functions `pragma_user_version` and the like, which a store of that name would hide.
    [(tables,)] = sql.execute("SELECT count(*) FROM sqlite_master")
    [(application,)] = sql.execute("PRAGMA application_id")
    [(format_,)] = sql.execute("PRAGMA user_version")
    if not tables and application in (0, APPLICATION_ID):
        return None
    if application != APPLICATION_ID:
        raise StorageError(
            f"{path} is another program's SQLite file, and was left as it is; "
            "choose another name or directory"
        )
    if format_ > FORMAT:
        raise VersionError(
            f"{path} was written by a newer localsync (format {format_}; this one reads up to "
            f"{FORMAT}), and was left as it is; upgrade localsync"
        )
    match sql.execute("SELECT value FROM _localsync_meta WHERE name = 'version'").fetchall():
        case [(int(version),)]:
            return version
    raise damage("its version number is gone")


def configure(sql: sqlite3.Connection, durability: str) -> None:
    """Set up the connection that writes."""
    [(mode,)] = sql.execute("PRAGMA journal_mode = WAL")
    if mode != "wal":
        raise sqlite3.OperationalError("this file system does not support write-ahead logging")
    sql.execute(f"PRAGMA synchronous = {durability}")
    sql.execute(f"PRAGMA fullfsync = {durability == 'full'}")  # on macOS, fsync alone is not one
    # With a memory map, SQLite before 3.51.3 could corrupt a WAL that two processes reset.
    sql.execute("PRAGMA mmap_size = 0").fetchall()
    sql.execute(f"PRAGMA journal_size_limit = {8 * 1024 * 1024}").fetchall()


def create(sql: sqlite3.Connection) -> None:
    """Make an empty database, inside the caller's transaction."""
    sql.execute(f"PRAGMA application_id = {APPLICATION_ID}")
    sql.execute(f"PRAGMA user_version = {FORMAT}")
    sql.execute("CREATE TABLE _localsync_meta (name TEXT PRIMARY KEY, value) WITHOUT ROWID")
    sql.execute("INSERT INTO _localsync_meta VALUES ('version', 0)")
    create_catalog(sql)
    logbook.create(sql)
    trimming.install(sql)
    logbook.note(sql, Logged.DEFINE, None)


def add_missing_parts(sql: sqlite3.Connection) -> None:
    """Give a file that release 0.1.0 made what a new one has, inside the caller's transaction.

    It stays in format 1, and that release can go on using it. A file that lacks nothing is not
    written to.
    """
    if not trimming.is_installed(sql):
        trimming.install(sql)


def set_version(sql: sqlite3.Connection, version: int) -> None:
    sql.execute("UPDATE _localsync_meta SET value = ? WHERE name = 'version'", [version])
