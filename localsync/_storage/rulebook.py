"""Giving a store its rules, and taking them away, inside the caller's transaction.

They are kept in the file, where they bind every writer. `unique.py` and `expiry.py` carry them out.
"""

import sqlite3

import msgspec

from localsync._storage import expiry, layout, logbook, unique
from localsync._storage.history import own_schema_change
from localsync._storage.replicated import summary
from localsync._storage.stores import RULES, has_table, read_catalog
from localsync._values.records import RowCodec, server_owns
from localsync._values.rules import Rules


def define(sql: sqlite3.Connection, name: str, wanted: layout.Store) -> None:
    """Make whatever is missing of a store, its indexes and its rules."""
    layout.define(sql, name, wanted)
    add_rules(sql, name, wanted.rules)


def add_rules(sql: sqlite3.Connection, name: str, rules: Rules) -> None:
    if rules:
        set_rules(sql, name, read_catalog(sql)[name].rules.plus(rules, name))


def set_rules(sql: sqlite3.Connection, name: str, rules: Rules) -> None:
    """In place of those that it has. Raises if the stored rows break one, or a server owns them."""
    store = read_catalog(sql)[name]
    if rules == store.rules:
        return
    if name in summary.replicated_stores(sql):
        raise no_rules_when_replicated(name)
    old, new = _parts(name, store.rules), _parts(name, rules)
    layout.raise_format(sql)
    with own_schema_change(sql):
        sql.execute(f"CREATE TABLE IF NOT EXISTS {RULES} (store TEXT PRIMARY KEY, rules TEXT)")
        for part in old.keys() - new.keys() - {unique.LIST}:
            kind = old[part].split()[1]
            sql.execute(f"DROP {kind} IF EXISTS {part}")
        _make_missing(sql, new)
    sql.execute(f"DELETE FROM {RULES} WHERE store = ?", [name])
    if rules:
        text = msgspec.json.encode(rules).decode()
        sql.execute(f"INSERT INTO {RULES} VALUES (?, ?)", [name, text])
    logbook.note(sql, logbook.Logged.DEFINE, name)
    for fields in rules.unique:
        if fields not in store.rules.unique:
            for _, error in unique.breaches(sql, RowCodec(name, store.key), fields, most=1):
                error.args = (f"the stored rows break a new rule, so it was not added: {error}",)
                raise error


def no_rules_when_replicated(store: str) -> ValueError:
    return server_owns(store, "given unique= or expires=", "leave such rules to the server")


def missing_parts(sql: sqlite3.Connection) -> list[tuple[str, str]]:
    """The store and the name of each part that a tool dropped."""
    present = _present(sql)
    return [
        (name, part)
        for name, store in read_catalog(sql).items()
        if store.rules and has_table(sql, name)
        for part in _parts(name, store.rules)
        if part not in present
    ]


def add_missing_parts(sql: sqlite3.Connection) -> set[str]:
    """Give the stores that lacked one. A row that broke a rule meanwhile is left for `check`."""
    stores = {store for store, _ in missing_parts(sql)}
    for name in stores:
        _make_missing(sql, _parts(name, read_catalog(sql)[name].rules))
    return stores


def _parts(store: str, rules: Rules) -> dict[str, str]:
    parts = {} if rules.expires is None else expiry.parts(store, rules.expires)
    for fields in rules.unique:
        parts |= unique.parts(store, fields)
    return parts


def _make_missing(sql: sqlite3.Connection, parts: dict[str, str]) -> None:
    present = _present(sql)
    for part, statement in parts.items():
        if part not in present:
            sql.execute(statement)


def _present(sql: sqlite3.Connection) -> set[str]:
    return {name for (name,) in sql.execute("SELECT name FROM sqlite_master")}
