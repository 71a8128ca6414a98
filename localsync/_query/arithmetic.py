"""`+ - * /` in an expression. The result is null where Python would raise, as it does for a null.

It is null too where it would be too large for a row. Waiting for a `MemoryError` would not do:
whether one comes depends on the machine, and the system may kill the process first.
"""

import operator
from collections.abc import Callable
from decimal import Decimal
from typing import Any, TypeAlias

from localsync._values.decimals import OPERATORS, decimal_text
from localsync._values.limits import MAX_BYTES

Binary: TypeAlias = Callable[[Any, Any], Any]

_TEXTS = (str, bytes, bytearray)
_SEQUENCES = (*_TEXTS, list, tuple)
_ORDINARY_BITS = 64  # an int within these adds next to nothing to the size of another
_BITS_IN_A_BYTE = 4  # a long int is stored in hexadecimal


def _arithmetic(native: Binary, of_decimals: Binary, of_others: Binary) -> Binary:
    """`native` is for ordinary numbers, which come first since they are nearly all there is."""

    def calculate(a: Any, b: Any) -> Any:
        try:
            if type(a) is int and type(b) is int and a.bit_length() < _ORDINARY_BITS:
                return native(a, b)
            if type(a) is float or type(b) is float:  # a Decimal refuses it, in any context
                return native(a, b)
            if isinstance(a, Decimal) or isinstance(b, Decimal):
                return of_decimals(a, b)
            return of_others(a, b)
        except (TypeError, ValueError, ArithmeticError):
            return None

    return calculate


def _add_if_it_fits(a: Any, b: Any) -> Any:
    if isinstance(a, _SEQUENCES) and _size(a) + _size(b) > MAX_BYTES:
        return None
    return a + b


def _multiply_if_it_fits(a: Any, b: Any) -> Any:
    if _size_of_product(a, b) > MAX_BYTES:
        return None
    return a * b


def _size_of_product(a: Any, b: Any) -> int:
    if isinstance(a, int) and isinstance(b, int):
        return _size(a) + _size(b)
    if isinstance(a, _SEQUENCES) and isinstance(b, int):
        return _size(a) * b
    if isinstance(a, int) and isinstance(b, _SEQUENCES):
        return a * _size(b)
    return 0


def _size(value: Any) -> int:
    """No more than the bytes that a value takes in a row.

    What is inside a list counts: its repeats share their items, but its sort key copies them.
    """
    if isinstance(value, _TEXTS):
        return len(value)
    if isinstance(value, dict):
        return 2 * len(value) + sum(map(_size, value)) + sum(map(_size, value.values()))
    if isinstance(value, list | tuple | set | frozenset):
        return 2 * len(value) + sum(map(_size, value))
    if isinstance(value, int):
        return value.bit_length() // _BITS_IN_A_BYTE
    if isinstance(value, Decimal):
        return len(decimal_text(value))
    return 0


add = _arithmetic(operator.add, OPERATORS.add, _add_if_it_fits)
subtract = _arithmetic(operator.sub, OPERATORS.subtract, operator.sub)
multiply = _arithmetic(operator.mul, OPERATORS.multiply, _multiply_if_it_fits)
divide = _arithmetic(operator.truediv, OPERATORS.divide, operator.truediv)
