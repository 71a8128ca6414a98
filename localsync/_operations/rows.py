"""Each kind of write, as an operation. Its arguments are checked and copied when it is made.

A collection that was opened with no `key=` before its store existed assumes the key "id". If
another process then makes the store with other key fields, the codec is given those, and an
operation that was made earlier works its keys out again.
"""

from collections.abc import Callable, Container, Iterable, Mapping
from functools import partial
from typing import Any

import msgspec

from localsync._errors import DuplicateKeyError, KeyNotFoundError
from localsync._operations.pinning import pin
from localsync._operations.store import Operation, Outcome, Scannable, Store, no_result
from localsync._values.codec import Fault, decode
from localsync._values.drafts import Edit, call_sync, check_edit, check_sync, is_fields
from localsync._values.editing import apply_edit, freeze_fields
from localsync._values.journal import Verb
from localsync._values.keys import Key, KeyFields, check_key_length
from localsync._values.limits import fault_at
from localsync._values.missing import MISSING
from localsync._values.records import Record, RowCodec, each_row, server_owns


def key_to_write(codec: RowCodec, given: object, stored: Container[Key]) -> Key:
    """One that is too long is refused, unless another tool has stored a row under it."""
    key = codec.check_key(given)
    if type(key) is int:
        return key
    try:
        check_key_length(key, codec.key)
    except Fault as fault:
        if key not in stored:
            raise codec.error(key, fault) from None
    return key


class Put(msgspec.Struct):
    """An insert or a put. It is the commonest write, and needs no closure."""

    codec: RowCodec
    verb: Verb
    key_fields: KeyFields
    key: Key
    record: Record

    def __call__(self, store: Store) -> Outcome:
        codec = self.codec
        if self.key_fields is not codec.key:
            self.key, self.key_fields = _key_of(codec, self.record), codec.key
        if self.verb == "insert" and store.read(self.key, guess=True) is not None:
            taken = codec.describe(self.key)
            raise DuplicateKeyError(f"{taken} is taken; use put() to overwrite it")
        store.write(self.verb, {self.key: self.record})
        return self.row

    def row(self) -> Any:
        return self.codec.read(self.key, self.record)


def put(codec: RowCodec, row: object, verb: Verb) -> Put:
    key, record = codec.encode(row)
    return Put(codec, verb, codec.key, key, record)


def put_many(codec: RowCodec, rows: Iterable[object]) -> Operation:
    key_fields = codec.key
    # Two lists, since a pair kept for each row would keep the garbage collector busy.
    keys: list[Key] = []
    records: list[Record] = []
    for key, record in map(codec.encode, each_row(rows)):
        keys.append(key)
        records.append(record)

    def operation(store: Store) -> Outcome:
        if key_fields is codec.key:
            store.write("put", dict(zip(keys, records, strict=True)))
        else:
            store.write("put", _keyed_again(codec, records))
        return no_result

    return operation


def update(codec: RowCodec, key: Key, edit: Edit[Any], default: object) -> Operation:
    verb, edit = _bound_edit(codec, key, edit)
    fallback = None if default is None else _default_record(codec, key, default)

    def operation(store: Store) -> Outcome:
        record = store.read(key)
        if record is None:
            if store.is_missing_from_memory(key):
                return no_result  # go on, so that one run finds all the rows that must be fetched
            record = fallback
        if record is None:
            raise KeyNotFoundError(f"{codec.describe(key)} has no row; insert it, or pass default=")
        record = apply_edit(codec, key, record, edit)
        store.write(verb, {key: record})
        return partial(codec.read, key, record)

    return operation


def delete(codec: RowCodec, key: Key, *, missing_ok: bool) -> Operation:
    def operation(store: Store) -> Outcome:
        is_absent = store.read(key) is None and not store.is_missing_from_memory(key)
        if is_absent and not missing_ok:
            raise KeyNotFoundError(
                f"{codec.describe(key)} has no row; pass missing_ok=True if that is fine"
            )
        store.write("delete", {key: None})
        return no_result

    return operation


def update_found(codec: RowCodec, find: Callable[[], list[Key]], edit: Edit[Any]) -> Operation:
    """`find` runs a query on the store, as part of the same run."""
    verb, edit = _bound_edit(codec, MISSING, edit)

    def operation(store: Store) -> Outcome:
        found = _read_found(store, find)
        edited = {key: apply_edit(codec, key, record, edit) for key, record in found.items()}
        if edited:
            store.write(verb, edited)
        return partial(_read_each, codec, edited)

    return operation


def delete_found(codec: RowCodec, find: Callable[[], list[Key]]) -> Operation:
    def operation(store: Store) -> Outcome:
        found = _read_found(store, find)
        _read_each(codec, found)  # a damaged row must fail it now, and not once it is stored
        if found:
            store.write("delete", dict.fromkeys(found))
        return partial(_read_each, codec, found)

    return operation


def replacement(codec: RowCodec, rows: Iterable[object]) -> dict[Key, Record]:
    """The whole new content of a store."""
    if codec.is_replicated:
        raise server_owns(codec.store, "cleared or replaced")
    records: dict[Key, Record] = {}
    for key, record in map(codec.encode, each_row(rows)):
        if key in records:
            raise DuplicateKeyError(f"{codec.describe(key)} is given twice; keep one of the rows")
        records[key] = record
    return records


def replace_row_by_row(
    codec: RowCodec, records: Mapping[Key, Record]
) -> Callable[[Scannable], Outcome]:
    """A replacement inside a transaction, whose later reads must see it."""
    key_fields = codec.key

    def operation(store: Scannable) -> Outcome:
        new = records if key_fields is codec.key else _keyed_again(codec, records.values())
        store.write("replace", {**dict.fromkeys(store.scan_keys()), **new})
        return no_result

    return operation


def check_replacement(codec: RowCodec, records: Mapping[Key, Record]) -> Operation:
    """All there is to run of a replacement that goes to storage as a whole."""
    key_fields = codec.key

    def operation(store: Store) -> Outcome:
        if records and key_fields is not codec.key:
            raise ValueError(
                f"store {codec.store!r} was just made elsewhere, with the key {codec.key!r}; "
                "nothing was stored, so write the rows again"
            )
        return no_result

    return operation


def visit(store: Store) -> Outcome:
    """An operation that does nothing. Committing it makes the store and its indexes."""
    return no_result


def transaction(body: Callable[[], object]) -> Callable[[], Outcome]:
    """It is given no store: the writes and reads inside it find their own."""
    check_sync(body, "a transaction must be a plain function")
    pinned = pin(body)

    def run() -> Outcome:
        result = call_sync(pinned)
        return lambda: result

    return run


def _bound_edit(codec: RowCodec, key: Key, edit: Edit[Any]) -> tuple[Verb, Edit[Any]]:
    """The edit as it is now, whatever the caller changes later."""
    check_edit(edit)
    if is_fields(edit):
        return "update", freeze_fields(codec, key, edit)
    return "edit", pin(edit)


def _read_found(store: Store, find: Callable[[], list[Key]]) -> dict[Key, Record]:
    records = ((key, store.read(key)) for key in find())
    return {key: record for key, record in records if record is not None}


def _read_each(codec: RowCodec, records: Mapping[Key, Record]) -> list[Any]:
    return [codec.read(key, record) for key, record in records.items()]


def _default_record(codec: RowCodec, key: Key, default: object) -> Record:
    """The row to edit where there is none. A dict may leave its key out."""
    if isinstance(default, dict):
        if isinstance(codec.key, str):
            own_key = {codec.key: key}
        else:
            own_key = dict(zip(codec.key, key, strict=True))
        try:
            default = own_key | default
        except Exception as error:  # a subclass of dict may raise anything
            raise codec.error(key, fault_at(error)) from error
    its_key, record = codec.encode(default)
    if its_key != key:
        problem = f"given as the default has the key {codec.spell_key(its_key)}"
        raise codec.error(key, Fault(problem))
    return record


def _keyed_again(codec: RowCodec, records: Iterable[Record]) -> dict[Key, Record]:
    return {_key_of(codec, record): record for record in records}


def _key_of(codec: RowCodec, record: Record) -> Key:
    fields = decode(record.text)
    key, _ = codec.encode(fields if codec.schema is None else codec.schema.as_input(fields))
    return key
