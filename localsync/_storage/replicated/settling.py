"""The commit that ends a pull.

It drops the mutations that were answered, keeps the rejected ones, and sets each row concerned to
the server's row with the undecided patches on top. As that is one commit, a write's own effect
gives way to the server's with nothing in between.

All goes through `_localsync_incoming`. That begins with the rows that the server sent, gains those
that must be worked out again though it did not send them, and ends with what each is to become.
"""

import sqlite3
import time
from collections.abc import Collection, Mapping
from typing import Any

import msgspec

from localsync._errors import LocalSyncError
from localsync._log import log
from localsync._storage.log import head
from localsync._storage.quoting import quote
from localsync._storage.replicated import incoming, parts, rejections, summary
from localsync._storage.replicated.incoming import PackedPage
from localsync._storage.replicated.progress import Progress
from localsync._storage.replicated.unsent import patch_from
from localsync._values.codec import Fault, decode, encode
from localsync._values.limits import brief
from localsync._values.mutations import apply_patch

_WRITERS_KEPT = 1000
_FROM_BASE = """INSERT OR IGNORE INTO _localsync_incoming (store, key, value)
SELECT store, key, value FROM _localsync_base"""


class Outcomes(msgspec.Struct, frozen=True):
    """What is known of the outbox as of a pull's last page."""

    answered: int
    """The last mutation that a push answered before that page was asked for."""
    refusals: Mapping[int, bytes]
    """By number, those up to there that were not accepted."""
    served: int
    """The last request for a round that was made by then."""


class NothingNew(LocalSyncError):
    """The pull repeated what is stored, so it is not worth a commit."""


def covered_by(sql: sqlite3.Connection, answered: int, decided: Mapping[str, int]) -> int:
    """The last mutation whose outcome a page's rows include. A server decides them in order.

    The page's `decided` tells of those whose answers were lost.
    """
    covered = answered
    for writer, number in decided.items():
        [(highest,)] = sql.execute(
            "SELECT max(number) FROM _localsync_outbox WHERE number BETWEEN ? AND ? AND writer = ?",
            [covered, number, writer],
        )
        covered = max(covered, highest or 0)
    return covered


def settle(
    sql: sqlite3.Connection,
    start: Progress,
    page: PackedPage,
    outcomes: Outcomes,
    condition: summary.Condition,
    always: bool,
) -> int:
    """Apply the pull that this page ends, and give the last mutation that it covers.

    Unless `always`, it may raise `NothingNew`, as for a remote that sends every row every time.
    """
    head_before = head(sql)
    reset = incoming.add_page(sql, start, page)
    before = summary.read(sql)
    [(was_covered,)] = sql.execute("SELECT covered FROM _localsync_replication")
    covered = covered_by(sql, outcomes.answered, page.decided)

    _note_absent(sql, reset)
    for number, refusal in outcomes.refusals.items():
        rejections.keep(sql, number, refusal)
        _note_patched(sql, number - 1, number)
    # Those that are newly decided, with no answer yet, may have been rejected.
    _note_patched(sql, max(was_covered, outcomes.answered), covered)
    # Those that a restored server has forgotten go back on top.
    _note_patched(sql, covered, was_covered)
    if outcomes.answered > before.settled:
        _drop_answered(sql, outcomes.answered)
    if before.last > outcomes.answered:
        _lay_patches(sql, was_covered, covered)
    for store in start.stores:
        _apply(sql, store, is_reset=store in reset)
    sql.execute("DELETE FROM _localsync_incoming")
    if not always and before.last == before.settled and head(sql) == head_before:
        raise NothingNew

    summary.change(
        sql,
        settled=outcomes.answered,
        covered=covered,
        rejected=before.rejected + len(outcomes.refusals),
        served=outcomes.served,
        loaded=before.load,
        resetting=None,
        state=condition.state,
        error=condition.error,
        synced_at=time.time(),
    )
    return covered


def _note_absent(sql: sqlite3.Connection, reset: Collection[str]) -> None:
    """In a store that was reset, the server has no row that it did not send."""
    for store in reset:
        sql.execute(
            """INSERT OR IGNORE INTO _localsync_incoming (store, key, value)
            SELECT store, key, NULL FROM _localsync_base WHERE store = ?""",
            [store],
        )


def _note_patched(sql: sqlite3.Connection, after: int, until: int) -> None:
    """The rows of these mutations are to be worked out again."""
    if after < until:
        sql.execute(
            f"""{_FROM_BASE} WHERE (store, key) IN (
              SELECT store, key FROM _localsync_patches WHERE number > ? AND number <= ?)""",
            [after, until],
        )


def _drop_answered(sql: sqlite3.Connection, answered: int) -> None:
    """A row with no patch left becomes the server's.

    One that has more, and that the server did not send, stays as it shows. That keeps a row of a
    store that is never pulled until the last of its writes is decided.
    """
    sql.execute(f"{_FROM_BASE} WHERE last <= ?", [answered])
    sql.execute("DELETE FROM _localsync_base WHERE last <= ?", [answered])
    sql.execute("DELETE FROM _localsync_patches WHERE number <= ?", [answered])
    _note_writers(sql, answered)
    sql.execute("DELETE FROM _localsync_outbox WHERE number <= ?", [answered])


def _note_writers(sql: sqlite3.Connection, answered: int) -> None:
    sql.execute(
        """INSERT OR REPLACE INTO _localsync_writers (settled, writer)
        SELECT max(number), writer FROM _localsync_outbox WHERE number <= ? GROUP BY writer""",
        [answered],
    )
    sql.execute(
        """DELETE FROM _localsync_writers WHERE settled <= (
          SELECT settled FROM _localsync_writers ORDER BY settled DESC LIMIT 1 OFFSET ?)""",
        [_WRITERS_KEPT],
    )


def _lay_patches(sql: sqlite3.Connection, was_covered: int, covered: int) -> None:
    """For each incoming row that has patches: save it as the base, and put those on top."""
    patched = sql.execute(
        "SELECT store, key FROM _localsync_incoming CROSS JOIN _localsync_base USING (store, key)"
    )
    for store, column in patched.fetchall():
        this_row = "WHERE store = :store AND key = :key"
        row = {"store": store, "key": column}
        [(base,)] = sql.execute(f"SELECT value FROM _localsync_incoming {this_row}", row)
        found = sql.execute(
            f"""SELECT {parts.PATCH_COLUMNS} FROM _localsync_patches
            {this_row} AND number > :after ORDER BY number, place""",
            row | {"after": min(was_covered, covered)},
        ).fetchall()
        undecided = [patch for patch in found if patch[0] > covered]
        text = _patched(base, undecided)
        no_longer_shown = found if text is None else found[: len(found) - len(undecided)]
        if no_longer_shown:
            _save_shown(sql, *no_longer_shown[-1][:4])
        sql.execute(f"UPDATE _localsync_base SET value = :base {this_row}", row | {"base": base})
        sql.execute(f"UPDATE _localsync_incoming SET value = :new {this_row}", row | {"new": text})


def _save_shown(sql: sqlite3.Connection, number: int, place: int, store: str, column: Any) -> None:
    sql.execute(
        "UPDATE _localsync_patches SET shown = ? WHERE number = ? AND place = ?",
        [rejections.last_shown(sql, store, column, number, place), number, place],
    )


def _patched(base: bytes | None, patch_rows: list[Any]) -> bytes | None:
    row = None if base is None else decode(base)
    for patch in map(patch_from, patch_rows):
        row = apply_patch(row, patch)
    try:
        return None if row is None else encode(row)
    except Fault as fault:
        log.warning(
            "store %r, key %s shows without its unsent writes, since with them %s",
            *(patch.store, brief(patch.key), fault),
        )
        return base


def _apply(sql: sqlite3.Connection, store: str, *, is_reset: bool) -> None:
    """Only rows that differ are written, so only they reach the log."""
    table = quote(store)
    if is_reset:
        gone = f"""NOT EXISTS (SELECT 1 FROM _localsync_incoming AS _new
            WHERE _new.store = ? AND _new.key = {table}.key AND _new.value IS NOT NULL)"""
    else:
        gone = "key IN (SELECT key FROM _localsync_incoming WHERE store = ? AND value IS NULL)"
    sql.execute(f"DELETE FROM {table} WHERE {gone}", [store])
    sql.execute(
        f"""INSERT INTO {table} AS _stored (key, value)
        SELECT key, CAST(value AS TEXT) FROM _localsync_incoming
        WHERE store = ? AND value IS NOT NULL
        ON CONFLICT (key) DO UPDATE SET value = excluded.value
        WHERE _stored.value IS NOT excluded.value""",
        [store],
    )
