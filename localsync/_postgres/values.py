"""From a Python value to the text that its column reads, and from a key's text back."""

import math
from collections.abc import Callable
from datetime import date, datetime, time, timedelta
from decimal import Decimal, InvalidOperation
from functools import partial
from typing import Any
from uuid import UUID

import msgspec

from localsync._postgres.columns import Column
from localsync._postgres.statements import is_sendable
from localsync._values.codec import MAX_INT, MIN_INT
from localsync._values.decimals import MOST_EXACT_BITS, decimal_text, parse_decimal, to_decimal
from localsync._values.limits import MAX_BYTES, brief
from localsync._values.missing import MISSING

_dump_json = msgspec.json.Encoder(decimal_format="number").encode

_MOST_JSON_BITS = 14_000  # Python reads back no more digits than these have
_DIGITS_IN_A_BIT = math.log10(2)


class Misfit(ValueError):
    """A value is not one of its column's. The message completes "the value ..."."""


def is_null(value: object) -> bool:
    return value is None or value is MISSING


def to_text(column: Column, value: Any) -> str | None:
    """None stands for NULL. Raises `Misfit`."""
    if is_null(value):
        return None
    text = _array(column, value) if column.is_array else _scalar(column, value)
    keeps_the_text = column.stored_type in ("json", "json[]")
    if (
        column.kind in ("numeric", "json")
        and not keeps_the_text
        and _places(column, value) > MAX_BYTES
    ):
        raise Misfit("has numbers that pass the limit of 16 MiB a row once they are written out")
    return text


def key_to_text(column: Column, part: Any) -> str:
    """A key must have its column's own type, or its row would come back under another key."""
    if type(part) is not _KEY_TYPES[column.kind]:
        raise _wrong_type(column, part)
    if type(part) is int and not MIN_INT <= part <= MAX_INT:
        raise Misfit("is past the limit of 64 bits")
    return _scalar(column, part)


def key_from_text(column: Column, text: str) -> Any:
    """Raises `ValueError` for text that is no value of this key or scope column."""
    part = _KEY_TYPES[column.kind](text)
    key_to_text(column, part)
    return part.ljust(column.padding) if column.padding else part


def _places(column: Column, value: Any) -> float:
    """How far its numbers reach from the decimal point, in all.

    The server stores `1E+99999` in a few bytes, and sends it with every zero. A short list of those
    would make a row that no machine could pull.
    """
    if isinstance(value, dict):
        value = list(value.values())
    if isinstance(value, list | tuple):
        return sum(_places(column, item) for item in value if type(item) is not int)
    if isinstance(value, float):
        return abs(math.frexp(value)[1]) * _DIGITS_IN_A_BIT
    if isinstance(value, str) and column.kind == "numeric":
        try:
            value = parse_decimal(value)
        except InvalidOperation:
            raise Misfit("is no decimal number") from None
    return abs(value.adjusted()) if isinstance(value, Decimal) else 0


def _scalar(column: Column, value: Any) -> str:
    if column.kind == "json":
        return _json(value)
    writers = _WRITERS[column.kind]
    for python_type in type(value).__mro__:
        if python_type in writers:
            return writers[python_type](value)
        if python_type in (bool, datetime):  # which would pass for an int and a date
            break
    raise _wrong_type(column, value)


def _array(column: Column, items: Any) -> str:
    if not isinstance(items, list | tuple):
        raise Misfit(f"has the type {type(items).__name__}, and its column is an array")
    return "{" + ",".join(_element(column, item) for item in items) + "}"


def _element(column: Column, item: Any) -> str:
    if item is None:
        return "NULL"
    if isinstance(item, list | tuple) and column.kind != "json":
        return _array(column, item)
    escaped = _scalar(column, item).replace("\\", "\\\\").replace('"', '\\"')
    return f'"{escaped}"'


def _json(value: Any) -> str:
    return _dump_json(_for_the_encoder(value)).decode()


def _for_the_encoder(value: Any) -> Any:
    """It refuses what the encoder would turn into something else without a word.

    And it converts long ints, as no other thread would run while the encoder did them all.
    """
    if type(value) is int and MIN_INT <= value <= MAX_INT:
        return value
    if isinstance(value, str):
        return _text(value)
    if isinstance(value, dict):
        if not all(isinstance(name, str) for name in value):
            raise Misfit("has a key that is no str, which JSON cannot hold")
        return {_text(name): _for_the_encoder(item) for name, item in value.items()}
    if isinstance(value, list | tuple):
        return [_for_the_encoder(item) for item in value]
    if not _is_json_constant_or_number(value):
        raise Misfit(f"holds {brief(value)}, which JSON cannot")
    return to_decimal(value) if type(value) is int else value


def _is_json_constant_or_number(value: Any) -> bool:
    if isinstance(value, float):
        return math.isfinite(value)
    if isinstance(value, Decimal):
        return value.is_finite()
    if isinstance(value, int):
        return value.bit_length() < _MOST_JSON_BITS
    return value is None


def _wrong_type(column: Column, value: Any) -> Misfit:
    return Misfit(f"has the type {type(value).__name__}, and its column holds {column.stored_type}")


def _text(value: str) -> str:
    if not is_sendable(value):
        raise Misfit("has a NUL or a lone surrogate, which PostgreSQL cannot store")
    return str.__str__(value)


def _integer(value: int, most_bits: int) -> str:
    """What no column of its kind could hold is refused before it is converted, which is slow."""
    if MIN_INT <= value <= MAX_INT:
        return int.__repr__(value)
    if value.bit_length() > most_bits:
        raise Misfit("is too large for its column")
    return decimal_text(to_decimal(value))  # a Decimal has no limit on the digits that it prints


def _bytes(value: bytes) -> str:
    return "\\x" + value.hex()


def _naive(value: time | datetime) -> str:
    if value.tzinfo is not None:
        raise Misfit("has a time zone, and its column has none")
    return value.isoformat()


def _aware(value: time | datetime) -> str:
    if value.utcoffset() is None:
        raise Misfit("has no time zone, and its column needs one")
    return value.isoformat()


def _interval(value: timedelta) -> str:
    """With a sign on each part, it reads the same under every IntervalStyle."""
    sign = "-" if value.days < 0 else "+"
    size = abs(value)
    return f"{sign}{size.days} days {sign}{size.seconds}.{size.microseconds:06} seconds"


_KEY_TYPES: dict[str, Callable[[str], Any]] = {"integer": int, "text": str, "uuid": UUID}

# A str is the column's own text, where that can say something that Python cannot.
_WRITERS: dict[str, dict[type, Callable[[Any], str]]] = {
    "bool": {bool: str},
    "integer": {int: partial(_integer, most_bits=64), Decimal: decimal_text},
    "float": {float: float.__repr__, int: partial(_integer, most_bits=1024), Decimal: decimal_text},
    "numeric": {
        Decimal: decimal_text,
        int: partial(_integer, most_bits=MOST_EXACT_BITS),
        float: float.__repr__,
        str: _text,
    },
    "text": {str: _text},
    "bytes": {bytes: _bytes, bytearray: _bytes},
    "uuid": {UUID: UUID.__str__, str: _text},
    "date": {date: date.isoformat, str: _text},
    "time": {time: _naive, str: _text},
    "timetz": {time: _aware, str: _text},
    "timestamp": {datetime: _naive, str: _text},
    "timestamptz": {datetime: _aware, str: _text},
    "interval": {timedelta: _interval, str: _text},
    "other": {str: _text},
}
