"""What is installed, and what the tables are like now. It is read afresh for each call, since a
migration may come between any two."""

import zlib
from collections.abc import Collection, Sequence
from dataclasses import dataclass

import msgspec
from psycopg import errors
from psycopg.sql import SQL, Composable, Identifier

from localsync._errors import RemoteBlockedError
from localsync._postgres.columns import Column
from localsync._postgres.pool import Connection, fetch
from localsync._postgres.snapshots import Snapshot
from localsync._postgres.statements import is_sendable, statement

FORMAT = 1
"""The version of the schema `localsync`."""

DESCRIBE = statement("describe")
DESCRIBE_AS_INSTALLED = SQL("SELECT * FROM localsync.describe($1, $2, $3::int4[])")
_STATE = statement("state")


@dataclass(frozen=True, kw_only=True)
class Entry:
    """A row of `localsync.tables`: a `Table`, with what was found out on installing it."""

    schema: str
    name: str
    store: str
    key: tuple[str, ...]
    scope_name: str | None
    scope_column: str | None
    pull: bool
    allow: tuple[str, ...] | None
    columns: tuple[str, ...] | None
    writable: tuple[str, ...] | None

    @property
    def source(self) -> int:
        return source_of(self.schema, self.name)

    @property
    def table(self) -> Composable:
        return Identifier(self.schema, self.name)

    @property
    def label(self) -> str:
        return f"the table {self.schema}.{self.name}"

    def shows(self, column: str) -> bool:
        """Whether machines see it."""
        if self.columns is None or column in self.columns:
            return True
        return column in self.key or column == self.scope_column


def source_of(schema: str, name: str) -> int:
    """A table's number in the log. It is the same in every database, so that the statements which
    install it in one also serve for another."""
    return zlib.crc32(f"{schema}\0{name}".encode()) % (2**31 - 1) + 1


@dataclass(frozen=True, kw_only=True)
class Relation:
    """A table as it is."""

    oid: int
    is_table: bool
    """False for a view, and for a table with heirs, whose changes its triggers would miss."""
    columns: tuple[Column, ...]
    key: tuple[str, ...]
    key_constraints: frozenset[tuple[str, str]]
    """The schema and name of its primary key, and of those of its partitions."""
    policies: str | None
    """If row-level security binds this role: a text that changes with the role or a policy."""
    trigger_states: frozenset[str]
    """How our row trigger is enabled on it and its partitions: (A)lways, (O)rigin, or otherwise."""
    trigger_version: str | None
    """It changes when that trigger is made, disabled or enabled."""
    trigger_code: str | None


@dataclass(frozen=True, kw_only=True)
class State:
    """The schema `localsync`, at one moment."""

    snapshot: Snapshot
    epoch: str | None
    """The token for new cursors. None until `localsync.tidy()` has made one."""
    epochs: frozenset[str]
    """The tokens of the cursors that are still good."""
    horizon: int
    """The highest transaction id that has been trimmed from the log."""
    is_trim_due: bool
    entries: dict[str, Entry]
    """By store."""


async def read_state(connection: Connection, stores: Collection[str] | None) -> State:
    """With the entries of these stores, or of all."""
    names = None if stores is None else [store for store in stores if is_sendable(store)]
    try:
        [row] = await fetch(connection, _STATE, names)
    except (errors.UndefinedTable, errors.InvalidSchemaName):
        problem = "localsync is not installed in this database; run install() as the tables' owner"
    except errors.FeatureNotSupported:  # it reads an unlogged table
        problem = "this PostgreSQL server is a standby; connect to the primary"
    else:
        return _state(*row)
    raise RemoteBlockedError(problem)


def _state(
    version: int,
    snapshot: str,
    epoch: str | None,
    epochs: list[str],
    horizon: str,
    is_trim_due: bool,
    entries: object,
) -> State:
    if version != FORMAT:
        raise RemoteBlockedError(
            f"the schema localsync has format {version}, and this release of localsync knows only "
            f"format {FORMAT}; upgrade localsync"
        )
    return State(
        snapshot=Snapshot.parse(snapshot),
        epoch=epoch,
        epochs=frozenset(epochs),
        horizon=int(horizon),
        is_trim_due=is_trim_due,
        entries={entry.store: entry for entry in msgspec.convert(entries, list[Entry])},
    )


async def describe(
    connection: Connection, query: SQL, tables: Sequence[tuple[str, str]]
) -> dict[tuple[str, str], Relation]:
    """By schema and name. A table that does not exist is left out."""
    schemas, names = [schema for schema, _ in tables], [name for _, name in tables]
    sources = [source_of(*table) for table in tables]
    rows = await fetch(connection, query, schemas, names, sources)
    return {(schema, name): msgspec.convert(facts, Relation) for schema, name, facts in rows}


def unfitness(entry: Entry, relation: Relation) -> str | None:
    """Why a table cannot be replicated with these options, as the rest of a sentence about it."""
    if not relation.is_table:
        return "is not a plain or partitioned table, or other tables inherit from it"
    if not relation.key:
        return "has no primary key"
    if relation.key != entry.key:
        return f"has the primary key {relation.key!r}, and was installed with {entry.key!r}"
    columns = {column.name: column for column in relation.columns}
    identifying = [name for name in (*entry.key, entry.scope_column) if name is not None]
    for name in identifying:
        if name not in columns:
            return f"has no column {name!r}"
        if not columns[name].can_identify:
            return (
                f"has the key or scope column {name!r}, which must store integers, UUIDs, or text "
                "with a deterministic collation"
            )
    return None
