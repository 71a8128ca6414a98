"""The statements that install tables, as text. Each can be run again, and needs no parameters."""

from dataclasses import asdict
from datetime import timedelta

from psycopg.sql import NULL, SQL, Composable, Identifier, Literal

from localsync._postgres.access import LONGEST_SCOPE
from localsync._postgres.catalog import DESCRIBE, FORMAT, Entry, Relation
from localsync._postgres.statements import listed, quoted, statement

_SCHEMA = statement("install/schema")
_KEEP = statement("install/keep")
_ENTRY = statement("install/entry")
_FORGET = statement("install/forget")
_DROP_TRIGGERS = statement("install/drop_triggers")
_TRIGGERS = statement("install/triggers")
_LOG_CHANGE = statement("install/log_change")
_PARTITIONS = statement("install/partitions")


def make_schema() -> str:
    return _SCHEMA.format(format=FORMAT, describe=DESCRIBE).as_string()


def set_keep(keep: timedelta) -> str:
    interval = f"{keep.days} days {keep.seconds}.{keep.microseconds:06} seconds"
    return _KEEP.format(keep=interval).as_string()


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
            trigger=Identifier(f"localsync_rows_{entry.source}"),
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
