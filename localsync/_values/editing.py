"""Applying a user's edit to a stored row."""

from collections.abc import Mapping
from typing import Any

from localsync._values.codec import Fault, decode, encode, encode_ordinary
from localsync._values.drafts import (
    Edit,
    any_field_changed,
    call_sync,
    changed_fields,
    is_fields,
    refuse_new_row,
    simple_field_changed,
    with_fields,
)
from localsync._values.keys import Key, KeyFields, check_key_length, key_of
from localsync._values.limits import brief
from localsync._values.missing import MISSING
from localsync._values.plain import Plain, plain
from localsync._values.records import Damaged, Record, Row, RowCodec
from localsync._values.unknown import keep_unknown


def freeze_fields(codec: RowCodec, key: Key, fields: Mapping[str, Any]) -> Row:
    """A checked, private copy of the fields that an update is to set."""
    if codec.schema is not None:
        fields = {codec.schema.aliases.get(name, name): value for name, value in fields.items()}
    try:
        check_key_length(key, codec.key)
        values = {name: value for name, value in fields.items() if value is not MISSING}
        if codec.schema is not None:
            values = plain(values)
        values = decode(encode(codec.as_fields(values)))
    except Fault as fault:
        raise codec.error(key, fault) from None
    return {name: values.get(name, MISSING) for name in fields}


def apply_edit(codec: RowCodec, key: Key, record: Record, edit: Edit[Any]) -> Record:
    """The record after an edit: the same one, if no field changed."""
    draft = codec.read(key, record)
    apply = _apply_untyped if codec.schema is None else _apply_typed
    try:
        returned, new = apply(codec, key, record, draft, edit)
    except Fault as fault:
        raise codec.error(key, fault) from fault.__cause__
    if new is None:
        refuse_new_row(returned, draft)
    return new or record


def is_only_reordered(codec: RowCodec, key: Key, old: Record, new: Record) -> bool:
    """Whether two versions of a row differ only in the order of their fields."""
    if len(old.text) != len(new.text):
        return False
    before = codec.data(key, old)
    if type(before) is Damaged:
        return False
    return not any_field_changed(before, codec.data(key, new))


def _apply_untyped(
    codec: RowCodec, key: Key, record: Record, draft: Row, edit: Edit[Any]
) -> tuple[object, Record | None]:
    """What the edit returned, and the new record if any field changed."""
    top_level = draft.copy()
    if is_fields(edit):
        returned, after = None, with_fields(draft, edit)
    else:
        returned, after = call_sync(edit, draft), draft
    text = encode_ordinary(after)
    if text is None:
        after = _checked_edit(codec, key, after)
        text = encode(after)
    else:
        _check_same_key(codec.key, key, after)
    if text == record.text:
        return returned, None
    # The text also differs where fields were only reordered. Mostly a number or a string shows that
    # it is more than that, and the old row need not be decoded a second time.
    if simple_field_changed(top_level, after) or changed_fields(codec.read(key, record), after):
        return returned, Record(text)
    return returned, None


def _apply_typed(
    codec: RowCodec, key: Key, record: Record, draft: Any, edit: Edit[Any]
) -> tuple[object, Record | None]:
    """The same, and the new record keeps the stored fields that the schema lacks."""
    walk_before, walk_after = Plain(), Plain()
    before = codec.as_fields(walk_before.convert(draft, 1))
    if is_fields(edit):
        returned, draft = None, with_fields(before, edit)
    else:
        returned = call_sync(edit, draft)
    edited = codec.as_fields(walk_after.convert(draft, 1))
    after = _checked_edit(codec, key, edited)
    sources = walk_before.sources | walk_after.sources
    new = codec.record_of(keep_unknown(decode(record.text), before, edited, after, sources))
    # The text alone also differs where fields were only reordered, or defaults filled in.
    if new.text != record.text and any_field_changed(before, after):
        return returned, new
    return returned, None


def _checked_edit(codec: RowCodec, key: Key, edited: Row) -> Row:
    fields = codec.validated(with_fields(edited, {}))  # a field set to MISSING is deleted
    _check_same_key(codec.key, key, fields)
    return fields


def _check_same_key(key_fields: KeyFields, key: Key, fields: Row) -> None:
    new = key_of(fields, key_fields)
    if new != key:
        problem = f"cannot change its key to {brief(new)}; delete it and insert another"
        raise Fault(problem, field=_changed_key_field(key_fields, key, new))


def _changed_key_field(key_fields: KeyFields, old: Key, new: Key) -> str | None:
    if isinstance(key_fields, str):
        return key_fields
    if isinstance(old, tuple):
        for name, old_part, new_part in zip(key_fields, old, new, strict=False):
            if old_part != new_part:
                return name
    return None
