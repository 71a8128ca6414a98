"""Aggregates that take values in and give them back, exactly, so that they never drift."""

import math
from bisect import bisect_left
from collections import Counter
from collections.abc import Callable, Iterable
from datetime import timedelta
from decimal import Decimal
from functools import partial
from typing import Any, Protocol

from sortedcontainers import SortedDict

from localsync._query.arithmetic import divide, multiply
from localsync._values.decimals import SUMS
from localsync._values.order import SortKey, sort_key
from localsync._values.spelling import spell

_SCALE = 1074  # every finite float is a whole multiple of 2 ** -1074
_MICROSECOND = timedelta(microseconds=1)
_PLAIN = frozenset({int, str, type(None)})
"""Types of which two equal values are alike in every way."""

_FIRST, _LAST = 0, -1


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


class Sum:
    """Of numbers or of timedeltas. Null where Python could not add the values up.

    Each type is totalled apart, in whole numbers, so taking a value away undoes adding it. The
    types present are counted, since they decide the type of the result.
    """

    def __init__(self) -> None:
        self.count = 0
        self._integers = 0
        self._float_count = 0
        self._scaled_floats = 0
        self._decimal_count = 0
        self._decimals: dict[int, tuple[int, int]] = {}
        """Exponent -> how many finite Decimals have it, and the total of their coefficients."""
        self._not_finite: Counter[str] = Counter()
        """How many floats and Decimals are "nan", "inf" and "-inf"."""
        self._timedelta_count = 0
        self._microseconds = 0
        self._other_count = 0

    def change(self, values: list[Any], sign: int) -> None:
        self.count += sign * len(values)
        if set(map(type, values)) == {int}:  # the usual case, with no loop in Python
            self._integers += sign * sum(values)
            return
        for value in values:
            if isinstance(value, int):
                self._integers += sign * value
            elif isinstance(value, float):
                self._change_float(value, sign)
            elif isinstance(value, Decimal):
                self._change_decimal(value, sign)
            elif isinstance(value, timedelta):
                self._timedelta_count += sign
                self._microseconds += sign * (value // _MICROSECOND)
            else:
                self._other_count += sign

    def result(self) -> Any:
        if not self.count or self._other_count:
            return None
        if self._timedelta_count == self.count:
            return multiply(_MICROSECOND, self._microseconds)
        # Python adds neither a timedelta to a number, nor a float to a Decimal.
        if self._timedelta_count or (self._float_count and self._decimal_count):
            return None
        if self._decimal_count:
            return self._decimal_total()
        if self._float_count:
            return self._float_total()
        return self._integers

    def _change_float(self, value: float, sign: int) -> None:
        self._float_count += sign
        if not math.isfinite(value):
            self._not_finite[float.__repr__(value)] += sign
            return
        numerator, denominator = value.as_integer_ratio()
        halvings = denominator.bit_length() - 1
        self._scaled_floats += (sign * numerator) << (_SCALE - halvings)

    def _change_decimal(self, value: Decimal, sign: int) -> None:
        self._decimal_count += sign
        negative, digits, exponent = value.as_tuple()
        if not isinstance(exponent, int):
            name = "nan" if value.is_nan() else repr(float(value))  # `float` refuses an sNaN
            self._not_finite[name] += sign
            return
        count, total = self._decimals.pop(exponent, (0, 0))
        count += sign
        if count:  # an exponent that no value has would leave its zeros in the result
            coefficient = int(Decimal((negative, digits, 0)))
            self._decimals[exponent] = count, total + sign * coefficient

    def _total_if_not_finite(self) -> float | None:
        present = [float(name) for name, count in self._not_finite.items() if count]
        return sum(present) if present else None

    def _float_total(self) -> float:
        not_finite = self._total_if_not_finite()
        if not_finite is not None:
            return not_finite
        scaled = (self._integers << _SCALE) + self._scaled_floats
        try:
            return scaled / (1 << _SCALE)  # dividing ints rounds correctly
        except OverflowError:
            return math.inf if scaled > 0 else -math.inf

    def _decimal_total(self) -> Decimal:
        not_finite = self._total_if_not_finite()
        if not_finite is not None:
            return Decimal(repr(not_finite))
        total = Decimal(self._integers)
        # In a fixed order, so that a total which must be rounded does not depend on its history.
        for exponent, (_, coefficient) in sorted(self._decimals.items()):
            total = SUMS.add(total, SUMS.scaleb(coefficient, exponent))
        return total


class Average(Sum):
    def result(self) -> Any:
        return divide(super().result(), self.count)


class Extreme:
    """The first or the last value in the sort order. It keeps them all, as any may leave.

    Equal values that a reader could tell apart, such as 1 and 1.0, are ordered by their spelling.
    So the result is one that a row has now, and is the same in whatever order the rows came.
    """

    def __init__(self, *, last: bool = False) -> None:
        self._position = _LAST if last else _FIRST
        self._values: SortedDict[tuple[Any, ...], tuple[Any, int]] = SortedDict()
        """Each value, and how many times it is there."""

    def change(self, values: list[Any], sign: int) -> None:
        counted: Iterable[tuple[Any, int]]
        if len(values) > 1 and _PLAIN.issuperset(map(type, values)):
            counted = Counter(values).items()
        else:
            counted = ((value, 1) for value in values)
        for value, times in counted:
            key = (*sort_key(value), _spelling(value))
            _, count = self._values.get(key, (None, 0))
            count += sign * times
            if count:
                self._values[key] = value, count
            else:
                del self._values[key]

    def drop_the_others(self) -> None:
        """Keep only the result, for a query whose rows never leave."""
        if len(self._values) > 1:
            self._values = SortedDict([self._values.peekitem(self._position)])

    def result(self) -> Any:
        if not self._values:
            return None
        _, (value, _) = self._values.peekitem(self._position)
        return value


class Label:
    """The value that a group shows, where its rows have equal ones, such as 1, 1.0 and True.

    It is the one that `Extreme` would choose of them.
    """

    def __init__(self) -> None:
        self._values: dict[str, tuple[Any, int]] = {}
        """By its spelling, each value and how many times it is there."""

    def change(self, values: list[Any], sign: int) -> None:
        if _PLAIN.issuperset(map(type, values)):
            self._count("", values[0], sign * len(values))
            return
        for value in values:
            self._count(_spelling(value), value, sign)

    def result(self) -> Any:
        value, _ = self._values[min(self._values)]
        return value

    def _count(self, spelling: str, value: Any, times: int) -> None:
        _, count = self._values.get(spelling, (None, 0))
        if count + times:
            self._values[spelling] = value, count + times
        else:
            del self._values[spelling]


class Collect:
    """The values in their rows' key order. Each comes in a pair, after the sort key of that key."""

    def __init__(self) -> None:
        self._keys: list[SortKey] = []
        self._values: list[Any] = []
        """Results share it, so it is replaced and never changed."""
        self._waiting: dict[SortKey, Any] = {}
        """The changes since the last result. None stands for a value that has left."""

    def change(self, values: list[Any], sign: int) -> None:
        if sign > 0:
            self._waiting.update(values)
        else:
            self._waiting.update((key, None) for key, _ in values)

    def result(self) -> Any:
        if self._waiting:
            self._merge(self._waiting)
            self._waiting = {}
        return self._values

    def _merge(self, changes: dict[SortKey, Any]) -> None:
        """What lies between two changes is copied whole, with no comparisons."""
        old_keys, old_values = self._keys, self._values
        keys: list[SortKey] = []
        values: list[Any] = []
        start = 0
        for key in sorted(changes):
            if start < len(old_keys):
                place = bisect_left(old_keys, key, start)
                keys += old_keys[start:place]
                values += old_values[start:place]
                is_replaced = place < len(old_keys) and old_keys[place] == key
                start = place + 1 if is_replaced else place
            if changes[key] is not None:
                keys.append(key)
                values.append(changes[key])
        keys += old_keys[start:]
        values += old_values[start:]
        self._keys, self._values = keys, values


def _spelling(value: Any) -> str:
    return "" if type(value) in _PLAIN else spell(value)


AGGREGATORS: dict[str, Callable[[], Aggregate]] = {
    "count": Count,
    "sum": Sum,
    "avg": Average,
    "min": Extreme,
    "max": partial(Extreme, last=True),
    "collect": Collect,
}
