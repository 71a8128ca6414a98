"""The pages of a pull, kept aside until the last has come. Each is stored with its cursor, so a
load goes on after a kill, and needs memory only for a page."""

import sqlite3
from collections.abc import Collection, Mapping
from typing import Any

import msgspec

from localsync._storage.replicated import summary
from localsync._storage.replicated.inserting import Inserter
from localsync._storage.replicated.progress import Progress
from localsync._values.codec import decode, encode

_ROWS = Inserter(
    "_localsync_incoming",
    "store, key, value",
    "ON CONFLICT (store, key) DO UPDATE SET value = excluded.value",
)


class PackedPage(msgspec.Struct, frozen=True):
    values: list[Any]
    """A store, a key's column and a row's text, or None for a removal; and so on for each."""
    reset: Collection[str]
    cursor: bytes | None
    decided: Mapping[str, int]


def add_page(sql: sqlite3.Connection, start: Progress, page: PackedPage) -> set[str]:
    """Give the stores that this pull has reset so far."""
    start.check(summary.read_if_any(sql))
    [(text,)] = sql.execute("SELECT resetting FROM _localsync_replication")
    resetting = {*(() if text is None else decode(text)), *page.reset}
    for store in page.reset:
        sql.execute("DELETE FROM _localsync_incoming WHERE store = ?", [store])
    _ROWS.insert(sql, page.values)
    # Only the leader reads these two, so no one is told.
    sql.execute(
        "UPDATE _localsync_replication SET cursor = ?, resetting = ?",
        [page.cursor, encode(sorted(resetting))],
    )
    return resetting
