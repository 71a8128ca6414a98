"""What each operation of an expression computes. Null, `None` or `MISSING`, acts as in SQL."""

import operator
import re
from collections.abc import Callable
from functools import lru_cache
from typing import Any

from localsync._query import arithmetic
from localsync._values.missing import MISSING
from localsync._values.order import compare, identity
from localsync._values.spelling import int_text

_NATIVE = frozenset({int, str, bool})
"""Types for which Python's own comparisons are ours."""


def walk(value: Any, path: tuple[str | int, ...]) -> Any:
    """An integer reaches into a list, or into a dict by itself or by its digits."""
    for step in path:
        if isinstance(value, dict):
            found = value.get(step, MISSING)
            if found is MISSING and type(step) is int:
                found = value.get(int_text(step), MISSING)
            value = found
        elif type(step) is int and isinstance(value, list | tuple):
            value = value[step] if -len(value) <= step < len(value) else MISSING
        else:
            return MISSING
    return value


def is_null(value: Any) -> bool:
    return value is None or value is MISSING


def equal(a: Any, b: Any) -> bool | None:
    if type(a) in _NATIVE and type(b) in _NATIVE:
        return bool(a == b)
    if a is None or a is MISSING or b is None or b is MISSING:
        return None
    a, b = identity(a), identity(b)
    return a is b or bool(a == b)  # a NaN equals itself only by `is`


def negate(value: Any) -> bool | None:
    return None if value is None or value is MISSING else not value


def _ordering(test: Callable[[Any, Any], Any]) -> Callable[[Any, Any], Any]:
    def function(a: Any, b: Any) -> Any:
        if type(a) is type(b) and type(a) in _NATIVE:
            return test(a, b)
        order = compare(a, b)
        return None if order is None else test(order, 0)

    return function


def _lenient(operation: Callable[..., Any]) -> Callable[..., Any]:
    """Null where Python would raise, as it does for any null operand."""

    def function(*values: Any) -> Any:
        try:
            return operation(*values)
        except (TypeError, ValueError, ArithmeticError):
            return None

    return function


def _is_in(value: Any, identities: frozenset[Any]) -> bool | None:
    """As an `|` of equalities: false if there are none, and null if one of them is null."""
    if not identities:
        return False
    if is_null(value):
        return None
    if identity(value) in identities:
        return True
    return None if None in identities else False


def _contains(whole: Any, part: Any) -> bool | None:
    if is_null(part):
        return None
    if isinstance(whole, list | tuple | set | frozenset | dict):
        return any(equal(member, part) for member in whole)
    return part in whole


def _startswith(value: Any, prefix: Any) -> bool | None:
    if isinstance(value, str | bytes | bytearray):
        return value.startswith(prefix)
    return None


def _like(flags: int) -> Callable[[Any, Any], bool | None]:
    def function(text: Any, pattern: Any) -> bool | None:
        if isinstance(text, str) and isinstance(pattern, str):
            return _regex(pattern, flags).fullmatch(text) is not None
        return None

    return function


@lru_cache(maxsize=256)
def _regex(pattern: str, flags: int) -> re.Pattern[str]:
    source, *rest = map(_regex_between_percents, pattern.split("%"))
    if rest:
        *inner, last = rest
        # Each inner part keeps its first match, so many `%` cannot make it backtrack for ever.
        source += "".join(f"(?>.*?{part})" for part in inner)
        source += f".*{last}"
    return re.compile(source, flags | re.DOTALL)


def _regex_between_percents(part: str) -> str:
    return ".".join(map(re.escape, part.split("_")))


def _coalesce(*values: Any) -> Any:
    for value in values:
        if value is not None and value is not MISSING:
            return value
    return None


FUNCTIONS: dict[str, Callable[..., Any]] = {
    "==": equal,
    "!=": lambda a, b: negate(equal(a, b)),
    "<": _ordering(operator.lt),
    "<=": _ordering(operator.le),
    ">": _ordering(operator.gt),
    ">=": _ordering(operator.ge),
    "+": arithmetic.add,
    "-": arithmetic.subtract,
    "*": arithmetic.multiply,
    "/": arithmetic.divide,
    "~": negate,
    "is_null": is_null,
    "is_missing": lambda value: value is MISSING,
    "is_in": _is_in,
    "like": _like(0),
    "ilike": _like(re.IGNORECASE),
    "startswith": _lenient(_startswith),
    "contains": _lenient(_contains),
    "lower": lambda value: value.lower() if isinstance(value, str) else None,
    "upper": lambda value: value.upper() if isinstance(value, str) else None,
    "length": _lenient(len),
    "coalesce": _coalesce,
}
