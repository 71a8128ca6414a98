"""A row at rest, and the conversions between it and the rows that users hold."""

import reprlib
from collections.abc import Mapping
from typing import Any

import msgspec

from localsync._errors import InvalidRowError
from localsync._values.codec import Fault, decode, encode
from localsync._values.drafts import Edit, call_sync, changed_fields, refuse_new_row, with_fields
from localsync._values.keys import Key, KeyFields, key_of, make_key
from localsync._values.missing import MISSING
from localsync._values.schemas import Schema, keep_unknown, plain

_MEND = "; put a good row in its place, or delete it"
_short = reprlib.Repr()
_short.maxstring = _short.maxother = 100


class Record(msgspec.Struct, eq=False, gc=False):
    """One version of a row, never changed.

    Rows rest as JSON text, since decoding it is the quickest way to hand out a private copy.
    """

    text: bytes
    data: dict[str, Any] | None = None
    """The row as queries see it, once one has asked. Use `Shape.data`."""


def same(a: Record | None, b: Record | None) -> bool:
    return a is b or (a is not None and b is not None and a.text == b.text)


class Damaged(dict[str, Any]):
    """What queries see of a stored row that cannot be read. Returning it raises `problem`."""

    def __init__(self, fields: Mapping[str, Any], problem: str) -> None:
        super().__init__(fields)
        self.problem = problem


class Shape:
    """What the rows of one store look like: their key fields and their schema."""

    def __init__(self, store: str, key: KeyFields, schema: Any = None) -> None:
        self.store = store
        self.key = key
        self.schema = None if schema is None else Schema(schema)

    def check_key(self, key: object) -> Key:
        try:
            return make_key(key, self.key)
        except Fault as fault:
            raise self._error(key, fault) from None

    def encode(self, row: Any) -> tuple[Key, Record]:
        """Validate a user's row, and give its key and its record."""
        key: Key = MISSING
        try:
            if self.schema is not None:
                row = self._as_dict(plain(row))
                key = self._guess_key(row)
                row = plain(self.schema.validate(row))
            key = key_of(self._as_dict(row), self.key)
            return key, Record(encode(row))
        except Fault as fault:
            raise self._error(key, fault) from fault.__cause__

    def read(self, key: Key, record: Record) -> Any:
        """A new row for a user to hold."""
        try:
            row = decode(record.text)
            if type(row) is not dict:
                raise Fault("is not a JSON object")
            return row if self.schema is None else self.schema.load(row)
        except Fault as fault:
            raise self._error(key, fault, _MEND) from fault.__cause__

    def data(self, key: Key, record: Record) -> dict[str, Any]:
        """The row as queries see it: plain values, with defaults. It is shared; never change it."""
        if record.data is None:
            try:
                row = self.read(key, record)
                record.data = row if self.schema is None else plain(row)
            except InvalidRowError as error:
                record.data = Damaged(self._salvage(key, record), str(error))
        return record.data

    def freeze(self, key: Key, fields: Mapping[str, Any]) -> dict[str, Any]:
        """A checked, private copy of the fields that an update is to set."""
        try:
            values = {name: value for name, value in fields.items() if value is not MISSING}
            values = decode(encode(self._as_dict(plain(values) if self.schema else values)))
        except Fault as fault:
            raise self._error(key, fault) from None
        return {name: values.get(name, MISSING) for name in fields}

    def edit(self, key: Key, record: Record, edit: Edit[Any]) -> Record:
        """The record after an edit: the same one, if no field changed."""
        draft = self.read(key, record)
        stored = decode(record.text)
        before = stored if self.schema is None else plain(draft)
        returned = None
        try:
            if isinstance(edit, Mapping):
                after = with_fields(before, edit)
            else:
                returned = call_sync(edit, draft)
                after = with_fields(draft if self.schema is None else plain(draft), {})
            if self.schema is not None:
                after = plain(self.schema.validate(after))
            new_key = key_of(self._as_dict(after), self.key)
            if new_key != key:
                raise Fault(f"cannot change its key to {new_key!r}; delete it and insert another")
            text = encode(after if self.schema is None else keep_unknown(stored, before, after))
        except Fault as fault:
            raise self._error(key, fault) from fault.__cause__
        if text != record.text and changed_fields(before, after):
            return Record(text)
        refuse_new_row(returned, draft)
        return record

    def describe(self, key: object) -> str:
        if isinstance(key, int) and key.bit_length() > 256:
            key = "a huge number"
        return f"store {self.store!r}" + ("" if key is MISSING else f", key {_short.repr(key)}")

    def _as_dict(self, row: object) -> dict[str, Any]:
        if not isinstance(row, dict):
            raise Fault(f"must be a dict or an instance of the schema, not {type(row).__name__}")
        for name in row:
            if not isinstance(name, str):
                raise Fault("has a name that is not a str", name)
        return row

    def _guess_key(self, row: dict[str, Any]) -> object:
        """The key of a row that is not validated yet, for messages."""
        if isinstance(self.key, str):
            return row.get(self.key, MISSING)
        return tuple(row.get(name, MISSING) for name in self.key)

    def _salvage(self, key: Key, record: Record) -> dict[str, Any]:
        """The fields of a row that fails the schema; of one that does not decode, only its key."""
        try:
            return self._as_dict(decode(record.text))
        except Fault:
            if isinstance(self.key, str):
                return {self.key: key}
            return dict(zip(self.key, key, strict=False)) if isinstance(key, tuple) else {}

    def _error(self, key: object, fault: Fault, advice: str = "") -> InvalidRowError:
        return InvalidRowError(f"{self.describe(key)}: {fault}{advice}")
