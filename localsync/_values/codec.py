"""Values to JSON text and back, exactly.

Whatever JSON cannot hold, or SQL cannot compare exactly, becomes a tagged value: an object whose
one key is `$ls.<kind>`. A user's dict with such a key is itself tagged, as a list of pairs, so
data never passes for a tag. Equal values give equal text. docs/file-format.md lists the tags.
"""

import re
from base64 import b64decode, b64encode
from collections.abc import Callable, Iterable, Mapping
from contextlib import suppress
from datetime import UTC, date, datetime, time, timedelta, timezone, tzinfo
from decimal import Decimal
from math import isfinite
from typing import Any
from uuid import UUID
from zoneinfo import ZoneInfo

import msgspec

from localsync._values.decimals import decimal_text, parse_decimal
from localsync._values.limits import (
    MAX_BYTES,
    MAX_DEPTH,
    TOO_BIG,
    TOO_DEEP,
    Walk,
    brief,
    may_exceed_limits,
)
from localsync._values.limits import Fault as Fault
from localsync._values.spelling import int_text

MIN_INT, MAX_INT = -(2**63), 2**63 - 1
TAG = "$ls."
AWKWARD = re.compile("[\0\ud800-\udfff]")  # what SQLite's text cannot hold
CONTAINERS = (dict, list, tuple, set, frozenset)
SCALARS = (str, int, float, bytes, bytearray, date, time, timedelta, Decimal, UUID)

# Versions of SQLite disagree about names that JSON escapes, or may.
_ODD_NAME = re.compile(r'["\\/\x00-\x1f\x7f\ud800-\udfff]')
_TAG_BYTES = b'"' + TAG.encode()
DOLLAR, _BACKSLASH = b"$\\"  # looking for one byte is several times as quick as for a few
_MICROSECOND = timedelta(microseconds=1)
_dump = msgspec.json.Encoder().encode
_parse = msgspec.json.Decoder().decode
_split_fields = msgspec.json.Decoder(dict[str, msgspec.Raw]).decode

_SHALLOW = 8  # levels; each one more doubles the size of the type that describes them
_MOST_TEXT_PARSED = 8 * MAX_BYTES  # an escape takes six bytes for one; the rest allows for spaces
_MOST_ORDINARY_ITEMS = 10_000  # more may be shared parts, which only `Walk` counts before expanding


def _json_within(levels: int) -> Any:
    """The type of JSON that nests no deeper than this.

    Decoding to it checks the depth at no cost, where a look at the text or at the value would add
    a third or more to each read.
    """
    scalar = str | int | float | bool | None
    if not levels:
        return scalar
    item = _json_within(levels - 1)
    return scalar | list[item] | dict[str, item]  # type: ignore[valid-type]


_parse_shallow = msgspec.json.Decoder(_json_within(_SHALLOW)).decode

decode_ordinary = msgspec.json.Decoder(dict[str, _json_within(_SHALLOW - 1)]).decode  # type: ignore[misc]
"""The shortcut for a short, shallow object with no `DOLLAR`, and so no tag.

Where it raises, ask `decode`.
"""


def encode(value: Any) -> bytes:
    """The JSON text of a value. Raises `Fault`."""
    text = encode_ordinary(value) or _dump(_Tagger().copy(value))
    if len(text) > MAX_BYTES:
        raise Fault(TOO_BIG)
    return text


def is_plain_name(name: str) -> bool:
    """Whether a field's name is stored so that every version of SQLite can follow a path to it."""
    return bool(name) and not name.startswith(TAG) and not _ODD_NAME.search(name)


def is_storable(value: object) -> bool:
    try:
        encode(value)
    except Fault:
        return False
    return True


def decode(text: bytes, untag: Callable[[Any], Any] | None = None) -> Any:
    """A new value from its JSON text. Raises `Fault`, also for one past the limits of a row.

    Other tools can store anything. What passes here is safe for the code that walks values by
    recursion, such as sorting and comparing.
    """
    if len(text) > _MOST_TEXT_PARSED:
        raise Fault(TOO_BIG)
    try:
        value, is_shallow = _parse_any_depth(text)
        if DOLLAR in text and _TAG_BYTES in text:
            value = (untag or _untag)(value)
    except RecursionError as error:
        raise Fault(TOO_DEEP) from error
    except Exception as error:  # the reader of a tag may raise anything at a wrong payload
        raise Fault(f"does not decode ({error})") from error
    if is_shallow and len(text) <= MAX_BYTES:
        return value
    if may_exceed_limits(text):
        encode(value)  # the limits are those of a write, so let a write judge
    return value


def _parse_any_depth(text: bytes) -> tuple[Any, bool]:
    """The JSON value, and whether it is shallow."""
    try:
        return _parse_shallow(text), True
    except msgspec.ValidationError:
        return _parse(text), False


def readable_fields(text: bytes) -> dict[str, Any]:
    """Of a row that is past a limit, the fields that are within the limits by themselves."""
    if len(text) > _MOST_TEXT_PARSED:
        return {}
    try:
        field_texts = _split_fields(text)
    except (ValueError, RecursionError, msgspec.DecodeError):
        return {}
    fields = {}
    for name, field_text in field_texts.items():
        with suppress(Fault):
            [fields[name]] = decode(b"[" + bytes(field_text) + b"]")  # the list stands for the row
    return fields


def sortable(moment: datetime) -> str:
    """Text that sorts as datetimes do: UTC for an aware one, and the wall clock for a naive one."""
    try:
        offset = moment.utcoffset() or timedelta()
        wall = datetime.combine(moment.date(), moment.time()) - offset
    except OverflowError:  # within a day of the first or last datetime
        wall = datetime.min if moment.year == 1 else datetime.max
    return wall.isoformat(timespec="microseconds")


def encode_ordinary(row: Any) -> bytes | None:
    """The shortcut for a small dict that needs no tag, as most rows are. None for all else."""
    if type(row) is not dict:
        return None
    containers: list[Any] = [row]
    size = 0
    for items in containers:
        # With so few containers, none can be too deep, and a cycle ends here too.
        if len(containers) > MAX_DEPTH or len(items) > _MOST_ORDINARY_ITEMS:
            return None
        if type(items) is dict:
            for name in items:
                if type(name) is not str:
                    return None
                size += len(name)
            items = items.values()
        for item in items:
            kind = type(item)
            if kind is str:
                size += len(item)
            elif kind is int:
                if item.bit_length() > 63:  # quicker than comparing it with the limits
                    return None
            elif kind is dict or kind is list:
                containers.append(item)
            elif kind is float:
                if not isfinite(item):
                    return None
            elif kind is not bool and item is not None:
                return None
    if size > MAX_BYTES:
        return None
    try:
        text = _dump(row)
    except UnicodeEncodeError:  # a lone surrogate
        return None
    if DOLLAR in text and _TAG_BYTES in text:  # data that might pass for a tag
        return None
    if _BACKSLASH in text and b"\\u0000" in text:  # a NUL
        return None
    return text if len(text) <= MAX_BYTES else None


class _Tagger(Walk):
    """Turns a value into one that JSON holds exactly."""

    def convert(self, value: Any, depth: int) -> Any:
        if value is None or value is True or value is False:
            return value
        if isinstance(value, str):
            self.spend(len(value))
            if AWKWARD.search(value):
                return {TAG + "str": b64encode(value.encode("utf-8", "surrogatepass")).decode()}
            return str.__str__(value)
        if isinstance(value, int):
            number = int.__int__(value)
            if MIN_INT <= number <= MAX_INT:
                return number
            self.spend(number.bit_length() // 4)
            return {TAG + "int": int_text(number)}
        if isinstance(value, float):
            real = float.__float__(value)
            return real if isfinite(real) else {TAG + "float": repr(real)}
        if isinstance(value, CONTAINERS):
            return self.enter(value, depth)
        if isinstance(value, bytes | bytearray):
            self.spend(len(value))
            kind = "bytes" if isinstance(value, bytes) else "bytearray"
            return {TAG + kind: b64encode(value).decode()}
        kind, payload = _scalar(value)
        self.spend(len(TAG + kind) + len(payload))
        return {TAG + kind: payload}

    def rebuild(self, value: Any, depth: int) -> Any:
        lowered = self.items(value, depth)
        if isinstance(value, list):
            return lowered
        if isinstance(value, tuple):
            return {TAG + "tuple": lowered}
        if not isinstance(value, dict):
            _check_hashable(value)
            kind = "set" if isinstance(value, set) else "frozenset"
            return {TAG + kind: sorted(lowered, key=_dump)}  # equal sets give equal text
        names = [self.convert(name, depth) for name in value]
        pairs = zip(names, lowered, strict=True)
        if all(type(name) is str and not name.startswith(TAG) for name in names):
            return dict(pairs)
        _check_hashable(value)
        return {TAG + "dict": list(pairs)}


def _check_hashable(members: Iterable[Any]) -> None:
    """A subclass may be hashable where its base type, which is what comes back, is not."""
    for member in members:
        if isinstance(member, tuple):
            _check_hashable(member)
        elif isinstance(member, dict | list | set | bytearray):
            raise Fault(f"has a {type(member).__name__} as a key or member; use a tuple")


def _scalar(value: Any) -> tuple[str, Any]:
    """The kind and the payload of a value's tag.

    Methods of the base types are called, since a subclass may print itself in its own way.
    """
    if isinstance(value, datetime):
        wall = datetime.combine(value.date(), value.time()).isoformat(timespec="microseconds")
        if value.tzinfo is None:
            return "datetime", [wall, value.fold]
        zone = _lower_zone(value)
        return "instant", [sortable(value), wall, value.fold, zone]
    if isinstance(value, date):
        return "date", date.isoformat(value)
    if isinstance(value, time):
        wall = time.isoformat(value.replace(tzinfo=None), timespec="microseconds")
        zone = None if value.tzinfo is None else _lower_zone(value)
        return "time", [wall, value.fold, zone]
    if isinstance(value, timedelta):
        return "timedelta", [value.days, value.seconds, value.microseconds]
    if isinstance(value, Decimal):
        return "decimal", decimal_text(value)
    if isinstance(value, UUID):
        return "uuid", UUID.__str__(value)
    raise Fault(
        f"holds a value of type {type(value).__name__}, which cannot be stored; "
        "convert it to a built-in type, a date or time, a Decimal or a UUID"
    )


def _lower_zone(moment: Any) -> Any:
    """The name of a `ZoneInfo`. Any other zone becomes the fixed offset that it has at this moment,
    as `[microseconds]` or `[microseconds, name]`."""
    zone = moment.tzinfo
    if isinstance(zone, ZoneInfo) and _is_known_by_its_key(zone, moment):
        return zone.key
    offset = moment.utcoffset()
    if offset is None:
        raise Fault(
            f"has the time zone {brief(zone)}, which gives it no offset; "
            "use a named ZoneInfo or a fixed offset"
        )
    microseconds = offset // _MICROSECOND
    has_own_name = isinstance(zone, timezone) and zone.tzname(None) != timezone(offset).tzname(None)
    if has_own_name:
        return [microseconds, _Tagger().convert(zone.tzname(None), 1)]
    return [microseconds]


def _is_known_by_its_key(zone: ZoneInfo, moment: Any) -> bool:
    """Whether a reader would find the same zone. One that was read from a file may have any key."""
    try:
        found = ZoneInfo(zone.key)
    except Exception:  # the key is None, no path, or the name of no zone here
        return False
    return found is zone or moment.replace(tzinfo=found).utcoffset() == moment.utcoffset()


def _zone(payload: Any) -> tzinfo | None:
    if payload is None:
        return None
    if not isinstance(payload, list):
        return ZoneInfo(payload)
    microseconds, *name = payload
    if not microseconds and not name:
        return UTC
    return timezone(microseconds * _MICROSECOND, *name)


def _read_time(payload: list[Any]) -> time:
    wall, fold, zone = payload[:3]
    return time.fromisoformat(wall).replace(fold=fold, tzinfo=_zone(zone))


def _read_datetime(payload: list[Any]) -> datetime:
    wall, fold = payload[:2]
    return datetime.fromisoformat(wall).replace(fold=fold)


def _read_instant(payload: list[Any]) -> datetime:
    wall, fold, zone = payload[1:4]  # the first is the time in UTC, which is there for SQL
    return datetime.fromisoformat(wall).replace(fold=fold, tzinfo=_zone(zone))


READERS: dict[str, Callable[[Any], Any]] = {
    "str": lambda text: b64decode(text, validate=True).decode("utf-8", "surrogatepass"),
    "int": lambda text: int(text, 0),
    "float": float,
    "bytes": lambda text: b64decode(text, validate=True),
    "bytearray": lambda text: bytearray(b64decode(text, validate=True)),
    "tuple": tuple,
    "set": set,
    "frozenset": frozenset,
    "dict": dict,
    "date": date.fromisoformat,
    "time": _read_time,
    "datetime": _read_datetime,
    "instant": _read_instant,
    "timedelta": lambda parts: timedelta(*parts),
    "decimal": parse_decimal,
    "uuid": UUID,
}


def untagger(readers: Mapping[str, Callable[[Any], Any]]) -> Callable[[Any], Any]:
    """The function from parsed JSON to its value, with these readers of the tags' payloads."""

    def untag(value: Any) -> Any:
        if type(value) is list:
            return list(map(untag, value))
        if type(value) is not dict:
            return value
        if len(value) == 1:
            [(name, payload)] = value.items()
            if name.startswith(TAG):
                return readers[name.removeprefix(TAG)](untag(payload))
        return dict(zip(value, map(untag, value.values()), strict=True))

    return untag


_untag = untagger(READERS)
