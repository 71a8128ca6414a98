"""An installed table, as one remote may see it. The wall between scopes is drawn here."""

import hashlib
from collections.abc import Iterable, Sequence

from psycopg.sql import SQL, Composable

from localsync._errors import RemoteBlockedError
from localsync._postgres.access import Access
from localsync._postgres.catalog import DESCRIBE_AS_INSTALLED, Entry, Relation, describe, unfitness
from localsync._postgres.columns import Column
from localsync._postgres.pool import Connection
from localsync._postgres.statements import all_of
from localsync._postgres.table import OPERATIONS
from localsync._postgres.values import key_from_text
from localsync._values.limits import brief


class Store:
    """Raises `RemoteBlockedError` if the table cannot be used as it was installed."""

    def __init__(self, entry: Entry, relation: Relation, access: Access) -> None:
        problem = unfitness(entry, relation) or _missing_trigger(entry, relation)
        if problem is not None:
            raise RemoteBlockedError(f"{entry.label} {problem}; run install() again")
        self.name = entry.store
        self.entry = entry
        self.relation = relation
        self.columns = {column.name: column for column in relation.columns}
        self.key = [self.columns[name] for name in entry.key]
        self.scope = self.columns.get(entry.scope_column or "")
        self.scope_values = _scope_values(entry, self.scope, access)
        """As the log has them. None if every row is in sight."""
        self.visible = {name: each for name, each in self.columns.items() if entry.shows(name)}
        self.operations = _operations(entry, access)
        self._settings = sorted(access.settings.items())

    def in_scope(self) -> Composable:
        """The condition that the row `t` is in sight."""
        if self.scope is None or self.scope_values is None:
            return SQL("true")
        return self.scope.is_any_of(self.scope_values)

    def is_own_scope(self, text: str | None) -> bool:
        """Whether a row with this in its scope column is in sight."""
        if self.scope is None or self.scope_values is None:
            return True
        try:
            return text is not None and logged_text(self.scope, text) in self.scope_values
        except ValueError:
            return False

    def has_key(self, parts: Iterable[Composable]) -> Composable:
        """The condition that the row `t` has the key with these parts."""
        return all_of(
            SQL("{} = {}::{}").format(column.in_row, part, column.lookup_type)
            for column, part in zip(self.key, parts, strict=True)
        )

    def respell_key(self, texts: Sequence[str]) -> tuple[str, ...] | None:
        """The parts of a key, in text that the server can read. None if they are not a key of the
        table as it is now."""
        try:
            return tuple(logged_text(*each) for each in zip(self.key, texts, strict=True))
        except (ValueError, TypeError):
            return None

    def wrong_key(self, what: str) -> RemoteBlockedError:
        return RemoteBlockedError(
            f"the store {self.name!r} has {what}, and {self.entry.label} has the primary key "
            f"{self.entry.key!r}; the store needs those key fields, in that order"
        )

    def scopes_in_log(self) -> Sequence[str | None]:
        """The values of `localsync.log.scope` to read. None stands for all of the table's."""
        if self.scope_values is None:
            return [None]
        return [f"{self.entry.source}:{value}" for value in self.scope_values]

    def fingerprint(self) -> str:
        """It changes with whatever changes the rows in sight and is not in the log."""
        columns = [(c.name, c.number, c.stored_type, c.is_array) for c in self.visible.values()]
        policies = self.relation.policies and (self.relation.policies, self._settings)
        table = (self.relation.oid, self.relation.trigger_version, self.entry.pull)
        scope = (self.entry.scope_column, self.scope_values)
        return digest(table, columns, scope, policies)


def digest(*facts: object) -> str:
    return hashlib.sha256(ascii(facts).encode()).hexdigest()[:16]


class Stores:
    """Some entries, with their tables. One that cannot be used blocks only when it is asked for."""

    def __init__(
        self, entries: Iterable[Entry], relations: dict[tuple[str, str], Relation], access: Access
    ) -> None:
        self._entries = {entry.store: entry for entry in entries}
        self._relations = relations
        self._access = access
        self._stores: dict[str, Store] = {}

    def __contains__(self, name: str) -> bool:
        return name in self._entries

    def __getitem__(self, name: str) -> Store:
        if name not in self._stores:
            self._stores[name] = self._open(name)
        return self._stores[name]

    def _open(self, name: str) -> Store:
        entry = self._entries.get(name)
        if entry is None:
            raise RemoteBlockedError(
                f"no table is installed for the store {brief(name)}; run install(), or if the name "
                "is a slip, drop that store in an upgrade or delete the machine's database"
            )
        relation = self._relations.get((entry.schema, entry.name))
        if relation is None:
            raise RemoteBlockedError(f"{entry.label}, of the store {name!r}, does not exist")
        return Store(entry, relation, self._access)


async def read_stores(connection: Connection, entries: dict[str, Entry], access: Access) -> Stores:
    tables = [(entry.schema, entry.name) for entry in entries.values()]
    return Stores(
        entries.values(), await describe(connection, DESCRIBE_AS_INSTALLED, tables), access
    )


def _missing_trigger(entry: Entry, relation: Relation) -> str | None:
    if entry.pull and not (relation.trigger_version and relation.trigger_states <= {"A", "O"}):
        return "has lost localsync's trigger, or has it disabled"
    return None


def _scope_values(entry: Entry, column: Column | None, access: Access) -> list[str] | None:
    if access.scopes is None or column is None or entry.scope_name is None:
        return None
    if entry.scope_name not in access.scopes:
        raise RemoteBlockedError(
            f"the store {entry.store!r} has the scope {entry.scope_name!r}, "
            "and this remote has no value for it"
        )
    try:
        return sorted({logged_text(column, text) for text in access.scopes[entry.scope_name]})
    except ValueError:
        raise RemoteBlockedError(
            f"this remote's value for the scope {entry.scope_name!r} does not fit the column "
            f"{column.name!r} of {entry.label}, which holds {column.stored_type}"
        ) from None


def logged_text(column: Column, text: str) -> str:
    """A key's or a scope's value, spelled as the server would. Raises `ValueError`."""
    spelled = str(key_from_text(column, text))
    return spelled.rstrip(" ") if column.padding else spelled


def _operations(entry: Entry, access: Access) -> tuple[str, ...]:
    if entry.allow is not None:
        return entry.allow
    is_shared = entry.scope_column is None and access.scopes is not None
    return () if is_shared else OPERATIONS
