"""Reading the log: which keys changed between two snapshots."""

from collections.abc import Sequence
from typing import NamedTuple

from localsync._postgres.cursor import Position
from localsync._postgres.pool import Connection, fetch
from localsync._postgres.snapshots import Span
from localsync._postgres.statements import statement
from localsync._postgres.stores import Store

_CHANGES = statement("pull/changes")
_RESETS = statement("pull/resets")


class Change(NamedTuple):
    position: Position
    key: tuple[str, ...]


class _Stream(NamedTuple):
    """The entries of one store in one scope, which lie together in an index."""

    store: str
    number: int
    source: int
    scope: str | None


async def changes(
    connection: Connection,
    stores: Sequence[Store],
    spans: Sequence[Span],
    after: Position | None,
    most: int,
) -> list[Change]:
    """The first entries past a position, in order."""
    start = after or Position("", 0, 0, 0)
    streams = [
        _Stream(store.name, number, store.entry.source, scope)
        for store in sorted(stores, key=lambda store: store.name)
        for number, scope in enumerate(store.scopes_in_log())
        if (store.name, number) >= (start.store, start.scope)
    ]
    if not streams or not spans:
        return []
    resumes = streams[0][:2] == (start.store, start.scope)
    rows = await fetch(
        connection,
        _CHANGES,
        [stream.source for stream in streams],
        [stream.scope for stream in streams],
        *_bounds(spans),
        str(start.xid),
        start.id,
        resumes,
        most,
    )
    found = []
    for place, xid, entry, key in rows:
        stream = streams[place - 1]
        found.append(Change(Position(stream.store, stream.number, int(xid), entry), tuple(key)))
    return found


async def wholly_changed(
    connection: Connection, stores: Sequence[Store], spans: Sequence[Span]
) -> list[str]:
    """The stores that were truncated, or written while their trigger could not read the keys."""
    if not stores or not spans:
        return []
    names = {store.entry.source: store.name for store in stores}
    rows = await fetch(connection, _RESETS, list(names), *_bounds(spans))
    return [names[source] for (source,) in rows]


def _bounds(spans: Sequence[Span]) -> tuple[list[str], list[str]]:
    return [str(low) for low, _ in spans], [str(high) for _, high in spans]
