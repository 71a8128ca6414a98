"""Row keys, and their form in SQLite's `key` column."""

import re
from typing import Any, TypeAlias
from uuid import UUID

from localsync._values.codec import MAX_INT, MIN_INT, Fault, decode, encode

Key: TypeAlias = Any
"""A `str`, `int` or `UUID`, or a tuple of those."""

KeyFields: TypeAlias = str | tuple[str, ...]

MAX_KEY_BYTES = 1024

# Rows that are made offline mostly have a UUID for a key, so that kind has a shortcut each way.
_UUID_COLUMN = b'{"$ls.uuid":"%b"}'
_as_uuid = re.compile(rb'{"\$ls\.uuid":"([0-9a-f]{8}(?:-[0-9a-f]{4}){3}-[0-9a-f]{12})"}').fullmatch


def key_fields(key: object) -> KeyFields:
    """Check a `key=` argument."""
    if isinstance(key, str):
        if not _is_unicode(key):
            raise ValueError(f"{key!r} cannot name a key field: it must have no lone surrogate")
        return str.__str__(key)
    if not isinstance(key, tuple | list) or not all(isinstance(name, str) for name in key):
        raise TypeError(f"key must be a field name or a tuple of field names, not {key!r}")
    if not key or len(set(key)) < len(key):
        raise ValueError(f"key must name at least one field, and none twice, not {key!r}")
    return tuple(str(key_fields(name)) for name in key)


def key_names(fields: KeyFields) -> tuple[str, ...]:
    return (fields,) if isinstance(fields, str) else fields


def make_key(value: object, fields: KeyFields) -> Key:
    """`value` as a key to look for, with subclasses reduced to their base types. Raises `Fault`.

    It may be of any length, so that a row which another tool stored under too long a key can be
    found and deleted.
    """
    if isinstance(fields, str):
        return _part(value, fields)
    if not isinstance(value, tuple) or len(value) != len(fields):
        raise Fault(f"needs a key that is a tuple of {fields!r}")
    return tuple(map(_part, value, fields))


def key_of(row: dict[str, Any], fields: KeyFields) -> Key:
    """The key that a row holds, which is fit to be stored. Raises `Fault`."""
    try:
        if isinstance(fields, str):
            key = row[fields]
            if type(key) is int and key.bit_length() < 64:  # the commonest, with no further call
                return key
            key = _part(key, fields)
        else:
            key = make_key(tuple([row[name] for name in fields]), fields)
    except KeyError as error:
        raise Fault("is the key, and the row lacks it", error.args[0]) from None
    check_key_length(key, fields)
    return key


def check_key_length(key: Key, fields: KeyFields) -> None:
    """Raises `Fault` for a key past the limit."""
    if type(key) is str:
        # A character takes at most four bytes, so most keys need not be encoded to tell.
        if len(key) > MAX_KEY_BYTES // 4 and _size(key) > MAX_KEY_BYTES:
            path = [fields] if isinstance(fields, str) else []
            raise Fault("is the key, and is longer than the limit of 1 KiB", *path)
    elif type(key) is tuple and sum(map(_size, key)) > MAX_KEY_BYTES:
        for part, name in zip(key, fields, strict=False):
            check_key_length(part, name)  # where one field is to blame, name it
        raise Fault("has a key longer than the limit of 1 KiB")


def to_column(key: Key) -> int | str | bytes:
    """An `int` or `str` is stored as itself; the rest as a blob of JSON, which equals neither."""
    if type(key) is int:
        return key
    if type(key) is str and (key.isascii() or _is_unicode(key)):
        return key
    if type(key) is UUID:
        return _UUID_COLUMN % str(key).encode()
    if key is None or type(key) in (bytes, float):  # as `from_column` gave it
        return key  # type: ignore[no-any-return]
    return encode(list(key) if type(key) is tuple else key)


def from_column(column: object) -> Key:
    """The key in a column. What another tool wrote, and is no key, stands for itself."""
    if type(column) is not bytes:
        return column
    uuid = _as_uuid(column)
    if uuid is not None:
        return UUID(uuid[1].decode())
    try:
        value = decode(column)
        if type(value) is list:
            key = tuple([_part(part, "") for part in value])
        else:
            key = _part(value, "")
        # SQLite compares blobs by their bytes, so another spelling of a key is another row.
        is_our_spelling = to_column(key) == column
    except Fault:
        return column
    return key if is_our_spelling else column


def _part(value: object, field: str) -> Key:
    if type(value) is int and MIN_INT <= value <= MAX_INT:
        return value
    if type(value) is str:
        return value
    if isinstance(value, str):
        return str.__str__(value)
    if isinstance(value, int) and type(value) is not bool:
        if not MIN_INT <= value <= MAX_INT:
            raise Fault("is the key, and is past the limit of 64 bits", field)
        return int.__int__(value)
    if isinstance(value, UUID):
        return value if type(value) is UUID else UUID(int=value.int)
    raise Fault(f"is the key, so it must be a str, int or UUID, not {type(value).__name__}", field)


def _size(part: Key) -> int:
    if isinstance(part, str):
        return len(part.encode("utf-8", "surrogatepass"))
    return 8 if isinstance(part, int) else 16


def _is_unicode(text: str) -> bool:
    try:
        text.encode()
    except UnicodeEncodeError:
        return False
    return True
