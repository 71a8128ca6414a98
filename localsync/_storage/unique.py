"""Unique rules: an index for each, and triggers that refuse a row which breaks it.

Not a UNIQUE index, under which a tool's INSERT OR REPLACE would evict the other row unlogged.

Triggers judge each row, yet a rule is judged at the end of a write, so that one can swap two
values. When a trigger refuses a row of ours, we `put_off_judging` and write it again. The triggers
then only list such rows, and `judge` looks at those before the commit. The list is never committed
with anything in it, so no other writer finds judging put off.
"""

import sqlite3
from collections.abc import Iterator
from typing import cast

from localsync._errors import InvalidRowError, UniqueError
from localsync._storage.connection import Connection
from localsync._storage.quoting import literal, quote
from localsync._storage.rule_sql import by_type, part_name, path
from localsync._storage.stores import has_table, read_catalog
from localsync._values.codec import Fault
from localsync._values.keys import Key, from_column
from localsync._values.records import RowCodec
from localsync._values.rules import Fields, Rules, check_unique_values, spell

LIST = "_localsync_unjudged"
"""All rules share it. A row with no store says that judging is put off."""

_REFUSAL = "a unique rule refuses this row: "
_INVALID = "x''"
_TAGS = {"str": "s", "int": "i", "date": "d", "uuid": "u"}


def parts(store: str, fields: Fields) -> dict[str, str]:
    """The name of each part of a rule, and the statement that makes it."""
    table = quote(store)
    index = part_name("unique", store, fields)
    columns = ", ".join(_value("value", field) for field in fields)
    made = {
        LIST: f"CREATE TABLE {LIST} (store TEXT, key)",
        index: f"CREATE INDEX {index} ON {table} ({columns})",
    }
    refusal = (
        f"{_REFUSAL}no two rows of {store!r} may have the same {spell(fields)}, "
        "which must be plain text, an integer, a UUID, a date or null"
    )
    for event in ("insert", "update"):
        trigger = part_name(f"unique_{event}", store, fields)
        made[trigger] = f"""CREATE TRIGGER {trigger} AFTER {event} ON {table}
WHEN {_breach(store, fields, "new")} IS NOT NULL BEGIN
  SELECT RAISE(ABORT, {literal(refusal)}) WHERE NOT EXISTS (SELECT 1 FROM {LIST});
  INSERT INTO {LIST} VALUES ({literal(store)}, new.key);
END"""
    return made


def is_refusal(error: sqlite3.IntegrityError) -> bool:
    return str(error).startswith(_REFUSAL)


def put_off_judging(sql: sqlite3.Connection) -> None:
    """Until `judge`, which must come before the commit."""
    cast(Connection, sql).may_be_unjudged = True
    sql.execute(f"INSERT INTO {LIST} VALUES (NULL, NULL)")


def is_put_off(sql: sqlite3.Connection) -> bool:
    connection = cast(Connection, sql)
    if connection.may_be_unjudged:  # a rollback may have undone it, or even the list's making
        is_listing = has_table(sql, LIST) and sql.execute(f"SELECT 1 FROM {LIST}").fetchone()
        connection.may_be_unjudged = bool(is_listing)
    return connection.may_be_unjudged


def judge(sql: Connection) -> None:
    """At the end of a write: raise if a row that a trigger refused still breaks its rule."""
    if not (sql.may_be_unjudged and is_put_off(sql)):
        return
    for name, store in read_catalog(sql).items():
        listed = f"_row.key IN (SELECT key FROM {LIST} WHERE store = {literal(name)})"
        for fields in store.rules.unique:
            for _, error in breaches(sql, RowCodec(name, store.key), fields, listed, most=1):
                raise error
    sql.execute(f"DELETE FROM {LIST}")


def breaches(
    sql: sqlite3.Connection, codec: RowCodec, fields: Fields, among: str = "1", *, most: int
) -> Iterator[tuple[Key, UniqueError | InvalidRowError]]:
    """Rows that break a rule, each with the error that says how."""
    store, breach = codec.store, _breach(codec.store, fields, "_row")
    query = f"""SELECT _row.key, CAST(_row.value AS BLOB), {breach} FROM {quote(store)} AS _row
        WHERE {among} AND {breach} IS NOT NULL LIMIT ?"""
    for column, text, other in sql.execute(query, [most]).fetchall():
        key = from_column(column)
        if other == b"":
            yield key, _why_invalid(codec, fields, key, text)
        else:
            yield key, codec.clash(key, fields, from_column(other))


def _why_invalid(codec: RowCodec, fields: Fields, key: Key, text: bytes) -> InvalidRowError:
    try:
        check_unique_values(Rules((fields,)), text)
    except Fault as fault:
        return codec.error(key, fault)
    problem = "is unique, and another tool stored the row in a form that SQLite may misread"
    return codec.error(key, Fault(f"{problem}; put the row again", fields[0]))


def _breach(store: str, fields: Fields, row: str) -> str:
    """SQL for the key of another row with this one's values; or `_INVALID`; or NULL if all is well.

    The innermost SELECT has no FROM, so SQLite computes each value only once.
    """
    values = ", ".join(f"{_value(f'{row}.value', name)} AS _{n}" for n, name in enumerate(fields))
    is_invalid = " OR ".join(f"_{n} = {_INVALID}" for n in range(len(fields)))
    alike = " AND ".join(f"{_value('_other.value', name)} = _{n}" for n, name in enumerate(fields))
    other = (
        f"SELECT _other.key FROM {quote(store)} AS _other "
        f"WHERE {alike} AND _other.rowid <> {row}.rowid"
    )
    verdict = f"CASE WHEN {is_invalid} THEN {_INVALID} ELSE ({other}) END"
    return f"(SELECT {verdict} FROM (SELECT {values}))"


def _value(text: str, field: str) -> str:
    """Text and integers stand for themselves, and a tagged value is a blob that names its kind."""
    value = f"json_extract({text}, {path(field)})"
    blobs = []
    for tag, letter in _TAGS.items():
        payload = f"json_extract({text}, {path(field, tag)})"
        if tag == "uuid":  # a tool may spell one otherwise
            payload = f"lower(replace({payload}, '-', ''))"
        blobs.append(f"CAST('{letter}' || {payload} AS BLOB)")
    cases = (
        f"WHEN 'text' THEN {value} WHEN 'null' THEN NULL "
        f"WHEN 'integer' THEN CASE typeof({value}) WHEN 'integer' THEN {value} ELSE {_INVALID} END "
        f"WHEN 'object' THEN coalesce({', '.join(blobs)}, {_INVALID}) ELSE {_INVALID}"
    )
    return by_type(text, field, cases, unsure=_INVALID)
