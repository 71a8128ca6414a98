"""Installing, uninstalling and resetting: what the tables' owner does."""

import asyncio
import time
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, replace
from datetime import timedelta
from functools import partial
from typing import Any, TypeAlias, TypeVar

from psycopg import errors
from psycopg.sql import SQL

from localsync._errors import RemoteBlockedError
from localsync._postgres import ddl
from localsync._postgres.access import ABANDONED, set_locally
from localsync._postgres.catalog import DESCRIBE, Entry, Relation, describe, read_state, unfitness
from localsync._postgres.failures import LOCK_PATIENCE
from localsync._postgres.pool import Connection, Job, fetch
from localsync._postgres.statements import statement
from localsync._postgres.table import Table, scope_of

T = TypeVar("T")

_SURVEY = statement("install/survey")
_FIND = statement("install/find")
_TRIGGERS_ON = statement("install/triggers_on")
_UNINSTALL = statement("install/uninstall")

_OLDEST_SERVER = 130000
_ONE_AT_A_TIME = int.from_bytes(b"locsync!")  # the key of an advisory lock

# The backend's writes queue behind a statement that waits for a table's lock, and may deadlock with
# it. So that wait is shorter than the server's own for a deadlock, and is tried again.
_SHORT_WAITS = {"lock_timeout": "300ms"}
_PAUSE = 0.3


@dataclass(frozen=True)
class Amendment:
    """A table, with only some of its options. The others stay as they are installed."""

    name: str
    schema: str | None
    options: Mapping[str, Any]
    """Arguments of `Table`."""


@dataclass(frozen=True)
class Script:
    text: str
    entries: list[Entry]
    """The tables named, with the options that it gives them."""


Tables: TypeAlias = Sequence[str | Table | Amendment]
Place: TypeAlias = tuple[str, str]
"""A table's schema and name."""


async def install(tables: Tables, keep: timedelta | None, connection: Connection) -> list[Entry]:
    """Give the tables named, as they are installed now."""
    return await _administer(connection, partial(_install, tables, keep))


async def uninstall(connection: Connection) -> None:
    await _administer(connection, _uninstall)


async def reset(connection: Connection) -> None:
    await read_state(connection, ())  # which says what is wrong, if this is no place for it
    await connection.execute("DELETE FROM localsync.epochs")


async def read_entries(connection: Connection) -> dict[str, Entry]:
    """The installed tables, by store."""
    if not await _is_installed(connection):
        return {}
    return (await read_state(connection, None)).entries


async def read_tables(connection: Connection) -> list[tuple[Entry, Relation | None]]:
    """Each installed table as it is now, or with None if it is gone."""
    entries = list((await read_entries(connection)).values())
    relations = await _describe(connection, entries)
    return [(entry, relations.get(_place(entry))) for entry in entries]


async def statements(
    tables: Tables, keep: timedelta | None, connection: Connection, *, whole: bool = True
) -> Script:
    """What installs the tables. It changes nothing.

    With `whole` it serves for any database that has them, and otherwise leaves out what this one
    has already. A `keep` of None stays as it is.
    """
    is_installed = await _is_installed(connection)
    installed = list((await read_state(connection, None)).entries.values()) if is_installed else []
    standing = await _describe(connection, installed)
    asked = [Amendment(table, None, {}) if isinstance(table, str) else table for table in tables]
    wanted = [await _entry(connection, table, installed, standing) for table in asked]
    displaced = _displaced(wanted, installed, standing)
    relations = await _describe(connection, wanted)
    entries = [_with_key(entry, relations.get(_place(entry))) for entry in wanted]
    _check_distinct(entries)

    parts = [ddl.make_schema()] if whole or not is_installed else []
    for table, entry in zip(asked, entries, strict=True):
        if whole and isinstance(table, Amendment):
            parts.append(ddl.guard_kept_options(entry, stated=table.options))
    if keep is not None:
        parts.append(ddl.set_keep(keep))
    parts += map(ddl.forget, displaced)
    for entry in entries:
        parts.append(ddl.install_table(entry, None if whole else relations[_place(entry)]))
    return Script("\n".join(parts), entries)


async def _install(tables: Tables, keep: timedelta | None, connection: Connection) -> list[Entry]:
    script = await statements(tables, keep, connection, whole=False)
    await connection.execute(script.text)
    return script.entries


async def _uninstall(connection: Connection) -> None:
    [(is_installed, *_)] = await fetch(connection, _SURVEY)
    if not is_installed:
        return
    try:
        await connection.execute(_UNINSTALL)
        return
    except errors.DependentObjectsStillExist as error:
        # Only the detail names them. This error's has no rows in it, as another's may.
        dependents = "; ".join((error.diag.message_detail or "").splitlines())
    raise RemoteBlockedError(
        f"something of yours depends on the schema localsync ({dependents}); drop that first"
    )


async def _administer(connection: Connection, job: Job[T]) -> T:
    """Run a job in one transaction, when no other is doing so."""
    begin = SQL("BEGIN ISOLATION LEVEL READ COMMITTED; SELECT {}, pg_advisory_xact_lock({})")
    give_up_at = time.monotonic() + LOCK_PATIENCE
    while True:
        try:
            await connection.execute(
                begin.format(set_locally(ABANDONED, _SHORT_WAITS), _ONE_AT_A_TIME)
            )
            result = await job(connection)
            await connection.execute("COMMIT")
            return result
        except (errors.LockNotAvailable, errors.DeadlockDetected):
            if time.monotonic() > give_up_at:
                raise
        await connection.execute("ROLLBACK")
        await asyncio.sleep(_PAUSE)


async def _is_installed(connection: Connection) -> bool:
    """Raises `RemoteBlockedError` if it cannot be."""
    [(is_installed, is_in_use, version, encoding)] = await fetch(connection, _SURVEY)
    if version < _OLDEST_SERVER:
        raise RemoteBlockedError(f"localsync needs PostgreSQL 13 or later, not {version // 10000}")
    if encoding not in ("UTF8", "SQL_ASCII"):
        raise RemoteBlockedError(f"localsync needs a database in UTF8, not {encoding}")
    if is_in_use and not is_installed:
        raise RemoteBlockedError("this database has a schema localsync that is not ours; rename it")
    return bool(is_installed)


async def _entry(
    connection: Connection,
    table: Table | Amendment,
    installed: list[Entry],
    standing: Collection[Place],
) -> Entry:
    """All but its key. `standing` has the places of the installed tables that still exist."""
    if isinstance(table, Table):
        return await _stated(connection, table)
    schema = table.schema or await _schema_meant(connection, table.name, standing)
    old = await _predecessor(connection, (schema, table.name), installed, standing)
    if old is None:
        return await _stated(connection, Table(table.name, schema=schema, **table.options))
    kept = replace(_as_table(old), name=table.name, schema=schema)
    if _place(old) != (schema, table.name) and _place(old) in standing:
        kept = replace(kept, store=None)  # it stays with the table that has the old name now
    new = await _stated(connection, replace(kept, **table.options))
    states_columns = "columns" in table.options or "writable" in table.options
    return new if states_columns else replace(new, key=old.key)  # see `_with_key`


async def _schema_meant(connection: Connection, name: str, standing: Collection[Place]) -> str:
    """A plain name keeps its installed schema too, whatever this role's search path."""
    schemas = [schema for schema, each in standing if each == name]
    return schemas[0] if len(schemas) == 1 else await _schema_of(connection, name)


async def _predecessor(
    connection: Connection, place: Place, installed: list[Entry], standing: Collection[Place]
) -> Entry | None:
    """The entry whose options a table keeps. A migration must not lift its scope or its limits."""
    _, name = place
    triggers = {trigger for (trigger,) in await fetch(connection, _TRIGGERS_ON, *place)}
    its_own = [old for old in installed if _place(old) == place]
    # A trigger follows its table to another name or schema.
    before_a_move = [old for old in installed if ddl.trigger_name(old) in triggers]
    holding_its_store = [old for old in installed if old.store == name]
    # One that is upload only has no trigger, and leaves just its name to go by.
    lost_namesakes = [
        old
        for old in installed
        if old.name == name and not old.pull and _place(old) not in standing
    ]
    candidates = [*its_own, *before_a_move, *holding_its_store, *lost_namesakes]
    return candidates[0] if candidates else None


def _as_table(entry: Entry) -> Table:
    scope = None
    if entry.scope_name is not None and entry.scope_column is not None:
        scope = {entry.scope_name: entry.scope_column}
    return Table(
        entry.name,
        schema=entry.schema,
        store=entry.store,
        scope=scope,
        pull=entry.pull,
        allow=entry.allow,
        columns=entry.columns,
        writable=entry.writable,
    )


async def _stated(connection: Connection, table: Table) -> Entry:
    scope_name, scope_column = scope_of(table)
    return Entry(
        schema=table.schema or await _schema_of(connection, table.name),
        name=table.name,
        store=table.store or table.name,
        key=(),
        scope_name=scope_name,
        scope_column=scope_column,
        pull=table.pull,
        allow=None if table.allow is None else tuple(table.allow),
        columns=None if table.columns is None else tuple(table.columns),
        writable=None if table.writable is None else tuple(table.writable),
    )


async def _schema_of(connection: Connection, name: str) -> str:
    found = await fetch(connection, _FIND, name)
    if not found:
        raise ValueError(
            f"the search path has no table {name!r}; for one in another schema, "
            "give Table(name, schema=...)"
        )
    return str(found[0][0])


def _with_key(entry: Entry, relation: Relation | None) -> Entry:
    """Raises `ValueError` unless the table suits its options."""
    if relation is None:
        raise ValueError(f"{entry.label} does not exist")
    is_stated_now = not entry.key  # installed options may name a column that is gone since
    entry = replace(entry, key=relation.key)
    problem = unfitness(entry, relation)
    if problem is not None:
        raise ValueError(f"{entry.label} {problem}")
    if is_stated_now:
        _check_columns(entry, relation)
    return entry


def _check_columns(entry: Entry, relation: Relation) -> None:
    existing = [column.name for column in relation.columns]
    for name in entry.columns or ():
        if name not in existing:
            raise ValueError(f"{entry.label} has no column {name!r}")
    visible = existing if entry.columns is None else entry.columns
    for name in entry.writable or ():
        if name not in (*visible, *entry.key, entry.scope_column):
            raise ValueError(f"{entry.label} shows no column {name!r}, which `writable` names")


def _check_distinct(entries: list[Entry]) -> None:
    for number, entry in enumerate(entries):
        for earlier in entries[:number]:
            if _place(earlier) == _place(entry):
                raise ValueError(f"{entry.label} is named twice")
            if earlier.store == entry.store:
                raise _store_is_taken(entry, earlier)


def _displaced(
    entries: list[Entry], installed: list[Entry], standing: Collection[Place]
) -> list[Entry]:
    """Those that give up their store: a table that is gone, or that is getting another."""
    claims = {entry.store: entry for entry in entries}
    places = {_place(entry) for entry in entries}
    displaced = []
    for old in installed:
        claimant = claims.get(old.store)
        if claimant is None or _place(claimant) == _place(old):
            continue
        if _place(old) in standing and _place(old) not in places:
            raise _store_is_taken(claimant, old)
        displaced.append(old)
    return displaced


def _store_is_taken(entry: Entry, holder: Entry) -> ValueError:
    return ValueError(
        f"the store {entry.store!r} belongs to {holder.label}; give {entry.label} another `store`"
    )


async def _describe(connection: Connection, entries: list[Entry]) -> dict[Place, Relation]:
    return await describe(connection, DESCRIBE, [_place(entry) for entry in entries])


def _place(entry: Entry) -> Place:
    return entry.schema, entry.name
