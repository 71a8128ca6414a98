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
from localsync._values.expectations import Check
from localsync._values.keys import Key, KeyFields, check_key_length, key_of
from localsync._values.limits import fault_at
from localsync._values.missing import MISSING
from localsync._values.plain import Plain, storable
from localsync._values.records import Damaged, Record, Row, RowCodec
from localsync._values.roundtrip import Copy, copy_of, expectation, round_trip
from localsync._values.rules import check_unique_values
from localsync._values.schemas import Schema
from localsync._values.sparing import changed_by_edit, spared
from localsync._values.unknown import keep_unknown


class FrozenFields(dict[str, Any]):
    """The fields that an update is to set in a typed row."""

    check: Check | None = None
    """The classes that they had when they were given."""


def freeze_fields(codec: RowCodec, key: Key, fields: Mapping[str, Any]) -> Row:
    """A checked, private copy of the fields that an update is to set."""
    try:
        check_key_length(key, codec.key)
        if codec.schema is not None:
            return _freeze_typed(codec, codec.schema, fields)
        values = decode(encode(codec.as_fields(with_fields(fields, {}))))
        return {name: values.get(name, MISSING) for name in fields}
    except Exception as error:
        fault = fault_at(error)
        raise codec.error(key, fault) from fault.__cause__


def _freeze_typed(codec: RowCodec, schema: Schema, fields: Mapping[str, Any]) -> FrozenFields:
    fields = {schema.aliases.get(name, name): value for name, value in fields.items()}
    given = {name: value for name, value in fields.items() if value is not MISSING}
    copy = copy_of(schema, given, to_store=False, is_input=True)
    values = codec.as_fields(copy.fields)
    if copy.walk.textual:  # these never change, and the validator must see them for what they are
        encode(storable(values))
    else:
        values = decode(encode(values))
    frozen = FrozenFields({name: values.get(name, MISSING) for name in fields})
    frozen.check = expectation(schema, given, copy)
    return frozen


def apply_edit(codec: RowCodec, key: Key, record: Record, edit: Edit[Any]) -> Record:
    """The record after an edit: the same one, if no field changed."""
    draft = codec.read(key, record)
    try:
        if codec.schema is None:
            returned, new = _apply_untyped(codec, key, record, draft, edit)
        else:
            returned, new = _apply_typed(codec, codec.schema, key, record, draft, edit)
        if new is not None and codec.rules.unique:
            check_unique_values(codec.rules, new.text)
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
        after = codec.as_fields(with_fields(after, {}))  # a field set to MISSING is deleted
        _check_same_key(codec, key, after)
        text = encode(after)
    else:
        _check_same_key(codec, key, after)
    if text == record.text:
        return returned, None
    # The text also differs where fields were only reordered. Mostly a number or a string shows that
    # it is more than that, and the old row need not be decoded a second time.
    if simple_field_changed(top_level, after) or changed_fields(codec.read(key, record), after):
        return returned, Record(text)
    return returned, None


def _apply_typed(
    codec: RowCodec, schema: Schema, key: Key, record: Record, draft: Any, edit: Edit[Any]
) -> tuple[object, Record | None]:
    """The same, and the new record keeps the stored fields that the schema lacks."""
    before = copy_of(schema, draft, to_store=True)
    returned = None if is_fields(edit) else call_sync(edit, draft)
    try:
        return returned, _edited_record(codec, schema, key, record, before, draft, edit)
    except Exception as error:  # not the edit's own, which reaches the caller as it is
        raise fault_at(error)  # noqa: B904


def _edited_record(
    codec: RowCodec,
    schema: Schema,
    key: Key,
    record: Record,
    before: Copy,
    draft: Any,
    edit: Edit[Any],
) -> Record | None:
    if is_fields(edit):
        walk = Plain()  # a copy, as a validator may change what it is given
        edited = Copy(walk.copy(with_fields(schema.as_input(before.fields), edit)), walk)
        check = edit.check if isinstance(edit, FrozenFields) else None
    else:
        edited = copy_of(schema, draft, to_store=False)
        check = expectation(schema, draft, edited)
    given = codec.as_fields(with_fields(edited.fields, {}))  # a field set to MISSING is deleted
    if edited.walk.textual:
        edited = _as_text(edited)
    sources = before.walk.sources | edited.walk.sources

    def with_unknown(after: Row) -> Row:
        _check_same_key(codec, key, after)
        stored = decode(record.text)
        whole: Row = keep_unknown(stored, before.fields, edited.fields, after, sources)
        return whole

    after, text = round_trip(schema, given, check, by_name=True, finish=with_unknown)
    # The text alone also differs where fields were only reordered, or defaults filled in.
    if text == record.text or not any_field_changed(before.fields, after):
        return None
    if not codec.is_replicated:
        return Record(text)
    assigned = (
        edit if is_fields(edit) else changed_fields(schema.as_input(before.fields), edited.fields)
    )
    changed = changed_by_edit(schema, record, before.fields, assigned, after)
    new = spared(codec, key, record, Record(text), after.keys(), changed)
    return None if new is record else new


def _as_text(copy: Copy) -> Copy:
    """A copy that can be compared with stored fields, and still knows the draft's objects."""
    walk = Plain(as_text=True)
    fields = walk.copy(copy.fields)
    for made, source in walk.sources.items():
        walk.sources[made] = copy.walk.sources.get(id(source), source)
    return Copy(fields, walk)


def _check_same_key(codec: RowCodec, key: Key, fields: Row) -> None:
    new = key_of(fields, codec.key)
    if new != key:
        problem = f"cannot change its key to {codec.spell_key(new)}; delete it and insert another"
        raise Fault(problem, field=_changed_key_field(codec.key, key, new))


def _changed_key_field(key_fields: KeyFields, old: Key, new: Key) -> str | None:
    if isinstance(key_fields, str):
        return key_fields
    if isinstance(old, tuple):
        for name, old_part, new_part in zip(key_fields, old, new, strict=False):
            if old_part != new_part:
                return name
    return None
