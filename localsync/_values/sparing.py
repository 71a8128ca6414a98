"""Keeping a typed write to the fields that it changed.

A schema fills in defaults and converts values, so it stores afresh fields that no one changed. In a
replicated store, sending those would undo other machines' edits. Storing them unsent would be as
bad: later writes would expect of the server values that it never had.

So a write is compared with what writing the old row back would store. The old row as it reads will
not do: a default is not validated until it is written, when the 0 of a `float` becomes 0.0.
"""

from collections.abc import Set

from localsync._errors import InvalidRowError
from localsync._values.codec import Fault, decode, encode
from localsync._values.drafts import changed_fields, with_fields
from localsync._values.equality import deep_equals
from localsync._values.keys import Key
from localsync._values.missing import MISSING
from localsync._values.plain import Plain
from localsync._values.records import Damaged, Record, Row, RowCodec
from localsync._values.roundtrip import round_trip


def spared_in_update(
    codec: RowCodec, key: Key, old: Record, new: Record, before: Row, after: Row
) -> Record:
    """A record that reads as `new`, and is stored like `old` in the fields that were left alone.

    `before` has the fields of the edit's own draft, since a factory gives each reading another
    default. `after` has them edited and validated.
    """
    schema = codec.schema
    assert schema is not None
    try:
        given = Plain().copy(schema.as_input(before))  # a validator may change what it is given
        unedited, _ = round_trip(schema, given, None, by_name=True)
    except Fault:  # the edit mends a row that could not be written back as it was
        unedited = before
    return _spared(codec, key, old, new, unedited, after)


def spared_in_put(codec: RowCodec, key: Key, old: Record, new: Record, *, whole: bool) -> Record:
    """The same. A row that is to be sent `whole` is spared only if all of it is as before."""
    try:
        _, written_back = codec.encode(codec.read(key, old))
    except InvalidRowError:
        return new
    record = _spared(codec, key, old, new, codec.data(key, written_back), codec.data(key, new))
    return new if whole and record is not old else record


def _spared(
    codec: RowCodec, key: Key, old: Record, new: Record, unedited: Row, edited: Row
) -> Record:
    changed = changed_fields(unedited, edited).keys()
    if not changed:
        return old
    stored, fields = decode(old.text), decode(new.text)
    alone = edited.keys() - changed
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
