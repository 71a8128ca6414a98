"""Finding and mending what the file derives from its rows: its triggers and its indexes.

Each function that mends works inside the caller's write transaction, and changes no row.
"""

import sqlite3

from localsync._storage import logbook, rulebook, trimming
from localsync._storage.history import own_schema_change
from localsync._storage.logbook import Logged
from localsync._storage.quoting import quote
from localsync._storage.replicated import parts, summary
from localsync._storage.stores import has_table, read_catalog


def missing_parts(sql: sqlite3.Connection) -> list[tuple[str | None, str]]:
    """The name of each part that a tool dropped, with its store if it has one."""
    present = _triggers(sql)
    missing: list[tuple[str | None, str]] = [(None, name) for name in trimming.missing_parts(sql)]
    for store in _unlogged_stores(sql):
        wanted = [(store, trigger) for trigger in logbook.trigger_names(store)]
        missing += [part for part in wanted if part not in present]
    return [*missing, *_missing_guards(sql), *rulebook.missing_parts(sql)]


def add_missing_parts(sql: sqlite3.Connection) -> list[str]:
    """Put back the triggers that a tool dropped, and give the stores that lacked one.

    A file that release 0.1.0 made also gets what a new one has. It stays in format 1, and that
    release can go on using it. A file that lacks nothing is not written to.
    """
    unlogged = _unlogged_stores(sql)
    unguarded = sorted({store for store, _ in _missing_guards(sql)})
    with own_schema_change(sql):
        if not trimming.is_installed(sql):
            trimming.install(sql)
        for store in unlogged:
            logbook.drop_triggers(sql, store)
            logbook.add_triggers(sql, store)
            logbook.note(sql, Logged.DEFINE, store)
            logbook.note(sql, Logged.RESET, store)  # for whatever went unlogged
        for store in unguarded:
            parts.add_guards(sql, store)
            summary.ask_for_load(sql)  # for whatever went past the outbox
        unruled = rulebook.add_missing_parts(sql)
    return sorted({*unlogged, *unguarded, *unruled})


def is_stale_index(error: BaseException) -> bool:
    """Whether a write failed because an index lacks the entry that its row should have."""
    return getattr(error, "sqlite_errorcode", 0) == sqlite3.SQLITE_CORRUPT_INDEX


def is_about_our_index(fault: str) -> bool:
    """Whether a line of SQLite's integrity check says that an index of ours disagrees with rows."""
    return "index _localsync_" in fault


def rebuild_indexes(
    sql: sqlite3.Connection, *, only: str | None = None, announce: bool = False
) -> None:
    """Compute each index's entries afresh, or `only` one store's. To `announce` it makes live
    queries read them again.

    Versions of SQLite differ in the last digit of some floats that they parse. An entry that one
    of them made is then not where another looks for it.
    """
    for name, store in read_catalog(sql).items():
        if store.indexes and only in (None, name):
            for index in store.indexes:
                sql.execute(f"REINDEX {quote(index)}")
            if announce:
                logbook.note(sql, Logged.RESET, name)


def _unlogged_stores(sql: sqlite3.Connection) -> list[str]:
    return [name for name, store in read_catalog(sql).items() if not store.is_logged]


def _missing_guards(sql: sqlite3.Connection) -> list[tuple[str, str]]:
    stores = sorted(store for store in summary.replicated_stores(sql) if has_table(sql, store))
    wanted = [(store, trigger) for store in stores for trigger in parts.guard_names(store)]
    present = _triggers(sql)
    return [part for part in wanted if part not in present]


def _triggers(sql: sqlite3.Connection) -> set[tuple[str, str]]:
    return set(sql.execute("SELECT tbl_name, name FROM sqlite_master WHERE type = 'trigger'"))
