"""What listeners hear: a delta of records, as rows of their own."""

from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass
from typing import Any, Generic, Literal, TypeVar

from localsync._errors import InvalidRowError
from localsync._log import log
from localsync._query.table import Delta
from localsync._state.rows import UNSEEN
from localsync._values.bulk import collector_paused
from localsync._values.drafts import changed_fields
from localsync._values.equality import deep_equals
from localsync._values.keys import Key
from localsync._values.limits import Fault
from localsync._values.missing import MISSING
from localsync._values.plain import plain
from localsync._values.records import Record, RowCodec

T = TypeVar("T")
Kind = Literal["insert", "update", "delete", "reset"]


@dataclass(frozen=True, slots=True)
class Change(Generic[T]):
    """One row's change, as listeners, streams and handlers are given it.

    Attributes:
        collection: The name of the collection.
        kind: "insert", "update" or "delete". An on-demand collection also sends "reset", with no
            key or rows, when any of its rows may have changed.
        key: The row's key. From a live query, a joined row's is the tuple of its sides' keys, and a
            group's the tuple of its values.
        row: A private copy of the row now; None on a delete.
        previous: A private copy of the row before; None on an insert, or where an on-demand
            collection did not hold it.
        fields: The top-level fields that differ, with their new values; `MISSING` for one that is
            gone.
    """

    collection: str
    kind: Kind
    key: Any
    row: T | None
    """The row now; None on a delete."""
    previous: T | None
    """The row before; None on an insert, or where an on-demand collection did not hold it."""
    fields: dict[str, Any]
    """The fields that differ, with their new values; `MISSING` for one that is gone."""


def make_change(
    collection: str,
    key: Key,
    previous: T | None,
    row: T | None,
    previous_fields: Mapping[str, Any] | None,
    row_fields: Mapping[str, Any] | None,
) -> Change[T]:
    """A change between two rows. `row_fields` must be the listener's own, like `row`."""
    kind: Kind = "update"
    if row is None:
        kind = "delete"
    elif previous_fields is None:
        kind = "insert"
    fields = dict(row_fields or {})
    if previous_fields:
        try:
            fields = changed_fields(previous_fields, fields)
        except Exception:  # a validator may make a value whose `==` raises, as an array's does
            fields = _changed_or_incomparable(previous_fields, fields)
    return Change(collection, kind, key, row, previous, fields)


def _changed_or_incomparable(before: Mapping[str, Any], after: Mapping[str, Any]) -> dict[str, Any]:
    fields = dict.fromkeys(before, MISSING) | dict(after)
    for name in before.keys() & after.keys():
        with suppress(Exception):
            if deep_equals(before[name], after[name], strict=True):
                del fields[name]
    return fields


def describe(codec: RowCodec, delta: Delta | None) -> list[Change[Any]]:
    """A delta as private rows; None is a reset. A row that cannot be read counts as absent."""
    if delta is None:
        return [Change(codec.store, "reset", None, None, None, {})]
    changes = []
    unreadable = []
    with collector_paused(len(delta), typed=codec.schema is not None):
        for key, (old, new) in delta.items():
            previous, previous_fields = _open(codec, key, old)
            row, row_fields = _open(codec, key, new)
            if new is not None and row is None:
                unreadable.append(key)
            change = make_change(codec.store, key, previous, row, previous_fields, row_fields)
            if change.fields or old is UNSEEN:
                changes.append(change)
    for key in unreadable:
        log.warning("%s cannot be read, so listeners see it as absent", codec.describe(key))
    return changes


def _open(codec: RowCodec, key: Key, record: Record | None) -> tuple[Any, dict[str, Any] | None]:
    """A row, and its fields. The fields are None if there was no row, and empty if unknown."""
    if record is None:
        return None, None
    if record is UNSEEN:
        return None, {}
    try:
        row = codec.read(key, record)
        return row, row if codec.schema is None else plain(row)
    except (InvalidRowError, Fault):  # a `Fault` is from a model's serializer
        return None, None
