"""The statements that install tables, as text. Each can be run again, and needs no parameters."""

from collections.abc import Collection
from dataclasses import asdict
from datetime import timedelta

from psycopg.sql import NULL, SQL, Composable, Identifier, Literal

from localsync._postgres.access import LONGEST_SCOPE
from localsync._postgres.catalog import DESCRIBE, FORMAT, Entry, Relation
from localsync._postgres.statements import as_block, listed, quoted, statement

_SCHEMA = statement("install/schema")
_KEEP = statement("install/keep")
_ENTRY = statement("install/entry")
_GUARD = statement("install/guard")
_FORGET = statement("install/forget")
_DROP_TRIGGERS = statement("install/drop_triggers")
_TRIGGERS = statement("install/triggers")
_LOG_CHANGE = statement("install/log_change")
_PARTITIONS = statement("install/partitions")

_COLUMNS_OF_OPTIONS = {
    "store": ["store"],
    "scope": ["scope_name", "scope_column"],
    "pull": ["pull"],
    "allow": ["allow"],
    "columns": ["columns"],
    "writable": ["writable"],
}


def make_schema() -> str:
    return _SCHEMA.format(format=FORMAT, describe=DESCRIBE).as_string()


def set_keep(keep: timedelta) -> str:
    interval = f"{keep.days} days {keep.seconds}.{keep.microseconds:06} seconds"
    return _KEEP.format(keep=interval).as_string()


def guard_kept_options(entry: Entry, stated: Collection[str]) -> str:
    """It fails where the table is installed with another value for an option that is not stated.

    The entry has those of the database that it was read from, and a script may be run on another.
    They cannot be left as they are there, since the triggers' code is written for them.
    """
    kept = [option for option in _COLUMNS_OF_OPTIONS if option not in stated]
    columns = [column for option in kept for column in _COLUMNS_OF_OPTIONS[option]]
    guard = _GUARD.format(
        source=entry.source,
        store=entry.store,
        columns=listed(map(Identifier, columns)),
        values=listed(_literal(getattr(entry, column)) for column in columns),
        message=(
            f"{entry.label} is installed here with other options than this script was made to keep "
            f"(of {', '.join(kept)}); make the script from this database, or give it those options"
        ),
    )
    return as_block(guard).as_string() + ";\n"


def trigger_name(entry: Entry) -> str:
    return f"localsync_rows_{entry.source}"


def forget(entry: Entry) -> str:
    return (_FORGET.format(source=entry.source) + _drop_triggers(entry)).as_string()


def install_table(entry: Entry, current: Relation | None) -> str:
    """Triggers that the `current` table has already are left alone, since making them locks it.

    New ones do wait for its writers, as they must: none may go on logging in the old way.
    """
    options = {name: _literal(value) for name, value in asdict(entry).items()}
    text = _ENTRY.format(source=entry.source, **options)
    if not entry.pull:
        return (text + _drop_triggers(entry)).as_string()
    code = _trigger_code(entry)
    if current is None or current.trigger_code != code or current.trigger_states != {"A"}:
        text += _drop_triggers(entry) + _TRIGGERS.format(
            function=_function(entry),
            code=quoted(code),
            trigger=Identifier(trigger_name(entry)),
            table=entry.table,
        )
    return (text + _PARTITIONS.format(source=entry.source)).as_string()


def _literal(value: object) -> Composable:
    return Literal(list(value) if isinstance(value, tuple) else value)


def _function(entry: Entry) -> Composable:
    return Identifier("localsync", f"log_{entry.source}")


def _drop_triggers(entry: Entry) -> Composable:
    return _DROP_TRIGGERS.format(function=_function(entry))


def _trigger_code(entry: Entry) -> str:
    old, new, first, second = SQL("OLD"), SQL("NEW"), SQL("($1)"), SQL("($2)")
    fresh = [_key(entry, first), _key(entry, second), _scope(entry, first), _scope(entry, second)]
    return _LOG_CHANGE.format(
        old_key=_key(entry, old),
        new_key=_key(entry, new),
        old_scope=_scope(entry, old),
        new_scope=_scope(entry, new),
        query=SQL("SELECT {}").format(listed(fresh)).as_string(),
        source=entry.source,
        prefix=f"{entry.source}:",
        longest=LONGEST_SCOPE + 1,
    ).as_string()


def _key(entry: Entry, row: Composable) -> Composable:
    return SQL("ARRAY[{}]").format(listed(_field(row, name) for name in entry.key))


def _scope(entry: Entry, row: Composable) -> Composable:
    return NULL if entry.scope_column is None else _field(row, entry.scope_column)


def _field(row: Composable, name: str) -> Composable:
    return SQL("{}.{}::text").format(row, Identifier(name))
