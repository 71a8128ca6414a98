"""Users' values, written for the line and read from it."""

from typing import Any
from uuid import UUID

from localsync._http.protocol import Malformed, Value
from localsync._values.codec import MAX_INT, MIN_INT, Fault, encode
from localsync._values.foreign import decode_foreign
from localsync._values.keys import Key


def write_value(value: object) -> Value:
    """Raises `Fault`."""
    return Value(encode(value))


def read_value(text: Value, what: str) -> Any:
    try:
        return decode_foreign(bytes(text))
    except Fault as fault:
        raise Malformed(f"{what} {fault.problem}") from None


def read_fields(text: Value, what: str) -> dict[str, Any]:
    fields = read_value(text, what)
    if type(fields) is not dict or not all(type(name) is str for name in fields):
        raise Malformed(f"{what} is not an object of fields")
    return fields


def read_names(text: Value, what: str) -> list[str]:
    names = read_value(text, what)
    if type(names) is not list or not all(type(name) is str for name in names):
        raise Malformed(f"{what} is not a list of names")
    return names


def read_key(text: Value) -> Key:
    key = read_value(text, "a key")
    parts = key if type(key) is tuple else (key,)
    if not parts or not all(map(_is_part_of_a_key, parts)):
        raise Malformed("a key is not a str, an int of 64 bits, a UUID or a tuple of those")
    return key


def _is_part_of_a_key(part: object) -> bool:
    return type(part) in (str, UUID) or (type(part) is int and MIN_INT <= part <= MAX_INT)
