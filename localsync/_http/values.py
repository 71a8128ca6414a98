"""Users' values, written for the line and read from it."""

from typing import Any
from zoneinfo import ZoneInfoNotFoundError

from localsync._http.protocol import Malformed, UnknownZone, Value
from localsync._values.codec import Fault, encode
from localsync._values.foreign import Colliding, decode_foreign
from localsync._values.keys import Key, make_key
from localsync._values.limits import MAX_BYTES, TOO_BIG, TOO_DEEP


def write_value(value: object) -> Value:
    """Raises `Fault`."""
    return Value(encode(value))


def read_value(text: Value, what: str) -> Any:
    if len(text) > MAX_BYTES:
        raise Malformed(f"{what} {TOO_BIG}")
    try:
        return decode_foreign(bytes(text))
    except Fault as fault:
        raise _complaint(fault, what) from None


def _complaint(fault: Fault, what: str) -> Malformed:
    """In our own words. A reader's error may quote the whole value, or a path of this system."""
    if isinstance(fault.__cause__, ZoneInfoNotFoundError):
        return UnknownZone(f"{what} has a time zone that its reader lacks; update tzdata there")
    if isinstance(fault.__cause__, Colliding):
        return Malformed(f"{what} has a set or a dict with too many or too long keys of one hash")
    if fault.problem.startswith((TOO_BIG, TOO_DEEP)):
        return Malformed(f"{what} {fault.problem}")
    return Malformed(f"{what} does not decode: a tag is unknown, or has a wrong payload")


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
    nameless_fields = ("",) * len(key) if type(key) is tuple and key else ""
    try:
        return make_key(key, nameless_fields)
    except Fault:
        problem = "a key is not a str, an int of 64 bits, a UUID or a tuple of those"
        raise Malformed(problem) from None
