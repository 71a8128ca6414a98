"""How a page begins: one snapshot, the stores as of it, and what is left of the cursor."""

from collections.abc import Collection
from dataclasses import dataclass

from msgspec.structs import replace
from psycopg.sql import SQL

from localsync._postgres import log
from localsync._postgres.access import ABANDONED, READING, Access, set_locally
from localsync._postgres.catalog import State, read_state
from localsync._postgres.cursor import Cursor, read_cursor
from localsync._postgres.pool import Connection
from localsync._postgres.snapshots import Snapshot, Span, ended_between
from localsync._postgres.stores import Store, digest, read_stores
from localsync._replication.remote import Pull
from localsync._values.keys import key_names

_BEGIN = SQL("BEGIN ISOLATION LEVEL REPEATABLE READ READ ONLY; SELECT {}")
_TIDY = SQL(
    "ROLLBACK; BEGIN ISOLATION LEVEL READ COMMITTED; SELECT {}; SELECT localsync.tidy(); COMMIT"
).format(set_locally(ABANDONED))


@dataclass(frozen=True, kw_only=True)
class Outlook:
    now: Snapshot
    stores: dict[str, Store]
    reset: tuple[str, ...]
    """The stores that start afresh with this page."""
    cursor: Cursor
    """The machine's, with those stores waiting for their loads."""

    @property
    def until(self) -> Snapshot:
        """The end of the changes that are being read."""
        return self.now if self.cursor.sweep is None else self.cursor.sweep.until

    def spans(self) -> list[Span]:
        return ended_between(self.cursor.since, self.until)

    def followed(self) -> list[Store]:
        """The stores of which the machine may have rows."""
        unsent = self.cursor.loading if self.cursor.loaded_to is None else self.cursor.loading[1:]
        pulled = [store for store in self.stores.values() if store.entry.pull]
        return [store for store in pulled if store.name not in unsent]


async def look(connection: Connection, access: Access, request: Pull) -> Outlook:
    """It leaves the transaction open, for the caller to read in and end."""
    state = await _begin(connection, access, request.stores)
    installed = await read_stores(connection, state.entries, access)
    stores = {name: installed[name] for name in request.stores}
    for name, fields in request.stores.items():
        _check_key_fields(stores[name], fields)

    fingerprints = {name: store.fingerprint() for name, store in stores.items()}
    scopes = digest(access.scopes and sorted(access.scopes.items()))
    fresh = Cursor(epoch=state.epoch or "", scopes=scopes, fingerprints={}, since=state.snapshot)
    cursor = read_cursor(request.cursor)
    if cursor is None or cursor.scopes != scopes or not is_in_history(cursor, state):
        cursor = fresh

    stale = {name for name in stores if cursor.fingerprints.get(name) != fingerprints[name]}
    if cursor.sweep is None:  # or else this was asked when the sweep began
        spans = ended_between(cursor.since, state.snapshot)
        stale.update(await log.wholly_changed(connection, list(stores.values()), spans))
    cursor = _with_loads(cursor, stores, stale)
    return Outlook(
        now=state.snapshot,
        stores=stores,
        reset=tuple(name for name in stores if name in stale),
        cursor=replace(cursor, epoch=fresh.epoch, fingerprints=fingerprints),
    )


def is_in_history(cursor: Cursor, state: State) -> bool:
    """Whether the log has all that has happened since the cursor."""
    until = cursor.since if cursor.sweep is None else cursor.sweep.until
    return (
        cursor.epoch in state.epochs
        and state.horizon < cursor.since.oldest_unseen
        and cursor.since.next <= until.next <= state.snapshot.next
    )


async def _begin(connection: Connection, access: Access, stores: Collection[str]) -> State:
    """Pulls do the server's housekeeping, since it has nothing that runs by itself."""
    begin = _BEGIN.format(set_locally(access.settings, READING))
    await connection.execute(begin)
    state = await read_state(connection, stores)
    is_untidy = state.epoch is None or state.is_trim_due
    while is_untidy:
        await connection.execute(_TIDY)
        await connection.execute(begin)
        state = await read_state(connection, stores)
        is_untidy = state.epoch is None
    return state


def _check_key_fields(store: Store, fields: str | tuple[str, ...]) -> None:
    if tuple(key_names(fields)) != store.entry.key:
        raise store.wrong_key(f"the key {fields!r}")


def _with_loads(cursor: Cursor, stores: dict[str, Store], stale: set[str]) -> Cursor:
    """The loads that go on, and then those that start."""
    wanted = [name for name, store in stores.items() if store.entry.pull]
    going_on = [name for name in dict.fromkeys(cursor.loading) if name in set(wanted) - stale]
    loaded_to = None
    if going_on and going_on[0] == cursor.loading[0] and cursor.loaded_to is not None:
        loaded_to = stores[going_on[0]].respell_key(cursor.loaded_to)
    starting = [name for name in wanted if name in stale]
    return replace(cursor, loading=(*going_on, *starting), loaded_to=loaded_to)
