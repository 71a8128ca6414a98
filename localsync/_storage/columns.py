"""An expression as SQL: the one form that both an index and the queries that use it are given.

A column's values sort as Python's do, and are the same under every version of SQLite:

    NULL         the field is missing
    -Infinity    it is null
    numbers      with true and false as 1 and 0
    text
    x''          unsure: whatever SQL cannot read exactly. Such a row is always a candidate.
    other blobs  a letter, then a date, a naive datetime, an aware one or a UUID as sortable text
"""

import itertools
import math
import re
import sys
from collections.abc import Iterable
from datetime import date, datetime
from decimal import Decimal
from functools import lru_cache
from hashlib import blake2b
from typing import Any, TypeAlias
from uuid import UUID

from localsync._query.narrowing import successor
from localsync._query.nodes import Node
from localsync._storage.layout import literal
from localsync._values.codec import AWKWARD, MAX_INT, MIN_INT, TAG, sortable
from localsync._values.equality import is_nan
from localsync._values.order import Kind, sort_key

Value: TypeAlias = int | float | str | bytes
Interval: TypeAlias = tuple[Value, Value]
"""Both ends are included."""

UNSURE = b""
NULL = -math.inf
_LARGEST = sys.float_info.max

RANGES: dict[int, Interval] = {
    Kind.NUMBER: (-_LARGEST, _LARGEST),
    Kind.STR: ("", UNSURE),
    Kind.DATE: (b"a", b"b"),
    Kind.DATETIME: (b"b", b"c"),
    Kind.INSTANT: (b"c", b"d"),
    Kind.UUID: (b"d", b"e"),
}
_TAGGED = {"a": '"$ls.date"', "b": '"$ls.datetime"[0]', "c": '"$ls.instant"[0]', "d": '"$ls.uuid"'}

# Versions of SQLite disagree about names that JSON escapes, or may.
_ODD_NAME = re.compile(r'["\\/\x00-\x1f\x7f\ud800-\udfff]')
_MOST_INT_STEPS = 3  # each doubles the number of paths to try


def column(node: Node) -> str | None:
    """The SQL for a field, or for its `lower()` or `upper()`. None where there is none."""
    function = node.op if node.op in ("lower", "upper") else ""
    field = node.args[0] if function else node
    return _column(field.value, function) if field.op == "path" and not field.args else None


def index_name(store: str, node: Node) -> str:
    digest = blake2b(f"{store}\0{column(node)}".encode(), digest_size=6).hexdigest()
    words = re.findall("[A-Za-z0-9]+", f"{store} {node.text.removeprefix('F')}"[:80])
    return "_".join(["_localsync", *words, digest])


def index_definitions(store: str, nodes: Iterable[Node]) -> dict[str, str]:
    """Name -> terms. An expression with no column gets no index, and its queries scan."""
    return {index_name(store, node): f"{sql}, key" for node in nodes if (sql := column(node))}


@lru_cache(maxsize=256)
def _column(steps: tuple[str | int, ...], function: str) -> str | None:
    names = [step for step in steps if isinstance(step, str)]
    numbers = [step for step in steps if isinstance(step, int)]
    if not steps or len(numbers) > _MOST_INT_STEPS or any(abs(n) >= 2**31 for n in numbers):
        return None
    if any(not name or name.startswith(TAG) or _ODD_NAME.search(name) for name in names):
        return None
    paths = ["$" + "".join(path) for path in itertools.product(*map(_spellings, steps))]

    def read(function: str, suffix: str = "") -> str:
        calls = [f"{function}(value, {literal(path + suffix)})" for path in paths]
        return f"coalesce({', '.join(calls)})" if len(calls) > 1 else calls[0]

    kind, value = read("json_type"), read("json_extract")
    # A plain tool may escape NUL in a value, or any letter of a name.
    escapes = ["0000", "00[2-7]"] if all(name.isascii() for name in names) else [""]
    unreadable = (
        "typeof(value) <> 'text' OR instr(CAST(value AS BLOB), x'00') OR NOT json_valid(value) "
        "OR value NOT GLOB '{*'" + "".join(rf" OR value GLOB '*\u{each}*'" for each in escapes)
    )
    hiding = ["dict", "tuple"] if numbers else ["dict"]
    hidden = " OR ".join(f"instr(value, '\"{TAG}{tag}\"')" for tag in hiding)
    if function:  # SQLite changes the case of ASCII alone
        text = f"CASE WHEN {value} GLOB '*[^ -~]*' THEN x'' ELSE {function}({value}) END"
        others = "ELSE x''"
    else:
        text = value
        tags = (
            f"CAST('{letter}' || {read('json_extract', '.' + tag)} AS BLOB)"
            for letter, tag in _TAGGED.items()
        )
        others = (
            f"WHEN 'object' THEN coalesce({', '.join(tags)}, x'') WHEN 'array' THEN x'' "
            f"ELSE CASE WHEN abs({value} * 1.0) < 9e999 THEN {value} ELSE x'' END"
        )
    return (
        f"(CASE WHEN {unreadable} THEN x'' ELSE CASE coalesce({kind}, '') "
        f"WHEN '' THEN CASE WHEN {hidden} THEN x'' END WHEN 'null' THEN -9e999 "
        f"WHEN 'text' THEN {text} {others} END END)"
    )


def _spellings(step: str | int) -> list[str]:
    if isinstance(step, str):
        return [f'."{step}"']
    return [f"[{step}]" if step >= 0 else f"[#{step}]", f'."{step}"']


def kind_of(value: Any) -> int:
    kind = sort_key(value)[0]
    return Kind.NUMBER if kind == Kind.NAN else kind


def is_exact(value: Any) -> bool:
    """Whether a row whose column equals this value's has just this value."""
    if isinstance(value, str):
        return not AWKWARD.search(value)
    return isinstance(value, int | float) and abs(value) < 2**52 and value == int(value)


def around(value: Any) -> Interval | None:
    """Where rows with this value lie, with all below them lower. None if they are all unsure."""
    if isinstance(value, str):
        if is_exact(value):
            return value, value
        above: str | None = value
        while above is not None and AWKWARD.search(above):
            above = successor(AWKWARD.split(above)[0])
        return AWKWARD.split(value)[0], UNSURE if above is None else above
    if isinstance(value, int | float | Decimal):
        nearby = _nearby(value)
        return min(nearby), max(nearby)
    if isinstance(value, datetime):
        text = ("b" if value.utcoffset() is None else "c") + sortable(value)
    elif isinstance(value, date | UUID):
        text = ("a" if isinstance(value, date) else "d") + str(value)
    else:
        return None
    return text.encode(), text.encode()


def points(value: Any) -> list[Value]:
    """What the column of a row with this value can be, other than unsure."""
    if isinstance(value, int | float | Decimal):
        return [*_nearby(value)]
    interval = around(value)
    return [interval[0]] if interval and interval[0] == interval[1] else []


def _nearby(number: int | float | Decimal) -> list[int | float]:
    """SQLite rounds an integer past 64 bits, and some versions misread a float's last digit."""
    if is_exact(number):
        return [int(number)]
    near = _LARGEST if is_nan(number) else float(max(-_LARGEST, min(number, _LARGEST)))
    found: list[int | float] = [near]
    if MIN_INT <= near <= MAX_INT + 1 and MIN_INT <= int(number) <= MAX_INT:
        found.append(int(number) if abs(near) >= 2**52 else near)
    for toward in (-_LARGEST, _LARGEST):
        found += [step := math.nextafter(near, toward), math.nextafter(step, toward)]
    return found
