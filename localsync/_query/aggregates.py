"""Aggregates that take values in and give them back, exactly, so that they never drift."""

import math
from collections import Counter
from collections.abc import Callable, Iterable
from datetime import timedelta
from decimal import MAX_EMAX, MIN_EMIN, Context, Decimal
from functools import partial, reduce
from typing import Any, Protocol

from sortedcontainers import SortedDict

from localsync._query.functions import FUNCTIONS
from localsync._values.order import sort_key

_SCALE = 1074  # every finite float is a whole multiple of 2 ** -1074
_DECIMALS = Context(prec=1000, Emax=MAX_EMAX, Emin=MIN_EMIN, traps=[])
_MICROSECOND = timedelta(microseconds=1)
_PLAIN = frozenset({int, str, type(None)})


class Aggregate(Protocol):
    def change(self, values: list[Any], sign: int) -> None:
        """Add values (+1), or take away ones that were added (-1)."""

    def result(self) -> Any: ...


class Count:
    def __init__(self) -> None:
        self.count = 0

    def change(self, values: list[Any], sign: int) -> None:
        self.count += sign * len(values)

    def result(self) -> Any:
        return self.count


class Sum(Count):
    """Of numbers or of timedeltas. Null where Python could not add the values up."""

    def __init__(self) -> None:
        super().__init__()
        self._integers = self._scaled_floats = self._microseconds = 0
        self._kinds: Counter[object] = Counter()
        """How many there are of each type, infinity and exponent; None counts the rest."""
        self._coefficients: Counter[int] = Counter()

    def change(self, values: list[Any], sign: int) -> None:
        super().change(values, sign)
        kinds = self._kinds
        if set(map(type, values)) == {int}:
            values = [sum(values)]
        for value in values:
            if isinstance(value, int):
                self._integers += sign * value
            elif isinstance(value, float):
                kinds[float] += sign
                if math.isfinite(value):
                    top, bottom = value.as_integer_ratio()
                    self._scaled_floats += sign * top << (_SCALE + 1 - bottom.bit_length())
                else:
                    kinds[repr(value)] += sign
            elif isinstance(value, Decimal):
                kinds[Decimal] += sign
                negative, digits, exponent = value.as_tuple()
                if isinstance(exponent, int):
                    kinds[exponent] += sign
                    self._coefficients[exponent] += sign * int(Decimal((negative, digits, 0)))
                else:
                    kinds["nan" if value.is_nan() else repr(float(value))] += sign
            elif isinstance(value, timedelta):
                kinds[timedelta] += sign
                self._microseconds += sign * (value // _MICROSECOND)
            else:
                kinds[None] += sign

    def result(self) -> Any:
        kinds = self._kinds
        if not self.count or kinds[None] or (kinds[float] and kinds[Decimal]):
            return None
        if durations := kinds[timedelta]:
            alone = durations == self.count
            return FUNCTIONS["*"](_MICROSECOND, self._microseconds) if alone else None
        if infinite := [float(name) for name in ("nan", "inf", "-inf") if kinds[name]]:
            return sum(infinite) if kinds[float] else Decimal(repr(sum(infinite)))
        if kinds[Decimal]:
            present = sorted(item for item in self._coefficients.items() if kinds[item[0]])
            parts = [_DECIMALS.scaleb(total, exponent) for exponent, total in present]
            return reduce(_DECIMALS.add, parts, Decimal(self._integers))
        if not kinds[float]:
            return self._integers
        scaled = (self._integers << _SCALE) + self._scaled_floats
        try:
            return scaled / (1 << _SCALE)  # dividing ints rounds correctly
        except OverflowError:
            return math.inf if scaled > 0 else -math.inf


class Average(Sum):
    def result(self) -> Any:
        return FUNCTIONS["/"](super().result(), self.count)


class Extreme:
    """The first (0) or last (-1) in the sort order. Of 1 and 1.0 it always gives the same one."""

    def __init__(self, position: int) -> None:
        self._position = position
        self._values: SortedDict[tuple[Any, ...], tuple[Any, int]] = SortedDict()

    def change(self, values: list[Any], sign: int) -> None:
        counted: Iterable[tuple[Any, int]] = ((value, 1) for value in values)
        if len(values) > 1 and _PLAIN.issuperset(map(type, values)):
            counted = Counter(values).items()
        for value, times in counted:
            key = (*sort_key(value), "" if type(value) in _PLAIN else _spelling(value))
            if count := self._values.get(key, (None, 0))[1] + sign * times:
                self._values[key] = value, count
            else:
                del self._values[key]

    def drop_the_others(self) -> None:
        if len(self._values) > 1:
            self._values = SortedDict([self._values.peekitem(self._position)])

    def result(self) -> Any:
        return self._values.peekitem(self._position)[1][0] if self._values else None


def _spelling(value: Any) -> str:
    try:
        return repr(value)
    except ValueError:  # it holds an int with too many digits to print
        return ""


AGGREGATORS: dict[str, Callable[[], Aggregate]] = {
    "count": Count,
    "sum": Sum,
    "avg": Average,
    "min": partial(Extreme, 0),
    "max": partial(Extreme, -1),
}
