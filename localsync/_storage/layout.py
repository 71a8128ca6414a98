"""The database as a whole: its header, its version, and making it or what it lacks."""

import sqlite3
from pathlib import Path

from localsync._errors import StorageError, VersionError
from localsync._storage import logbook, trimming
from localsync._storage.connection import snapshot
from localsync._storage.history import own_schema_change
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
    "check_key",
    "check_store_name",
    "configure",
    "count_rows",
    "create",
    "define",
    "drop",
    "lacks_only_marks",
    "mark",
    "raise_format",
    "read_catalog",
    "recorded_format",
    "rename",
    "set_version",
    "stored_version",
]

APPLICATION_ID = 0x4C53594E  # "LSYN"
FORMAT = 2
_FIRST_FORMAT = 1
"""A file stays in it, so that release 0.1.0 can share it, until it uses what that would break."""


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
        if lacks_only_marks(sql):
            raise StorageError(
                f"{path} lacks localsync's marks, as a file rebuilt from a `.dump` does, and was "
                "left as it is; move it elsewhere, and give it to `localsync restore`"
            )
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
    mark(sql, _FIRST_FORMAT)
    with own_schema_change(sql):
        sql.execute("CREATE TABLE _localsync_meta (name TEXT PRIMARY KEY, value) WITHOUT ROWID")
        create_catalog(sql)
        logbook.create(sql)
        trimming.install(sql)
    sql.execute("INSERT INTO _localsync_meta VALUES ('version', 0)")
    logbook.note(sql, Logged.DEFINE, None)


def mark(sql: sqlite3.Connection, format_: int) -> None:
    """Say in the header that the file is ours."""
    sql.execute(f"PRAGMA application_id = {APPLICATION_ID}")
    sql.execute(f"PRAGMA user_version = {format_}")


def raise_format(sql: sqlite3.Connection) -> None:
    """Inside the transaction that first uses what the first format lacks."""
    mark(sql, FORMAT)
    sql.execute("INSERT OR REPLACE INTO _localsync_meta VALUES ('format', ?)", [FORMAT])


def recorded_format(sql: sqlite3.Connection) -> int:
    """For a file with a blank header. Each format after the first is also recorded in a table."""
    match sql.execute("SELECT value FROM _localsync_meta WHERE name = 'format'").fetchall():
        case [(int(format_),)]:
            return format_
    return _FIRST_FORMAT


def lacks_only_marks(sql: sqlite3.Connection) -> bool:
    """Whether it is ours with a blank header, as a file is that was rebuilt from a `.dump`."""
    [(application,)] = sql.execute("PRAGMA application_id")
    [(ours,)] = sql.execute(
        "SELECT count(*) FROM sqlite_master "
        "WHERE name IN ('_localsync_meta', '_localsync_stores', '_localsync_log')"
    )
    return bool(application == 0 and ours == 3)


def set_version(sql: sqlite3.Connection, version: int) -> None:
    sql.execute("UPDATE _localsync_meta SET value = ? WHERE name = 'version'", [version])
