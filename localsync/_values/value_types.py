"""The types of the values that queries see, told apart wherever an operator tells them apart."""

from collections.abc import Iterable
from datetime import UTC, date, datetime, time, timedelta
from decimal import Decimal
from enum import Enum
from typing import Any, TypeAlias
from uuid import UUID


class ValueType:
    """Each is what a message calls it."""

    BOOL = "a bool"
    INT = "an int"
    FLOAT = "a float"
    DECIMAL = "a Decimal"
    STR = "a str"
    BYTES = "bytes"
    UUID = "a UUID"
    DATE = "a date"
    NAIVE_DATETIME = "a naive datetime"
    AWARE_DATETIME = "an aware datetime"
    NAIVE_TIME = "a naive time"
    AWARE_TIME = "an aware time"
    TIMEDELTA = "a timedelta"
    LIST = "a list"
    TUPLE = "a tuple"
    SET = "a set"
    DICT = "a dict"
    UNKNOWN = "anything"


ValueTypes: TypeAlias = tuple[str, ...]
"""What a value may be, each once. Null is left out, as any value may be that."""

ANY_TYPE: ValueTypes = (ValueType.UNKNOWN,)

SAMPLES: dict[str, Any] = {
    ValueType.BOOL: True,
    ValueType.INT: 1,
    ValueType.FLOAT: 1.0,
    ValueType.DECIMAL: Decimal(1),
    ValueType.STR: "",
    ValueType.BYTES: b"",
    ValueType.UUID: UUID(int=0),
    ValueType.DATE: date(2000, 1, 1),
    ValueType.NAIVE_DATETIME: datetime(2000, 1, 1),
    ValueType.AWARE_DATETIME: datetime(2000, 1, 1, tzinfo=UTC),
    ValueType.NAIVE_TIME: time(),
    ValueType.AWARE_TIME: time(tzinfo=UTC),
    ValueType.TIMEDELTA: timedelta(1),
    ValueType.LIST: [],
    ValueType.TUPLE: (),
    ValueType.SET: frozenset(),
    ValueType.DICT: {},
}
"""A value of each type, on which an operator fails only if it does on all values of that type."""

_BY_CLASS: dict[type, ValueTypes] = {
    **{type(sample): (name,) for name, sample in SAMPLES.items()},
    datetime: (ValueType.NAIVE_DATETIME, ValueType.AWARE_DATETIME),
    time: (ValueType.NAIVE_TIME, ValueType.AWARE_TIME),
    bytearray: (ValueType.BYTES,),
    set: (ValueType.SET,),
    type(None): (),
}


def types_of_class(cls: type | None, *, is_aware: bool | None = None) -> ValueTypes:
    """`is_aware` is for a datetime or a time, where that is known."""
    types = ANY_TYPE if cls is None else _BY_CLASS.get(cls, ANY_TYPE)
    if is_aware is None:
        return types
    naive, aware = types
    return (aware if is_aware else naive,)


def types_of_value(value: Any) -> ValueTypes:
    """An enum's member is seen as its value."""
    cls = type(value)
    if cls is datetime or cls is time:
        return types_of_class(cls, is_aware=value.utcoffset() is not None)
    if cls in _BY_CLASS:
        return _BY_CLASS[cls]
    return types_of_value(value.value) if isinstance(value, Enum) else ANY_TYPE


def types_of_values(values: Iterable[Any]) -> ValueTypes:
    return tuple(dict.fromkeys(name for value in values for name in types_of_value(value)))
