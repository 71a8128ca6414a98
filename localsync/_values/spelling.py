"""A `repr` of stored values that depends on the value alone, and never raises."""

from decimal import Decimal
from typing import Any

from localsync._values.decimals import decimal_text

_MOST_BITS_IN_DIGITS = 2000
"""Python refuses to convert long ints to or from decimal digits, and a program can lower the
limit to 640 digits. Hexadecimal ones have no limit."""


def int_text(number: int) -> str:
    """Text that `int(text, 0)` reads."""
    if number.bit_length() < _MOST_BITS_IN_DIGITS:
        return str(number)
    return hex(number)


def spell(value: Any) -> str:
    """As Python source. Values that a reader could tell apart, such as 1 and 1.0, differ in it."""
    if type(value) is str or type(value) is float:
        return repr(value)
    if type(value) is int:
        return int_text(value)
    if isinstance(value, Decimal):
        return f"Decimal('{decimal_text(value)}')"
    if isinstance(value, list):
        return "[" + ", ".join(map(spell, value)) + "]"
    if isinstance(value, tuple):
        ending = ",)" if len(value) == 1 else ")"
        return "(" + ", ".join(map(spell, value)) + ending
    if isinstance(value, dict):
        pairs = [f"{spell(name)}: {spell(item)}" for name, item in value.items()]
        return "{" + ", ".join(pairs) + "}"
    if isinstance(value, set | frozenset) and value:
        members = "{" + ", ".join(sorted(map(spell, value))) + "}"
        return members if isinstance(value, set) else f"frozenset({members})"
    return repr(value)
