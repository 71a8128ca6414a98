"""Reading the outbox, and withdrawing from it."""

import math
import sqlite3
from collections.abc import Iterable, Sequence
from contextlib import closing
from datetime import UTC, datetime
from typing import Any

from localsync._storage.replicated import parts, summary
from localsync._storage.replicated.progress import Progress
from localsync._storage.tables import PAGE_BYTES
from localsync._values.codec import decode
from localsync._values.keys import Key, from_column
from localsync._values.mutations import Mutation, Patch
from localsync._values.packing import PackedPatch, unpack


def to_send(sql: sqlite3.Connection, start: Progress, after: int, most: int) -> list[Mutation]:
    """The next mutations, up to about a page's bytes. One that is withdrawn has no patches."""
    start.check(summary.read_if_any(sql))  # in a restored file, `after` could skip some
    return _read(sql, after, most, PAGE_BYTES, bare_if_withdrawn=True)


def oldest(sql: sqlite3.Connection, most: int) -> list[Mutation]:
    return _read(sql, 0, most, math.inf, bare_if_withdrawn=False)


def keys(sql: sqlite3.Connection, store: str) -> set[Key]:
    found = sql.execute("SELECT key FROM _localsync_base WHERE store = ?", [store])
    return {from_column(column) for (column,) in found}


def writers(sql: sqlite3.Connection) -> tuple[str, ...]:
    found = sql.execute("SELECT DISTINCT writer FROM _localsync_outbox")
    return tuple(writer for (writer,) in found)


def is_unsent(sql: sqlite3.Connection, writer: str, number: int) -> bool:
    query = "SELECT 1 FROM _localsync_outbox WHERE number = ? AND writer = ?"
    return bool(sql.execute(query, [number, writer]).fetchall())


def withdraw(sql: sqlite3.Connection, writer: str, number: int) -> None:
    """It may be what the server is failing on, so the leader is asked to try at once."""
    if is_unsent(sql, writer, number):
        sql.execute("UPDATE _localsync_outbox SET withdrawn = 1 WHERE number = ?", [number])
        summary.ask_for_round(sql)


def patch_from(columns: Sequence[Any]) -> Patch:
    """From `parts.PATCH_COLUMNS`."""
    _, _, store, key, *rest = columns
    return unpack(PackedPatch(store, from_column(key), *rest))


def mutation_from(columns: Sequence[Any], patches: Iterable[Patch]) -> Mutation:
    """From `parts.MUTATION_COLUMNS`."""
    number, writer, made_at, version, meta = columns
    return Mutation(
        writer=writer,
        number=number,
        patches=tuple(patches),
        at=datetime.fromtimestamp(made_at, UTC),
        version=version,
        meta=None if meta is None else decode(meta),
    )


def _read(
    sql: sqlite3.Connection, after: int, most: int, room: float, *, bare_if_withdrawn: bool
) -> list[Mutation]:
    heads = f"""SELECT withdrawn, {parts.MUTATION_COLUMNS} FROM _localsync_outbox
        WHERE number > ? ORDER BY number LIMIT ?"""
    patches = f"""SELECT {parts.PATCH_COLUMNS} FROM _localsync_patches
        WHERE number > ? ORDER BY number, place"""
    mutations = []
    with (
        closing(sql.execute(heads, [after, most])) as head_rows,
        closing(sql.execute(patches, [after])) as patch_rows,
    ):
        row = patch_rows.fetchone()
        for is_withdrawn, *head in head_rows:
            own = []
            while row is not None and row[0] == head[0]:
                if not (is_withdrawn and bare_if_withdrawn):
                    own.append(patch_from(row))
                    room -= sum(len(column) for column in row if type(column) is bytes)
                row = patch_rows.fetchone()
            mutations.append(mutation_from(head, own))
            room -= len(head[-1] or b"")
            if room <= 0:
                break
    return mutations


def count_shared(sql: sqlite3.Connection, other: sqlite3.Connection) -> int:
    """How many of this file's unsent mutations are unsent in another file too."""
    if not parts.exist(other):
        return 0
    theirs = other.execute("SELECT writer, number FROM _localsync_outbox")
    return sum(is_unsent(sql, writer, number) for writer, number in theirs)
