"""Keeping a typed write to the fields that it changed.

A schema fills in defaults and converts values, so it stores afresh fields that no one changed. In a
replicated store, sending those would undo other machines' edits. Storing them unsent would be as
bad: later writes would expect of the server values that it never had.
"""

from localsync._values.codec import Fault, decode, encode
from localsync._values.drafts import changed_fields, with_fields
from localsync._values.equality import deep_equals
from localsync._values.keys import Key
from localsync._values.missing import MISSING
from localsync._values.records import Damaged, Record, Row, RowCodec


def spared(codec: RowCodec, key: Key, old: Record, new: Record, before: Row, after: Row) -> Record:
    """A record that reads as `new`, and is stored like `old` in the fields that were left alone.

    `before` and `after` are the two rows as the write saw them, with the schema's defaults.
    """
    stored, fields = decode(old.text), decode(new.text)
    changed = changed_fields(before, after).keys() - _defaults_kept(stored, before, after)
    if not changed:
        return old
    alone = after.keys() - changed
    while alone:
        try:
            record = Record(encode(with_fields(fields, {n: stored.get(n, MISSING) for n in alone})))
        except Fault:  # the two together are past a limit
            break
        if record.text == new.text:
            break
        # A validator may derive a field from one that has changed. That one must be stored too.
        misread = _misread(codec, key, record, new)
        if not misread:
            return record
        if alone.isdisjoint(misread):
            break
        alone -= misread
    return new


def spared_in_put(codec: RowCodec, key: Key, old: Record, new: Record, *, whole: bool) -> Record:
    """A row that is to be sent `whole` is spared only if all of it reads as before."""
    before, after = codec.data(key, old), codec.data(key, new)
    if type(before) is Damaged or type(after) is Damaged:
        return new
    record = spared(codec, key, old, new, before, after)
    return new if whole and record is not old else record


def _defaults_kept(stored: Row, before: Row, after: Row) -> set[str]:
    """A default is not validated until it is written, so the 0 of a `float` then becomes 0.0."""
    absent = (before.keys() & after.keys()) - stored.keys()
    return {name for name in absent if deep_equals(before[name], after[name])}


def _misread(codec: RowCodec, key: Key, record: Record, wanted: Record) -> set[str]:
    """The fields that do not read as wanted, less those that a factory makes anew each time."""
    found, right = codec.data(key, record), codec.data(key, wanted)
    if type(found) is Damaged:
        return set(right)
    wrong = {name for name in right if not deep_equals(found.get(name, MISSING), right[name])}
    if wrong:
        wrong -= changed_fields(found, codec.data(key, Record(record.text))).keys()
    return wrong
