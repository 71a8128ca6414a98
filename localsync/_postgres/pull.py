"""Making a page. Each is read in one snapshot, and does two things in turn:

1. It sweeps the log for the keys that changed since the cursor, and sends their rows as they are
   now. A key with no row in sight is a removal.
2. It goes on with the loads, in the order of their keys.

Rows on different pages are of different moments, but none is older than the cursor. So they are all
of one moment after a page that makes a whole sweep, up to its own snapshot, and leaves no load.
On a slow line to a busy server no sweep would fit a page, so each that does not doubles the room.
"""

from collections.abc import Sequence
from itertools import groupby
from operator import itemgetter
from typing import Any

from msgspec.structs import replace
from psycopg import errors

from localsync._postgres import log, rows
from localsync._postgres.access import Access
from localsync._postgres.cursor import MOST_GROWTH, Cursor, Sweep, write_cursor
from localsync._postgres.log import Change
from localsync._postgres.outlook import Outlook, look
from localsync._postgres.pool import Connection, fetch
from localsync._postgres.statements import statement
from localsync._postgres.stores import Store
from localsync._postgres.values import key_from_text
from localsync._postgres.writers import writer_id
from localsync._replication.remote import Page, Pull
from localsync._values.spelling import spell

PAGE_BYTES = 2**20
PAGE_ROWS = 10_000

_FINISH = statement("pull/finish")


async def pull(access: Access, request: Pull, connection: Connection) -> Page:
    """A page that a migration overtook is made again."""
    try:
        page = await _make_page(connection, access, request)
    except (errors.UndefinedColumn, errors.UndefinedTable, errors.UndefinedFunction):
        await connection.execute("ROLLBACK")
        page = None
    while page is None:
        page = await _make_page(connection, access, request)
    return page


async def has_news(access: Access, request: Pull, connection: Connection) -> tuple[bool, Outlook]:
    outlook = await look(connection, access, request)
    is_under_way = bool(outlook.reset or outlook.cursor.loading or outlook.cursor.sweep)
    changes = await log.changes(connection, outlook.followed(), outlook.spans(), None, 1)
    await connection.execute("COMMIT")
    return is_under_way or bool(changes), outlook


async def _make_page(connection: Connection, access: Access, request: Pull) -> Page | None:
    outlook = await look(connection, access, request)
    draft = _Draft(connection, request, outlook)
    cursor = await draft.sweep()
    if cursor.sweep is None:
        cursor = await draft.load(cursor)

    sources = [store.entry.source for store in outlook.stores.values()]
    writers = {writer_id(writer): writer for writer in request.writers}
    [(was_overtaken, marks)] = await fetch(connection, _FINISH, sources, list(writers))
    await connection.execute("COMMIT")
    if was_overtaken:
        return None

    more = bool(outlook.cursor.sweep or cursor.sweep or cursor.loading)
    return Page(
        rows=draft.rows,
        removed=draft.removed,
        cursor=write_cursor(cursor if more else replace(cursor, growth=0)),
        more=more,
        reset=outlook.reset,
        decided={} if more else {writers[each]: number for each, number in (marks or {}).items()},
    )


class _Draft:
    """The rows and removals of a page, as they are read."""

    def __init__(self, connection: Connection, request: Pull, outlook: Outlook) -> None:
        self._connection = connection
        self._request = request
        self._outlook = outlook
        self.rows: dict[str, list[rows.Row]] = {}
        self.removed: dict[str, list[Any]] = {}

    async def sweep(self) -> Cursor:
        outlook, cursor = self._outlook, self._outlook.cursor
        most = PAGE_ROWS << cursor.growth
        after = None if cursor.sweep is None else cursor.sweep.after
        changes = await log.changes(
            self._connection, outlook.followed(), outlook.spans(), after, most + 1
        )
        sent = await self._send(changes[:most], PAGE_BYTES << cursor.growth)
        if sent < len(changes):
            position = changes[sent - 1].position
            return replace(cursor, sweep=Sweep(outlook.until, position))
        growth = cursor.growth if cursor.sweep is None else min(cursor.growth + 1, MOST_GROWTH)
        return replace(cursor, since=outlook.until, sweep=None, growth=growth)

    async def load(self, cursor: Cursor) -> Cursor:
        room, most_rows = PAGE_BYTES, PAGE_ROWS
        while cursor.loading:
            store = self._outlook.stores[cursor.loading[0]]
            batch = await rows.load(self._connection, store, cursor.loaded_to, room, most_rows)
            self._add_loaded(store, batch.rows)
            room -= batch.size
            most_rows -= len(batch.rows)
            if room <= 0 or most_rows <= 0:
                last = batch.rows[-1]
                return replace(cursor, loaded_to=tuple(str(last[name]) for name in store.entry.key))
            cursor = replace(cursor, loading=cursor.loading[1:], loaded_to=None)
        return cursor

    async def _send(self, changes: Sequence[Change], room: int) -> int:
        """Returns how many of the changes there was room for, which is at least one of any."""
        sent = 0
        for name, group in groupby(changes, key=lambda change: change.position.store):
            if room <= 0:
                break
            store = self._outlook.stores[name]
            keys = [change.key for change in group]
            # What is no key was logged before a migration, after which the store was loaded again.
            distinct = [key for key in dict.fromkeys(keys) if store.respell_key(key) == key]
            batch = await rows.look_up(self._connection, store, distinct, room)
            self._add_changed(store, distinct, batch.rows)
            if len(batch.rows) < len(distinct):
                return sent + keys.index(distinct[len(batch.rows)])
            sent += len(keys)
            room -= batch.size
        return sent

    def _add_changed(
        self, store: Store, keys: Sequence[tuple[str, ...]], found: Sequence[rows.Row]
    ) -> None:
        is_one_field = isinstance(self._request.stores[store.name], str)
        for key, row in zip(keys, found, strict=False):
            if row[store.entry.key[0]] is not None:
                self.rows.setdefault(store.name, []).append(row)
                continue
            parts = tuple(map(key_from_text, store.key, key))
            self.removed.setdefault(store.name, []).append(parts[0] if is_one_field else parts)

    def _add_loaded(self, store: Store, loaded: list[rows.Row]) -> None:
        """The sweep may have sent some of them, and a page has a row only once."""
        changed = self.rows.get(store.name, [])
        if changed:
            key_of = itemgetter(*store.entry.key)
            sent = {spell(key_of(row)) for row in changed}  # UUIDs can be made to share a hash
            loaded = [row for row in loaded if spell(key_of(row)) not in sent]
        if loaded:
            self.rows[store.name] = changed + loaded
