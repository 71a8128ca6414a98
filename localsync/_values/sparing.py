"""Keeping a typed write to the fields that it changed.

A schema fills in defaults and converts values, so it stores afresh fields that no one changed. In a
replicated store, sending those would undo other machines' edits. Storing them unsent would be as
bad: later writes would expect of the server values that it never had.
"""

from localsync._values.codec import Fault, decode, encode
from localsync._values.drafts import changed_fields, with_fields
from localsync._values.keys import Key
from localsync._values.missing import MISSING
from localsync._values.records import Damaged, Record, RowCodec


def spared(codec: RowCodec, key: Key, old: Record, new: Record, *, whole: bool) -> Record:
    """A record that reads as `new`, and is stored like `old` in the fields that read alike.

    A row that is to be sent `whole` is spared only if all of them do.
    """
    before, after = codec.data(key, old), codec.data(key, new)
    if type(before) is Damaged or type(after) is Damaged:
        return new
    changed = changed_fields(before, after)
    if not changed:
        return old
    if whole:
        return new
    stored = decode(old.text)
    alike = {name: stored.get(name, MISSING) for name in after if name not in changed}
    try:
        record = Record(encode(with_fields(decode(new.text), alike)))
    except Fault:  # the two together are past a limit
        return new
    # A validator may derive an absent field from one that has changed.
    if record.text == new.text or changed_fields(after, codec.data(key, record)):
        return new
    return record
