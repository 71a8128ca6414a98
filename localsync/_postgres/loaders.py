"""From a column's text to its Python value.

A type with no loader here stays text, and so does a value that Python lacks, such as `infinity`.
The set is our own, so that the adapters which a program registers with psycopg change nothing.
It counts on the formats that `access.READING` asks for.
"""

import re
from collections.abc import Callable
from datetime import date, datetime, time, timedelta
from decimal import Decimal
from typing import Any

import msgspec
from psycopg import postgres
from psycopg.abc import Buffer
from psycopg.adapt import AdaptersMap, Loader
from psycopg.types import array, none, numeric, string, uuid
from psycopg.types import bool as boolean

from localsync._postgres.columns import KINDS
from localsync._values.decimals import parse_decimal

_INTERVAL = re.compile(r"(?:(-?\d+) days? ?)?(?:([-+]?)(\d+):(\d\d):(\d\d)(?:\.(\d+))?)?")


def _read_time(text: str) -> time:
    if text.startswith("24"):
        raise ValueError("the end of the day")
    return time.fromisoformat(text)


def _read_interval(text: str) -> timedelta:
    parts = _INTERVAL.fullmatch(text)
    if parts is None:
        raise ValueError("months have no fixed length")
    days, sign, hours, minutes, seconds, fraction = parts.groups("0")
    clock = timedelta(
        hours=int(hours),
        minutes=int(minutes),
        seconds=int(seconds),
        microseconds=int(fraction.ljust(6, "0")),
    )
    return timedelta(days=int(days)) + (-clock if sign == "-" else clock)


def _read_fraction(text: str) -> float | Decimal:
    """A float, unless that would lose digits: a check of the field would then always fail."""
    number = float(text)
    if repr(number) == text:
        return number
    exact = parse_decimal(text)
    return number if parse_decimal(repr(number)) == exact else exact


_read_json = msgspec.json.Decoder(float_hook=_read_fraction).decode

_READERS: dict[str, Callable[[str], Any]] = {
    "date": date.fromisoformat,
    "time": _read_time,
    "timetz": _read_time,
    "timestamp": datetime.fromisoformat,
    "timestamptz": datetime.fromisoformat,
    "interval": _read_interval,
    "json": _read_json,
    "jsonb": _read_json,
    "oid": str,
}


def _loader(read: Callable[[str], Any]) -> type[Loader]:
    class ValueOrText(Loader):
        def load(self, data: Buffer) -> Any:
            text = str(data, "utf-8")
            try:
                return read(text)
            except (ValueError, ArithmeticError, RecursionError, msgspec.DecodeError):
                return text

    return ValueOrText


def _adapters() -> AdaptersMap:
    adapters = AdaptersMap(types=postgres.types)
    for module in (array, boolean, none, numeric, string, uuid):
        module.register_default_adapters(adapters)
    for name, read in _READERS.items():
        adapters.register_loader(name, _loader(read))
    for name in KINDS:
        array.register_array(postgres.types[name], adapters)
    return adapters


ADAPTERS = _adapters()
