"""Telling whether the change log still continues the history that a connection has followed.

A plain tool's restore puts an old log in place, which can grow past a follower's cursor before that
looks. Dropping a trigger stops the log. Nothing in the log shows either, but both raise SQLite's
`schema_version` by one, whatever the restored file held.

Our own changes of the schema raise it by `_OWN_STEP`, so its remainder counts the others, and each
of those begins a new *history*. A *position* is an entry's `seq` plus the *origin* of its history.
So positions rise through a restore, and a cursor of an earlier history finds its entries gone.

A harmless change by a tool or by release 0.1.0, such as a new index, begins a history too. That
costs the followers one reload.
"""

import sqlite3
from collections.abc import Iterator
from contextlib import contextmanager

_OWN_STEP = 4096
_POSITIONS_IN_A_HISTORY = 2**48
_SCHEMA_VERSIONS = 2**31


def schema_version(sql: sqlite3.Connection) -> int:
    [(version,)] = sql.execute("PRAGMA schema_version")
    return int(version)


def current_origin(sql: sqlite3.Connection) -> int:
    return schema_version(sql) % _OWN_STEP * _POSITIONS_IN_A_HISTORY


def origin_of(position: int) -> int:
    return position - position % _POSITIONS_IN_A_HISTORY


@contextmanager
def own_schema_change(sql: sqlite3.Connection) -> Iterator[None]:
    """Inside a write transaction: what the block makes or drops continues the history."""
    before = schema_version(sql)
    yield
    if schema_version(sql) != before:
        sql.execute(f"PRAGMA schema_version = {(before + _OWN_STEP) % _SCHEMA_VERSIONS}")
