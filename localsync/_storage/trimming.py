"""Keeping the change log short, without one store's large commit costing another its entries.

The log trims itself by triggers, so it stays short whoever writes. It is only ever cut from its
start: release 0.1.0 takes "my last entry is still there" to mean that none after it is missing.
Its last entry always remains, which keeps `seq` rising.

At every 256th entry the oldest 256 are pushed out, and one of three things happens to them:

1. All are of the store that is being written. That store is flooding the log, so they are dropped.
2. Some are of another store. They are moved to `_localsync_kept`, which drops its own oldest. It
   has room for a whole log, so whatever was in the log when a commit began outlasts that commit.
3. The log lacks some entry, so it was edited by hand. The record of trimming starts again.

`_localsync_dropped` has each store's last dropped position. `_localsync_trimmed` has one row, which
says that the two tables account for every position after `since` and up to `until`.
"""

import sqlite3
from typing import NamedTuple, TypeAlias

from localsync._storage.logbook import Logged

LOG_LENGTH = 10_000
_STEP = 256
# A log just before it is trimmed, and the step that holds both its end and a commit's start.
_KEPT_LENGTH = LOG_LENGTH + 2 * _STEP

Entry: TypeAlias = tuple[int, int, str, object]
"""A position, a `Logged` kind, a store, and a key as its column holds it."""

_TABLES = (
    # `place` has no holes, as `seq` has here, so the oldest entries are found without counting.
    "CREATE TABLE _localsync_kept "
    "(place INTEGER PRIMARY KEY, seq INTEGER, kind INTEGER, store TEXT, key)",
    "CREATE TABLE _localsync_dropped (store TEXT PRIMARY KEY, seq INTEGER) WITHOUT ROWID",
    "CREATE TABLE _localsync_trimmed (since INTEGER, until INTEGER, writer TEXT, outcome TEXT)",
)

# A trigger has no variables and no branches. So the first one writes its decision to
# `_localsync_trimmed`, and that update fires at most one of the other three.
#
# None of them relies on an OR IGNORE or OR REPLACE, which the OR of a plain tool's statement would
# override. An upsert's ON CONFLICT is not overridden.
_PUSHED_OUT = f"seq <= new.seq - {LOG_LENGTH}"
_OVERFLOW = f"place <= (SELECT max(place) FROM _localsync_kept) - {_KEPT_LENGTH}"
_TRIGGERS = (
    f"""CREATE TRIGGER _localsync_trim AFTER INSERT ON _localsync_log
WHEN new.seq % {_STEP} = 0 BEGIN
  UPDATE _localsync_trimmed SET
    until = max(new.seq - {LOG_LENGTH}, 0),
    writer = new.store,
    outcome = CASE
      WHEN (SELECT count(*) FROM _localsync_log) <> new.seq - until THEN 'restart'
      WHEN new.seq <= {LOG_LENGTH} THEN 'nothing'
      WHEN EXISTS (SELECT 1 FROM _localsync_log WHERE {_PUSHED_OUT} AND store IS NOT new.store)
        THEN 'keep'
      ELSE 'drop'
    END;
  DELETE FROM _localsync_log WHERE {_PUSHED_OUT};
END""",
    """CREATE TRIGGER _localsync_trim_drop AFTER UPDATE OF outcome ON _localsync_trimmed
WHEN new.outcome = 'drop' BEGIN
  INSERT INTO _localsync_dropped VALUES (new.writer, new.until)
    ON CONFLICT (store) DO UPDATE SET seq = excluded.seq;
END""",
    f"""CREATE TRIGGER _localsync_trim_keep AFTER UPDATE OF outcome ON _localsync_trimmed
WHEN new.outcome = 'keep' BEGIN
  INSERT INTO _localsync_kept (seq, kind, store, key)
    SELECT seq, kind, store, key FROM _localsync_log WHERE seq <= new.until ORDER BY seq;
  INSERT INTO _localsync_dropped
    SELECT store, max(seq) FROM _localsync_kept
    WHERE {_OVERFLOW} AND kind <> {int(Logged.DEFINE)} GROUP BY store
    ON CONFLICT (store) DO UPDATE SET seq = max(seq, excluded.seq);
  DELETE FROM _localsync_kept WHERE {_OVERFLOW};
END""",
    """CREATE TRIGGER _localsync_trim_restart AFTER UPDATE OF outcome ON _localsync_trimmed
WHEN new.outcome = 'restart' BEGIN
  DELETE FROM _localsync_kept;
  DELETE FROM _localsync_dropped;
  UPDATE _localsync_trimmed SET since = until;
END""",
)


class Trimmed(NamedTuple):
    """What became of the entries that left the log after some position."""

    until: int
    """The last position that left it."""
    kept: list[Entry]
    lost: frozenset[str]
    """The stores of which one was dropped."""


def is_installed(sql: sqlite3.Connection) -> bool:
    """False for a file that only release 0.1.0 has written, whose trigger just drops entries."""
    found = sql.execute("SELECT 1 FROM sqlite_master WHERE name = '_localsync_trimmed'")
    return bool(found.fetchall())


def install(sql: sqlite3.Connection) -> None:
    """Inside the caller's write transaction."""
    sql.execute("DROP TRIGGER IF EXISTS _localsync_trim")
    for statement in (*_TABLES, *_TRIGGERS):
        sql.execute(statement)
    [(gone,)] = sql.execute("SELECT coalesce(min(seq) - 1, 0) FROM _localsync_log")
    sql.execute("INSERT INTO _localsync_trimmed (since, until) VALUES (?, ?)", [gone, gone])


def trimmed_after(sql: sqlite3.Connection, cursor: int) -> Trimmed | None:
    """None if the record of trimming does not cover this position."""
    if not is_installed(sql):
        return None
    covering = sql.execute(
        "SELECT until FROM _localsync_trimmed WHERE ? BETWEEN since AND until", [cursor]
    ).fetchall()
    if not covering:
        return None
    kept = sql.execute(
        "SELECT seq, kind, store, key FROM _localsync_kept WHERE seq > ? ORDER BY place", [cursor]
    ).fetchall()
    dropped = sql.execute("SELECT store FROM _localsync_dropped WHERE seq > ?", [cursor])
    return Trimmed(covering[0][0], kept, frozenset(store for (store,) in dropped))
