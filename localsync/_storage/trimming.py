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

from localsync._storage.history import origin_of
from localsync._storage.logbook import Logged

LOG_LENGTH = 10_000
_STEP = 256
# A log just before it is trimmed, and the step that holds both its end and a commit's start.
_KEPT_LENGTH = LOG_LENGTH + 2 * _STEP

Entry: TypeAlias = tuple[int, int, str, object]
"""A position, a `Logged` kind, a store, and a key as its column holds it."""

_TABLES = {
    # `place` has no holes, as `seq` has here, so the oldest entries are found without counting.
    "_localsync_kept": "(place INTEGER PRIMARY KEY, seq INTEGER, kind INTEGER, store TEXT, key)",
    "_localsync_dropped": "(store TEXT PRIMARY KEY, seq INTEGER) WITHOUT ROWID",
    "_localsync_trimmed": "(since INTEGER, until INTEGER, writer TEXT, outcome TEXT)",
}

# A trigger has no variables and no branches. So the first one writes its decision to
# `_localsync_trimmed`, and that update fires at most one of the other three.
#
# None of them relies on an OR IGNORE or OR REPLACE, which the OR of a plain tool's statement would
# override. An upsert's ON CONFLICT is not overridden.
_PUSHED_OUT = f"seq <= new.seq - {LOG_LENGTH}"
_OVERFLOW = f"place <= (SELECT max(place) FROM _localsync_kept) - {_KEPT_LENGTH}"
_TRIGGERS = {
    "_localsync_trim": f"""AFTER INSERT ON _localsync_log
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
    "_localsync_trim_drop": """AFTER UPDATE OF outcome ON _localsync_trimmed
WHEN new.outcome = 'drop' BEGIN
  INSERT INTO _localsync_dropped VALUES (new.writer, new.until)
    ON CONFLICT (store) DO UPDATE SET seq = excluded.seq;
END""",
    "_localsync_trim_keep": f"""AFTER UPDATE OF outcome ON _localsync_trimmed
WHEN new.outcome = 'keep' BEGIN
  INSERT INTO _localsync_kept (seq, kind, store, key)
    SELECT seq, kind, store, key FROM _localsync_log WHERE seq <= new.until ORDER BY seq;
  INSERT INTO _localsync_dropped
    SELECT store, max(seq) FROM _localsync_kept
    WHERE {_OVERFLOW} AND kind <> {int(Logged.DEFINE)} GROUP BY store
    ON CONFLICT (store) DO UPDATE SET seq = max(seq, excluded.seq);
  DELETE FROM _localsync_kept WHERE {_OVERFLOW};
END""",
    "_localsync_trim_restart": """AFTER UPDATE OF outcome ON _localsync_trimmed
WHEN new.outcome = 'restart' BEGIN
  DELETE FROM _localsync_kept;
  DELETE FROM _localsync_dropped;
  UPDATE _localsync_trimmed SET since = until;
END""",
}


class Trimmed(NamedTuple):
    """What became of the entries that left the log after some position."""

    until: int
    """The last position that left it."""
    kept: list[Entry]
    lost: frozenset[str]
    """The stores of which one was dropped."""


def is_installed(sql: sqlite3.Connection) -> bool:
    """False if a tool dropped a part, or only release 0.1.0 has written the file."""
    return _parts(sql) >= {*_TABLES, *_TRIGGERS}


def missing_parts(sql: sqlite3.Connection) -> list[str]:
    """Those that a tool dropped. Release 0.1.0 makes only one trigger, which just drops entries."""
    parts = _parts(sql)
    if parts == {"_localsync_trim"}:
        return []
    if not parts:
        return ["_localsync_trim"]
    return [name for name in (*_TABLES, *_TRIGGERS) if name not in parts]


def install(sql: sqlite3.Connection) -> None:
    """In place of whatever parts there are, inside the caller's write transaction."""
    for name, columns in _TABLES.items():
        sql.execute(f"DROP TABLE IF EXISTS {name}")
        sql.execute(f"CREATE TABLE {name} {columns}")
    for name, body in _TRIGGERS.items():
        sql.execute(f"DROP TRIGGER IF EXISTS {name}")
        sql.execute(f"CREATE TRIGGER {name} {body}")
    [(gone,)] = sql.execute("SELECT coalesce(min(seq) - 1, 0) FROM _localsync_log")
    sql.execute("INSERT INTO _localsync_trimmed (since, until) VALUES (?, ?)", [gone, gone])


def trimmed_after(sql: sqlite3.Connection, cursor: int) -> Trimmed | None:
    """None if the record of trimming does not cover this position of the current history."""
    if not is_installed(sql):
        return None
    origin = origin_of(cursor)
    seq = cursor - origin
    covering = sql.execute(
        "SELECT until FROM _localsync_trimmed WHERE ? BETWEEN since AND until", [seq]
    ).fetchall()
    if not covering:
        return None
    kept = sql.execute(
        "SELECT seq + ?, kind, store, key FROM _localsync_kept WHERE seq > ? ORDER BY place",
        [origin, seq],
    ).fetchall()
    dropped = sql.execute("SELECT store FROM _localsync_dropped WHERE seq > ?", [seq])
    return Trimmed(origin + covering[0][0], kept, frozenset(store for (store,) in dropped))


def _parts(sql: sqlite3.Connection) -> set[str]:
    found = sql.execute("SELECT name FROM sqlite_master WHERE tbl_name GLOB '_localsync_*'")
    return {name for (name,) in found if name in _TABLES or name in _TRIGGERS}
