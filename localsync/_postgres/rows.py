"""Reading a table's rows, in order or by key, until they fill some room.

The server adds up their sizes, so no more of them travel than fit. The first is always sent.
"""

import asyncio
from collections.abc import Sequence
from typing import Any, NamedTuple, TypeAlias

from psycopg.adapt import Transformer
from psycopg.pq.abc import PGresult
from psycopg.sql import SQL, Composable, Identifier

from localsync._postgres.loaders import ADAPTERS
from localsync._postgres.pool import Connection
from localsync._postgres.statements import listed, statement
from localsync._postgres.stores import Store

Row: TypeAlias = dict[str, Any]

_LOAD = statement("pull/load")
_LOOK_UP = statement("pull/look_up")
_FILL = statement("pull/fill")
_PUNCTUATION = 6  # the bytes that a field takes in JSON, besides its name and value
_MOST_DECODED_ON_THE_LOOP = 3 * 2**19
"""In bytes. It is more than an ordinary page, which a thread would only slow down."""


class Batch(NamedTuple):
    rows: list[Row]
    size: int
    """In bytes."""


async def load(
    connection: Connection, store: Store, after: Sequence[str] | None, room: int, most_rows: int
) -> Batch:
    """The rows past a key."""
    key = listed(column.in_row for column in store.key)
    is_past: Composable = SQL("true")
    if after is not None:
        bounds = (SQL(f"${n}::{{}}").format(c.lookup_type) for n, c in enumerate(store.key, 1))
        is_past = SQL("({}) > ({})").format(key, listed(bounds))
    query = _LOAD.format(
        key=key,
        is_past=is_past,
        most_rows=most_rows,
        **_common_parts(store),
    )
    return await _fill(connection, store, room, query, after or ())


async def look_up(
    connection: Connection, store: Store, keys: Sequence[Sequence[str]], room: int
) -> Batch:
    """A row for each of the first keys. Where there is none in sight, every field is None."""
    if not keys:
        return Batch([], 0)
    parts = [f"part_{number}" for number in range(len(store.key))]
    query = _LOOK_UP.format(
        keys=listed(SQL(f"${number}::text[]") for number in range(1, len(parts) + 1)),
        parts=listed(map(Identifier, parts)),
        has_key=store.has_key(Identifier("wanted", part) for part in parts),
        first_of_key=store.key[0].in_row,
        **_common_parts(store),
    )
    return await _fill(connection, store, room, query, list(map(list, zip(*keys, strict=True))))


def _common_parts(store: Store) -> dict[str, Any]:
    columns = store.visible.values()
    overhead = sum(len(name) + _PUNCTUATION for name in store.visible)
    return {
        "table": store.entry.table,
        "in_scope": store.in_scope(),
        "columns": listed(column.selected() for column in columns),
        "stored": listed(column.in_row for column in columns),
        "size": SQL("{} + {}").format(overhead, SQL(" + ").join(each.size() for each in columns)),
    }


async def _fill(
    connection: Connection, store: Store, room: int, measured: Composable, values: Sequence[Any]
) -> Batch:
    # Names for the columns that cannot be among the statement's own.
    names = listed(Identifier(f"c{column.number}") for column in store.visible.values())
    query = _FILL.format(rows=measured, names=names, room=room)
    result = (await connection.execute(query, values or None)).pgresult
    if result is None or result.ntuples == 0:
        return Batch([], 0)
    size = int(result.get_value(result.ntuples - 1, result.nfields - 1) or 0)
    if size > _MOST_DECODED_ON_THE_LOOP:
        return Batch(await asyncio.to_thread(_decode, store, result), size)
    return Batch(_decode(store, result), size)


def _decode(store: Store, result: PGresult) -> list[Row]:
    """Each record ends with the bytes so far, which `zip` leaves out."""
    transformer = Transformer(ADAPTERS)
    transformer.set_pgresult(result)
    names = list(store.visible)
    records: list[tuple[Any, ...]] = transformer.load_rows(0, result.ntuples, tuple)
    return [dict(zip(names, record)) for record in records]  # noqa: B905
