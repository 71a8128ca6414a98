"""Writing the change log. Triggers do most of it, so that plain tools' changes are logged too."""

import sqlite3
from enum import IntEnum

from localsync._storage.quoting import literal, quote


class Logged(IntEnum):
    """The kinds of entry in the change log."""

    INSERT = 0
    UPDATE = 1
    DELETE = 2
    RESET = 3
    """Any row of the store may have changed."""
    DEFINE = 4
    """The list of stores changed."""
    REPLICATION = 5
    """The summary of replication changed."""


NO_STORE = "_"
"""What an entry names that is about no store. Trimming needs a name."""


def create(sql: sqlite3.Connection) -> None:
    sql.execute(
        "CREATE TABLE _localsync_log (seq INTEGER PRIMARY KEY, kind INTEGER, store TEXT, key)"
    )


def note(sql: sqlite3.Connection, kind: Logged, store: str | None) -> None:
    """Add an entry that is about no one row."""
    sql.execute("INSERT INTO _localsync_log (kind, store) VALUES (?, ?)", [int(kind), store])


def add_triggers(sql: sqlite3.Connection, store: str) -> None:
    """Have each change to a store's rows logged."""

    def entry(kind: Logged, row: str, condition: str = "") -> str:
        values = f"{int(kind)}, {literal(store)}, {row}.key"
        source = f"SELECT {values} WHERE {condition}" if condition else f"VALUES ({values})"
        return f"INSERT INTO _localsync_log (kind, store, key) {source};"

    bodies = {
        "insert": entry(Logged.INSERT, "new"),
        "update": entry(Logged.UPDATE, "old") + entry(Logged.INSERT, "new", "new.key <> old.key"),
        "delete": entry(Logged.DELETE, "old"),
    }
    for event, body in bodies.items():
        trigger = quote(_trigger(event, store))
        sql.execute(f"CREATE TRIGGER {trigger} AFTER {event} ON {quote(store)} BEGIN {body} END")


def drop_triggers(sql: sqlite3.Connection, store: str) -> None:
    for trigger in trigger_names(store):
        sql.execute(f"DROP TRIGGER IF EXISTS {quote(trigger)}")


def trigger_names(store: str) -> list[str]:
    return [_trigger(event, store) for event in ("insert", "update", "delete")]


def _trigger(event: str, store: str) -> str:
    return f"_localsync_{event}_{store}"
