"""The tables of a replicated database, and the triggers that keep other writers out of its stores.

A mutation's `number` is its place in the file's commit order. Mutations leave the outbox only from
its front, and four numbers divide them:

    settled  <=  answered  <=  covered  <=  last
       |            |             |          the last that was queued
       |            |             the last whose outcome the server's rows include, as a pull said
       |            the last that a push answered; only the leader knows it, until its next pull
       the last that left the outbox, as that pull was applied

That is their order at the end of a pull. The patches after `covered` are laid on top of the rows.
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
  identity BLOB, merges BLOB, state TEXT DEFAULT 'connecting', error TEXT, synced_at REAL,
  settled INTEGER DEFAULT 0, covered INTEGER DEFAULT 0, rejected INTEGER DEFAULT 0,
  asked INTEGER DEFAULT 0, served INTEGER DEFAULT 0,
  load INTEGER DEFAULT 0, first_load INTEGER DEFAULT 0, loaded INTEGER DEFAULT 0,
  resetting BLOB, cursor BLOB)""",
    "INSERT INTO _localsync_replication (merges) VALUES (CAST('{}' AS BLOB))",
    f"CREATE TABLE _localsync_outbox ({_MUTATION}, withdrawn INTEGER DEFAULT 0)",
    # `shown` keeps the user's row for a rejection. When a store stops showing a row with its
    # patches on top, as it is deleted or they are lifted, the last of them saves it for them all.
    f"""CREATE TABLE _localsync_patches (
  {_PATCH}, shown BLOB, PRIMARY KEY (number, place)) WITHOUT ROWID""",
    "CREATE INDEX _localsync_patches_by_row ON _localsync_patches (store, key)",
    """CREATE INDEX _localsync_patches_shown ON _localsync_patches (store, key)
  WHERE shown IS NOT NULL""",
    # One for each row that the outbox has a patch for. `value` is the server's row, or NULL for
    # none. `last` and `inserted` are the numbers of its last patch and last insert.
    """CREATE TABLE _localsync_base (
  store TEXT, key, last INTEGER, inserted INTEGER, value BLOB,
  PRIMARY KEY (store, key)) WITHOUT ROWID""",
    # The last settled mutation of each recent writer. It tells a restore from a VACUUM.
    "CREATE TABLE _localsync_writers (settled INTEGER PRIMARY KEY, writer TEXT UNIQUE)",
    # The pages of a pull that is not finished. A NULL `value` is a removal.
    """CREATE TABLE _localsync_incoming (
  store TEXT, key, value BLOB, PRIMARY KEY (store, key)) WITHOUT ROWID""",
    # One that was retried or dismissed is no longer `kept`, and has lost its values. The rest of it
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
