"""The file format: the header, localsync's own tables, and the table and triggers of a store."""

import sqlite3
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from enum import IntEnum
from pathlib import Path

import msgspec

from localsync._errors import StorageError, VersionError
from localsync._storage.connection import snapshot
from localsync._values.keys import KeyFields

APPLICATION_ID = 0x4C53594E  # "LSYN"
FORMAT = 1
LOG_LENGTH = 10_000


class Logged(IntEnum):
    """The kinds of entry in the change log."""

    INSERT = 0
    UPDATE = 1
    DELETE = 2
    RESET = 3
    """Any row of the store may have changed."""
    DEFINE = 4
    """The list of stores changed."""


@dataclass(frozen=True)
class Store:
    """A store's key fields, and its indexes as name -> the SQL between the parentheses."""

    key: KeyFields
    indexes: Mapping[str, str] = field(default_factory=dict)


Catalog = dict[str, Store]


def quote(name: str) -> str:
    return '"' + name.replace('"', '""') + '"'


def literal(text: str) -> str:
    return "'" + text.replace("'", "''") + "'"


def check_store_name(name: object, others: Iterable[str]) -> None:
    if not isinstance(name, str):
        raise TypeError(f"a store's name must be a str, not {name!r}")
    folded = name.lower()
    if not name or not all(c != "\0" and not "\ud800" <= c <= "\udfff" for c in name):
        raise ValueError(f"{name!r} cannot name a store: it must be Unicode text with no NUL")
    if folded.startswith(("_", "sqlite_")):
        raise ValueError(f"{name!r} cannot name a store: '_' and 'sqlite_' start reserved names")
    for other in others:
        if other != name and other.lower() == folded:
            raise ValueError(f"{name!r} differs from the store {other!r} only by case; use that")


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
    raise _damage("its version number is gone")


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
    for statement in (
        f"PRAGMA application_id = {APPLICATION_ID}",
        f"PRAGMA user_version = {FORMAT}",
        "CREATE TABLE _localsync_meta (name TEXT PRIMARY KEY, value) WITHOUT ROWID",
        "INSERT INTO _localsync_meta VALUES ('version', 0)",
        "CREATE TABLE _localsync_stores (name TEXT PRIMARY KEY, key TEXT NOT NULL) WITHOUT ROWID",
        "CREATE TABLE _localsync_log (seq INTEGER PRIMARY KEY, kind INTEGER, store TEXT, key)",
        # The log trims itself, so it stays short whoever writes. Its last entry always remains,
        # which keeps `seq` rising.
        "CREATE TRIGGER _localsync_trim AFTER INSERT ON _localsync_log WHEN new.seq % 256 = 0 "
        f"BEGIN DELETE FROM _localsync_log WHERE seq <= new.seq - {LOG_LENGTH}; END",
    ):
        sql.execute(statement)
    note(sql, Logged.DEFINE, None)


def set_version(sql: sqlite3.Connection, version: int) -> None:
    sql.execute("UPDATE _localsync_meta SET value = ? WHERE name = 'version'", [version])


def note(sql: sqlite3.Connection, kind: Logged, store: str | None) -> None:
    sql.execute("INSERT INTO _localsync_log (kind, store) VALUES (?, ?)", [int(kind), store])


def read_catalog(sql: sqlite3.Connection) -> Catalog:
    indexes: dict[str, dict[str, str]] = {}
    for store, name, text in sql.execute(
        "SELECT tbl_name, name, sql FROM sqlite_master "
        "WHERE type = 'index' AND name GLOB '_localsync_*'"
    ):
        indexes.setdefault(store, {})[name] = text
    stores = sql.execute("SELECT name, key FROM _localsync_stores ORDER BY name").fetchall()
    try:
        return {
            name: Store(msgspec.json.decode(key, type=str | tuple[str, ...]), indexes.get(name, {}))
            for name, key in stores
        }
    except msgspec.DecodeError as error:
        raise _damage("its list of stores cannot be read") from error


def define(sql: sqlite3.Connection, name: str, store: Store) -> None:
    """Make whatever is missing of a store and its indexes."""
    catalog = read_catalog(sql)
    if name in catalog:
        check_key(name, catalog[name].key, store.key)
    else:
        check_store_name(name, catalog)
        # `key` has no declared type, since one would turn the key "1" into 1.
        sql.execute(f"CREATE TABLE {quote(name)} (key PRIMARY KEY NOT NULL, value TEXT NOT NULL)")
        _register(sql, name, store.key)
    for index, terms in store.indexes.items():
        sql.execute(f"CREATE INDEX IF NOT EXISTS {quote(index)} ON {quote(name)} ({terms})")


def check_key(name: str, stored: KeyFields, asked: KeyFields) -> None:
    if stored != asked:
        raise ValueError(f"store {name!r} has the key {stored!r}, not {asked!r}; leave key= out")


def rename(sql: sqlite3.Connection, old: str, new: str) -> None:
    """Rename a store. Its indexes are dropped, and made again when a collection declares them."""
    catalog = read_catalog(sql)
    store = catalog.pop(old)
    check_store_name(new, catalog)
    if new in catalog:
        raise ValueError(f"there is a store {new!r} already; drop it first")
    for index in store.indexes:
        sql.execute(f"DROP INDEX {quote(index)}")
    for event in ("insert", "update", "delete"):
        sql.execute(f"DROP TRIGGER {quote(f'_localsync_{event}_{old}')}")
    # In two steps, because to SQLite a name that differs only by case is the same name.
    sql.execute(f"ALTER TABLE {quote(old)} RENAME TO _localsync_renamed")
    sql.execute(f"ALTER TABLE _localsync_renamed RENAME TO {quote(new)}")
    sql.execute("DELETE FROM _localsync_stores WHERE name = ?", [old])
    _register(sql, new, store.key)


def drop(sql: sqlite3.Connection, name: str) -> None:
    sql.execute(f"DROP TABLE {quote(name)}")
    sql.execute("DELETE FROM _localsync_stores WHERE name = ?", [name])


def count_rows(sql: sqlite3.Connection) -> dict[str, int]:
    return {
        name: sql.execute(f"SELECT count(*) FROM {quote(name)}").fetchall()[0][0]
        for name in read_catalog(sql)
    }


def _register(sql: sqlite3.Connection, name: str, key: KeyFields) -> None:
    """List a store, and have its changes logged: by triggers, so that plain tools' are too."""

    def entry(kind: Logged, row: str, condition: str = "") -> str:
        values = f"{int(kind)}, {literal(name)}, {row}.key"
        source = f"SELECT {values} WHERE {condition}" if condition else f"VALUES ({values})"
        return f"INSERT INTO _localsync_log (kind, store, key) {source};"

    bodies = {
        "insert": entry(Logged.INSERT, "new"),
        "update": entry(Logged.UPDATE, "old") + entry(Logged.INSERT, "new", "new.key <> old.key"),
        "delete": entry(Logged.DELETE, "old"),
    }
    for event, body in bodies.items():
        trigger = quote(f"_localsync_{event}_{name}")
        sql.execute(f"CREATE TRIGGER {trigger} AFTER {event} ON {quote(name)} BEGIN {body} END")
    fields = msgspec.json.encode(key).decode()
    sql.execute("INSERT INTO _localsync_stores VALUES (?, ?)", [name, fields])
    note(sql, Logged.DEFINE, name)


def _damage(what: str) -> sqlite3.DatabaseError:
    """A fault in localsync's own tables, to be reported as one in SQLite's is."""
    error = sqlite3.DatabaseError(what)
    error.sqlite_errorcode = sqlite3.SQLITE_CORRUPT
    return error
