"""Reading a table's rows, in order or by key, until they fill some room.

The server adds up their sizes, so no more of them travel than fit. The first is always sent.
"""

from collections.abc import Sequence
from typing import Any, NamedTuple, TypeAlias

from psycopg.sql import SQL, Composable, Identifier

from localsync._postgres.pool import Connection, fetch
from localsync._postgres.statements import listed, statement
from localsync._postgres.stores import Store

Row: TypeAlias = dict[str, Any]

_LOAD = statement("pull/load")
_LOOK_UP = statement("pull/look_up")
_PUNCTUATION = 6  # the bytes that a field takes in JSON, besides its name and value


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
        key_names=listed(_alias(store, column.name) for column in store.key),
        is_past=is_past,
        most_rows=most_rows,
        **_common_parts(store, room),
    )
    return _batch(store, await fetch(connection, query, *(after or ())))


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
        **_common_parts(store, room),
    )
    return _batch(store, await fetch(connection, query, *map(list, zip(*keys, strict=True))))


def _common_parts(store: Store, room: int) -> dict[str, Any]:
    columns = store.visible.values()
    overhead = sum(len(name) + _PUNCTUATION for name in store.visible)
    return {
        "table": store.entry.table,
        "in_scope": store.in_scope(),
        "columns": listed(column.selected() for column in columns),
        "names": listed(_alias(store, name) for name in store.visible),
        "size": SQL("{} + {}").format(overhead, SQL(" + ").join(each.size() for each in columns)),
        "room": room,
    }


def _alias(store: Store, name: str) -> Composable:
    """A name for a column that cannot be one of the statement's own."""
    return Identifier(f"c{store.columns[name].number}")


def _batch(store: Store, records: list[tuple[Any, ...]]) -> Batch:
    """Each record ends with the bytes so far, which `zip` leaves out."""
    names = list(store.visible)
    rows = [dict(zip(names, record)) for record in records]  # noqa: B905
    return Batch(rows, int(records[-1][-1]) if records else 0)
