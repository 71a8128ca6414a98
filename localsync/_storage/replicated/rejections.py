"""The writes that the server refused."""

import sqlite3
import time
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from datetime import UTC, datetime
from typing import Any

from localsync._storage import tables
from localsync._storage.replicated import parts, summary
from localsync._storage.replicated.unsent import mutation_from, patch_from
from localsync._values.codec import decode, encode, is_storable
from localsync._values.keys import from_column
from localsync._values.mutations import Mutation, Refusal
from localsync._values.patching import RowId

_LONGEST_MESSAGE = 10_000

_READ = f"SELECT kept, rejected_at, refusal, {parts.MUTATION_COLUMNS} FROM _localsync_rejections"


@dataclass(frozen=True, kw_only=True)
class Rejection:
    """A write that the server refused. It is kept until it is retried or dismissed.

    Attributes:
        mutation: The write, with its patches, even if it was withdrawn.
        refusal: The server's reason.
        at: When this machine learnt of it.
        rows: By store and key, each whole row as this machine last showed it with the write, as a
            dict. A row that the write deleted is left out.
    """

    mutation: Mutation
    refusal: Refusal
    at: datetime
    rows: Mapping[str, Mapping[Any, dict[str, Any]]]


def pack_refusal(refusal: Refusal) -> bytes:
    """It may come from a user's `review`, and nothing in it may keep it from being stored."""
    return encode(
        {
            "code": str(refusal.code)[:_LONGEST_MESSAGE],
            "message": str(refusal.message)[:_LONGEST_MESSAGE],
            "store": None if refusal.store is None else str(refusal.store),
            "key": refusal.key if is_storable([refusal.key]) else None,
            "fields": tuple(map(str, refusal.fields)),
        }
    )


def keep(sql: sqlite3.Connection, number: int, refusal: bytes) -> None:
    """Copy a mutation from the outbox, before its effect leaves the rows."""
    sql.execute(
        f"""INSERT INTO _localsync_rejections ({parts.MUTATION_COLUMNS}, rejected_at, refusal)
        SELECT {parts.MUTATION_COLUMNS}, ?, ? FROM _localsync_outbox WHERE number = ?""",
        [time.time(), refusal, number],
    )
    sql.execute(
        f"""INSERT INTO _localsync_rejected_patches ({parts.PATCH_COLUMNS})
        SELECT {parts.PATCH_COLUMNS} FROM _localsync_patches WHERE number = ?""",
        [number],
    )
    last_patches = sql.execute(
        """SELECT max(place), kind, store, key FROM _localsync_patches WHERE number = ?
        GROUP BY store, key""",
        [number],
    )
    for place, kind, store, column in last_patches.fetchall():
        if kind != "delete":
            sql.execute(
                "UPDATE _localsync_rejected_patches SET shown = ? WHERE number = ? AND place = ?",
                [last_shown(sql, store, column, number, place), number, place],
            )


def last_shown(
    sql: sqlite3.Connection, store: str, column: Any, number: int, place: int
) -> bytes | None:
    """A row as it last showed with a patch on top: as that or a later one saved it, or as it is."""
    saved: list[tuple[bytes]] = sql.execute(
        """SELECT shown FROM _localsync_patches INDEXED BY _localsync_patches_shown
        WHERE shown IS NOT NULL AND store = ? AND key = ? AND (number, place) >= (?, ?)
        ORDER BY number, place LIMIT 1""",
        [store, column, number, place],
    ).fetchall()
    if saved:
        return saved[0][0]
    [now] = tables.read_keys(sql, store, [from_column(column)]).values()
    return None if now is None else now.text


def let_go(sql: sqlite3.Connection, writer: str, number: int) -> bool:
    """False if it is not kept."""
    query = "SELECT refusal FROM _localsync_rejections WHERE number = ? AND writer = ? AND kept"
    found = sql.execute(query, [number, writer]).fetchall()
    if not found:
        return False
    refusal = Refusal(code=decode(found[0][0])["code"], message="it was retried or dismissed since")
    sql.execute(
        "UPDATE _localsync_rejections SET kept = 0, meta = NULL, refusal = ? WHERE number = ?",
        [pack_refusal(refusal), number],
    )
    sql.execute(
        """UPDATE _localsync_rejected_patches
        SET sets = NULL, adds = NULL, expects = NULL, shown = NULL WHERE number = ?""",
        [number],
    )
    summary.change(sql, rejected=summary.read(sql).rejected - 1)
    return True


def shown_rows(sql: sqlite3.Connection, number: int) -> dict[RowId, bytes]:
    query = "SELECT store, key, shown FROM _localsync_rejected_patches WHERE number = ?"
    found = sql.execute(query, [number])
    return {(store, from_column(column)): shown for store, column, shown in found if shown}


def read_kept(sql: sqlite3.Connection, limit: int | None = None) -> list[Rejection]:
    query = f"{_READ} WHERE kept ORDER BY number LIMIT coalesce(?, -1)"
    found = sql.execute(query, [limit]).fetchall()
    return [_rejection_from(sql, columns) for columns in found]


def find(sql: sqlite3.Connection, writer: str, number: int) -> Rejection | None:
    """Even one that is no longer kept, which has no patches or rows."""
    found = sql.execute(f"{_READ} WHERE number = ? AND writer = ?", [number, writer]).fetchall()
    return _rejection_from(sql, found[0]) if found else None


def _rejection_from(sql: sqlite3.Connection, columns: Sequence[Any]) -> Rejection:
    is_kept, rejected_at, refusal, *head = columns
    query = f"""SELECT shown, {parts.PATCH_COLUMNS} FROM _localsync_rejected_patches
        WHERE number = ? AND ? ORDER BY place"""
    patches = []
    rows: dict[str, dict[Any, dict[str, Any]]] = {}
    for shown, *patch_columns in sql.execute(query, [head[0], is_kept]):
        patch = patch_from(patch_columns)
        patches.append(patch)
        if shown is not None:
            rows.setdefault(patch.store, {})[patch.key] = decode(shown)
    return Rejection(
        mutation=mutation_from(head, patches),
        refusal=Refusal(**decode(refusal)),
        at=datetime.fromtimestamp(rejected_at, UTC),
        rows=rows,
    )
