"""What the file says became of a write."""

import sqlite3
from collections.abc import Collection

import msgspec

from localsync._storage.replicated import rejections, summary, unsent
from localsync._storage.replicated.outbox import NothingSent, Queued
from localsync._storage.replicated.rejections import Rejection
from localsync._values.keys import from_column, to_column
from localsync._values.patching import RowId


class Fate(msgspec.Struct):
    """With none of the last three, the write was accepted."""

    origin: int
    settled: int
    """Those of the summary, in the snapshot that this is from."""
    waits_for: int | None = None
    """The number of a mutation that has to be settled first."""
    rejection: Rejection | None = None
    is_lost: bool = False
    """A restore may have taken it away."""


def of_mutation(sql: sqlite3.Connection, ticket: Queued) -> Fate:
    now = summary.read_if_any(sql)
    if now is None:
        return Fate(0, 0, is_lost=True)
    fate, writer = Fate(now.origin, now.settled), ticket.author.writer
    if unsent.is_unsent(sql, writer, ticket.number):
        fate.waits_for = ticket.number
        return fate
    fate.rejection = rejections.find(sql, writer, ticket.number)
    if now.origin != ticket.author.origin:  # as after a restore, but also after a VACUUM
        query = "SELECT 1 FROM _localsync_writers WHERE writer = ? AND settled >= ?"
        fate.is_lost = not sql.execute(query, [writer, ticket.number]).fetchall()
    return fate


def of_rows(sql: sqlite3.Connection, ticket: NothingSent, rows: Collection[RowId]) -> Fate:
    """For a write that sent nothing, as its rows were so already.

    They may have been so only by writes that were undecided, as after a double click. It then
    stands or falls with those.
    """
    now = summary.read_if_any(sql)
    if now is None:
        return Fate(0, 0, is_lost=True)
    fate = Fate(now.origin, now.settled)
    if now.origin != ticket.origin:
        fate.is_lost = ticket.last > ticket.settled
        return fate
    query = "SELECT max(number) FROM _localsync_patches WHERE store = ? AND key = ? AND number <= ?"
    for store, key in rows:
        [(number,)] = sql.execute(query, [store, to_column(key), ticket.last])
        if number is not None:
            fate.waits_for = max(number, fate.waits_for or 0)
    if fate.waits_for is None:
        fate.rejection = _first_rejection(sql, ticket, rows)
    return fate


def _first_rejection(
    sql: sqlite3.Connection, ticket: NothingSent, rows: Collection[RowId]
) -> Rejection | None:
    found = sql.execute(
        """SELECT writer, number, store, key
        FROM _localsync_rejections JOIN _localsync_rejected_patches USING (number)
        WHERE number > ? AND number <= ? ORDER BY number""",
        [ticket.settled, ticket.last],
    )
    for writer, number, store, column in found.fetchall():
        if (store, from_column(column)) in rows:
            return rejections.find(sql, writer, number)
    return None
