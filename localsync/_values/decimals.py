"""Decimals that neither read nor change the decimal context of the thread.

That context belongs to the program, and differs between threads and tasks. A live query takes a
row's value in under one context and out under another, so the two must agree. More depends on the
context than arithmetic: so do `str`, `repr`, parsing, and every comparison with a float.
"""

from collections.abc import Callable
from decimal import (
    MAX_EMAX,
    MAX_PREC,
    ROUND_HALF_EVEN,
    Context,
    Decimal,
    DecimalException,
    DivisionByZero,
    InvalidOperation,
    Overflow,
)
from functools import cache
from typing import Any


def _context(digits: int, largest_exponent: int, traps: list[type[DecimalException]]) -> Context:
    """Every setting is given, since one left out is copied from `decimal.DefaultContext`.

    Threads may share it: all that an operation changes is its flags, and nothing reads them.
    """
    return Context(
        prec=digits,
        rounding=ROUND_HALF_EVEN,
        Emin=-largest_exponent,
        Emax=largest_exponent,
        capitals=1,
        clamp=0,
        flags=[],
        traps=[*traps],
    )


OPERATORS = _context(28, 999_999, [InvalidOperation, DivisionByZero, Overflow])
"""For `+ - * /`. These are the settings that Python starts with."""

SUMS = _context(1000, MAX_EMAX, [])
"""For totals. Any likely one is exact, and `1E+999999999 + 1` still does not fill the memory."""

MOST_EXACT_BITS = 435_412
"""Of an int with 131,072 digits, which are the most that PostgreSQL's `numeric` holds."""

_EXACT = _context(MAX_PREC, MAX_EMAX, [])
_TWICE_THE_DIGITS = _context(2 * SUMS.prec, MAX_EMAX, [])
_FEW_BITS = 2048


def decimal_text(number: Decimal) -> str:
    """What `str` gives under Python's own settings."""
    return OPERATORS.to_sci_string(number)


def parse_decimal(text: str) -> Decimal:
    """Every digit is kept. Bad text raises, where a context with no traps would make it a NaN."""
    return Decimal(text, OPERATORS)


def to_decimal(number: int) -> Decimal:
    """It is exact up to `MOST_EXACT_BITS`, and past that has more digits than a sum keeps.

    `Decimal(number)` takes quadratic time, in which no other thread runs. Multiplying does not, so
    this converts two halves and joins them.
    """
    bits = number.bit_length()
    if bits <= _FEW_BITS:
        return Decimal(number)
    if bits > MOST_EXACT_BITS:
        dropped = bits - 4 * _TWICE_THE_DIGITS.prec  # a digit takes less than four bits
        scale = _TWICE_THE_DIGITS.power(2, dropped)
        return _TWICE_THE_DIGITS.multiply(to_decimal(number >> dropped), scale)
    low_bits = 1 << ((bits - 2).bit_length() - 1)
    high, low = number >> low_bits, number & ((1 << low_bits) - 1)
    return _EXACT.fma(to_decimal(high), _power_of_two(low_bits), to_decimal(low))


@cache
def _power_of_two(exponent: int) -> Decimal:
    """The exponents are powers of two themselves, so few are kept."""
    return _EXACT.power(2, exponent)


def exact_sum(a: int | Decimal, b: int | Decimal) -> int | Decimal:
    """An `int` if both are."""
    if isinstance(a, int) and isinstance(b, int):
        return a + b
    return SUMS.add(_as_decimal(a), _as_decimal(b))


def _as_decimal(number: int | Decimal) -> Decimal:
    return to_decimal(number) if isinstance(number, int) else number


def exact_difference(a: int | Decimal, b: int | Decimal) -> int | Decimal:
    return exact_sum(a, -b if isinstance(b, int) else b.copy_negate())


def _comparison(compare: Callable[[Decimal, Any], bool]) -> Callable[[Decimal, Any], bool]:
    def method(self: Decimal, other: Any) -> bool:
        if isinstance(other, float):
            other = Decimal.from_float(other)  # exact, and the one conversion that signals nothing
        return compare(self, other)

    return method


class ComparableDecimal(Decimal):
    """A Decimal that may meet floats in a sort or a dict. It is never handed to a user.

    A plain one signals `FloatOperation` there: `==` sets the flag, and `<` raises if it is trapped.
    """

    __slots__ = ()

    __hash__ = Decimal.__hash__
    __eq__ = _comparison(Decimal.__eq__)
    __ne__ = _comparison(Decimal.__ne__)
    __lt__ = _comparison(Decimal.__lt__)
    __le__ = _comparison(Decimal.__le__)
    __gt__ = _comparison(Decimal.__gt__)
    __ge__ = _comparison(Decimal.__ge__)

    def __neg__(self) -> "ComparableDecimal":
        """Exactly, where a plain one rounds."""
        return ComparableDecimal(self.copy_negate())
