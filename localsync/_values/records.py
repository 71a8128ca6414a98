"""A row at rest, and the conversions between it and the rows that users hold."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from enum import Enum
from typing import Any, TypeAlias

import msgspec

from localsync._errors import InvalidRowError, UniqueError
from localsync._values.codec import (
    DOLLAR,
    Fault,
    decode,
    decode_ordinary,
    encode,
    encode_ordinary,
    is_storable,
    readable_fields,
)
from localsync._values.equality import attributes
from localsync._values.keys import (
    MAX_KEY_BYTES,
    Key,
    KeyFields,
    check_key_length,
    key_names,
    key_of,
    make_key,
)
from localsync._values.limits import brief, fault_at, may_exceed_limits
from localsync._values.missing import MISSING
from localsync._values.plain import Plain, plain, storable
from localsync._values.roundtrip import copy_of, expectation, round_trip
from localsync._values.rules import NO_RULES, check_unique_values, spell
from localsync._values.schemas import Schema
from localsync._values.shapes import Trait
from localsync._values.textual import HIDDEN

Row: TypeAlias = dict[str, Any]

_MEND = "; put a good row in its place, or delete it"
_MEND_REPLICATED = (
    "; the store is replicated, so mend the schema, or the row on the server "
    "(deleting it here would delete it there)"
)


class Record(msgspec.Struct, eq=False, gc=False):
    """One version of a row, never changed.

    Rows rest as JSON text, since decoding it is the quickest way to hand out a private copy.
    """

    text: bytes
    data: dict[str, Any] | None = None
    """The row as queries see it, once one has asked. Use `RowCodec.data`."""


def same(a: Record | None, b: Record | None) -> bool:
    """Whether two versions of a row are stored alike. None stands for no row."""
    if a is None or b is None:
        return a is b
    return a.text == b.text


def each_row(rows: Iterable[object]) -> Iterable[object]:
    """Refuse one row where many are wanted: iterating it would give its field names."""
    if isinstance(rows, Mapping | str | bytes):
        raise TypeError(f"expected an iterable of rows, not a {type(rows).__name__}")
    return rows


def server_owns(
    store: str, done: str, advice: str = "put or delete its rows, or make the change on the server"
) -> ValueError:
    """The refusal of what would change a replicated store past its outbox."""
    return ValueError(f"store {store!r} is replicated, so it cannot be {done}; {advice}")


class Fields(dict[str, Any]):
    """What queries see of a stored row. It knows its text, to make users' copies from."""

    __slots__ = ("codec", "key", "text")
    codec: "RowCodec"
    key: Key
    text: bytes


@dataclass(frozen=True)
class Problem:
    """Why a stored row cannot be read.

    The error itself is not kept: raised again and again, it would gather every reader's frames.
    """

    message: str
    store: str | None
    key: Key
    field: str | None


class Damaged(dict[str, Any]):
    """What queries see of a stored row that cannot be read, or of a result made from one.

    It is filtered, sorted and joined like any row. Only handing it to a user raises.
    """

    def __init__(self, fields: Mapping[str, Any], problem: Problem) -> None:
        super().__init__(fields)
        self.problem = problem

    def error(self) -> InvalidRowError:
        """A new error, for a read that would return this row."""
        problem = self.problem
        return InvalidRowError(
            problem.message, store=problem.store, key=problem.key, field=problem.field
        )


class RowCodec:
    """What the rows of one store look like: their key fields and their schema."""

    def __init__(self, store: str, key: KeyFields, schema: Any = None) -> None:
        self.store = store
        self.key = key
        self.schema = None if schema is None else Schema(schema)
        self.is_replicated = False
        """As of the connection's cursor. A write that ran before it was set runs again."""
        self.rules = NO_RULES
        """As far as they are known, to refuse a value at the call. Storage has the last word."""

    @property
    def has_textual_fields(self) -> bool:
        """Whether a row may hold a path, an address, a URL or a secret."""
        return self.schema is not None and Trait.TEXTUAL in self.schema.shape.holds

    def check_key(self, key: object) -> Key:
        """A user's key to look for, as rows are keyed. It may be too long to store."""
        try:
            if self.schema is not None and type(key) not in (int, str):
                key = storable(key)
            return make_key(key, self.key)
        except Fault as fault:
            raise self.error(key, fault) from None

    def encode(self, row: Any) -> tuple[Key, Record]:
        """Validate a user's row, and give its key and its record."""
        try:
            if self.schema is not None:
                key, text = self._encode_typed(self.schema, row)
            elif ordinary := encode_ordinary(row):
                key, text = key_of(row, self.key), ordinary
            else:
                key, text = key_of(self.as_fields(row), self.key), encode(row)
            if self.rules.unique:
                check_unique_values(self.rules, text)
            return key, Record(text)
        except Exception as error:
            fault = fault_at(error)
            raise self.error(self._guess_key(row), fault) from fault.__cause__

    def read(self, key: Key, record: Record) -> Any:
        """A new row for a user to hold. Raises `InvalidRowError` for a damaged one."""
        text = record.text
        # A row holds its key, so one that is no longer than a key may be needs no check of it.
        if self.schema is None and len(text) <= MAX_KEY_BYTES and DOLLAR not in text:
            try:
                return decode_ordinary(text)
            except Exception:
                pass  # it is deep or damaged, and the long way tells which
        try:
            row = decode(text)
            if type(row) is not dict:
                raise Fault("is not a JSON object")
            if len(text) > MAX_KEY_BYTES:
                check_key_length(key, self.key)
            return row if self.schema is None else self.schema.load(row)
        except Fault as fault:
            advice = _MEND_REPLICATED if self.is_replicated else _MEND
            raise self.error(key, fault, advice) from fault.__cause__

    def data(self, key: Key, record: Record) -> dict[str, Any]:
        """The row as queries see it: plain values, with defaults. It is shared; never change it.

        It never raises, and holds only values that can be stored, so every expression and index
        can take it. A row that cannot be read gives a `Damaged`.
        """
        if record.data is not None:
            return record.data
        data: Fields | Damaged
        try:
            row = self.read(key, record)
            if self.schema is not None:
                row = self._typed_fields(self.schema, key, record, row)
            data = Fields(row)
            data.codec, data.key, data.text = self, key, record.text
        except InvalidRowError as error:
            problem = Problem(str(error), self.store, key, error.field)
            data = Damaged(self._salvage(key, record), problem)
        if self.key_in(data) != key:
            self._show_key(key, data)
        # Another thread may have got here first, and a default factory gives each its own value.
        # The first must stand, since an index finds a row's entry again by that value.
        if record.data is None:
            record.data = data
        return record.data

    def key_in(self, row: Row) -> Any:
        """What a row has in its key fields."""
        fields = self.key
        return row.get(fields) if isinstance(fields, str) else tuple(map(row.get, fields))

    def as_seen(self, row: object) -> tuple[Key, Row]:
        """A row that a user holds, with its key, as queries see it. It need not be whole."""
        if not isinstance(row, dict) and not (self.schema and self.schema.made(row)):
            raise TypeError(f"expected a row of {self.store!r}, not {brief(row)}")
        try:
            fields = self.as_fields(storable(row))
            return key_of(fields, self.key), fields
        except Fault as fault:
            raise self.error(self._guess_key(row), fault) from fault.__cause__

    def describe(self, key: object) -> str:
        """How a message names a row. `MISSING` stands for a key that is not known."""
        if key is MISSING:
            return f"store {self.store!r}"
        return f"store {self.store!r}, key {self.spell_key(key)}"

    def spell_key(self, key: object) -> str:
        return HIDDEN if self._key_is_secret() else brief(key)

    def error(self, key: object, fault: Fault, advice: str = "") -> InvalidRowError:
        """The error that tells a user of a fault in the row with this key."""
        field = fault.field
        if field and self.schema and self.schema.field_holds(field, Trait.SECRET_KEY):
            del fault.path[1:]
        message = f"{self.describe(key)}: {fault}{advice}"
        reported = _key_to_report(key)
        return InvalidRowError(message, store=self.store, key=reported, field=field)

    def clash(self, key: Key, fields: tuple[str, ...], other: Key) -> UniqueError:
        """The values are left out, as they may be secret."""
        return UniqueError(
            f"{self.describe(key)} has the same {spell(fields)} as the row with the key "
            f"{self.spell_key(other)}, which a unique rule forbids; change one of the two"
        )

    # The steps of encoding. They raise a `Fault`, which the caller passes to `error`.

    def as_fields(self, row: object) -> dict[str, Any]:
        if not isinstance(row, dict):
            wanted = "a dict" if self.schema is None else f"a dict or a {self.schema.name}"
            raise Fault(f"must be {wanted}, not {type(row).__name__}")
        for name in row:
            if not isinstance(name, str):
                raise Fault("has a name that is not a str", name)
        return row

    def _encode_typed(self, schema: Schema, row: object) -> tuple[Key, bytes]:
        by_name = not isinstance(row, dict)
        if not by_name or not schema.made(row):
            self.as_fields(row)
        copy = copy_of(schema, row, to_store=False, is_input=True)
        check = expectation(schema, row, copy)
        fields, text = round_trip(schema, copy.fields, check, by_name=by_name)
        return key_of(fields, self.key), text

    def _typed_fields(self, schema: Schema, key: Key, record: Record, row: object) -> Row:
        """What queries see of an instance of the schema.

        A default or a validator can make a value that cannot be stored, and that has no place in
        the order of values. Queries see such a field as it is stored.
        """
        walk = Plain(as_text=True)
        try:
            fields = self.as_fields(walk.copy(row))
            if walk.unstorable or (walk.textual and not self.has_textual_fields):
                stored = decode(record.text)
                for name, value in plain(row).items():
                    is_text = schema.field_holds(name, Trait.TEXTUAL)
                    if not is_storable(fields[name] if is_text else value):
                        fields[name] = stored.get(name)
        except Fault as fault:
            raise self.error(key, fault) from fault.__cause__
        return fields

    def _guess_key(self, row: object) -> object:
        """The key of a row that is refused, for the message."""
        try:
            fields = row if isinstance(row, dict) else attributes(row)
            if isinstance(self.key, str):
                return fields.get(self.key, MISSING)
            return tuple(fields.get(name, MISSING) for name in self.key)
        except Exception:  # what the row raised before, it may raise again
            return MISSING

    def _key_is_secret(self) -> bool:
        names = key_names(self.key)
        schema = self.schema
        return schema is not None and any(schema.field_holds(name, Trait.SECRET) for name in names)

    def _salvage(self, key: Key, record: Record) -> Row:
        """As much of a damaged row as can be read, so that only the queries that want it fail."""
        try:
            return self.as_fields(decode(record.text))
        except Fault:
            fields = self._key_as_fields(key)
        if may_exceed_limits(record.text):
            fields |= readable_fields(record.text)
        return fields

    def _show_key(self, key: Key, data: Row) -> None:
        """Queries find rows by their keys, so they must see the key where a plain tool left another
        value in its field, or none. What a schema has converted it to stays."""
        for name, part in self._key_as_fields(key).items():
            seen = data.get(name)
            is_converted = seen is not None and type(seen) is not type(part)
            if not (is_converted and self.schema is not None and type(data) is Fields):
                data[name] = part

    def _key_as_fields(self, key: Key) -> Row:
        if isinstance(self.key, str):
            return {self.key: key}
        if isinstance(key, tuple):
            return dict(zip(self.key, key, strict=False))
        return {}


def _key_to_report(key: object) -> Key:
    """The key for an error to carry, or None for what a refused row has in place of one.

    That may be any object at all, and an error must stay fit to pickle.
    """
    if isinstance(key, Enum) and key is not MISSING:
        return _key_to_report(key.value)
    if isinstance(key, tuple):
        if any(isinstance(part, tuple) for part in key):
            return None
        parts = tuple(map(_key_to_report, key))
        return None if None in parts else parts
    if type(key) in (str, int, float, bytes):  # another tool may store a float or a blob as a key
        return key
    try:
        return make_key(key, "")
    except Fault:
        return None
