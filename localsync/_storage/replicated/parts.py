"""The tables of a replicated database, and the triggers that keep other writers out of its stores.

A mutation's `number` is its place in the file's commit order. Mutations leave the outbox only from
its front, so it holds every number after `settled`.
"""

import sqlite3

from localsync._storage.connection import OUTBOX_AWARE
from localsync._storage.quoting import quote
from localsync._storage.stores import has_table

PATCH_COLUMNS = "number, place, store, key, kind, checked, sets, adds, expects"
MUTATION_COLUMNS = "number, writer, made_at, version, meta"

_PATCH = """number INTEGER, place INTEGER, store TEXT, key, kind TEXT, checked INTEGER,
  sets BLOB, adds BLOB, expects BLOB"""
_MUTATION = "number INTEGER PRIMARY KEY, writer TEXT, made_at REAL, version INTEGER, meta BLOB"

_STATEMENTS = [
    # One row. `summary.Summary` says what most columns mean, and `progress.Progress` the rest.
    """CREATE TABLE _localsync_replication (
  identity BLOB, merges BLOB, settled INTEGER, rejected INTEGER, asked INTEGER, served INTEGER,
  load INTEGER, first_load INTEGER, loaded INTEGER, state TEXT, error TEXT, synced_at REAL,
  covered INTEGER, resetting BLOB, cursor BLOB)""",
    """INSERT INTO _localsync_replication VALUES (
  NULL, CAST('{}' AS BLOB), 0, 0, 0, 0, 0, 0, 0, 'connecting', NULL, NULL, 0, NULL, NULL)""",
    f"CREATE TABLE _localsync_outbox ({_MUTATION}, withdrawn INTEGER DEFAULT 0)",
    f"CREATE TABLE _localsync_patches ({_PATCH}, PRIMARY KEY (number, place)) WITHOUT ROWID",
    "CREATE INDEX _localsync_patches_by_row ON _localsync_patches (store, key)",
    # One for each row that the outbox has a patch for. `value` is the server's row, or NULL for
    # none. `last` and `inserted` are the numbers of its last patch and last insert. `shown` is the
    # row as it was before it vanished or lost a patch, in case one of them is rejected.
    """CREATE TABLE _localsync_base (
  store TEXT, key, last INTEGER, inserted INTEGER, value BLOB, shown BLOB,
  PRIMARY KEY (store, key)) WITHOUT ROWID""",
    # The pages of a pull that is not finished. A NULL `value` is a removal.
    """CREATE TABLE _localsync_incoming (
  store TEXT, key, value BLOB, PRIMARY KEY (store, key)) WITHOUT ROWID""",
    # One that was retried or dismissed is no longer `kept`, and has lost its data. The rest of it
    # stays, or its write would pass for accepted.
    f"""CREATE TABLE _localsync_rejections (
  {_MUTATION}, rejected_at REAL, refusal BLOB, kept INTEGER DEFAULT 1)""",
    f"""CREATE TABLE _localsync_rejected_patches (
  {_PATCH}, shown BLOB, PRIMARY KEY (number, place))""",
]

_EVENTS = {"insert": "new", "update": "new", "delete": "old"}


def exist(sql: sqlite3.Connection) -> bool:
    return has_table(sql, "_localsync_replication")


def create(sql: sqlite3.Connection) -> None:
    for statement in _STATEMENTS:
        sql.execute(statement)


def guard_names(store: str) -> list[str]:
    return [f"_localsync_guard_{event}_{store}" for event in _EVENTS]


def add_guards(sql: sqlite3.Connection, store: str) -> None:
    """Only a connection that has our function can prepare a write that might fire these.

    No key is NULL, so the function is never called: that would take the interpreter's lock for
    each row.
    """
    for name, (event, row) in zip(guard_names(store), _EVENTS.items(), strict=True):
        sql.execute(
            f"CREATE TRIGGER IF NOT EXISTS {quote(name)} AFTER {event} ON {quote(store)} "
            f"WHEN {row}.key IS NULL BEGIN SELECT {quote(OUTBOX_AWARE)}(); END"
        )
