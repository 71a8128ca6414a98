"""The statements that install tables, as text. Each can be run again, and needs no parameters."""

from collections.abc import Callable
from dataclasses import asdict
from datetime import timedelta

from psycopg.sql import NULL, SQL, Composable, Identifier, Literal

from localsync._postgres.access import LONGEST_SCOPE
from localsync._postgres.catalog import FORMAT, Entry, Relation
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
    return _SCHEMA.format(format=FORMAT).as_string()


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
    readers: dict[str, Callable[[str, str], Composable]] = {"": _field, "_by_name": _field_by_name}
    scope = entry.scope_column
    parts: dict[str, Composable] = {}
    for row in ("old", "new"):
        for way, read in readers.items():
            parts[f"{row}_key{way}"] = listed(read(row, name) for name in entry.key)
            parts[f"{row}_scope{way}"] = NULL if scope is None else read(row, scope)
    return _LOG_CHANGE.format(
        source=entry.source,
        prefix=f"{entry.source}:",
        longest=LONGEST_SCOPE + 1,
        names=[name for name in (*entry.key, scope) if name is not None],
        **parts,
    ).as_string()


def _field(row: str, name: str) -> Composable:
    return SQL("{}::text").format(Identifier(row, name))


def _field_by_name(row: str, name: str) -> Composable:
    return SQL("to_jsonb({}) ->> {}").format(Identifier(row), name)
