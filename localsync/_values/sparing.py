"""Keeping a typed write to the fields that it changed.

A schema fills in defaults and converts values, so it stores afresh fields that no one changed. In a
replicated store, sending those would undo other machines' edits. Storing them unsent would be as
bad: later writes would expect of the server values that it never had.
"""

from collections.abc import Callable, Mapping, Set
from typing import Any

from localsync._values.codec import Fault, decode, encode
from localsync._values.drafts import changed_fields, with_fields
from localsync._values.equality import deep_equals
from localsync._values.journal import Journal, Verb
from localsync._values.keys import Key
from localsync._values.missing import MISSING
from localsync._values.plain import Plain
from localsync._values.records import Damaged, Record, Row, RowCodec
from localsync._values.roundtrip import round_trip
from localsync._values.schemas import Schema


def changed_by_edit(
    schema: Schema, old: Record, before: Row, assigned: Mapping[str, Any], after: Row
) -> set[str]:
    """The fields that an edit changed, itself or through a validator.

    `before` has the fields of its draft, `assigned` those that it set, and `after` the validated
    result. A default is not validated until it is written, when the 0 of a `float` becomes 0.0. So
    a field that was not set is compared with what writing the draft back unedited would store.
    """
    absent = after.keys() - decode(old.text).keys()
    try:
        given = Plain().copy(schema.as_input(before))  # a validator may change what it is given
        unedited, _ = round_trip(schema, given, None, by_name=True)
    except Fault:  # the edit mends a default that cannot be written
        unedited = before | {name: after[name] for name in absent}
    set_anew = {name for name, value in assigned.items() if value is not MISSING}
    set_anew &= absent | changed_fields(before, after).keys()
    return set_anew | changed_fields(unedited, after).keys()


def spared_in_write(
    codec: RowCodec,
    journal: Journal,
    verb: Verb,
    changes: Mapping[Key, Record | None],
    read: Callable[[Key], Record | None],
) -> Mapping[Key, Record | None]:
    """The changes of one call to a replicated store, whose rows `read` gives."""
    if codec.schema is None or verb != "put":  # an edit has spared its own
        return changes
    kept = dict(changes)
    for key, new in changes.items():
        old = read(key)
        if old is not None and new is not None:
            kept[key] = spared_in_put(codec, key, old, new, whole=not journal.is_transaction)
    return kept


def spared_in_put(codec: RowCodec, key: Key, old: Record, new: Record, *, whole: bool) -> Record:
    """A put sets every field, so only one that reads exactly as before is left alone.

    A row that is to be sent `whole` is spared only if all of it does.
    """
    before, after = codec.data(key, old), codec.data(key, new)
    if type(before) is Damaged or type(after) is Damaged:
        return new
    changed = changed_fields(before, after).keys()
    return new if whole and changed else spared(codec, key, old, new, after.keys(), changed)


def spared(
    codec: RowCodec, key: Key, old: Record, new: Record, names: Set[str], changed: Set[str]
) -> Record:
    """A record like `new`, but stored like `old` in those of `names` that have not changed."""
    if not changed:
        return old
    stored, fields = decode(old.text), decode(new.text)
    alone = set(names - changed)
    while alone:
        try:
            record = Record(encode(with_fields(fields, {n: stored.get(n, MISSING) for n in alone})))
        except Fault:  # the two together are past a limit
            break
        if record.text == new.text:
            break
        # A validator may derive a field from one that has changed. That one must be stored too.
        misread = _misread(codec, key, record, old, new, alone)
        if not misread:
            return record
        if alone.isdisjoint(misread):
            break
        alone -= misread
    return new


def _misread(
    codec: RowCodec, key: Key, record: Record, old: Record, new: Record, alone: Set[str]
) -> set[str]:
    """The fields that read neither as in `new` nor, if they were left alone, as in `old`.

    One that a factory makes anew each time is never misread.
    """
    found, wanted = codec.data(key, record), codec.data(key, new)
    if type(found) is Damaged:
        return set(wanted)
    wrong = {name for name in wanted if not deep_equals(found.get(name, MISSING), wanted[name])}
    if wrong:
        wrong -= alone - changed_fields(_read_anew(codec, key, old), found).keys()
    if wrong:
        wrong -= changed_fields(found, _read_anew(codec, key, record)).keys()
    return wrong


def _read_anew(codec: RowCodec, key: Key, record: Record) -> Row:
    return codec.data(key, Record(record.text))
