"""The stores of a database: their names, their list, and making, renaming and dropping them."""

import sqlite3
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field

import msgspec

from localsync._storage import logbook
from localsync._storage.history import own_schema_change
from localsync._storage.logbook import Logged
from localsync._storage.quoting import quote
from localsync._values.codec import AWKWARD
from localsync._values.keys import KeyFields
from localsync._values.rules import NO_RULES, Rules

RULES = "_localsync_rules"
"""The table of the stores' rules, which a file gains with its first."""


@dataclass(frozen=True)
class Store:
    """A store's key fields, and its indexes as name -> the SQL between the parentheses."""

    key: KeyFields
    indexes: Mapping[str, str] = field(default_factory=dict)
    is_logged: bool = True
    """False if a tool has dropped one of the triggers that log its changes."""
    rules: Rules = NO_RULES


Catalog = dict[str, Store]


def check_store_name(name: object, others: Iterable[str]) -> None:
    if not isinstance(name, str):
        raise TypeError(f"a store's name must be a str, not {name!r}")
    if not name or AWKWARD.search(name):
        raise ValueError(f"{name!r} cannot name a store: it must be Unicode text with no NUL")
    folded = name.lower()  # the names of tables ignore case
    if folded.startswith(("_", "sqlite_")):
        raise ValueError(f"{name!r} cannot name a store: '_' and 'sqlite_' start reserved names")
    for other in others:
        if other != name and other.lower() == folded:
            raise ValueError(f"{name!r} differs from the store {other!r} only by case; use that")


def check_key(name: str, stored: KeyFields, asked: KeyFields) -> None:
    if stored != asked:
        raise ValueError(
            f"store {name!r} has the key {stored!r}, not {asked!r}; leave key= out, or if it was "
            "made with the wrong one, drop it in an upgrade or run `localsync delete`"
        )


def create_catalog(sql: sqlite3.Connection) -> None:
    sql.execute(
        "CREATE TABLE _localsync_stores (name TEXT PRIMARY KEY, key TEXT NOT NULL) WITHOUT ROWID"
    )


def read_catalog(sql: sqlite3.Connection) -> Catalog:
    tables = set()
    triggers = set()
    indexes: dict[str, dict[str, str]] = {}
    for kind, table, name, text in sql.execute(
        "SELECT type, tbl_name, name, sql FROM sqlite_master"
    ):
        if kind == "table":
            tables.add(name)
        elif kind == "trigger":
            triggers.add((table, name))
        elif kind == "index" and name.startswith("_localsync_"):
            indexes.setdefault(table, {})[name] = text

    catalog = {}
    rules = _read_rules(sql) if RULES in tables else {}
    listed = sql.execute("SELECT name, key FROM _localsync_stores ORDER BY name").fetchall()
    for name, key in listed:
        has_triggers = all((name, trigger) in triggers for trigger in logbook.trigger_names(name))
        # A store whose table is gone has no changes to miss, and every read of it fails.
        is_logged = has_triggers or name not in tables
        catalog[name] = Store(
            _key_fields(key), indexes.get(name, {}), is_logged, rules.get(name, NO_RULES)
        )
    return catalog


def exists(sql: sqlite3.Connection, store: str) -> bool:
    return bool(sql.execute("SELECT 1 FROM _localsync_stores WHERE name = ?", [store]).fetchall())


def has_table(sql: sqlite3.Connection, store: str) -> bool:
    found = sql.execute("SELECT 1 FROM sqlite_master WHERE type = 'table' AND name = ?", [store])
    return bool(found.fetchall())


def count_rows(sql: sqlite3.Connection) -> dict[str, int]:
    return {name: count(sql, name) for name in read_catalog(sql)}


def count(sql: sqlite3.Connection, store: str) -> int:
    [(rows,)] = sql.execute(f"SELECT count(*) FROM {quote(store)}")
    return int(rows)


def define(sql: sqlite3.Connection, name: str, store: Store) -> None:
    """Make whatever is missing of a store and its indexes."""
    catalog = read_catalog(sql)
    table = quote(name)
    with own_schema_change(sql):
        if name in catalog:
            check_key(name, catalog[name].key, store.key)
        else:
            check_store_name(name, catalog)
            # `key` has no declared type, since one would turn the key "1" into 1.
            sql.execute(f"CREATE TABLE {table} (key PRIMARY KEY NOT NULL, value TEXT NOT NULL)")
            _register(sql, name, store.key)
        for index, terms in store.indexes.items():
            sql.execute(f"CREATE INDEX IF NOT EXISTS {quote(index)} ON {table} ({terms})")


def rename(sql: sqlite3.Connection, old: str, new: str) -> None:
    """Rename a store. Its indexes are dropped, and made again when a collection declares them."""
    catalog = read_catalog(sql)
    store = catalog.pop(old)
    check_store_name(new, catalog)
    if new in catalog:
        raise ValueError(f"there is a store {new!r} already; drop it first")
    for index in store.indexes:
        sql.execute(f"DROP INDEX {quote(index)}")
    logbook.drop_triggers(sql, old)
    # In two steps, because to SQLite a name that differs only by case is the same name.
    sql.execute(f"ALTER TABLE {quote(old)} RENAME TO _localsync_renamed")
    sql.execute(f"ALTER TABLE _localsync_renamed RENAME TO {quote(new)}")
    sql.execute("DELETE FROM _localsync_stores WHERE name = ?", [old])
    _register(sql, new, store.key)


def drop(sql: sqlite3.Connection, name: str) -> None:
    sql.execute(f"DROP TABLE {quote(name)}")
    sql.execute("DELETE FROM _localsync_stores WHERE name = ?", [name])


def damage(what: str) -> sqlite3.DatabaseError:
    """A fault in localsync's own tables, to be reported as one in SQLite's is."""
    error = sqlite3.DatabaseError(what)
    error.sqlite_errorcode = sqlite3.SQLITE_CORRUPT
    return error


def _register(sql: sqlite3.Connection, name: str, key: KeyFields) -> None:
    """List a store, have its changes logged, and tell the other connections."""
    logbook.add_triggers(sql, name)
    fields = msgspec.json.encode(key).decode()
    sql.execute("INSERT INTO _localsync_stores VALUES (?, ?)", [name, fields])
    logbook.note(sql, Logged.DEFINE, name)


def _read_rules(sql: sqlite3.Connection) -> dict[str, Rules]:
    listed = sql.execute(f"SELECT store, CAST(rules AS BLOB) FROM {RULES}").fetchall()
    try:
        return {store: msgspec.json.decode(text or b"", type=Rules) for store, text in listed}
    except msgspec.DecodeError as error:
        raise damage("the rules of its stores cannot be read") from error


def _key_fields(text: str) -> KeyFields:
    try:
        fields: KeyFields = msgspec.json.decode(text, type=str | tuple[str, ...])
    except msgspec.DecodeError as error:
        raise damage("its list of stores cannot be read") from error
    return fields
